"""Runs first in every Python that a test starts, most of which live for little longer than their imports.

By default, two fifths of the time to import RLlib and exit goes to the garbage collector.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
