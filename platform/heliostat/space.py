"""Search spaces: the spelling shared by the command line, YAML and presets, and the points it stands for."""

import itertools
import json
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML, YAMLError

from heliostat.config import find_field, holds_secret, takes_none, takes_only_text
from heliostat.errors import UsageError
from heliostat.redaction import MASK, mask_uris
from heliostat.trees import as_text, digest, plain_data

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 200_000
_RANGES = ("uniform", "loguniform", "randint")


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
                merged = {name: old for name, old in merged.items() if not f"{name}.".startswith(f"{key}.")}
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

    def grid_points(self) -> Iterator[dict[str, Any]]:
        for options in itertools.product(*(grid.options for grid in self.grid.values())):
            yield dict(zip(self.grid, options, strict=True))

    def random_points(self, samples: int) -> Iterator[dict[str, Any]]:
        """Each sample crossed with the whole grid."""
        for index in range(samples):
            # A stream per field and sample: more samples or another field leave earlier draws as they were.
            drawn = {key: domain.sample(random.Random(f"{key}/{index}")) for key, domain in self.sampled.items()}
            for point in self.grid_points():
                yield {**point, **drawn}


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        settings = YAML(typ="safe").load(path) if (size := path.stat().st_size) <= MAX_CONFIG_BYTES else None
    except OSError as error:
        raise UsageError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except (YAMLError, RecursionError, ValueError) as error:
        hint = " It holds a no-break space, as text copied from a page may." * ("\xa0".encode() in path.read_bytes())
        raise UsageError(f"The config file {path} is not valid YAML: {_yaml_problem(error)}.{hint}") from None
    if size > MAX_CONFIG_BYTES:
        raise UsageError(f"The config file {path} is larger than the limit of 1 MiB.")
    if settings is not None and not isinstance(settings, dict):
        raise UsageError(f"The config file {path} must hold `key: value` lines, with a space after the colon.")
    _limit_size(settings, f"The config file {path}")
    return settings or {}


def _yaml_problem(error: Exception) -> str:
    # The error's own text quotes the line, which may hold a secret.
    problem = str(getattr(error, "problem", None) or getattr(error, "reason", error))
    mark = getattr(error, "problem_mark", None)
    return problem.split(" with value ")[0] + (f" on line {mark.line + 1}" if mark else "")


def _limit_size(tree: Any, what: str) -> None:
    """YAML aliases let a small text stand for a huge or endless tree."""
    pending = [tree]
    for _ in range(MAX_CONFIG_VALUES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node
        if len(pending) > MAX_CONFIG_VALUES:
            break
    raise UsageError(f"{what} expands to more than {MAX_CONFIG_VALUES:,} values.")


def _entries(model: type[BaseModel], layer: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, given in layer.items():
        key = f"{prefix}{name}"
        declared = find_field(model, key)
        given = given.get_secret_value() if isinstance(given, SecretStr) else given
        tree = given if isinstance(given, Mapping) and all(isinstance(each, str) for each in given) else {}
        # A mapping field whose own keys hold dots can only be set whole.
        if tree and (declared is None or not any("." in each for each in tree)):
            yield from _entries(model, tree, f"{key}.")
        elif isinstance(given, str) and holds_secret(key, declared):  # never a sweep, but perhaps a list of keys
            is_whole = given.startswith(("[", "{")) and not (declared and takes_only_text(declared))
            yield key, _parse_value(key, given, declared) if is_whole else given
        elif isinstance(given, str):
            parsed = _parse_setting(key, given, declared)
            # A mapping is laid over the default entry by entry, as it is in a file.
            yield from _entries(model, {name: parsed}, prefix) if isinstance(parsed, dict) else [(key, parsed)]
        else:
            yield key, given if isinstance(given, Grid | Domain) else plain_data(given)


def _parse_setting(key: str, text: str, declared: FieldInfo | None) -> Any:
    kind, _, rest = text.partition(":")
    kind = kind.strip().lower()
    if rest and kind in _RANGES:
        return _parse_range(key, kind, rest)
    if rest and kind == "choice":
        return Domain(kind, _parse_options(key, _split(rest, ":"), declared))
    is_prose = declared is not None and takes_only_text(declared) and ", " in text
    parts = [text] if is_prose else _split(text, ",")
    if len(parts) > 1:
        return Grid(_parse_options(key, parts, declared))
    return _parse_value(key, text, declared)


def _parse_options(key: str, parts: list[str], declared: FieldInfo | None) -> list[Any]:
    if not all(part.strip() for part in parts):
        raise UsageError(f"{key} lists an empty value. Remove the stray separator, or quote the text.")
    if any(MASK in mask_uris(part) and MASK not in part for part in parts):
        raise UsageError(f"{key} sweeps over URIs that hold a password. Put it in the environment instead.")
    options = [_parse_value(key, part.strip(), declared) for part in parts]
    return list({digest(option): option for option in options}.values())


def _parse_range(key: str, kind: str, bounds: str) -> Domain:
    try:
        low, high = map(int if kind == "randint" else float, bounds.split(":"))
    except ValueError:
        numbers = "whole numbers" if kind == "randint" else "numbers"
        raise UsageError(f"{key}={kind}:{bounds} needs two {numbers}, as in {kind}:1:10.") from None
    if not -math.inf < low < high < math.inf:
        raise UsageError(f"{key}={kind}:{bounds} needs finite bounds, the lower one first.")
    if kind == "loguniform" and low <= 0:
        raise UsageError(f"{key}={kind}:{bounds} needs positive bounds.")
    return Domain(kind, [low, high])


def _parse_value(key: str, text: str, declared: FieldInfo | None) -> Any:
    if declared is not None and takes_only_text(declared):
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
    try:
        value = YAML(typ="safe").load(text)
    except (YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"Cannot read the value of {key}: {_yaml_problem(error)}.") from None
    _limit_size(value, f"The value of {key}")
    return plain_data(value)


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
