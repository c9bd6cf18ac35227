"""Loading object code into this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

import llvmlite.binding as llvm

_library_numbers = itertools.count()


@functools.cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps an object in one piece. The older linker may put code out of reach of its constants.
    return llvm.create_lljit_compiler(use_jit_link=True)


class Library:
    """Loaded machine code. It is unloaded when this object goes."""

    def __init__(self, object_code: bytes, names: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        self._tracker = builder.link(_linker(), f"library{next(_library_numbers)}")

    def address(self, name: str) -> int:
        return self._tracker[name]
