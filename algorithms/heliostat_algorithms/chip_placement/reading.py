"""Find the circuit among a user's files."""

from collections.abc import Sequence

from heliostat_algorithms.chip_placement.bookshelf import read_bookshelf
from heliostat_algorithms.chip_placement.config import LayoutConfig
from heliostat_algorithms.chip_placement.files import Design, text_of, unpacked_path
from heliostat_algorithms.chip_placement.lef_def import read_def
from heliostat_algorithms.common.named_files import NamedFile
from heliostat_base.errors import UsageError


def read_design(files: Sequence[NamedFile], layout: LayoutConfig) -> Design:
    """Read the chosen circuit: an .aux file, a .nets file that no .aux file stands beside, or a .def file."""
    by_path = {unpacked_path(file): file for file in files}
    listed = {path.parent for path in by_path if path.suffix == ".aux"}
    found = [
        path
        for path in by_path
        if path.suffix in (".aux", ".def") or (path.suffix == ".nets" and path.parent not in listed)
    ]
    chosen, wanted = found, (layout.circuit or "").lower()
    if wanted:
        in_folder = [path for path in found if path.parent.name == wanted]
        chosen = in_folder or [path for path in found if wanted in (path.stem, path.name, str(path))]
    if not found:
        raise UsageError("data holds no circuit. Name the folder or archive of its Bookshelf files, or a DEF file.")
    if len(chosen) != 1:
        raise UsageError(f"Choose one circuit with layout.circuit, among {', '.join(map(str, chosen or found)):.500}.")
    (path,) = chosen
    if path.suffix == ".def":
        libraries = [file for each, file in by_path.items() if each.suffix in (".lef", ".tlef")]
        return read_def(by_path[path], libraries, layout)
    parts = [each for each in by_path if each.with_suffix("") == path.with_suffix("")]
    if path.suffix == ".aux":
        lines = (line.partition("#")[0].rpartition(":")[2] for line in text_of(by_path[path]).lower().splitlines())
        parts = [path.parent / name.removesuffix(".gz") for line in lines for name in line.split()]
        parts = [each for each in parts if each.suffix in (".nodes", ".blocks", ".hardblocks", ".nets", ".pl", ".scl")]
        if missing := [each for each in parts if each not in by_path]:
            raise UsageError(f"{path} names {missing[0].name}, which is not beside it.")
        if not any(each.suffix == ".nets" for each in parts):
            raise UsageError(f"{path} names no .nets file.")
    return read_bookshelf({each.suffix: by_path[each] for each in parts}, layout)
