"""A stand-in for CuPy 14, over NumPy, for machines with no GPU.

It is meant to find mistakes, so it offers only what CuPy does, refuses what CuPy refuses, and gives a wrong
answer where CuPy's is undefined. "Device" memory is the host's, so its addresses serve simulated kernels.
"""

import contextlib
import sys
from types import ModuleType

import pytest

from rushlight.core import gpu
from rushlight.jit import purity

from . import arrays, cuda, functions, memory, ufuncs


def _members(source):
    return {name: getattr(source, name) for name in source.__all__}


def modules():
    """What `sys.modules` holds once CuPy is imported."""
    contents = {
        "cupy": {"ndarray": arrays.ndarray, **ufuncs.UFUNCS, **_members(functions)},
        "cupy.lib": {},
        "cupy.lib.stride_tricks": {"as_strided": functions.as_strided},
        "cupy.cuda": _members(memory),
        "cupy.cuda.memory": {**_members(memory), "OutOfMemoryError": memory.OutOfMemoryError},
        "cupyx": {},
        "cupyx.scipy": {},
        "cupyx.scipy.special": {"erf": ufuncs.erf},
    }
    for name, members in cuda.MODULES.items():
        contents[name] = {**contents.get(name, {}), **members}
    made = {name: ModuleType(name) for name in contents}
    for name, members in contents.items():
        vars(made[name]).update(members)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(made[parent], child, made[name])
    return made


@contextlib.contextmanager
def installed():
    """Inside, the machine seems to have CuPy and one GPU."""
    from .. import simulation  # It imports this package.

    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules().items():
            patch.setitem(sys.modules, name, module)
        simulation.install(sys.modules["cupy"], patch)
        # Like CuPy, the stand-in is no reason for a compiled function to run its Python.
        patch.setattr(purity, "_DEPENDENCIES", {*purity._DEPENDENCIES, __name__.partition(".")[0]})
        purity.role_of.cache_clear()
        gpu.absence.cache_clear()
        try:
            yield sys.modules["cupy"]
        finally:
            gpu.absence.cache_clear()
