import pytest

from support.inline import Inline
from support.local_nodes import local_nodes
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
def two_nodes():
    with local_nodes(num_cpus=1) as cluster:
        cluster.add_node(num_cpus=1)
        yield
