"""Each family of language models, with small random weights, beside transformers."""

import json

import numpy as np
import pytest
import torch
import transformers

import rushlight as rl
from rushlight.llm.cache import Cache

LENGTH = 24
SIZES = {
    "vocab_size": 90,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GPT2 = {"vocab_size": 90, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64, "eos_token_id": 2}
GEMMA = {"head_dim": 16, "sliding_window": 5, "query_pre_attn_scalar": 10}
ORIGINAL = {"original_max_position_embeddings": 16}
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.1, 1.5, 2.0], "long_factor": [1.2, 2.0, 5.0, 9.0]}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}
SLIDING = {"use_sliding_window": True, "sliding_window": 5}
QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}

#: Each is a config.json as its makers write it: in the old spelling, and silent where a default will do.
CASES = {
    "llama": ("llama", {}),
    "llama-biases": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "hidden_act": "gelu"},
    ),
    "llama-tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": None, "rope_theta": 50.0}),
    "linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama3": ("llama", {"rope_theta": 20.0, "rope_scaling": LLAMA3 | ORIGINAL}),
    "dynamic": ("llama", {"max_position_embeddings": 16, "rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "yarn": ("qwen2", {"rope_theta": 20.0, "rope_scaling": YARN}),
    "yarn-tuned": (
        "llama",
        {"rope_scaling": YARN | {"beta_fast": 2, "mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}},
    ),
    "mistral": ("mistral", {"sliding_window": 5}),
    "ministral": (
        "mistral",
        {"sliding_window": 5, "head_dim": 8, "layer_types": ["full_attention", "sliding_attention"]},
    ),
    "qwen2": ("qwen2", {**SLIDING, "max_window_layers": 1}),
    "qwen2-unused-window": ("qwen2", {"sliding_window": 5, "max_window_layers": 0}),
    "qwen3": ("qwen3", {**SLIDING, "max_window_layers": 1, "head_dim": 16, "attention_bias": True}),
    "gemma2": ("gemma2", {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma2-defaults": ("gemma2", {"hidden_act": "gelu"}),
    "gemma3": (
        "gemma3_text",
        {**GEMMA, "sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "gemma3-six-layers": ("gemma3_text", {**GEMMA, "num_hidden_layers": 6, "rope_local_base_freq": 30.0}),
    "phi3": ("phi3", {"sliding_window": 5}),
    "longrope": ("phi3", {**ORIGINAL, "rope_scaling": LONGROPE}),
    "longrope-short": ("phi3", {"original_max_position_embeddings": LENGTH, "rope_scaling": LONGROPE}),
    "partial": (
        "phi3",
        {**ORIGINAL, "hidden_size": 64, "partial_rotary_factor": 0.5, "rope_scaling": LONGROPE},
    ),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "smollm3-window": ("smollm3", {**SLIDING, "no_rope_layers": [0, 1]}),
    "gpt2": ("gpt2", {}),
    "gpt2-scales": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 40}),
    "gpt2-unscaled": ("gpt2", {"scale_attn_weights": False, "tie_word_embeddings": False}),
    "mixtral": ("mixtral", {"sliding_window": 5}),
    "qwen3-moe": ("qwen3_moe", {**QWEN_EXPERTS, **SLIDING, "norm_topk_prob": True}),
    "qwen3-moe-sparse": (
        "qwen3_moe",
        {**QWEN_EXPERTS, "num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
}
IDS = np.random.default_rng(0).integers(3, 90, (2, LENGTH))


def save_random(folder, config, **options):
    """Return transformers' model for a config.json, after saving it with that release's own spelling."""
    (folder / "config.json").write_text(json.dumps(config))
    settings = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(settings, attn_implementation="eager").eval()
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():  # Large enough that every setting shows.
            parameter.normal_(0.5 * (parameter.ndim == 1), 0.25)
    model.save_pretrained(folder, **options)
    return model


def config_of(case):
    model_type, settings = CASES[case]
    return {"model_type": model_type, **(GPT2 if model_type == "gpt2" else SIZES), **settings}


def logits_of(peer, ids=IDS):
    with torch.no_grad():
        return peer(torch.from_numpy(ids)).logits.numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=0, atol=5e-5 * np.abs(expected).max())


@rl.no_grad()
def through_cache(network, lengths):
    """Return the logits of `IDS`, which go in as chunks of these lengths."""
    tensors = [rl.zeros(2, heads, 32, width) for heads, width in network.cache_shapes for _ in range(2)]
    parts, start = [], 0
    for length in lengths:
        cache = Cache(
            tensors, rl.arange(start, start + length).expand(2, -1), start + length, rl.tensor([[LENGTH]])
        )
        parts.append(network.advance(rl.tensor(IDS[:, start : start + length]), cache, length))
        start += length
    return rl.cat(parts, 1)


@pytest.mark.parametrize("case", CASES)
def test_logits_in_both_spellings_and_through_the_cache(case, tmp_path):
    expected = logits_of(save_random(tmp_path, config_of(case)))
    assert_close(rl.llm.load(tmp_path).network(rl.tensor(IDS)), expected)
    (tmp_path / "config.json").write_text(json.dumps(config_of(case)))
    model = rl.llm.load(tmp_path)
    assert_close(model.network(rl.tensor(IDS)), expected)
    assert_close(through_cache(model.network, [9, 1, 1, 12, 1]), expected)


@pytest.mark.parametrize("case", ["dynamic", "partial", "gemma3", "gpt2", "qwen3-moe"])
def test_generating_past_the_window_and_the_original_context(case, tmp_path):
    peer = save_random(tmp_path, config_of(case))
    model, prompt = rl.llm.load(tmp_path), torch.from_numpy(IDS[:1, :12])
    assert_close(model(rl.tensor(IDS)), logits_of(peer))
    expected = peer.generate(prompt, max_new_tokens=14, do_sample=False, eos_token_id=None)[0, 12:].tolist()
    assert [token.id for token in model.generate(IDS[0, :12], 14, temperature=0, ignore_eos=True)] == expected


def test_the_text_model_of_a_checkpoint_that_reads_images(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = {"model_type": "gemma3", "text_config": config_of("gemma3"), "vision_config": vision}
    expected = logits_of(save_random(tmp_path, config, max_shard_size="40KB"))
    assert_close(rl.llm.load(tmp_path).network(rl.tensor(IDS)), expected)


def test_experts_that_are_saved_as_stacks(tmp_path):
    expected = logits_of(save_random(tmp_path, config_of("mixtral"), save_original_format=False))
    assert_close(rl.llm.load(tmp_path).network(rl.tensor(IDS)), expected)


def test_smollm2_gives_transformers_logits_and_greedy_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = rl.llm.load(name, "float32")
    ids = np.array([model.tokenizer.encode("A rushlight is a kind of candle, which was made by")])
    assert_close(model(rl.tensor(ids)), logits_of(peer, ids))
    expected = peer.generate(torch.from_numpy(ids), max_new_tokens=24, do_sample=False)[0, ids.size :]
    assert [token.id for token in model.generate(ids[0], 24, temperature=0)] == expected.tolist()


def test_an_old_checkpoint_of_gpt2():
    name = "distilbert/distilgpt2"
    expected = logits_of(transformers.AutoModelForCausalLM.from_pretrained(name), IDS[:1, :4])
    with rl.no_grad():
        assert_close(rl.llm.load(name).network(rl.tensor(IDS[:1, :4])), expected)


def test_compiled_logits(tmp_path):
    peer = save_random(tmp_path, config_of("gemma2"))
    compiled = rl.compile(rl.llm.load(tmp_path), dynamic_shapes=[{0: "batch", 1: "length"}])
    with rl.no_grad():
        for ids in (IDS, IDS[:, :7].copy()):
            assert_close(compiled(rl.tensor(ids)), logits_of(peer, ids))


@pytest.mark.parametrize(
    ("case", "is_compiled"), [("gemma2", False), ("mixtral", False), ("qwen3-moe", True)]
)
def test_gradients(case, is_compiled, tmp_path):
    peer, model = save_random(tmp_path, config_of(case)), rl.llm.load(tmp_path).train()
    peer(torch.from_numpy(IDS)).logits.square().mean().backward()
    (rl.compile(model) if is_compiled else model)(rl.tensor(IDS)).square().mean().backward()
    expected = {name: parameter.grad for name, parameter in peer.named_parameters()}
    for name, parameter in model.network.named_parameters():
        own = name if name.startswith("lm_head") else f"model.{name}"
        if ".experts." in name:  # transformers joins the gate and the input.
            path, kind, _ = own.rsplit(".", 2)
            gate, up = expected[f"{path}.gate_up_proj"].chunk(2, 1)
            expected[own] = {"gate_proj": gate, "up_proj": up, "down_proj": expected[f"{path}.down_proj"]}[
                kind
            ]
        assert_close(parameter.grad, expected[own].numpy())
