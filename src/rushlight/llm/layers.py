"""Layers around weights that exist already, as floats of any width or in blocks. Activations are float32."""

from __future__ import annotations

from rushlight.core.sizes import Size
from rushlight.functions.linear_algebra.blocks import BlockMatrix, block_linear, block_rows
from rushlight.nn import functional
from rushlight.nn.module import Module
from rushlight.nn.parameter import Buffer, Parameter
from rushlight.primitives.blocks import BlockFormat
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor


class MatrixLayer(Module):
    """A layer with a matrix [rows, depth], or a stack of them. Blocks are a buffer, and not trained."""

    weight: Tensor
    format: BlockFormat | None

    def __init__(self, weight: Tensor | BlockMatrix | MatrixLayer) -> None:
        """Given another layer, it shares that layer's matrix."""
        super().__init__()
        matrix = weight.matrix if isinstance(weight, MatrixLayer) else weight
        if isinstance(matrix, BlockMatrix):
            self.format, self.rows, self.depth = matrix.format, matrix.rows, matrix.depth
            self.weight = matrix.words if isinstance(weight, MatrixLayer) else Buffer(matrix.words)
        else:
            self.format, self.rows, self.depth = None, int(matrix.shape[-2]), int(matrix.shape[-1])
            self.weight = matrix if isinstance(weight, MatrixLayer) else Parameter(matrix)

    @property
    def matrix(self) -> Tensor | BlockMatrix:
        """The weight, with its format if it has one."""
        if self.format is None:
            return self.weight
        return BlockMatrix(self.weight, self.format, self.rows, self.depth)

    def extra_repr(self) -> str:
        kind = self.weight.dtype.name if self.format is None else f"{self.format.bits} bits"
        return f"{self.rows} x {self.depth}, {kind}"


class Embedding(MatrixLayer):
    """A row for each index."""

    def forward(self, indices: Tensor) -> Tensor:
        if self.format is None:
            return widen(functional.embedding(indices, self.weight))
        return block_rows(BlockMatrix(self.weight, self.format, self.rows, self.depth), indices)


class Linear(MatrixLayer):
    """`x @ weight.T + bias`. Of a stack of matrices, each call picks one."""

    bias: Parameter | None

    def __init__(self, weight: Tensor | BlockMatrix | MatrixLayer, bias: Tensor | None = None) -> None:
        super().__init__(weight)
        self.register_parameter("bias", None if bias is None else Parameter(bias))

    def forward(self, x: Tensor, pick: Size | None = None) -> Tensor:
        weight = self.weight if pick is None else self.weight[pick]
        if self.format is None:
            product = functional.linear(x, weight.to(x.dtype))
        else:
            product = block_linear(x, BlockMatrix(weight, self.format, self.rows, self.depth))
        return product if self.bias is None else product + self.bias


class Norm(Module):
    """A layer norm if it has a bias, and otherwise an RMS norm. It multiplies by `offset + weight`."""

    bias: Parameter | None

    def __init__(self, weight: Tensor, bias: Tensor | None, epsilon: float, offset: float) -> None:
        super().__init__()
        self.epsilon, self.offset = epsilon, offset
        self.weight = Parameter(weight)
        self.register_parameter("bias", None if bias is None else Parameter(bias))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.to(x.dtype)
        weight = weight + self.offset if self.offset else weight
        if self.bias is None:
            return functional.rms_norm(x, weight.shape, weight, self.epsilon)
        return functional.layer_norm(x, weight.shape, weight, self.bias.to(x.dtype), self.epsilon)
