"""Find what a trial has left, in its folder: an artifact, a file that it wrote, or the checkpoint of its result."""

import warnings
from pathlib import Path

from heliostat.spec.objective import Objective
from heliostat.spec.trees import is_within
from heliostat.storage.home import machine_folder
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import TrialStore, WrittenFile
from heliostat_base.errors import UsageError, did_you_mean

CHECKPOINT = "checkpoint"


def artifact_place(owner: TrialStore | StudyStore, name: str) -> str:
    stored = owner.artifacts.files()
    if not any(is_within(each, name.rstrip("/"), "/") for each in stored):
        raise UsageError(f"{owner.id} has no artifact {name!r}.{did_you_mean(name, stored)}")
    return f"artifacts/{name.rstrip('/')}"


def output_place(trial: TrialStore, name: str) -> str:
    """Return the place of an artifact or else, as a script has no others, of a file that the trial wrote."""
    name, artifacts, kept = name.rstrip("/"), trial.artifacts.files(), trial.kept_files()
    if any(is_within(each, name, "/") for each in artifacts):
        return f"artifacts/{name}"
    places = {_place_of(name, each, file) for each, file in kept.items() if is_within(each, name, "/")}
    if len(places) > 1:
        raise UsageError(f"The files of {name!r} were stored at different times. Name one of them.")
    if not places:
        known = {*artifacts, *kept, *(each.partition("/")[0] for each in (*artifacts, *kept))}
        raise UsageError(f"{trial.id} has no artifact {name!r}.{did_you_mean(name, known)}")
    return places.pop()


def written_file(trial: TrialStore, name: str) -> Path:
    """Return a file or folder that the trial wrote, on this machine's disk. From a bucket it is downloaded."""
    name, kept = name.rstrip("/"), trial.kept_files()
    wanted = {each: file for each, file in kept.items() if is_within(each, name, "/")}
    if not wanted:
        raise UsageError(f"{trial.id} wrote no file {name!r}.{did_you_mean(name, kept)}")
    if trial.folder.local:
        each, file = next(iter(wanted.items()))
        return trial.folder.local / _place_of(name, each, file)
    copy = machine_folder("files") / trial.spec.uid
    for each, file in wanted.items():
        trial.folder.download(file.path, copy / each)
    return copy / name


def _place_of(name: str, file_name: str, file: WrittenFile) -> str:
    """Return the place of `name`, which is the file or a folder above it. A path need not end in `node-N/NAME`."""
    levels = file_name.count("/") - name.count("/")
    return file.path.rsplit("/", levels)[0]


def checkpoint_place(trial: TrialStore, objective: Objective, step: int | None) -> str:
    """Return the place of the newest checkpoint or, for an objective at its best, of the one at that `step`."""
    checkpoints = list(trial.checkpoints())
    if not checkpoints or checkpoints[0].of_folder:
        written = did_you_mean(CHECKPOINT, trial.kept_files())
        raise UsageError(
            f"The trial {trial.spec.name} has no checkpoint. If it wrote one itself, name that file.{written}"
        )
    chosen = checkpoints[0]
    if objective.best:
        at_its_step = (each for each in checkpoints if each.step == step)
        by_value = min(reversed(checkpoints), key=lambda each: objective.loss(each.metrics.get(objective.name)))
        chosen = next(at_its_step, by_value)
        if chosen.step != step:
            warnings.warn(f"The best step is {step}, and the best checkpoint is of step {chosen.step}.", stacklevel=2)
    return f"attempts/{chosen.attempt}/checkpoints/{chosen.number}"


def files_at(owner: TrialStore | StudyStore, place: str) -> dict[str, int]:
    """Return the sizes of the files at or below a place, by their paths in the owner's folder."""
    parent, _, name = place.rpartition("/")
    listed = (owner.folder / parent).files()
    return {f"{parent}/{each}": size for each, size in listed.items() if is_within(each, name, "/")}


def local_path(owner: TrialStore | StudyStore, place: str) -> Path:
    """Return the place on this machine's disk. From a bucket it is downloaded."""
    if owner.folder.local:
        return owner.folder.local / place
    copy = machine_folder("artifacts") / owner.spec.uid
    for name in files_at(owner, place):
        owner.folder.download(name, copy / name)
    return copy / place
