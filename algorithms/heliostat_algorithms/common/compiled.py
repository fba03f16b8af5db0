"""Numba's compiler. Importing this module without Numba names the extra that brings it."""

from typing import TYPE_CHECKING

from heliostat_algorithms.common.extras import require

__all__ = ["njit"]

if TYPE_CHECKING:
    from numba import njit
else:
    njit = require("numba", extra="numba").njit
