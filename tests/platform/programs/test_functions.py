"""`heliostat.sweep`, Tune's spaces, and a dataclass as a config."""

import sys
import sysconfig

import pytest

import heliostat
from heliostat.adapters.programs.tune_spaces import TuneSpace
from heliostat.spec.domains import Domain
from support.commands import TIMEOUT_S, run
from support.written import curve, finished, write_files


def defined(source):
    """The last function of `source`, as a notebook's cell would define it."""
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return list(scope.values())[-1]


def test_lists_are_grids_and_values_arrive_as_they_were_given(inline, project):
    write_files(project, {"offset.txt": "10", "helper.py": "def double(x):\n    return 2 * x"})
    function = defined("""
scale = 100
def score(config):
    import helper
    assert config["note"] == "a,b" and config["shape"] == (1, 2), config
    return scale * config["pick"](config["inner"]["x"], 2) + helper.double(int(open("offset.txt").read()))
""")
    space = {"pick": [min, max], "inner": {"x": {"grid_search": [1, 3]}}, "note": "a,b", "shape": (1, 2)}
    study = inline.launch(lambda: heliostat.sweep(function, space, objective="loss", mode="max"))
    assert finished(study) == [{"loss": each} for each in (120, 220, 220, 320)]
    assert study.best.config == {"pick": "max", "inner": {"x": 3}, "note": "a,b", "shape": [1, 2]}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return {'loss': 2, 'note': 'text'}", [2]),
        ("yield {'loss': 3}; yield {'loss': 2}", [3, 2]),
        ("print('loss=3'); return 2", [3, 2]),
    ],
)
def test_what_is_returned_is_the_result(inline, body, expected):
    function = defined(f"def score(config):\n    {body}")
    assert curve(inline.launch(lambda: heliostat.sweep(function, objective="loss")).trials[0]) == expected


def test_under_an_installed_command_the_project_is_the_current_folder(inline, project, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__file__", f"{sysconfig.get_path('scripts')}/pytest", raising=False)
    write_files(project, {"helper.py": "LOSS = 7"})
    function = defined("def score(config):\n    import helper\n    return helper.LOSS")
    assert finished(inline.launch(lambda: heliostat.sweep(function, objective="loss"))) == [{"loss": 7}]


def test_a_function_is_reused_until_its_code_or_a_variable_that_it_uses_changes(inline):
    def computed(source):
        study = inline.launch(lambda: heliostat.sweep(defined(source), {"x": [1]}))
        return study.best.mean("score"), len(inline.attempts)

    source = "class Scale:\n    by = {{{}, 0}}\ndef score(config):\n    return max(Scale.by) * config['x'] + {}"
    assert computed(source.format(2, 0)) == (2, 1)
    assert computed("\n# Moved.\n" + source.format(2, 0)) == (2, 0)
    assert computed(source.format(3, 0)) == (3, 1)
    assert computed(source.format(3, 1)) == (4, 1)


def test_a_function_that_cannot_travel_is_refused(inline):
    function = defined("import threading\nlock = threading.Lock()\ndef score(config):\n    return lock.locked()")
    with pytest.raises(heliostat.UsageError, match=r"score cannot be sent to a worker.*lock"):
        heliostat.sweep(function)


@pytest.mark.slow
def test_tunes_distributions_draw_as_tunes_own_do():
    import random

    import numpy as np
    from ray import tune
    from scipy.stats import ks_2samp

    space = {
        "a": tune.uniform(-1, 2),
        "b": tune.loguniform(1e-4, 1),
        "c": tune.randint(2, 6),
        "d": tune.quniform(0, 1, 0.25),
        "e": tune.randn(3, 2),
        "f": tune.choice([1, 5]),
        "g": tune.lograndint(16, 512),
        "h": tune.qloguniform(0.01, 1, 0.01),
    }
    rng = random.Random(0)
    for name, domain in TuneSpace.of(space, 1).settings.items():
        ours = [domain.sample(rng) for _ in range(2000)]
        theirs = np.round(space[name].sample(size=2000, random_state=0), 10)
        assert isinstance(domain, Domain) and ks_2samp(ours, theirs).statistic < 0.06, name
        assert type(ours[0]) is type(space[name].sample()), name
    configs = TuneSpace.of({"a": [1, 2], "b": tune.sample_from(lambda config: 10 * config["a"])}, 1).configs
    assert configs == [{"a": 1, "b": 10}, {"a": 2, "b": 20}]


@pytest.mark.slow
def test_a_tune_function_pauses_at_its_own_checkpoints(inline):
    from ray import tune

    function = defined("""
import pathlib, tempfile
from ray import tune
def train(config, offset):
    saved = tune.get_checkpoint()
    first = int(pathlib.Path(saved.path, "n").read_text()) if saved else 0
    for epoch in range(first, config["epochs"]):
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "n").write_text(str(epoch + 1))
            metrics = {"loss": config["x"] + offset, "first": first}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
""")
    function = tune.with_parameters(function, offset=10)
    space = {"x": tune.grid_search([2, 1, 3]), "epochs": 9}
    study = inline.launch(lambda: heliostat.sweep(function, space, objective="loss", scheduler="asha"), slots=1)
    assert [each.status for each in study.trials] == ["finished", "finished", "pruned"]
    assert curve(study.best.trials[0], "first") == [0, 1, 1, 3, 3, 3, 3, 3, 3] and study.best.mean("loss") == 11


@pytest.mark.slow
def test_a_notebook_shows_a_live_table_and_a_new_kernel_reuses_the_trials(home, project, cluster):
    from jupyter_client.manager import start_new_kernel

    cell = """
import heliostat, time, numpy as np
data = np.arange(4.0)
class Model:
    def loss(self, x):
        return float(((data - x) ** 2).mean())
def train(config):
    print("loss =", Model().loss(config["x"]))
    time.sleep(2)
study = heliostat.sweep(train, {"x": [0, 1.5], "note": ["<b>"]}, objective="loss")
assert study.best.config["x"] == 1.5
print("reused", sum(each.reused for each in study.trials))
"""
    shown = []
    for _ in range(2):
        manager, client = start_new_kernel(startup_timeout=TIMEOUT_S)
        try:
            shown.append([])
            reply = client.execute_interactive(cell, output_hook=shown[-1].append, timeout=TIMEOUT_S)
            assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
    tables = [each["content"]["data"]["text/html"] for each in shown[0] if each["msg_type"] == "update_display_data"]
    assert any("<th>trial</th>" in each and "<td>3.5</td>" in each for each in tables[:-1])
    assert "finished" in tables[-1] and "x=1.5 note=&lt;b&gt;" in tables[-1]
    assert ["".join(each["content"].get("text", "") for each in run).split()[-1] for run in shown] == ["0", "2"]


def test_a_dataclass_serves_as_a_config(inline, project):
    source = """
        from dataclasses import asdict, dataclass, field
        import heliostat

        @dataclass
        class Optimizer:
            lr: float = 0.1

        @dataclass
        class Settings:
            optimizer: Optimizer = field(default_factory=lambda: Optimizer(0.5))
            sizes: list[int] = field(default_factory=list, metadata={"help": "The widths."})
            limit: int = None

            def __post_init__(self):
                if self.optimizer.lr > 1:
                    raise ValueError("too fast")

        @heliostat.job(objective="loss")
        def train(config: Settings, trial):
            trial.log(0, {"loss": asdict(config)["optimizer"]["lr"] + sum(config.sizes)})

        if __name__ == "__main__":
            train.main()
    """
    write_files(project, {"job.py": source})
    assert finished(inline.typed("job.py", "sizes=[1,2]")) == [{"loss": 3.5}]
    assert finished(inline.typed("job.py", "optimizer.lr=0.25,1")) == [{"loss": 0.25}, {"loss": 1}]
    for value, message in ("optimizer.lr=2", "too fast"), ("optimizer.rl=1", "Did you mean 'optimizer.lr'"):
        with pytest.raises(heliostat.UsageError, match=message):
            inline.typed("job.py", value)
    assert "The widths." in run(sys.executable, "job.py", "--help").stdout
