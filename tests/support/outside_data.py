"""Data sets and models that the project does not ship."""

import os
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def outside(path):
    file = Path(os.environ.get("HELIOSTAT_DATA", "/nonexistent"), path)
    if not file.exists():
        pytest.skip(f"needs {path} under HELIOSTAT_DATA")
    return str(file)


def needs_model(name):
    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"needs {name}, which `make install` downloads")
