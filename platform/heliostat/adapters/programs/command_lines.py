"""Spell a config as the arguments that a program expects."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from heliostat.spec.programs import OPTIONS, PLACEHOLDER, Option, Program
from heliostat.spec.trees import as_text

# W&B's macros that stand for one argument for each parameter, with what comes before and after its name.
_PAIRS = {
    "${args}": "--{}={}",
    "${args_no_boolean_flags}": "--{}={}",
    "${args_no_hyphens}": "{}={}",
    "${args_append_hydra}": "+{}={}",
    "${args_override_hydra}": "++{}={}",
}
MACROS = (*_PAIRS, "${args_no_equals}", "${args_json}", "${args_json_file}")
_LITERALS = {"true": "True", "false": "False", "null": "None"}
_ITEM = re.compile(r""" "[^"]*" | '[^']*' | [^][{}(),:\s][^][{}(),:]* """, re.VERBOSE)
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")


def with_own_values(values: Mapping[str, Any], seed: int, folder: Path) -> dict[str, Any]:
    """Fill in `{seed}` and `{dir}` where a value holds them, as in `output_dir={dir}`."""

    def filled(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return seed if value == "{seed}" else value.replace("{seed}", str(seed)).replace("{dir}", str(folder))

    return {name: filled(value) for name, value in values.items()}


def wandb_config(program: Program, values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for option in (each for each in program.options if each.path and each.name in values):
        node = tree
        for part in option.path[:-1]:
            node = node.setdefault(part, {})
        node[option.path[-1]] = values[option.name]
    return tree


def spell(program: Program, values: Mapping[str, Any], seed: int, folder: Path, scratch: Path) -> list[str]:
    known = {"seed": seed, "dir": str(folder), **values}
    words: list[str] = []
    for word in program.words:
        whole = PLACEHOLDER.fullmatch(word)
        if word == OPTIONS:
            seeded = {program.seed_option: seed} if program.seed_option else {}
            words += spell_options(program, seeded | dict(values))
        elif word in MACROS:
            empty = {each.name for each in program.options if not each.false_text and values.get(each.name) is False}
            words += _expand(word, wandb_config(program, values), empty, scratch)
        elif whole and isinstance(known.get(whole[1]), list):
            words += map(as_text, known[whole[1]])
        else:
            word = _VARIABLE.sub(lambda found: os.environ.get(found[1], found[1]), word)
            words.append(PLACEHOLDER.sub(lambda found: as_text(known.get(found[1], found[0])), word))
    return words


def spell_options(program: Program, values: Mapping[str, Any]) -> list[str]:
    given = [each for each in program.active_options(values) if each.name in values and not each.path]
    words: list[str] = []
    for depth in sorted({len(each.under) for each in given}):
        level = [each for each in given if len(each.under) == depth]
        bare = [each for each in level if not each.flag and not each.off_flag and each.form in ("value", "list")]
        flagged = [each for each in level if each not in bare]
        # A list takes all words up to the next flag, so no positional may follow one.
        flagged.sort(key=lambda each: {"list": 0, "subcommand": 2}.get(each.form, 1))
        positional = [word for each in bare for word in _words_of(each, values[each.name])]
        others = [word for each in flagged for word in _words_of(each, values[each.name])]
        looks_like_flag = any(word.startswith("-") for word in positional)
        words += [*others, "--", *positional] if looks_like_flag else [*positional, *others]
    return words


def _words_of(option: Option, value: Any) -> Iterator[str]:
    def text(item: Any) -> str:
        if option.takes_literals:
            return _as_literal(as_text(item))
        return option.false_text if item is False else str(item) if item is True else as_text(item)

    items = value if isinstance(value, list) else [value]
    if option.form == "override":
        yield f"{option.name}={_for_hydra(value)}"
    elif option.form == "group":
        yield f"{option.flag}={value}"
    elif option.form == "switch":
        yield from filter(None, [option.flag if value else option.off_flag])
    elif option.form == "count":
        yield from [option.flag] * value
    elif option.form == "list":
        yield from filter(None, [option.flag])
        yield from map(text, items)
    elif not option.flag:
        yield text(value)
    else:
        for item in items if option.form == "repeated" else [value]:
            yield from [f"{option.flag}={text(item)}"] if option.flag.startswith("--") else [option.flag, text(item)]


def _as_literal(text: str) -> str:
    """Spell the words for true, false and nothing as Python does, alone or as items."""
    if text.startswith(("[", "{", "(")):
        return _ITEM.sub(lambda item: _LITERALS.get(item[0].strip().lower(), item[0]), text)
    return _LITERALS.get(text.lower(), text)


def _for_hydra(value: Any) -> str:
    """Spell a value in Hydra's grammar, in which text without quotes may be a number, a list or a sweep."""
    if isinstance(value, str):
        return '"' + re.sub(r'(\\*)("|$)', lambda found: 2 * found[1] + (found[2] and '\\"'), value) + '"'
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_for_hydra(each)}" for name, each in value.items()) + "}"
    return as_text(value)


def _expand(macro: str, config: Mapping[str, Any], empty: set[str], scratch: Path) -> list[str]:
    """Expand one of W&B's macros as its agent does. As flags, the names in `empty` get no text for false."""
    if macro == "${args_json}":
        return [json.dumps(config)]
    if macro == "${args_json_file}":
        (scratch / "args.json").write_text(json.dumps(config))
        return [str(scratch / "args.json")]
    texts = {name: "" if name in empty else value for name, value in config.items()}
    if macro == "${args_no_equals}":
        return [word for name, value in texts.items() for word in (f"--{name}", str(value))]
    if macro == "${args_no_boolean_flags}":
        shown = {name: value for name, value in config.items() if value is not False}
        return [f"--{name}" if value is True else f"--{name}={value}" for name, value in shown.items()]
    return [_PAIRS[macro].format(name, value) for name, value in texts.items()]
