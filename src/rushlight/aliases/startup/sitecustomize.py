"""Repeats `install_as` in a child process. Python imports this at its start, from PYTHONPATH.

Any Python that the parent starts reads this file, whatever its version and its packages.
"""

import importlib.util
import os
import sys


def _start() -> None:
    # This file hides any other of its name, which must still run, and may put Rushlight on the path.
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)
        # A Python that has no Rushlight keeps its own libraries.
        if importlib.util.find_spec("rushlight") and importlib.util.find_spec("rushlight.aliases"):
            from rushlight.aliases import VARIABLE, install_as

            for name in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
                install_as(name)


_start()
