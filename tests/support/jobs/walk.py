#!/usr/bin/env python3
"""Noisy descent on x^2. It is deterministic in its seed, and tests can hold or break it at a chosen step."""

import json
import os
import random
import time
from pathlib import Path

import heliostat


class Config(heliostat.Config):
    lr: float = 0.1
    """The step size."""
    steps: int = 27
    noise: float = 0.01
    every: int = 3
    """Steps between checkpoints; 0 for none."""
    pace: float = 0.0
    control: str = ""
    """A folder. A file `ACTION-STEP` in it makes a trial hold, raise or exit there."""
    fails_above: float = 1e9


def obey(config, trial, point):
    if not config.control:
        return
    control = Path(config.control)
    if (control / f"hold-{point}").exists():
        # A link, since a file that the test read in this folder would count as read by the trial.
        (control / f"{os.getpid()}.tmp").symlink_to(str(os.getpid()))
        (control / f"{os.getpid()}.tmp").rename(control / f"held-{trial.id}")
        while (control / f"hold-{point}").exists():
            time.sleep(0.02)
    if (control / f"exit-{point}").exists():
        os._exit(1)
    if (control / f"raise-{point}").exists():
        (control / f"raise-{point}").unlink()
        raise RuntimeError("told to raise")


@heliostat.job(objective="loss", presets={"smoke": {"steps": 5}})
def walk(config: Config, trial: heliostat.Trial) -> None:
    start, x = 0, random.Random(trial.seed).uniform(1, 2)
    if saved := trial.last_checkpoint():
        start, x = saved.step + 1, json.loads((saved.path / "x.json").read_text())
    for step in range(start, config.steps):
        obey(config, trial, step)
        if config.lr > config.fails_above and step == 1:
            raise ValueError(f"lr {config.lr} is <too> high")
        time.sleep(config.pace)
        x -= config.lr * 2 * x + random.Random(f"{trial.seed}/{step}").gauss(0, config.noise)
        trial.log(step, {"loss": x * x, "cost": config.lr})
        if config.every and step % config.every == 0:
            with trial.checkpoint(step) as folder:
                (folder / "x.json").write_text("torn")
                obey(config, trial, f"saving-{step}")
                (folder / "x.json").write_text(json.dumps(x))
    print("ended at", x)
    (trial.artifacts / "answer.txt").write_text(str(x))


if __name__ == "__main__":
    walk.main()
