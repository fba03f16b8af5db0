"""Fit any name or value into what MLflow accepts."""

import hashlib
import posixpath
import re
from functools import lru_cache

MAX_NAME = 250
MAX_PARAM = 6000
MAX_TAG = 5000


@lru_cache(maxsize=100_000)
def mlflow_name(name: str) -> str:
    """Return a name that MLflow accepts. One that has to be respelt gets a digest, so that no two collide."""
    is_clean_path = posixpath.normpath(name) == name and not name.startswith(("/", "..")) and name != "."
    if re.fullmatch(r"[/\w.\- :]+", name) and is_clean_path and len(name) <= MAX_NAME and name == name.strip():
        return name
    parts = re.sub(r"[^/\w.\- :]", "_", name.replace("@", "_at_")).split("/")
    readable = "/".join(stripped for part in parts if (stripped := part.strip(". ")))
    return f"{readable[: MAX_NAME - 9].rstrip('/') or '_'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def shortened(text: str, limit: int) -> str:
    """Cut text to `limit` characters and say so, which MLflow would not."""
    text = text.replace("\0", "\\0")  # PostgreSQL refuses the character
    notice = f"… [cut from {len(text):,} characters]"
    return text if len(text) <= limit else text[: limit - len(notice)] + notice
