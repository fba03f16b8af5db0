"""A selection and its baselines, with a checkpoint after each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from heliostat_algorithms.common.journal import Journal, Recorder
from heliostat_algorithms.kcenter.config import KCenterConfig
from heliostat_algorithms.kcenter.figures import draw_selection
from heliostat_algorithms.kcenter.points import Block, Points
from heliostat_algorithms.kcenter.saving import Card, Centres
from heliostat_algorithms.kcenter.selecting import Selection, select, why_not, worst_covered

Row = dict[str, Any]
_GONZALEZ_WORK = 2e11  # rows × k × dimensions: a minute or two


@dataclass(frozen=True)
class Comparison:
    """Runs a method and its baselines. `folder` takes the files, and must outlive a restart as the journal does."""

    config: KCenterConfig
    points: Points
    card: Card
    folder: Path
    journal: Journal
    seed: int = 0
    kept: Block | None = None
    device: str = "cpu"

    def run(self) -> list[Row]:
        recorder, config = Recorder(self.journal), self.config
        rows: list[Row] = recorder.load("rows.json", [])
        k = config.picks(self.points.extent.rows)
        names = [config.method, *(name for name in config.baselines if name != config.method)]
        for name in names[len(rows) :]:
            rows.append(self._baseline(name, k) if rows else self._own(k))
            recorder.save(k + len(rows), {"rows.json": rows})
        return rows

    def _select(self, config: KCenterConfig) -> Selection:
        return select(config, self.points, seed=self.seed, kept=self.kept, device=self.device)

    def _own(self, k: int) -> Row:
        selection = self._select(self.config)
        centres = Centres(self.card, selection.centres)
        _, members = centres.assign(self.points, self.folder / "assignments.parquet", self.device)
        centres.save(self.folder / "selection.parquet", members)
        draw_selection(selection, self.card.metric, self.folder / "selection.png")
        for picks in np.unique(np.geomspace(1, len(selection.radii), 100).round().astype(int)).tolist():
            self.journal.log(picks, {"coreset_radius": selection.radii[picks - 1]})
        metrics = _metrics(selection) | {"rows": self.points.extent.rows, "repairs": selection.repairs}
        if self.config.measure_cover:
            reach = worst_covered(self.points, selection.coreset.points, 1, self.device).reach
            metrics["cover"] = float(np.max(reach, initial=0.0))  # type: ignore[arg-type]
        self.journal.log(k, metrics)
        notes = [f"first picks: {', '.join(map(str, selection.centres.names[:6]))}"]
        if len(selection.centres) < k:
            notes.append(f"only {len(selection.centres):,} rows are distinct")
        if selection.certificate > (self.config.certificate or np.inf):
            notes.append("certificate not met: raise repairs")
        return _row(self.config.method, selection, "; ".join(notes))

    def _baseline(self, name: str, k: int) -> Row:
        config = self.config.model_copy(update={"method": name, "certificate": None})
        rows, corner, _ = self.points.extent
        reason = why_not(config, self.points)
        if not reason and name == "gonzalez" and rows * k * len(corner) > _GONZALEZ_WORK:
            reason = "would take minutes; run it as method=gonzalez"
        if reason:
            return {"method": name, "note": f"not run: it {reason}"}
        selection = self._select(config)
        self.journal.log(k, {f"{name}/{key}": value for key, value in _metrics(selection).items()})
        return _row(name, selection, "")


def _metrics(selection: Selection) -> dict[str, float]:
    names = "radius", "lower_bound", "certificate", "seconds"
    sizes = {"picked": len(selection.centres), "coreset_size": len(selection.coreset)}
    return {name: getattr(selection, name) for name in names} | sizes


def _row(name: str, selection: Selection, note: str) -> Row:
    return {
        "method": name,
        "radius": selection.radius,
        "certified ratio": selection.certificate if selection.certificate < np.inf else "none",
        "coreset": len(selection.coreset),
        "seconds": round(selection.seconds, 3),
        "note": note,
    }
