"""Progress and tables: live on a terminal, and as plain lines in a log."""

import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from heliostat.adapters.routes.printed_lines import MEASURE
from heliostat.spec.csv_text import columns_of, is_number
from heliostat.spec.trees import as_text, counted
from heliostat.study.display import Display, Pulse, RunningTrial
from heliostat.study.plan import Plan

_PLAIN_INTERVAL_S = 15.0
_DELIVERY_INTERVAL_S = 5.0
_SHOWN_TRIALS = 8
_SHOWN_METRICS = 3


def console() -> Console:
    # Users' text must never be read as markup, and a log has no width to wrap at.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 240)


def say(text: str = "", style: str | None = None) -> None:
    console().print(text, style=style, soft_wrap=True)


def cell(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.5g}" if isinstance(value, float) else " ".join(as_text(value).split())


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD if sys.stdout.isatty() else None, show_edge=False, pad_edge=False)
    columns = columns_of(rows)
    for name in columns:
        numeric = all(is_number(row[name]) for row in rows if row.get(name) is not None)
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(row.get(name))) for name in columns))
    screen = console()
    with screen.capture() as captured:
        screen.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


class TerminalDisplay(Display):
    def __init__(self) -> None:
        self.where: str | None = None
        self._live: Live | None = None
        self._delivering_at = 0.0
        self._began_at = self._printed_at = time.monotonic()
        self._planned, self._objectives, self._is_debugging = 0, list[str](), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_live()

    def started(self, plan: Plan, study_id: str) -> None:
        self._stop_live()  # of the study that led to this one
        self._planned, self._is_debugging = plan.planned_trials, plan.options.debug
        self._objectives = [objective.name for objective in plan.search.objectives]
        say(f"Study {study_id}: {plan.extent} of {plan.resources}", "bold")
        if sys.stdout.isatty() and not self._is_debugging:
            self._live = Live(Text("Starting"), console=console(), transient=True, auto_refresh=False)
            self._live.start(refresh=True)

    def notice(self, text: str) -> None:
        (self._live.console if self._live else console()).print(text, style="yellow", soft_wrap=True)

    def pulse(self, pulse: Pulse) -> None:
        now = time.monotonic()
        total = max(self._planned, pulse.done + len(pulse.running)) if pulse.spent is None else self._planned
        progress = f"{pulse.done}/{total} done" if pulse.spent is None else f"{pulse.spent:.1f}/{total} spent"
        headline = f"[{clock(now - self._began_at)}] {progress}"
        headline += f", {pulse.failed} failed" if pulse.failed else ""
        headline += f", {pulse.elsewhere} running in another launch" if pulse.elsewhere else ""
        lines = [self._line(trial) for trial in pulse.running[:_SHOWN_TRIALS]]
        if len(pulse.running) > _SHOWN_TRIALS:
            lines.append(f"and {len(pulse.running) - _SHOWN_TRIALS} more")
        if self._live:
            bar = [Padding(ProgressBar(total, pulse.spent or pulse.done, width=40), (0, 2))] if total > 1 else []
            rows = (Text(f"  {line}", no_wrap=True, overflow="ellipsis") for line in lines)
            self._live.update(Group(Text(headline), *bar, *rows), refresh=True)
        elif now - self._printed_at >= _PLAIN_INTERVAL_S and not self._is_debugging:
            self._printed_at = now
            say(" | ".join([headline, *lines[:2]]))

    def delivering(self, done: int, total: int) -> None:
        text, now = f"Filling MLflow: {done:,} of {counted(total, 'trial')}", time.monotonic()
        if self._live:
            self._live.update(Group(Text(text), Padding(ProgressBar(total, done, width=40), (0, 2))), refresh=True)
        elif now - self._delivering_at >= _DELIVERY_INTERVAL_S:
            self._delivering_at = now
            say(text)

    def tracked(self, where: str) -> None:
        self.where = where

    def _line(self, trial: RunningTrial) -> str:
        progress = trial.progress
        if progress is None or progress.step is None:
            return f"{trial.name}: {'starting' if progress is None else 'running'}"
        names = sorted(progress.metrics, key=lambda name: (name not in self._objectives, not MEASURE.search(name)))
        names = names[:_SHOWN_METRICS]
        values = (f"{name} {cell(progress.metrics[name])}" for name in names)
        return "  ".join([f"{trial.name}: step {progress.step}", *values])

    def _stop_live(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
