"""Runs first in every Python that a test starts, most of which live for little longer than their imports.

By default, two fifths of the time to import RLlib and exit goes to the garbage collector.
"""

import atexit
import gc
import os

gc.set_threshold(50_000, 100)
atexit.register(gc.freeze)

if "TESTS_WARM_SERVERS" in os.environ:
    import warm_start

    warm_start.hand_over()
