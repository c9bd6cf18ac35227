"""Mapping a file into memory, so that its tensors cost nothing until they are read."""

from __future__ import annotations

import functools
import mmap
import os
import weakref
from collections.abc import Callable

import numpy as np

from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array
from rushlight.core.errors import CheckpointError
from rushlight.saving import container
from rushlight.tensors.tensor import Tensor, wrap

#: By the id of the array that they are views of, where the living tensors lie in their mappings.
_spans: dict[int, tuple[mmap.mmap, int, int]] = {}


class MappedFile:
    """A file's bytes. Writes to them never reach the file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        with open(path, "rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._alive = weakref.WeakValueDictionary[tuple[int, int], Array]()

    def span(self, start: int, end: int) -> Array:
        """Return some bytes. Their pages leave the process when the array and all its views have died."""
        if (data := self._alive.get((start, end))) is None:
            data = self._alive[start, end] = np.frombuffer(self._memory, np.uint8, end - start, start)
            _spans[id(data)] = self._memory, start, end
            weakref.finalize(data, lambda key: _release(*_spans.pop(key)), id(data)).atexit = False
        return data


def mapped_tensors(path: str | os.PathLike[str]) -> dict[str, Callable[[], Tensor]]:
    """Return a function for each tensor in a safetensors file, which gives it."""
    try:
        with open(path, "rb") as file:
            entries, first = container.read_contents(file)[0], file.tell()
    except CheckpointError as error:
        error.locate(repr(str(path)))
        raise
    mapped = MappedFile(path)

    def read(entry: container.Entry) -> Tensor:
        array = container.decoded(mapped.span(first + entry.start, first + entry.end), entry)
        return wrap(array if array.flags.aligned else array.copy(), CPU)

    return {entry.name: functools.partial(read, entry) for entry in entries}


def release_pages(tensor: Tensor) -> None:
    """Give up a mapped tensor's pages until it is next read, unless it may have been written."""
    span, version = _spans.get(id(tensor._data.base)), tensor._version
    if span is not None and not (version.count or version.loans):
        _release(*span)


def _release(memory: mmap.mmap, start: int, end: int) -> None:
    """Give up the pages that lie wholly between these bytes, where the system allows it."""
    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if start < end and hasattr(mmap, "MADV_DONTNEED"):
        memory.madvise(mmap.MADV_DONTNEED, start, end - start)
