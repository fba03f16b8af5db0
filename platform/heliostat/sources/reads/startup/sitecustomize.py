"""Join this Python to the attempt that started it, and then run the `sitecustomize` that this one hides."""

import os
import sys

import _heliostat_cards
import _heliostat_child
import _heliostat_reads

_heliostat_cards.install()
_heliostat_reads.install()
_heliostat_child.install()

_here = os.path.dirname(__file__)
sys.path[:] = [each for each in sys.path if each != _here]
_this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ModuleNotFoundError as error:
    sys.modules[__name__] = _this
    if error.name != __name__:
        raise
