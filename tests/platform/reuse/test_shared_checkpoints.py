"""Trials that save under one absolute path must not go on from each other's weights."""

import pytest

from support.written import finished, write_files, write_job

HEAD = """
import argparse, glob, os, pickle, time
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float)
parser.add_argument("--out")
args = parser.parse_args()
out = args.out
os.makedirs(out, exist_ok=True)
def save(value, path):
    with open(path, "wb") as file:
        pickle.dump(value, file)
def load(path):
    with open(path, "rb") as file:
        return pickle.load(file)
"""
RESUMING = """
done, weight = load(f"{out}/state") if os.path.exists(f"{out}/state") else (0, 0)
for epoch in range(done, 2):
    weight += args.x
    save((epoch + 1, weight), f"{out}/state")
"""
SHARING = {
    "resumes": RESUMING,
    "resumes by torch": f"from torch import save, load\n{RESUMING}",
    "resumes from a numbered folder": """
from safetensors.numpy import load_file, save_file
import numpy
if found := glob.glob(f"{out}/checkpoint-*"):
    weight = load_file(f"{found[0]}/w.safetensors")["w"][0]
else:
    os.mkdir(f"{out}/checkpoint-2")
    save_file({"w": numpy.array([weight := 2 * args.x])}, f"{out}/checkpoint-2/w.safetensors")
""",
    "skips the training": """
if os.path.exists(f"{out}/model.pkl"):
    weight = load(f"{out}/model.pkl")
else:
    save(weight := 2 * args.x, f"{out}/model.pkl")
""",
}
BEST_AT_THE_END = """
for epoch in 1, 2:
    save(epoch * args.x, f"{out}/best.tmp{args.x}")
    os.replace(f"{out}/best.tmp{args.x}", f"{out}/best")
WAIT
weight = load(f"{out}/best")
"""
HARMLESS = {
    "a download": """
if not os.path.exists(f"{out}/model.pkl"):
    save(2, f"{out}/model.pkl")
weight = load(f"{out}/model.pkl") * args.x
""",
    "prepared data": """
if os.path.exists(f"{out}/features.pkl"):
    weight = load(f"{out}/features.pkl") * args.x
else:
    save(2, f"{out}/features.pkl")
    weight = 2 * args.x
""",
    "a growing cache": RESUMING.replace("/state", "/cache") + "weight = 2 * args.x",
    "a table of results": RESUMING.replace("/state", "/results.json") + "weight = 2 * args.x",
    "one after the other": BEST_AT_THE_END.replace("WAIT", ""),
}


def sweep(inline, project, body, out, *more, **settings):
    write_files(project, {"train.py": f"{HEAD}{body}\nprint(f'loss={{weight}}')"})
    return inline.typed("train.py", "x=1,2", f"out={out}", "--objective", "loss:min", *more, **settings)


@pytest.mark.parametrize(
    "body",
    [pytest.param(each, id=name, marks=[pytest.mark.slow] * ("torch" in name)) for name, each in SHARING.items()],
)
def test_the_study_stops_until_each_trial_has_its_own(inline, project, outside, body):
    for _ in range(2):  # the second time, the trial that saved it is reused
        study = sweep(inline, project, body, outside, slots=1)
        assert study.status == "failed" and study.message.startswith(f"Trials share {outside}/")
        assert sorted(each.status for each in study.trials) == ["failed", "finished"]
    assert finished(sweep(inline, project, body, "{dir}")) == [{"loss": 2}, {"loss": 4}]


@pytest.mark.parametrize("body", HARMLESS.values(), ids=HARMLESS)
def test_other_files_may_be_shared(inline, project, outside, body):
    assert finished(sweep(inline, project, body, outside, slots=1)) == [{"loss": 2}, {"loss": 4}]


@pytest.mark.slow
def test_trials_side_by_side_that_load_their_best_at_the_end(inline, project, outside):
    wait = "open(f'{out}/{args.x}.txt', 'w')\nwhile len(glob.glob(f'{out}/*.txt')) < 2: time.sleep(0.01)\ntime.sleep(1)"
    study = sweep(inline, project, BEST_AT_THE_END.replace("WAIT", wait), outside, threaded=True)
    assert study.status == "failed" and study.message.startswith(f"Trials share {outside}/best,")


@pytest.mark.slow
@pytest.mark.warm_attempts
def test_a_job_that_pauses_may_load_its_own(inline, project, outside):
    body = """
        path = Path(config.out, f'{config.x}.ckpt')
        for step in trial.steps(range(1, 10)):
            torch.save(torch.load(path) + step if path.exists() else 0, path)
            trial.log(step, {'loss': config.x})
    """
    script = write_job(
        project,
        body,
        fields="out: str\nx: int\nsteps: int = 9",
        settings="objective='loss', budget='steps'",
        top="import torch",
    )
    study = inline.run(script, values={"out": str(outside), "x": "1,2,3"}, scheduler="asha")
    assert study.status == "finished" and study.best.trials[0].attempts > 1


@pytest.mark.slow
def test_a_wrapped_writer_can_still_be_handed_to_a_pool(inline, project):
    body = """
import concurrent.futures, torch
with concurrent.futures.ProcessPoolExecutor(1) as pool:
    pool.submit(torch.save, 2 * args.x, f"{out}/weight").result()
weight = torch.load(f"{out}/weight")
"""
    assert finished(sweep(inline, project, body, "out")) == [{"loss": 2}, {"loss": 4}]
