"""What a supervisor tells an attempt's process as it starts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from heliostat.cluster.place import RayPlace
from heliostat.spec.objective import Objective
from heliostat.spec.programs import Program
from heliostat.storage.records import Input, Resources

STACK_FILE = "stack"  # in the scratch folder


@dataclass(frozen=True, kw_only=True)
class Course:
    """All that a `Trial` knows. It holds no secret, since a job may send its trial to other processes."""

    trial: str
    seed: int
    inputs: dict[str, Input]
    resources: Resources
    rank: int
    cache: str
    objectives: list[str]
    until: int | None  # the scheduler's next rung
    stops_anywhere: bool  # it may be stopped at the rung without a checkpoint
    resumed_step: int | None
    highest_steps: dict[str, int]  # of the objectives, before this attempt
    # If trials rank at their best step: the objective, and its lowest loss so far.
    best: tuple[Objective, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Start:
    course: Course
    folder: Path  # the top of its copy of the project
    work_root: Path  # which holds that copy
    current_folder: Path
    scratch: Path  # holds the channel to the supervisor
    script: str
    attribute: str
    import_path: list[str]
    variables: dict[str, str] = field(repr=False)  # the whole environment
    config: dict[str, Any]
    values: dict[str, str] = field(repr=False)  # secrets and located inputs, by their place in the config
    distributed: bool
    gpu_index: int | None
    ray: RayPlace | None
    debug: bool
    origin: Path | None  # under --debug, the folder whose files a debugger should show
    program: Program | None = None
    pickled: bytes = field(default=b"", repr=False)  # a function
    has_linked_inputs: bool = False
