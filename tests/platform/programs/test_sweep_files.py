"""W&B sweep files."""

import json
import math
import random

import pytest
from scipy import stats

from heliostat import UsageError
from heliostat.adapters.programs.command_lines import MACROS
from heliostat.cli.programs import read_launch
from heliostat.study.plan import parse_space
from support.written import finished, write_files

METRIC = {"name": "loss", "goal": "minimize"}
ECHO = "import json, sys\njson.dump(sys.argv[1:], open('got', 'w'))\nprint('loss=1')"


def written(project, script=ECHO, **keys):
    sweep = {"program": "train.py", "method": "random", "metric": METRIC, "parameters": {"x": {"value": 1}}} | keys
    write_files(project, {"train.py": script, "sweep.yaml": json.dumps(sweep)})
    return "sweep.yaml"


@pytest.mark.slow
def test_each_macro_gives_the_words_that_wandbs_agent_gives(inline, project):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    values = {"lr": 1e-5, "on": True, "off": False, "note": "a,b $(c)", "opt": {"beta": 0.9}}
    parameters = {name: {"value": value} for name, value in values.items()}
    expected = create_sweep_command_args({"args": parameters})
    macros = [each for each in MACROS if each[2:-1] in expected]
    file = written(
        project,
        method="grid",
        parameters=parameters | {"opt": {"parameters": {"beta": {"values": [0.9]}}}},
        command=["${env}", "${interpreter}", "${program}", "${envvar:RAY_AUTH_MODE}", 5, *macros],
    )
    study = inline.typed(file)
    finished(study)
    words = ["token", "5", *(word for each in macros for word in expected[each[2:-1]])]
    assert len(macros) == 7 and json.loads(study.trials[0].file("got").read_text()) == words


def test_false_is_false_to_an_option_whose_type_is_bool(inline, project):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--amp", type=bool)
        print("loss =", int(parser.parse_args().amp))
    """
    study = inline.typed(written(project, script, method="grid", parameters={"amp": {"values": [True, False]}}))
    assert finished(study) == [{"loss": 1}, {"loss": 0}]


@pytest.mark.slow
def test_wandb_config_holds_the_trials_values_whatever_the_script_sets(inline, project):
    script = """
        import wandb
        run = wandb.init(config={"lr": 9, "opt": {"beta": 9, "eps": 0.5}, "epochs": 2})
        wandb.config.lr = 8
        for epoch in range(run.config["epochs"]):
            wandb.log({"loss": wandb.config.lr + wandb.config.opt["beta"] + wandb.config.opt["eps"]})
        run.summary["best"] = 7
    """
    parameters = {"lr": {"values": [1e-5, 2, 3]}, "opt": {"parameters": {"beta": {"value": 10}}}}
    study = inline.typed(written(project, script, method="grid", parameters=parameters, run_cap=2, name="mine"))
    assert finished(study) == [{"loss": 10.50001, "best": 7}, {"loss": 12.5, "best": 7}]
    assert (study.name, study.best.config) == ("mine", {"lr": 1e-5, "opt": {"beta": 10}})


@pytest.mark.parametrize(
    ("spec", "law"),
    [
        ({"min": 1, "max": 4}, stats.randint(1, 5)),
        ({"min": 1.0, "max": 4}, stats.uniform(1, 3)),
        ({"distribution": "log_uniform", "min": -3, "max": 1}, stats.loguniform(math.exp(-3), math.e)),
        ({"distribution": "log_uniform_values", "min": 0.1, "max": 9}, stats.loguniform(0.1, 9)),
        ({"distribution": "inv_log_uniform", "min": 1, "max": 2}, stats.loguniform(math.exp(-2), math.exp(-1))),
        ({"distribution": "normal", "mu": 3, "sigma": 2}, stats.norm(3, 2)),
        ({"distribution": "log_normal"}, stats.lognorm(1)),
        ({"distribution": "beta", "a": 2, "b": 5}, stats.beta(2, 5)),
        (
            {"distribution": "q_uniform", "min": 0, "max": 4, "q": 2},
            stats.rv_discrete(values=([0, 2, 4], [0.25, 0.5, 0.25])),
        ),
        ({"values": [1, 2], "probabilities": [0.9, 0.1]}, stats.rv_discrete(values=([1, 2], [0.9, 0.1]))),
    ],
)
def test_each_distribution_follows_its_law(home, project, spec, law):
    reading, rng = read_launch("run", [written(project, parameters={"x": spec}, run_cap=7)]), random.Random(0)
    domain = parse_space(reading.job, reading.options).sampled["x"]
    draws = [domain.sample(rng) for _ in range(2000)]
    assert reading.options.samples == 7
    for point in law.ppf([0.1, 0.3, 0.5, 0.7, 0.9]):
        assert sum(each <= point for each in draws) / len(draws) == pytest.approx(law.cdf(point), abs=0.04)


def test_bayes_searches_and_hyperband_counts_the_metrics_values(inline, project):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--x", type=int)
        parser.add_argument("--seed", type=int, default=99)
        args = parser.parse_args()
        for step in range(8):
            print(f"step={100 * step} loss={args.x + step} drawn={args.seed}")
    """
    parameters = {"x": {"distribution": "q_log_uniform_values", "min": 8, "max": 800, "q": 8}}
    stopping = {"type": "hyperband", "max_iter": 8, "s": 2, "eta": 2}
    study = inline.typed(
        written(project, script, method="bayes", parameters=parameters, early_terminate=stopping, run_cap=3)
    )
    assert (
        all(each.config["x"] % 8 == 0 and each.metrics["drawn"] == 0 for each in study.trials)
        and len(study.trials) == 3
    )
    events = (project.parent / "home/studies" / study.id / "events").iterdir()
    reports = [each for file in events if (each := json.loads(file.read_text()))["kind"] == "reported"]
    first = study.trials[0].config["x"]
    assert {each["step"]: each["means"]["loss"] - first for each in reports if each["candidate"] == 0} == {
        2: 1,
        4: 3,
        None: 7,
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"run_cpa": 3}, "the key run_cpa cannot be honoured. Did you mean 'run_cap'"),
        ({"method": "custom"}, "method must be grid, random or bayes"),
        ({"parameters": {"x": {"distribution": "zipf"}}}, "the distribution zipf of x cannot be honoured"),
        ({"parameters": {"x": {"min": 2.0, "max": 1}}}, "the min and max of x do not suit"),
        ({"method": "grid", "parameters": {"x": {"min": 0.1, "max": 1}}}, "a grid cannot sample x"),
        ({"command": ["python", "${program}", "${argz}"]}, r"the macro \$\{argz\} cannot be honoured"),
        ({"early_terminate": {"type": "envelope"}}, "early_terminate.type 'envelope' cannot be honoured"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_named(home, project, keys, message):
    with pytest.raises(UsageError, match=f"sweep.yaml: {message}"):
        read_launch("run", [written(project, **keys)])


def test_a_key_that_changes_no_result_is_named_and_passed_over(home, project, capsys):
    read_launch("run", [written(project, entity="lab", metric=METRIC | {"target": 0.1})])
    assert "entity, metric.target cannot be honoured" in capsys.readouterr().err
