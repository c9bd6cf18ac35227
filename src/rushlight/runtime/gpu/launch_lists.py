"""What one stage does on the GPU, as plain data. It is the `gpu_code` of the stage's `StageCode`.

Its buffers are the stage's inputs, its prepared weights, its outputs, and the arena's parts, in that order.
"""

from __future__ import annotations

from typing import NamedTuple

from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index
from rushlight.kernels.gpu.launching import Argument, Shape
from rushlight.runtime import encoding


class KernelLaunch(NamedTuple):
    name: str
    buffers: tuple[int, ...]
    shape: Shape
    arguments: tuple[Argument, ...]


class Matrices(NamedTuple):
    """A stack of matrices in a buffer. Distances are in elements."""

    buffer: int
    offset: Index
    #: From one matrix to the next, and from one line to the next.
    stride: Index
    pitch: Index
    #: Whether a line is a column, and not a row.
    is_transposed: bool


class ProductLaunch(NamedTuple):
    dtype: DType
    #: Of the batch, the rows, the depth and the columns.
    sizes: tuple[Index, ...]
    #: The left, the right and the result.
    matrices: tuple[Matrices, ...]


class LaunchList(NamedTuple):
    launches: tuple[KernelLaunch | ProductLaunch, ...]
    #: The inputs that are overwritten.
    written: tuple[int, ...]
    ptx: str

    def to_bytes(self) -> bytes:
        return encoding.dumps(self)

    @staticmethod
    def from_bytes(content: bytes) -> LaunchList:
        return encoding.loads(content)
