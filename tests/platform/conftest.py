import pytest

from support.inline import Inline
from support.walking import Control


@pytest.fixture
def inline(home, project):
    return Inline()


@pytest.fixture
def control(tmp_path):
    control = Control(tmp_path / "control")
    yield control
    control.release()


@pytest.fixture
def two_nodes(monkeypatch):
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    cluster.add_node(num_cpus=1)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    yield
    cluster.shutdown()
