"""The one decoder-only transformer, which its configuration makes any family's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import DTypeError, InputError, ShapeError
from rushlight.core.sizes import Size
from rushlight.functions.networks.attention import attend
from rushlight.functions.networks.experts import mix_experts
from rushlight.llm.cache import Cache
from rushlight.llm.configuration import ACTIVATIONS, Configuration, ExpertsConfiguration
from rushlight.llm.layers import Embedding, Linear, MatrixLayer, Norm
from rushlight.llm.rotary import rotate
from rushlight.llm.weights import Weight, Weights
from rushlight.nn.containers import ModuleList
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class Step(NamedTuple):
    """What all layers need to know of the tokens at hand."""

    #: int64 [batch, length].
    positions: Tensor
    #: One for each of the configuration's `rotaries`.
    rotations: Sequence[Tensor]
    cache: Cache | None


def _linear(weights: Weights, rows: int, depth: int, has_bias: bool) -> Linear:
    return Linear(weights.matrix(rows, depth), weights.vector("bias", rows) if has_bias else None)


def _norm(configuration: Configuration, weights: Weights, width: int) -> Norm:
    family = configuration.family
    bias = weights.vector("bias", width) if family.is_like_gpt2 else None
    return Norm(weights.vector("weight", width), bias, configuration.epsilon, float(family.is_like_gemma))


def _last(x: Tensor, count: Size | None) -> Tensor:
    """Return the last `count` tokens of each row, or all."""
    return x if count is None else x.narrow(1, x.shape[1] - count, count)


class Attention(Module):
    """Causal attention, in which groups of query heads share a head of keys and values."""

    def __init__(self, configuration: Configuration, weights: Weights, number: int) -> None:
        super().__init__()
        family, layer, width = configuration.family, configuration.layers[number], configuration.width
        self.number, self.window, self.rotary = number, layer.window, layer.rotary
        self.scale, self.cap = layer.score_scale, configuration.score_cap
        self.head_width, self.key_heads = configuration.head_width, configuration.key_heads
        queries, keys = configuration.heads * self.head_width, self.key_heads * self.head_width
        self.widths = queries, keys, keys
        self.is_joined, self.has_norms = family.has_joined_projections, family.has_head_norms
        has_biases = configuration.has_attention_biases or family.has_input_biases
        if self.is_joined:
            self.qkv_proj = _linear(weights / "qkv_proj", sum(self.widths), width, has_biases)
        else:
            self.q_proj = _linear(weights / "q_proj", queries, width, has_biases)
            self.k_proj = _linear(weights / "k_proj", keys, width, has_biases)
            self.v_proj = _linear(weights / "v_proj", keys, width, has_biases)
        self.o_proj = _linear(weights / "o_proj", width, queries, configuration.has_attention_biases)
        if self.has_norms:
            self.q_norm = _norm(configuration, weights / "q_norm", self.head_width)
            self.k_norm = _norm(configuration, weights / "k_norm", self.head_width)

    def forward(self, x: Tensor, step: Step, kept: Size | None) -> Tensor:
        if self.is_joined:
            parts = self.qkv_proj(x).split(self.widths, dim=-1)
        else:
            parts = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        query, key, value = (part.unflatten(-1, (-1, self.head_width)) for part in parts)
        if self.has_norms:
            query, key = self.q_norm(query), self.k_norm(key)
        if self.rotary is not None:
            query, key = rotate(query, step.rotations[self.rotary]), rotate(key, step.rotations[self.rotary])
        keys, values = key.transpose(1, 2), value.transpose(1, 2)
        if step.cache is not None:
            keys, values = step.cache.extend(self.number, keys, values)

        # [batch, key heads, group, length, width], beside keys and values with a group of 1.
        query = _last(query, kept).unflatten(2, (self.key_heads, -1)).permute(0, 2, 3, 1, 4)
        own = _last(step.positions, kept)[:, None, None, :, None]
        others = functions.arange(keys.shape[2], device=x.device)
        masks = [others <= own] if self.window is None else [others <= own, others > own - self.window]
        mixed = attend(query, keys.unsqueeze(2), values.unsqueeze(2), masks, self.scale, self.cap)
        return self.o_proj(mixed.permute(0, 3, 1, 2, 4).flatten(2))


class MLP(Module):
    """`down(activation(gate(x)) * up(x))`, or with no gate `down(activation(up(x)))`."""

    def __init__(self, configuration: Configuration, weights: Weights, inner_width: int) -> None:
        super().__init__()
        width, has_biases = configuration.width, configuration.has_mlp_biases
        self.activation = configuration.activation
        self.has_gate = not configuration.family.is_like_gpt2
        self.is_joined = self.has_gate and configuration.family.has_joined_projections
        if self.is_joined:
            self.gate_up_proj = _linear(weights / "gate_up_proj", 2 * inner_width, width, has_biases)
        else:
            if self.has_gate:
                self.gate_proj = _linear(weights / "gate_proj", inner_width, width, has_biases)
            self.up_proj = _linear(weights / "up_proj", inner_width, width, has_biases)
        self.down_proj = _linear(weights / "down_proj", width, inner_width, has_biases)

    def forward(self, x: Tensor, expert: Size | None = None) -> Tensor:
        """With stacked weights, `expert` says which to use."""
        activation = ACTIVATIONS[self.activation]
        if not self.has_gate:
            return self.down_proj(activation(self.up_proj(x, expert)), expert)
        if self.is_joined:
            gate, up = self.gate_up_proj(x, expert).chunk(2, dim=-1)
        else:
            gate, up = self.gate_proj(x, expert), self.up_proj(x, expert)
        return self.down_proj(activation(gate) * up, expert)


class Mixture(Module):
    """A router, and the few MLPs that it chooses for each token."""

    def __init__(self, configuration: Configuration, weights: Weights, experts: ExpertsConfiguration) -> None:
        super().__init__()
        self.count, self.chosen, self.is_normalised = experts.count, experts.chosen, experts.is_normalised
        self.gate = Linear((weights / "gate").matrix(experts.count, configuration.width, least_bits=16))
        self.experts = MLP(configuration, (weights / "experts").stacked(experts.count), experts.inner_width)

    def forward(self, x: Tensor) -> Tensor:
        shares, choices = self.gate(x).softmax(-1).topk(self.chosen)
        if self.is_normalised:
            shares = shares / shares.sum(-1, keepdim=True)
        return mix_experts(x, choices, shares, self.experts, self.count, list(self.experts.parameters()))


class Layer(Module):
    """Attention and then an MLP, each added to the residual stream."""

    def __init__(self, configuration: Configuration, weights: Weights, number: int) -> None:
        super().__init__()
        experts, width = configuration.layers[number].experts, configuration.width
        self.has_output_norms = configuration.family.has_output_norms
        self.input_layernorm = _norm(configuration, weights / "input_layernorm", width)
        self.self_attn = Attention(configuration, weights / "self_attn", number)
        self.post_attention_layernorm = _norm(configuration, weights / "post_attention_layernorm", width)
        self.mlp = (
            Mixture(configuration, weights / "mlp", experts)
            if experts
            else MLP(configuration, weights / "mlp", configuration.inner_width)
        )
        if self.has_output_norms:
            self.pre_feedforward_layernorm = _norm(
                configuration, weights / "pre_feedforward_layernorm", width
            )
            self.post_feedforward_layernorm = _norm(
                configuration, weights / "post_feedforward_layernorm", width
            )

    def forward(self, x: Tensor, step: Step, kept: Size | None = None) -> Tensor:
        """All tokens give keys and values, but only the last `kept` give results."""
        attended, x = self.self_attn(self.input_layernorm(x), step, kept), _last(x, kept)
        if self.has_output_norms:
            x = x + self.post_attention_layernorm(attended)
            return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
        x = x + attended
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(Module):
    """A language model's network. Its parts have the names that transformers gives Llama's."""

    def __init__(self, configuration: Configuration, weights: Weights) -> None:
        super().__init__()
        family, width = configuration.family, configuration.width
        self.context, self.vocabulary = configuration.context, configuration.vocabulary
        self.cache_shapes = [
            (configuration.key_heads, configuration.head_width) for _ in configuration.layers
        ]
        self.rotaries, self.logit_cap = configuration.rotaries, configuration.logit_cap
        self.embedding_scale = width**0.5 if family.is_like_gemma else 1.0
        # At 4 bits, these two would cost more accuracy than all the layers do.
        self.embed_tokens = Embedding((weights / "embed_tokens").matrix(self.vocabulary, width, least_bits=8))
        head: Weight | Embedding = self.embed_tokens
        if not weights.inventory.is_tied:
            head = (weights / "lm_head").matrix(self.vocabulary, width, least_bits=8)
        self.embed_positions = None
        if family.is_like_gpt2:
            table = (weights / "embed_positions").matrix(self.context, width, least_bits=16)
            self.embed_positions = Embedding(table)
        self.layers = ModuleList(
            Layer(configuration, weights / f"layers.{number}", number)
            for number in range(len(configuration.layers))
        )
        self.norm = _norm(configuration, weights / "norm", width)
        self.lm_head = Linear(head)

    @property
    def cache_dtype(self) -> DType:
        """That of the matrices if all are float32 or all float64, and otherwise float16."""
        found = {module.weight.dtype for module in self.modules() if isinstance(module, MatrixLayer)}
        return found.pop() if found in ({dtypes.float32}, {dtypes.float64}) else dtypes.float16

    def forward(self, ids: Tensor) -> Tensor:
        """Return the logits [batch, length, vocabulary] for ids [batch, length]."""
        if not isinstance(ids, Tensor) or not ids.dtype.is_integer:
            got = ids.dtype.name if isinstance(ids, Tensor) else type(ids).__name__
            raise DTypeError(f"a language model takes a tensor of integer token ids, got {got}")
        if ids.ndim != 2:
            raise ShapeError(f"a language model takes ids of shape (batch, length), got {tuple(ids.shape)}")
        if ids.shape[1] > self.context:
            raise InputError(f"{ids.shape[1]} tokens do not fit the model's context of {self.context}")
        positions = functions.arange(ids.shape[1], device=ids.device).unsqueeze(0)
        return self._logits(ids, positions, positions[:, -1:] + 1, None, None)

    def advance(self, ids: Tensor, cache: Cache, kept: Size) -> Tensor:
        """Add `ids` to the cache, and return the logits of the last `kept` positions."""
        return self._logits(ids, cache.positions, cache.lengths, cache, kept).float()

    def regime(self, length: int) -> list[int]:
        """Return what is equal for two lengths of a sequence only if its keys turn alike at both."""
        excesses = ((rotary, max(length - rotary.short_context, 0)) for rotary in self.rotaries)
        return [min(n, 1) if x.long_frequencies else n for x, n in excesses if x.short_context]

    def _logits(
        self, ids: Tensor, positions: Tensor, lengths: Tensor, cache: Cache | None, kept: Size | None
    ) -> Tensor:
        step = Step(positions, [rotary.rotation(positions, lengths) for rotary in self.rotaries], cache)
        x = self.embed_tokens(ids) * self.embedding_scale
        if self.embed_positions is not None:
            x = x + self.embed_positions(positions)
        *early, last = self.layers
        for layer in early:
            x = layer(x, step)
        logits = self.lm_head(self.norm(last(x, step, kept)))
        return (logits / self.logit_cap).tanh() * self.logit_cap if self.logit_cap else logits
