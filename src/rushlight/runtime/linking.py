"""Loading object code into this process."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterable

import llvmlite.binding as llvm

from rushlight.kernels import llvm_lock

# A linker keeps 9 KB of each library that it has ever loaded, and itself takes 120 KB. So each serves this
# many, and goes with the last of them.
_LIBRARIES_PER_LINKER = 32
_library_numbers = itertools.count()

llvm_lock.hold_at_forks_and_exit()


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps an object in one piece. The older linker may put code out of reach of its constants.
    return llvm.create_lljit_compiler(use_jit_link=True)


def _unload(tracker: llvm.ResourceTracker, linker: llvm.LLJIT) -> None:
    """Holding the linker makes it outlast its library. In a cycle, the collector would pick any order."""
    tracker.close()


class Library:
    """Loaded machine code. It is unloaded when this object goes."""

    def __init__(self, object_code: bytes, names: Iterable[str], others: Iterable[bytes] = ()) -> None:
        """Link an object file with the `others` that it needs, and look up these names."""
        builder = llvm.JITLibraryBuilder().add_current_process()
        for content in (object_code, *others):
            builder.add_object_img(content)
        for name in names:
            builder.export_symbol(name)
        generation, number = divmod(next(_library_numbers), _LIBRARIES_PER_LINKER)
        linker = _linker(generation)
        self._tracker = builder.link(linker, f"library{generation}_{number}")
        # At exit, a daemon thread may still be running this code.
        weakref.finalize(self, _unload, self._tracker, linker).atexit = False

    def address(self, name: str) -> int:
        return self._tracker[name]
