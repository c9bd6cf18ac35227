"""`read_gguf`: a GGUF file as a `Source`, under transformers' names and conventions."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rushlight import functions
from rushlight.core.allocation import release_free_memory
from rushlight.core.devices import CPU
from rushlight.core.dtypes import float32
from rushlight.core.errors import ModelError, UnsupportedError
from rushlight.functions.linear_algebra.blocks import BlockMatrix
from rushlight.llm.families import FAMILIES
from rushlight.llm.gguf.architectures import ROTARY_TABLES, architecture_of, read_config
from rushlight.llm.gguf.header import Header, StoredTensor, read_header
from rushlight.llm.gguf.tensors import TensorReader
from rushlight.llm.gguf.vocabulary import named_end_ids, read_tokenizer
from rushlight.llm.sources import Source
from rushlight.tensors.tensor import Tensor

_OUTER_NAMES = {
    "token_embd": "model.embed_tokens",
    "position_embd": "model.embed_positions",
    "output_norm": "model.norm",
    "output": "lm_head",
}
_LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_qkv": "self_attn.qkv_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
}
_GEMMA_NAMES = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_OWN_LAYER_NAMES = {"gemma2": _GEMMA_NAMES, "gemma3": _GEMMA_NAMES, "phi3": {"ffn_up": "mlp.gate_up_proj"}}
#: Early files of Mixtral have a tensor for each expert.
_NAME = re.compile(r"(?:blk\.(?P<layer>\d+)\.)?(?P<part>\w+)(?P<expert>\.\d+)?\.(?P<kind>weight|bias)")
#: The parts of a model that read images.
_UNUSED = ("v.", "mm.")
#: The architectures whose queries and keys the converter permutes.
_PAIRED = ("llama", "smollm3")
_SAMPLING = {
    "general.sampling.temp": "temperature",
    "general.sampling.top_k": "top_k",
    "general.sampling.top_p": "top_p",
    "general.sampling.min_p": "min_p",
    "general.sampling.penalty_repeat": "repetition_penalty",
}


def read_gguf(path: str | os.PathLike[str]) -> Source:
    """Read a GGUF file's header and tokenizer. Its weights are read as they are asked for."""
    header = read_header(Path(path))
    reader = TensorReader(header.tensors.values())
    config = read_config(header, lambda name: _floats(reader, header.tensors[name]).tolist())
    weights = _weights(header, reader, config)
    tokenizer = read_tokenizer(header.metadata)
    release_free_memory()  # Building a large vocabulary leaves some 20 MB.
    generation = {name: header.metadata[key] for key, name in _SAMPLING.items() if key in header.metadata}
    if "temperature" in generation:
        generation["do_sample"] = True
    ends = tokenizer.end_ids if tokenizer else named_end_ids(header.metadata, config["vocab_size"])
    return Source(config, {**generation, "eos_token_id": list(ends)}, weights, tokenizer)


def _weights(
    header: Header, reader: TensorReader, config: dict[str, Any]
) -> dict[str, Callable[[], Tensor | BlockMatrix]]:
    architecture, family = architecture_of(header), FAMILIES[config["model_type"]]

    def read(tensor: StoredTensor) -> Tensor | BlockMatrix:
        if family.is_like_gemma and tensor.name.endswith("norm.weight"):
            return _floats(reader, tensor) - 1  # The converter adds the 1 of `1 + weight`.
        is_paired = architecture in _PAIRED and re.search(r"\.attn_[qk]\.", tensor.name)
        weight = reader.read(tensor, config["head_dim"] if is_paired else 0)
        is_turned = family.is_like_gpt2 and tensor.name.startswith("blk.") and len(tensor.shape) == 2
        return weight.t() if is_turned and isinstance(weight, Tensor) else weight

    weights: dict[str, Callable[[], Tensor | BlockMatrix]] = {}
    for name, tensor in header.tensors.items():
        if name not in ROTARY_TABLES and not name.startswith(_UNUSED):
            parts = _decoder_name(name, architecture).split(".")
            weights[".".join(family.tensor_names.get(part, part) for part in parts)] = functools.partial(
                read, tensor
            )
    if architecture == "llama":  # Its biases are optional one by one. Qwen in Llama's form lacks this one.
        for name in [name for name in weights if name.endswith("q_proj.bias")]:
            zeros = functools.partial(functions.zeros, config["hidden_size"], dtype=float32, device=CPU)
            weights.setdefault(name.replace("q_proj", "o_proj"), zeros)
    return weights


def _decoder_name(name: str, architecture: str) -> str:
    match = _NAME.fullmatch(name)
    if match and match["layer"] is None and match["part"] in _OUTER_NAMES and not match["expert"]:
        return f"{_OUTER_NAMES[match['part']]}.{match['kind']}"
    names = _LAYER_NAMES | _OWN_LAYER_NAMES.get(architecture, {})
    if not match or match["layer"] is None or match["part"] not in names:
        raise UnsupportedError(
            f"the tensor {name!r:.80} is not supported in the architecture {architecture!r}"
        )
    part = names[match["part"]]
    if match["expert"]:
        part = part.replace(".", f".experts{match['expert']}.", 1)
    return f"model.layers.{match['layer']}.{part}.{match['kind']}"


def _floats(reader: TensorReader, tensor: StoredTensor) -> Tensor:
    vector = reader.read(tensor)
    if not isinstance(vector, Tensor) or vector.ndim != 1:
        raise ModelError(f"the tensor {tensor.name!r} must be a vector, got the shape {tensor.shape}")
    return vector.float()
