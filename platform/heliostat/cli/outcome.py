"""Run or preview a study, and show what came of it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from heliostat.cli.preview import preview
from heliostat.cli.terminal import TerminalDisplay, cell, say, show_table
from heliostat.report.idle_fields import idle_warning
from heliostat.report.tables import spending_rows
from heliostat.results import IDENTICAL_SEEDS, ConfigResult, Confirmation, RaceResult, StudyResult
from heliostat.spec.jobs import JobSpec
from heliostat.spec.trees import counted, to_json
from heliostat.study.launch import launch
from heliostat.study.options import Options
from heliostat.study.plan import Stored

_SHOWN_ROWS = 20
_EXIT_STATUS = {"finished": 0, "capped": 0, "failed": 1, "interrupted": 130}


def run_or_preview(
    job: JobSpec,
    options: Options,
    command: Sequence[str],
    *,
    dry_run: bool,
    json_file: Path | None,
    stored: Stored | None = None,
) -> int:
    if dry_run:
        return preview(job, options, json_file, stored)
    return run_and_show(lambda display: launch(job, options, display, command=command, stored=stored), json_file)


def run_and_show(
    run: Callable[[TerminalDisplay], StudyResult],
    json_file: Path | None,
    show: Callable[[StudyResult], None] | None = None,
) -> int:
    with TerminalDisplay() as display:
        result = run(display)
    if json_file:
        json_file.write_text(to_json(result.to_json()))
    (show or show_result)(result)
    say(f"MLflow: {display.where or 'not up to date; run `heliostat sync` when it is back'}")
    if len(result.trials) > 1:
        say(f"Report: heliostat report {result.id}")
    failed = [trial for trial in result.trials if trial.status == "failed"]
    is_bad_input = result.status == "failed" and failed and all(trial.bad_input for trial in failed)
    return 2 if is_bad_input else _EXIT_STATUS[result.status]


def show_result(result: StudyResult) -> None:
    trials = result.trials
    say()
    if len(result.configs) == 1 and len(trials) == 1:
        metrics = [{"metric": name, "last value": value} for name, value in trials[0].metrics.items()]
        if rows := trials[0].summary() or metrics[: 2 * _SHOWN_ROWS]:
            show_table(rows)
        for name, score in ((e.name, trials[0].scores.get(e.name)) for e in result.objectives if e.best):
            say(f"Its best {name} is {cell(score.value)}, at step {score.step}." if score else "")
        if result.has_short_trials and trials[0].status == "finished":
            say(f"It ended at step {trials[0].step} of {trials[0].budget}.", "yellow")
    elif trials:
        show_table(ranking_rows(result))
        if len(result.ranking) > _SHOWN_ROWS:
            say(f"and {counted(len(result.ranking) - _SHOWN_ROWS, 'more config')}")
    if result.confirmation:
        _show_confirmation(result, result.confirmation)
    if result.race:
        _show_race(result.race)
    if result.has_identical_seeds:
        say(f"\n{IDENTICAL_SEEDS}", "yellow")
    if warning := idle_warning(result):
        say(f"\n{warning}", "yellow")
    failed = [trial for trial in trials if trial.status == "failed"]
    if failed:
        say(f"\n{failed[0].name} failed:", "red")
        say(_end_of(None if failed[0].bad_input else failed[0].traceback, failed[0].error or ""))
    if result.conclusion:
        say(f"\n{result.conclusion}", "bold")
        for name in result.artifact_names()[:_SHOWN_ROWS]:
            say(f"  {result.artifact(name)}")
    statuses = ", ".join(f"{number} {status}" for status, number in Counter(each.status for each in trials).items())
    reused = sum(trial.reused for trial in trials)
    savings = f"; {reused} reused (--fresh computes again)" if reused else ""
    say(f"\n{counted(len(trials), 'trial')}: {statuses or 'none started'}{savings}")
    if any(trial.extends for trial in trials):
        say(f"These trials are extended from {result.extends}, and may differ from ones launched with this budget.")
    if result.status == "capped":
        say(f"{result.message} To go on, give a higher cap to: heliostat resume {result.id}", "yellow")


def _end_of(traceback: str | None, error: str) -> str:
    """Return the last lines of a traceback and the error."""
    shown = (traceback or "").rstrip().splitlines()[-12:]
    return "\n".join(shown if shown and shown[-1] == error else [*shown, error])


def ranking_rows(result: StudyResult) -> list[dict[str, Any]]:
    return [_ranking_row(result, rank, each) for rank, each in enumerate(result.ranking[:_SHOWN_ROWS], 1)]


def _ranking_row(result: StudyResult, rank: int, config: ConfigResult) -> dict[str, Any]:
    row: dict[str, Any] = {"#": rank, "config": config.name}
    for objective in result.objectives:
        interval = config.interval(objective.name)
        is_unfinished = config.status == "interrupted" and math.isnan(interval.mean)  # a seed has logged nothing yet
        row[objective.name] = None if is_unfinished else interval.mean
        if len(config.trials) > 1 or result.race:
            bounds = f"{cell(interval.low)} to {cell(interval.high)}" if interval.low is not None else None
            bounds = "identical" if config.has_identical_seeds(objective.name) else bounds
            row[f"{objective.name}: 95% interval" if len(result.objectives) > 1 else "95% interval"] = bounds
    on_front = len(result.objectives) > 1 and any(config is each for each in result.front)
    if result.race:
        row["seeds"] = len(config.trials)
    row[result.step_heading] = config.steps_of(result.objectives[0].name)
    status = result.status_of(config)
    shown = status if status == config.status else f"{status} on fresh seeds"
    return row | {"status": "on the front" if on_front else shown}


def _show_race(race: RaceResult) -> None:
    say(f"\nThe race spent {race.spent:.1f} of {race.budget:,} full trainings:")
    if rows := spending_rows(race):
        show_table(rows)
    say(f"\n{race.statement}", "bold")


def _show_confirmation(result: StudyResult, confirmation: Confirmation) -> None:
    winner, objective = confirmation.winner, result.objectives[0].name
    say(f"\nThe lead of {winner.name} in {objective} on {len(winner.trials)} fresh seeds (paired, 95%):")
    show_table(
        [
            {"over": each.rival.name, "lead": str(each.lead), "verdict": each.verdict}
            for each in confirmation.comparisons
        ]
    )
    take = f"Take {result.best.name}." if result.best else "No config is left to take."
    conclusions = {
        "ahead": "The winner is really ahead.",
        "behind": f"The search's winner is really behind. {take}",
        "not separated": "These seeds do not show that the winner is ahead.",
    }
    if winner.status in ("failed", "diverged"):
        say(f"The search's winner {winner.status} on fresh seeds. {take}", "bold")
    elif confirmation.verdict:
        say(conclusions[confirmation.verdict], "bold")
