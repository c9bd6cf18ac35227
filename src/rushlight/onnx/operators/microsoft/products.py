"""Products joined with transposes, activations or quantisation."""

from __future__ import annotations

from collections.abc import Callable

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import ModelError
from rushlight.functions.linear_algebra.blocks import BlockMatrix, block_linear
from rushlight.functions.linear_algebra.quantised import quantised_matmul
from rushlight.onnx.operators import activations, legacy
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.convolutions import conv
from rushlight.onnx.operators.microsoft.codes import (
    INT8_LEVEL,
    block_matrix,
    code_rows,
    group_for,
    unpack_codes,
    zero_rows,
)
from rushlight.onnx.operators.microsoft.common import microsoft, refuse, with_bias
from rushlight.onnx.operators.products import gemm
from rushlight.onnx.registry import Codes, Statistic
from rushlight.onnx.wide_floats import is_for_gpu
from rushlight.primitives.quantised import Coded
from rushlight.tensors.promotion import cast, widen
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor

_Integers = tuple[int, ...]

# Each activation's function, and its parameters in the order in which FusedConv lists them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "HardSwish": (functions.hardswish, ()),
    "Relu": (functions.relu, ()),
    "Sigmoid": (functions.sigmoid, ()),
    "Softplus": (functions.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (functions.tanh, ()),
    "Elu": (activations.elu, ("alpha",)),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
    "Clip": (functions.clamp, ("min", "max")),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "ParametricSoftplus": (legacy.parametric_softplus, ("alpha", "beta")),
    "ScaledTanh": (legacy.scaled_tanh, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
}


@microsoft("FusedConv")
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: str = "NOTSET",
    dilations: _Integers = (),
    group: int = 1,
    kernel_shape: _Integers = (),
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    activate, names = choose("activation", activation, _ACTIVATIONS)
    if names and len(activation_params) != len(names):
        raise ModelError(
            f"the activation {activation!r} takes {len(names)} parameter(s), got {activation_params}"
        )
    result = conv(
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return activate(result if residual is None else result + residual, **dict(zip(names, activation_params)))


@microsoft("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    activate, names = choose(
        "activation", activation, {name: x for name, x in _ACTIVATIONS.items() if name != "Clip"}
    )
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: given[name] for name in names if given[name] is not None}
    return activate(gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), **parameters)


def _arranged(x: Tensor, rows_come_first: int, is_transposed: int) -> Tensor:
    x = functions.movedim(x, 0, -2) if rows_come_first else x
    return x.transpose(-1, -2) if is_transposed and x.ndim > 1 else x


@microsoft("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    return functions.matmul(_arranged(a, transBatchA, transA), _arranged(b, transBatchB, transB)) * alpha


def as_block_matrix(
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
    weight_prepacked: int = 0,
) -> BlockMatrix | None:
    """Repack a MatMulNBits's weights, if it allows int8 activations and has blocks that a kernel takes."""
    refuse("MatMulNBits", weight_prepacked=weight_prepacked)
    if bits not in (2, 4, 8) or block_size < 1:
        raise ModelError(f"bits must be 2, 4 or 8 and block_size positive, got {bits} and {block_size}")
    if accuracy_level != INT8_LEVEL or g_idx is not None or group_for(block_size) is None or min(K, N) < 1:
        return None
    blocks = -(-K // block_size)
    zeros = None if zero_points is None else zero_rows(zero_points, N, blocks, bits)
    return block_matrix(
        code_rows(b, N, blocks * block_size, bits), scales.reshape((N, blocks)), zeros, bits, K
    )


@microsoft("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Codes | BlockMatrix,
    scales: Statistic | None,
    zero_points: Statistic | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
    weight_prepacked: int = 0,
) -> Tensor:
    """`a` times a matrix whose K by N weights are quantised in blocks along K.

    `accuracy_level` is the least precision that will do for `a`. At 4 the CPU rounds it to int8, and
    float32 serves the rest. A caller that has repacked the weights gives those as `b`, with no scales.
    """
    if isinstance(b, BlockMatrix):
        return with_bias(block_linear(a, b), bias).to(a.dtype)
    if scales is None:
        raise ModelError("MatMulNBits needs its scales")
    is_exported = state.trace is not None and state.trace.is_for_export
    level = 0 if a.device.type == "cuda" or is_for_gpu.get() or is_exported else accuracy_level
    sizes = {"K": K, "N": N, "bits": bits, "block_size": block_size, "weight_prepacked": weight_prepacked}
    if (matrix := as_block_matrix(b, scales, zero_points, g_idx, accuracy_level=level, **sizes)) is not None:
        return with_bias(block_linear(a, matrix), bias).to(a.dtype)
    blocks = -(-K // block_size)
    wide = widen(a)

    def by_row(of_blocks: Tensor) -> Tensor:
        """Return a row for each block, or for each of the K rows if `g_idx` says which block that is in."""
        rows = of_blocks.reshape((N, blocks)).t()
        return rows if g_idx is None else functions.index_select(rows, 0, g_idx[:K])

    zeros = cast(2 ** (bits - 1), dtypes.uint8)
    if zero_points is not None:
        zeros = by_row(zero_rows(zero_points, N, blocks, bits))
    codes = unpack_codes(code_rows(b, N, blocks * block_size, bits), bits)
    weights = Coded(codes[:, :K].t(), zeros, by_row(scales.to(wide.dtype)), levels=(0, 2**bits - 1))
    product = quantised_matmul(Coded(wide), weights, wide.dtype, block_size if g_idx is None else 0)
    return with_bias(product, bias).to(a.dtype)
