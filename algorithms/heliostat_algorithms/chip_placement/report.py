"""Write the placement in the user's own format, with its picture and its figures."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heliostat_algorithms.chip_placement.figures import draw_placement
from heliostat_algorithms.chip_placement.files import Design
from heliostat_algorithms.chip_placement.placing import Placer
from heliostat_algorithms.chip_placement.reduction import Reduction
from heliostat_base.errors import UsageError


def deliver(placer: Placer, design: Design, problem: Reduction, folder: Path) -> dict[str, float]:
    """Place by diffusion and write the result, which is legal; or else write nothing, and raise."""
    config = placer.config
    placed, figures = placer.place("diffusion", problem, 0 if config.equal_time else None)
    if not placed:
        raise UsageError(
            f"None of {config.samples} samples could be made legal in {config.repair_moves:,} moves, so no placement "
            "was written. Give the die more room, or raise repair_moves or samples, or set layout.rotate=true."
        )
    design.write(problem.restored(placed), folder)
    draw_placement(placed, folder / "placement.png")
    left_out = int(design.circuit.movable.sum() - placed.movable.sum())
    counted = "macros, pads and clusters" if problem.is_cluster.any() else "macros and pads"
    report = {
        "legal": placed.fault() is None,
        "hpwl": placed.hpwl(),
        "hpwl_counts": counted if left_out else "all nets",
        "die": placed.die.ravel().tolist(),
        "grid": placed.grid.tolist(),
        "utilisation": placed.sizes[placed.movable].prod(1).sum() / (placed.die[1] - placed.die[0]).prod(),
        "placed": int(placed.movable.sum()),
        "turned": int((placed.turnable & (placed.orientations != problem.circuit.orientations)).sum()),
        "obstacles": int(placed.obstacles.sum()),
        "cells_left_to_place": left_out,
        "nets": len(placed.net_starts) - 1,
        "warnings": design.warnings,
    }
    (folder / "report.json").write_text(json.dumps(report, indent=2))
    return figures | {"warnings": len(design.warnings)}


def compare(
    placer: Placer, method: str, design: Design, problem: Reduction, seconds: float | None, folder: Path
) -> dict[str, float]:
    """Run a baseline, and write its placement if that is legal: it may well be the shortest."""
    placed, figures = placer.place(method, problem, seconds)
    if placed:
        own = folder / "baselines" / method
        own.mkdir(parents=True, exist_ok=True)
        design.write(problem.restored(placed), own)
    return figures


def table(found: Mapping[str, Mapping[str, float]]) -> list[dict[str, Any]]:
    columns = {"hpwl": "HPWL", "legal_hpwl": "before refining", "legal_share": "made legal", "seconds": "seconds"}
    rows = [{"placer": name, **{title: each[key] for key, title in columns.items()}} for name, each in found.items()]
    if count := found["diffusion"]["warnings"]:
        rows[0]["placer"] = f"diffusion ({count:g} warnings on the input: see report.json)"
    return rows
