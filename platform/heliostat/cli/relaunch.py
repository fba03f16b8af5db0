"""`heliostat resume` and `heliostat rerun`."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

from heliostat.cli.arguments import Parser, add_running_options, given_options
from heliostat_base.errors import UsageError


def resume(arguments: Sequence[str]) -> int:
    parser = Parser("heliostat resume", "Continue a study. Pass key=value for a secret, or an input that has moved.")
    parser.add_argument("study", metavar="STUDY", help="its id, the start of its id, or its name")
    parser.add_argument("--current", action="store_true", help="use today's source and files, whatever has changed")
    add_running_options(parser)
    parsed = parser.read(arguments)
    from heliostat.cli.outcome import run_and_show
    from heliostat.storage.home import Home
    from heliostat.study import relaunch

    home = Home.open()
    options = given_options(parsed)
    return run_and_show(
        lambda display: relaunch.resume(home, parsed.study, options, display, current=parsed.current),
        parsed.json,
    )


def rerun(arguments: Sequence[str]) -> int:
    parser = Parser("heliostat rerun", "Compute a trial again from its stored source and config, and compare.")
    parser.add_argument("run", metavar="RUN_ID", help="an MLflow run id or a trial id")
    add_running_options(parser)
    parsed = parser.read(arguments)
    from heliostat.cli.outcome import run_and_show, show_result
    from heliostat.results import StudyResult
    from heliostat.storage.home import Home
    from heliostat.study import relaunch
    from heliostat.tracking.pull import pull_trial

    home = Home.open()
    with tempfile.TemporaryDirectory() as scratch:
        known = home.find_trial(parsed.run)
        if known is None and (study := home.find_study(parsed.run)):
            raise UsageError(f"That is the study {study.id}. `heliostat status {study.id}` lists its trials' run ids.")
        source, trial = (home, known) if known else pull_trial(home, parsed.run, Path(scratch))
        before = {name: float(curve.values[-1]) for name, curve in trial.curves().items()}

        def show(result: StudyResult) -> None:
            if result.status == "finished":
                _compare(before, result.trials[0].metrics)
            else:
                show_result(result)

        return run_and_show(
            lambda display: relaunch.rerun(source, trial, given_options(parsed), display), parsed.json, show
        )


def _compare(before: dict[str, float], after: dict[str, float]) -> None:
    from heliostat.cli.terminal import say, show_table

    rows, differing = [], 0
    for name in {**before, **after}:
        old = before.get(name)
        new = after.get(name)
        same = old == new or (old is not None and new is not None and math.isnan(old) and math.isnan(new))
        differing += not same
        difference = "missing" if old is None or new is None else f"{new - old:+.3g}"
        rows.append({"metric": name, "before": old, "now": new, "difference": "identical" if same else difference})
    say()
    show_table(rows)
    say(
        f"\n{differing} of {len(rows)} last values differ." if differing else "\nEvery last value is identical.",
        "bold",
    )
