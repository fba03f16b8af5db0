"""Find the options of a script: from its parser, in a scratch copy of its project, or else from its source."""

import ast
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from heliostat.sources.libraries import installed_folders
from heliostat.sources.nearby import missing_data_hint
from heliostat.sources.reads.places import variables_named_in
from heliostat.sources.snapshot import PLATFORM_ROOT, Snapshot, inherited_path, python_sources
from heliostat.spec.programs import VALUE_TYPES, Option
from heliostat.spec.redaction import Scrubber
from heliostat.spec.trees import digest
from heliostat.storage.home import machine_folder
from heliostat_base.errors import UsageError

LONGEST_WAIT_S = 180
_SHOWN_LINES = 12


def probe_options(
    snapshot: Snapshot, given: Mapping[str, list[str]], overrides: Sequence[str], inputs: Mapping[str, str]
) -> list[Option]:
    """Return the options of the snapshot's script. The answer is kept, since its imports may take many seconds."""
    variables = {
        name: os.environ.get(name) for each in python_sources(snapshot.files) for name in variables_named_in(each)
    }
    libraries = {folder: Path(folder).stat().st_mtime_ns for folder in installed_folders() if Path(folder).is_dir()}
    own = [each.stat().st_mtime_ns for each in Path(__file__).parent.glob("*.py")]
    kept = machine_folder("options") / digest([snapshot.id, given, overrides, inputs, variables, libraries, own])[:32]
    if not kept.exists():
        with tempfile.TemporaryDirectory(prefix="heliostat-options-", dir=kept.parent) as scratch:
            _probe(snapshot, given, overrides, inputs, Path(scratch)).replace(kept)
    return [Option(**each) for each in json.loads(kept.read_text())]


def _probe(
    snapshot: Snapshot,
    given: Mapping[str, list[str]],
    overrides: Sequence[str],
    inputs: Mapping[str, str],
    scratch: Path,
) -> Path:
    project, answer = scratch / "projects" / "project", scratch / "answer.json"
    start = project / snapshot.start_folder
    snapshot.unpack(project)
    start.mkdir(parents=True, exist_ok=True)
    for place, source in inputs.items():
        _link(Path(source).absolute(), start / place)
    import_path = [*(str(project / root) for root in snapshot.roots), *inherited_path(project)]
    request = {"answer": str(answer), "given": given, "overrides": overrides, "import_path": import_path}
    (scratch / "request.json").write_text(json.dumps(request | {"script": str(project / snapshot.script)}))
    path = [] if str(PLATFORM_ROOT) in installed_folders() else [str(PLATFORM_ROOT)]
    quiet = {"WANDB_MODE": "disabled", "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
    with (scratch / "output").open("w+b") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.probe", str(scratch / "request.json")],
            cwd=start,
            env=os.environ | quiet | {"PYTHONPATH": os.pathsep.join([*path, *inherited_path()])},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=output,
            start_new_session=True,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(LONGEST_WAIT_S)
        finally:
            has_ended = process.poll() is not None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # and whatever it has started
            process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - 20_000))
        words = output.read().decode(errors="replace").replace(f"{project}/", "")
    if answer.exists():
        return answer
    raise UsageError(_why_no_answer(snapshot, words, has_ended, inputs))


def _link(source: Path, place: Path) -> None:
    if place.is_dir() and source.is_dir():
        for each in source.iterdir():
            _link(each, place / each.name)
    elif source.exists() and not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(source)


def _why_no_answer(snapshot: Snapshot, output: str, has_ended: bool, inputs: Mapping[str, str]) -> str:
    name = Path(snapshot.script).name
    instead = f"To pass its arguments unchecked, give the whole command: -- python {name} --lr {{lr}}"
    if not has_ended:
        return f"{name} did not read its options within {LONGEST_WAIT_S} s. {instead}"
    own = re.split(r'\n  File "<frozen runpy>".*', Scrubber()(output))[-1]
    lines = own.strip("\n").splitlines()[-_SHOWN_LINES:]
    hint = missing_data_hint(snapshot, own, None, inputs) or instead
    if lines and lines[-1].startswith("EOFError"):
        hint = "It waits for keyboard input, and a trial has none."
    return "\n".join([f"{name} failed before it read its options:", *lines, hint])


def options_among_globals(source: bytes) -> list[Option]:
    """Return the top-level names of a script that sets them from `--name=value` itself, as nanoGPT does."""
    options: dict[str, Option] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            default = None
            with suppress(ValueError, TypeError):
                default = ast.literal_eval(node.value or "")
            kind = VALUE_TYPES.get(type(default), "word")
            for name in _names(node.targets if isinstance(node, ast.Assign) else [node.target]):
                fields: dict[str, Any] = {"takes_literals": True} if kind == "word" else {"default": default}
                options.setdefault(name, Option(name=name, type=kind, flag=f"--{name}", **fields))
    return list(options.values())


def _names(targets: Iterable[ast.expr]) -> list[str]:
    return [each.id for each in targets if isinstance(each, ast.Name) and not each.id.startswith("_")]
