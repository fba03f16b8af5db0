"""Loads a model that `trial.log_model` declared. A copy travels in the model, so it imports no other package."""

import atexit
import json
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

SOURCE = "source.zip"


class TextModel:
    def __init__(self, folder: Path) -> None:
        loader = json.loads((folder / "heliostat-model.json").read_bytes())["loader"]
        self._predict = pkgutil.resolve_name(loader)(folder)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> list[str]:
        return self._predict(model_input.iloc[:, 0].tolist(), **(params or {}))


def _load_pyfunc(path: str) -> TextModel:
    """Load the model; MLflow calls this by name. The source is unpacked, since code may open files beside it."""
    source = Path(tempfile.mkdtemp(prefix="model-source-"))
    atexit.register(shutil.rmtree, source, ignore_errors=True)
    shutil.unpack_archive(Path(path, "code", SOURCE), source)
    roots = json.loads((source / "_snapshot.json").read_bytes())["roots"]
    sys.path[:0] = [str(source / root) for root in ("_heliostat", *roots)]
    return TextModel(Path(path))
