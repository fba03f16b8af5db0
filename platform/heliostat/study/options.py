"""Everything about a launch besides the job. The command line's flags and `Job.run`'s keywords are these fields."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from heliostat.spec.objective import Objective
from heliostat_base.errors import UsageError, did_you_mean

MAX_TRIALS = 100_000
DEFAULT_SAMPLES = 16
CONFIRMED_LEADERS = 3
LEAST_BUDGET = 5
# Outside a study's key: they may differ between launches, and `resume` starts from the last ones used.
RUNNING_OPTIONS = set(
    "workers cpus gpus max_trials max_time max_gpu_hours max_concurrent retries stall_timeout keep_checkpoints".split()  # noqa: SIM905
)


class Options(BaseModel):
    """How to run a study: the keywords of `Job.run` and `sweep`, and the flags of `heliostat run`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    preset: str | None = None
    config: Path | None = Field(None, description="read values from this YAML or JSON file")
    values: dict[str, Any] = Field({}, description="values and search spaces by dotted key")
    configs: list[dict[str, Any]] = Field([], description="configs to run, each as values by dotted key")
    zip: list[str] = Field([], description="pair these grids' values in order, and do not cross them")
    when: list[str] = Field([], description="set a field only for some values of another, as in momentum:optimizer=sgd")
    inputs: list[str] = Field(
        [], description="data that the job opens by this relative path; PATH=SOURCE puts another there"
    )

    seeds: int = Field(1, ge=1, description="run each config with this many seeds (default 1); 3 to 5 is usual")
    first_seed: int = Field(0, ge=0, lt=2**31, description="the first seed (default 0)")
    samples: int | None = Field(
        None,
        ge=1,
        description=f"configs to draw, for each combination of the grid (default {DEFAULT_SAMPLES})",
    )
    # From Python, these two also take a Tune searcher and a Tune scheduler.
    search: Any = Field("random", description="draw at random (default), or learn with Optuna's TPE or its GP")
    scheduler: Any = Field(
        None,
        description="share a --budget among steps and seeds (race), stop weak configs (asha) or replace them (pbt)",
    )
    budget: int | None = Field(
        None, ge=LEAST_BUDGET, le=MAX_TRIALS // 10, description="what a race may spend, in full trainings; 50 is usual"
    )
    rung: int | None = Field(
        None, ge=1, description="the step of the scheduler's first decision (default: a ninth of the steps)"
    )
    eta: int | None = Field(None, ge=2, description="asha keeps one config in this many at each rung (default 3)")
    last_rung: int | None = Field(None, ge=2, description="of a W&B sweep: `max_iter`, before which its rungs end")
    confirm: int = Field(0, ge=0, description="rerun the three leaders on this many fresh seeds; 5 is usual")
    objectives: list[Objective] = Field([], description="rank by this metric, not the job's own; repeat for several")

    workers: int | None = Field(None, ge=1, description="workers for each trial of a distributed job")
    cpus: float | None = Field(None, ge=0.001, description="CPUs for each worker (default: the job's own)")
    gpus: float | None = Field(None, ge=0, description="GPUs for each worker; 0.25 puts four trials on one")
    deterministic: bool = Field(False, description="keep torch to kernels that repeat bit for bit on a GPU; slower")
    max_trials: int | None = Field(None, ge=1, description="compute no more trials than this")
    max_time: float | None = Field(None, gt=0, description="stop after this long, as in 90s, 30m, 8h or 2d")
    max_gpu_hours: float | None = Field(None, gt=0, description="stop after this many GPU-hours")
    max_concurrent: int | None = Field(None, ge=1, description="run no more trials at once than this")
    retries: int = Field(0, ge=0, description="times to retry a trial that raises or stalls (default 0)")
    stall_timeout: float | None = Field(
        None, gt=0, description="fail a trial that logs nothing for this long, as in 10m"
    )

    keep_checkpoints: int | None = Field(
        None, ge=1, description="keep only each trial's newest N checkpoints, and its best one (default: all)"
    )

    name: str = Field("", description="a name for the study, which other commands take in place of its id")
    experiment: str | None = Field(
        None, min_length=1, max_length=250, description="MLflow experiment (default: the job)"
    )
    tags: dict[str, str] = Field({}, description="a tag for the study's MLflow runs")
    fresh: bool = Field(False, description="compute again even what is finished; the old results are kept")
    debug: bool = Field(False, description="run the one trial here, on this terminal, so that pdb works")
    home: str | Path | None = None

    @property
    def starts_anew(self) -> bool:
        """Whether stored results are passed over. Under a debugger, the point is to run the code."""
        return self.fresh or self.debug

    @property
    def placed_inputs(self) -> dict[str, str]:
        """The source of each input, by the path at which a trial finds it."""
        placed = {}
        for given in self.inputs:
            place, _, source = given.partition("=") if "=" in given and not Path(given).exists() else (given, "", given)
            path = Path(place).expanduser()
            is_below = path.is_absolute() and path.is_relative_to(Path.cwd())
            placed[os.path.normpath(path.relative_to(Path.cwd()) if is_below else path)] = source
        return placed

    @classmethod
    def checked(cls, **options: Any) -> "Options":
        if name := min(options.keys() - cls.model_fields.keys(), default=None):
            raise UsageError(f"Unknown option {name!r}.{did_you_mean(name, cls.model_fields)}")
        try:
            return cls(**options)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = str(problem["loc"][0]).replace("_", "-")
            raise UsageError(f"--{flag}: {problem['msg']} (got {problem['input']!r}).") from None
