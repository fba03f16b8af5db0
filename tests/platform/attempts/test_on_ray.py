"""The same guarantees for ranks, Ray tasks and RLlib, and on several nodes."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from heliostat import load_study
from heliostat.storage.home import Home
from support.commands import results, started
from support.written import curve, finished, write_files, write_job

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]

RANKS = """
import torch, torch.distributed as dist
from walk import obey
from heliostat.deepspeed import Engine

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters(), float(Path("configs/rate.txt").read_text()))
engine = Engine(trial, model, optimizer, heliostat.DeepSpeedConfig(zero_stage=2), batch_size=8)
torch.manual_seed(trial.rank)
for step in trial.steps(8, engine=engine):
    if trial.rank == 1:
        obey(config, trial, step)
    if os.environ["LOCAL_RANK"] == "0":
        with open("count", "a") as file:
            file.write("x")
    dist.barrier()
    rows = torch.randn(4, 4)
    engine.descend(loss := (engine(rows) - rows.sum(1, keepdim=True)).square().mean())
    dist.all_reduce(facts := torch.tensor([loss.item(), len(Path("count").read_text())]))
    trial.log(step, {"loss": facts[0], "count": facts[1]})
"""


@pytest.mark.warm_attempts
@pytest.mark.parametrize("place", ["cluster", "two_nodes"])
def test_a_preempted_rank_makes_all_save_and_resume_their_generators_and_folder(place, project, control, request):
    request.getfixturevalue(place)
    write_files(project, {"configs/rate.txt": "0.05"})
    script = write_job(project, RANKS, fields="control: str = ''", settings="objective='loss', distributed=True")
    control.order("hold", 4)
    with started("run", script, control, "--workers", 2) as launch:
        (pid,) = launch.wait_until(control.held)
        os.kill(pid, signal.SIGTERM)
        control.release()
        (resumed,) = load_study(launch.results()["study"]).trials
    assert [each.start.parent and each.start.parent.step for each in Home.open().trial(resumed.id).attempts()] == [
        4,
        None,
    ]
    (unbroken,) = load_study(results("run", script, "--workers", 2)["study"]).trials
    assert curve(resumed) == curve(unbroken)
    assert curve(resumed, "count") == [2 * (step + 1) for step in range(8)]
    assert resumed.file("count").read_text() == "x" * 8


def test_sigterm_to_a_worker_lets_its_attempt_save(cluster, project, control):
    body = "from walk import obey\nfor step in trial.steps(8):\n    obey(config, trial, step)\n"
    body += "    time.sleep(0.3)\n    trial.log(step, {'loss': step})"
    control.order("hold", 4)
    with started("run", write_job(project, body, fields="control: str = ''"), control) as launch:
        (pid,) = launch.wait_until(control.held)
        folder = Path(psutil.Process(pid).cwd()).parents[1].with_suffix(".claim").read_text().partition("\n")[0]
        (worker,) = (
            each
            for each in psutil.process_iter(["cmdline", "open_files"])
            if "ray::" in str(each.info["cmdline"]) and folder in str(each.info["open_files"])
        )
        worker.terminate()
        control.release()
        (trial,) = launch.results()["trials"]
    assert Home.open().trial(trial["id"]).last_attempt().start.parent.step == 4


TASKS = """
import ray

@ray.remote
def remember(trial, x):
    if not Path("cache").exists():
        Path("cache").write_text(str(x))
    trial.log(0, {"loss": int(Path("cache").read_text())})
"""


def test_ray_tasks_work_in_their_trials_folder_on_its_cpus(two_nodes, project):
    script = write_job(project, "ray.get(remember.remote(trial, config.x))", top=TASKS, fields="x: int = 0")
    study = load_study(results("run", script, "x=1,2,3,4")["study"])
    assert finished(study) == [{"loss": x} for x in (1, 2, 3, 4)]
    assert [trial.file("cache").read_text() for trial in study.trials] == list("1234")


AGENT = """
from ray.rllib.algorithms.ppo import PPOConfig
from heliostat.rllib import Agent
import gymnasium

class Marked(gymnasium.Wrapper):
    def __init__(self, settings):
        super().__init__(gymnasium.make("CartPole-v1"))
        with open(f"runner-{settings.worker_index}", "a") as file:
            file.write("x")
"""


@pytest.mark.warm_attempts
def test_rllibs_runners_work_in_their_trials_folder(cluster, project):
    body = """
    settings = PPOConfig().environment(Marked).env_runners(num_env_runners=1)
    with Agent(trial, settings.training(train_batch_size_per_learner=128, num_epochs=1)) as agent:
        agent.train(128, evaluate=lambda: {"loss": len(Path("runner-1").read_text())})
    """
    study = load_study(
        results("run", write_job(project, body, top=AGENT), "--seeds", 2, "--max-concurrent", 1)["study"]
    )
    assert [each["loss"] for each in finished(study)] == [1, 1]
