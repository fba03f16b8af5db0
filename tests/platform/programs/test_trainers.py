"""Transformers' and Lightning's Trainers pause and resume with no edit, and end as an unbroken training does."""

import pytest

from heliostat import UsageError
from support.written import finished, write_files

pytestmark = [pytest.mark.slow, pytest.mark.warm_attempts]

HEAD = """
import argparse, os, signal, torch
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--every", type=int, default=0)
parser.add_argument("--signal", type=int, default=0)
parser.add_argument("--marks")
args = parser.parse_args()
os.mkdir("out")
X = torch.randn(48, 4)
ROWS = [{"x": x, "labels": x.sum(0, keepdim=True)} for x in X]
def network():
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1))
def passing(step):
    with open(f"{args.marks}/{args.lr}", "a") as file:
        file.write(f"{step} ")
    if args.signal and step == 33 and not os.path.exists(args.marks + "/died"):
        os.mkdir(args.marks + "/died")
        os.kill(os.getpid(), args.signal)
"""
SCRIPTS = {
    "transformers": """
from transformers import Trainer, TrainingArguments
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = network()
    def forward(self, x, labels):
        if self.training:
            passing(trainer.state.global_step)
        return {"loss": (self.net(x) - labels).square().mean()}
strategy = "steps" if args.every else "epoch"
settings = TrainingArguments(
    "out", learning_rate=args.lr, num_train_epochs=9, per_device_train_batch_size=8, eval_strategy=strategy,
    eval_steps=args.every, save_strategy=strategy, save_steps=args.every, save_total_limit=1, logging_steps=5,
    load_best_model_at_end=True, use_cpu=True,
)
trainer = Trainer(Model(), settings, train_dataset=ROWS, eval_dataset=ROWS)
trainer.train()
print("final_loss =", trainer.evaluate(metric_key_prefix="test")["test_loss"])
""",
    "lightning": """
import lightning as L
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = network()
    def loss(self, batch):
        return (self.net(batch["x"]) - batch["labels"]).square().mean()
    def training_step(self, batch):
        passing(self.global_step)
        self.log("loss", loss := self.loss(batch))
        return loss
    def validation_step(self, batch):
        self.log("eval_loss", self.loss(batch))
    def test_step(self, batch):
        self.log("test_loss", self.loss(batch))
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), args.lr)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]
loader = lambda shuffle: torch.utils.data.DataLoader(ROWS, 8, shuffle)
best = L.pytorch.callbacks.ModelCheckpoint(monitor="eval_loss")
trainer = L.Trainer(
    max_epochs=9, val_check_interval=args.every or 1.0, callbacks=[best], log_every_n_steps=5, accelerator="cpu"
)
trainer.fit(Model(), loader(True), loader(False))
trainer.test(dataloaders=loader(False), ckpt_path="best")
""",
}


@pytest.fixture(params=SCRIPTS)
def launch(request, inline, project, tmp_path):
    write_files(project, {"train.py": HEAD + SCRIPTS[request.param]})

    def run(name, *arguments):
        (marks := tmp_path / name).mkdir()
        study = inline.typed("train.py", f"marks={marks}", *arguments, "--objective", "eval_loss:min", slots=1)
        return study, {each.name: list(map(int, each.read_text().split())) for each in marks.glob("0.*")}

    return run


def losses(trial):
    curves = trial.curves()
    assert {"loss", "eval_loss", "test_loss"} <= curves.keys()
    return {name: list(zip(*each, strict=True)) for name, each in curves.items() if name.endswith("loss")}


@pytest.mark.parametrize("every", [0, 4])
def test_a_trainer_pauses_at_rungs_and_resumes_after_signals(launch, every):
    unbroken, steps = launch("unbroken", "lr=0.05", f"every={every}")
    finished(unbroken)
    assert steps == {"0.05": list(range(54))}

    study, steps = launch("halving", "lr=0.05,0.0001", f"every={every}", "--scheduler", "asha")
    kept, pruned = study.trials
    assert (kept.status, kept.attempts, pruned.status) == ("finished", 3, "pruned"), kept.traceback
    assert steps["0.05"] == list(range(54)) and len(steps["0.0001"]) <= 10
    assert losses(kept) == losses(unbroken.trials[0])

    for number, most_repeated in (9, 33), (15, 0):  # on a busy machine, a slow first save is the only one
        study, steps = launch(f"signal-{number}", "lr=0.05", f"every={every}", f"signal={number}")
        finished(study)
        assert study.trials[0].attempts == 2 and 54 <= len(steps["0.05"]) <= 54 + most_repeated
        assert losses(study.trials[0]) == losses(unbroken.trials[0])


def test_under_pbt_a_copied_trainer_takes_its_new_rate(launch):
    study, _ = launch("pbt", "lr=choice:0.02:0.00001", "--samples", 4, "--scheduler", "pbt", "--rung", 22)
    finished(study)
    has_slowed_a_good_copy = False
    for trial in study.trials:
        steps, values = trial.curves()["eval_loss"]
        for start, rate in zip(*trial.curves()["pbt/lr"], strict=True):
            if len(stage := values[steps > start][:2]) == 2:
                assert (abs(stage[1] / stage[0] - 1) > 0.02) == (rate == 0.02)
                has_slowed_a_good_copy |= rate < 0.02 and stage[0] < 1
    assert has_slowed_a_good_copy


ON_OTHER_DATA = {  # what the script adds, and the curves that then hold the test set's loss
    "transformers": (
        """
print("validation =", trainer.evaluate(ROWS)["eval_loss"])
print("other =", trainer.evaluate(ROWS[:8])["eval_loss"])
""",
        ["eval_2_loss"],
    ),
    "lightning": (
        """
model, other = trainer.model, torch.utils.data.DataLoader(ROWS[:8], 8)
Model.test_step = Model.validation_step
print("validation =", trainer.validate(model, loader(False), verbose=False)[0]["eval_loss"])
print("other =", trainer.validate(model, other, verbose=False)[0]["eval_loss"])
trainer.test(model, other)
""",
        ["validate_2/eval_loss", "test/eval_loss"],
    ),
}


@pytest.mark.parametrize("library", SCRIPTS)
def test_an_evaluation_on_other_data_does_not_end_the_validation_curve(inline, project, tmp_path, library):
    added, names = ON_OTHER_DATA[library]
    write_files(project, {"train.py": HEAD + SCRIPTS[library] + added})
    (metrics,) = finished(inline.typed("train.py", f"marks={tmp_path}", "--objective", "eval_loss:min"))
    assert metrics["eval_loss"] == metrics["validation"] != metrics["other"]
    assert [metrics[name] for name in names] == [metrics["other"]] * len(names)


def test_lightnings_training_and_validation_have_a_curve_each_under_one_name(inline, project, tmp_path):
    write_files(project, {"apart.py": HEAD + SCRIPTS["lightning"]})
    write_files(project, {"alike.py": HEAD + SCRIPTS["lightning"].replace("eval_loss", "loss")})
    apart, alike = (
        inline.typed(script, f"marks={tmp_path}", "--objective", objective).trials[0].curves()
        for script, objective in [("apart.py", "eval_loss:min"), ("alike.py", "val/loss:min")]
    )
    assert alike["val/loss"].values.tolist() == apart["eval_loss"].values.tolist()
    assert set(alike["train/loss"].values) <= set(apart["loss"].values)
    with pytest.raises(UsageError, match="'loss' could be 'train/loss' or 'val/loss'"):
        inline.typed("alike.py", f"marks={tmp_path}", "--objective", "loss:min")
