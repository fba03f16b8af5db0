"""W&B: a run's `log` and `summary` reach the trial, and its `config` holds the trial's values."""

import json
import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heliostat.adapters.routes.link import Link, is_first_rank, run_as_writer, scalars
from heliostat.spec.routes import Route

_MODE, _VALUES = "WANDB_MODE", "WANDB_SWEEP_PARAM_PATH"
_OFF = "disabled"


def variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep W&B off the network, unless the user has chosen its mode."""
    return {} if _MODE in inherited else {_MODE: _OFF, "WANDB_ERROR_REPORTING": "false"}


def give_config(values: Mapping[str, Any], folder: Path) -> None:
    """Hand values to `wandb.config` in this process and its children, by the file that W&B's own agent uses."""
    from ruamel.yaml import YAML

    (folder / "wandb-config.json").write_text(json.dumps(values))
    writer = YAML(typ="safe", pure=True)
    writer.version = (1, 1)  # W&B reads with PyYAML, to which `1e-05` and `no` are not what they are in YAML 1.2
    writer.dump({name: {"value": value} for name, value in values.items()}, folder / "wandb-config.yaml")
    os.environ[_VALUES] = str(folder / "wandb-config.yaml")


def adapt(wandb: Any, link: Link) -> None:
    init, is_off = wandb.init, os.environ.get(_MODE) == _OFF
    position: list[int] = []

    def follow(run: Any, writer: tuple[str, ...]) -> None:
        log, update = run.log, type(run.summary).update

        def log_both(data: Any, step: int | None = None, commit: bool | None = None, **options: Any) -> Any:
            # W&B's own count: a call without a step fills the current one, and closes it unless told otherwise.
            current = position.pop() if position else link.ask("next_step", int(Route.WANDB))
            current = current if step is None else int(step)
            link.log(Route.WANDB, current, data, writer)
            position.append(current + bool(step is None if commit is None else commit))
            return log(data, step=step, commit=commit, **options)

        def summarise(summary: Any, values: Any = (), **more: Any) -> None:
            if summary is run.summary and is_first_rank():
                link.tell("result", int(Route.WANDB), time.time(), dict(scalars(dict(values, **more))))
            update(summary, dict(values, **more))

        if is_off:
            log = lambda data, **_: update(run.summary, data)  # noqa: E731
            type(run.summary).__setitem__ = lambda summary, name, value: summary.update({name: value})
        type(run.summary).update = summarise
        run.log = log_both

    def init_followed(*arguments: Any, **options: Any) -> Any:
        run = init(*arguments, **options | ({"mode": _OFF} if is_off else {}))
        if "log" not in vars(run):
            follow(run, run_as_writer(options.get("id") or uuid.uuid4(), options.get("name")))
        if wandb.run is run:
            wandb.log = run.log
        if _VALUES in os.environ:  # a disabled run would let the script's own defaults overwrite them
            if is_off and isinstance(options.get("config"), Mapping):  # and it drops the defaults beside a nested value
                run.config.update(options["config"], allow_val_change=True)
            values = json.loads(Path(os.environ[_VALUES]).with_suffix(".json").read_text())
            run.config.merge_locked(values, user="sweep", _allow_val_change=True)
        return run

    wandb.init = init_followed
