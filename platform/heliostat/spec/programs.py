"""Jobs made of code that was written for other tools: a script, a command, or a function of a dict."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.fields import FieldInfo

from heliostat.spec.config import MOSTLY_WHOLE, WORD, Arguments
from heliostat.spec.jobs import JobSpec
from heliostat_base.errors import UsageError

OPTIONS = "${options}"  # among a program's words: its options, spelt as its parser wants them
PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w.-]*)\}")
FOLDER = "_trial"  # what `{dir}` names, in the attempt's working folder

ValueType = Literal["int", "float", "number", "bool", "text", "word", "any"]
Unit = Literal["epoch", "step"]
VALUE_TYPES: dict[Any, ValueType] = {int: "int", float: "float", bool: "bool", str: "text"}
_TYPES: dict[ValueType, Any] = {"int": int, "float": float, "number": int | float, "bool": bool, "text": str}
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_PLAIN_IN_A_SHELL = re.compile(r"[\w@%+=:,./-]*")


class Option(BaseModel):
    """One setting of a program, and how its command line spells it."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    name: str
    type: ValueType = "word"  # `word` is passed on as typed, and `any` is read as YAML
    form: Literal["value", "switch", "count", "list", "repeated", "subcommand", "override", "group", "placeholder"] = (
        "value"
    )
    flag: str = ""  # none for a positional argument
    off_flag: str = ""  # which turns a switch off
    false_text: str = "False"  # to argparse's `type=bool`, or with no type, all but the empty text is true
    takes_literals: bool = False  # Python's, as Fire does, to which `false` is a text and so true
    aliases: list[str] = []
    choices: list[Any] = []
    required: bool = False
    under: list[str] = []  # the subcommands that it belongs to
    path: list[str] = []  # its place in `wandb.config`
    default: Any = None
    help: str = ""

    @property
    def field(self) -> FieldInfo:
        kind: Any = Literal[tuple(self.choices)] if self.choices else _TYPES.get(self.type, Any)
        if self.form in ("list", "repeated"):
            kind = list[kind] | kind
        elif self.form == "override" and kind is not Any:
            kind = kind | None
        if self.type == "word" and self.form in ("value", "placeholder") and not self.choices:
            kind = Annotated[kind, WORD]
        elif self.type == "number" and type(self.default) is int:
            kind = Annotated[kind, MOSTLY_WHOLE]
        return FieldInfo.from_annotation(kind)


class Pace(BaseModel):
    """How far a program has come, by its primary objective."""

    model_config = ConfigDict(frozen=True)

    step: int = 0
    reports: int = 0  # how many steps have a value
    unit: Unit | None = None  # what the steps count, if the program says
    last_step: int | None = None  # where its Trainer will end
    pauses: bool = False  # it is in a loop that can be paused


class Program(BaseModel):
    """How to start such a job. It travels in the snapshot, so that workers, `resume` and `rerun` have it."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    kind: Literal["script", "command", "function"]
    name: str
    words: list[str] = []  # the arguments of a Python script, or else the whole command
    is_python: bool = True  # the attempt's own process runs it
    options: list[Option] = []
    seed_option: str | None = None
    budget: str | None = None  # the option that says how long it trains
    unit: Unit | None = None  # what that option counts
    pauses: bool = False  # it uses a Trainer or Tune's checkpoints
    uses_gpu: bool = False
    cpus: float = 1
    gpus: float | None = None
    counts_reports: bool = False  # rungs count the objective's values, as in a W&B sweep
    fingerprint: str = ""  # of a function
    import_path: list[str] = []  # what a function's caller added to `sys.path`

    @property
    def identity(self) -> list[Any]:
        """What sets its trials apart from those of another program in the same file."""
        return [self.kind, self.words, self.seed_option, self.fingerprint]

    def for_storage(self) -> "Program":
        """Return it without the help and the text defaults, which may hold a secret or the time of day."""
        options = [
            each.model_copy(
                update={"help": "", "default": each.default if type(each.default) in (int, float) else None}
            )
            for each in self.options
        ]
        return self.model_copy(update={"options": options})

    def chosen_subcommands(self, values: Mapping[str, Any]) -> list[str]:
        path: list[str] = []
        while selector := next((e for e in self.options if e.form == "subcommand" and e.under == path), None):
            if selector.name not in values:
                break
            path = [*path, values[selector.name]]
        return path

    def active_options(self, values: Mapping[str, Any]) -> list[Option]:
        """Return the options of the subcommands that `values` choose, outer ones first."""
        path = self.chosen_subcommands(values)
        active = (each for each in self.options if each.under == path[: len(each.under)])
        return sorted(active, key=lambda each: len(each.under))

    def check(self, config: Arguments) -> None:
        """Refuse a config that its command line cannot spell."""
        values = config.by_option()
        for option in self.active_options(values):
            if option.required and option.name not in values and option.name != self.seed_option:
                choices = f", one of {', '.join(map(str, option.choices))}" if option.choices else ""
                raise UsageError(f"{self.name} needs {option.name}: pass {option.name}=VALUE{choices}.")
            if option.form == "switch" and option.name in values:
                wanted = values[option.name]
                if not (option.flag if wanted else option.off_flag) and wanted != bool(option.default):
                    raise UsageError(f"{self.name} has no flag that makes {option.name} {str(wanted).lower()}.")
        for name in PLACEHOLDER.findall(shell_line(self.words) or ""):
            if isinstance(values.get(name), str) and not _PLAIN_IN_A_SHELL.fullmatch(values[name]):
                raise UsageError(
                    f"The shell would read the value of {name} as code. Pass it as an argument: "
                    f"""sh -c '... "$1"' sh {{{name}}}"""
                )


def shell_line(words: Sequence[str]) -> str | None:
    """Return the word that a command such as `bash -c WORD` hands to a shell."""
    has_shell = False
    for word, following in pairwise(words):
        if has_shell and re.fullmatch(r"-[a-z]*c", word):
            return following
        has_shell |= Path(word).name in _SHELLS
    return None


@dataclass(frozen=True, kw_only=True)
class ProgramJob(JobSpec):
    """A program as a job. `file` is its script or, if it has none, a name in the folder where it is launched."""

    program: Program
    file: Path
    pickled: bytes = field(default=b"", repr=False)  # a function
    inputs: Mapping[str, str] = field(default_factory=dict)  # sources by their place, with the small data that it names
    modules: Sequence[str] = ()  # those that a function uses
    texts: Sequence[str] = field(default=(), repr=False)  # its literals, which may name files

    @classmethod
    def of(cls, program: Program, file: Path, **more: Any) -> "ProgramJob":
        declared: dict[str, FieldInfo] = {}
        for option in program.options:  # subcommands may each have one of the same name
            known = declared.setdefault(option.name, option.field)
            if known.annotation != option.field.annotation:
                kinds: Any = known.annotation, option.field.annotation
                declared[option.name] = FieldInfo.from_annotation(kinds[0] | kinds[1])
        config_class = type("Arguments", (Arguments,), {"declared": declared, "__module__": __name__})
        by_default: Any = "auto" if program.uses_gpu else 0
        return cls(
            program=program,
            file=file,
            config_class=config_class,
            objectives=[],
            budget=program.budget,
            check=program.check,
            cpus=program.cpus,
            gpus=by_default if program.gpus is None else program.gpus,
            **more,
        )

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def script(self) -> Path:
        return self.file

    @property
    def description(self) -> str:
        return f"Run or sweep {self.name}."


def job_name(text: str) -> str:
    """Return a file's or a function's name as one that can start a study's id."""
    return re.sub(r"[^\w-]+", "_", text).strip("_-")[:60] or "job"
