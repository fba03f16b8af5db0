"""The virtual clock, and traces as users keep them."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from heliostat.data import read_table
from heliostat_algorithms.async_sgd.clock import JobTimes, Scenario, simulate, simulate_synchronous
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig, ClusterConfig
from heliostat_algorithms.async_sgd.streams import Purpose, Streams
from heliostat_algorithms.async_sgd.trace_files import trace_of, write_record
from heliostat_algorithms.async_sgd.traces import Trace, periodic_trace
from heliostat_base.errors import UsageError

TIME_MODELS = ["constant", "exponential", "pareto", "mixture"]


def job_times(seed=0, **cluster):
    return JobTimes.drawn(ClusterConfig(job_seconds=1, **cluster), seed)


def assert_same(first, second):
    np.testing.assert_equal(vars(first), vars(second))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "trace.csv").write_text(text)
        return trace_of(read_table(tmp_path / "trace.csv"))

    return read


def test_a_stream_depends_on_its_four_keys_and_not_on_what_was_drawn_before():
    streams = Streams(0, Purpose.SAMPLE)
    first = streams.at(1, 2).integers(2**31, size=3).tolist()
    assert streams.at(1, 2).integers(2**31, size=3).tolist() == first
    others = [
        (1, Purpose.SAMPLE, 1, 2),
        (0, Purpose.JOB_TIME, 1, 2),
        (0, Purpose.SAMPLE, 2, 1),
        (0, Purpose.SAMPLE, 1, 3),
    ]
    for seed, purpose, worker, job in others:
        assert not set(first) & set(Streams(seed, purpose).at(worker, job).integers(2**31, size=100))


@pytest.mark.parametrize(
    ("name", "cdf"),
    [
        ("exponential", stats.expon.cdf),
        ("pareto", stats.pareto(1.1).cdf),
        ("mixture", lambda x: 0.92 * stats.expon.cdf(x) + 0.08 * stats.expon.cdf(x / 150)),
    ],
)
def test_job_times_follow_their_law(name, cdf):
    times = job_times(times=name)
    assert stats.kstest([times.seconds(job % 7, job // 7) for job in range(3000)], cdf).pvalue > 0.01


def test_a_slow_worker_by_hand():
    trace = simulate(job_times(workers=2, times="constant", slowdowns=[1, 2.5]), 7)
    assert trace.workers.tolist() == [0, 0, 1, 0, 0, 0, 1]
    assert trace.delays.tolist() == [0, 0, 2, 1, 0, 0, 3]


@given(st.sampled_from(TIME_MODELS), st.integers(1, 40), st.integers(0, 100))
def test_the_mean_delay_is_below_the_number_of_workers(name, workers, seed):
    assert simulate(job_times(seed, times=name, workers=workers), 150).delays.mean() <= workers - 1


def test_a_thousand_equal_workers_each_wait_for_all_the_others():
    delays = simulate(job_times(times="constant", workers=1000), 3000).delays
    assert delays.tolist() == [*range(1000), *[999] * 2000]


def test_synchronous_workers_wait_for_the_slowest_and_stop_at_the_deadline():
    trace = simulate_synchronous(job_times(workers=2, times="constant", slowdowns=[3, 1]), 100, deadline=7.5)
    assert trace.ends.tolist() == [1, 3, 4, 6, 7]
    assert trace.source_rounds.tolist() == [0, 0, 2, 2, 4]


def test_observed_job_times_rebuild_the_trace():
    trace = simulate(job_times(times="constant", workers=3, slowdowns=[1, 2, 4]), 30)
    assert_same(simulate(JobTimes.observed(trace), 30), trace)


def test_a_synchronous_record_gives_other_methods_its_job_times_and_not_its_waits():
    times = job_times(times="constant", workers=2, slowdowns=[3, 1])
    record = simulate_synchronous(times, 20)
    scenario = Scenario(AsyncSGDConfig(steps=20), 0, record)
    assert scenario.trace_for("synchronous") is record
    assert_same(scenario.trace_for("plain"), simulate(times, 20))
    assert scenario.trace_for("synchronous", on_the_clock=True).ends[-1] == scenario.trace_for("plain").ends[-1] == 15


def test_quantiles_are_not_interpolated():
    trace = Trace.of_delays(np.arange(100))
    assert [trace.quantile(share) for share in (0.001, 0.07, 0.5, 0.505, 1)] == [0, 6, 49, 50, 99]
    assert periodic_trace(8, 5).delays.tolist() == [0, 1, 2, 3, 0, 5, 5, 5]


@pytest.mark.parametrize("trace", [simulate(job_times(workers=30), 40), periodic_trace(20, 3)])
def test_a_record_is_read_back_exactly(trace, tmp_path):
    write_record(trace, np.ones(len(trace), bool), tmp_path / "record.csv")
    assert_same(trace_of(read_table(tmp_path / "record.csv")), trace)


@pytest.mark.parametrize("name", TIME_MODELS)
def test_a_shuffled_job_log_gives_the_clock_s_own_trace(name):
    trace = simulate(job_times(times=name, workers=4), 200)
    log = pa.table({"worker": [f"node-{each}" for each in trace.workers], "start": trace.starts, "end": trace.ends})
    assert_same(trace_of(log.take(np.random.default_rng(0).permutation(200))), trace)


@pytest.mark.parametrize(
    "text",
    [
        "worker,start,end\na,0,2\nb,0,5\na,3,6.5\n",
        "Jobs of July\n\nEnd;Worker;START\n6,5;a;3\n\n2;a;0\n5;b;0\n",
        "worker,start,end\na,2025-07-13T09:00:00,2025-07-13 09:00:02\nb,2025-07-13T11:00:00+02:00,"
        "2025-07-13T09:00:05Z\na,2025-07-13T09:00:03,2025-07-13T09:00:06.5\n",
        *(
            "worker,start,end\n" + "a,@0.0,@2.0\nb,@0.0,@5.0\na,@3.0,@6.5\n".replace("@", f"{day} 09:00:0")
            for day in ("13/07/2025", "07/13/2025", "13.07.2025", "1 Jul 2025")
        ),
    ],
)
def test_a_job_log_as_users_save_it(read, text):
    trace = read(text)
    assert (trace.delays.tolist(), trace.jobs.tolist(), trace.ends.tolist()) == ([0, 1, 1], [0, 0, 1], [2, 5, 6.5])


@pytest.mark.parametrize("text", ["Delay\n0\n1.0\n0\n", "source round\n0\n0\n2\n", "round,delay\n1,0\n2,1\n3,0\n"])
def test_a_list_of_delays(read, text):
    assert read(text).delays.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("delay\n0\n-1\n", "row 2: delay is negative"),
        ("delay\n0\n0.5\n", "row 2: delay must be a whole number"),
        ("delay\n0\n2\n", "row 2: the delay is more than"),
        ("delay,worker\n0,a\n,b\n", "row 2: delay is missing"),
        ("delay\nlate\nearly\n", "must hold whole numbers"),
        ("source_round\n1\n2\n", "row 1: source_round lies in the future"),
        ("delay,source_round\n0,0\n1,1\n", "row 2: source_round \\+ delay"),
        ("round,delay\n0,0\n5,1\n", "round must go up by 1"),
        ("delay,end\n0,2\n1,1\n", "order of arrival"),
        ("staleness\n0\n", "Staleness in updates"),
        ("worker,start,end\na,2,1\n", "ends before it starts"),
        ("worker,start,end\na,01/02/2025 10:00,01/02/2025 11:00\n", "year first"),
        ("worker,start,end\na,soon,later\n", "end must be seconds, or a date"),
        ("delay,record_format\n0,2\n", "another format"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_a_short_trace_is_refused_and_a_long_one_is_cut():
    assert len(periodic_trace(10, 2).first(4)) == 4
    with pytest.raises(UsageError, match="Pass steps=10"):
        periodic_trace(10, 2).first(11)


def test_a_damaged_cell_among_seconds_is_named():
    with pytest.raises(UsageError, match="data row 2: end must be seconds"):
        trace_of(pa.table({"delay": [0, 1, 0], "end": ["1000.5", "#DIV/0!", "1005.5"]}))
