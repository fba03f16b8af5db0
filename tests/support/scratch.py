"""Where the tests keep their files."""

import os
import shutil
from pathlib import Path

DISK, _MEMORY = Path("/tmp"), Path("/dev/shm")
_NEEDED_BYTES = 8 << 30


def _fits_in_memory():
    if not os.access(_MEMORY, os.W_OK) or os.statvfs(_MEMORY).f_flag & os.ST_NOEXEC:
        return False
    return shutil.disk_usage(_MEMORY).total >= _NEEDED_BYTES


# A study syncs each of its records, so on a disk many tests wait for longer than they compute.
TEMPORARY = _MEMORY if _fits_in_memory() else DISK
