"""Turn a job and options into a checked plan. Nothing is stored here, so bad input leaves no trace."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from heliostat.cluster.connection import Capacity, Cluster
from heliostat.data.settings import split_settings
from heliostat.sources.snapshot import Snapshot, take_snapshot
from heliostat.spec.config import InputRole, build_config, check_round_trip, dump_config, find_inputs, leaves_of_type
from heliostat.spec.jobs import Job
from heliostat.spec.redaction import FROM_ENVIRONMENT, slow_digest
from heliostat.spec.space import Space, read_config_file
from heliostat.spec.trees import digest, flatten, label, replace_leaves
from heliostat.storage.home import Home
from heliostat.storage.records import Code, Input, Resources, Search
from heliostat.study.concealing import Concealed
from heliostat.study.options import DEFAULT_SAMPLES, MAX_TRIALS, Options
from heliostat.study.pinning import BUILTIN, check_builtin, pin
from heliostat.study.provenance import describe_code, mentions_of
from heliostat_base.errors import InputMissing, NeverFits, UsageError, did_you_mean

_SCHEDULERS = ("asha", "pbt", "pareto")
# Part of every key. Raise it when the way that attempts run changes what they compute, or is found to have been wrong.
_WAY_OF_RUNNING = 2


@dataclass(frozen=True)
class Point:
    """One config: as JSON with its secrets masked and its paths absolute, and its pinned inputs."""

    config: dict[str, Any]
    inputs: dict[str, Input]
    guessed_secrets: dict[str, str]  # digests; a field that only looks like a secret may well shape the result

    @cached_property
    def identity(self) -> str:
        """An input counts by its content, wherever it lies, and by the settings that it is read with."""
        inputs = {path: each.digest + split_settings(each.source)[1] for path, each in self.inputs.items()}
        return digest(replace_leaves(self.config, self.guessed_secrets | inputs))


@dataclass
class Resolver:
    """Builds and checks configs. `missing` collects absent inputs in a dry run, where they are no error."""

    job: Job
    space: Space
    home: Home
    missing: list[str] | None = None
    pinned: dict[tuple[InputRole, str], Input] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.concealed = Concealed.of(self.space)
        self.space = self.concealed.space

    def resolve(self, values: Mapping[str, Any]) -> Point:
        try:
            config = build_config(self.job.config_class, {**self.space.fixed, **self.concealed.reveal(values)})
            declared = find_inputs(config).items()
            for path, (_, source) in declared:
                if source.startswith(BUILTIN):
                    check_builtin(path, source, self.job.builtins)
            if self.job.check:
                self.job.check(config)
        except ValueError as error:
            raise UsageError(f"With {label(values)}: {error}" if values else str(error)) from None
        dumped, secrets = dump_config(config, self.concealed.ordinary)
        check_round_trip(config, dumped, secrets)
        stand_ins = {path: name for path, text in secrets.items() if (name := self.concealed.stand_in(text))}
        for path in secrets.keys() - stand_ins.keys():
            self._note_secret(path, secrets[path])
        inputs = {path: self._pin(config, path, *each) for path, each in declared if not each[1].startswith(BUILTIN)}
        typed = leaves_of_type(config, lambda leaf: hasattr(leaf, "get_secret_value")) if secrets else set()
        guessed = {path: slow_digest(text) for path, text in secrets.items() if path not in typed}
        sources = {path: each.source for path, each in inputs.items()}
        return Point(replace_leaves(dumped, stand_ins | sources), inputs, guessed)

    @property
    def all_secrets(self) -> dict[str, str]:
        """By dotted name, and those that are swept by their stand-ins."""
        return self.secrets | self.concealed.secrets

    def _note_secret(self, path: str, text: str) -> None:
        """All configs share one mask, so a place can hold only one secret. A variable's name stays in its config."""
        known = self.secrets.setdefault(path, text)
        if known.startswith(FROM_ENVIRONMENT):
            self.secrets[path] = text
        elif text != known and not text.startswith(FROM_ENVIRONMENT):
            raise UsageError(f"{path} holds a secret that differs between configs. Give each as env:VARIABLE.")

    def _pin(self, config: BaseModel, path: str, role: InputRole, source: str) -> Input:
        if (role, source) not in self.pinned:
            try:
                self.pinned[role, source] = pin(self.home, role, source)
            except UsageError as error:
                if self.missing is None:
                    is_path = path in leaves_of_type(config, lambda leaf: isinstance(leaf, PurePath))
                    hint = " A Path field is an input; write outputs to trial.artifacts." * is_path
                    raise InputMissing(f"{path}: {error}{hint}") from None
                self.missing.append(f"{path}: {error}")
                self.pinned[role, source] = Input(role=role, kind="files", source=source, digest="missing")
        return self.pinned[role, source]


@dataclass(frozen=True)
class Stored:
    """What `resume` and `rerun` take from storage in place of today's state."""

    space: Space
    snapshot: Snapshot | None  # None: take today's
    code: Code
    inputs: list[Input]
    study_id: str | None = None
    despite_changes: bool = False  # the study goes on though what it has read has changed


@dataclass(frozen=True)
class Plan:
    job: Job
    options: Options
    home: Home
    resolver: Resolver
    search: Search
    points: list[tuple[dict[str, Any], Point]]  # the grid or random sample; a stand-in for an adaptive search's
    budget: int | None  # the steps that a scheduler divides
    snapshot: Snapshot
    code: Code
    resources: Resources
    capacity: Capacity

    @property
    def space(self) -> Space:
        return self.resolver.space

    @property
    def planned_trials(self) -> int:
        return len(self.points) * len(self.search.seeds)

    @property
    def budget_field(self) -> str:
        return self.job.budget or "steps"

    @property
    def first_rung(self) -> int:
        return self.search.rung or max(1, (self.budget or 0) // 9)

    @cached_property
    def _job_identity(self) -> str:
        """A debugger can change a result, so what ran under one has keys that no other launch asks for."""
        how = [_WAY_OF_RUNNING, self.options.debug, self.resources.device]
        return digest([self.job.name, self.snapshot.script, self.snapshot.start_folder, how])

    def trial_key(self, point: Point, seed: int, history: str = "") -> str:
        """`history` sets apart a trial whose result depends on other trials, as in PBT."""
        return digest([self._job_identity, point.identity, seed, history])[:20]

    @cached_property
    def family(self) -> str:
        """The start of the study's id: the same for one command, whatever became of its code and data."""
        asked = [
            [point.config for _, point in self.points],
            self.space.swept,
            self.search.model_dump(mode="json"),
        ]
        places = {path: None for _, point in self.points for path in point.inputs}
        asked[0] = [replace_leaves(config, places) for config in asked[0]]
        return f"{self.job.name}-{digest(asked)[:4]}"

    @cached_property
    def key(self) -> str:
        identities = [point.identity for _, point in self.points]
        return self.family + digest([self._job_identity, identities, self.search.model_dump(mode="json")])[:8]


def make_plan(
    job: Job,
    options: Options,
    cluster: Cluster,
    stored: Stored | None = None,
    missing: list[str] | None = None,
) -> Plan:
    home = Home.open(options.home)
    space = stored.space if stored else parse_space(job, options)
    search = search_settings(job, options, space)
    resolver = Resolver(job, space, home, missing)
    space = resolver.space
    if stored:  # a hub's main branch may have moved on
        resolver.pinned |= {(each.role, each.source): each for each in stored.inputs if each.kind == "hub"}
    points = [(values, resolver.resolve(values)) for values in space.random_points(search.samples)]
    if search.searcher == "random" and search.scheduler != "pbt":
        points = list({point.identity: (values, point) for values, point in points}.values())
    budget = _budget(job, search, points)
    inputs: dict[str, set[str]] = {}
    for path, pinned in (each for _, point in points for each in point.inputs.items()):
        inputs.setdefault(path, set()).add(pinned.source)
    mentions = mentions_of(space, [point.config for _, point in points], inputs, resolver.all_secrets.values())
    snapshot = (stored and stored.snapshot) or take_snapshot(job.script, mentions, home.root.local)
    code = stored.code if stored and stored.snapshot else describe_code(job, snapshot, mentions.modules)
    cluster.snapshot = snapshot
    capacity = cluster.capacity()
    resources = _resources(job, options, capacity)
    if not capacity.slots(resources):
        problem = f"A trial needs {resources}, which never fits this cluster of {capacity}."
        if missing is None:
            raise NeverFits(f"{problem} Lower --workers, --cpus or --gpus.")
        missing.append(problem)
    return Plan(job, options, home, resolver, search, points, budget, snapshot, code, resources, capacity)


def parse_space(job: Job, options: Options) -> Space:
    from_file = read_config_file(options.config) if options.config else {}
    return Space.parse(job.config_class, [job.preset(options.preset), from_file, options.values])


def search_settings(job: Job, options: Options, space: Space) -> Search:
    searcher = _setting("--search", options.search, ("random", "optuna"), "suggest")
    scheduler = options.scheduler and _setting("--scheduler", options.scheduler, _SCHEDULERS, "on_trial_result")
    samples = options.samples or (DEFAULT_SAMPLES if space.sampled else 1)
    if not space.sampled and (samples > 1 or searcher != "random"):
        flag = "--samples" if samples > 1 else "--search"
        raise UsageError(f"{flag} needs a sampled field, such as lr=loguniform:1e-4:1e-1. A grid always runs whole.")
    configs = space.grid_size * samples
    trials = configs * options.seeds + 3 * options.confirm
    if trials > MAX_TRIALS:
        raise UsageError(
            f"This study has {trials:,} trials, and the limit is {MAX_TRIALS:,}. Sample the space instead, "
            "as in lr=choice:0.1:0.01 --samples 100."
        )
    if options.debug and trials > 1:
        raise UsageError(f"--debug runs one trial, and this study has {trials}. Give each field one value.")
    if scheduler and configs < 2:
        raise UsageError("--scheduler needs several configs to choose between.")
    if options.rung and not scheduler:
        raise UsageError("--rung needs a --scheduler.")
    if options.confirm and (options.confirm < 2 or configs < 2):
        raise UsageError("--confirm needs at least 2 seeds, for an interval, and several configs to compare.")
    if scheduler == "pbt" and (options.confirm or searcher != "random"):
        raise UsageError("PBT changes its configs as it goes, so it takes neither --confirm nor --search.")
    return Search(
        objectives=options.objectives or job.objectives,
        seeds=list(range(options.first_seed, options.first_seed + options.seeds)),
        samples=samples,
        searcher=searcher,
        scheduler=scheduler,
        rung=options.rung,
        confirm=options.confirm,
    )


def _setting(flag: str, value: Any, known: tuple[str, ...], method: str) -> str:
    """A built-in's name, or a description of the user's own object that stands for it in the study's key."""
    if isinstance(value, str):
        if value not in known:
            raise UsageError(f"{flag} {value} is unknown.{did_you_mean(value, known)}")
        return value
    if isinstance(value, type) or not hasattr(value, method):
        raise UsageError(f"{flag} takes one of {', '.join(known)} or, from Python, an instance of Tune's class.")
    if hasattr(value, "_hyperparam_mutations"):
        raise UsageError("Tune's PBT copies Tune's own checkpoints. Use scheduler='pbt', which copies the job's.")
    return _describe(value, depth=3)


def _describe(value: Any, depth: int) -> str:
    """An object's class and plain settings, and those of the objects in it."""
    settings = {
        name: each if isinstance(each, int | float | str) else _describe(each, depth - 1)
        for name, each in (vars(value).items() if depth else ())
        if isinstance(each, int | float | str) or (hasattr(each, "__dict__") and not callable(each))
    }
    return f"{type(value).__qualname__}({label(settings)})"


def _budget(job: Job, search: Search, points: list[tuple[dict[str, Any], Point]]) -> int | None:
    if not search.scheduler:
        return None
    name = job.budget or "steps"
    budgets = {flatten(point.config).get(name) for _, point in points}
    budget = budgets.pop()
    if budgets:
        raise UsageError(f"A scheduler compares configs at equal steps, so {name} cannot be swept.")
    if not isinstance(budget, int):
        raise UsageError(
            f"A scheduler must know how many steps a trial runs, and {name!r} is not an integer field of this job. "
            "Name the right one with @heliostat.job(budget=...)."
        )
    if (search.rung or 1) >= budget:
        raise UsageError(f"The scheduler's first rung must come before {name}={budget}.")
    return budget


def _resources(job: Job, options: Options, capacity: Capacity) -> Resources:
    workers = options.workers or job.workers
    if workers > 1 and (options.debug or not job.distributed):
        reason = "--debug runs one process" if options.debug else f"the job {job.name} is not distributed"
        raise UsageError(f"--workers must be 1: {reason}. Trials of a sweep run side by side without it.")
    gpus = options.gpus if options.gpus is not None else float(capacity.gpus > 0) if job.gpus == "auto" else job.gpus
    if gpus > 1 and not float(gpus).is_integer():
        raise UsageError(f"--gpus must be a fraction of one GPU or a whole number, not {gpus:g}.")
    if options.cpus:
        return Resources(workers=workers, cpus=options.cpus, gpus=gpus)
    smaller = range(math.ceil(job.cpus) - 1, 0, -1)
    choices = [Resources(workers=workers, cpus=cpus, gpus=gpus) for cpus in (job.cpus, *smaller)]
    return next((each for each in choices if capacity.slots(each)), choices[-1])
