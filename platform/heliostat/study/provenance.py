"""What code a study runs, beyond its snapshot: the libraries' versions, and the commit."""

import hashlib
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from heliostat.data.settings import split_settings
from heliostat.sources.ignoring import git
from heliostat.sources.selection import Mentions, imported_names
from heliostat.sources.snapshot import Snapshot, project_root, python_sources
from heliostat.spec.jobs import JobSpec
from heliostat.spec.redaction import Scrubber
from heliostat.spec.space import Space
from heliostat.spec.trees import digest, leaves
from heliostat.storage.records import Code

_NAMED_CODE = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w.]*")
_MAIN_LIBRARIES = ("heliostat", "ray", "numpy", "scipy", "torch", "transformers", "peft", "deepspeed", "gymnasium")


def mentions_of(
    space: Space, configs: Sequence[dict[str, Any]], inputs: Mapping[str, Iterable[str]], secrets: Iterable[str]
) -> Mentions:
    """Collect what the configs name. `inputs` has the sources of each declared input, by its dotted name."""
    trees = (*configs, {key: each.arguments for key, each in space.sampled.items()})
    values = {(path, leaf) for tree in trees for path, leaf in leaves(tree).items() if isinstance(leaf, str)}
    return Mentions(
        modules={named[1] for _, value in values if (named := _NAMED_CODE.fullmatch(value))},
        texts={value for path, value in values if path not in inputs},
        inputs={
            split_settings(each)[0] for sources in inputs.values() for each in sources if each and "://" not in each
        },
        secrets=Scrubber(secrets).secrets,
    )


def describe_code(job: JobSpec, snapshot: Snapshot, modules: Iterable[str]) -> Code:
    root = project_root(job.script)
    commit = git(root, "rev-parse", "HEAD")
    return Code(
        snapshot=snapshot.id,
        script=snapshot.script,
        attribute=job.name,
        libraries=library_versions(snapshot, modules),
        origin=str(job.script),
        git_commit=commit,
        git_dirty=bool(commit and git(root, "status", "--porcelain")),
    )


def library_versions(snapshot: Snapshot, named_modules: Iterable[str] = ()) -> dict[str, str]:
    """Return the version of each library that the snapshot's code imports.

    A module from outside `site-packages`, such as an editable install, changes without a new version,
    so its source is digested.
    """
    own = {PurePosixPath(part).stem for name in snapshot.files for part in name.split("/")}
    imported = imported_names(python_sources(snapshot.files)) | {each.partition(".")[0] for each in named_modules}
    imported.discard("heliostat_base")  # it comes with the platform
    versions = {"python": sys.version.split()[0]}
    for name in sorted({*_MAIN_LIBRARIES, *(imported - own - sys.stdlib_module_names)}):
        found = importlib.util.find_spec(name) if name not in ("heliostat", "__main__") else None
        own_file = [str(found.origin)] if found and found.has_location else []
        places = list(found.submodule_search_locations or own_file) if found else []
        outside = [Path(each) for each in places if not {"site-packages", "dist-packages"} & set(Path(each).parts)]
        # An editable namespace package also lists a placeholder, which is no file.
        sources = sorted(file for each in outside for file in (*each.rglob("*.py"), each) if file.is_file())
        if sources:
            versions[name] = "source " + digest([hashlib.sha256(each.read_bytes()).hexdigest() for each in sources])
        elif version := _installed_version(name, is_importable=bool(places)):
            versions[name] = version
    return versions


def _installed_version(module: str, is_importable: bool) -> str | None:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(module)
    # Only now, since it takes a second: `sklearn` comes from scikit-learn.
    distributions = _distributions().get(module, []) if is_importable else []
    return ", ".join(f"{each} {importlib.metadata.version(each)}" for each in sorted(set(distributions))) or None


_distributions = cache(importlib.metadata.packages_distributions)
