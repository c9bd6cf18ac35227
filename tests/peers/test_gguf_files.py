"""GGUF files of each architecture, and real tokenizers and templates, beside transformers."""

import math
import shutil

import gguf
import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

import rushlight as rl
from benchmarks import samples
from benchmarks.language_model_files import SMOLLM2_REPOSITORY, gguf_file
from benchmarks.models import DISTILGPT2_REPOSITORY
from rushlight.functions.linear_algebra.ggml_blocks import LAYOUTS
from rushlight.llm.gguf import read_gguf
from rushlight.llm.text import TextStream
from rushlight.llm.tokenizer import Tokenizer
from tests.llm.test_gguf import random_blocks, values, write

SIZES = {
    **{"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4},
    **{
        "intermediate_size": 128,
        "num_key_value_heads": 2,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
    },
    **{"initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
}
KEYS = {
    **{"embedding_length": 32, "block_count": 2, "attention.head_count": 4, "feed_forward_length": 128},
    **{"attention.head_count_kv": 2, "context_length": 64, "attention.layer_norm_rms_epsilon": 1e-5},
}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
SHORT, LONG = [1.0, 1.2, 1.5], [1.0, 3.0, 7.0]
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 5}
GEMMA_KEYS = {"attention.key_length": 16, "attention.sliding_window": 5}
EXPERT_KEYS = {"expert_count": 4, "expert_used_count": 2}

#: The `model_type` and its settings, then the architecture and the keys that llama.cpp's converter writes for
#: them.
CASES = {
    "llama3": (
        "llama",
        {"rope_scaling": {"rope_type": "llama3", **LLAMA3}, "attention_bias": True},
        "llama",
        {},
    ),
    "mixtral": ("mixtral", {"num_local_experts": 4}, "llama", {**EXPERT_KEYS, "rope.freq_base": 1e6}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}, "smollm3", {"block_count": 4, "rope.freq_base": 2e6}),
    "qwen2": (
        "qwen2",
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}},
        "qwen2",
        {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 16},
    ),
    "qwen3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}, "qwen3", {"attention.key_length": 16}),
    "qwen3moe": (
        "qwen3_moe",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "norm_topk_prob": True},
        "qwen3moe",
        {**EXPERT_KEYS, "expert_feed_forward_length": 16},
    ),
    "gemma2": (
        "gemma2",
        {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
        "gemma2",
        {**GEMMA_KEYS, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    ),
    "gemma3": (
        "gemma3_text",
        {**GEMMA, "num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "gemma3",
        {**GEMMA_KEYS, "block_count": 6, "rope.freq_base": 1e6, "rope.scaling.factor": 8.0},
    ),
    "phi3": (
        "phi3",
        {
            **{"original_max_position_embeddings": 8, "partial_rotary_factor": 0.75, "sliding_window": 5},
            "rope_scaling": {"rope_type": "longrope", "short_factor": SHORT, "long_factor": LONG},
        },
        "phi3",
        {
            **{"rope.scaling.original_context_length": 8, "rope.scaling.attn_factor": math.sqrt(2)},
            **{"rope.dimension_count": 6, "attention.sliding_window": 5},
        },
    ),
    "gpt2": ("gpt2", {}, "gpt2", {"attention.head_count_kv": None, "attention.layer_norm_epsilon": 1e-5}),
}


def converted(model, architecture):
    """Return a model's tensors as llama.cpp's converter names and arranges them."""
    kind = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, stored = gguf.get_tensor_name_map(kind, model.config.num_hidden_layers), {}
    for name, parameter in model.named_parameters():
        array = parameter.detach().numpy()
        if ".experts." in name:
            parts = ("gate", "up") if "gate_up" in name else ("down",)
            for part, stack in zip(parts, np.split(array, len(parts), 1)):
                stored[f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight"] = stack
            continue
        if architecture in ("llama", "smollm3") and ("q_proj" in name or "k_proj" in name):
            array = array.reshape(-1, 2, 4, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
        array = array + 1 if architecture.startswith("gemma") and name.endswith("norm.weight") else array
        stored[names.get_name(name, try_suffixes=(".weight", ".bias"))] = array.T if ".c_" in name else array
    if architecture == "phi3":
        stored |= {"rope_factors_short.weight": SHORT, "rope_factors_long.weight": LONG}
    elif model.config.model_type == "llama":
        stored["rope_freqs.weight"] = 1e4 ** -(np.arange(4) / 4) / model.model.rotary_emb.inv_freq.numpy()
    return {name: np.ascontiguousarray(array, np.float32) for name, array in stored.items()}


@pytest.mark.parametrize("case", CASES)
def test_each_architecture_gives_transformers_logits(case, tmp_path):
    model_type, settings, architecture, keys = CASES[case]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    ids = torch.randint(40, (1, 20))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * (parameter.ndim == 1)
        expected = model(ids).logits.numpy()
    metadata = {f"{architecture}.{key}": value for key, value in (KEYS | keys).items()}
    ours = rl.llm.load(write(tmp_path, metadata, converted(model, architecture), architecture))
    with rl.no_grad():
        np.testing.assert_allclose(ours(rl.tensor(ids.numpy())).numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("name", LAYOUTS)
def test_compiled_repacking_is_exact(tmp_path, name):
    stored, expected = random_blocks(name, 300, 768)
    matrix = read_gguf(write(tmp_path, weights={"output.weight": stored})).weights["lm_head.weight"]()
    np.testing.assert_array_equal(values(matrix), expected)


def from_files(repository, names, folder):
    for name in names:
        shutil.copy(huggingface_hub.hf_hub_download(repository, name), folder)
    return Tokenizer.from_folder(folder)


TEXTS = [*samples.paragraphs()[:40], "  12345 + 6,789\t\n\n x'LL", "naïve 中文 👩‍💻<|endoftext|> Привет", ""]


@pytest.mark.parametrize(
    ("repository", "files"),
    [
        (SMOLLM2_REPOSITORY, ("tokenizer.json", "tokenizer_config.json")),
        (SMOLLM2_REPOSITORY, None),
        (DISTILGPT2_REPOSITORY, ("vocab.json", "merges.txt")),
    ],
)
def test_real_tokenizers(repository, files, tmp_path):
    ours = (
        from_files(repository, files, tmp_path) if files else read_gguf(gguf_file("smollm2", "F16")).tokenizer
    )
    published = samples.tokenizer(repository)
    for text in TEXTS:
        ids, stream = published.encode(text).ids, TextStream(ours)
        assert ours.encode(text) == ids
        assert "".join(map(stream.add, ids)) + stream.flush() == ours.decode(ids) == published.decode(ids)
    theirs = transformers.AutoTokenizer.from_pretrained(repository)
    assert theirs.eos_token_id in ours.end_ids
    assert ours.has_template == bool(theirs.chat_template)
    if ours.has_template:
        chat = [{"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), TEXTS)]
        assert (
            ours.encode_chat(chat)
            == theirs.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        )
