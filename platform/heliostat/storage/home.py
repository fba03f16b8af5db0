"""The home: the folder or bucket that holds everything stored."""

import os
import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from heliostat.spec.redaction import mask_uris
from heliostat.storage.folder import Folder
from heliostat.storage.records import FORMAT_VERSION, Format, RunLinks
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import TrialStore
from heliostat_base.errors import UsageError, did_you_mean

DEFAULT_HOME = "~/.heliostat"
_TRIAL_ID = re.compile(r"[0-9a-f]{20}-\d+")
_RUN_ID = re.compile(r"[0-9a-f]{32}")


def machine_folder(name: str) -> Path:
    """Scratch space that this user's processes on this machine share."""
    root = Path(tempfile.gettempdir(), f"heliostat-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.stat().st_uid != os.getuid():
        raise UsageError(f"{root} belongs to another user. Set TMPDIR to a folder of your own.")
    (root / name).mkdir(exist_ok=True)
    return root / name


@dataclass(frozen=True, repr=False)
class Home:
    location: str

    @classmethod
    def open(cls, location: str | Path | None = None) -> "Home":
        """Open the home at `location` or `HELIOSTAT_HOME`. This writes nothing."""
        text = str(location or os.environ.get("HELIOSTAT_HOME") or DEFAULT_HOME)
        home = cls(text if "://" in text else str(Path(text).expanduser().absolute()))
        try:
            stored = home.root.load("format.json", Format)
        except (OSError, pa.ArrowException) as error:
            raise UsageError(f"Cannot open the home {home}: {mask_uris(str(error))}") from None
        if stored:
            check_format(stored, f"The home {home}")
        return home

    def __str__(self) -> str:
        return mask_uris(self.location)

    def __reduce__(self) -> tuple[type["Home"], tuple[str]]:
        # A worker must build its own file system, with its own node's credentials.
        return Home, (self.location,)

    @cached_property
    def root(self) -> Folder:
        return Folder.at(self.location)

    @property
    def cache(self) -> str:
        """A path or URI that all trials share. A bucket's URI keeps its options, such as the endpoint."""
        place, mark, options = self.location.partition("?") if "://" in self.location else (self.location, "", "")
        return f"{place.rstrip('/')}/cache{mark}{options}"

    def locate(self, folder: Folder) -> str:
        """A folder of the home as a path or URI that a user can open."""
        place = self.location.partition("?")[0] if "://" in self.location else self.location
        return mask_uris(place.rstrip("/")) + folder.path.removeprefix(self.root.path)

    def create(self) -> None:
        try:
            # Version 2 only adds to version 1, so the number is all that there is to migrate.
            if self.root.load("format.json", Format) != Format(version=FORMAT_VERSION):
                self.root.save("format.json", Format(version=FORMAT_VERSION))
        except OSError as error:
            raise UsageError(f"Cannot write to the home {self}: {mask_uris(str(error))}") from None

    def trial(self, trial_id: str) -> TrialStore:
        key, generation = trial_id.split("-")
        return TrialStore(trial_id, self.root / "trials" / key / generation)

    def trials(self) -> list[TrialStore]:
        return [each for key in (self.root / "trials").names() for each in self.generations(key)]

    def generations(self, key: str) -> list[TrialStore]:
        """The results stored under a key, oldest first."""
        trials = (self.trial(f"{key}-{number}") for number in (self.root / "trials" / key).numbers())
        return [trial for trial in trials if trial.folder.has("trial.json")]

    def study(self, study_id: str) -> StudyStore:
        return StudyStore(study_id, self.root / "studies" / study_id)

    def studies(self, prefix: str = "") -> list[StudyStore]:
        """Return the studies whose id starts with `prefix`, oldest first."""
        found = (self.study(name) for name in (self.root / "studies").names() if name.startswith(prefix))
        return sorted((study for study in found if study.exists()), key=lambda study: study.spec.created_at)

    def find_study(self, wanted: str) -> StudyStore | None:
        """Find a study by its id, the start of its id, its MLflow run id, or its `--name` (the newest wins)."""
        linked = self._linked(wanted, "study")
        matches = self.studies(linked or wanted)
        exact = [study for study in matches if study.id == (linked or wanted)]
        named = (
            [] if exact else [study for study in self.studies() if wanted in (study.spec.name, *study.spec.other_names)]
        )
        if exact or named:
            return (exact or named)[-1]
        if len(matches) > 1:
            raise UsageError(f"{wanted!r} could be any of {', '.join(each.id for each in matches[-5:])}.")
        return next(iter(matches), None)

    def require_study(self, wanted: str) -> StudyStore:
        study = self.find_study(wanted)
        if study is None:
            hint = did_you_mean(wanted, (self.root / "studies").names())
            raise UsageError(f"The home {self} has no study {wanted!r}.{hint}")
        return study

    def find_trial(self, wanted: str) -> TrialStore | None:
        """Find a trial by its id or its MLflow run id."""
        trial_id = wanted if _TRIAL_ID.fullmatch(wanted) else self._linked(wanted, "trial")
        trial = self.trial(trial_id) if trial_id else None
        return trial if trial and trial.folder.has("trial.json") else None

    def link_run(self, owner: TrialStore | StudyStore, run_id: str) -> None:
        kind = "trial" if isinstance(owner, TrialStore) else "study"
        (self.root / "runs").write(f"{run_id}.{kind}", owner.id.encode())
        earlier = [each for each in run_ids(owner) if each != run_id]
        owner.folder.save("mlflow.json", RunLinks(runs=[*earlier, run_id]))

    def _linked(self, run_id: str, kind: str) -> str | None:
        content = (self.root / "runs").read(f"{run_id}.{kind}") if _RUN_ID.fullmatch(run_id) else None
        return content.decode() if content else None


def run_ids(owner: TrialStore | StudyStore) -> list[str]:
    return (owner.folder.load("mlflow.json", RunLinks) or RunLinks()).runs


def check_format(stored: Format, what: str) -> None:
    if stored.version > FORMAT_VERSION:
        raise UsageError(
            f"{what} has format version {stored.version}, and this Heliostat reads up to version "
            f"{FORMAT_VERSION}. Upgrade Heliostat to open it."
        )
