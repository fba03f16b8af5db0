"""What `jobs/walk.py` must give, and how to steer it."""

import random


def expected_losses(seed, lr=0.1, steps=27, noise=0.01):
    x, losses = random.Random(seed).uniform(1, 2), []
    for step in range(steps):
        x -= lr * 2 * x + random.Random(f"{seed}/{step}").gauss(0, noise)
        losses.append(x * x)
    return losses


def assert_unbroken(study):
    """Each finished trial has, bit for bit, the curve of a run that nothing disturbed."""
    for trial in (each for each in study.trials if each.status == "finished"):
        curve, config = trial.curves()["loss"], trial.config
        assert curve.steps.tolist() == list(range(config["steps"]))
        assert curve.values.tolist() == expected_losses(trial.seed, config["lr"], config["steps"], config["noise"])


class Control:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def __str__(self):
        return f"control={self.folder}"

    def order(self, action, point):
        (self.folder / f"{action}-{point}").touch()

    def held(self, count=1):
        """The process ids of the trials that are holding, once there are `count`."""
        pids = [int(file.readlink().name) for file in self.folder.glob("held-*")]
        return pids if len(pids) >= count else None

    def forget_held(self):
        for file in self.folder.glob("held-*"):
            file.unlink()

    def release(self):
        for file in self.folder.iterdir():
            file.unlink()
