"""Reading a GGUF file's tensors. Quantised ones are repacked a band of rows at a time."""

from __future__ import annotations

import functools
import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from io import FileIO

import numpy as np

from rushlight.core import dtypes
from rushlight.core.allocation import ALIGNMENT, aligned_bytes
from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError
from rushlight.functions.linear_algebra.blocks import BlockMatrix
from rushlight.functions.linear_algebra.ggml_blocks import LAYOUTS, Layout, repack
from rushlight.llm.gguf.header import StoredTensor
from rushlight.primitives.blocks import PANEL_ROWS
from rushlight.saving.streams import MappedFile
from rushlight.tensors.tensor import Tensor, wrap

_FLOATS = {"F32": dtypes.float32, "F16": dtypes.float16, "BF16": dtypes.bfloat16}
#: A band and the few copies that repacking makes of it stay in the caches.
_BAND_BYTES = 1 << 20
#: Only whole stretches of 2 MiB can be huge pages, so matrices share allocations of about this size.
_SLAB_BYTES = 512 << 20


class TensorReader:
    """Reads the tensors of one model."""

    def __init__(self, tensors: Iterable[StoredTensor]) -> None:
        self._slab_size = min(
            sum(tensor.size for tensor in tensors if tensor.type not in _FLOATS), _SLAB_BYTES
        )
        # Held weakly, so that it goes at once if the loader converts its matrices to another precision.
        self._slab: Callable[[], Array | None] = lambda: None
        self._used = self._end = 0
        self._mapped = functools.cache(MappedFile)
        # The system clears each page that is first touched. For one slab, that overlaps with the tokenizer.
        executor = ThreadPoolExecutor(1)
        self._first_slab: Future[Array] | None = executor.submit(_touched_bytes, self._slab_size)
        executor.shutdown(wait=False)

    def read(self, tensor: StoredTensor, paired: int = 0) -> Tensor | BlockMatrix:
        """Read a tensor. If `paired` is a head's width, each head's even rows go before its odd ones."""
        if paired and (len(tensor.shape) > 2 or paired % 2 or tensor.shape[0] % paired):
            raise ModelError(
                f"the tensor {tensor.name!r} of shape {tensor.shape} is not heads of {paired} rows"
            )
        with FileIO(tensor.path) as file:
            if file.seek(0, os.SEEK_END) < tensor.start + tensor.size:
                raise _cut_short(file)
            file.seek(tensor.start)
            if tensor.type in _FLOATS:
                return self._read_floats(file, tensor, paired)
            if len(tensor.shape) < 2:
                raise ModelError(f"the tensor {tensor.name!r} is {tensor.type}, but only a matrix may be")
            return self._read_blocks(file, tensor, LAYOUTS[tensor.type], paired)

    def _read_floats(self, file: FileIO, tensor: StoredTensor, paired: int) -> Tensor:
        """Map a matrix, whose pages can then go once a program has packed it. Copy a vector."""
        dtype = _FLOATS[tensor.type]
        if paired or len(tensor.shape) < 2 or tensor.start % dtype.itemsize:
            stored = _fill(file, aligned_bytes(tensor.size))
        else:
            stored = self._mapped(tensor.path).span(tensor.start, tensor.start + tensor.size)
        return wrap(_unpaired(stored.view(dtype.numpy).reshape(tensor.shape), paired), CPU, dtype)

    def _read_blocks(self, file: FileIO, tensor: StoredTensor, layout: Layout, paired: int) -> BlockMatrix:
        *stack, rows, depth = tensor.shape
        spans, panels = -(-depth // layout.format.span), -(-rows // PANEL_ROWS)
        shape = *stack, panels, spans * layout.format.span_words, PANEL_ROWS
        words = self._allocate(4 * math.prod(shape)).view(np.int32).reshape(shape)
        unit = math.lcm(PANEL_ROWS, paired or 1)
        bands = -(-rows * tensor.row_size // _BAND_BYTES)
        step = -(-rows // (bands * unit)) * unit
        band = aligned_bytes(step * tensor.row_size).reshape(step, -1)
        for matrix in words.reshape(-1, *shape[-3:]):
            for first in range(0, rows, step):
                stored = _fill(file, band[: rows - first])
                destination = matrix[first // PANEL_ROWS : (first + step) // PANEL_ROWS]
                repack(destination, _unpaired(stored, paired), layout)
        return BlockMatrix(wrap(words, CPU), layout.format, rows, depth)

    def _allocate(self, size: int) -> Array:
        slab = self._slab()
        if slab is None or self._used + size > self._end:
            first, self._first_slab = self._first_slab, None
            aligned = (
                first.result()
                if first and size <= self._slab_size
                else aligned_bytes(max(size, self._slab_size))
            )
            slab = aligned.base
            assert slab is not None
            self._slab, self._used = weakref.ref(slab), aligned.ctypes.data - slab.ctypes.data
            self._end = self._used + aligned.size
        start, self._used = self._used, self._used + size + -size % ALIGNMENT
        return slab[start : start + size]


def _touched_bytes(count: int) -> Array:
    memory = aligned_bytes(count)
    memory[:: mmap.PAGESIZE] = 0
    return memory


def _cut_short(file: FileIO) -> ModelError:
    return ModelError(f"{file.name} was cut short while it was being read")


def _fill(file: FileIO, array: Array) -> Array:
    rest = array.reshape(-1).data
    while rest:  # One read gives at most 2 GiB.
        if not (count := file.readinto(rest)):
            raise _cut_short(file)
        rest = rest[count:]
    return array


def _unpaired(rows: Array, width: int) -> Array:
    """Undo the converter's permutation: llama.cpp rotates neighbours, and the decoder a head's halves."""
    if not width:
        return rows
    return rows.reshape(-1, width // 2, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
