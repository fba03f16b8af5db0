"""Describe the parsers of argparse, click, Typer and Hydra as options. This runs in the script's own process."""

import argparse
import enum
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from heliostat.spec.programs import VALUE_TYPES, Option, ValueType
from heliostat.spec.trees import flatten, plain_data

_BY_CLICK_NAME: dict[str, ValueType] = {
    "integer": "int",
    "float": "float",
    "boolean": "bool",
    "text": "text",
    "path": "text",
}


def _name_of(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _longest(flags: Sequence[str]) -> str:
    return next((each for each in flags if each.startswith("--")), flags[0] if flags else "")


def _plain(value: Any) -> Any:
    with suppress(Exception):
        return plain_data(value.name if isinstance(value, enum.Enum) else value)
    return None


def _type_of(declared: Any, default: Any) -> ValueType:
    """Return the type that a parser's converter gives. Of an unknown converter, only the default tells."""
    if isinstance(declared, type) and issubclass(declared, PurePath):
        return "text"
    return VALUE_TYPES.get(declared) or ("bool" if type(default) is bool else "word")


def of_argparse(parser: Any, under: Sequence[str] = ()) -> list[Option]:
    options: list[Option] = []
    for action in parser._actions:
        kind = " ".join(each.__name__ for each in type(action).__mro__)  # tyro has its own copy of argparse
        if "_SubParsersAction" in kind:
            name = "command" + "_" * len(under) if action.dest == argparse.SUPPRESS else action.dest
            fields = {"choices": list(action.choices), "required": action.required, "under": list(under)}
            options.append(Option(name=name, type="text", form="subcommand", **fields))
            for word, subparser in action.choices.items():
                options += of_argparse(subparser, [*under, word])
        elif "_HelpAction" not in kind and "_VersionAction" not in kind:
            options += _of_action(action, kind, list(under))
    return _with_switches_joined(options)


def _of_action(action: Any, kind: str, under: list[str]) -> Iterator[Option]:
    flags, flag = list(action.option_strings), _longest(action.option_strings)
    default = None if action.default is argparse.SUPPRESS else _plain(action.default)
    name = action.dest.replace("-", "_")
    common: dict[str, Any] = {
        "required": action.required and bool(flags or action.nargs not in ("?", "*")),
        "under": under,
    }
    common |= {"default": default, "help": str(action.help or "").replace(argparse.SUPPRESS, "")}
    off_flag = _longest([each for each in flags[1:] if _name_of(each).rpartition(".")[2].startswith("no_")])
    if action.nargs == 0 and off_flag and action.const is None:  # with a constant, all its flags mean the same
        # To argparse's own pair of flags, any that starts with `--no-` means false.
        flag = "" if type(action) is argparse.BooleanOptionalAction and flag.startswith("--no-") else flag
        yield Option(name=name, type="bool", form="switch", flag=flag, off_flag=off_flag, **common)
    elif "_CountAction" in kind:
        yield Option(name=name, type="int", form="count", flag=flag, **common)
    elif action.nargs == 0:
        if isinstance(action.const, bool):
            yield Option(
                name=name, type="bool", form="switch", **{"flag" if action.const else "off_flag": flag}, **common
            )
        if _name_of(flag) != name or not isinstance(action.const, bool):
            yield Option(name=_name_of(flag), type="bool", form="switch", flag=flag, **common | {"default": False})
    else:
        is_list = action.nargs not in (None, "?", 1)
        form: Any = "repeated" if "_AppendAction" in kind else "list" if is_list else "value"
        value_type = _type_of(action.type or (type(default) if default is not None and not is_list else None), default)
        choices = [_plain(each) for each in action.choices or ()] if len(list(action.choices or ())) < 1000 else []
        is_plain = all(type(each) in (int, float, str) for each in action.choices or ())
        yield Option(
            name=name,
            type=value_type,
            form=form,
            flag=flag,
            false_text="" if action.type is bool or (value_type == "bool" and not action.type) else "False",
            aliases=list(map(_name_of, flags)),
            choices=choices if is_plain else [],
            **common,
        )


def _with_switches_joined(options: list[Option]) -> list[Option]:
    """Make one option of `--cuda` and `--no-cuda`. Of any others with one name, the first counts."""
    joined: dict[tuple[str, ...], Option] = {}
    for option in options:
        first = joined.setdefault((option.name, *option.under), option)
        if first.form == option.form == "switch":
            flags = {"flag": first.flag or option.flag, "off_flag": first.off_flag or option.off_flag}
            joined[option.name, *option.under] = first.model_copy(update=flags)
    return list(joined.values())


def typed_by_defaults(options: list[Option], declared: Any) -> list[Option]:
    """Give tyro's options the types of its dataclass, since its parser takes them all as text."""
    with suppress(Exception):
        hints = typing.get_type_hints(declared)
        facts = {
            name: {"type": _type_of(hint, None), "default": _plain(getattr(declared, name, None))}
            for name, hint in hints.items()
        }
        return [each.model_copy(update=facts.get(each.name, {})) for each in options]
    return options


def of_click(command: Any, under: Sequence[str] = ()) -> list[Option]:
    """Describe a command of click or of Typer, which has its own copy of click."""
    options = [_of_parameter(each, list(under)) for each in command.params if each.expose_value and each.name]
    if subcommands := getattr(command, "commands", None):
        fields = {"choices": list(subcommands), "required": not command.invoke_without_command, "under": list(under)}
        options.append(Option(name="command" + "_" * len(under), type="text", form="subcommand", **fields))
        for word, subcommand in subcommands.items():
            options += of_click(subcommand, [*under, word])
    return options


def _of_parameter(parameter: Any, under: list[str]) -> Option:
    flag = _longest(parameter.opts) if parameter.param_type_name == "option" else ""
    default = parameter.default if type(parameter.default) in (int, float, str, bool, list, tuple) else None
    common: dict[str, Any] = {"name": parameter.name, "flag": flag, "under": under, "default": _plain(default)}
    common |= {"help": getattr(parameter, "help", None) or "", "aliases": list(map(_name_of, parameter.opts))}
    common["required"] = parameter.required and default is None and not parameter.envvar
    if getattr(parameter, "count", False):
        return Option(type="int", form="count", **common)
    if getattr(parameter, "is_flag", False):
        flags = {"off_flag": _longest(parameter.secondary_opts)}
        if getattr(parameter, "flag_value", None) is False and not parameter.secondary_opts:
            flags = {"flag": "", "off_flag": flag}
        return Option(type="bool", form="switch", **common | flags)
    form: Any = "repeated" if parameter.multiple else "value" if parameter.nargs == 1 else "list"
    if typed := getattr(parameter, "type_descriptor", None):
        value_type = _type_of((typing.get_args(typed.annotation) or [typed.annotation])[0], None)
        choices = [getattr(each, "value", each) for each in typed.choices or ()]
    else:
        value_type = _BY_CLICK_NAME.get(parameter.type.name.removesuffix(" range"), "word")
        choices = list(getattr(parameter.type, "choices", ()))
    is_plain = all(type(each) in (int, float, str) for each in choices)
    return Option(type=value_type, form=form, choices=choices if is_plain else [], **common)


def of_hydra(hydra: Any, config_name: str | None, overrides: list[str], given: Mapping[str, list[str]]) -> list[Option]:
    """Describe a Hydra app's groups, and its values under each choice that the launch makes of a group."""
    from hydra.types import RunMode
    from omegaconf import OmegaConf

    def compose(choices: Mapping[str, str]) -> Any:
        return hydra.compose_config(config_name, [*overrides, *map("=".join, choices.items())], RunMode.RUN)

    def spelt(group: str, choice: str) -> str:
        try:
            compose(first | {group: choice})
        except Exception as error:
            if "+" + group in str(error):  # the defaults list lacks it
                return f"+{group}"
        return group

    groups = {name: hydra.config_loader.get_group_options(name) for name in hydra.list_all_config_groups()}
    chosen = {name: [each for each in given.get(name, ()) if each in choices] for name, choices in groups.items()}
    first: dict[str, str] = {}
    flags = {}
    for name in filter(chosen.get, chosen):
        flags[name] = spelt(name, chosen[name][0])
        first[flags[name]] = chosen[name][0]
    options = {
        name: Option(name=name, type="text", form="group", flag=flags.get(name, name), choices=[*choices, "null"])
        for name, choices in groups.items()
        if not name.startswith("hydra")
    }
    for variant in [{}, *({flags[name]: each} for name in flags for each in chosen[name][1:])]:
        tree: Any = OmegaConf.to_container(compose(first | variant), resolve=False)
        tree.pop("hydra", None)
        options = {name: _of_value(name, value) for name, value in flatten(tree).items()} | options
    return list(options.values())


def _of_value(name: str, value: Any) -> Option:
    is_open = value == "???" or (isinstance(value, str) and "${" in value)
    kind = "number" if type(value) in (int, float) else "any" if is_open else VALUE_TYPES.get(type(value), "any")
    return Option(name=name, type=kind, form="override", default=_plain(value))
