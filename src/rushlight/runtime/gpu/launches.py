"""A stage's launch list with its sizes filled in, and putting its launches on a stream."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.core import expressions, gpu
from rushlight.kernels.gpu import launching
from rushlight.kernels.language.grid import BLOCK
from rushlight.runtime.driver import check_shapes
from rushlight.runtime.gpu import workspace
from rushlight.runtime.gpu.blas import PlacedMatrices
from rushlight.runtime.gpu.launch_lists import KernelLaunch, LaunchList, ProductLaunch
from rushlight.runtime.program import StageCode

# cuBLAS picks its fastest kernels for operands that are aligned to this.
_BLOCK_ALIGNMENT = 256
_ARGUMENTS = {"bits": launching.bits, "reciprocal": launching.reciprocal}


def aligned(size: int) -> int:
    return -(-size // _BLOCK_ALIGNMENT) * _BLOCK_ALIGNMENT


class Launches:
    def __init__(
        self, code: StageCode, launch_list: LaunchList, kernels: Mapping[str, Any], sizes: tuple[int, ...]
    ) -> None:
        self._launch_list, self._kernels, self._sizes = launch_list, kernels, sizes
        bindings = dict(zip(code.symbols, sizes))
        self._size_of = functools.cache(functools.partial(expressions.evaluate, bindings=bindings))
        check_shapes(code.shapes, self._size_of)
        self.outputs = [(tuple(map(self._size_of, shape)), dtype.numpy) for shape, dtype in code.outputs]
        #: Where each of the arena's blocks starts, and where the last one ends.
        *self.block_starts, self.block_bytes = itertools.accumulate(
            (aligned(self._size_of(size)) for size in code.part_bytes), initial=0
        )

    def enqueue(
        self, stream: Any, *, status: int, parameters: Sequence[int], addresses: Sequence[int], tf32: bool
    ) -> None:
        """For each buffer, `parameters` has what our kernels take, and `addresses` what cuBLAS does."""
        if any(isinstance(launch, ProductLaunch) for launch in self._launch_list.launches):
            workspace.current().blas.use(stream)
        for number, launch in enumerate(self._launch_list.launches, 1):
            if isinstance(launch, KernelLaunch):
                buffers = (parameters[buffer] for buffer in launch.buffers)
                self._launch_kernel(launch, stream, [status, number, *self._sizes, *buffers])
            else:
                self._multiply(launch, stream, addresses, tf32)

    def _launch_kernel(self, launch: KernelLaunch, stream: Any, parameters: list[int]) -> None:
        items, team = map(self._size_of, launch.shape)
        if items:
            parameters += [_ARGUMENTS[kind](self._size_of(size)) for kind, size in launch.arguments]
            blocks = launching.block_count(items, team)
            self._kernels[launch.name]((blocks,), (BLOCK,), tuple(map(np.int64, parameters)), stream=stream)

    def _multiply(self, launch: ProductLaunch, stream: Any, addresses: Sequence[int], tf32: bool) -> None:
        batch, rows, depth, columns = sizes = tuple(map(self._size_of, launch.sizes))
        operands = [
            PlacedMatrices(
                addresses[stack.buffer] + self._size_of(stack.offset) * launch.dtype.itemsize,
                self._size_of(stack.stride),
                self._size_of(stack.pitch),
                stack.is_transposed,
            )
            for stack in launch.matrices
        ]
        result_bytes = batch * rows * columns * launch.dtype.itemsize
        if result_bytes and depth:
            workspace.current().blas.multiply(launch.dtype, sizes, operands, tf32=tf32)
        elif result_bytes:
            gpu.cupy().cuda.runtime.memsetAsync(operands[-1].address, 0, result_bytes, stream.ptr)
