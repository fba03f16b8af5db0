"""Turn any method's proposals into one legal placement, with the same legaliser and refinement."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heliostat_algorithms.chip_placement import baselines
from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.chip_placement.config import PlacementConfig
from heliostat_algorithms.chip_placement.denoiser import Denoiser
from heliostat_algorithms.chip_placement.legaliser import annealed, check_room, legalise, refine
from heliostat_algorithms.chip_placement.potentials import spread
from heliostat_algorithms.chip_placement.reduction import Reduction
from heliostat_algorithms.chip_placement.sampling import sample
from heliostat_algorithms.chip_placement.soft_annealing import softly_annealed
from heliostat_algorithms.common.mapping import each_of

_SAMPLES_AT_ONCE, _TIMED_MOVES = 4, 4000
_DENOISING = ("diffusion", "unguided", "no_model")
Sample = tuple[float, float, Circuit | None]  # the proposal's legality and HPWL, and its legal form


@dataclass(frozen=True)
class Placer:
    """Places circuits by a `method`, which is `diffusion` or the name of a baseline."""

    config: PlacementConfig
    denoiser: Denoiser
    seed: int = 0
    device: str = "cpu"

    def propose(
        self, method: str, circuits: Sequence[Circuit], rngs: Sequence[np.random.Generator], moves: int = 0
    ) -> list[Circuit]:
        sampling = self.config.sampling
        if method in _DENOISING:
            sampling = sampling.model_copy(update={"inner_steps": 0}) if method == "unguided" else sampling
            model = None if method == "no_model" else self.denoiser.to(self.device)
            return sample(model, circuits, rngs, sampling, self.device)
        one = {
            "random": baselines.at_random,
            "descent": lambda circuit, rng: baselines.by_descent(circuit, sampling, rng),
            "greedy": lambda circuit, _: baselines.greedily(circuit),
            "annealing": lambda circuit, rng: annealed(baselines.at_random(circuit, rng), moves, rng),
            "soft_annealing": lambda circuit, rng: softly_annealed(
                baselines.at_random(circuit, rng), self.config.soft_annealing_moves, rng
            ),
        }[method]
        return list(map(one, circuits, rngs))

    def made_legal(self, proposal: Circuit, rng: np.random.Generator) -> Circuit | None:
        spread_out = spread(proposal, self.config.spreading_steps) if proposal.fault() else proposal
        return legalise(spread_out, self.config.repair_moves, rng)

    def on_generated(self, method: str, circuits: Sequence[Circuit]) -> dict[str, float]:
        """Score one sample of each circuit. HPWL is relative to the placement that the netlist was drawn for."""
        rngs = [np.random.default_rng([self.seed, each]) for each in range(len(circuits))]
        proposals = self.propose(method, circuits, rngs)
        own = np.array([each.hpwl() for each in circuits])
        legal = np.array([each.hpwl() if each else np.nan for each in map(self.made_legal, proposals, rngs)]) / own
        return {
            "sampled_legality": np.mean([each.legality() for each in proposals]),
            "sampled_hpwl": np.mean([each.hpwl() for each in proposals] / own),
            "legal_share": np.isfinite(legal).mean(),
            "legal_hpwl": np.nanmean(legal) if np.isfinite(legal).any() else np.nan,
        }

    def place(
        self, method: str, problem: Reduction, seconds: float | None = None
    ) -> tuple[Circuit | None, dict[str, float]]:
        """The best legal placement, refined, or None if no proposal could be made legal.

        With `seconds`, descent restarts until they are over, and annealing takes the moves that fill them.
        """
        check_room(problem.circuit)
        config, moves = self.config, self.config.annealing_moves
        if seconds is not None:
            self._warm_up(problem)
            if method == "annealing":
                began = time.perf_counter()
                self.propose(method, [problem.circuit], [np.random.default_rng(0)], _TIMED_MOVES)
                moves = round(_TIMED_MOVES * seconds / (time.perf_counter() - began))
        count = {"greedy": 1, "annealing": 1, "soft_annealing": config.soft_annealing_runs}.get(method, config.samples)
        began, cpu_began = time.perf_counter(), time.process_time()
        if seconds and method == "descent":
            samples = list[Sample]()
            while time.perf_counter() < began + seconds:
                samples += self._samples(method, problem, moves, [len(samples)])
        else:
            tasks = config.tasks if count > 1 else 0
            batches = [range(count)[first : first + _SAMPLES_AT_ONCE] for first in range(0, count, _SAMPLES_AT_ONCE)]
            samples = [each for part in self._parts(method, problem, moves, batches, tasks) for each in part]
        legalities, lengths, results = zip(*samples, strict=True)
        legal = [each for each in results if each]
        spent = time.perf_counter() - began
        figures = {
            "samples": len(samples),
            "sampled_legality": np.mean(legalities),
            "sampled_hpwl": np.mean(lengths),
            "legal_share": len(legal) / len(samples),
            "seconds": spent,
            "cpu_seconds": time.process_time() - cpu_began,
        }
        best = min(legal, key=Circuit.hpwl, default=None)
        refined = refine(best, config.refining_moves, np.random.default_rng(self.seed)) if best else None
        figures["refining_seconds"] = time.perf_counter() - began - spent
        figures["refining_cpu_seconds"] = time.process_time() - cpu_began - figures["cpu_seconds"]
        figures["legal_hpwl"] = best.hpwl() if best else np.nan
        figures["hpwl"] = refined.hpwl() if refined else np.nan
        return refined, figures

    def _parts(
        self, method: str, problem: Reduction, moves: int, batches: Sequence[range], tasks: int
    ) -> Iterator[list[Sample]]:
        """Make each batch's samples. Tasks have no GPU, so one here denoises and leaves them only the legalising."""
        if self.device == "cpu" or method not in _DENOISING:
            here = self._without_gpu() if tasks else self
            return each_of(lambda part: here._samples(method, problem, moves, batches[part]), len(batches), tasks)
        proposed = [self._proposed(method, problem, moves, each) for each in batches]
        placer = self._without_gpu()
        return each_of(lambda part: placer._judged(problem, *proposed[part]), len(batches), tasks)

    def _without_gpu(self) -> "Placer":
        return replace(self, denoiser=self.denoiser.cpu(), device="cpu")

    def _samples(self, method: str, problem: Reduction, moves: int, numbers: Sequence[int]) -> list[Sample]:
        return self._judged(problem, *self._proposed(method, problem, moves, numbers))

    def _proposed(
        self, method: str, problem: Reduction, moves: int, numbers: Sequence[int]
    ) -> tuple[list[Circuit], list[np.random.Generator]]:
        rngs = [np.random.default_rng([self.seed, each]) for each in numbers]
        return self.propose(method, [problem.circuit] * len(rngs), rngs, moves), rngs

    def _judged(self, problem: Reduction, proposals: list[Circuit], rngs: list[np.random.Generator]) -> list[Sample]:
        settled = map(problem.settled, proposals)
        return [(c.legality(), c.hpwl(), self.made_legal(c, rng)) for c, rng in zip(settled, rngs, strict=True)]

    def _warm_up(self, problem: Reduction) -> None:
        """Compile the kernels, so that no method's time includes that."""
        rng = np.random.default_rng(0)
        annealed(spread(baselines.at_random(problem.circuit, rng), 1), 1, rng)
