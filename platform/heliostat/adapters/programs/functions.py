"""Make a job of a function of a dict, from a script, a prompt or a notebook."""

import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ray import cloudpickle

from heliostat.adapters.programs import traits
from heliostat.adapters.programs.scripts import Request, Survey
from heliostat.sources.libraries import default_path
from heliostat.sources.snapshot import MAX_BYTES
from heliostat.spec.programs import Option, Program, ProgramJob, job_name
from heliostat.spec.trees import as_text
from heliostat_base.errors import UsageError

Objects = dict[str, dict[str, Any]]  # by dotted name and by the text that stands for each in a config


def function_job(function: Callable[..., Any], names: list[str], objects: Objects, request: Request) -> ProgramJob:
    """`names` are those of the space, and `objects` its values that JSON cannot carry."""
    resources = {name.lower(): amount for name, amount in _resources(function).items()}
    name = job_name(
        getattr(getattr(function, "func", function), "__name__", "").strip("<>").replace("lambda", "function")
    )
    function = _without_ray(function)
    if inspect.isclass(function) or not callable(function):
        raise UsageError("sweep takes a function of a dict. For a Trainable class, write one that calls its steps.")
    seen = _Fingerprint()
    try:
        pickled = cloudpickle.dumps((function, objects))
        seen.dump((function, {key: named for key, named in objects.items() if not _are_tuples(named)}))
    except (TypeError, pickle.PicklingError, AttributeError) as error:
        raise UsageError(f"{name} cannot be sent to a worker: {error}. Make that object inside the function.") from None
    if len(pickled) > MAX_BYTES:
        size = f"{len(pickled) >> 20} MiB of data, and the limit is {MAX_BYTES >> 20}"
        raise UsageError(f"{name} uses variables with {size}. Save the data, and load it inside the function.")
    main = getattr(sys.modules["__main__"], "__file__", None)
    installed = [*default_path(), sysconfig.get_path("scripts")]  # a tool such as pytest is not the user's script
    is_script = main and Path(main).is_file() and not any(Path(main).is_relative_to(each) for each in installed)
    folder = Path(main).resolve().parent if main and is_script else Path.cwd()
    options = [Option(name=each, type="any") for each in names]
    program = Program(
        kind="function",
        name=name,
        options=options,
        fingerprint=seen.digest.hexdigest(),
        cpus=resources.get("cpu", 1),
        gpus=resources.get("gpu"),
        import_path=[
            str(path) for each in sys.path if each not in default_path() and (path := Path(each).resolve()) != folder
        ],
        **traits.budget_fields(options, names),
    )
    more: dict[str, Any] = {"pickled": pickled, "modules": sorted(seen.names), "texts": sorted(seen.texts)}
    survey = Survey.of(ProgramJob.of(program, folder / "_function", **more), request)
    program = program.model_copy(update=traits.of_sources([*survey.sources, " ".join(sorted(seen.names)).encode()]))
    return ProgramJob.of(program, folder / "_function", inputs=survey.inputs, **more)


def load_function(pickled: bytes, main: ModuleType) -> Callable[[dict[str, Any]], Any]:
    """Return the function, in an attempt. What it saves may name the classes that it uses as `__main__`'s."""
    function, objects = pickle.loads(pickled)  # the launch's own
    own = getattr(getattr(function, "func", function), "__globals__", {})
    if own.get("__name__") == "__main__":
        vars(main).update({name: value for name, value in own.items() if not name.startswith("__")})
    return lambda config: function(_with_objects(config, objects))


def _with_objects(config: Mapping[str, Any], objects: Objects, prefix: str = "") -> dict[str, Any]:
    def restored(key: str, value: Any) -> Any:
        if key in objects:
            return objects[key].get(as_text(value), value)
        return _with_objects(value, objects, f"{key}.") if isinstance(value, dict) else value

    return {name: restored(f"{prefix}{name}", value) for name, value in config.items()}


def _are_tuples(named: Mapping[str, Any]) -> bool:
    """Whether their texts say all about these objects, so that the config's key covers them."""
    return all(type(each) is tuple and text.startswith("[") for text, each in named.items())


def _resources(function: Any) -> Mapping[str, float]:
    """Return what `tune.with_resources` asks for."""
    asked = getattr(function, "_resources", None) or {}
    return getattr(asked, "required_resources", asked)


def _without_ray(function: Any) -> Any:
    """Take the arguments of `tune.with_parameters` back from Ray's registry, which a trial cannot reach."""
    inner = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    if "parameter_registry" not in inner:
        return function
    held = inner["parameter_registry"].to_flush
    return partial(inner["trainable"], **{key: held[inner["prefix"] + key] for key in sorted(inner["keys"])})


class _Fingerprint(cloudpickle.CloudPickler):
    """Digests a function and all that it uses, alike in every process: without files, lines, addresses and ids."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.names: set[str] = set()  # of modules, among others
        self.texts: set[str] = set()
        super().__init__(self, protocol=4)

    def write(self, content: bytes) -> None:
        self.digest.update(content)

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # as new bytes, since equal texts may or may not be one object
            self.texts |= {value} if len(value) < 300 else set()
            is_id = value in cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
            return b"s" + (b"" if is_id else value.encode(errors="surrogatepass")) + b"."
        if type(value) in (set, frozenset):
            return sorted(map(_digest_of, value))
        if isinstance(value, CodeType):
            self.names.update(value.co_names)
            return [value.co_code, value.co_exceptiontable, *value.co_consts, *value.co_names, *value.co_varnames]
        if isinstance(value, ModuleType) or inspect.isclass(value) or inspect.isfunction(value):
            self.names.add(str(getattr(value, "__module__", None) or value.__name__))
        elif type(value).__name__ in ("TypedStorage", "UntypedStorage") and type(value).__module__.startswith("torch"):
            storage = value.untyped().cpu()  # its pickle holds its address
            return [
                str(getattr(value, "dtype", "")),
                sys.modules["torch"].empty(0, dtype=sys.modules["torch"].uint8).set_(storage).numpy().tobytes(),
            ]
        return None


def _digest_of(value: Any) -> bytes:
    seen = _Fingerprint()
    seen.dump(value)
    return seen.digest.digest()
