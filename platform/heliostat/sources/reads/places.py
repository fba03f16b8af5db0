"""Which places outside a project may hold what a job reads, and which only hold what its libraries need."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

STANDARD_MODULES = {*sys.stdlib_module_names, "sitecustomize", "__main__", "__mp_main__"}
_SYSTEM = (
    "/etc /run /bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/include /usr/share /usr/local/bin "
    "/usr/local/lib /usr/local/share /usr/local/cuda /var/run /var/cache /var/lib/dpkg"
)
_IN_HOME = ".aws .azure .netrc .ssh .gitconfig .ray .triton .nv .cupy .keras .fonts .local/share/fonts"
_IN_CACHE = "huggingface torch torch_extensions matplotlib fontconfig pip uv wandb numba jax deepspeed vllm"
_IN_CONFIG = "gcloud git wandb mlflow fontconfig"
_CACHE_VARIABLES = (
    "HF_HOME HF_HUB_CACHE HF_DATASETS_CACHE TORCH_HOME TORCH_EXTENSIONS_DIR TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR "
    "NUMBA_CACHE_DIR MPLCONFIGDIR CUDA_HOME"
)
_PATH = re.compile(rb"""(?<![\w./:)}\]<*~-])~?/[\w.][^\s"'`,;:()<>|\\]*""")
_QUOTED_PATH = re.compile(rb"""["'](~?/[\w.][^"'\n\\]*)["']""")
# Each starts with a fixed character, which makes the three together thrice as fast as their union.
_VARIABLES = (rb"""["']([A-Z][A-Z0-9_]+)["']""", rb"\$\{?([A-Za-z_]\w*)", rb"env(?<!\wenv)[:,]([A-Za-z_]\w*)")
_BEFORE_WILDCARD = re.compile(r"[^*?\[{%$]*")
_TEXTS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin", ".sh", ".env")
# These say where, when and by whom a trial is run. Heliostat, Ray or the machine sets them.
_PLACEMENT = re.compile(
    r"(RAY|TUNE|MLFLOW|MASTER|KUBERNETES|SSH|XDG)_.*|HELIOSTAT_(HOME|ATTEMPT|ON_UPLOAD)|(OLD)?PWD|HOSTNAME|TERM|COLUMNS"
    r"|PYTHON(PATH|UNBUFFERED|BREAKPOINT)|OMP_NUM_THREADS|\w+_VISIBLE_DEVICES|(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE"
    r"|NODE_(NAME|IP)|POD_(NAME|IP)|SLURM_(?!ARRAY_TASK_ID).*|LD_PRELOAD|TMPDIR|SHLVL|_"
)


def systems() -> tuple[str, ...]:
    """The operating system's folders, and libraries' own caches and credentials. Each ends in a slash."""
    home = Path.home()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    temporary = tempfile.gettempdir()
    folders: list[str | Path] = [
        *_SYSTEM.split(),
        *(Path(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in ("bin", "lib", "pyvenv.cfg")),
        *(home / name for name in _IN_HOME.split()),
        *(cache / name for name in _IN_CACHE.split()),
        *(home / ".config" / name for name in _IN_CONFIG.split()),
        *filter(None, map(os.environ.get, _CACHE_VARIABLES.split())),
        Path(os.environ.get("RAY_TMPDIR") or temporary, "ray"),
    ]
    return (*(f"{Path(each)}/" for each in folders), f"{temporary}/torchinductor_")


def too_broad() -> list[str]:
    """Folders that hold far more than any job's data, and so never count as a whole."""
    usual = (
        Path.home(),
        Path(tempfile.gettempdir()),
        Path("/tmp"),
        Path("/var/tmp"),
        Path("/usr/local"),
        Path("/dev/shm"),
    )
    return sorted({str(each) for path in usual for each in (path, *path.parents)})


def is_placement(variable: str) -> bool:
    return bool(_PLACEMENT.fullmatch(variable))


def holds_instructions(name: str, content: bytes) -> bool:
    """Whether a file is a program or its settings, which may name paths and variables."""
    return name.endswith((".py", *_TEXTS)) or content.startswith(b"#!")


def variables_named_in(content: bytes) -> set[str]:
    """Return the variables that a file names: as a literal in capitals, or as a shell or OmegaConf spells them."""
    return {name.decode() for pattern in _VARIABLES for name in re.findall(pattern, content)}


def paths_named_in(name: str, content: bytes) -> set[str]:
    found = _QUOTED_PATH.findall(content)
    if not name.endswith(".py") or b"subprocess" in content or b"os.system" in content:
        found += _PATH.findall(content)
    return {each.decode(errors="replace") for each in found}


def places_in(texts: Iterable[str]) -> set[str]:
    """The absolute paths among `texts`. A pattern or a template stands for the folder that it starts in."""
    places = set()
    for text in texts:
        for word in {text, *re.split(r"[\s,=]+", text)}:
            word = os.path.expandvars(word.removeprefix("file://").removeprefix("sqlite:///"))
            if word.startswith(("/", "~")) and "\0" not in word:
                word = os.path.expanduser(word)  # noqa: PTH111
                fixed = _BEFORE_WILDCARD.match(word)[0]  # type: ignore[index]
                is_literal = fixed == word or os.path.exists(word)  # noqa: PTH110
                places.add(os.path.normpath(word if is_literal else fixed.rpartition("/")[0] or "/"))
    return {place for place in places if place.startswith("/") and not place.startswith("//")}
