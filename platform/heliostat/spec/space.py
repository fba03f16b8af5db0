"""Search spaces: the spelling shared by the command line, YAML and presets, and the configs it stands for."""

import itertools
import json
import math
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from heliostat.spec.config import (
    find_field,
    holds_secret,
    takes_mapping,
    takes_nested_config,
    takes_none,
    takes_only_text,
    takes_text,
)
from heliostat.spec.parsing import Quoted, Unquoted, Unreadable, comma_in_number, parse_file, parse_value
from heliostat.spec.redaction import MASK, mask_uris
from heliostat.spec.trees import as_text, digest, is_within, plain_data
from heliostat_base.errors import UsageError

MAX_CONFIG_BYTES = 1 << 20
_RANGES = ("uniform", "loguniform", "randint")
_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d_.]*([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Grid:
    options: list[Any]

    def __str__(self) -> str:
        return ",".join(map(as_text, self.options))


@dataclass(frozen=True)
class Domain:
    """A sampled field. `arguments` are a range's two bounds, or the options of a choice."""

    kind: str
    arguments: list[Any]

    def __str__(self) -> str:
        return ":".join([self.kind, *map(as_text, self.arguments)])

    def sample(self, rng: random.Random) -> Any:
        if self.kind == "choice":
            return rng.choice(self.arguments)
        low, high = self.arguments
        if self.kind == "randint":
            return rng.randrange(low, high)
        if self.kind == "uniform":
            return rng.uniform(low, high)
        return min(max(math.exp(rng.uniform(math.log(low), math.log(high))), low), high)


@dataclass(frozen=True)
class Space:
    """What a launch sets, by dotted key: single values, grids and sampled domains."""

    fixed: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Grid] = field(default_factory=dict)
    sampled: dict[str, Domain] = field(default_factory=dict)

    @classmethod
    def parse(cls, model: type[BaseModel], layers: Iterable[Mapping[str, Any]]) -> "Space":
        """Merge layers of settings, the later winning."""
        merged: dict[str, Any] = {}
        for layer in layers:
            for key, value in _entries(model, layer):
                merged = {name: old for name, old in merged.items() if not is_within(name, key)}
                merged[key] = value
        return cls(
            {key: value for key, value in merged.items() if not isinstance(value, Grid | Domain)},
            {key: value for key, value in merged.items() if isinstance(value, Grid)},
            {key: value for key, value in merged.items() if isinstance(value, Domain)},
        )

    @classmethod
    def from_json(cls, fixed: dict[str, Any], grid: Mapping[str, list], sampled: Mapping[str, Sequence]) -> "Space":
        grids = {key: Grid(options) for key, options in grid.items()}
        return cls(fixed, grids, {key: Domain(*domain) for key, domain in sampled.items()})

    @property
    def swept(self) -> dict[str, str]:
        return {key: str(dimension) for key, dimension in (*self.grid.items(), *self.sampled.items())}

    @property
    def grid_size(self) -> int:
        return math.prod(len(grid.options) for grid in self.grid.values())

    def grid_values(self) -> Iterator[dict[str, Any]]:
        for options in itertools.product(*(grid.options for grid in self.grid.values())):
            yield dict(zip(self.grid, options, strict=True))

    def random_values(self, samples: int) -> Iterator[dict[str, Any]]:
        """Yield `samples` random draws, each combined with every combination of the grid."""
        for index in range(samples):
            # A stream per field and sample: more samples or another field leave earlier draws as they were.
            drawn = {key: domain.sample(random.Random(f"{key}/{index}")) for key, domain in self.sampled.items()}
            for values in self.grid_values():
                yield {**values, **drawn}


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the config file {path}: {error.strerror}.") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise UsageError(f"The config file {path} is larger than the limit of 1 MiB.")
    try:
        settings = parse_file(content, f"The config file {path}")
    except Unreadable as error:
        hint = " It holds a no-break space, as text copied from a page may." if "\xa0".encode() in content else ""
        raise UsageError(f"The config file {path} is not valid YAML: {error}.{hint}") from None
    if settings is not None and not isinstance(settings, dict):
        raise UsageError(f"The config file {path} must hold `key: value` lines, with a space after the colon.")
    return settings or {}


def _entries(
    model: type[BaseModel], layer: Mapping[str, Any], prefix: str = "", in_mapping: bool = False
) -> Iterator[tuple[str, Any]]:
    """The settings of a layer by dotted key. `in_mapping` is true inside the value of a mapping field."""
    for name, given in layer.items():
        key = f"{prefix}{name}"
        declared = find_field(model, key)
        value: Any = given.get_secret_value() if isinstance(given, SecretStr) else given
        # YAML writers leave `a,b` bare, so inside a mapping no quotes are needed to keep it whole.
        is_verbatim = isinstance(value, Quoted) or (in_mapping and isinstance(value, Unquoted))
        if isinstance(value, str) and not (is_verbatim and takes_text(declared, value)):
            value = _parse_setting(key, value, declared)
        if _is_set_by_entry(value, declared):
            yield from _entries(model, value, f"{key}.", in_mapping or not takes_nested_config(declared))
        else:
            yield key, value if isinstance(value, Grid | Domain) else plain_data(value)


def _is_set_by_entry(value: Any, declared: FieldInfo) -> bool:
    """Whether a mapping is laid over its default entry by entry. Dotted names must be able to spell its keys."""
    if not (isinstance(value, Mapping) and value and all(isinstance(key, str) for key in value)):
        return False
    return takes_nested_config(declared) or (takes_mapping(declared) and not any("." in key for key in value))


def _parse_setting(key: str, text: str, declared: FieldInfo) -> Any:
    is_bracketed = text.startswith(("[", "{"))
    if holds_secret(key, declared):  # never a sweep, but perhaps a list of keys
        return _parse_value(key, text, declared) if is_bracketed and not takes_only_text(declared) else text
    kind, _, rest = text.partition(":")
    kind = kind.strip().lower()
    if rest and kind in _RANGES:
        return _parse_range(key, kind, rest)
    if rest and kind == "choice":
        options = _split(rest, ":")
        for option in options:
            _refuse_comma_in_number(key, _split(option, ","), declared)
        return Domain(kind, _parse_options(key, options, declared))
    parts = _split(text, ",")
    if len(parts) == 1 or (", " in text and takes_only_text(declared)):
        return _parse_value(key, text, declared)
    lists_values = is_bracketed or text.startswith('"') or any(map(_NUMBER.fullmatch, parts))
    if ", " in text and takes_text(declared, text) and not lists_values:
        return text
    _refuse_comma_in_number(key, parts, declared)
    return Grid(_parse_options(key, parts, declared))


def _refuse_comma_in_number(key: str, parts: list[str], declared: FieldInfo) -> None:
    if not takes_only_text(declared) and (complaint := comma_in_number(parts)):
        raise UsageError(f"The value of {key}: {complaint}")


def _parse_options(key: str, parts: list[str], declared: FieldInfo) -> list[Any]:
    if not all(part.strip() for part in parts):
        raise UsageError(f"{key} lists an empty value. Remove the stray separator, or quote the text.")
    if any(MASK in mask_uris(part) and MASK not in part for part in parts):
        raise UsageError(f"{key} sweeps over URIs that hold a password. Put it in the environment instead.")
    options = [plain_data(_parse_value(key, part.strip(), declared)) for part in parts]
    return list({digest(option): option for option in options}.values())


def _parse_range(key: str, kind: str, bounds: str) -> Domain:
    try:
        low, high = map(int if kind == "randint" else float, bounds.split(":"))
    except ValueError:
        numbers = "whole numbers" if kind == "randint" else "numbers"
        hint = " Write a number without a comma." if "," in bounds else ""
        raise UsageError(f"{key}={kind}:{bounds} needs two {numbers}, as in {kind}:1:10.{hint}") from None
    if not -math.inf < low < high < math.inf:
        raise UsageError(f"{key}={kind}:{bounds} needs finite bounds, the lower one first.")
    if kind == "loguniform" and low <= 0:
        raise UsageError(f"{key}={kind}:{bounds} needs positive bounds.")
    return Domain(kind, [low, high])


def _parse_value(key: str, text: str, declared: FieldInfo) -> Any:
    if takes_only_text(declared):
        if takes_none(declared) and text.lower() in ("null", "none"):
            return None
        if len(text) > 1 and text[0] == text[-1] == '"':
            try:
                return json.loads(text)
            except ValueError:
                return text
        return text
    if text == "None":
        return None
    if isinstance(text, Unquoted) and takes_text(declared, text):  # YAML has read it once, and found text
        return text
    try:
        return parse_value(text, f"The value of {key}")
    except Unreadable as error:
        raise UsageError(f"Cannot read the value of {key}: {error}.") from None


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets and double quotes."""
    parts, start, depth, quoted = [], 0, 0, False
    for position, character in enumerate(text):
        if character == '"' and text[position - 1 : position] != "\\":
            quoted = not quoted
        elif not quoted:
            depth += (character in "[{") - (character in "]}")
            if character == separator and depth == 0:
                parts.append(text[start:position])
                start = position + 1
    return [*parts, text[start:]]
