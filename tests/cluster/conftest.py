import shutil
import tempfile
from pathlib import Path

import pytest

from cluster.testbed.hub import serve_hub
from cluster.testbed.servers import serve_mlflow, serve_s3
from support.scratch import TEMPORARY


@pytest.fixture(scope="package")
def scratch(request):
    """Makes folders in a place that each node hides from the others. A failure keeps their logs."""
    root = Path(tempfile.mkdtemp(prefix="heliostat-testbed-", dir=TEMPORARY))
    failures = request.session.testsfailed
    yield lambda name: Path(tempfile.mkdtemp(prefix=f"{name}-", dir=root))
    if request.session.testsfailed == failures:
        shutil.rmtree(root, ignore_errors=True)


@pytest.fixture(scope="package")
def s3(scratch):
    with serve_s3(scratch("s3")) as server:
        yield server


@pytest.fixture(scope="package")
def mlflow_server(scratch, s3):
    with serve_mlflow(scratch("mlflow"), s3) as server:
        yield server


@pytest.fixture(scope="package")
def hub():
    with serve_hub() as server:
        yield server
