"""A transformers model as the client sees it: named, priced, and loaded only when a reply is missing."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from heliostat_algorithms.common.llm import actors
from heliostat_algorithms.common.llm.cache import Cache
from heliostat_algorithms.common.llm.calls import Prices, Reply, Request, digest
from heliostat_algorithms.common.llm.config import ClientConfig, portable
from heliostat_base.errors import UsageError


class LocalModel:
    """A local model. It runs in shared Ray actors, unless this process has a GPU or no Ray connection."""

    attempts = 1
    reasoning_tokens = 0
    repeats_failures = True

    def __init__(self, name: str, source: str, config: ClientConfig, cache: Cache, *, device: str, among: int) -> None:
        self._source, self._config, self._device = portable(source), config, device
        self._is_shared = device == "cpu" and actors.is_connected()
        self._gpus = actors.gpu_share(config, among) if self._is_shared else float(device != "cpu")
        usual_dtype = "bfloat16" if self._gpus else "float32"
        self._dtype = usual_dtype if config.dtype == "auto" else config.dtype
        self.name, self.identity = name, digest(_fingerprint(self._source), self._dtype)
        self.batch_size, self.concurrency = config.batch_size, config.replicas if self._is_shared else 1
        self.prices = self._measured_prices(cache)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return self._engine.answer(requests)

    @cached_property
    def _engine(self) -> Any:
        if self._is_shared:
            return actors.SharedEngine(self.identity, self._source, self._dtype, self._gpus, self._config.replicas)
        from heliostat_algorithms.common.llm.engine import Engine

        return Engine(self._source, self._dtype, self._device)

    def _measured_prices(self, cache: Cache) -> Prices:
        """Price tokens as the hourly cost over the measured speed, which is cached so that costs repeat."""
        key = digest("speed", self.identity, bool(self._gpus), self.batch_size)
        with cache.locked([key]):
            if (seconds := cache.read(key)) is None:
                seconds = self._engine.seconds_per_token(self.batch_size)
                cache.write(key, seconds)
        per_second = self._config.dollars_per_hour / 3600
        return Prices(1e6 * per_second * seconds["input"], 1e6 * per_second * seconds["output"])


def _fingerprint(source: str) -> str:
    """Return a digest of a folder's content, or a hub model's commit."""
    if Path(source).is_dir():
        files = sorted(path for path in Path(source).iterdir() if path.is_file() and not path.name.startswith("."))
        return digest([(path.name, _sha256(path)) for path in files])
    from huggingface_hub import hf_hub_download

    name, _, revision = source.partition("@")
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision or None)).parent.name
    except Exception as error:  # failures to connect share no base class
        raise UsageError(f"{source} is neither a folder nor a model on the hub ({type(error).__name__}).") from None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
