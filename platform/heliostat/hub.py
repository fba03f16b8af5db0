"""Models on the Hugging Face hub: pinned to a commit, checked for access, downloaded once a node."""

import re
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
    """The commit that `owner/name[@revision]` stands for: by the hub, or by the cache when offline."""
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
    """The model's folder in this node's cache. The hub client's file locks make concurrent callers share it."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    try:
        if config_only:
            return Path(hf_hub_download(_repo(name), "config.json", revision=commit)).parent
        return Path(snapshot_download(_repo(name), revision=commit, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise UsageError(f"Cannot download {name} ({type(error).__name__}). {_NEEDS_TOKEN}") from None


def fetch(name: str) -> Path:
    """Download a model ahead of a run that will have no network."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
