"""A job's own command line, which `heliostat run` shares."""

import argparse
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from heliostat.cli.arguments import (
    Parser,
    add_option,
    add_running_options,
    assignment,
    given_options,
    guarded,
    objective,
)
from heliostat.spec.config import choices_of, holds_secret, leaf_fields
from heliostat.spec.jobs import JobSpec
from heliostat.spec.redaction import MASK, mask_uris
from heliostat.spec.trees import as_text, flatten
from heliostat.study.options import Options

SPELLING = """\
values:
  lr=0.1                   one value; nested keys are dotted, and sizes=[64,64] is one list
  lr=0.1,0.01              a grid
  lr=loguniform:1e-5:1e-2  sampled; also uniform:a:b, randint:a:b (without b) and choice:a:b:c
  Later wins: defaults, --preset, --config, key=value.
"""


def _fields_help(job: JobSpec) -> str:
    width = shutil.get_terminal_size((100, 24)).columns - 2
    preset = flatten(job.preset(None))
    lines = ["fields:"]
    for name, field, default in leaf_fields(job.config_class):
        value = preset.get(name, default)
        shown = MASK if value and holds_secret(name, field) else as_text(to_jsonable_python(value, fallback=str))
        choices = f" One of: {', '.join(map(as_text, choices_of(field)))}." if choices_of(field) else ""
        lines.append(
            f"  {name} (required)" if field.is_required() and value is None else f"  {name}={mask_uris(shown)}"
        )
        lines += textwrap.wrap(
            f"{field.description or ''}{choices}".strip(),
            width,
            initial_indent=" " * 6,
            subsequent_indent=" " * 6,
        )
    return "\n".join(lines)


def job_parser(job: JobSpec, prog: str) -> Parser:
    goals = ", ".join(f"{each.name} ({each.mode})" for each in job.objectives)
    description = f"{job.description}\n\nobjective: {goals}\n\n{_fields_help(job)}\n\n{SPELLING}".strip()
    return launch_parser(prog, description, f"{prog} [options] [key=value ...]", job.presets, "--seeds 3 --dry-run")


def launch_parser(
    prog: str, description: str, usage: str, presets: Iterable[str], example: str | None = None
) -> Parser:
    parser = Parser(prog, description.replace("%(", "% ("), example, usage=usage.replace("%", "%%"))
    add_option(parser, "preset", "NAME", help=f"start from one of: {', '.join(dict.fromkeys([*presets, 'default']))}")
    add_option(parser, "config", "FILE", type=Path)
    add_option(parser, "inputs", "PATH", flag="--input", action="append")
    parser.add_argument("--dry-run", action="store_true", help="show the trials and whether they fit; run nothing")
    add_option(parser, "debug", action="store_true")
    add_option(parser, "fresh", action="store_true")
    add_option(parser, "deterministic", action="store_true")
    search = parser.add_argument_group("search")
    add_option(search, "seeds", "N", type=int)
    add_option(search, "first_seed", "N", type=int)
    add_option(search, "samples", "N", type=int)
    add_option(search, "zip", "A,B", action="append")
    add_option(search, "when", "A:B=VALUE", action="append")
    add_option(search, "search", "random|optuna|gp")
    add_option(search, "scheduler", "race|asha|pbt|pareto")
    add_option(search, "budget", "N", type=int)
    add_option(search, "rung", "STEP", type=int)
    add_option(search, "eta", "N", type=int)
    add_option(search, "confirm", "N", type=int)
    add_option(search, "objectives", "NAME:min|max[:best][:log]", flag="--objective", type=objective, action="append")
    add_running_options(parser)
    tracking = parser.add_argument_group("tracking")
    add_option(tracking, "name", "TEXT")
    add_option(tracking, "experiment", "TEXT")
    add_option(tracking, "tags", "K=V", flag="--tag", type=assignment, action="append")
    return parser


def options_from(parsed: argparse.Namespace) -> Options:
    return Options.checked(**given_options(parsed))


def job_main(job: JobSpec, arguments: Sequence[str]) -> int:
    def run() -> int:
        name = job.script.name
        parsed = job_parser(job, name).read(arguments)
        options = options_from(parsed)
        from heliostat.cli.outcome import run_or_preview

        return run_or_preview(job, options, [*name.split(), *arguments], dry_run=parsed.dry_run, json_file=parsed.json)

    return guarded(run)
