"""Tell an attempt's supervisor what this process reads through Python.

A job's child may be any Python, so this needs only the standard library, and little of that. The hooks run on each
`open` and `stat` of a training loop, so what they have seen before costs one lookup.
"""

from __future__ import annotations

import marshal
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

SETTINGS_FILE = "observing"
MOST_FILES_NAMED = 100  # in one folder
MOST_FOLDERS_NAMED = 16  # with one parent

_CHANGING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_READING = os.O_RDONLY | os.O_CLOEXEC
_NOWHERE = ("\0", 0, "")
_CODE = (".py", ".pyc")
_IMPORTERS = ("importlib", "_frozen_importlib", "zipimport", "pkg_resources", "setuptools", "site")
_READERS_OF_CODE = (*_IMPORTERS, "runpy", "pkgutil", "tokenize", "linecache", "coverage", "pdb")
_READERS_OF_FOLDERS = ("pyarrow", "polars", "pandas", "xarray", "duckdb")
_STANDARD = (os.path.dirname(os.__file__) + "/", "<frozen", __file__)
_INSTALLED = ("/site-packages/", "/dist-packages/")
_stat = os.stat
_is_installed = False


class Crowds:
    """Takes a folder as a whole once much of it is read, which keeps the record and the cost small."""

    def __init__(self, too_broad: list[str]) -> None:
        self.folders: set[str] = set()
        self.trees: tuple[str, ...] = ()
        self._too_broad = too_broad
        self._files: dict[str, int] = {}
        self._subfolders: dict[str, int] = {}

    def covers(self, folder: str) -> bool:
        return folder in self.folders or f"{folder}/".startswith(self.trees)

    def add(self, folder: str) -> tuple[str, str] | None:
        """Count another file in `folder`. Returns what is taken whole from now on: `folder` or `tree`, and its path."""
        count = self._files[folder] = self._files.get(folder, 0) + 1
        if count > MOST_FILES_NAMED:
            self.folders.add(folder)
            return "folder", folder
        while count == 1 and (folder := os.path.dirname(folder)) not in self._too_broad:
            count = self._subfolders[folder] = self._subfolders.get(folder, 0) + 1
            if count > MOST_FOLDERS_NAMED:
                self.trees += (f"{folder}/",)
                return "tree", folder
        return None


def stamp(path: str) -> tuple[int, int, int, int] | None:
    """Return numbers that change whenever the file does, or None if nothing is there."""
    try:
        found = _stat(path)
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def kind_of(path: str) -> str:
    try:
        return "folder" if stat.S_ISDIR(_stat(path).st_mode) else "file"
    except (OSError, ValueError):
        return "absent"


def install() -> None:
    """Install the hooks, if this process belongs to an attempt whose reads are observed."""
    global _is_installed
    scratch = os.environ.get("HELIOSTAT_ATTEMPT")
    if scratch and not _is_installed and os.path.exists(f"{scratch}/{SETTINGS_FILE}"):
        _is_installed = True
        with open(f"{scratch}/{SETTINGS_FILE}", "rb") as file:
            _Reporter(f"{scratch}/news", **marshal.load(file)).start()


def handed_over(path: Any) -> None:
    """Note a path that is about to go to a reader written in C."""
    sys.audit("heliostat.handed", path, True)


class _Passing:
    """Stands in for a function of `os`. Like the original, it does not become a method when a class stores it."""

    def __init__(self, name: str, call: Callable[..., Any]) -> None:
        original = getattr(os, name)
        for abilities in os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids:
            if original in abilities:
                abilities.add(self)
        self.__name__ = self.__qualname__ = name
        self.__module__, self._call = "os", call
        setattr(os, name, self)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(*arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


class _Finder:
    def __init__(self, hear: Callable[[str, Any], None]) -> None:
        self._hear = hear

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self._hear(name, path)


class _Reporter:
    """The hooks. They skip `never` and `declared`, and `systems` too unless the job's own code asks."""

    def __init__(
        self,
        news: str,
        project: str,
        platform: tuple[str, ...],
        libraries: tuple[str, ...],
        never: tuple[str, ...],
        declared: tuple[str, ...],
        systems: tuple[str, ...],
        too_broad: list[str],
        prefix: str,
    ) -> None:
        self._news, self._project, self._platform = news, project, platform
        self._libraries, self._never, self._systems = libraries, (*never, *declared, _STANDARD[0]), systems
        self._declared = declared
        self._crowds = Crowds(too_broad)
        self._told: set[tuple[Any, ...]] = set()
        self._probed: dict[str, str] = {}
        # As the job spells them, so they hold only until it changes its folder.
        self._opened: set[str] = set()
        self._settled: set[str] = set()
        self._busiest = _NOWHERE  # a folder that counts whole, its name's length, and what in a path leads out of it
        self._listed_variables: dict[str, str] = {}
        if sys.prefix != prefix:  # another environment, whose libraries count by the names of their folders
            self._libraries, foreign = (), [each for each in sys.path if f"{each}/".endswith(_INSTALLED)]
            self._never += tuple(f"{each}/" for each in foreign)
            for folder in foreign:
                self._tell("names", folder)

    def start(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "import": lambda _, file, *__: self._on_open(file, "r", 0, is_code=True) if file else None,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.chdir": self._on_chdir,
            "os.mkdir": lambda path, *_: self._on_write(path, only_if_new=True),
            "os.remove": lambda path, *_: self._on_write(path),
            "os.rename": self._on_rename,
            "os.symlink": lambda target, *_: self._on_handed(target, reads_folders=True),
            "subprocess.Popen": lambda _, words, folder, __: self._on_command(words, folder),
            "os.system": lambda line: self._on_command([line], None),
            "os.exec": lambda _, words, __: self._on_command(words, None),
            "os.posix_spawn": lambda _, words, __: self._on_command(words, None),
            "ctypes.dlopen": self._on_handed,
            "sqlite3.connect": self._on_handed,
            "heliostat.handed": self._on_handed,
            "heliostat.saved": self._on_save_in_c,
        }
        opened, settled = self._opened, self._settled

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open" and arguments[2] == _READING and type(path := arguments[0]) is str:
                start, length, way_out = self._busiest
                if path.startswith(start) and path.find(way_out, length) < 0:
                    return
                if path in opened or (path[: path.rfind("/") + 1] in settled and not path.endswith(_CODE)):
                    return
            if event in handlers:
                try:
                    handlers[event](*arguments)
                except Exception:  # an error here would become the job's
                    self._tell("lost")

        sys.addaudithook(hear)
        sys.meta_path.insert(0, _Finder(self._on_import))
        sys.meta_path.append(_Finder(self._on_missed_import))
        self._watch_probes()
        self._watch_variables()

    def _tell(self, *message: Any) -> None:
        """Send news as `Channel.tell` does. The file is opened anew, since a job may close what it inherits."""
        content = marshal.dumps(("read", *message), 4)
        self._opened.add(self._news)
        try:
            descriptor = os.open(self._news, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:  # this process has outlived its attempt
            return
        try:
            os.write(descriptor, len(content).to_bytes(4, "big") + content)
        finally:
            os.close(descriptor)

    def _tell_once(self, *message: Any) -> None:
        if message not in self._told:
            self._told.add(message)
            self._tell(*message)

    def _callers(self) -> tuple[str, list[FrameType]]:
        """Return whose code asks (`job`, `library` or `platform`), and the standard library's frames between."""
        frame: FrameType | None = sys._getframe(1)
        between: list[FrameType] = []
        while frame:
            file = frame.f_code.co_filename
            if _INSTALLED[0] in file or _INSTALLED[1] in file or file.startswith(self._platform):
                if file != __file__ and frame.f_code.co_name != "load_without_draws":
                    return "platform" if file.startswith(self._platform) else "library", between
            elif not file.startswith(_STANDARD):
                return "job", between
            elif frame.f_code.co_name == "<module>":
                return "library", between
            elif file != __file__:
                between.append(frame)
            frame = frame.f_back
        return "platform", between

    def _is_asked_by(self, modules: tuple[str, ...]) -> bool:
        """Whether the call comes straight from one of these packages, or from the interpreter itself."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename == __file__:
            frame = frame.f_back
        name = str(frame.f_globals.get("__name__")) if frame else ""
        return not frame or name.partition(".")[0].replace("_external", "").replace("_metadata", "") in modules

    def _counted(self, given: Any) -> str | None:
        """Return the absolute path, or nothing if reads of it do not count."""
        if not isinstance(given, (str, bytes, os.PathLike)):
            return None
        path = os.path.abspath(os.fsdecode(given))
        closed = f"{path}/"
        if closed.startswith(self._project):
            return path
        if closed.startswith(self._never) or closed.startswith(self._libraries) or "-info/" in closed:
            return None
        if closed.startswith("/dev/") and not closed.startswith("/dev/shm/"):
            return None
        return None if closed.startswith(self._systems) and self._callers()[0] != "job" else path

    def _is_crowded(self, path: str) -> bool:
        folder = os.path.dirname(path)
        if self._crowds.covers(folder):
            return True
        if crowd := self._crowds.add(folder):
            self._tell("crowd", *crowd)
        return bool(crowd)

    def _on_open(self, given: Any, _: Any, flags: int, is_code: bool = False) -> None:
        if isinstance(given, int) or given == self._news:
            return
        if flags & _CHANGING:
            self._on_write(given, is_anew=not flags & os.O_APPEND)
            return
        given = os.fsdecode(given)
        spelt_folder = given[: given.rfind("/") + 1]
        path = os.path.abspath(given)
        if path.endswith(".pyc") and "/__pycache__/" in path:
            folder, name = path.rsplit("/__pycache__/", 1)
            path = f"{folder}/{name.partition('.')[0]}.py"
        library = next((each for each in self._libraries if path.startswith(each)), None)
        if library and not path.startswith((*self._platform, self._project)):
            name = path[len(library) :].partition("/")[0]
            if not name.endswith("-info"):
                self._tell_once("library", name.partition(".")[0], False)
        elif path.startswith(self._platform):
            self._tell_once("platform", path)
        elif path.endswith(".py") and (is_code or self._is_asked_by(_READERS_OF_CODE)):
            if self._counted(path) and (path, "code") not in self._told:
                self._told.add((path, "code"))
                self._tell("code", path, stamp(path))
        elif not self._counted(path):
            if path.startswith(self._declared):
                self._settle(spelt_folder, self._declared)
        elif not path.endswith(".py") and self._is_crowded(path):
            self._settle(spelt_folder, self._crowds.trees)
        else:
            self._opened.add(given)
            found = stamp(path)
            if found or not flags & os.O_CREAT:
                self._tell("file", path, found)
            else:
                self._on_write(path)

    def _settle(self, folder: str, trees: tuple[str, ...]) -> None:
        """Stop reporting reads in `folder`, as the job spells it, or in the one of `trees` that holds it."""
        self._settled.add(folder)
        tree = next((each for each in trees if folder.startswith(each)), None)
        if not (os.path.abspath(folder) + "/").startswith(self._project):  # whose modules must still be told
            self._busiest = (tree, len(tree), "..") if tree else (folder, len(folder), "/")

    def _on_write(self, given: Any, only_if_new: bool = False, is_anew: bool = False) -> None:
        path = None if isinstance(given, int) else os.path.abspath(os.fsdecode(given))
        path = path if path and f"{path}/".startswith(self._declared) else self._counted(given)
        if path and not (only_if_new and stamp(path)):
            self._tell_once("wrote", path)
            if is_anew and not f"{path}/".startswith((self._project, *self._declared)):
                self._tell("saved", path)  # each time, since a checkpoint is known by being saved again

    def _on_rename(self, old: Any, new: Any, *_: Any) -> None:
        self._on_write(old)
        self._on_write(new, is_anew=True)

    def _on_save_in_c(self, given: Any) -> None:
        if (path := self._counted(given)) and not path.startswith(self._project):
            self._on_write(path, is_anew=True)

    def _on_chdir(self, _: Any) -> None:
        self._opened.clear()
        self._settled.clear()
        self._busiest = _NOWHERE

    def _on_listing(self, given: Any) -> None:
        if path := self._counted("." if given is None else given):
            if self._is_asked_by(_IMPORTERS):
                self._tell_once("searched", path)
            elif (path, "listed") not in self._told and not f"{path}/".startswith(self._crowds.trees):
                self._told.add((path, "listed"))
                self._is_crowded(f"{path}/")
                self._tell("listing", path)

    def _on_handed(self, given: Any, reads_folders: bool = False) -> None:
        path = self._counted(given)
        if not path or (path, "handed") in self._told:
            return
        kind = kind_of(path)
        if kind == "file" and not self._is_crowded(path):
            self._tell("handed", path, stamp(path))
            self._told.add((path, "handed"))
        elif kind == "folder" and (reads_folders or self._is_asked_by(_READERS_OF_FOLDERS)):
            self._tell_once("handed_folder", path)
        elif kind == "folder" and self._callers()[0] != "library":  # it goes on to the files one by one
            self._tell_once("names", path)

    def _on_command(self, words: Any, folder: Any) -> None:
        if self._callers()[0] != "job":
            return
        self._tell_once("command")
        texts = [os.fsdecode(each) for each in (words if isinstance(words, (list, tuple)) else [words])]
        pieces = {piece.strip("'\"<>();|&").rpartition("=")[2] for text in texts for piece in text.split()}
        for word in filter(None, {*texts, *pieces}):
            path = self._counted(os.path.join(os.fsdecode(folder or ""), word))
            if path and not f"{path}/".startswith(self._systems):
                self._on_handed(path, reads_folders=True)

    def _on_import(self, name: str, path: Any) -> None:
        if path is None and self._callers()[0] == "job":
            self._tell_once("library", name, True)

    def _on_missed_import(self, name: str, path: Any) -> None:
        if self._callers()[0] == "job":
            folders = (each for each in path or sys.path if "__editable__" not in each)
            places = (self._counted(os.path.join(each, name.rpartition(".")[2])) for each in folders)
            for place in filter(None, places):
                if not f"{place}/".startswith(self._systems):
                    self._tell_once("probe", f"{place}.py", kind_of(f"{place}.py"))
                    self._tell_once("probe", place, kind_of(place))

    def _watch_probes(self) -> None:
        """Wrap the functions that test or expand a path, which raise no audit event."""
        expanduser, access, settled = os.path.expanduser, os.access, self._settled

        def probing(original: Callable[..., Any]) -> Callable[..., Any]:
            def call(path: Any, *arguments: Any, **options: Any) -> Any:
                if not (type(path) is str and path[: path.rfind("/") + 1] in settled):
                    try:
                        self._on_probe(path)
                    except Exception:
                        self._tell("lost")
                return original(path, *arguments, **options)

            return call

        def expand(path: Any) -> Any:
            expanded = expanduser(path)
            if expanded == path or self._callers()[0] == "library":
                sys.audit("heliostat.handed", expanded, False)
            return expanded

        _Passing("stat", probing(_stat))
        _Passing("access", probing(access))
        expand.__name__ = expand.__qualname__ = "expanduser"
        expand.__module__, os.path.expanduser = os.path.__name__, expand

    def _on_probe(self, given: Any) -> None:
        who, between = self._callers()
        names = [frame.f_code.co_name for frame in between]
        is_question = not names or names[-1] in ("exists", "isfile", "isdir", "is_file", "is_dir")
        is_measure = not names or names[-1] in ("stat", "getsize", "getmtime")
        if who != "job" or not (is_question or is_measure) or not (path := self._counted(given)):
            return
        kind = kind_of(path)
        if path not in self._probed and self._is_crowded(path):
            spelt = os.fsdecode(given)
            self._settled.add(spelt[: spelt.rfind("/") + 1])
        elif is_measure and kind == "file" and (path, "measured") not in self._told:
            self._told.add((path, "measured"))
            self._tell("file", path, stamp(path))
        elif self._probed.get(path) != kind:
            self._probed[path] = kind
            self._tell("probe", path, kind)

    def _watch_variables(self) -> None:
        """Report each variable that is looked up. Copying the whole environment, as for a child, reads none."""
        environment: Any = type(os.environ)
        get, iterate, listed = environment.__getitem__, environment.__iter__, self._listed_variables

        def get_watched(variables: Any, name: Any) -> Any:
            is_text = isinstance(name, (str, bytes))
            if is_text and listed.get(name) is not name and ("variable", name) not in self._told:  # noqa: SIM102
                if self._callers()[0] == "job":
                    self._tell_once("variable", os.fsdecode(name))
            return get(variables, name)

        def iterate_watched(variables: Any) -> Any:
            for name in iterate(variables):
                listed[name] = name
                yield name

        environment.__getitem__, environment.__iter__ = get_watched, iterate_watched
