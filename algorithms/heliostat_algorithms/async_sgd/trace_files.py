"""Traces as tables: a user's list of delays, a job log, or the record of an earlier trial."""

import warnings
from pathlib import Path

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from heliostat_algorithms.async_sgd.traces import Trace
from heliostat_base.errors import UsageError
from heliostat_base.tables import as_words

RECORD_FORMAT = 1
Columns = dict[str, pa.ChunkedArray]


def write_record(trace: Trace, accepted: np.ndarray, path: Path) -> None:
    columns = {
        "round": np.arange(len(trace)),
        "worker": trace.workers,
        "job": trace.jobs,
        "source_round": trace.source_rounds,
        "delay": trace.delays,
        "accepted": accepted,
        "start": trace.starts,
        "end": trace.ends,
        "record_format": np.full(len(trace), RECORD_FORMAT),
    }
    csv.write_csv(pa.table({name: column for name, column in columns.items() if column is not None}), path)


def trace_of(table: pa.Table) -> Trace:
    """Read a table of rounds, with `delay` or `source_round`, or a job log of `worker`, `start` and `end`."""
    columns = {as_words(name): table[name] for name in table.column_names}
    if not len(table):
        raise UsageError("The trace has no rows.")
    if "record_format" in columns and (_counts(columns, "record_format") != RECORD_FORMAT).any():
        raise UsageError(f"The trace is a record of another format than {RECORD_FORMAT}, which this version reads.")
    if columns.keys() & {"delay", "source_round"}:
        return _from_rounds(columns)
    if columns.keys() >= {"worker", "start", "end"}:
        return _from_job_log(columns)
    raise UsageError(
        f"A trace needs the column delay, or worker, start and end; it has {', '.join(table.column_names)}. "
        "A delay counts arrivals. Staleness in updates is the same only if nothing was dropped or batched."
    )


def _from_rounds(columns: Columns) -> Trace:
    rounds = np.arange(len(next(iter(columns.values()))))
    if "round" in columns:
        _refuse(np.diff(_counts(columns, "round")) != 1, "round must go up by 1 from here to the next row")
    sources = rounds - _counts(columns, "delay") if "delay" in columns else _counts(columns, "source_round")
    _refuse(sources < 0, "the delay is more than the number of earlier rounds")
    _refuse(sources > rounds, "source_round lies in the future; rounds count from 0")
    if "source_round" in columns:
        _refuse(_counts(columns, "source_round") != sources, "source_round + delay is not the round, counted from 0")
    workers = _workers(columns) if "worker" in columns else np.zeros_like(rounds)
    jobs = _counts(columns, "job") if "record_format" in columns else _job_numbers(workers)
    starts, ends = _times(columns) if "end" in columns else (None, None)
    if ends is not None:
        _refuse(np.diff(ends) < 0, "the next row ends earlier, but rounds must be in order of arrival")
    return Trace(sources, workers, jobs, starts if "worker" in columns else None, ends)


def _from_job_log(columns: Columns) -> Trace:
    """Make a trace of a job log. A job's source round is the number of jobs that had ended when it began."""
    workers = _workers(columns)
    (starts, ends) = _times(columns)
    assert starts is not None
    order = np.lexsort((starts, workers, ends))
    workers, starts, ends = workers[order], starts[order], ends[order]
    sources = np.minimum(np.searchsorted(ends, starts, side="right"), np.arange(len(ends)))
    # Among jobs that end at one instant, a worker that carries straight on has seen only those up to its own.
    by_worker = np.argsort(workers, kind="stable")
    earlier, later = by_worker[:-1], by_worker[1:]
    carries_on = (workers[earlier] == workers[later]) & (ends[earlier] == starts[later])
    sources[later[carries_on]] = earlier[carries_on] + 1
    return Trace(sources, workers, _job_numbers(workers), starts, ends)


def _job_numbers(workers: np.ndarray) -> np.ndarray:
    return pandas.Series(workers).groupby(workers).cumcount().to_numpy()


def _refuse(bad_rows: np.ndarray, problem: str) -> None:
    if bad_rows.any():
        raise UsageError(f"The trace, data row {np.argmax(bad_rows) + 1}: {problem}.")


def _cells(columns: Columns, name: str) -> pa.ChunkedArray:
    _refuse(columns[name].is_null(nan_is_null=True).to_numpy(), f"{name} is missing")
    return columns[name]


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def _counts(columns: Columns, name: str) -> np.ndarray:
    if name not in columns or not _is_numeric(_cells(columns, name)):
        raise UsageError(f"The trace's column {name} must hold whole numbers.")
    values = columns[name].to_numpy()
    _refuse(values < 0, f"{name} is negative")
    _refuse((values != np.floor(values)) | (values > 2**53), f"{name} must be a whole number of rounds, not a time")
    return values.astype(np.int64)


def _workers(columns: Columns) -> np.ndarray:
    """Number the workers in sorted order. A record keeps its own numbers, which fix its samples."""
    if "record_format" in columns:
        return _counts(columns, "worker")
    return np.unique(_cells(columns, "worker").to_pylist(), return_inverse=True)[1]


def _times(columns: Columns) -> tuple[np.ndarray | None, np.ndarray]:
    """Starts, if there are any, and ends, in seconds from the first of them."""
    ends = _seconds(columns, "end")
    if "start" not in columns:
        return None, ends - ends.min()
    starts = _seconds(columns, "start")
    _refuse(ends < starts, "the job ends before it starts")
    return starts - starts.min(), ends - starts.min()


def _seconds(columns: Columns, name: str) -> np.ndarray:
    cells = _cells(columns, name)
    # One damaged cell makes text of a column of seconds, which must not then pass for years.
    numbers = cells.to_numpy() if _is_numeric(cells) else pandas.to_numeric(cells.cast("string").to_numpy(), "coerce")
    seconds = _of_dates(columns, name) if np.isnan(numbers).all() else numbers.astype(float)
    _refuse(~np.isfinite(seconds), f"{name} must be seconds, or a date such as 2025-07-13 09:30:00")
    return seconds


def _of_dates(columns: Columns, name: str) -> np.ndarray:
    """Seconds since 1970. Both columns of times together settle whether the day or the month comes first."""
    dated = [each for each in ("start", "end") if each in columns and not _is_numeric(columns[each])]
    texts = pandas.concat({each: pc.cast(_cells(columns, each), "string").to_pandas() for each in dated})
    moments = pandas.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if moments.isna().all():
        with warnings.catch_warnings(action="ignore"):  # that the first date fits only the other order
            readings = [pandas.to_datetime(texts, dayfirst=each, utc=True, errors="coerce") for each in (True, False)]
        moments, other = sorted(readings, key=lambda reading: reading.isna().sum())
        if other.notna().all() and not moments.equals(other):
            raise UsageError(f"The trace's {texts.iloc[0]!r} may begin with the day or the month. Put the year first.")
    return (moments[name] - pandas.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
