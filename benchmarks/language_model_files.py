"""The GGUF files that benchmarks use. Each is made once, outside the checkout.

`python -m benchmarks.language_model_files smollm2 Q4_0 Q8_0` makes two of them and prints where they are.

A model is first written in F16, as llama.cpp's converter would write it. llama.cpp then quantises that,
so the mixture of types in a Q4_K_M file is the one that people download.
"""

import argparse
import ctypes
import functools
import json
import math
from collections.abc import Callable
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np

import rushlight as rl
from benchmarks.model_store import cached
from rushlight.core.dtypes import Array

SMOLLM2_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2_REPOSITORY = "openai-community/gpt2"
#: The shape of each weight, and a function that gives it, by transformers' names.
Weights = dict[str, tuple[tuple[int, ...], Callable[[], Array]]]

LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "max_position_embeddings": 131072,
    "num_attention_heads": 32,
    "num_hidden_layers": 16,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "vocab_size": 128256,
}
_LLAMA_WORDS, _LLAMA_MERGES = 128000, 280147


def gguf_file(model: str, quantisation: str) -> Path:
    """Return one of `MODELS` in a quantisation of llama.cpp's, such as "Q4_K_M".

    After a plus comes another type for the embedding, as in "Q4_K_M+Q8_0".
    """
    if quantisation == "F16":
        return cached(f"{model}-F16", MODELS[model], ".gguf")
    name = f"{model}-{quantisation}"
    return cached(name, lambda path: _quantise(gguf_file(model, "F16"), path, quantisation), ".gguf")


def silence_llama_cpp() -> None:
    import logging

    import llama_cpp  # noqa: F401

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)


def _quantise(source: Path, path: Path, quantisation: str) -> None:
    import llama_cpp

    silence_llama_cpp()
    options = llama_cpp.llama_model_quantize_default_params()
    mixture, _, embedding = quantisation.partition("+")
    options.ftype = gguf.LlamaFileType["ALL_F32" if mixture == "F32" else f"MOSTLY_{mixture}"]
    if embedding:
        options.token_embedding_type = options.output_tensor_type = gguf.GGMLQuantizationType[embedding]
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not quantise {source} to {quantisation}")


def _write_smollm2(path: Path) -> None:
    config = _read_json(SMOLLM2_REPOSITORY, "config.json")
    writer = _llama_writer(path, config)
    _add_vocabulary(writer, "smollm", *_read_vocabulary(SMOLLM2_REPOSITORY), config)
    writer.add_chat_template(_read_json(SMOLLM2_REPOSITORY, "tokenizer_config.json")["chat_template"])
    width = config["hidden_size"] // config["num_attention_heads"]

    def paired(name: str, weight: Array) -> Array:
        """Put side by side the rows that rotate together, as llama.cpp wants them."""
        if not name.endswith(("q_proj.weight", "k_proj.weight")):
            return weight
        return weight.reshape(-1, 2, width // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)

    _finish(writer, config["num_hidden_layers"], _read_weights(SMOLLM2_REPOSITORY, paired))


def _write_gpt2(path: Path) -> None:
    config = _read_json(GPT2_REPOSITORY, "config.json")
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    _add_vocabulary(writer, "gpt-2", *_read_vocabulary(GPT2_REPOSITORY), config)
    weights = _read_weights(GPT2_REPOSITORY, lambda name, weight: weight.T if ".c_" in name else weight)
    masks = (".attn.bias", ".attn.masked_bias")
    _finish(writer, config["n_layer"], {name: weights[name] for name in weights if not name.endswith(masks)})


def _write_llama1b(path: Path) -> None:
    """Write random weights in Llama 3.2 1B's sizes, with a vocabulary as slow to load as its own."""
    writer = _llama_writer(path, LLAMA_1B)
    words, merges = _grown_vocabulary()
    special = ["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"]
    special += [f"<|reserved_{n}|>" for n in range(LLAMA_1B["vocab_size"] - len(words) - len(special))]
    ids = {"bos_token_id": len(words), "eos_token_id": len(words) + 2}
    _add_vocabulary(writer, "llama-bpe", words + special, merges, set(special), ids)
    writer.add_chat_template("{{ bos_token }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}")
    width, inner = LLAMA_1B["hidden_size"], LLAMA_1B["intermediate_size"]
    head = width // LLAMA_1B["num_attention_heads"]
    keys = head * LLAMA_1B["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"embed_tokens": (LLAMA_1B["vocab_size"], width), "norm": (width,)}
    for number in range(LLAMA_1B["num_hidden_layers"]):
        shapes |= {f"layers.{number}.{name}": shape for name, shape in layer.items()}
    generator = np.random.default_rng(0)

    def drawn(shape: tuple[int, ...]) -> Array:
        return np.ones(shape) if len(shape) == 1 else generator.standard_normal(shape, np.float32) * 0.02

    weights = {
        f"model.{name}.weight": (shape, functools.partial(drawn, shape)) for name, shape in shapes.items()
    }
    # Llama 3 slows by 32 what turns less than once in 8,192 positions, and nothing that turns 4 times.
    turns = 8192 / (2 * math.pi * LLAMA_1B["rope_theta"] ** (np.arange(0, head, 2) / head))
    kept = np.clip((turns - 1) / 3, 0, 1)
    weights["rope_freqs.weight"] = (kept.shape, lambda: 1 / ((1 - kept) / 32 + kept))
    _finish(writer, LLAMA_1B["num_hidden_layers"], weights)


def _grown_vocabulary() -> tuple[list[str], list[str]]:
    """Extend SmolLM2's words by their own beginnings and endings, which gives each word several merges."""
    tokens, _, special = _read_vocabulary(SMOLLM2_REPOSITORY)
    words = dict.fromkeys([*gguf.vocab.bytes_to_unicode().values(), *tokens])
    for token in tokens:
        words |= dict.fromkeys(part for cut in range(1, len(token)) for part in (token[:cut], token[cut:]))
    words = dict.fromkeys([word for word in words if word not in special][:_LLAMA_WORDS])
    cuts = ((word[:cut], word[cut:]) for word in words for cut in range(1, len(word)))
    merges = [f"{left} {right}" for left, right in cuts if left in words and right in words]
    return list(words), merges[:_LLAMA_MERGES]


def _read_json(repository: str, name: str) -> dict:
    return json.loads(Path(huggingface_hub.hf_hub_download(repository, name)).read_bytes())


def _read_vocabulary(repository: str) -> tuple[list[str], list[str], set[str]]:
    """Return the tokens in order, the merges, and the special tokens."""
    stored = _read_json(repository, "tokenizer.json")
    ids = stored["model"]["vocab"]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in stored["model"]["merges"]]
    return sorted(ids, key=ids.get), merges, {token["content"] for token in stored["added_tokens"]}


def _read_weights(repository: str, arrange: Callable[[str, Array], Array]) -> Weights:
    stored = rl.load(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    arrays = {name: arrange(name, tensor.float().numpy()) for name, tensor in stored.items()}
    return {name: (array.shape, array.view) for name, array in arrays.items()}


def _llama_writer(path: Path, config: dict) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    return writer


def _add_vocabulary(
    writer: gguf.GGUFWriter,
    splitting: str,
    tokens: list[str],
    merges: list[str],
    special: set[str],
    config: dict,
) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in special else "NORMAL"] for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def _finish(writer: gguf.GGUFWriter, layers: int, weights: Weights) -> None:
    """Write the file, with one weight in memory at a time. Only matrices of weights are narrowed."""
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == writer.arch)
    names = gguf.get_tensor_name_map(architecture, layers)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    dtypes = {}
    for name, (shape, _) in weights.items():
        stored = names.get_name(name, try_suffixes=(".weight", ".bias"))
        dtypes[name] = np.dtype(np.float16 if len(shape) > 1 and "position" not in stored else np.float32)
        writer.add_tensor_info(stored, shape, dtypes[name], math.prod(shape) * dtypes[name].itemsize)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, (_, read) in weights.items():
        writer.write_tensor_data(np.ascontiguousarray(read(), dtypes[name]))
    writer.close()


MODELS = {"smollm2": _write_smollm2, "llama1b": _write_llama1b, "gpt2": _write_gpt2}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("quantisations", nargs="+")
    arguments = parser.parse_args()
    for quantisation in arguments.quantisations:
        print(gguf_file(arguments.model, quantisation))
