"""The families of models: how each differs from Llama, and what it assumes where a config.json is silent.

A setting that a family's defaults do not list is not that family's, and has no effect on it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Family:
    """What a `model_type` stands for."""

    defaults: Mapping[str, Any]
    #: This family's own names for settings, and for parts of the names of tensors.
    setting_names: Mapping[str, str] = field(default_factory=dict)
    tensor_names: Mapping[str, str] = field(default_factory=dict)
    #: Queries, keys and values have biases, though the attention's output may not.
    has_input_biases: bool = False
    has_head_norms: bool = False
    #: The results of attention and of the MLP are normalised too, before they join the residual stream.
    has_output_norms: bool = False
    #: One matrix gives queries, keys and values, and one the MLP's gate and input.
    has_joined_projections: bool = False
    #: Norms multiply by `1 + weight`, and embeddings by the root of their width.
    is_like_gemma: bool = False
    #: It has learned positions, layer norms, an MLP with no gate, and transposed matrices.
    is_like_gpt2: bool = False

    def with_defaults(self, **defaults: Any) -> Family:
        """Return the family with other defaults, or with further settings."""
        return replace(self, defaults={**self.defaults, **defaults})


def _sizes(
    vocabulary: int,
    width: int,
    inner: int | None,
    layers: int,
    heads: int,
    key_heads: int | None,
    context: int,
) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "max_position_embeddings": context,
    }


_BASE = Family(
    {
        "head_dim": None,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "rope_theta": 1e4,
        "rope_scaling": None,
        "rope_parameters": None,
        "partial_rotary_factor": None,
        "original_max_position_embeddings": None,
    }
)
_MISTRAL = _BASE.with_defaults(**_sizes(32000, 4096, 14336, 32, 32, 8, 131072))
_QWEN = _BASE.with_defaults(
    **_sizes(151936, 4096, 22016, 32, 32, 32, 32768),
    use_sliding_window=False,
    sliding_window=4096,
    max_window_layers=28,
    layer_types=None,
)
_GEMMA = replace(
    _BASE, setting_names={"hidden_act": "hidden_activation"}, has_output_norms=True, is_like_gemma=True
).with_defaults(
    head_dim=256,
    hidden_act="gelu_pytorch_tanh",
    tie_word_embeddings=True,
    attention_bias=False,
    query_pre_attn_scalar=256,
    sliding_window=4096,
    layer_types=None,
)

FAMILIES = {
    "llama": _BASE.with_defaults(
        **_sizes(32000, 4096, 11008, 32, 32, None, 2048), attention_bias=False, mlp_bias=False
    ),
    "mistral": _MISTRAL.with_defaults(sliding_window=4096, layer_types=None),
    "ministral": _MISTRAL.with_defaults(sliding_window=4096, layer_types=None),
    "mixtral": replace(_MISTRAL, setting_names={"moe_intermediate_size": "intermediate_size"}).with_defaults(
        rms_norm_eps=1e-5,
        rope_theta=1e6,
        sliding_window=None,
        num_local_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=14336,
    ),
    "qwen2": replace(_QWEN, has_input_biases=True),
    "qwen3": replace(_QWEN, has_head_norms=True).with_defaults(head_dim=128, attention_bias=False),
    "qwen3_moe": replace(
        _BASE, setting_names={"num_local_experts": "num_experts"}, has_head_norms=True
    ).with_defaults(
        **_sizes(151936, 2048, 6144, 24, 32, 4, 32768),
        attention_bias=False,
        use_sliding_window=False,
        sliding_window=4096,
        num_local_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=768,
        norm_topk_prob=False,
        decoder_sparse_step=1,
        mlp_only_layers=None,
    ),
    "gemma2": _GEMMA.with_defaults(
        **_sizes(256000, 2304, 9216, 26, 8, 4, 8192),
        sliding_window_pattern=2,
        attn_logit_softcapping=50.0,
        final_logit_softcapping=30.0,
    ),
    "gemma3_text": replace(_GEMMA, has_head_norms=True).with_defaults(
        **_sizes(262208, 2304, 9216, 26, 8, 4, 131072),
        sliding_window_pattern=6,
        rope_theta=1e6,
        rope_local_base_freq=1e4,
        final_logit_softcapping=None,
    ),
    "phi3": replace(_BASE, has_joined_projections=True).with_defaults(
        **_sizes(32064, 3072, 8192, 32, 32, None, 4096), rms_norm_eps=1e-5, sliding_window=None
    ),
    "smollm3": _BASE.with_defaults(
        **_sizes(128256, 2048, 11008, 36, 16, 4, 32768),
        rope_theta=2e6,
        tie_word_embeddings=True,
        attention_bias=False,
        mlp_bias=False,
        use_sliding_window=False,
        sliding_window=None,
        layer_types=None,
        no_rope_layers=None,
        no_rope_layer_interval=4,
    ),
    "gpt2": Family(
        {
            **_sizes(50257, 768, None, 12, 12, None, 1024),
            "hidden_act": "gelu_new",
            "rms_norm_eps": 1e-5,
            "tie_word_embeddings": True,
            "scale_attn_weights": True,
            "scale_attn_by_inverse_layer_idx": False,
        },
        setting_names={
            "hidden_size": "n_embd",
            "intermediate_size": "n_inner",
            "num_hidden_layers": "n_layer",
            "num_attention_heads": "n_head",
            "max_position_embeddings": "n_positions",
            "hidden_act": "activation_function",
            "rms_norm_eps": "layer_norm_epsilon",
        },
        tensor_names={
            "embed_tokens": "wte",
            "embed_positions": "wpe",
            "layers": "h",
            "input_layernorm": "ln_1",
            "self_attn": "attn",
            "qkv_proj": "c_attn",
            "o_proj": "c_proj",
            "post_attention_layernorm": "ln_2",
            "up_proj": "c_fc",
            "down_proj": "c_proj",
            "norm": "ln_f",
        },
        has_joined_projections=True,
        is_like_gpt2=True,
    ),
}
