"""Move artifacts to and from MLflow. A server is silent while it copies a file to or from its own bucket."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from heliostat.cluster.connection import environment

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SLOWEST_BYTES_A_SECOND = 1 << 20
_DOWNLOAD_WAIT_S = 3600  # the size is not known ahead
_one_long_transfer = threading.Lock()


def upload(client: "MlflowClient", artifact_uri: str, folder: Path, below: str | None) -> None:
    """Upload a folder to a run's artifacts. The client's own way would first read the whole run again."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
    from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri as with_profile

    repository = get_artifact_repository(with_profile(artifact_uri, client.tracking_uri), client.tracking_uri)
    largest = max((file.stat().st_size for file in folder.rglob("*") if file.is_file()), default=0)
    with _waiting_longer(largest // _SLOWEST_BYTES_A_SECOND):
        repository.log_artifacts(str(folder), below)


def download(client: "MlflowClient", run_id: str, name: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with _waiting_longer(_DOWNLOAD_WAIT_S):
        return Path(client.download_artifacts(run_id, name, str(folder)))


@contextmanager
def _waiting_longer(seconds: int) -> Iterator[None]:
    """MLflow has one timeout for all requests, which it reads from the environment at each."""
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT as TIMEOUT

    if not seconds:
        yield
        return
    with _one_long_transfer, environment({TIMEOUT.name: str(TIMEOUT.get() + seconds)}):
        yield
