"""A program that has run several studies still exits with its own status."""

import sys

import pytest

from support.commands import run

# C exit handlers run last to first, so this sleep follows Ray's destructors. It outlasts the ten seconds between two
# exports of Ray's metrics: a thread that Ray left running is sure to wake among freed objects.
CONNECTING_THRICE = """
import ctypes, time
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.sleep, 12, None)

import ray
from heliostat.cluster.connection import Cluster

for _ in range(3):
    with Cluster(ignore_running=True) as cluster:
        cluster.connect()
        assert ray.get(ray.remote(lambda: 1).remote()) == 1
        time.sleep(2)  # the exporter starts in the background
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="registers an exit handler through glibc")
def test_no_thread_of_an_earlier_connection_crashes_the_exit(monkeypatch):
    monkeypatch.delenv("RAY_enable_open_telemetry")
    assert run(sys.executable, "-c", CONNECTING_THRICE, status=None).returncode == 0


# A second thread collects cycles that hold Ray's handles, as MLflow's writer may at the end of a study.
COLLECTING_MEANWHILE = """
import gc, threading, time
import ray
from heliostat.cluster.connection import Cluster

def collect():
    while True:
        del cycles[-1:]
        if gc.isenabled():
            gc.collect()
        time.sleep(0.0001)

with Cluster(ignore_running=True) as cluster:
    cluster.connect()
    gc.freeze()  # each collection is then quick
    cycles = [[ray.put(number)] for number in range(8000)]
    for each in cycles:
        each.append(each)
    threading.Thread(target=collect, daemon=True).start()
print("still here", gc.isenabled())
"""


@pytest.mark.slow
def test_a_collection_in_another_thread_does_not_end_the_process_while_ray_shuts_down():
    assert "still here True" in run(sys.executable, "-c", COLLECTING_MEANWHILE).stdout
