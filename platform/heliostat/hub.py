"""Models on the Hugging Face hub: pinned to a commit, checked for access, downloaded once a node."""

import re
import sys
from pathlib import Path

from heliostat_base.errors import UsageError

HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>[\w./-]+))?")
# No pickled weights, and none of the copies for other frameworks that many repositories hold.
_WANTED = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_UNWANTED = ["original/*", "onnx/*", "openvino/*", "coreml/*", "consolidated*"]
_NEEDS_TOKEN = "If it is gated or private, accept its terms and set HF_TOKEN in the environment of every node."


def _repo(name: str) -> str:
    return name.partition("@")[0]


def pin_commit(name: str) -> str:
    """Return the commit of `owner/name[@revision]`, from the hub or, when offline, from the cache."""
    from huggingface_hub import HfApi, errors, try_to_load_from_cache

    repo, _, revision = name.partition("@")
    if re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    try:
        return str(HfApi().model_info(repo, revision=revision or None, timeout=10).sha)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise UsageError(f"{name} is neither a folder nor a model that the hub shows. {_NEEDS_TOKEN}") from None
    except Exception as error:  # failures to connect share no base class
        cached = try_to_load_from_cache(repo, "config.json", revision=revision or None)
        if isinstance(cached, str):
            return Path(cached).parent.name
        raise UsageError(
            f"{name} is not a folder or a downloaded model, and the hub did not supply it ({type(error).__name__})."
        ) from None


def download(name: str, commit: str, *, config_only: bool = False) -> Path:
    """Download the model into this node's cache, once for all concurrent callers, and return its folder."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    try:
        if config_only:
            return Path(hf_hub_download(_repo(name), "config.json", revision=commit)).parent
        return Path(snapshot_download(_repo(name), revision=commit, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
    except Exception as error:  # failures of the network, the transfer and the disk share no base class
        reason = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        is_refused = isinstance(error, errors.HfHubHTTPError | errors.LocalEntryNotFoundError)
        advice = _NEEDS_TOKEN if is_refused else "Check the network and the disk, and run the command again."
        raise UsageError(f"Cannot download {name} ({reason}). {advice}") from None


def fetch(name: str) -> Path:
    """Download a model ahead of a run that will have no network."""
    return download(name, name.partition("@")[2] or "main")  # by its branch, which the cache then knows offline


if __name__ == "__main__":  # python -m heliostat.hub NAME
    try:
        fetch(sys.argv[1])
    except UsageError as problem:
        sys.exit(str(problem))
