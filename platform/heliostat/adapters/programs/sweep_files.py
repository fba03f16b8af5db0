"""Make a job of a W&B sweep file."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from heliostat.adapters.programs import traits
from heliostat.adapters.programs.command_lines import MACROS
from heliostat.adapters.programs.commands import start_of
from heliostat.adapters.programs.scripts import Request, Survey
from heliostat.spec.domains import Domain, Grid, listed_values
from heliostat.spec.objective import Objective
from heliostat.spec.parsing import verbatim
from heliostat.spec.programs import OPTIONS, Option, Program, ProgramJob
from heliostat.spec.space import read_config_file
from heliostat.spec.trees import as_text, plain_data
from heliostat_base.errors import UsageError, did_you_mean

_HONOURED = ("program", "command", "method", "metric", "parameters", "early_terminate", "run_cap", "name", "project")
_OF_THE_SERVICE = ("entity", "description", "apiVersion", "kind", "controller", "launch", "job", "scheduler")
_METHODS = {"grid": "random", "random": "random", "bayes": "optuna"}
_USUAL_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")
# For each distribution: the kind of domain, the keys of its arguments, and what turns them into that kind's.
_BOUNDS, _MOMENTS = ("min", "max"), ("mu", "sigma")
_DISTRIBUTIONS: dict[str, tuple[str, tuple[str, str], Any]] = {
    "uniform": ("uniform", _BOUNDS, lambda low, high: [low, high]),
    "int_uniform": ("randint", _BOUNDS, lambda low, high: [int(low), int(high) + 1]),
    "log_uniform": ("loguniform", _BOUNDS, lambda low, high: [math.exp(low), math.exp(high)]),
    "log_uniform_values": ("loguniform", _BOUNDS, lambda low, high: [low, high]),
    "inv_log_uniform": ("loguniform", _BOUNDS, lambda low, high: [math.exp(-high), math.exp(-low)]),
    "inv_log_uniform_values": ("loguniform", _BOUNDS, lambda low, high: [low, high]),
    "normal": ("normal", _MOMENTS, lambda mean, deviation: [mean, deviation]),
    "log_normal": ("lognormal", _MOMENTS, lambda mean, deviation: [mean, deviation]),
    "beta": ("beta", ("a", "b"), lambda a, b: [a, b]),
}
_DEFAULTS = {"mu": 0, "sigma": 1, "a": 1, "b": 1, "q": 1}


@dataclass
class SweepFile:
    """A sweep file as a job, the options of its launch, and what to tell the user of the keys that have no effect."""

    job: ProgramJob
    options: dict[str, Any]
    notices: list[str] = field(default_factory=list)


def read_sweep_file(path: Path, request: Request) -> SweepFile:
    sweep = plain_data(read_config_file(path))
    if not isinstance(sweep, dict) or "parameters" not in sweep:
        raise UsageError(f"{path} is no W&B sweep file: it has no `parameters`. To set a job's values, use --config.")
    try:
        return _read(sweep, path, request)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _read(sweep: dict[str, Any], path: Path, request: Request) -> SweepFile:
    ignored = _other_keys(sweep, "", _HONOURED, _OF_THE_SERVICE)
    method = sweep.get("method")
    if not isinstance(method, str) or method not in _METHODS:
        raise UsageError(f"method must be grid, random or bayes, not {method!r}.")
    metric = _mapping(sweep, "metric")
    ignored += _other_keys(metric, "metric.", ("name", "goal"), ("target", "impute", "impute_while_running"))
    if metric.get("goal", "minimize") not in ("minimize", "maximize"):
        raise UsageError(f"metric.goal must be minimize or maximize, not {metric['goal']!r}.")
    mode: Any = metric.get("goal", "minimize")[:3]
    parameters = dict(_parameters(_mapping(sweep, "parameters"), (), is_grid=method == "grid"))
    space = {".".join(place): setting for place, setting in parameters.items()}
    if unknown := next((name for name in request.given if name not in space), None):
        raise UsageError(f"it has no parameter {unknown!r}.{did_you_mean(unknown, space)}")
    options = [Option(name=".".join(place), type="any", path=list(place)) for place in parameters]
    launch: dict[str, Any] = {"name": sweep.get("name"), "experiment": sweep.get("project")}
    notices = []
    if any(isinstance(each, Domain) for each in space.values()):
        launch |= {"search": _METHODS[method], "samples": sweep.get("run_cap")}
        notices += [] if "run_cap" in sweep else [f"{path} has no run_cap, so --samples says when the search ends."]
    else:
        launch["max_trials"] = sweep.get("run_cap")
    if stopping := _mapping(sweep, "early_terminate"):
        ignored += _other_keys(stopping, "early_terminate.", ("type", "min_iter", "max_iter", "s", "eta"), ("strict",))
        launch |= _halving(stopping)
    texts = {name: [as_text(each) for each in listed_values(setting)] for name, setting in space.items()}
    job = _job(sweep, path, options, replace(request, given=texts | dict(request.given)), counts_reports=bool(stopping))
    objectives = [Objective(str(metric["name"]), mode)] if "name" in metric else []
    notices += [f"{path}: {', '.join(ignored)} cannot be honoured, and will be passed over."] if ignored else []
    launch = {name: value for name, value in launch.items() if value is not None}
    return SweepFile(replace(job, objectives=objectives, presets={"default": space}), launch, notices)


def _job(
    sweep: dict[str, Any], path: Path, options: list[Option], request: Request, counts_reports: bool
) -> ProgramJob:
    command = sweep.get("command") or _USUAL_COMMAND
    if not isinstance(command, list | tuple):
        raise UsageError("command must be a list of words.")
    if "${program}" in command and "program" not in sweep:
        raise UsageError("it names no program.")
    # W&B looks in the folder where its agent starts. A file that is named from elsewhere may mean its own.
    program = str(sweep.get("program"))
    program = program if Path(program).exists() or not (path.parent / program).exists() else str(path.parent / program)
    own = {"${interpreter}": sys.executable, "${program}": program}
    words = [own.get(word, word) for word in map(str, [*command, *request.passed]) if word != "${env}"]
    macros = (
        word for word in words if word.startswith("${") and word.endswith("}") and not word.startswith("${envvar:")
    )
    if unknown := next((word for word in macros if word not in MACROS), None):
        raise UsageError(f"the macro {unknown} cannot be honoured.{did_you_mean(unknown, MACROS)}")
    traits.refuse_secrets(words)
    file, fields = start_of(words)
    if not fields.get("is_python", True):  # a worker's Python may lie elsewhere
        fields["words"] = ["python" if word == sys.executable else word for word in words]
    kind: Any = "script" if fields.get("is_python", True) else "command"
    made = Program(kind=kind, options=options, counts_reports=counts_reports, **fields)
    survey = Survey.of(ProgramJob.of(made, file), request)
    offered = survey.parser_options(request) if made.is_python else []
    # W&B's own agent passes `False`, which such a parser takes for true.
    needs_empty = {f"--{each.name}" for each in options} & {each.flag for each in offered if not each.false_text}
    options = [e.model_copy(update={"false_text": ""}) if f"--{e.name}" in needs_empty else e for e in options]
    seed = traits.seed_option([each for each in offered if not each.under])
    found = {"options": options} | traits.of_sources(survey.sources) | traits.budget_fields(options, request.given)
    if seed and seed not in request.given and not any(seed in word for word in made.words):
        seeds = [each for each in offered if each.name == seed and not each.under]
        found |= {"options": [*options, *seeds], "seed_option": seed, "words": [*made.words, OPTIONS]}
    return ProgramJob.of(made.model_copy(update=found), file, inputs=survey.inputs)


def _mapping(tree: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(tree.get(key) or {}, dict):
        raise UsageError(f"{key} must hold `key: value` lines.")
    return tree.get(key) or {}


def _other_keys(
    tree: Mapping[str, Any], prefix: str, honoured: tuple[str, ...], harmless: tuple[str, ...]
) -> list[str]:
    """Return the keys that are passed over, and refuse any that is unknown."""
    if unknown := next((str(key) for key in tree if key not in (*honoured, *harmless)), None):
        raise UsageError(f"the key {prefix}{unknown} cannot be honoured.{did_you_mean(unknown, honoured)}")
    return [f"{prefix}{key}" for key in tree if key in harmless]


def _halving(stopping: Mapping[str, Any]) -> dict[str, Any]:
    """W&B's brackets count how often the metric was logged. They start at `min_iter`, or `s` below `max_iter`."""
    if stopping.get("type") != "hyperband":
        raise UsageError(f"early_terminate.type {stopping.get('type')!r} cannot be honoured; hyperband can.")
    eta = stopping.get("eta", 3)
    try:
        first = stopping["max_iter"] / eta ** stopping["s"] if "max_iter" in stopping else stopping["min_iter"]
    except (KeyError, TypeError):
        raise UsageError("early_terminate needs the number min_iter, or the numbers max_iter and s.") from None
    return {"scheduler": "asha", "rung": max(int(first), 1), "eta": eta, "last_rung": stopping.get("max_iter")}


def _parameters(
    tree: Mapping[str, Any], place: tuple[str, ...], is_grid: bool
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, spec in tree.items():
        own = (*place, str(name))
        if not isinstance(spec, dict):
            raise UsageError(f"the parameter {'.'.join(own)} needs `value`, `values`, or `min` and `max`.")
        if "parameters" in spec:
            yield from _parameters(_mapping(spec, "parameters"), own, is_grid)
        else:
            yield own, _setting(".".join(own), spec, is_grid)


def _setting(name: str, spec: Mapping[str, Any], is_grid: bool) -> Any:
    keys = ("value", "values", "probabilities", "distribution", *_BOUNDS, *_DEFAULTS)
    _other_keys(spec, f"parameters.{name}.", keys, ())
    if "value" in spec:
        return verbatim(spec["value"])
    if "values" in spec:
        values, weights = spec["values"], spec.get("probabilities")
        if not (isinstance(values, list) and values) or len(weights or values) != len(values):
            raise UsageError(f"the values of {name} must be a list, with as many probabilities if it has any.")
        if is_grid:
            return Grid(values)
        return (
            Domain("weighted", list(map(list, zip(values, weights, strict=True))))
            if weights
            else Domain("choice", values)
        )
    domain = _distribution(name, spec)
    if is_grid and domain.kind == "randint":
        return Grid(list(range(*domain.arguments)))
    if is_grid and domain.kind == "quniform":
        low, high, unit = domain.arguments
        return Grid([domain.rounded(low + count * unit) for count in range(round((high - low) / unit) + 1)])
    if is_grid:
        raise UsageError(f"a grid cannot sample {name}. Give it `values`, or use the method random.")
    return domain


def _distribution(name: str, spec: Mapping[str, Any]) -> Domain:
    is_whole = all(type(spec.get(key)) is int for key in _BOUNDS)
    spelt = str(spec.get("distribution", "int_uniform" if is_whole else "uniform"))
    if spelt.removeprefix("q_") not in _DISTRIBUTIONS or spelt.startswith(("q_int", "q_inv")):
        raise UsageError(f"the distribution {spelt} of {name} cannot be honoured.{did_you_mean(spelt, _DISTRIBUTIONS)}")
    kind, keys, convert = _DISTRIBUTIONS[spelt.removeprefix("q_")]
    *numbers, unit = ({**_DEFAULTS, **spec}.get(key, "") for key in (*keys, "q"))
    if not all(type(each) in (int, float) for each in (*numbers, unit)):
        raise UsageError(f"the distribution {spelt} of {name} needs the numbers {' and '.join(keys)}.")
    first, second = arguments = convert(*numbers)
    lowest = 0 if kind in ("loguniform", "beta") else -math.inf
    if not (first > lowest and second > (first if keys == _BOUNDS else 0) and unit > 0):
        raise UsageError(f"the {' and '.join(keys)} of {name} do not suit the distribution {spelt}.")
    return Domain(f"q{kind}", [*arguments, unit]) if spelt.startswith("q_") else Domain(kind, arguments)
