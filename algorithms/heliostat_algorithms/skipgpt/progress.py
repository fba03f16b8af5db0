"""What a trial keeps of its training stages, in the checkpoints of its journal's one loop of steps."""

import json
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from heliostat_algorithms.common.journal import Journal, Recorder
from heliostat_algorithms.common.saving import save_weights
from heliostat_algorithms.common.training import Workers
from heliostat_algorithms.skipgpt.engine import Engine
from heliostat_algorithms.skipgpt.saving import Weights

_FOLDER = "training"  # the journal names it after the keyword


@dataclass(frozen=True)
class Kept:
    """The checkpoint of a stage that did best on validation text, its start included."""

    weights: Weights
    threshold: float
    perplexity: float


class Progress:
    """Each stage's best weights so far, and the engine of the stage that is running.

    The journal saves it as it would one engine: every `every` steps, by elapsed time and before a preemption. It
    deletes the checkpoints that are neither the newest nor the best.
    """

    def __init__(self, journal: Journal | None, recorder: Recorder, every: int) -> None:
        self.kept = {
            name: Kept(recorder.load(f"{_FOLDER}/{name}.safetensors"), *scores)
            for name, scores in recorder.load(f"{_FOLDER}/kept.json", {}).items()
        }
        self._journal, self._resumed, self._every = journal, recorder.resumed, every
        self._loop: Iterator[int] | None = None
        self._engine: Engine

    def start_stage(self, engine: Engine, *, resumes: bool) -> None:
        self._engine = engine
        if self._resumed and resumes:
            engine.load(self._resumed.path / _FOLDER)
        if self._journal and self._loop is None:
            # How many stages there are depends on what the first one finds, so the loop has no end of its own.
            self._loop = self._journal.steps(range(1, sys.maxsize), checkpoint_every=self._every, training=self)
            next(self._loop)

    def end_step(self, step: int) -> None:
        """Let the journal make a checkpoint, if one is due. Call it once for each step of every stage."""
        if self._loop and step > 0:
            next(self._loop)

    def close(self) -> None:
        if isinstance(self._loop, Generator):
            self._loop.close()

    def trained_weights(self) -> Weights:
        return self._engine.trained_weights()

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._engine.save(folder)
        if Workers.here().rank == 0:
            for name, kept in self.kept.items():
                save_weights(kept.weights, folder / f"{name}.safetensors")
            scores = {name: [kept.threshold, kept.perplexity] for name, kept in self.kept.items()}
            (folder / "kept.json").write_text(json.dumps(scores))

    def load(self, folder: Path) -> None:
        """Do nothing: the stages before this one needed `kept` already, and `start_stage` loads the engine."""
