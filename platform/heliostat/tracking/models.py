"""Artifact folders that a job declared with `trial.log_model`, as MLflow pyfunc models that carry their own code."""

import importlib.metadata
import io
import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import mlflow
from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from heliostat.sources.snapshot import PLATFORM_FOLDER, PLATFORM_PACKAGES, PLATFORM_ROOT
from heliostat.spec.redaction import mask_uris
from heliostat.storage.records import Code
from heliostat.tracking import model_loader

_PARAM_TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}
_LOADER = "heliostat_model_loader"


def write_model_files(declaration: Path, target: Path, run_id: str, code: Code, snapshot: bytes) -> None:
    """Write to `target` the files that make a declared folder an MLflow model. `snapshot` is the trial's, zipped."""
    params = json.loads(declaration.read_bytes())["params"]
    specs = [ParamSpec(name, _PARAM_TYPES[type(default)], default) for name, default in params.items()]
    texts = Schema([ColSpec("string")])
    model = Model(run_id=run_id, signature=ModelSignature(texts, texts, ParamSchema(specs)))
    pyfunc.add_to_model(model, loader_module=_LOADER, code="code", python_env="python_env.yaml")
    (target / "code").mkdir(parents=True, exist_ok=True)
    model.save(target / "MLmodel")
    shutil.copyfile(model_loader.__file__, target / "code" / f"{_LOADER}.py")
    (target / "code" / model_loader.SOURCE).write_bytes(_with_platform(snapshot))
    (target / "requirements.txt").write_text("".join(f"{each}\n" for each in requirements(code)))
    environment = {"python": code.libraries["python"], "build_dependencies": ["pip"]}
    (target / "python_env.yaml").write_text(json.dumps(environment | {"dependencies": ["-r requirements.txt"]}))


def _with_platform(snapshot: bytes) -> bytes:
    """Add Heliostat to a zipped snapshot, since a loader may sit in the job's own file, which imports it."""
    buffer = io.BytesIO(snapshot)
    with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(file for package in PLATFORM_PACKAGES for file in package.rglob("*.py")):
            archive.write(file, f"{PLATFORM_FOLDER}/{file.relative_to(PLATFORM_ROOT).as_posix()}")
    return buffer.getvalue()


def requirements(code: Code) -> list[str]:
    """Return a trial's libraries as pip requirements. One that was installed from a URL keeps that URL."""
    versions = {"mlflow": mlflow.__version__}
    versions |= {name: importlib.metadata.version(name) for name in ("pydantic", "wrapt")}  # for `import heliostat`
    for module, version in code.libraries.items():
        if version[0].isdigit():
            versions[module] = version
        elif not version.startswith("source "):  # the distributions behind it, as in `scikit-learn 1.6.0`
            versions |= dict(each.split(" ") for each in version.split(", "))
    return [_requirement(name, version) for name, version in versions.items() if name not in ("python", "heliostat")]


def _requirement(name: str, version: str) -> str:
    origin = None
    with suppress(importlib.metadata.PackageNotFoundError):
        origin = json.loads(importlib.metadata.distribution(name).read_text("direct_url.json") or "null")
    if origin is None:
        return f"{name}=={version.partition('+')[0]}"
    repository = origin.get("vcs_info")
    url = f"{repository['vcs']}+{origin['url']}@{repository['commit_id']}" if repository else origin["url"]
    return f"{name} @ {mask_uris(url)}"


def _load_pyfunc(path: str) -> model_loader.TextModel:
    """Load a model that was logged in format version 1, which names this function and carries no code."""
    return model_loader.TextModel(Path(path))
