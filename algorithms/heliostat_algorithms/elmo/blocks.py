"""A matrix on disk as small safetensors files of whole rows, so that any worker can write or read its own."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from heliostat_algorithms.common.errors import refusing
from heliostat_base.errors import UsageError

BLOCK_BYTES = 8 << 20


def write_rows(folder: Path, rows: Tensor, first: int) -> None:
    """Store `rows` as the matrix's rows from `first` on."""
    folder.mkdir(parents=True, exist_ok=True)
    count = max(1, BLOCK_BYTES // (rows.shape[1] * rows.itemsize))
    for start in range(0, len(rows), count):
        block = rows[start : start + count]
        save_file({"rows": block.cpu()}, folder / f"{first + start:09}-{first + start + len(block):09}.safetensors")


def read_rows(folder: Path, rows: Tensor, first: int) -> None:
    """Fill `rows` with the matrix's rows from `first` on."""
    position, end = first, first + len(rows)
    for file in sorted(folder.glob("*-*.safetensors")):
        with refusing(f"{file} is damaged", SafetensorError, ValueError):
            start, stop = map(int, file.stem.split("-"))
            if not start <= position < min(stop, end):
                continue
            with safe_open(file, "pt") as opened:
                block = opened.get_tensor("rows")
        if (block.dtype, block.shape) != (rows.dtype, (stop - start, rows.shape[1])):
            raise UsageError(f"{file} belongs to another model: it holds {block.dtype} of shape {list(block.shape)}.")
        stop = min(stop, end)
        rows[position - first : stop - first] = block[position - start : stop - start]
        position = stop
    if position < end:
        raise UsageError(f"{folder} is incomplete: no file holds row {position:,}.")
