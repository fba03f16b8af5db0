"""The JSON records of the stored format. Changing one changes the format: see `FORMAT_VERSION`."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer

from heliostat.spec.objective import Objective
from heliostat.spec.programs import Pace
from heliostat.spec.purposes import Purpose
from heliostat.spec.trees import decode_keys, encode_keys

FORMAT_VERSION = 2
SYSTEM_PREFIX = "system/"  # of the metrics that a job cannot log itself
CHANGED = "changed"  # in `Reads`: it had no one state, so nothing matches it

# A user's value, whose keys keep their type in JSON.
Value = Annotated[
    Any,
    AfterValidator(lambda value, info: decode_keys(value) if info.mode == "json" else value),
    PlainSerializer(encode_keys, when_used="json"),
]


class Record(BaseModel):
    """A stored JSON record. A field's alias, where it has one, is its name in storage."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", validate_by_name=True, serialize_by_alias=True)


class Format(Record):
    version: int


class Input(Record):
    """An input pinned to its content. `digest` covers the bytes of files, a bucket's listing or a commit."""

    role: Literal["data", "model"]
    kind: Literal["files", "bucket", "hub", "run"]
    source: str
    digest: str
    stamp: str = ""  # names, sizes and times: a cheap way to see that files are still as digested
    stored_at: str | None = None  # for a run's artifact: its path in the home
    in_trial: str | None = None  # for any other output of that trial: its place in the trial's folder
    from_study: str | None = None  # for `study:NAME/...`: that study's id, and its best config's MLflow run
    from_run: str | None = None
    with_hidden: bool = False  # whether the digest covers hidden files, as it does from format version 2 on
    place: str | None = None  # for `--input`: the relative path at which a trial finds it


class Code(Record):
    """What ran: a snapshot in the home, the job's place in it, and what surrounded it."""

    snapshot: str
    script: str
    attribute: str
    libraries: dict[str, str]
    origin: str  # the script as launched, for `resume --current`
    git_commit: str | None = None
    git_dirty: bool = False

    def runs_like(self, other: "Code") -> bool:
        return (self.snapshot, self.libraries) == (other.snapshot, other.libraries)


class Reads(Record):
    """What a checkpoint or result depends on, beyond its key. `sources/reads/present.py` defines the states."""

    states: dict[str, dict[str, str]]  # by kind and name
    written: list[str] = []  # outside the project; a folder's state leaves them out
    edited: list[str] = []  # those of the names that something else has changed since the launch

    @classmethod
    def joined(cls, records: Iterable["Reads"]) -> "Reads":
        """Merge records, oldest first. A thing seen in two states is `CHANGED`, unless written or waited for."""
        records = list(records)
        states: dict[str, dict[str, str]] = {}
        written = {name for each in records for name in each.written}
        for kind, name, state in (
            (k, *each) for r in records for k, named in r.states.items() for each in named.items()
        ):
            before = states.setdefault(kind, {}).get(name, state)
            may_differ = (kind == "exists" and name.startswith("/") and before != CHANGED) or name in written
            states[kind][name] = state if before == state or may_differ else CHANGED
        return cls(states=states, written=sorted(written), edited=sorted({n for each in records for n in each.edited}))


class Saved(Record):
    """When an attempt saved a file, and whether it then loaded it."""

    first_at: float
    last_at: float
    reloaded: bool
    host: str | None  # none on a network disk


class Saves(Record):
    """Files outside the project, by which one trial's state may reach another."""

    checkpoints: dict[str, Saved]
    loaded: list[str]  # before any save of its own


class Resources(Record):
    """What one trial holds. CPUs and GPUs are per worker."""

    workers: int = 1
    cpus: float = 1
    gpus: float = 0
    deterministic: bool = False  # whether torch keeps to deterministic kernels

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        return "cuda" if self.gpus else "cpu"

    def __str__(self) -> str:
        each = f"{self.cpus:g} {'CPUs' if self.cpus > 1 else 'CPU'}"
        if self.gpus:
            each += f" and {self.gpus:g} {'GPUs' if self.gpus > 1 else 'GPU'}"
        return each if self.workers == 1 else f"{self.workers} workers of {each}"


class TrialSpec(Record):
    uid: str  # unique across homes, where the trial's id is not
    job: str
    name: str
    config: dict[str, Value]
    secrets: list[str]  # the fields that are masked
    seed: int
    device: str
    inputs: dict[str, Input]
    code: Code
    objectives: list[Objective]
    created_at: float
    extends: str | None = None  # the trial with a smaller budget that it continues


class Checkpoint(Record):
    """The commit marker of a checkpoint."""

    trial: str
    attempt: int
    number: int
    step: int
    segments: int  # how many of the attempt's journal segments came before it
    files: dict[str, int]
    metrics: dict[str, float]
    workers: int | None = None  # set if only this many workers can load it
    ranks: int = 0  # how many `RankState` records belong to it; none in format version 1
    automatic: bool = False  # made by `trial.steps`, which keeps only the best and the newest
    evaluated: bool = False  # automatic, and the objective was logged during its step
    of_folder: bool = False  # only the working folder, of a program that resumes by itself
    shifts: dict[str, int] = {}  # what was being added to the steps of such a program's names, which had begun again

    @property
    def name(self) -> str:
        return f"{self.trial}/{self.attempt}/{self.number}"


class KeptFile(Record):
    """One version of a file that an attempt wrote in its working folder."""

    place: str  # the folder of the trial that holds it, under its own relative name
    size: int
    modified_ns: int
    mode: int
    shown: bool = False  # small and free of secrets, so MLflow gets a copy


class FolderState(Record):
    """How a working folder differs from the snapshot."""

    files: dict[str, KeptFile]
    links: dict[str, str]
    folders: list[str]
    removed: list[str]


class RankState(Record):
    """What a checkpoint carries for one rank besides the job's own files. One rank on each node has the folder."""

    generators: dict[str, Any]
    node: int
    folder: FolderState | None
    reads: Reads | None = None  # none under --debug


class Described(Record):
    """What a job's own MLflow calls said of its run."""

    params: dict[str, str] = {}
    tags: dict[str, str] = {}
    datasets: dict[str, str] = {}  # MLflow's JSON, by digest


class AttemptStart(Record):
    launch: str
    study: str
    started_at: float
    resources: Resources
    code: Code
    parent: Checkpoint | None = None  # where the journal continues
    donor: Checkpoint | None = None  # PBT: whose state to load instead of the parent's


class AttemptEnd(Record):
    """How an attempt ended: `paused` for a scheduler, `lost` to preemption or a kill, `interrupted` by its launch."""

    status: Literal["finished", "failed", "paused", "lost", "interrupted"]
    ended_at: float
    seconds: float = 0  # on a worker, without the wait for one
    step: int | None = None
    metrics: dict[str, float] = {}
    error: str | None = None
    traceback: str | None = None
    bad_input: bool = False
    notices: list[str] = []  # for the terminal, such as a child's crash
    reads: Reads | None = None  # with those of the attempts that it continued
    saves: Saves | None = None
    steps: dict[str, int] = {}  # of each metric's last value
    pace: Pace | None = None  # of a program
    starts_clean: bool = False  # the program made no use of its restored folder, so the next attempt gets none
    nodes: list[str] = []  # for a lost one: Ray's ids of those that it ran on


class Progress(Record):
    """Where a running attempt stands. Its supervisor rewrites this every few seconds."""

    host: str
    started_at: float
    active_at: float  # the last log or checkpoint
    step: int | None
    metrics: dict[str, float]
    stack: str | None = None  # where the job is, once it has been silent for long
    notices: list[str] = []
    first_logged: tuple[int, float] | None = None  # this attempt's first step and its time, after the set-up
    pace: Pace | None = None  # of a program, as far as its journal is stored
    segments: int = 0  # how many of the attempt's are stored

    @property
    def seconds(self) -> float:
        return self.active_at - self.started_at


class Search(Record):
    """The settings that decide which trials a study holds."""

    objectives: list[Objective]
    seeds: list[int]
    samples: int = 1
    searcher: str = "random"
    scheduler: str | None = None
    rung: int | None = None
    confirm: int = 0
    # These are left out where they are not set, so that other studies keep their keys.
    budget: int | None = Field(None, exclude_if=lambda budget: budget is None)  # a race's, in full trainings
    eta: int | None = Field(None, exclude_if=lambda eta: eta is None)
    last_rung: int | None = Field(None, exclude_if=lambda rung: rung is None)


class Lineage(Record):
    """How a study came of another through `heliostat extend`."""

    study: str
    has_events: bool = False  # it began with that study's events, and searches on
    parents: dict[str, str] = {}  # or else: the trial that each of its own continues, by swept values and seed


class StudySpec(Record):
    uid: str
    job: str
    name: str
    experiment: str
    tags: dict[str, str]
    command: str
    fixed: dict[str, Value]
    grid: dict[str, list[Value]]
    sampled: dict[str, tuple[str, list[Value]]]
    secrets: list[str]  # the fields that are masked
    search: Search
    resources: Resources
    inputs: list[Input]
    code: Code
    fresh: bool
    planned_trials: int
    created_at: float
    other_names: list[str] = []  # from later launches
    budget: str = "steps"  # the field that holds the number of steps
    lineage: Lineage | None = None
    zipped: list[list[str]] = []
    conditions: dict[str, tuple[str, list[Value]]] = {}


class StudyState(Record):
    """A study's status and its usage over all launches. The launch that runs it rewrites this."""

    status: Literal["running", "finished", "failed", "interrupted", "capped"]
    launch: str
    updated_at: float
    launched_at: float | None = None
    seconds: float = 0
    gpu_seconds: float = 0
    message: str | None = None
    conclusion: str | None = None
    options: dict[str, Any] = {}  # resources, caps and retries, which `resume` uses again


class TrialLink(Record):
    """One trial of a study's config."""

    id: str = Field(alias="trial")
    seed: int
    was_finished: bool  # when it joined, so it costs the study nothing


class Admitted(Record):
    """A config joined the study. One with no trials was invalid. A repeat of its number replaces its trials."""

    kind: Literal["admitted"] = "admitted"
    number: int = Field(alias="candidate")
    values: dict[str, Value]
    config: dict[str, Value]
    trials: list[TrialLink] = Field(alias="members")
    grid_index: int = Field(0, alias="stream")  # each combination of the grid's values has a sampler of its own
    confirming: bool = False


class Decided(Record):
    """A scheduler's decision about a config. `until` is the next rung; None is the end of the job."""

    number: int = Field(alias="candidate")
    action: Literal["run", "prune"]
    until: int | None = None
    # PBT: continue from the donor's checkpoints, in place of one's own, with new values.
    donor: int | None = None
    values: dict[str, Value] | None = None
    config: dict[str, Value] | None = None
    handover: dict[str, tuple[str, Checkpoint]] = {}  # trial -> (own checkpoint's name, donor's checkpoint)


class Reported(Record):
    """A config's trials all reached a rung (`step`) or their end (None), and these decisions followed."""

    kind: Literal["reported"] = "reported"
    number: int = Field(alias="candidate")
    step: int | None
    means: dict[str, float]
    failed: bool = False
    decisions: list[Decided] = []


class Released(Record):
    """Decisions that a scheduler took while nothing else could run."""

    kind: Literal["released"] = "released"
    decisions: list[Decided]


class Ordered(Record):
    """A race sent one trial of a config to the rung `until`, or to its end. A new trial thereby joins the config."""

    kind: Literal["ordered"] = "ordered"
    number: int
    trial: TrialLink
    until: int | None
    purpose: Purpose


class Arrived(Record):
    """What came of a race's order. `arrival` holds the fields of the race's `Arrival`."""

    kind: Literal["arrived"] = "arrived"
    number: int
    seed: int
    means: dict[str, float]
    arrival: dict[str, bool | int | float]
    state: Literal["waiting", "pruned", "ended"]  # the config's, from now on
    cost: float  # in full trainings
    leaders: list[int]  # config numbers, best first


class Chosen(Record):
    """A race ended its search under this budget. Only the fresh seeds ordered after this are free of the choice."""

    kind: Literal["chosen"] = "chosen"
    leaders: list[int]
    budget: int


RaceEvent = Ordered | Arrived | Chosen
Event = Admitted | Reported | Released | RaceEvent


class RunLinks(Record):
    """The MLflow runs made for a trial or study, on any server, the one last used at the end."""

    runs: list[str] = []


class Heartbeat(Record):
    host: str
    pid: int
    beat_at: float
