"""Send a job's own MLflow calls to its trial. MLflow is imported only if the job imports it."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wrapt import register_post_import_hook

from heliostat.spec.trees import digest

SCHEME = "heliostat"
READ_FROM = "HELIOSTAT_MLFLOW_URI"  # where the job's questions about other runs go
_TRACKING, _REGISTRY = "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"
VARIABLES = (_TRACKING, READ_FROM, _REGISTRY)


def variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables that send the MLflow calls of an attempt and its children to the trial."""
    own = {_TRACKING: f"{SCHEME}://trial"}
    if server := inherited.get(_TRACKING):
        own |= {READ_FROM: server, _REGISTRY: inherited.get(_REGISTRY, server)}
    return own


def write_plugin(parent: Path, opener: str) -> Path:
    """Return a folder which, on the import path, makes MLflow open the scheme with `opener`, a `module:function`.

    The installed package declares no such entry point, or every `import mlflow` anywhere would import Heliostat.
    """
    files = {
        "METADATA": "Metadata-Version: 2.1\nName: heliostat-attempt\nVersion: 1\n",
        "entry_points.txt": f"[mlflow.tracking_store]\n{SCHEME} = {opener}\n",
    }
    metadata = parent / digest(files)[:12] / "heliostat_attempt-1.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if not (metadata / name).exists():
            partial = metadata / uuid.uuid4().hex
            partial.write_text(content)
            partial.replace(metadata / name)
    return metadata.parent


def redirect() -> None:
    """Keep MLflow writing to the trial. A server that the script chooses is used only to read other runs."""

    def set_tracking_uri(uri: Any) -> None:
        if not str(uri).startswith(f"{SCHEME}:"):
            os.environ[READ_FROM] = str(uri or "")

    def patch(mlflow: Any) -> None:
        mlflow.tracking._tracking_service.utils._tracking_uri = f"{SCHEME}://trial"  # outranks the script's variable
        mlflow.set_tracking_uri = mlflow.tracking.set_tracking_uri = set_tracking_uri

    register_post_import_hook(patch, "mlflow")
