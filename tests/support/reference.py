"""Write docs/reference/ from the code. `make reference` runs this, and a test compares its pages with those stored."""

import dataclasses
import importlib
import inspect
import io
import os
import re
from contextlib import redirect_stdout, suppress
from functools import cached_property
from pathlib import Path
from unittest import mock

from pydantic import BaseModel

from heliostat.cli.main import COMMANDS, _dispatch

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
NOTICE = "`make reference` writes this page from the code."
MODULES = ("", ".data", ".results", ".statistics", ".pareto", ".hub", ".claims", ".rllib", ".deepspeed")


def help_of(command):
    with mock.patch.dict(os.environ, COLUMNS="120"), redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        _dispatch([command, "--help"])
    return shown.getvalue().strip()


def commands_page():
    lines = ["# Commands and options", "", NOTICE, "", "| Command | Use it to |", "|---|---|"]
    lines += [f"| [`{name}`](#{name}) | {purpose} |" for name, (_, purpose) in COMMANDS.items()]
    for name in COMMANDS:
        is_like_run = (
            name == "submit" and help_of(name).partition("values:")[2] == help_of("run").partition("values:")[2]
        )
        body = "It takes the words of [`run`](#run)." if is_like_run else f"```\n{help_of(name)}\n```"
        lines += ["", f"## {name}", "", body]
    return "\n".join(lines) + "\n"


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("heliostat")


def call(name, function):
    """A call's spelling without its types, whose text depends on the libraries' versions."""
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    kept = [each for each in parameters if each.name not in ("self", "cls")]
    text = str(signature.replace(parameters=kept, return_annotation=signature.empty))
    return name + re.sub(r"<[^<>]*>", "…", text)


def docstring(thing):
    """Its own, and not one that it inherits from a library. A dataclass makes one up of its signature."""
    text = inspect.cleandoc(thing.__doc__ or "") if not inspect.isclass(thing) or vars(thing).get("__doc__") else ""
    return "" if text.startswith(f"{getattr(thing, '__name__', '?')}(") else text


def as_markdown(text):
    """Turn the entries of an `Args:` section into a list."""
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}(\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def row(name, text):
    return (
        "| "
        + " | ".join(
            cell.replace("|", r"\|")
            for cell in (f"`{name}`", " ".join(as_markdown(text).replace("\n- ", "\n").split()))
        )
        + " |"
    )


def members(kind):
    if issubclass(kind, BaseModel):
        yield from ((name, field.description or "") for name, field in kind.model_fields.items())
    elif dataclasses.is_dataclass(kind):
        yield from ((each.name, "") for each in dataclasses.fields(kind) if each.name[0] != "_")
    yield from ((name, "") for name in getattr(kind, "_fields", ()))
    own = {name: each for base in reversed(kind.__mro__) if is_ours(base) for name, each in vars(base).items()}
    for name, each in own.items():
        if name[0] != "_" and isinstance(each, property | cached_property):
            yield name, docstring(each)
        elif name[0] != "_" and isinstance(each, classmethod | staticmethod | type(members)) and each.__doc__:
            yield call(name, getattr(kind, name)), docstring(getattr(kind, name))


def entry(name, thing):
    parts = [f"### `{name}`"]
    if inspect.isfunction(thing):
        parts.append(f"`{call(name, thing)}`")
    if inspect.isclass(thing) or inspect.isfunction(thing):
        parts.append(as_markdown(docstring(thing)))
    else:
        parts.append("The type of a config's [input field](../jobs.md#inputs).")
    if inspect.isclass(thing):
        found = list(members(thing))
        if bare := [f"`{name}`" for name, text in found if not text]:
            parts.append(f"It has {', '.join(bare)}.")
        if rows := [row(name, text) for name, text in found if text]:
            parts.append("\n".join(["| Member | Meaning |", "|---|---|", *rows]))
    return "\n\n".join(filter(None, parts))


def python_page():
    parts, seen = ["# Python names", f"{NOTICE} Any module that it leaves out is private."], {}
    for module in (importlib.import_module(f"heliostat{each}") for each in MODULES):
        parts += [f"## `{module.__name__}`", docstring(module)]
        for name in module.__all__:
            thing = getattr(module, name)
            first = seen.setdefault((name, id(thing)), module.__name__)
            parts.append(entry(name, thing) if first == module.__name__ else f"### `{name}`\n\nAs in `{first}`.")
    return "\n\n".join(filter(None, parts)) + "\n"


PAGES = {"commands.md": commands_page, "python.md": python_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (FOLDER / page).write_text(write(), encoding="utf-8")
