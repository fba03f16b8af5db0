"""However a yes-or-no option is declared, its own parser reads the value that the config holds, or it is refused."""

import argparse
from types import SimpleNamespace

import click
import pytest

from heliostat import UsageError
from heliostat.adapters.programs import parsers
from heliostat.adapters.programs.command_lines import spell_options
from heliostat.spec.programs import Program

pytestmark = [pytest.mark.parametrize("default", [True, False]), pytest.mark.parametrize("wanted", [True, False])]


def words_for(options, name, wanted):
    """None if the launch is refused."""
    program = Program(kind="script", name="train", options=options)
    try:
        program.check(SimpleNamespace(by_option=lambda: {name: wanted}))
    except UsageError:
        return None
    return spell_options(program, {name: wanted})


@pytest.mark.parametrize("flags", ["--amp", "-a --amp", "--no-amp", "-n --no-amp", "--no-amp --no_amp", "-amp"])
@pytest.mark.parametrize(
    "declared",
    [
        {},
        {"type": bool},
        {"type": eval},
        {"type": lambda text: text.lower() in ("yes", "true")},
        {"nargs": "?", "const": True},
        {"action": "store_true"},
        {"action": "store_false"},
        {"action": "store_const", "const": True},
    ],
)
def test_argparse(flags, declared, default, wanted):
    parser = argparse.ArgumentParser()
    action = parser.add_argument(*flags.split(), default=default, **declared)
    words = words_for(parsers.of_argparse(parser), action.dest, wanted)
    if words is None:
        assert action.nargs == 0 and action.const == default != wanted
    else:
        assert bool(getattr(parser.parse_args(words), action.dest)) == wanted


@pytest.mark.parametrize("flags", ["--amp", "-a --amp", "--no-amp", "--amp --no_clip"])
def test_argparses_pair_of_flags(flags, default, wanted):
    parser = argparse.ArgumentParser()
    action = parser.add_argument(*flags.split(), default=default, action=argparse.BooleanOptionalAction)
    words = words_for(parsers.of_argparse(parser), action.dest, wanted)
    if words is None:
        assert wanted > default and all(each.startswith("--no-") for each in action.option_strings)
    else:
        assert getattr(parser.parse_args(words), action.dest) == wanted


@pytest.mark.parametrize(
    ("flags", "declared"),
    [
        ("--amp", {}),
        ("--amp", {"is_flag": True}),
        ("-n --no-amp", {"is_flag": True}),
        ("--no-amp amp", {"is_flag": True, "flag_value": False}),
        ("--amp/--full", {}),
    ],
)
def test_click(flags, declared, default, wanted):
    option = click.Option(flags.split(), default=default, **declared)
    command = click.Command("train", params=[option])

    def read(words):
        return command.make_context("train", words).params[option.name]

    words = words_for(parsers.of_click(command), option.name, wanted)
    if words is None:
        assert read([]) == read(option.opts[:1]) != wanted
    else:
        assert read(words) == wanted
