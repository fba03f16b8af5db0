"""`heliostat status`, `compare` and `report`."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heliostat.cli.arguments import Parser, add_study, output_file
from heliostat.spec.csv_text import to_csv
from heliostat.spec.trees import to_json
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from heliostat.results import StudyResult
    from heliostat.storage.home import Home

_WATCH_INTERVAL_S = 2


def status(arguments: Sequence[str]) -> int:
    parser = Parser(
        "heliostat status",
        "Show studies, or one study's trials. Runs that a dead launch left open are closed.",
        example="last --watch",
    )
    add_study(parser, nargs="?")
    parser.add_argument("--last", type=int, default=20, metavar="N", help="how many studies to list (default 20)")
    parser.add_argument("--watch", action="store_true", help="refresh until nothing is running")
    parser.add_argument("--json", type=output_file, metavar="FILE", help="write the same to this file")
    parsed = parser.read(arguments)
    from heliostat.cli.terminal import console, say
    from heliostat.storage.home import Home
    from heliostat.storage.loading import load_result
    from heliostat.tracking.catch_up import catch_up, is_behind
    from heliostat.tracking.finding import find_result

    home = Home.open()
    while True:
        studies = list(filter(None, [home.find_study(parsed.study)])) if parsed.study else home.studies()
        problems = catch_up(home, [study for study in studies if is_behind(home, study)]).problems
        results = [load_result(home, study) for study in studies[-max(parsed.last, 1) :]]
        results = results or ([find_result(home, parsed.study)] if parsed.study else [])
        if parsed.watch:
            console().clear()
        if not results:
            say(f"No studies in {home}.")
        elif parsed.study:
            _show_trials(results[0])
        else:
            _show_studies(results)
        if os.environ.get("MLFLOW_TRACKING_URI") and not (parsed.study or parsed.watch or problems):
            _show_others(home, {study.id for study in studies}, max(parsed.last, 1))
        for problem in list(problems.values())[:1]:
            say(f"{problem} Run `heliostat sync` when it is back.", "yellow")
        if parsed.json:
            parsed.json.write_text(
                to_json(results[0].to_json() if parsed.study else [each.to_json() for each in results])
            )
        if not (parsed.watch and any(result.status == "running" for result in results)):
            return 0
        time.sleep(_WATCH_INTERVAL_S)


def _show_studies(results: Sequence["StudyResult"]) -> None:
    from heliostat.cli.terminal import cell, show_table

    def row(result: "StudyResult") -> dict[str, Any]:
        counts, objective = Counter(trial.status for trial in result.trials), result.objectives[0].name
        counts["not started"] = 0 if result.race else result.planned_trials - len(result.trials)  # type: ignore[index]
        errors = (trial.error for trial in result.trials if trial.status == "failed")
        return {
            "study": result.id,
            "name": result.name,
            "started": f"{datetime.fromtimestamp(result.created_at):%Y-%m-%d %H:%M}",
            "status": result.status,
            "trials": ", ".join(f"{number} {name}" for name, number in counts.items() if number > 0),
            "best": result.best and f"{objective} {cell(result.best.mean(objective))}",
            "reason": (result.message or next(errors, None) or "")[:100],
        }

    show_table([row(result) for result in results])


def _show_others(home: "Home", own: set[str], most: int) -> None:
    """List the studies that a shared MLflow has from other homes."""
    from heliostat.cli.terminal import say, show_table
    from heliostat.tracking.pull import studies_in_mlflow

    try:
        others = [each for each in studies_in_mlflow(home) if each.id not in own][-most:]
    except UsageError as error:
        say(str(error), "yellow")
        return
    if others:
        say("\nIn MLflow, from other homes:", "bold")
        show_table(
            [
                {"study": each.id, "name": next(iter(each.names), "")}
                | {"started": f"{datetime.fromtimestamp(each.started_at):%Y-%m-%d %H:%M}", "status": each.status}
                for each in others
            ]
        )


def _show_trials(result: "StudyResult") -> None:
    from heliostat.cli.terminal import clock, say, show_table

    say(f"{result.id}: {result.status}. {result.message or ''}".strip(), "bold")
    say(result.command)
    rows = [
        {
            "trial": trial.name,
            "status": trial.status + (", extended" if trial.extends else ""),
            "step": trial.step,
            **{objective.name: trial.metrics.get(objective.name) for objective in result.objectives},
            "time": clock(trial.seconds),
            "left": None if trial.seconds_left is None else clock(trial.seconds_left),
            "attempts": trial.attempts,
            "run": trial.run_id or trial.id,
            "reason": trial.error,
        }
        for trial in result.trials
    ]
    if rows:
        used = {name for row in rows for name, value in row.items() if value is not None}
        show_table([{name: value for name, value in row.items() if name in used} for row in rows])
    if result.status in ("interrupted", "capped", "failed"):
        say(f"Continue with: heliostat resume {result.id}")


def compare(arguments: Sequence[str]) -> int:
    description = "Show what sets each study apart from the first, and how its best config's objective differs."
    parser = Parser("heliostat compare", description, example="baseline last")
    parser.add_argument("studies", nargs="+", metavar="STUDY", help="two or more names or ids")
    wanted = parser.read(arguments).studies
    if len(wanted) < 2:
        parser.error("name at least two studies")
    from heliostat.tracking.finding import load_study

    _show_comparison([load_study(each) for each in wanted])
    return 0


def _show_comparison(results: Sequence["StudyResult"]) -> None:
    from heliostat.cli.terminal import say, show_table
    from heliostat.report.comparison import changes, differences
    from heliostat.report.page import titles_of

    first, *titles = titles_of(results)
    for title, result in zip(titles, results[1:], strict=True):
        say(f"\n{title}, against {first}:", "bold")
        if found := differences(results[0], result):
            show_table([{"kind": e.kind, "differs": e.name, f"{first} ": e.first, title: e.second} for e in found])
        else:
            say("They agree in their values, code and data.")
        for change in changes(results[0], result):
            seeds = "paired by seed" if change.is_paired else "on other seeds"
            basis = "" if change.interval.low is None else f" (95%, {seeds})"
            say(f"{change.objective} changes by {change.interval}{basis}: {change.verdict}")


def report(arguments: Sequence[str]) -> int:
    parser = Parser(
        "heliostat report",
        "Write one self-contained HTML page. A study that is not in the home is read from MLflow.",
        example="baseline last -o both.html",
    )
    parser.add_argument("studies", nargs="+", metavar="STUDY", help="an id, a name or an MLflow run id")
    parser.add_argument("-o", "--output", type=output_file, metavar="FILE", help="the page (default: STUDY.html)")
    parser.add_argument("--csv", type=output_file, metavar="FILE", help="also write the table as CSV")
    parser.add_argument("--markdown", type=output_file, metavar="FILE", help="also write the table as Markdown")
    parser.add_argument(
        "--table", choices=("ranking", "trials"), default="ranking", help="a row for each config (default) or trial"
    )
    parsed = parser.read(arguments)
    from heliostat.report import tables
    from heliostat.report.page import render_html
    from heliostat.tracking.finding import load_study

    results = [load_study(each) for each in parsed.studies]
    page = parsed.output or Path(f"{results[0].id}.html").absolute()
    page.write_text(render_html(results), encoding="utf-8")
    print(page)
    rows_of = tables.ranking_rows if parsed.table == "ranking" else tables.trial_rows
    rows = [({"study": result.id} if len(results) > 1 else {}) | row for result in results for row in rows_of(result)]
    for file, render in ((parsed.csv, to_csv), (parsed.markdown, tables.to_markdown)):
        if file:
            file.write_text(render(rows), encoding="utf-8", newline="")
            print(file)
    if len(results) > 1:
        _show_comparison(results)
    return 0
