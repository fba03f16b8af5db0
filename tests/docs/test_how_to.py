"""The commands and Python of the how-to pages."""

import pytest

from heliostat import load_study
from heliostat.cli.programs import read_launch
from support.commands import heliostat
from support.inline import Inline
from support.manual import PLAIN_SCRIPT, blocks, commands
from support.written import write_files

pytestmark = [pytest.mark.slow]

HYDRA = {
    "train.py": """
        import hydra
        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(config):
            return config.optimizer.lr + 1 / config.model.width
        main()
    """,
    "conf/config.yaml": "{defaults: [{model: small}, _self_], optimizer: {lr: 0.1}}",
    "conf/model/small.yaml": "width: 1",
    "conf/model/large.yaml": "width: 100",
}
TRAINER = """
    import argparse, torch
    from transformers import Trainer, TrainingArguments
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels).square().mean()}
    rows = [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(16, 4)]
    settings = TrainingArguments(
        "out", learning_rate=parser.parse_args().lr, num_train_epochs=10, eval_strategy="epoch", use_cpu=True
    )
    Trainer(Model(4, 1), settings, train_dataset=rows, eval_dataset=rows).train()
"""


def page(name):
    return f"docs/how-to/{name}.md"


@pytest.fixture
def inline(home, project):
    write_files(project, PLAIN_SCRIPT)
    return Inline()


@pytest.mark.parametrize("code", blocks(page("from-other-tools"), "python"), ids=["Tune", "Optuna"])
def test_a_function_from_another_tool(inline, code):
    inline.launch(lambda: exec(code, {"__name__": "__main__"}))
    study = load_study("last")
    nearest = min((each.values["lr"] for each in study.configs), key=lambda lr: abs(lr - 0.1))
    assert (len(study.configs), study.best.values["lr"]) == (6, nearest)


def test_a_hydra_script_and_a_sweep_file(inline, project):
    with_hydra, with_file = commands(page("from-other-tools"))
    assert len(inline.typed(*with_file[2:]).trials) == 6
    write_files(project, HYDRA)
    assert inline.typed(*with_hydra[2:]).best.values["model"] == "large"


def test_a_notebooks_cell(inline):
    inline.launch(lambda: exec(blocks(page("notebooks"), "python")[0], {"__name__": "__main__"}))
    study = load_study("last")
    assert study.best.values == {"depth": 8} and not study.has_identical_seeds


@pytest.mark.warm_attempts
def test_a_trainer_is_raced(inline, project):
    write_files(project, {"train.py": TRAINER})
    (words,) = commands(page("trainers"))
    study = inline.typed(*words[2:])
    assert study.status == "finished" and study.best.artifact("out").is_dir()


@pytest.mark.parametrize("words", commands(page("choose-a-search")), ids=["grid", "race", "gp"])
def test_each_search_finds_a_low_rate(inline, words):
    assert inline.typed(*words[2:]).best.values["lr"] < 0.02


def test_a_failure_is_found(inline, project):
    script = project / "train.py"
    script.write_text(script.read_text() + "assert args.lr < 0.1, 'too fast'\n")
    inline.typed("train.py", "lr=0.1,0.01", "--objective", "val_loss:min")
    status, logs, debug = (words[1:] for words in commands(page("failed-trials")))
    assert "too fast" in heliostat(*status).stdout and "epoch 9" in heliostat(*logs).stdout
    assert read_launch("heliostat run", debug[1:]).options.debug
