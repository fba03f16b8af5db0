"""A job: a function of a config and a trial, with what the platform needs to know about it."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, NoReturn, get_type_hints

from pydantic import BaseModel

from heliostat.spec.objective import Mode, Objective
from heliostat_base.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from heliostat.results import Conclusion, StudyResult

SHIPPED_JOBS = "heliostat_jobs"


@dataclass(frozen=True, kw_only=True)
class Job:
    """Made by `@heliostat.job`, which documents the fields."""

    function: Callable[[Any, Any], None]
    config_class: type[BaseModel]
    objectives: list[Objective]
    presets: Mapping[str, Mapping[str, Any]]
    builtins: Mapping[str, Sequence[str]]
    budget: str | None
    distributed: bool
    workers: int
    cpus: float
    gpus: float | Literal["auto"]
    check: Callable[[Any], None] | None
    estimate: Callable[[Any, int], Mapping[str, Any]] | None
    conclude: Callable[["StudyResult", Path], "Conclusion | None"] | None
    input_errors: type[Exception] | tuple[type[Exception], ...]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def script(self) -> Path:
        file = inspect.unwrap(self.function).__globals__.get("__file__")
        if file is None or not Path(file).is_file() or "<locals>" in self.function.__qualname__:
            raise UsageError(f"Define the job {self.name} at the top level of a .py file, so workers can import it.")
        return Path(file).resolve()

    @property
    def description(self) -> str:
        module_text = inspect.unwrap(self.function).__globals__.get("__doc__")
        return inspect.getdoc(self.function) or inspect.cleandoc(module_text or "")

    def preset(self, name: str | None) -> Mapping[str, Any]:
        if name not in (None, "default", *self.presets):
            hint = did_you_mean(str(name), {"default", *self.presets})
            raise UsageError(f"The job {self.name} has no preset {name!r}.{hint}")
        return self.presets.get(name or "default", {})

    def run(self, **options: Any) -> "StudyResult":
        """Launch a study from Python. The keywords are the fields of `heliostat.Options`."""
        from heliostat.study.launch import launch
        from heliostat.study.options import Options

        return launch(self, Options.checked(**options))

    def main(self, arguments: Sequence[str] | None = None) -> NoReturn:
        """Be the job's command line."""
        from heliostat.cli.launching import job_main

        sys.exit(job_main(self, sys.argv[1:] if arguments is None else arguments))


def job(
    *,
    objective: str | Objective | Sequence[str | Objective],
    mode: Mode | Sequence[Mode] = "min",
    presets: Mapping[str, Mapping[str, Any]] | None = None,
    builtins: Mapping[str, Sequence[str]] | None = None,
    budget: str | None = None,
    distributed: bool = False,
    workers: int = 1,
    cpus: float = 1,
    gpus: float | Literal["auto"] = 0,
    check: Callable[[Any], None] | None = None,
    estimate: Callable[[Any, int], Mapping[str, Any]] | None = None,
    conclude: Callable[["StudyResult", Path], "Conclusion | None"] | None = None,
    input_errors: type[Exception] | tuple[type[Exception], ...] = (),
) -> Callable[[Callable[[Any, Any], None]], Job]:
    """Turn `function(config: SomeConfig, trial: Trial)` into a job.

    Args:
        objective: The metric that ranks configs, or several, the primary one first.
        mode: Whether to minimise or maximise: one for all objectives, or one each.
        presets: Named sets of values. `default` applies when none is asked for.
        builtins: For an input field, the `builtin:NAME` values that the function understands. `*` matches any text.
        budget: The field that holds the number of steps, for schedulers. Defaults to `steps`.
        distributed: Run the function on every worker of a Ray Train group, with torch.distributed up.
        workers: The default number of workers of a distributed job.
        cpus: CPUs wanted per worker. Fewer are taken if the cluster is too small for that.
        gpus: GPUs per worker. `auto` takes one where the cluster has any.
        check: Called with each config before anything is stored; raises ValueError to refuse it.
        estimate: Called by a dry run with a config and the number of workers; returns figures to show, by name.
        conclude: Called on the driver with a finished study and a folder for files about it as a whole.
        input_errors: Exceptions that mean bad input. They are shown as a `UsageError` is, by their message alone.
    """
    named = [objective] if isinstance(objective, str | Objective) else list(objective)
    modes = [mode] * len(named) if isinstance(mode, str) else list(mode)
    if not named or len(modes) != len(named):
        raise UsageError("A job needs at least one objective, and either one mode or one for each.")
    objectives = [
        each if isinstance(each, Objective) else Objective(each, direction)
        for each, direction in zip(named, modes, strict=True)
    ]

    def decorate(function: Callable[[Any, Any], None]) -> Job:
        return Job(
            function=function,
            config_class=_config_class(function),
            objectives=objectives,
            presets=presets or {},
            builtins=builtins or {},
            budget=budget,
            distributed=distributed,
            workers=workers,
            cpus=cpus,
            gpus=gpus,
            check=check,
            estimate=estimate,
            conclude=conclude,
            input_errors=input_errors,
        )

    return decorate


def _config_class(function: Callable[..., None]) -> type[BaseModel]:
    parameters = list(inspect.signature(function).parameters.values())
    annotation = parameters[0].annotation if len(parameters) == 2 else None
    if isinstance(annotation, str):  # postponed; the trial's own may name what only a type checker imports
        namespace = inspect.unwrap(function).__globals__
        annotation = get_type_hints(SimpleNamespace(__annotations__={"config": annotation}), namespace)["config"]
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        raise UsageError(f"The job {function.__name__} must take (config: YourConfig, trial), with the annotation.")
    return annotation


def private_name(script: Path, kind: str = "job") -> str:
    return f"_heliostat_{kind}_{script.stem}"


def import_script(script: Path, kind: str = "job") -> ModuleType:
    """Run a file as a module with a private name, so that a job called `random.py` hides nothing."""
    spec = importlib.util.spec_from_file_location(private_name(script, kind), script)
    if spec is None or spec.loader is None:
        raise UsageError(f"{script} is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_job(script: Path, name: str | None = None) -> Job:
    return job_in(import_script(script), name)


def job_in(module: ModuleType, name: str | None) -> Job:
    script = Path(str(module.__file__))
    jobs = {each.name: each for each in vars(module).values() if isinstance(each, Job)}
    if name is None and len(jobs) == 1:
        return next(iter(jobs.values()))
    if not jobs:
        raise UsageError(f"{script} defines no function with @heliostat.job.")
    if name not in jobs:
        raise UsageError(f"Name one of the jobs in {script}, as {script.name}:NAME: {', '.join(jobs)}.")
    return jobs[name]


def shipped_scripts() -> dict[str, Path]:
    """The jobs that come with Heliostat: those of the checkout that this package is in, or the installed ones."""
    package = Path(__file__).resolve().parents[1]
    folder = package.parents[1] / "jobs" if package.parent.name == "platform" else package.parent / SHIPPED_JOBS
    return {script.stem: script for script in sorted(folder.glob("[!_]*.py"))}


def find_job(name_or_path: str) -> Job:
    """`skipgpt`, `path/to/job.py` or `path/to/jobs.py:name`."""
    path, _, name = name_or_path.partition(".py:")
    if name or path.endswith(".py") or "/" in path:
        script = Path(f"{path}.py" if name else path).expanduser().resolve()
        if not script.is_file():
            raise UsageError(f"There is no job file {script}.")
        sys.path.insert(0, str(script.parent))  # as `python script.py` would
        return load_job(script, name or None)
    shipped = shipped_scripts()
    if path not in shipped:
        raise UsageError(f"There is no job named {path!r}.{did_you_mean(path, shipped)}")
    return load_job(shipped[path])
