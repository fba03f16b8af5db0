"""Outside data that a claim needs."""

import hashlib
import os
import shutil
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from heliostat.storage.home import DEFAULT_HOME, Home


class Unavailable(Exception):
    """A claim cannot run here. The message says what is missing and how to get it."""


@dataclass(frozen=True)
class Dataset:
    """A data set at `path` under `HELIOSTAT_DATA`. With a `url` and a `sha256` it is downloaded when absent."""

    path: str
    how: str = ""
    url: str | None = None
    sha256: str | None = None

    def __post_init__(self) -> None:
        if self.url and not self.sha256:
            raise ValueError(f"The data set {self.path} has a URL, so it needs a sha256 too.")

    def locate(self, home: Home) -> Path:
        given = os.environ.get("HELIOSTAT_DATA")
        path = Path(given or "", self.path).expanduser()
        if given and path.exists():
            return path
        advice = f"Put it at $HELIOSTAT_DATA/{self.path}. {self.how}".strip()
        if not self.url:
            raise Unavailable(f"The data set {self.path} is missing. {advice}")
        path = (home.root.local or Path(DEFAULT_HOME).expanduser()) / "data" / self.path
        if not path.exists():
            try:
                self._download(self.url, path)
            except OSError as error:
                raise Unavailable(f"Cannot download {self.url} ({error}). {advice}") from None
        return path

    def _download(self, url: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch, path.name)
            with urllib.request.urlopen(url, timeout=60) as response, partial.open("w+b") as file:
                shutil.copyfileobj(response, file)
                file.seek(0)
                if (found := hashlib.file_digest(file, "sha256").hexdigest()) != self.sha256:
                    raise OSError(f"its SHA-256 is {found}, and {self.sha256} was expected")
            partial.replace(path)
