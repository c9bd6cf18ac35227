"""The layers of hybrid decoders, such as Mamba and Gated DeltaNet, which keep a state in place of a cache."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight import functions
from rushlight.core import sizes
from rushlight.core.errors import ModelError, ShapeError
from rushlight.functions import control
from rushlight.onnx.operators.arguments import choose, need_rank, scalar
from rushlight.onnx.operators.microsoft.common import microsoft, need_axes, refuse, split_heads, with_bias
from rushlight.tensors.tensor import Tensor

_Activation = Callable[[Tensor], Tensor]
_SILU: dict[str, _Activation] = {"silu": functions.silu, "swish": functions.silu}
# For each `update_rule`, whether the state decays, and whether a value replaces what its key recalls.
_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


@microsoft("CausalConvWithState")
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> tuple[Tensor, Tensor]:
    """Convolve each channel with its past. The state is the inputs that the next call still needs."""
    refuse(
        "CausalConvWithState",
        input_channel_offset=input_channel_offset,
        input_channels=input_channels,
        ndim=ndim != 1,
        state_channels_last=state_channels_last not in (-1, channels_last),
        state_length=state_length,
        state_update_capacity=state_update_capacity,
        state_window=state_window,
    )
    activate = choose("activation", activation, {"none": lambda x: x, **_SILU})
    need_rank("CausalConvWithState", x, 3)
    channels = sizes.product(x.shape[2:]) if channels_last else x.shape[1]
    if (
        weight.ndim != 3
        or weight.shape[:2] != (channels, 1)
        or dilation < 1
        or (x.ndim > 3 and not channels_last)
    ):
        raise ShapeError(
            f"a weight of shape {weight.shape} with dilation {dilation} does not fit shape {x.shape}"
        )
    axis, taps = 1 if channels_last else 2, int(weight.shape[2])
    length, kept = x.shape[axis], (taps - 1) * dilation
    shape = (*x.shape[:axis], kept, *x.shape[axis + 1 :])
    if past_state is not None and past_state.shape != shape:
        raise ShapeError(f"past_state must have shape {shape}, got {past_state.shape}")
    joined = functions.cat([x.new_zeros(shape) if past_state is None else past_state, x], axis)
    sequence = joined.flatten(2).transpose(1, 2) if channels_last else joined
    geometry = {"strides": (1,), "before": (0,), "after": (0,), "dilations": (dilation,)}
    result = activate(functions.convolve(sequence, weight, bias, groups=int(channels), **geometry))
    return result.transpose(1, 2).reshape(x.shape) if channels_last else result, joined.narrow(
        axis, length, kept
    )


@microsoft("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> tuple[Tensor, Tensor]:
    """Keep a matrix from keys to values for each head, token by token. `chunk_size` is only a hint."""
    refuse("LinearAttention", state_window=state_window)
    decays, replaces = choose("update_rule", update_rule, _RULES)
    if (decays and decay is None) or (replaces and beta is None):
        raise ModelError(f"the rule {update_rule} lacks its decay or its beta")
    queries, values = split_heads(query, q_num_heads), split_heads(value, kv_num_heads)
    batch, _, length, depth = queries.shape
    need_axes("the key", key, 3)
    keys = split_heads(key, key.shape[2] // max(int(depth), 1))
    heads = max(q_num_heads, kv_num_heads)
    if heads % min(q_num_heads, kv_num_heads) or kv_num_heads % keys.shape[1] != 0:
        raise ShapeError(f"{q_num_heads}, {keys.shape[1]} and {kv_num_heads} heads do not divide into groups")
    shape = (batch, kv_num_heads, depth, values.shape[3])
    if past_state is not None and past_state.shape != shape:
        raise ShapeError(f"past_state must have shape {shape}, got {past_state.shape}")

    def for_heads(x: Tensor, count: int) -> Tensor:
        return functions.repeat_interleave(x, count // x.shape[1], 1)

    parts = {"query": for_heads(queries, heads), "key": for_heads(keys, kv_num_heads), "value": values}
    if decays and decay is not None:
        parts["kept"] = split_heads(functions.exp(decay), kv_num_heads)
    if replaces and beta is not None:
        parts["rate"] = split_heads(beta, beta.shape[-1])

    def body(_: Tensor, given: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        state, token = given[0], dict(zip(parts, given[1:]))
        state = state * token["kept"].unsqueeze(3) if decays else state
        update, place = token["value"], token["key"].unsqueeze(3)
        if replaces:
            update = token["rate"] * (update - (state * place).sum(2))
        state = state + place * update.unsqueeze(2)
        return [state], [(for_heads(state, heads) * token["query"].unsqueeze(3)).sum(2)]

    start = query.new_zeros(shape) if past_state is None else past_state
    scanned = [part.movedim(2, 0) for part in parts.values()]
    (state,), stacks = control.repeat(body, [start], length, query.device, scanned=scanned)
    result = stacks[0] if stacks else query.new_zeros((0, batch, heads, shape[3]))
    return result.transpose(0, 1).flatten(2) * (scale or 1 / math.sqrt(int(depth))), state


@microsoft("LinearAttentionGate")
def linear_attention_gate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None
) -> tuple[Tensor, ...]:
    decay = decay_scale * functions.softplus(with_bias(a, dt_bias))
    return (decay,) if b is None else (decay, functions.sigmoid(b))


@microsoft("GatedRMSNorm")
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    """Normalise each run of as many features as `scale` has, and multiply by the activated gate."""
    activate = choose("activation", activation, {"sigmoid": functions.sigmoid, **_SILU})
    need_axes("scale", scale, 1)
    groups = functions.unflatten(x, -1, (-1, scale.shape[0]))
    return functions.rms_norm(groups, scale.shape, scale, epsilon).reshape(x.shape) * activate(gate)


@microsoft("GatedAdd")
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    return x + y * (gate if gate_weight is None else functions.sigmoid(functions.matmul(gate, gate_weight)))


@microsoft("ScaledSiLU")
def scaled_silu(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1.0) -> Tensor:
    return functions.silu(x * (alpha if scale is None else scalar("scale", scale)))
