"""Python runs this first in each process that a test starts, since this folder is on its PYTHONPATH.

Torch and the trackers' clients make so many objects that searching them for cycles, during the imports and
again at the exit, would take a quarter of a short process's time.
"""

import atexit
import gc
import os

gc.set_threshold(200_000)
if not os.environ.get("TESTS_WHOLE_EXIT"):
    atexit.register(gc.freeze)
