"""The rows of a comparison, as a table and as metrics."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heliostat_algorithms.skipgpt.cost import Sparsity
from heliostat_algorithms.skipgpt.evaluation import ChoiceScore, accuracy, exp_of_mean
from heliostat_base.statistics import Interval

_PAIRS = (
    ("skipgpt", "shortgpt"),
    ("skipgpt", "own_mask"),
    ("skipgpt", "static"),
    ("static", "shortgpt"),
    ("skipgpt_lora", "skipgpt"),
    ("skipgpt_lora", "shortgpt_lora"),
)


@dataclass(frozen=True)
class Row:
    """One model's scores on the test text, the second domain and the questions."""

    name: str  # the prefix of its metrics
    label: str
    losses: NDArray[np.float64]  # one a window
    other_losses: NDArray[np.float64]  # on the second domain
    sparsity: Sparsity
    sparsity_elsewhere: dict[str, float]  # the share of block parameters skipped on "other" and on each task
    choices: dict[str, ChoiceScore]


def interpolate(name: str, label: str, rows: Sequence[Row], weights: Sequence[float]) -> Row:
    """Make a row between those of static masks: linear in log perplexity, accuracy and sparsity."""

    def mean(part: Callable[[Row], Any]) -> Any:
        return np.average([part(row) for row in rows], axis=0, weights=weights)

    def choice(task: str) -> ChoiceScore:
        fields = zip(*(astuple(row.choices[task]) for row in rows), strict=True)
        return ChoiceScore(*(np.average(values, axis=0, weights=weights) for values in fields))

    sparsity = Sparsity(*mean(lambda row: astuple(row.sparsity)).tolist())
    choices = {task: choice(task) for task in rows[0].choices}
    elsewhere = dict.fromkeys(rows[0].sparsity_elsewhere, sparsity.parameters)
    losses, other_losses = mean(lambda row: row.losses), mean(lambda row: row.other_losses)
    return Row(name, label, losses, other_losses, sparsity, elsewhere, choices)


def table(rows: Sequence[Row], delivered: str) -> list[dict[str, Any]]:
    lines = []
    for row in rows:
        perplexity = exp_of_mean(row.losses)
        line: dict[str, Any] = {
            "model": f"{row.label} (delivered)" if row.name == delivered else row.label,
            "perplexity": round(perplexity.mean, 2),
            "95% interval": f"{perplexity.low:.1f} to {perplexity.high:.1f}",
            "on other text": round(exp_of_mean(row.other_losses).mean, 2),
            "modules skipped": f"{row.sparsity.modules:.1%}",
            "parameters skipped": f"{row.sparsity.parameters:.1%}",
            "FLOPs saved": f"{row.sparsity.flops:.1%}",
        }
        for task, score in row.choices.items():
            for column, correct in (("acc", score.correct), ("acc_norm", score.correct_normalised)):
                share = accuracy(correct)
                line[f"{task} {column}"] = f"{share.mean:.1%} ({share.low:.1%} to {share.high:.1%})"
        lines.append(line)
    return lines


def metrics(rows: Sequence[Row]) -> dict[str, float]:
    values: dict[str, Any] = {}

    def add(name: str, estimate: Interval) -> None:
        values.update({name: estimate.mean, f"{name}_low": estimate.low, f"{name}_high": estimate.high})

    by_name = {row.name: row for row in rows}
    for row in rows:
        add(f"{row.name}/perplexity", exp_of_mean(row.losses))
        add(f"{row.name}/other/perplexity", exp_of_mean(row.other_losses))
        if "dense" in by_name and row.name != "dense":
            dense = by_name["dense"]
            add(f"{row.name}/perplexity_over_dense", exp_of_mean(row.losses - dense.losses))
            add(f"{row.name}/other/perplexity_over_dense", exp_of_mean(row.other_losses - dense.other_losses))
        values |= {f"{row.name}/sparsity/{unit}": share for unit, share in asdict(row.sparsity).items()}
        values |= {f"{row.name}/{where}/sparsity": share for where, share in row.sparsity_elsewhere.items()}
        values[f"{row.name}/cost"] = 1 - row.sparsity.flops
        for task, score in row.choices.items():
            add(f"{row.name}/{task}/acc", accuracy(score.correct))
            add(f"{row.name}/{task}/acc_norm", accuracy(score.correct_normalised))
        if row.choices:
            shares = [score.correct.mean() for score in row.choices.values()]
            values[f"{row.name}/mean_acc"] = float(np.mean(shares))
    for ours, theirs in _PAIRS:
        if ours in by_name and theirs in by_name:
            # Paired over windows, which is far tighter than the two rows' own intervals.
            add(f"{ours}/perplexity_over_{theirs}", exp_of_mean(by_name[ours].losses - by_name[theirs].losses))
    return values
