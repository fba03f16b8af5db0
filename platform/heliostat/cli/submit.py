"""`heliostat submit`: send a launch, with its source and its small local inputs, to a cluster's jobs API.

Run as a program on the cluster, this module is the other end.
"""

import asyncio
import json
import logging
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heliostat.cli.arguments import Parser, guarded
from heliostat.cli.programs import read_launch
from heliostat.hub import HUB_NAME
from heliostat.spec.config import build_config, dump_config, find_inputs
from heliostat.spec.jobs import JobSpec, load_job
from heliostat.spec.programs import ProgramJob
from heliostat.spec.redaction import FROM_ENVIRONMENT, mask_uris
from heliostat.spec.space import Space
from heliostat.spec.trees import decode_keys, encode_keys, flatten, is_within, leaves, map_leaves
from heliostat.storage.records import Code
from heliostat.study.options import Options
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

_PARCEL = "_launch.json"
_SOURCE = "_source.zip"
_RESULT_LINE = "heliostat-json: "


def _add_flags(parser: Parser) -> None:
    parser.add_argument("--address", metavar="URL", help="the jobs API (default: RAY_ADDRESS, or the local head)")
    parser.add_argument("--no-wait", action="store_true", help="return once the job is accepted")


def submit(arguments: Sequence[str]) -> int:
    reading = read_launch("heliostat submit", arguments, _add_flags)
    job, options, parsed = reading.job, reading.options, reading.parsed
    if options.debug:
        raise UsageError("--debug runs here, with `heliostat run`.")
    if parsed.no_wait and parsed.json:
        raise UsageError("--json needs the job's end: drop --no-wait.")
    with tempfile.TemporaryDirectory(prefix="heliostat-upload-") as scratch:
        extras = {
            "command": ["heliostat", "submit", *arguments],
            "dry_run": parsed.dry_run,
            "json": bool(parsed.json),
        }
        import_path = _pack(job, options, extras, Path(scratch))
        client = _client(parsed.address)
        variables = {
            "PYTHONPATH": os.pathsep.join([*import_path, "${PYTHONPATH}"]),
            "HELIOSTAT_ON_UPLOAD": "1",
        }
        job_id = client.submit_job(
            entrypoint=shlex.join(["python", "-m", __name__, job.name]),
            runtime_env={"working_dir": scratch, "env_vars": variables},
        )
    print(
        f"Submitted {job_id}. Follow it with `ray job logs -f {job_id}`; stop it with `ray job stop {job_id}`.",
        flush=True,
    )
    if parsed.no_wait:
        return 0
    asyncio.run(_follow(client, job_id, parsed.json))
    info = client.get_job_info(job_id)
    if info.driver_exit_code is None and info.status == "FAILED":
        print(f"error: {info.message}", file=sys.stderr)
    return {"SUCCEEDED": 0, "STOPPED": 130}.get(info.status, info.driver_exit_code or 1)


def _client(address: str | None) -> "JobSubmissionClient":
    from ray.job_submission import JobSubmissionClient

    logging.getLogger("ray").setLevel(logging.ERROR)
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
    if address:  # Ray lets its variables win over the argument
        os.environ["RAY_API_SERVER_ADDRESS"] = address
    try:
        return JobSubmissionClient(address)
    except Exception as error:
        reason = mask_uris(" ".join(str(error).split()))
        raise UsageError(
            f"Cannot use the jobs API: {reason} Start a local one with `heliostat up`, or pass --address."
        ) from None


def _pack(job: JobSpec, options: Options, extras: dict[str, Any], folder: Path) -> list[str]:
    """Check the configs, lay the upload out in `folder`, and return its import roots."""
    from heliostat.sources.snapshot import check_upload_size, take_snapshot
    from heliostat.study.concealing import Concealed
    from heliostat.study.plan import parse_space, placed_inputs, search_settings
    from heliostat.study.provenance import describe_code, mentions_of

    space = parse_space(job, options)
    samples = search_settings(job, options, space).samples
    configs = [build_config(job.config_class, {**space.fixed, **values}) for values in space.random_values(samples)]
    concealed = Concealed.of(space)
    for path, secret in (each for config in configs for each in dump_config(config, concealed.ordinary)[1].items()):
        if not secret.startswith(FROM_ENVIRONMENT) and (path in leaves(space.fixed) or concealed.stand_in(secret)):
            raise UsageError(
                f"{path} holds a secret, and anyone with the cluster's token can read a submitted job. "
                f"Set it in the nodes' environment and pass {path}=env:VARIABLE."
            )
    inputs = [each for config in configs for each in find_inputs(config).items()]
    placed = placed_inputs(job, options)
    moved = _pack_inputs({*placed.values(), *(source for _, (_, source) in inputs)}, folder)
    fields = {path for path, _ in inputs}

    def holds_input(key: str) -> bool:
        return any(is_within(path, key) for path in fields)

    def relocate(key: str, value: Any) -> Any:
        return map_leaves(value, lambda _, leaf: moved.get(leaf, leaf)) if holds_input(key) else value

    # A field's default may name a local file too.
    defaults = {
        key: relocated
        for key, value in flatten(dump_config(configs[0])[0]).items()
        if key not in space.swept and holds_input(key) and (relocated := relocate(key, value)) != value
    }
    sources = {path: {source for place, (_, source) in inputs if place == path} for path in fields}
    sources[""] = set(placed.values())
    mentions = mentions_of(space, [dump_config(config)[0] for config in configs], sources, ())
    snapshot, modules = take_snapshot(job.script, mentions, None, job), mentions.modules
    settled = {
        "inputs": [f"{place}={moved.get(source, source)}" for place, source in placed.items()],
        "objectives": options.objectives or job.objectives,
    }
    parcel = extras | {
        "fixed": space.fixed | defaults,
        "grid": {key: relocate(key, grid.options) for key, grid in space.grid.items()},
        "sampled": {key: [each.kind, relocate(key, each.arguments)] for key, each in space.sampled.items()},
        "zipped": space.zipped,
        "conditions": space.conditions,
        "options": options.model_copy(update=settled).model_dump(mode="json", exclude={"preset", "config", "values"}),
        "code": describe_code(job, snapshot, modules).model_dump(),
        "modules": sorted(modules),
    }
    (folder / _PARCEL).write_text(json.dumps(encode_keys(parcel)))
    (folder / _SOURCE).write_bytes(snapshot.to_zip(with_private=True))
    import_path = snapshot.unpack_for_workers(folder)
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}
    check_upload_size(sizes, Path.cwd(), "Put large inputs in a bucket.")
    return import_path


def _pack_inputs(sources: set[str], folder: Path) -> dict[str, str]:
    """Copy the inputs with relative paths into `folder`, and return their new paths. Absolute ones are remote."""
    from heliostat.data.settings import split_settings
    from heliostat.data.sources import list_files
    from heliostat.sources.snapshot import check_upload_size

    locations = sorted({split_settings(each)[0] for each in sources})
    relative = (each for each in locations if ":" not in each and not Path(each).expanduser().is_absolute())
    listed = {
        each: list_files(each, hidden=True) for each in relative if Path(each).exists() or not HUB_NAME.fullmatch(each)
    }
    sizes = {os.path.relpath(file.path): file.size for files in listed.values() for file in files}
    check_upload_size(
        sizes, Path.cwd(), "Put large inputs in a bucket, or name them by their absolute path on the cluster."
    )
    moved = {}
    for number, (source, files) in enumerate(listed.items()):
        place = Path("_inputs", str(number))
        for file in files:
            (folder / place / file.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.path, folder / place / file.name)
        moved[source] = str(place / files[0].name if Path(source).is_file() else place)
    parts = {source: split_settings(source) for source in sources}
    return {source: moved[location] + settings for source, (location, settings) in parts.items() if location in moved}


async def _follow(client: "JobSubmissionClient", job_id: str, json_file: Path | None) -> None:
    unfinished = ""
    async for text in client.tail_job_logs(job_id):
        *lines, unfinished = (unfinished + text).split("\n")
        for line in lines:
            if json_file and line.startswith(_RESULT_LINE):
                json_file.write_text(json.dumps(json.loads(line.removeprefix(_RESULT_LINE)), indent=2))
            else:
                print(line, flush=True)


def _run_submitted() -> int:
    from heliostat.cli.outcome import run_or_preview
    from heliostat.sources.snapshot import Snapshot
    from heliostat.study.plan import Stored
    from heliostat.study.provenance import library_versions

    parcel = decode_keys(json.loads(Path(_PARCEL).read_text()))
    snapshot = Snapshot.from_zip(Path(_SOURCE).read_bytes())
    code = Code(**parcel["code"] | {"libraries": library_versions(snapshot, parcel["modules"])})
    space = Space.from_json(*(parcel[part] for part in ("fixed", "grid", "sampled", "zipped", "conditions")))
    stored, script = Stored(space, snapshot, code, []), Path(snapshot.script).resolve()
    job = ProgramJob.of(snapshot.program, script) if snapshot.program else load_job(script, code.attribute)
    options = Options(**parcel["options"])
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        status = run_or_preview(
            job, options, parcel["command"], dry_run=parcel["dry_run"], json_file=result, stored=stored
        )
        if parcel["json"]:
            print(_RESULT_LINE + json.dumps(json.loads(result.read_text())), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(guarded(_run_submitted))
