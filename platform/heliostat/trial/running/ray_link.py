"""Connect an attempt's process to Ray when it first uses Ray, as a part of its trial."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wrapt import register_post_import_hook

from heliostat.adapters import generators
from heliostat.cluster.place import RayPlace
from heliostat.sources.reads import startup
from heliostat.trial.channel import Channel


def take_over_init(place: RayPlace | None, folder: Path, import_path: list[str], variables: dict[str, str]) -> None:
    """Make `ray.init`, which Ray also calls by itself, join `place`. Without one, it starts a private Ray."""

    def replace(ray: Any) -> None:
        init, contexts = ray.init, []

        def join(*_: Any, **__: Any) -> Any:
            if not ray.is_initialized():
                setup = {"worker_process_setup_hook": _entering(folder, import_path, variables)}
                Channel.of_this_attempt().tell("used_ray")
                on_sigterm = signal.getsignal(signal.SIGTERM)
                with generators.undisturbed():
                    contexts.append(_connect(ray, init, place, setup))
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGTERM, on_sigterm)
            return contexts[-1]

        ray.init = join

    register_post_import_hook(replace, "ray")


def _connect(ray: Any, init: Callable[..., Any], place: RayPlace | None, setup: dict[str, Any]) -> Any:
    from heliostat.cluster.connection import CLIENT_SETTINGS, environment, start_private

    if place and place.placement_group:
        # To Ray this process is a driver, whose tasks would wait for CPUs outside those that its trial holds.
        worker_class, group = ray._private.worker.Worker, ray.PlacementGroupID(place.placement_group)
        worker_class.placement_group_id = group
        worker_class.should_capture_child_tasks_in_placement_group = True
    with environment(CLIENT_SETTINGS):
        if place is None:
            return start_private(init, {"runtime_env": setup, "logging_level": logging.ERROR})
        return init(
            place.address,
            namespace=place.namespace,
            runtime_env=place.runtime_env | setup,
            logging_level=logging.ERROR,
            _node_ip_address=place.node_address,
        )


def _entering(folder: Path, import_path: list[str], variables: dict[str, str]) -> Callable[[], None]:
    """Return the set-up for the attempt's Ray workers. It travels by value, so they need no Heliostat."""
    hooks = str(Path(startup.__path__[0], "_heliostat_reads.py"))

    def enter() -> None:
        import atexit
        import importlib.util
        import shutil
        import tempfile

        if folder.is_dir():
            os.chdir(folder)
            os.environ.update(variables)
            sys.path[:0] = import_path
            spec: Any = importlib.util.spec_from_file_location("_heliostat_reads", hooks)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            module.install()
        else:  # another node, on which all trials share Ray's copy of the source
            copy = shutil.copytree(Path.cwd(), tempfile.mkdtemp(prefix="heliostat-task-"), dirs_exist_ok=True)
            atexit.register(shutil.rmtree, copy, ignore_errors=True)
            os.chdir(copy)

    return enter
