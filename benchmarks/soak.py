"""Kill attempts, workers and drivers at random during one grid sweep, and compare it with an unbroken one."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from heliostat import load_study
from heliostat.storage.home import Home

BY_HAND = """
import os, pickle, random, time
from pathlib import Path
import heliostat

class Config(heliostat.Config):
    lr: float = 0.1
    steps: int = 300

@heliostat.job(objective="loss")
def soaked(config: Config, trial):
    start, x, rng = 0, 1.0, random.Random(trial.seed)
    if saved := trial.last_checkpoint():
        start, (x, rng) = saved.step + 1, pickle.loads((saved.path / "state").read_bytes())
    victims = Path(VICTIMS)
    pace = 0.02 if victims.exists() else 0
    if pace:
        (victims / str(os.getpid())).touch()
    for step in range(start, config.steps):
        time.sleep(pace * victims.exists())
        x -= config.lr * (x + rng.gauss(0, 1))
        trial.log(step, {"loss": x * x, "x": x})
        if step % 7 == 0:
            with trial.checkpoint(step) as folder:
                with (folder / "state").open("wb", buffering=0) as file:  # slowly, so that kills land inside
                    state = pickle.dumps((x, rng))
                    file.write(state[:100])
                    time.sleep(3 * pace * victims.exists())
                    file.write(state[100:])
"""
ORDINARY = """
import os, random, time
from pathlib import Path
import numpy as np, torch
import heliostat

class Config(heliostat.Config):
    lr: float = 0.1
    steps: int = 40

class Noisy(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = torch.tensor(np.loadtxt("data/rows.csv", delimiter=","), dtype=torch.float32)
        self.rows = self.rows[np.random.permutation(len(self.rows))[:24]]
    def __len__(self):
        return len(self.rows)
    def __getitem__(self, index):
        return self.rows[index] + 0.1 * (random.random() + np.random.randn() + torch.randn(()))

@heliostat.job(objective="loss")
def soaked(config: Config, trial):
    victims = Path(VICTIMS)
    if victims.exists():
        (victims / str(os.getpid())).touch()
    loader = torch.utils.data.DataLoader(Noisy(), batch_size=8, shuffle=True, num_workers=2)
    model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), config.lr)
    for epoch in trial.steps(config.steps, checkpoint_every=3, model=model, optimizer=optimizer):
        time.sleep(0.1 * victims.exists())
        for rows in loader:
            optimizer.zero_grad()
            loss = (model(rows[:, :3]) - rows[:, 3:] * np.random.uniform(0.9, 1.1)).square().mean()
            loss.backward()
            optimizer.step()
        with open("losses.txt", "a") as file:
            print(loss.item(), file=file)
        losses = np.loadtxt("losses.txt", ndmin=1)
        if losses[-1] == losses.min():
            torch.save(model.state_dict(), "best.pt")
        trial.log(epoch, {"loss": loss, "mean": losses.mean(), "best": torch.load("best.pt")["2.bias"]})
"""
JOBS = {"ordinary": ORDINARY, "by-hand": BY_HAND}
HELIOSTAT = [sys.executable, "-m", "heliostat"]
SWEEP = ["run", "soaked.py", "lr=0.01,0.03,0.1,0.3", "--seeds", "4", "--json", "results.json"]
KILLS = {  # weights
    "attempt, SIGKILL": 4,
    "attempt, SIGTERM": 2,
    "worker, SIGKILL": 2,
    "driver, SIGKILL": 2,
    "driver, SIGTERM": 1,
}


def launch(home: Path) -> subprocess.Popen:
    return subprocess.Popen(
        [*HELIOSTAT, *SWEEP], env=os.environ | {"HELIOSTAT_HOME": str(home)}, stdout=subprocess.DEVNULL
    )


def working_processes(victims: Path) -> list[psutil.Process]:
    """The attempts that have begun, all of which this benchmark's own cluster started."""
    found = []
    for file in sorted(victims.iterdir()):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(file.name))
            if process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= file.stat().st_mtime + 1:
                found.append(process)
    return found


def supervisor_of(attempt: psutil.Process) -> psutil.Process:
    """The Ray worker that has the attempt's channel open."""
    channel = Path(attempt.cwd()).parents[1].with_suffix(".claim").read_text().partition("\n")[0]
    for process in psutil.process_iter(["cmdline"]):
        if "ray::" in str(process.info["cmdline"]) and any(channel in file.path for file in process.open_files()):
            return process
    raise psutil.NoSuchProcess(attempt.pid)


def soak(home: Path, victims: Path, kills: int, rng: random.Random) -> Counter[str]:
    done: Counter[str] = Counter()
    victims.mkdir()
    driver = launch(home)
    while done.total() < kills:
        assert driver.poll() is None, f"the sweep ended after {done.total()} kills"
        if not (workers := working_processes(victims)):
            time.sleep(0.05)
            continue
        time.sleep(rng.uniform(0.2, 1.5))
        (kind,) = rng.choices(list(KILLS), list(KILLS.values()))
        number = signal.Signals[kind.partition(", ")[2]]
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            if not kind.startswith("driver"):
                victim = rng.choice(workers)
                (victim if kind.startswith("attempt") else supervisor_of(victim)).send_signal(number)
                (victims / str(victim.pid)).unlink()
            else:
                driver.send_signal(number)
                driver.wait()
                for file in victims.iterdir():
                    file.unlink()
                driver = launch(home)
            done[kind] += 1
    victims.rename(victims.with_name("spared"))
    assert driver.wait() == 0
    return done


def compare(soaked: Path, unbroken: Path) -> dict[str, int]:
    from mlflow import MlflowClient

    (study,), client = Home.open(soaked).studies(), MlflowClient(f"sqlite:///{soaked}/mlflow.db")
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    counts: Counter[str] = Counter({"MLflow runs": len(runs)})
    counts["MLflow runs finished"] = sum(run.info.status == "FINISHED" for run in runs)
    for trial, reference in zip(
        load_study(study.id, soaked).trials, load_study(study.id, unbroken).trials, strict=True
    ):
        counts.update(trials=1, attempts=trial.attempts)
        for name, curve in reference.curves().items():
            expected = list(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
            stored = list(zip(*(column.tolist() for column in trial.curves()[name]), strict=True))
            tracked = sorted((each.step, each.value) for each in client.get_metric_history(trial.run_id, name))
            counts.update(
                {
                    "curves": 1,
                    "identical in storage": int(stored == expected),
                    "identical in MLflow": int(tracked == expected),
                }
            )
    return dict(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=JOBS, default="ordinary")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hs.", dir="/tmp") as scratch:
        os.chdir(folder := Path(scratch))
        os.environ.update(RAY_TMPDIR=scratch, RAY_AUTH_MODE="token", MLFLOW_DISABLE_TELEMETRY="true")
        Path("soaked.py").write_text(JOBS[arguments.job].replace("VICTIMS", repr(str(folder / "victims"))))
        Path("data").mkdir()
        Path("data/rows.csv").write_text("".join(f"{x / 32},{x % 2},{x % 3},{x / 16 - x % 2}\n" for x in range(32)))
        subprocess.run([*HELIOSTAT, "up"], check=True, stdout=subprocess.DEVNULL)
        try:
            assert launch(folder / "unbroken").wait() == 0
            began = time.perf_counter()
            kills = soak(folder / "soaked", folder / "victims", arguments.kills, random.Random(arguments.seed))
            seconds = round(time.perf_counter() - began)
        finally:
            subprocess.run([*HELIOSTAT, "down"], check=True, stdout=subprocess.DEVNULL)
        counts = compare(folder / "soaked", folder / "unbroken")
    print(json.dumps({"kills": kills, "seconds": seconds, **counts}, indent=2))
    assert counts["curves"] == counts["identical in storage"] == counts["identical in MLflow"]
    assert counts["MLflow runs"] == counts["MLflow runs finished"] == counts["trials"] + 1


if __name__ == "__main__":
    main()
