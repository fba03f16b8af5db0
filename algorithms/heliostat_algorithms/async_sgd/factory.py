"""From a config to a problem and a method, with the theory's settings wherever the config leaves them open."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from heliostat_algorithms.async_sgd.clock import Scenario
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig, ConstantsConfig
from heliostat_algorithms.async_sgd.methods import EveryGradient, Method, MiniBatch, Sweep
from heliostat_algorithms.async_sgd.optimizers import SGD, Accelerated, Optimizer, Step
from heliostat_algorithms.async_sgd.problems import Dataset, Logistic, Problem, Quadratic
from heliostat_algorithms.async_sgd.theory import Constant, Constants, Schedule, quantile_plan
from heliostat_algorithms.common.settings import resolve
from heliostat_base.errors import UsageError


def make_problem(config: AsyncSGDConfig, data: Dataset | None, seed: int, device: str = "cpu") -> Problem:
    """Build the problem that the config names. Only a network uses the device, and the seed for its first weights."""
    config.check_model(has_data=data is not None)
    if data is None:
        return Quadratic(config.quadratic)
    if not config.has_network:
        return Logistic(data, config)
    from heliostat_algorithms.async_sgd.network import Network

    return Network(data, config, seed, device)


def find_constants(problem: Problem, supplied: ConstantsConfig) -> dict[str, Constant]:
    found = {
        name: getattr(problem, name)() if value is None else Constant(value, "supplied") for name, value in supplied
    }
    for name, (value, _) in found.items():
        if not (0 < value < np.inf or (name == "noise" and value == 0)):
            raise UsageError(f"This problem's {name} comes out as {value:g}. Check the data, or give constants.{name}.")
    return found


@dataclass(frozen=True)
class MethodFactory:
    config: AsyncSGDConfig
    problem: Problem
    constants: Constants
    seed: int

    @property
    def schedule(self) -> Schedule:
        if self.config.optimizer == "accelerated":
            return "accelerated"
        return self.config.schedule or ("convex" if self.problem.convex else "non_convex")

    def build(self, scenario: Scenario | None = None, lrs: list[float] | None = None) -> Method:
        """Build the method. `scenario` holds delays that are known ahead; `lrs` gives it a point for each step."""
        config = self.config
        lr: Step | None = config.lr if lrs is None else np.array(lrs)[:, None]
        start = self.problem.start if lrs is None else np.tile(self.problem.start, (len(lrs), 1))
        match config.method:
            case "plain" | "delay_free":
                return EveryGradient(self.optimizer(start, lr))
            case "delay_adaptive":
                return EveryGradient(self.optimizer(start, lr), config.delay_scale)
            case "threshold":
                return MiniBatch(self.optimizer(start, lr), 1, tolerance=config.max_staleness - 1)
            case "synchronous":
                workers = scenario.times.workers if scenario else config.cluster.workers
                return MiniBatch(self.optimizer(start, lr), workers)
            case "minibatch":
                return MiniBatch(self.optimizer(start, lr), config.accumulation, tolerance=config.tolerance)
            case "quantile":
                return self._quantile(start, lr, scenario)
            case "sweep":
                return Sweep(start, partial(self._epoch, lr), warm_start=config.warm_start)

    def share_of_bound(self, method: Method) -> float | None:
        """A sweep's error over the bound on its expectation, where the settings are those of the guarantee."""
        config = self.config
        departs = config.has_torch_optimizer or config.lr or config.warm_start or config.tolerance
        if not isinstance(method, Sweep) or departs or not method.answer_updates:
            return None
        if self.schedule == "accelerated" and self.problem.convex:
            return self.problem.error(method.output()) / self.constants.accelerated_bound(method.answer_updates)
        if self.schedule == "non_convex" and config.optimizer == "sgd" and config.output == "random":
            gradient = self.problem.full_gradient(method.output())
            return float(gradient @ gradient) / self.constants.non_convex_bound(method.answer_updates)
        return None

    def _quantile(self, start: np.ndarray, lr: Step | None, scenario: Scenario | None) -> MiniBatch:
        config, bound = self.config, self.config.delay_bound
        if bound is None:
            if scenario is None:
                raise UsageError("method=quantile needs delay_bound where the delays are not known ahead.")
            bound = scenario.asynchronous.quantile(config.quantile)
        size, updates = quantile_plan(config.steps, config.quantile, bound)
        if lr is None and not config.has_torch_optimizer:
            lr = self.constants.step(config.optimizer == "accelerated", size, updates)
        return MiniBatch(self.optimizer(start, lr), size, max_updates=updates, tolerance=config.tolerance)

    def _epoch(self, lr: Step | None, updates: int, start: np.ndarray, first_round: int) -> MiniBatch:
        optimizer = self.optimizer(start, lr)
        size = self.constants.epoch_size(self.schedule, updates)
        return MiniBatch(optimizer, size, max_updates=updates, tolerance=self.config.tolerance, first_round=first_round)

    def optimizer(self, start: np.ndarray, lr: Step | None) -> Optimizer:
        config = self.config
        if config.has_torch_optimizer:
            from heliostat_algorithms.async_sgd.torch_optimizer import TorchOptimizer

            factory = partial(resolve("optimizer", config.optimizer), **config.optimizer_args)
            return TorchOptimizer(start, lr, config.output, self.seed, factory=factory, shapes=self.problem.shapes)
        accelerated = config.optimizer == "accelerated"
        lr = self.constants.largest_step(accelerated) if lr is None else lr
        output = "recent" if config.optimizer == "averaged" else config.output
        return Accelerated(start, lr) if accelerated else SGD(start, lr, output, self.seed)
