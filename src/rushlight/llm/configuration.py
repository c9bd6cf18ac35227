"""The decoder's configuration, and how a config.json of any family and age gives it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rushlight.core.errors import ModelError, UnsupportedError
from rushlight.llm.families import FAMILIES, Family
from rushlight.llm.rotary import Rotary, read_rotary
from rushlight.llm.settings import Settings
from rushlight.nn import functional
from rushlight.tensors.tensor import Tensor

_tanh_gelu = functools.partial(functional.gelu, approximate="tanh")
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": functional.relu,
    "silu": functional.silu,
    "swish": functional.silu,
}
#: Settings that make another model if they are on, and what to say of each.
_REFUSED = {
    "quantization_config": "Open the unquantised model with precision='int4' or 'int8', or a GGUF file of it",
    "quantization": "Open the unquantised model with precision='int4' or 'int8', or a GGUF file of it",
    "add_cross_attention": "The decoder attends only to its own tokens",
    "is_encoder_decoder": "The decoder attends only to its own tokens",
    "use_bidirectional_attention": "The decoder attends only to earlier tokens",
    "pruned_heads": "All layers must have the same heads",
    "per_layer_config": "All layers must have the same sizes",
    "rope_interleaved": "Rotary embeddings turn the two halves of a head",
}
_FULL, _SLIDING = "full_attention", "sliding_attention"
# Far beyond any model, and small enough that a damaged file costs no time.
_MOST_LAYERS, _WIDEST_HEAD, _MOST_EXPERTS = 4096, 1 << 14, 1 << 16


@dataclass(frozen=True)
class ExpertsConfiguration:
    """A mixture of experts, each of which is an MLP."""

    count: int
    chosen: int
    inner_width: int
    #: Whether the shares of those chosen are scaled to add up to 1.
    is_normalised: bool


@dataclass(frozen=True)
class LayerConfiguration:
    """What may differ between layers."""

    #: How many keys a query sees, its own included. None is all.
    window: int | None
    #: Which of the configuration's `rotaries` it uses, if any.
    rotary: int | None
    score_scale: float
    experts: ExpertsConfiguration | None


@dataclass(frozen=True)
class Configuration:
    """All that sets the decoder, beside its weights."""

    family: Family
    vocabulary: int
    context: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    head_width: int
    activation: str
    epsilon: float
    has_attention_biases: bool
    has_mlp_biases: bool
    #: Bounds that a tanh puts on attention's scores and on the logits. 0 is none.
    score_cap: float
    logit_cap: float
    is_tied: bool
    rotaries: tuple[Rotary, ...]
    layers: tuple[LayerConfiguration, ...]


def read_configuration(config: Mapping[str, Any]) -> Configuration:
    """Return the configuration that the contents of a config.json describe."""
    family, settings = _family_and_settings(config)
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    key_heads = settings.size("num_key_value_heads", heads)
    if heads % key_heads:
        raise ModelError(f"num_key_value_heads must divide num_attention_heads, got {key_heads} and {heads}")
    head_width = settings.size("head_dim", width // heads, most=_WIDEST_HEAD)
    context = settings.size("max_position_embeddings")
    count = settings.size("num_hidden_layers", most=_MOST_LAYERS)
    turns = _layers_that_turn(family, settings, count)
    kinds = _layer_types(family, settings, turns)
    by_kind = {
        kind: read_rotary(_rope_parameters(family, settings, kind), head_width, context)
        for kind in sorted({kind for kind, does_turn in zip(kinds, turns) if does_turn})
    }
    rotaries = tuple(dict.fromkeys(by_kind.values()))
    layers = (
        LayerConfiguration(
            window=settings.size("sliding_window") if kinds[number] == _SLIDING else None,
            rotary=rotaries.index(by_kind[kinds[number]]) if turns[number] else None,
            score_scale=_score_scale(settings, head_width, number),
            experts=_experts(settings, number),
        )
        for number in range(count)
    )
    return Configuration(
        family=family,
        vocabulary=settings.size("vocab_size"),
        context=max((rotary.context for rotary in rotaries), default=context),
        width=width,
        inner_width=settings.size("intermediate_size", 4 * width),
        heads=heads,
        key_heads=key_heads,
        head_width=head_width,
        activation=settings.choice("hidden_act", ACTIVATIONS),
        epsilon=settings.number_or_zero("rms_norm_eps"),
        has_attention_biases=settings.flag("attention_bias", family.is_like_gpt2),
        has_mlp_biases=settings.flag("mlp_bias", family.is_like_gpt2),
        score_cap=settings.number_or_zero("attn_logit_softcapping"),
        logit_cap=settings.number_or_zero("final_logit_softcapping"),
        is_tied=settings.flag("tie_word_embeddings"),
        rotaries=rotaries,
        layers=tuple(layers),
    )


def _family_and_settings(config: Mapping[str, Any]) -> tuple[Family, Settings]:
    """Return the family, and its settings under Llama's names for them."""
    name = Settings(config).choice("model_type", [*FAMILIES, "gemma3"])
    if name == "gemma3":  # The text model of a checkpoint that also reads images.
        Settings(config).table("text_config")
        name, config = "gemma3_text", {**config, **(config.get("text_config") or {})}
    for key, advice in _REFUSED.items():
        if config.get(key):
            raise UnsupportedError(f"the setting {key} is not supported. {advice}")
    if config.get("is_causal") is False:
        raise UnsupportedError(
            "the setting is_causal must be true: the decoder attends only to earlier tokens"
        )
    family = FAMILIES[name]
    names = {key: family.setting_names.get(key, key) for key in family.defaults}
    values = {key: config.get(names[key], default) for key, default in family.defaults.items()}
    if "num_local_experts" in values and "num_local_experts" in config:  # Later releases write this for all.
        values["num_local_experts"] = config["num_local_experts"]
    return family, Settings(values, names=names)


def _layers_that_turn(family: Family, settings: Settings, count: int) -> list[bool]:
    """Return for each layer whether it has rotary embeddings."""
    if "no_rope_layers" in settings:  # Despite the name, a 1 is a layer that has them.
        return list(map(bool, settings.items("no_rope_layers", (0, 1), count)[:count]))
    interval = settings.size("no_rope_layer_interval", count + 1)
    return [not family.is_like_gpt2 and (number + 1) % interval != 0 for number in range(count)]


def _layer_types(family: Family, settings: Settings, turns: list[bool]) -> list[str]:
    count = len(turns)
    if "layer_types" in settings:
        kinds = settings.items("layer_types", (_FULL, _SLIDING), count)
        if len(kinds) > count:
            raise ModelError(f"the setting layer_types lists {len(kinds)} layers, and the model has {count}")
        return kinds
    if "sliding_window" not in settings or not settings.flag("use_sliding_window", True):
        return [_FULL] * count
    if "no_rope_layer_interval" in family.defaults:
        return [_FULL if does_turn else _SLIDING for does_turn in turns]
    first, pattern = (
        settings.size("max_window_layers", 0, 0),
        settings.size("sliding_window_pattern", count + 1),
    )
    return [_SLIDING if number >= first and (number + 1) % pattern else _FULL for number in range(count)]


def _rope_parameters(family: Family, settings: Settings, kind: str) -> Settings:
    """Gather one kind of layer's rotary settings, from wherever some release of transformers put them."""
    table = settings.table("rope_scaling" if settings.values.get("rope_scaling") else "rope_parameters")
    is_local = kind == _SLIDING and "rope_local_base_freq" in family.defaults
    if _FULL in table or _SLIDING in table:
        table = table.table(kind)
    elif is_local:  # Gemma 3 scales only the layers that see everything.
        table = Settings({})
    table = table.over(
        {
            "rope_theta": settings.number("rope_local_base_freq" if is_local else "rope_theta", 1e4),
            "partial_rotary_factor": settings.number("partial_rotary_factor", 1.0),
        }
    )
    if (original := "original_max_position_embeddings") in settings:
        table.values[original] = settings.size(original)
    if family is FAMILIES["phi3"]:
        table.values.setdefault(original, 4096)
        if table.values.get("rope_type", table.values.get("type")) in ("su", "yarn"):  # Its earlier names.
            table.values["rope_type"] = "longrope"
    elif table.number("partial_rotary_factor") != 1:
        raise UnsupportedError(
            "the setting partial_rotary_factor is supported only for the model_type 'phi3'"
        )
    return table


def _score_scale(settings: Settings, head_width: int, layer: int) -> float:
    scale = settings.number("query_pre_attn_scalar", head_width) ** -0.5
    scale = scale if settings.flag("scale_attn_weights", True) else 1.0
    return scale / (layer + 1) if settings.flag("scale_attn_by_inverse_layer_idx") else scale


def _experts(settings: Settings, layer: int) -> ExpertsConfiguration | None:
    count = settings.size("num_local_experts", 0, least=0, most=_MOST_EXPERTS)
    dense = settings.items("mlp_only_layers", range(_MOST_LAYERS)) if "mlp_only_layers" in settings else []
    if not count or layer in dense or (layer + 1) % settings.size("decoder_sparse_step", 1):
        return None
    return ExpertsConfiguration(
        count,
        settings.size("num_experts_per_tok", most=count),
        settings.size("moe_intermediate_size"),
        settings.flag("norm_topk_prob", True),
    )
