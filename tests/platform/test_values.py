"""Whatever a stock YAML or JSON writer wrote reaches the job unchanged, by every way of launching."""

import io
import json
import math
import random
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import yaml
from ruamel.yaml import YAML

import heliostat
from heliostat import load_study
from heliostat.spec.config import build_config, dump_config, restore_config
from heliostat.spec.space import Space, read_config_file
from heliostat.spec.trees import as_text
from heliostat.storage.home import Home
from heliostat.study import relaunch
from heliostat.study.display import Display
from heliostat.trial.attempt import Attempt
from support.commands import results, run
from support.tracked import client_for
from support.written import write_job

WORDS = [
    *["007", "089", "1.10", "#fff", "", "true", "no", "null", "None", "~", "NaN", ".inf", "2024-01-01", "12:30", "0"],
    *["q_proj,v_proj", "Hello, world", "10,000", "0,1", "choice:a:b", "uniform:0:1", "*.weight", "{name}: {value}"],
    *["a.b", "<<", "=", "+_", "!key 0", '"a"', "[1]", "one\ntwo\n", "$HOME", "\\n", "😀", "é\x7f", "long " * 40],
]
NUMBERS = [0, 1, -7, 2**70, 0.1, -0.0, 50.0, 1e-5, 1e22, 5e-324, math.inf, -math.inf, math.nan]
# PyYAML leaves such text bare, in the very bytes that mean a number in YAML 1.2.
NUMBER_ONLY_IN_YAML_1_2 = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*e[-+]?\d+|\.[\d_]+(e[-+]\d+)?)")


def some_text(rng):
    text = "".join(rng.choices("019e.,:-_ #'\"[]{}*&!|>%@\\\n\tab", k=rng.randrange(7)))
    return rng.choice(WORDS) if rng.random() < 0.5 or NUMBER_ONLY_IN_YAML_1_2.fullmatch(text) else text


def some_value(rng, typed_keys, depth=3):
    def some_key():
        return rng.choice([0, 1, -7, 0.5, False, None]) if typed_keys and rng.random() < 0.2 else some_text(rng)

    kind, size = rng.randrange(6 if depth else 3), rng.randrange(4)
    if kind < 2:
        return some_text(rng)
    if kind == 2:
        return rng.choice([None, True, False, rng.random(), *NUMBERS])
    items = [some_value(rng, typed_keys, depth - 1) for _ in range(size)]
    return items if kind == 3 else {some_key(): each for each in items}


def many_values(seed, typed_keys=True):
    rng = random.Random(seed)
    return {f"v{n}": each for n, each in enumerate([*WORDS, *(some_value(rng, typed_keys) for _ in range(150))])}


def ruamel_dump(tree, kind):
    writer = YAML(typ=kind)
    writer.sort_base_mapping_type_on_output = False
    writer.width = 1000  # where it folds a line, it may change the text
    writer.dump(tree, stream := io.StringIO())
    return stream.getvalue()


WRITERS = {
    "PyYAML": lambda tree: yaml.safe_dump(tree, sort_keys=False),
    "PyYAML, flow": lambda tree: yaml.safe_dump(tree, sort_keys=False, default_flow_style=True, allow_unicode=True),
    "PyYAML, quoted": lambda tree: yaml.safe_dump(tree, sort_keys=False, default_style='"'),
    "ruamel": lambda tree: ruamel_dump(tree, "rt"),
    "ruamel, safe": lambda tree: ruamel_dump(tree, "safe"),
    "JSON": json.dumps,
    "JSON, tabs": lambda tree: json.dumps(tree, indent="\t", ensure_ascii=False),
}


def spelt(values):
    """Unlike `==`, this tells 1 from 1.0 and True, and finds NaN equal to itself."""
    return {name: repr(value) for name, value in values.items()}


class Config(heliostat.Config):
    kwargs: dict = {}  # noqa: RUF012
    weights: dict[int, float] = {}  # noqa: RUF012
    pairs: dict[tuple[int, int], Any] = {}  # noqa: RUF012


def on_a_worker(layer):
    dumped, secrets = dump_config(build_config(Config, Space.parse(Config, [layer]).fixed))
    attempt = Attempt(trial="", number=1, seed=0, config=dumped, inputs={}, resume_from=None)
    return restore_config(Config, Attempt.model_validate_json(attempt.model_dump_json()).config, secrets)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("seed", range(3))
def test_what_a_stock_writer_wrote_is_read_unchanged(tmp_path, writer, seed):
    values = many_values(seed, typed_keys="JSON" not in writer)
    (tmp_path / "values").write_text(WRITERS[writer]({"kwargs": values}))
    assert spelt(on_a_worker(read_config_file(tmp_path / "values")).kwargs) == spelt(values)


def test_keys_from_python_keep_their_type():
    config = on_a_worker({"kwargs": {np.int64(0): 1, "0": 2}, "weights": {"1": 9}, "pairs": {(1, 2): {3: 4}}})
    assert repr((config.kwargs, config.weights, config.pairs)) == "({0: 1, '0': 2}, {1: 9.0}, {(1, 2): {3: 4}})"


def test_a_mapping_is_shown_as_it_can_be_typed():
    weights = {0: 1.0, "0": [{None: "007", 0.5: True}]}
    assert repr(on_a_worker({"kwargs": as_text(weights)}).kwargs) == repr(weights)


ECHO = """
(trial.artifacts / "arrived.json").write_text(json.dumps({name: repr(each) for name, each in config.kwargs.items()}))
trial.log(0, {"loss": 1})
"""


@pytest.fixture
def echo(project):
    return write_job(project, ECHO, fields="kwargs: dict = {}")


@pytest.fixture
def values(project):
    values = many_values(seed=3)
    (project / "values.yaml").write_text(WRITERS["PyYAML"]({"kwargs": values}))
    return values


def arrived(study):
    return [json.loads(trial.artifact("arrived.json").read_text()) for trial in study.trials]


def test_values_reach_the_job_and_its_rerun(inline, echo, values):
    study = load_study(inline.run(echo, config="values.yaml").id)
    assert arrived(study) == [spelt(values)] == [spelt(study.best.config["kwargs"])]
    home = Home.open()
    again = inline.launch(lambda: relaunch.rerun(home, home.trial(study.trials[0].id), {}, Display()))
    assert (arrived(again), len(inline.attempts)) == ([spelt(values)], 1)


def test_a_number_and_its_text_are_different_keys_through_a_resume_and_in_mlflow(inline, echo, home):
    with_both = {"kwargs.weights": '{0: 1.0},{"0": 1.0}', "kwargs.fixed": {1: 9.0}}
    stopped = inline.run(echo, values=with_both, stop_after=0)
    inline.launch(lambda: relaunch.resume(Home.open(), stopped.id, {}, Display(), current=False), tracked=True)
    study = load_study(stopped.id)
    assert arrived(study) == [{"weights": each, "fixed": "{1: 9.0}"} for each in ("{0: 1.0}", "{'0': 1.0}")]
    assert [each.values["kwargs.weights"] for each in study.configs] == [{0: 1.0}, {"0": 1.0}]
    first, second = (client_for(home).get_run(each.run_id).data.params for each in study.trials)
    assert (first["kwargs.weights"], second["kwargs.weights.0"]) == ("{0: 1.0}", "1.0")
    assert "{0: 1.0}" in Path(client_for(home).download_artifacts(study.run_id, "report.html")).read_text()


@pytest.mark.slow
def test_values_reach_a_submitted_job(head, echo, values):
    command = ["ray", "job", "submit", "--working-dir", ".", "--", "python", echo, "--config", "values.yaml"]
    output = run(*command, env=head.variables).stdout
    study = load_study(re.search(r"Study (\S+):", output)[1], head.home)
    assert arrived(study) == [spelt(values)]
    (sent,) = results("submit", echo, "--address", head.jobs_api, "--config", "values.yaml", "--dry-run")["trials"]
    assert sent["status"] == "done"  # so it has the key of the first
