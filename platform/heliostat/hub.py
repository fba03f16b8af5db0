"""Models on the Hugging Face hub: pinned to a commit, checked for access, downloaded once a node."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from glob import escape
from pathlib import Path

from heliostat_base.errors import UsageError

__all__ = ["fetch"]

HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>[\w./-]+))?")
# No pickled weights, and none of the copies for other frameworks that many repositories hold.
_SETTINGS = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_UNWANTED = ["original/*", "onnx/*", "openvino/*", "coreml/*", "consolidated*"]
# What Transformers, Diffusers and PEFT load from a folder: one file, or else its shards.
_LOADED = re.compile(r"(model|diffusion_pytorch_model|adapter_model)(?P<shard>-\d+-of-\d+)?\.safetensors")
_TRAINERS_FOLDER = re.compile(r"checkpoint-\d+(/|$)|last-checkpoint(/|$)")
_NEEDS_TOKEN = "If it is gated or private, accept its terms and set HF_TOKEN in the environment of every node."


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


def needed_weights(files: Iterable[str]) -> list[str]:
    """Choose among a repository's files the weights that loading it reads.

    That leaves out other precisions, a pipeline's single-file copies and a trainer's checkpoints. A folder whose
    weights have no usual name keeps them all.
    """
    files = list(files)
    folders = defaultdict(list)
    for file in files:
        if file.endswith(".safetensors"):
            folders[file.rpartition("/")[0]].append(file)
    if "model_index.json" in files:  # a pipeline, whose parts are in folders
        folders.pop("", None)
    needed = []
    for folder, weights in folders.items():
        if "" in folders and _TRAINERS_FOLDER.match(folder):
            continue
        usual = {file: match for file in weights if (match := _LOADED.fullmatch(file.rpartition("/")[2]))}
        whole = {match[1] for match in usual.values() if not match["shard"]}
        needed += [file for file, match in usual.items() if not (match["shard"] and match[1] in whole)] or weights
    return needed


def download(name: str, commit: str, *, config_only: bool = False) -> Path:
    """Download the model into this node's cache, once for all concurrent callers, and return its folder."""
    from huggingface_hub import errors, get_cached_repo_tree, hf_hub_download, snapshot_download

    repo = name.partition("@")[0]
    try:
        if config_only:
            return Path(hf_hub_download(repo, "config.json", revision=commit)).parent
        folder = Path(snapshot_download(repo, revision=commit, allow_patterns=_SETTINGS, ignore_patterns=_UNWANTED))
        # That call stored the listing, unless it was offline. Then the folder has all that can be had.
        with suppress(errors.CachedRepoTreeNotFoundError):
            weights = needed_weights(file.path for file in get_cached_repo_tree(repo, revision=folder.name))
            if patterns := list(map(escape, weights)):
                snapshot_download(repo, revision=folder.name, allow_patterns=patterns, ignore_patterns=_UNWANTED)
        return folder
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
