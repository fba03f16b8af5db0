"""`heliostat.sweep`, which runs a study of a plain function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from heliostat.adapters.programs.functions import function_job
from heliostat.adapters.programs.scripts import Request
from heliostat.adapters.programs.tune_spaces import TuneSpace
from heliostat.cli.notebook import display_here
from heliostat.results import StudyResult
from heliostat.spec.domains import listed_values
from heliostat.spec.objective import Mode, Objective, objectives_of
from heliostat.storage.home import Home
from heliostat.study.launch import launch
from heliostat.study.options import DEFAULT_SAMPLES, Options


def sweep(
    function: Callable[[dict[str, Any]], Any],
    space: Mapping[str, Any] | None = None,
    *,
    objective: str | Objective | Sequence[str | Objective] = "score",
    mode: Mode | Sequence[Mode] = "min",
    **options: Any,
) -> StudyResult:
    """Run `function(config)` for each config of a space, from a script, a prompt or a notebook.

    Args:
        function: Takes a dict. It returns a number or a dict, yields them, or logs in any way that a script may.
        space: Values by name. A list is a grid, and Tune's distributions are sampled.
        objective: The metric that ranks configs, and the name of a number that the function returns.
        mode: Whether to minimise or maximise it.
        options: The fields of `heliostat.Options`, such as `seeds`, `samples` and `scheduler`.
    """
    checked = Options.checked(**options)
    read = TuneSpace.of({} if space is None else space, checked.samples or DEFAULT_SAMPLES)
    names = list(read.settings or dict.fromkeys(name for config in read.configs for name in config))
    texts = {name: _texts(setting) for name, setting in read.settings.items()}
    request = Request(texts, inputs=checked.placed_inputs, home=Home.open(checked.home).root.local)
    job = function_job(function, names, read.objects, request)
    job = replace(job, objectives=objectives_of(objective, mode), presets={"default": read.settings})
    if read.configs:
        checked = checked.model_copy(update={"configs": read.configs, "samples": None})
    with display_here() as display:
        result = launch(job, checked, display)
        display.show(result)
    return result


def _texts(setting: Any) -> list[str]:
    return [each for each in listed_values(setting) if isinstance(each, str)]
