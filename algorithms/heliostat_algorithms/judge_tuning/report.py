"""The files that tuning leaves, and those that applying a judge does."""

import math
from collections.abc import Sequence
from pathlib import Path

from heliostat_algorithms.common.llm.client import Client
from heliostat_algorithms.common.records import write_json_lines
from heliostat_algorithms.judge_tuning.figures import draw_front
from heliostat_algorithms.judge_tuning.judge import Judge, LivePanel
from heliostat_algorithms.judge_tuning.pairs import Pair
from heliostat_algorithms.judge_tuning.tuning import Tuned
from heliostat_algorithms.judge_tuning.verdicts import Panel, Scorer, verdict_rows
from heliostat_base.errors import UsageError


def write_files(tuned: Tuned, panel: Panel, test: Sequence[Pair], folder: Path) -> None:
    """Write a search's tables and figure, and save its judges if they are live, since only those can be applied."""
    write_json_lines(folder / "candidates.jsonl", tuned.candidates())
    if isinstance(panel, LivePanel):
        write_json_lines(folder / "verdicts.jsonl", verdict_rows(test, tuned.chosen_verdicts))
        names = {"judge": tuned.chosen} | {f"front/{n}": index for n, index in enumerate(tuned.front, start=1)}
        for name, index in names.items():
            agreement = tuned.rungs[-1].scores[index]["agreement"]
            panel.judges[index].model_copy(update={"validation": agreement}).save(folder / name)
    draw_front(tuned, folder / "front.png")


def judge_pairs(
    judge: Judge, pairs: Sequence[Pair], client: Client, folder: Path
) -> tuple[dict[str, float], dict[str, float]]:
    """Write the verdicts. Returns all metrics, and the few that a table shows."""
    verdicts = judge.apply(pairs, client)
    rows = verdict_rows(pairs, verdicts)
    write_json_lines(folder / "verdicts.jsonl", rows)
    sides = [row["verdict"] or "failed" for row in rows]
    shown: dict[str, float] = {side: sides.count(side) for side in ("A", "B", "tie", "failed")}
    if shown["failed"] == len(pairs):
        raise UsageError(f"{judge.name} gave no verdict.")
    metrics = {f"verdicts/{name}": count for name, count in shown.items()}
    metrics["validation/agreement"] = math.nan if judge.validation is None else judge.validation
    if labelled := [row for row, pair in enumerate(pairs) if not math.isnan(pair.label)]:
        scores = Scorer([pairs[row] for row in labelled]).with_interval(verdicts.at(labelled))
        metrics |= {f"test/{name}": value for name, value in scores.items()}
        shown["agreement"] = scores["agreement"]
    return metrics, shown
