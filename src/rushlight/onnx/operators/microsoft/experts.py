"""Mixtures of experts. Each token reads the weights of only the experts that its router chooses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rushlight import functions
from rushlight.core.errors import ModelError, ShapeError, UnsupportedError
from rushlight.core.sizes import Size
from rushlight.functions.linear_algebra.blocks import BlockMatrix, block_linear
from rushlight.functions.networks.experts import mix_experts
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.microsoft.codes import INT8_LEVEL, block_matrix, code_rows, zero_rows
from rushlight.onnx.operators.microsoft.common import microsoft, need_axes, refuse
from rushlight.onnx.registry import Codes, Statistic
from rushlight.primitives.blocks import ACTIVATION_LEVELS, CHUNK, LEAST_STEP, PANEL_ROWS
from rushlight.tensors.tensor import Tensor

#: Multiplies rows by the weights of the expert with this number.
_Product = Callable[[Tensor, Size], Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor] | None] = {
    "relu": functions.relu,
    "gelu": lambda x: functions.gelu(x, approximate="tanh"),
    "silu": functions.silu,
    "identity": lambda x: x,
    "swiglu": None,
}
# Each int8 term holds 8 more bits of an activation, so three are as good as float32.
_EXACT_TERMS = 3


@dataclass(frozen=True)
class _Activation:
    kind: str
    alpha: float
    beta: float
    fusion: int
    limit: float

    def __call__(self, first: Tensor, third: Tensor | None) -> Tensor:
        if (function := choose("activation_type", self.kind, _ACTIVATIONS)) is not None:
            return function(first) if third is None else function(first) * third
        if (
            self.fusion not in (0, 1, 2)
            or (third is None) == (self.fusion == 0)
            or (third is None and first.shape[1] % 2)
        ):
            raise ModelError("swiglu needs fc3, or else a swiglu_fusion of 1 or 2 and both halves in fc1")
        if third is None:
            first, third = (first[:, 0::2], first[:, 1::2]) if self.fusion == 1 else first.chunk(2, 1)
        gate = first.clamp(max=self.limit)
        return (
            gate * functions.sigmoid(self.alpha * gate) * (third.clamp(-self.limit, self.limit) + self.beta)
        )


def _mix(
    x: Tensor,
    route: tuple[Tensor, Tensor],
    count: Size,
    products: Sequence[_Product | None],
    biases: Sequence[Tensor | None],
    activation: _Activation,
) -> Tensor:
    """`route` is each token's choices and their shares. The products are fc1, fc2 and fc3."""
    for bias in biases:
        if bias is not None and (bias.ndim != 2 or bias.shape[0] != count):
            raise ShapeError(f"a bias must have a row for each of {count} experts, got shape {bias.shape}")

    def layer(place: int, rows: Tensor, number: Size) -> Tensor:
        product, bias = products[place], biases[place]
        assert product is not None
        return product(rows, number) if bias is None else product(rows, number) + bias[number]

    def expert(rows: Tensor, number: Size) -> Tensor:
        third = None if products[2] is None else layer(2, rows, number)
        return layer(1, activation(layer(0, rows, number), third), number).to(x.dtype)

    return mix_experts(x.flatten(0, -2), *route, expert, int(count)).reshape(x.shape)


def _choices(x: Tensor, logits: Tensor, k: int) -> Tensor:
    need_axes("the input", x, 2, 3)
    need_axes("router_probs", logits, 2)
    if not 1 <= k <= logits.shape[1]:
        raise ModelError(f"k must be from 1 to the {logits.shape[1]} experts, got {k}")
    return logits.topk(k, 1).indices


def _float_product(weights: Tensor | None, count: Size) -> _Product | None:
    if weights is None:
        return None
    if weights.ndim != 3 or weights.shape[0] != count:
        raise ShapeError(
            f"the weights must be a matrix for each of {count} experts, got shape {weights.shape}"
        )
    return lambda rows, number: functions.matmul(rows, weights[number].t().to(rows.dtype))


@microsoft("MoE")
def mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1_experts_weights: Tensor,
    fc1_experts_bias: Tensor | None,
    fc2_experts_weights: Tensor,
    fc2_experts_bias: Tensor | None = None,
    fc3_experts_weights: Tensor | None = None,
    fc3_experts_bias: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Tensor:
    """`router_probs` are logits, despite their name."""
    refuse(
        "MoE", use_sparse_mixer=use_sparse_mixer, swiglu_limit_after_activation=swiglu_limit_after_activation
    )
    choices, count = _choices(x, router_probs, k), router_probs.shape[1]
    if normalize_routing_weights:
        shares = router_probs.gather(1, choices).softmax(1)
    else:
        shares = router_probs.softmax(1).gather(1, choices)
    weights = fc1_experts_weights, fc2_experts_weights, fc3_experts_weights
    return _mix(
        x,
        (choices, shares),
        count,
        [_float_product(each, count) for each in weights],
        (fc1_experts_bias, fc2_experts_bias, fc3_experts_bias),
        _Activation(activation_type, activation_alpha, activation_beta, swiglu_fusion, swiglu_limit),
    )


def stacked_matrices(
    codes: Tensor, scales: Tensor | None, zero_points: Tensor | None, bits: int, block_size: int
) -> BlockMatrix:
    """Repack one layer of all the experts. Without blocks, a whole row has one scale and one zero point."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"QMoE with weights of {bits} bits is not supported")
    if scales is None:
        raise ModelError("QMoE needs the scales of each of its weights")
    need_axes("an expert's weights", codes, 3)
    count, rows, depth = int(codes.shape[0]), int(codes.shape[1]), int(codes.shape[2]) * 8 // bits
    is_blocked = scales.ndim == 3 and block_size > 0
    blocks = depth // block_size if is_blocked else 1
    if (
        (is_blocked and (block_size % 16 or depth % block_size))
        or scales.numel() != count * rows * blocks
        or not depth
    ):
        raise ShapeError(
            f"scales of shape {scales.shape} do not fit {count} matrices of shape {(rows, depth)} "
            f"in blocks of {block_size}"
        )
    zeros = None
    if zero_points is not None:
        layout = (count * rows, blocks) if is_blocked else (count, rows)
        zeros = zero_rows(zero_points, *layout, bits)

    def by_row(x: Tensor, columns: int) -> Tensor:
        """Start each expert on a panel of its own, and give it this many columns."""
        x = x.reshape((count, rows, -1))
        x = functions.pad(x, (0, columns - x.shape[2], 0, -rows % PANEL_ROWS))
        return x.flatten(0, 1)

    padded = depth if is_blocked else depth + -depth % CHUNK
    matrix = block_matrix(
        by_row(code_rows(codes, count * rows, depth, bits), padded * bits // 8),
        by_row(scales, blocks),
        None if zeros is None else by_row(zeros, blocks),
        bits,
        depth,
    )
    return matrix._replace(words=matrix.words.unflatten(0, (count, -1)), rows=rows)


def _int8_terms(x: Tensor, group: int) -> Tensor:
    """Split `x` into terms that sum to it. Rounding their groups to int8 changes only the last."""
    depth = int(x.shape[1])
    rest, terms = functions.pad(x.float(), (0, -depth % group)).unflatten(1, (-1, group)), []
    for _ in range(_EXACT_TERMS - 1):
        step = (rest.detach().abs().amax(2, keepdim=True) / ACTIVATION_LEVELS).clamp(min=LEAST_STEP)
        terms.append((rest.detach() / step).round() * step)
        rest = rest - terms[-1]
    return functions.stack([*terms, rest], 1).flatten(2).narrow(2, 0, depth)


def _block_product(stack: BlockMatrix, count: Size, may_round: bool) -> _Product:
    if stack.words.shape[0] != count:
        raise ShapeError(f"the router has {count} experts, and the weights have {stack.words.shape[0]}")

    def product(rows: Tensor, number: Size) -> Tensor:
        matrix = stack._replace(words=stack.words[number])
        if may_round:
            return block_linear(rows, matrix)
        return block_linear(_int8_terms(rows, stack.format.rounding_group), matrix).sum(1)

    return product


@microsoft("QMoE")
def quantised_mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1_experts_weights: Codes | BlockMatrix,
    fc1_scales: Statistic | None,
    fc1_experts_bias: Tensor | None,
    fc2_experts_weights: Codes | BlockMatrix,
    fc2_scales: Statistic | None = None,
    fc2_experts_bias: Tensor | None = None,
    fc3_experts_weights: Codes | BlockMatrix | None = None,
    fc3_scales: Statistic | None = None,
    fc3_experts_bias: Tensor | None = None,
    fc1_zero_points: Tensor | None = None,
    fc2_zero_points: Tensor | None = None,
    fc3_zero_points: Tensor | None = None,
    router_weights: Tensor | None = None,
    *float_scales: Tensor | None,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Tensor:
    """MoE with integer weights. A caller that has repacked those gives them with no scales."""
    if quant_type != "int" or any(scale is not None for scale in float_scales):
        raise UnsupportedError(f"QMoE takes only integer weights with no global scales, got {quant_type!r}")
    refuse(
        "QMoE",
        use_sparse_mixer=use_sparse_mixer,
        swiglu_limit_after_activation=swiglu_limit_after_activation,
        weights_prepacked=weights_prepacked > 0,
    )
    choices, count = _choices(x, router_probs, k), router_probs.shape[1]
    if router_weights is None:
        shares = router_probs.gather(1, choices).softmax(1)
    elif router_weights.shape != router_probs.shape:
        raise ShapeError(f"router_weights must have shape {router_probs.shape}, got {router_weights.shape}")
    else:
        shares = router_weights.gather(1, choices)
        if normalize_routing_weights:
            total = shares.sum(1, keepdim=True)
            shares = functions.where(total == 0, 0.0, shares / total)

    def product(
        weights: Tensor | BlockMatrix | None, scales: Tensor | None, zeros: Tensor | None, bits: int
    ) -> _Product | None:
        if isinstance(weights, Tensor):
            weights = stacked_matrices(weights, scales, zeros, bits or expert_weight_bits, block_size)
        if weights is None:
            return None
        # ONNX Runtime rounds the activations of 8-bit blocks at every level.
        may_round = accuracy_level == INT8_LEVEL or (weights.format.bits == 8 and block_size > 0)
        return _block_product(weights, count, may_round)

    products = (
        product(fc1_experts_weights, fc1_scales, fc1_zero_points, fc1_expert_weight_bits),
        product(fc2_experts_weights, fc2_scales, fc2_zero_points, fc2_expert_weight_bits),
        product(fc3_experts_weights, fc3_scales, fc3_zero_points, fc3_expert_weight_bits),
    )
    return _mix(
        x,
        (choices, shares),
        count,
        products,
        (fc1_experts_bias, fc2_experts_bias, fc3_experts_bias),
        _Activation(activation_type, activation_alpha, activation_beta, swiglu_fusion, swiglu_limit),
    )
