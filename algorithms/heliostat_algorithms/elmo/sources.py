"""The files of a data set by their roles, and the names under which a folder usually holds them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from heliostat_base.errors import UsageError

PHENOTYPES = "builtin:phenotypes"
PACKED = re.compile(r"\.(gz|bz2|zst)$")
_SETTING = re.compile(r"#[^#]*")
_SPLITS = {"": {"trn", "train"}, "validation_": {"val", "valid", "validation", "dev"}, "test_": {"tst", "test"}}
_LABEL_NAMES = re.compile(r"(lbl|lbl_x|y|labels|label_names|output-items)\.(jsonl?|txt|csv|tsv|parquet)|.*\.xml")


@dataclass(frozen=True)
class Sources:
    data: str
    labels: str | None = None
    label_names: str | None = None
    validation_data: str | None = None
    validation_labels: str | None = None
    test_data: str | None = None
    test_labels: str | None = None
    test_filter: str | None = None

    def in_folder(self, file_names: Iterable[str], settings: str) -> "Sources":
        """If `data` is a folder with a training split, its files fill the roles that were left open.

        `settings` is the end of `data`, as in `#encoding=latin-1`. Each file gets those that apply to it.
        """
        found = defaultdict(list)
        for name in file_names:
            if (role := _role(name)) and (role == "data" or getattr(self, role) is None):
                found[role].append(name)
        if "data" not in found or found.keys() == {"data"}:
            return self
        for role, names in found.items():
            if len(names) > 1:
                raise UsageError(
                    f"In {self.data}, both {names[0]} and {names[1]} could be `{role}`. "
                    "Name the files one by one, or by globs: data=... test_data=..."
                )
        # Labels and a filter belong to the rows beside them, not to rows from elsewhere.
        given = tuple(split for split in ("validation_", "test_") if getattr(self, f"{split}data"))
        chosen = {role: names[0] for role, names in found.items() if not role.startswith(given)}
        location = self.data.removesuffix(settings)
        refuse_unused(settings, chosen.values(), location)
        folder, mark, options = location.partition("?") if "://" in location else (location, "", "")
        paths = {
            role: f"{folder.rstrip('/')}/{name}{mark}{options}{''.join(_applying(settings, name))}"
            for role, name in chosen.items()
        }
        return replace(self, **paths)


def refuse_unused(settings: str, file_names: Iterable[str], location: str) -> None:
    used = {setting for name in file_names for setting in _applying(settings, name)}
    if unused := [setting for setting in _SETTING.findall(settings) if setting not in used]:
        raise UsageError(
            f"{unused[0]} does not apply to {location}. Only .csv and .tsv files take every setting, "
            "and other text takes #encoding=."
        )


def _applying(settings: str, file_name: str) -> list[str]:
    name = PACKED.sub("", file_name.lower())
    if name.endswith((".npy", ".npz", ".parquet", ".pq")):
        return []
    is_csv = name.endswith((".csv", ".tsv"))
    return [setting for setting in _SETTING.findall(settings) if is_csv or setting.startswith("#encoding=")]


def _role(file_name: str) -> str | None:
    name = PACKED.sub("", file_name.lower())
    words = set(re.split(r"[^a-z]+", name))
    splits = [split for split, spellings in _SPLITS.items() if words & spellings]
    if len(splits) != 1:
        return "label_names" if _LABEL_NAMES.fullmatch(name) else None
    if "filter" in words:
        return "test_filter" if splits == ["test_"] else None
    return splits[0] + ("labels" if words & {"y", "label", "labels"} else "data")
