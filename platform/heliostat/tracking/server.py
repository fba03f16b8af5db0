"""Which MLflow to use, and a client for it. MLflow itself is imported only on connecting."""

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote, unquote

from filelock import FileLock

from heliostat.spec.redaction import mask_uris
from heliostat.spec.trees import digest
from heliostat.storage.home import DEFAULT_HOME, Home, machine_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient

UI_PORT = 5000
_SQLITE = "sqlite:///"
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # The client would retry for minutes, and could create a run twice. The writer retries safely itself.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def tracking_uri(home: Home) -> str:
    folder = home.root.local or Path(DEFAULT_HOME).expanduser()
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{quote(str(folder / 'mlflow.db'))}"


def database_file(uri: str) -> Path | None:
    """The file of an SQLite URI, read as SQLAlchemy reads it."""
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).absolute() if uri.startswith(_SQLITE) else None


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def artifact_root(home: Home) -> str | None:
    """Return where new experiments keep artifacts. Without a server, MLflow would choose `./mlruns`."""
    uri = tracking_uri(home)
    if database := database_file(uri):
        return (database.parent / "mlflow-artifacts").as_uri()
    is_database = uri.startswith(("postgres", "mysql", "mssql"))
    return f"{home.location.partition('?')[0]}/mlflow-artifacts" if is_database and str(home) == home.location else None


def connect(home: Home) -> "MlflowClient":
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.ERROR)
    uri = tracking_uri(home)
    if is_server(uri):
        return MlflowClient(uri)
    lock = machine_folder("mlflow") / digest(uri)
    if database := database_file(uri):
        lock = Path(f"{database}.lock")
        lock.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock):  # the first client creates the tables, and two at once collide
        client = MlflowClient(uri)
        client.search_experiments(max_results=1)
    return client


def describe_run(home: Home, experiment_id: str, run_id: str) -> str:
    """Say how to open a run's page. Without the query, a direct link opens among MLflow's GenAI pages."""
    uri, page = tracking_uri(home), f"#/experiments/{experiment_id}/runs/{run_id}?workflowType=machine_learning"
    if is_server(uri):
        return f"{mask_uris(uri).rstrip('/')}/{page}"
    return f"run `heliostat ui` and open http://127.0.0.1:{UI_PORT}/{page}"


def serve_ui(home: Home, port: int) -> NoReturn:
    """Replace this process with MLflow's UI, on loopback."""
    connect(home)
    # The store's address goes by the environment, since anyone on the machine can read a command line.
    settings = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(home), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    quiet = ["--uvicorn-opts", "--log-level warning", "--no-serve-artifacts"]
    quiet += ["--default-artifact-root", artifact_root(home) or str(machine_folder("mlflow"))]
    sys.stdout.flush()
    os.execve(sys.executable, command + quiet, os.environ | settings)
