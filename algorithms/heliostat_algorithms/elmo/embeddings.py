"""A frozen encoder's features, kept on disk so that the trials of a sweep compute them once."""

import hashlib
import json
import uuid
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from heliostat_algorithms.common.training import Workers
from heliostat_algorithms.elmo.encoder import Encoder


def embed_once(encoder: Encoder, texts: np.ndarray, workers: Workers, cache: Path | None) -> np.ndarray:
    if cache is None:
        return encoder.embed(texts, workers).numpy()
    file = cache / f"{_fingerprint(encoder, texts)}.npy"
    # Embedding is collective, so either all workers read the file or none does.
    if workers.total(int(file.exists()), encoder.transformer.device) == workers.count:
        return np.load(file)
    features = encoder.embed(texts, workers).numpy()
    if not file.exists():
        cache.mkdir(parents=True, exist_ok=True)
        np.save(partial := cache / f".{uuid.uuid4().hex}.npy", features)
        partial.replace(file)
    return features


def _fingerprint(encoder: Encoder, texts: np.ndarray) -> str:
    """Of all that the features depend on: the code, the model, its weights and the tokens."""
    transformer = encoder.transformer
    settings = {name: value for name, value in transformer.config.to_dict().items() if not name.startswith("_")}
    surroundings = [version("torch"), version("transformers"), transformer.device.type, settings]
    digest = hashlib.sha256(json.dumps(surroundings, sort_keys=True, default=str).encode())
    for module in "encoder.py", "linears.py":
        digest.update(Path(__file__).with_name(module).read_bytes())
    for weights in transformer.parameters():
        if weights.requires_grad:  # the unused pooler may be random
            digest.update(weights.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    for start in range(0, len(texts), 1024):
        digest.update(json.dumps(encoder.tokenize(texts[start : start + 1024])).encode())
    return digest.hexdigest()
