"""A Ray cluster of several nodes on this machine, which share its disk."""

from contextlib import contextmanager, suppress

import psutil
import pytest


@contextmanager
def local_nodes(**head):
    """Start the head with these options, and point RAY_ADDRESS at it. `add_node` adds the others."""
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False, **head})
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_ADDRESS", cluster.address)
            yield cluster
    finally:
        raylets = [node.all_processes["raylet"][0].process for node in cluster.list_all_nodes()]
        agents = [each for raylet in raylets for each in psutil.Process(raylet.pid).children()]
        cluster.shutdown()
        for each in agents:  # or one may spin for a minute, trying to report the raylet's end
            with suppress(psutil.NoSuchProcess):
                each.kill()
