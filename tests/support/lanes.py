"""How the tests are shared out among pytest-xdist's processes, the lanes. Each has its own clusters."""

import pytest

# Their files take longest. Started last, one of them would leave the other lanes idle.
_FIRST = (
    "tests/cluster/",
    "tests/docs/",
    "tests/jobs/",
    "tests/benchmarks/",
    "tests/platform/faults/",
    "tests/platform/attempts/",
    "tests/platform/",
    "tests/algorithms/rllib/",
    "tests/algorithms/skipgpt/",
    "tests/algorithms/ranking/",
)
_OF_SHIPPED_JOBS = ("tests/jobs/", "tests/docs/test_method_pages.py")
_AS_INSTALLED = "tests/jobs/test_submission.py"
# Starting Ray takes longer than most files do, so `make test` has only one test of Tune.
_ON_RAY_IN_MAKE_TEST = "test_a_sweep_runs_under_tune_and_ends_in_a_table_json_and_mlflow"


def is_lane(config):
    return hasattr(config, "workerinput")


def mark_and_order(items):
    for item in items:
        if item.nodeid.startswith(_OF_SHIPPED_JOBS) and not item.nodeid.startswith(_AS_INSTALLED):
            item.add_marker(pytest.mark.warm_attempts)
        starts_ray = _uses(item, "head") or _uses(item, "private_ray")
        runs_shipped_job = item.nodeid.startswith(_OF_SHIPPED_JOBS) and _uses(item, "home") and not _uses(item, "job")
        if runs_shipped_job or (starts_ray and item.originalname != _ON_RAY_IN_MAKE_TEST):
            item.add_marker(pytest.mark.slow)
    starts = (*_FIRST, "")
    items.sort(key=lambda item: next(rank for rank, start in enumerate(starts) if item.nodeid.startswith(start)))


def _uses(item, fixture):
    """A parameter counts among the names of a test's fixtures too."""
    return fixture in item.fixturenames and not (hasattr(item, "callspec") and fixture in item.callspec.params)


def scheduler(config, log):
    """A file stays in one lane, and so do the testbed's tests, which share servers and a range of ports."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return "tests/cluster" if nodeid.startswith("tests/cluster/") else super()._split_scope(nodeid)

    config.option.loadscopereorder = False
    return Scheduling(config, log)
