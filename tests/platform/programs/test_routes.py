"""A script's metrics arrive by whatever it already calls."""

import sys

import pytest

import heliostat
from support.commands import run
from support.written import finished, write_files

VALUES = [1 / 3, 1 / 7, 1 / 9]
LOOP = f"for step, loss in enumerate({VALUES}):\n    print(f'loss={{loss:.2f}}')\n    "
ROUTES = {
    "heliostat": "import heliostat\n" + LOOP + "heliostat.log(loss=loss)",
    "mlflow without steps": "import mlflow\n" + LOOP + "mlflow.log_metric('loss', loss)",
    "tensorboard": "import torch\nfrom torch.utils.tensorboard import SummaryWriter\nwriter = SummaryWriter()\n"
    + LOOP
    + "writer.add_scalar('loss', torch.tensor(loss, dtype=torch.float64), step)",
    "wandb": "import wandb\nwandb.login()\nwandb.init(mode='online')\n"
    + LOOP
    + "wandb.log({'loss': loss, 'note': 'a'})",
    "tune": "from ray import tune\n" + LOOP + "tune.report({'loss': loss})",
    "two of them": "import wandb, tensorboardX\nrun, writer = wandb.init(), tensorboardX.SummaryWriter()\n"
    + LOOP
    + "writer.add_scalar('loss', round(loss, 3), 10 * step); run.log({'loss': loss})",
}


@pytest.mark.parametrize(
    "route", [pytest.param(each, marks=[] if each == "heliostat" else pytest.mark.slow) for each in ROUTES]
)
def test_the_exact_value_counts_once_though_it_is_printed_too(inline, project, home, route):
    from mlflow import MlflowClient

    write_files(project, {"train.py": ROUTES[route]})
    study = inline.typed("train.py", "--objective", "loss:min", tracked=True)
    assert finished(study) == [{"loss": VALUES[-1]}]
    assert study.trials[0].curves()["loss"].values.tolist() == VALUES
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    assert [each.value for each in client.get_metric_history(study.trials[0].run_id, "loss")] == VALUES


@pytest.mark.slow
def test_event_files_of_any_other_writer_are_read(inline, project):
    script = """
        from tensorboardX import FileWriter, summary
        writer = FileWriter("logs")
        for step in range(3):
            writer.add_summary(summary.scalar("loss", step / 4), step)
        writer.close()
    """
    write_files(project, {"train.py": script})
    (trial,) = inline.typed("train.py", "--objective", "loss:min").trials
    assert trial.curves()["loss"].values.tolist() == [0, 0.25, 0.5]


TWO_WRITERS = {
    "calls": """
        from torch.utils.tensorboard import SummaryWriter
        train, val = SummaryWriter("runs/train"), SummaryWriter("runs/val")
        log = lambda writer, value, step: writer.add_scalar("loss", value, step)
    """,
    "files": """
        from tensorboardX import FileWriter, summary
        train, val = FileWriter("runs/train"), FileWriter("runs/val")
        log = lambda writer, value, step: writer.add_summary(summary.scalar("loss", value), step)
    """,
    "comments": """
        from tensorboardX import SummaryWriter
        train, val = SummaryWriter(comment="_train"), SummaryWriter(comment="-val")
        log = lambda writer, value, step: writer.add_scalar("loss", value, step)
    """,
    "child processes": """
        import os, tensorboardX
        train, val = (tensorboardX.SummaryWriter(name, write_to_disk=False) for name in ("train", "val"))
        def log(writer, value, step):
            if os.fork() == 0:
                own = tensorboardX.SummaryWriter(writer.logdir)
                own.add_scalar("loss", value, step)
                os._exit(0)
            os.wait()
    """,
    "wandb runs": """
        import wandb
        train, val = (wandb.init(name=name, reinit="create_new") for name in ("train", "val"))
        train.close, val.close = train.finish, val.finish
        log = lambda run, value, step: run.log({"loss": value}, step=step)
    """,
    "mlflow runs": """
        import mlflow
        client = mlflow.MlflowClient()
        train, val = (client.create_run("0", run_name=name) for name in ("train", "val"))
        train.close = val.close = lambda: None
        log = lambda run, value, step: client.log_metric(run.info.run_id, "loss", value, step=step)
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("route", TWO_WRITERS)
def test_two_writers_of_one_tag_have_a_curve_each(inline, project, route):
    loop = """
        for step in range(6):
            log(train, step, step)
            if step in (2, 4):
                log(val, -step, step)
        train.close(), val.close()
    """
    write_files(project, {"train.py": TWO_WRITERS[route] + loop})
    with pytest.raises(heliostat.UsageError, match="'loss' could be 'train/loss' or 'val/loss'"):
        inline.typed("train.py", "--objective", "loss:min")
    curves = inline.typed("train.py", "--objective", "val/loss:min").trials[0].curves()
    assert curves["train/loss"].values.tolist() == list(range(6))
    assert (curves["val/loss"].steps.tolist(), curves["val/loss"].values.tolist()) == ([2, 4], [-2, -4])


@pytest.mark.slow
def test_a_writer_continues_the_curve_of_one_that_is_gone_and_so_does_add_hparams(inline, project):
    script = """
        from torch.utils.tensorboard import SummaryWriter
        with SummaryWriter("a") as closed:
            closed.add_scalar("loss", 4, 0)
        SummaryWriter("b").add_scalar("loss", 3, 1)
        writer = SummaryWriter("c")
        writer.add_scalar("loss", 2, 2)
        writer.add_hparams({"lr": 0.1}, {"loss": 1})
    """
    write_files(project, {"train.py": script})
    (trial,) = inline.typed("train.py", "--objective", "loss:min").trials
    assert trial.curves()["loss"].values.tolist() == [4, 3, 2, 1]


FOLDS = {
    "mlflow": ("import mlflow", "mlflow.start_run()", "mlflow.log_metric('loss', loss, step)"),
    "mlflow in one run": ("import mlflow", "nullcontext()", "mlflow.log_metric('loss', loss, step)"),
    "wandb": ("import wandb", "wandb.init()", "run.log({'loss': loss}, step=step)"),
    "tensorboard": ("import tensorboardX", "tensorboardX.SummaryWriter()", "run.add_scalar('loss', loss, step)"),
    "heliostat": ("import heliostat", "nullcontext()", "heliostat.log(loss=loss, step=step)"),
}


@pytest.mark.parametrize(
    "route", [pytest.param(each, marks=[] if each == "heliostat" else pytest.mark.slow) for each in FOLDS]
)
def test_folds_follow_one_another_on_a_curve_that_ends_at_the_last_value(inline, project, route):
    imports, start, log = FOLDS[route]
    script = f"""
        from contextlib import nullcontext
        {imports}
        for fold in [[9, 8], [7, 6, 5, 4], [3, 2, 1]]:
            with {start} as run:
                for step, loss in enumerate(fold):
                    {log}
    """
    write_files(project, {"train.py": script})
    study = inline.typed("train.py", "--objective", "loss:min")
    curve = study.trials[0].curves()["loss"]
    assert finished(study) == [{"loss": 1}]
    assert (curve.steps.tolist(), curve.values.tolist()) == (list(range(9)), list(range(9, 0, -1)))


def test_what_logging_prints_is_read_under_debug_too(inline, project):
    write_files(project, {"train.py": "import logging\nlogging.warning('loss=0.5')"})
    assert finished(inline.typed("train.py", "--objective", "loss:min", "--debug")) == [{"loss": 0.5}]


def test_log_does_nothing_outside_a_trial(tmp_path):
    assert heliostat.log(3, {"loss": object()}, accuracy=1) is None
    assert run(sys.executable, "-c", "import heliostat; heliostat.log(loss=1)", cwd=tmp_path).stdout == ""
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("printed", "message"),
    [
        (
            "val_loss=1 accuracy=2",
            "never logged its objective 'loss'. Did you mean 'val_loss'. It logged val_loss, accuracy",
        ),
        ("train loss: 1, test loss: 2", "'loss' could be 'test_loss' or 'train_loss'"),
    ],
)
def test_the_first_trial_without_its_objective_ends_the_study(inline, project, printed, message):
    with pytest.raises(heliostat.UsageError, match=message):
        inline.typed("x=1,2,3,4", "--objective", "loss:min", "--", "echo", printed, "#{x}", slots=1)
    assert len(inline.attempts) == 1
