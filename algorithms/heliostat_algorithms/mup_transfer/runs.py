"""What one trial does, with its metrics and files: the check, training, or the review of a past sweep."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heliostat_algorithms.common.journal import Journal
from heliostat_algorithms.mup_transfer import figures, transfer
from heliostat_algorithms.mup_transfer.config import MupConfig
from heliostat_algorithms.mup_transfer.coordinates import check_coordinates
from heliostat_algorithms.mup_transfer.parameterization import ModelFactory
from heliostat_algorithms.mup_transfer.selection import Curve, Sweep
from heliostat_algorithms.mup_transfer.tasks import Task
from heliostat_algorithms.mup_transfer.training import VALIDATION_LOSS, Trainer, lag_steps, response_to_change, train
from heliostat_base.errors import UsageError


@dataclass(frozen=True)
class Run:
    make_model: ModelFactory
    task: Task
    config: MupConfig
    journal: Journal
    folder: Path
    seed: int = 0
    device: str = "cpu"

    def check(self, *, must_pass: bool) -> list[dict[str, Any]]:
        """Run the coordinate check, log and draw it, and return a row for each layer."""
        check = check_coordinates(self.make_model, self.task, self.config, self.seed, self.device)
        slopes, failing = check.slopes, check.failing
        steepest = max(math.inf if math.isnan(slope) else abs(slope) for slope in slopes.values())
        metrics = {VALIDATION_LOSS: check.loss, "check/passed": float(not failing), "check/steepest": steepest}
        self.journal.log(self.config.check.steps, metrics | {f"slope/{name}": each for name, each in slopes.items()})
        figures.draw_coordinates(check, self.folder / "coordinates.png")
        if must_pass and failing:
            named = ", ".join(f"{name} ({slopes[name]:+.2f})" for name in failing[:5])
            raise UsageError(
                f"The coordinate check fails, so a rate would not transfer: the change in {named} depends on the "
                "width. See coordinates.png. Too large an lr also fails it; task=sweep skips it."
            )
        return [{"layer": name, "slope": slope, "passes": name not in failing} for name, slope in slopes.items()]

    def train(self, *, for_transfer: bool) -> None:
        config = self.config
        width = config.width or config.base_width
        trainer = Trainer(self.make_model, self.task, config, width, self.seed, self.device)
        scales = train(trainer, config, self.journal)
        if scales is None:
            return
        if for_transfer:
            settings = transfer.wide_settings(self.make_model, config, config.target_width)
            settings["trial_cost"] = transfer.trial_cost(self.make_model, config)
            (self.folder / "settings.json").write_text(json.dumps(settings, indent=2))
            return
        for step, macro, micro in zip(scales.steps, scales.macro, scales.micro, strict=True):
            self.journal.log(int(step), {"progress/macro": macro, "progress/micro": micro})
        figures.draw_scales(scales, self.folder / "scales.png")
        if config.lag.steps:
            response = response_to_change(trainer, config)
            for step, difference in enumerate(response, start=trainer.step + 1):
                self.journal.log(step, {"lag/response": difference})
            self.journal.log(trainer.step, {"lag/steps": lag_steps(response)})


def review_sweep(
    curves: Mapping[str, Sequence[Curve]], tolerance: float, journal: Journal, folder: Path
) -> list[dict[str, Any]]:
    """Log what choosing at each step would have cost. Returns one row with the earliest safe step."""
    if len(curves) < 2:
        raise UsageError("curves holds one config, and a sweep has several. Name them in a `config` column.")
    sweep = Sweep.of(curves)
    safe, last = sweep.safe_from(tolerance), sweep.steps[-1]
    journal.log(0, {VALIDATION_LOSS: sweep.losses[:, -1].min(), "safe_step": safe, "safe_share": safe / last})
    figures.draw_regret(sweep, folder / "regret.png")
    return [{"best": sweep.leader(), "could stop at step": safe, "of": last, "compute saved": f"{1 - safe / last:.0%}"}]
