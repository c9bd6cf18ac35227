"""From llama.cpp's description of a model to the config.json that transformers would have for it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from rushlight.core.errors import UnsupportedError
from rushlight.llm.families import FAMILIES
from rushlight.llm.gguf.header import Header
from rushlight.llm.settings import Settings

#: transformers' `model_type` for each `general.architecture`. Mistral and SmolLM 2 are "llama" in GGUF.
MODEL_TYPES = {
    "gemma2": "gemma2",
    "gemma3": "gemma3_text",
    "gpt2": "gpt2",
    "llama": "llama",
    "phi3": "phi3",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
    "smollm3": "smollm3",
}
#: Tensors that are settings to transformers.
ROTARY_TABLES = {
    "rope_freqs.weight": "frequency_factors",
    "rope_factors_long.weight": "long_factor",
    "rope_factors_short.weight": "short_factor",
}
#: Settings that go over as they are, if the file has them.
_PLAIN = {
    "attention.causal": "is_causal",
    "attention.rope_pattern": "no_rope_layers",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_weights_norm": "norm_topk_prob",
    "rope.freq_base_swa": "rope_local_base_freq",
}
_YARN = {
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_truncate": "truncate",
}
_READ = """
    block_count context_length embedding_length feed_forward_length expert_count expert_used_count
    expert_feed_forward_length attention.head_count attention.head_count_kv attention.key_length
    attention.value_length attention.layer_norm_epsilon attention.layer_norm_rms_epsilon
    attention.sliding_window attention.sliding_window_pattern rope.dimension_count rope.freq_base
    rope.scale_linear rope.scaling.type rope.scaling.factor rope.scaling.attn_factor
"""
#: These change no logit of a text. The tensors give the size of the vocabulary.
_HARMLESS = ("vocab_size", "pooling_type", "rope.scaling.finetuned", "vision.", "mm.")
#: Other settings are refused, unless they have the value that changes nothing. For most, that is 0.
_NEUTRAL = {"expert_gating_func": 1, "expert_weights_scale": 1, "rope.scaling.yarn_ext_factor": 1}
_SIZES_BY_LAYER = ("feed_forward_length", "attention.head_count", "attention.head_count_kv")
#: GGUF does not record how Gemma scales its scores. As llama.cpp does, know the 27B models by their layers.
_LAYERS_OF_27B = {"gemma2": 46, "gemma3": 62}


def read_config(header: Header, read_table: Callable[[str], list[float]]) -> dict[str, Any]:
    """Return the model's config.json. `read_table` gives the values of a tensor, by name."""
    architecture = architecture_of(header)
    settings, tensors = _own_settings(header.metadata, f"{architecture}."), header.tensors
    width, heads = settings.size("embedding_length"), settings.size("attention.head_count")
    head_width = settings.size("attention.key_length", width // heads)
    if settings.size("attention.value_length", head_width) != head_width:
        raise UnsupportedError(f"{architecture}.attention.value_length must equal the key_length")
    embedding = tensors.get("token_embd.weight")
    epsilon = f"attention.layer_norm_{'' if architecture == 'gpt2' else 'rms_'}epsilon"
    config = {
        "model_type": MODEL_TYPES[architecture],
        "vocab_size": embedding.shape[0] if embedding else 1,  # The loader names the missing tensor.
        "hidden_size": width,
        "intermediate_size": settings.size("feed_forward_length"),
        "num_hidden_layers": settings.size("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": settings.size("attention.head_count_kv", heads),
        "head_dim": head_width,
        "max_position_embeddings": settings.size("context_length"),
        "rms_norm_eps": settings.number(epsilon),
        "tie_word_embeddings": "output.weight" not in tensors,
        "attention_bias": "blk.0.attn_q.bias" in tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in tensors,
        "rope_theta": settings.number("rope.freq_base", 1e4),
        "rope_scaling": _rotary_scaling(settings, tensors, read_table),
        **_windows(settings, architecture),
        **_experts(settings, architecture),
        **_translated(settings, _PLAIN),
    }
    if (turned := settings.size("rope.dimension_count", head_width)) != head_width:
        config["partial_rotary_factor"] = (turned + 0.5) / head_width  # Its product is rounded down.
    if architecture in _LAYERS_OF_27B:
        is_27b = config["num_hidden_layers"] == _LAYERS_OF_27B[architecture]
        config["query_pre_attn_scalar"] = width // heads if is_27b else head_width
    names = FAMILIES[config["model_type"]].setting_names
    return {names.get(key, key): value for key, value in config.items()}


def architecture_of(header: Header) -> str:
    """Return the file's `general.architecture`, if it is supported."""
    return Settings(header.metadata).choice("general.architecture", MODEL_TYPES)


def _own_settings(metadata: Mapping[str, Any], prefix: str) -> Settings:
    values = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    for key in _SIZES_BY_LAYER:
        if isinstance(sizes := values.get(key), list) and len(set(sizes)) == 1:
            values[key] = sizes[0]
    idle = [
        key for key, value in values.items() if key.startswith(_HARMLESS) or value == _NEUTRAL.get(key, 0)
    ]
    settings = Settings(values, prefix)
    settings.refuse_others([*_READ.split(), *_PLAIN, *_YARN, *idle])
    return settings


def _translated(settings: Settings, names: Mapping[str, str]) -> dict[str, Any]:
    return {name: settings.values[key] for key, name in names.items() if key in settings}


def _rotary_scaling(
    settings: Settings, tensors: Collection[str], read_table: Callable[[str], list[float]]
) -> dict[str, Any]:
    tables = {key: read_table(name) for name, key in ROTARY_TABLES.items() if name in tensors}
    kind = settings.choice("rope.scaling.type", ("none", "linear", "yarn", "longrope"), "linear")
    factor = (
        settings.number_or_zero("rope.scaling.factor") or settings.number_or_zero("rope.scale_linear") or 1
    )
    magnitude = settings.number("rope.scaling.attn_factor", 1.0)
    if kind == "longrope" or tables.keys() - {"frequency_factors"}:  # Phi-3's files name no type.
        original = settings.size("rope.scaling.original_context_length", settings.size("context_length"))
        lengths = {"original_max_position_embeddings": original, "attention_factor": magnitude}
        return {"rope_type": "longrope", **lengths, **tables}
    if magnitude != 1:
        raise UnsupportedError("the setting rope.scaling.attn_factor is supported only with longrope")
    if kind == "yarn":
        return {"rope_type": "yarn", "factor": factor, **_translated(settings, _YARN), **tables}
    if kind == "linear" and factor != 1:
        return {"rope_type": "linear", "factor": factor, **tables}
    return {"rope_type": "default", **tables}


def _windows(settings: Settings, architecture: str) -> dict[str, Any]:
    window = settings.size("attention.sliding_window", 4096 if architecture == "gemma2" else 0, least=0)
    config: dict[str, Any] = {"sliding_window": window or None}
    if window and architecture == "llama":
        config["model_type"] = "mistral"
    # Converters copy Qwen's window even if it is switched off. So it applies only to layers that are listed.
    pattern = settings.values.get("attention.sliding_window_pattern")
    if isinstance(pattern, list):
        config["layer_types"] = ["sliding_attention" if slides else "full_attention" for slides in pattern]
    elif pattern is not None:
        config["sliding_window_pattern"] = pattern
    return config


def _experts(settings: Settings, architecture: str) -> dict[str, Any]:
    if architecture != "qwen3moe" and not settings.size("expert_count", 0, least=0):
        return {}
    chosen, inner = settings.size("expert_used_count"), settings.size("feed_forward_length")
    config = {"num_local_experts": settings.size("expert_count"), "num_experts_per_tok": chosen}
    if architecture == "llama":
        return {**config, "model_type": "mixtral"}
    if architecture != "qwen3moe":
        raise UnsupportedError(f"the architecture {architecture!r} is not supported with experts")
    inner = settings.size("expert_feed_forward_length", inner // chosen)
    return {**config, "moe_intermediate_size": inner, "norm_topk_prob": True}
