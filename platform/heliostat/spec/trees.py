"""Nested JSON-like data: dotted names, short labels and digests."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

_TYPED_KEY = "!key "  # in stored JSON, followed by the key's own JSON


def is_within(name: str, whole: str, separator: str = ".") -> bool:
    """Whether `name` is `whole` or a part of it, as `optimizer.lr` is of `optimizer`. For paths, pass "/"."""
    return f"{name}{separator}".startswith(f"{whole}{separator}")


def flatten(tree: Mapping[str, Any], prefix: str = "", *, keep_key_types: bool = False) -> dict[str, Any]:
    """Return nested values by dotted name. `keep_key_types` leaves a mapping whole if a key is not text."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and value and (not keep_key_types or all(isinstance(key, str) for key in value)):
            flat.update(flatten(value, f"{prefix}{name}.", keep_key_types=keep_key_types))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def map_leaves(tree: Any, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """A copy of `tree` with `change(dotted path, leaf)` for each leaf. List items are numbered."""
    prefix = f"{path}." if path else ""
    if isinstance(tree, Mapping):
        return {name: map_leaves(value, change, f"{prefix}{name}") for name, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_leaves(value, change, f"{prefix}{index}") for index, value in enumerate(tree)]
    return change(path, tree)


def leaves(tree: Any) -> dict[str, Any]:
    """Like `flatten`, but into lists too."""
    found: dict[str, Any] = {}
    map_leaves(tree, found.__setitem__)
    return found


def replace_leaves(tree: Any, replacements: Mapping[str, Any]) -> Any:
    return map_leaves(tree, replacements.get)


def map_keys(tree: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of `tree` with `change(key)` for each key of its mappings."""
    if isinstance(tree, Mapping):
        return {change(key): map_keys(value, change) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_keys(value, change) for value in tree]
    return tree


def has_typed_keys(tree: Any) -> bool:
    """Whether any key is not text, which is all that JSON allows."""
    if isinstance(tree, Mapping):
        return any(not isinstance(key, str) or has_typed_keys(value) for key, value in tree.items())
    return isinstance(tree, list | tuple) and any(map(has_typed_keys, tree))


def plain_data(tree: Any) -> Any:
    """`tree` in JSON's types, except that a key may also be a number, a bool, None or a tuple of such."""

    def from_array(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)  # which raises its usual error

    def plain(value: Any) -> Any:
        return to_jsonable_python(value, inf_nan_mode="constants", fallback=from_array)

    return map_leaves(map_keys(tree, lambda key: _hashable(plain(key))), lambda _, leaf: plain(leaf))


def encode_keys(tree: Any) -> Any:
    """`tree` with only text for keys, so that JSON can carry it to `decode_keys`."""

    def encode(key: Any) -> str:
        return key if isinstance(key, str) and not key.startswith(_TYPED_KEY) else _TYPED_KEY + json.dumps(key)

    return map_keys(tree, encode)


def decode_keys(tree: Any) -> Any:
    def decode(key: str) -> Any:
        return _hashable(json.loads(key.removeprefix(_TYPED_KEY))) if key.startswith(_TYPED_KEY) else key

    return map_keys(tree, decode)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def as_text(value: Any) -> str:
    """`value` as it would be typed after `key=`."""
    return value if isinstance(value, str) else _inline(value)


def _inline(value: Any) -> str:
    if not has_typed_keys(value):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if isinstance(value, Mapping):  # YAML wants a space after a key without quotes
        return "{" + ",".join(f"{_inline(key)}: {_inline(each)}" for key, each in value.items()) + "}"
    return f"[{','.join(map(_inline, value))}]"


def label(values: Mapping[str, Any]) -> str:
    """Spell values as `lr=0.01 seed=2`."""
    return " ".join(
        f"{name}={f'{value:.6g}' if isinstance(value, float) else as_text(value)}" for name, value in values.items()
    )


def is_spelt(value: Any, text: str) -> bool:
    """Whether `text` names `value`: as it would be typed, or as a label or a table rounds it."""
    if type(value) not in (int, float):
        return as_text(value) == text or (
            not isinstance(value, str) and as_text(value) == text.lower().replace(" ", "")
        )
    try:
        return float(text) in (value, *(float(f"{value:.{digits}g}") for digits in (5, 6) if type(value) is float))
    except ValueError:
        return False


def counted(number: int, noun: str) -> str:
    """Return `1 trial` or `2,000 trials`."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def to_json(tree: Any) -> str:
    """Standard JSON, in which a number that is not finite is null and every key is text."""
    finite = map_leaves(tree, lambda _, leaf: None if isinstance(leaf, float) and not math.isfinite(leaf) else leaf)
    return json.dumps(map_keys(finite, as_text), indent=2)


def digest(tree: Any) -> str:
    return hashlib.sha256(json.dumps(encode_keys(tree), sort_keys=True).encode()).hexdigest()
