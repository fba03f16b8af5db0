"""A resumed or paused trial draws what an unbroken one would, and `trial.steps` does the resuming."""

import pytest

from heliostat.storage.home import Home
from support.written import curve, finished, write_job

pytestmark = pytest.mark.slow

DRAW = """
import numpy, torch

def draw():
    return random.random() + random.gauss(0, 1) + numpy.random.randn() + torch.rand(()).item()

def die_once(config, step, how=signal.SIGKILL):
    if step == config.dies_at and not Path(config.flag).exists():
        Path(config.flag).touch()
        os.kill(os.getpid(), how)
"""
FIELDS = "lr: float = 0.1\nsteps: int = 9\ndies_at: int = -1\nflag: str = ''"
LOOP = """
for step in range(start, config.steps):
    die_once(config, step)
    trial.log(step, {"loss": config.lr, "drawn": draw() + split})
    with trial.checkpoint(step):
        pass
"""
ASK = "saved = trial.last_checkpoint()\nstart = saved.step + 1 if saved else 0\n"
IN_A_FUNCTION = "def train():" + LOOP.replace("\n", "\n    ") + "\ntrain()"


@pytest.fixture
def dying(tmp_path):
    return {"dies_at": 5, "flag": str(tmp_path / "flag")}


@pytest.mark.parametrize(
    "body",
    [f"split = draw()\n{ASK}{LOOP}", f"{ASK}split = draw()\n{LOOP}", f"{ASK}split = draw()\n{IN_A_FUNCTION}"],
    ids=["set-up first", "set-up after asking", "the loop in another function"],
)
def test_the_set_up_repeats_its_draws_and_the_loop_continues_them(inline, project, dying, body):
    script = write_job(project, body, top=DRAW, fields=FIELDS)
    (unbroken,), (killed,) = inline.run(script).trials, inline.run(script, values=dying).trials
    paused = inline.run(script, values={"lr": "0.01,0.2,0.3"}, scheduler="asha", slots=1).best.trials[0]
    assert (killed.attempts, paused.attempts) == (2, 3)
    assert curve(killed, "drawn") == curve(paused, "drawn") == curve(unbroken, "drawn")
    assert len(set(curve(unbroken, "drawn"))) == 9


TRAINING = """
model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), config.lr)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)
rows = torch.randn(32, 3)
others = {"tally": {"sum": 0.0}, "seen": [], "rng": numpy.random.default_rng(1), "own": random.Random(2)}
others |= {"average": torch.zeros(()), "array": numpy.zeros(2), "noise": torch.Generator().manual_seed(3)}
for step in trial.steps(config.steps, model=model, optimizer=optimizer, schedule=schedule, **others):
    die_once(config, step, signal.SIGTERM)
    rate = optimizer.param_groups[0]["lr"]
    for batch in torch.utils.data.DataLoader(rows, 16, shuffle=True):
        optimizer.zero_grad()
        (loss := (model(batch) - batch.sum(1, keepdim=True)).square().mean()).backward()
        optimizer.step()
    schedule.step()
    others["tally"]["sum"] += draw() + others["rng"].random() + others["own"].random()
    others["seen"].append(torch.rand((), generator=others["noise"]).item())
    others["average"] += loss.detach()
    others["array"] += 1
    rest = others["tally"]["sum"] + sum(others["seen"]) + others["average"].item() + others["array"].sum()
    trial.log(step, {"loss": loss, "rest": rest, "rate": rate / config.lr})
"""


def test_steps_resumes_after_sigterm_and_rungs_to_the_same_curves(inline, project, dying):
    script = write_job(project, TRAINING, top=DRAW, fields=FIELDS)
    (preempted,) = inline.run(script, values=dying).trials
    assert [attempt.resume_from and attempt.resume_from.step for attempt in inline.attempts] == [None, 5], (
        preempted.traceback
    )
    paused = inline.run(script, values={"lr": "0.1,1e-6,1e-7"}, scheduler="asha", slots=1).best.trials[0]
    (unbroken,) = inline.run(script, fresh=True).trials
    assert (paused.attempts, unbroken.attempts) == (3, 1)
    for name in "loss", "rest":
        assert curve(preempted, name) == curve(paused, name) == curve(unbroken, name)


def test_under_pbt_a_loaded_optimizer_takes_the_new_rate_and_keeps_its_schedule(inline, project):
    script = write_job(project, TRAINING, top=DRAW, fields=FIELDS)
    study = inline.run(script, values={"lr": "loguniform:1e-5:0.1"}, samples=4, scheduler="pbt", rung=2)
    finished(study)
    assert any(attempt.resume_from and attempt.resume_from.trial != attempt.trial for attempt in inline.attempts)
    for trial in study.trials:
        assert curve(trial, "rate") == pytest.approx([0.5 ** (step // 4) for step in range(9)])


def test_steps_saves_by_time_and_keeps_the_best_and_the_newest(inline, project):
    body = """
    handle = heliostat.trial.running.handle
    handle.CHECKPOINT_INTERVAL_S, handle._LARGEST_SAVING_SHARE = 0, float("inf")
    for step in trial.steps(range(1, 11)):
        if step % 3 == 0:
            trial.log(step, {"loss": {3: 5, 6: 1, 9: 2}[step]})
    """
    (trial,) = inline.run(write_job(project, body)).trials
    assert [each.step for each in Home.open().trial(trial.id).checkpoints()] == [10, 6]


def test_a_job_that_fails_after_its_loop_does_not_train_again(inline, project, dying):
    body = """
    state = {"steps": 0}
    for step in trial.steps(config.steps, state=state):
        state["steps"] += draw() * 0 + 1
    die_once(config, 5)
    trial.log(0, {"loss": draw(), "steps": state["steps"]})
    """
    script = write_job(project, body, top=DRAW, fields=FIELDS)
    assert finished(inline.run(script, values=dying)) == finished(inline.run(script))


@pytest.mark.parametrize(
    ("body", "message"),
    [("trial.steps(3, x=1.5)", "cannot restore x"), ("trial.steps(3), trial.steps(3)", "serves one loop")],
)
def test_what_steps_cannot_resume_is_refused(inline, project, body, message):
    assert message in inline.run(write_job(project, body)).trials[0].error
