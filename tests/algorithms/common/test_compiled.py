"""The cache of machine code, across processes and copies of the source."""

import sys

import pytest

from support.commands import run
from support.written import write_files

pytestmark = pytest.mark.slow

KERNEL = """
from heliostat_algorithms.common.compiled import compiled
from method.constants import FACTOR

@compiled()
def scaled(value):
    return value * FACTOR
"""
CALL = "from method.kernel import scaled as f; print(f(2), f(0.25), f.stats.cache_hits.total())"


@pytest.fixture
def in_new_copy(tmp_path, tmp_path_factory):
    """Gives the kernel's two results, and the number that needed no compiling."""

    def call(factor):
        folder = tmp_path_factory.mktemp("copy")
        write_files(folder, {"method/kernel.py": KERNEL, "method/constants.py": f"FACTOR = {factor}"})
        variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
        return run(sys.executable, "-c", CALL, cwd=folder, env=variables).stdout.split()

    return call


def test_a_copy_compiles_nothing_until_an_imported_constant_changes_or_a_file_is_damaged(in_new_copy, tmp_path):
    assert in_new_copy(factor=3) == ["6", "0.75", "0"]
    assert in_new_copy(factor=3) == ["6", "0.75", "2"]
    assert in_new_copy(factor=5) == ["10", "1.25", "0"]
    for number, file in enumerate((tmp_path / "cache/numba/heliostat").iterdir()):
        file.write_bytes(file.read_bytes()[: 100 * number])
    assert in_new_copy(factor=3) == ["6", "0.75", "0"]


def test_a_cache_that_cannot_be_written_is_no_error(in_new_copy, tmp_path):
    (tmp_path / "cache").touch()
    assert in_new_copy(factor=3) == ["6", "0.75", "0"]
