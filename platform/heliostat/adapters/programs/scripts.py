"""Make a job of a Python script that knows nothing of Heliostat."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from heliostat.adapters.programs import traits
from heliostat.adapters.programs.discovery import options_among_globals, probe_options
from heliostat.sources.imports import used_sources
from heliostat.sources.nearby import small_inputs
from heliostat.sources.selection import Mentions, imported_names
from heliostat.sources.snapshot import Snapshot, take_snapshot
from heliostat.spec.programs import OPTIONS, Option, Program, ProgramJob, job_name
from heliostat.spec.trees import is_within
from heliostat_base.errors import UsageError, did_you_mean

_PARSERS = {"argparse", "click", "rich_click", "typer", "tyro", "hydra", "simple_parsing", "configargparse"}
_TAKE_ANY_FLAG = {
    "fire",
    "absl",
    "jsonargparse",
    "docopt",
    "draccus",
    "pyrallis",
    "ml_collections",
    "optparse",
    "getopt",
}
_SUBCLASSED_PARSER = re.compile(rb"HfArgumentParser|TrlParser")
_ARGUMENTS = re.compile(rb"argv(?!\[0\])")
_POSITIONAL_ARGV = re.compile(rb"argv\[[1-9]\]|= *sys\.argv\[1:\d?\]\s*$(?<!args = sys\.argv\[1:\])", re.MULTILINE)


@dataclass(frozen=True)
class Request:
    """What a launch says about a program, before its options are known."""

    given: Mapping[str, list[str]] = field(default_factory=dict)  # each name's value, split at commas and colons
    words: Sequence[str] = ()  # those that are no `key=value`
    passed: Sequence[str] = ()  # those after `--`
    inputs: Mapping[str, str] = field(default_factory=dict)  # sources, by their place
    home: Path | None = None

    @property
    def texts(self) -> list[str]:
        return [*(text for texts in self.given.values() for text in texts), *self.words, *self.passed]


@dataclass(frozen=True)
class Survey:
    """A first look at a program's project. `inputs` are the launch's and the small data files that it names."""

    snapshot: Snapshot
    sources: list[bytes]
    inputs: dict[str, str]

    @classmethod
    def of(cls, job: ProgramJob, request: Request) -> "Survey":
        mentions = Mentions(texts=request.texts, inputs=list(request.inputs.values()))
        snapshot = take_snapshot(job.script, mentions, request.home, job)
        small = small_inputs(snapshot, request.given, [*request.texts, *job.program.words, *job.texts])
        own = {each: each for each in small if not any(is_within(each, other, "/") for other in request.inputs)}
        return cls(snapshot, used_sources(snapshot), own | dict(request.inputs))

    def parser_options(self, request: Request) -> list[Option]:
        """Return the options of the script's parser, or none if it has none that can be read."""
        imported, whole = imported_names(self.sources), b"\n".join(self.sources)
        if b"LightningCLI" in whole or not (imported & _PARSERS or _SUBCLASSED_PARSER.search(whole)):
            return []
        overrides = [each for each in request.passed if "{" not in each] if "hydra" in imported else []
        local = {place: source for place, source in self.inputs.items() if "://" not in source}
        return probe_options(self.snapshot, request.given, overrides, local)


def script_job(script: Path, request: Request) -> ProgramJob:
    traits.refuse_secrets([*request.words, *request.passed])
    program = Program(kind="script", name=job_name(script.stem))
    survey = Survey.of(ProgramJob.of(program, script), request)
    offered = survey.parser_options(request)
    values, words = _placed(request.words, offered, request.given)
    offered = offered or _options_without_parser(script, survey, request)
    names = [*request.given, *values]
    options = _as_named(offered, names, script.name, {**request.given, **{k: [v] for k, v in values.items()}})
    seed = traits.seed_option(options)
    # Where the later word wins, as after nanoGPT's config files, that must be the trial's own value.
    has_order = any(each.form == "subcommand" or (each.form == "value" and not each.flag) for each in offered)
    rest = [OPTIONS, *request.passed] if has_order else [*request.passed, OPTIONS]
    fields = {"words": [*words, *rest], "options": options, "seed_option": seed}
    program = program.model_copy(
        update=fields | traits.budget_fields(options, names) | traits.of_sources(survey.sources)
    )
    return ProgramJob.of(program, script, presets={"default": values}, inputs=survey.inputs)


def _placed(
    words: Sequence[str], options: list[Option], given: Mapping[str, list[str]]
) -> tuple[dict[str, str], list[str]]:
    """Return the subcommands and positional arguments among `words` by name, and the words that are neither."""
    values: dict[str, str] = {}
    path, others = list[str](), []
    for word in words:
        level = [each for each in options if each.under == path and each.name not in {*values, *given}]
        selector = next((each for each in level if each.form == "subcommand"), None)
        positional = next((each for each in level if each.form == "value" and not each.flag), None)
        if selector and word in selector.choices:
            values[selector.name], path = word, [*path, word]
        elif positional:
            values[positional.name] = word
        elif selector:
            raise UsageError(f"There is no subcommand {word!r}.{did_you_mean(word, selector.choices)}")
        else:
            others.append(word)
    return values, others


def _options_without_parser(script: Path, survey: Survey, request: Request) -> list[Option]:
    imported, whole = imported_names(survey.sources), b"\n".join(survey.sources)
    if imported & _TAKE_ANY_FLAG or b"LightningCLI" in whole:
        return [Option(name=name, flag=f"--{name}", takes_literals="fire" in imported) for name in request.given]
    if b"from_cli(" in whole:  # OmegaConf's
        return [Option(name=name, type="any", form="override") for name in request.given]
    if _ARGUMENTS.search(whole) and not _POSITIONAL_ARGV.search(whole):
        found = options_among_globals(script.read_bytes())
        sets_globals = b"globals()" in whole and found
        return found if sets_globals else [Option(name=name, flag=f"--{name}") for name in request.given]
    if "wandb" in imported and b"config" in whole:
        return [Option(name=name, type="any", path=name.split(".")) for name in request.given]
    unused = [name for name in request.given if f"{{{name}}}" not in " ".join([*request.words, *request.passed])]
    if unused:
        raise UsageError(
            f"{script.name} has no options that Heliostat can find, so {unused[0]} would not reach it. Say how it "
            f"takes the value: heliostat run {unused[0]}=VALUE ... -- python {script.name} {{{unused[0]}}}"
        )
    return [Option(name=name, form="placeholder") for name in request.given]


def _as_named(offered: list[Option], names: Sequence[str], script: str, given: Mapping[str, list[str]]) -> list[Option]:
    """Return the options, each under the name that the launch uses for it. Refuse a name that is none of them."""
    selectors = [each for each in offered if each.form == "subcommand"]
    chosen = {word for each in selectors for word in given.get(each.name) or each.choices}
    options = [each for each in offered if chosen.issuperset(each.under)]
    is_hydra = any(each.form in ("override", "group") for each in options)
    for name in names:
        exact = [each for each in options if each.name == name or (is_within(name, each.name) and each.type == "any")]
        alike = [each for each in options if name.replace("-", "_") in (each.name, *each.aliases)]
        if not exact and alike:
            options = [each.model_copy(update={"name": name}) if each in alike else each for each in options]
        elif not exact and is_hydra and name.startswith(("+", "hydra.")):
            options.append(Option(name=name, type="any", form="override"))
        elif not exact:
            known = [each.name for each in options]
            same_ending = [each for each in known if each.endswith(f".{name}")]
            hint = f" Did you mean {same_ending[0]!r}?" if same_ending else did_you_mean(name, set(known))
            raise UsageError(f"{script} has no option {name!r}.{hint}")
    return options
