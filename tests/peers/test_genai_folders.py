"""Tiny models from ONNX Runtime GenAI's builder, as sessions and as language models, beside ONNX Runtime."""

import functools
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import transformers

import rushlight as rl
from benchmarks.genai_files import build, write_random_model
from rushlight.core.errors import ArgumentError, ModelError, UnsupportedError

WINDOW = 8
SIZES = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": [2, 3],
    "pad_token_id": 0,
    "initializer_range": 0.1,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1 + n / 10 for n in range(8)],
    "long_factor": [2.0 + n for n in range(8)],
}
FAMILIES = {
    "llama": (transformers.LlamaConfig, {"tie_word_embeddings": True}),
    "mistral": (transformers.MistralConfig, {"head_dim": 16, "sliding_window": WINDOW}),
    "qwen2": (transformers.Qwen2Config, {}),
    "qwen3": (transformers.Qwen3Config, {"head_dim": 32}),
    "gemma2": (transformers.Gemma2Config, {"head_dim": 32, "sliding_window": WINDOW}),
    "gemma3": (transformers.Gemma3TextConfig, {"head_dim": 32, "sliding_window": WINDOW}),
    "phi3": (transformers.Phi3Config, {"original_max_position_embeddings": 16, "rope_parameters": LONGROPE}),
    "gpt-oss": (
        transformers.GptOssConfig,
        {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": WINDOW},
    ),
}


def spell_as_the_builder_reads(config):
    """It looks for these settings where transformers 4 had them."""
    if config.model_type == "gemma3_text":
        config.rope_parameters = config.rope_parameters | {"rope_type": "default", "rope_theta": 1e6}
        config.rope_local_base_freq, config.sliding_window_pattern = 1e4, 2
    config.rope_parameters["type"] = config.rope_parameters["rope_type"]


def add_mxfp4_experts(path):
    """The builder quantises GPT-OSS's experts from the form in which they were published."""
    weights = safetensors.torch.load_file(path)
    for name in [name for name in weights if "experts" in name and name.endswith("_proj")]:
        count, depth, rows = weights[name].shape
        weights[f"{name}_blocks"] = torch.randint(256, (count, rows, depth // 32, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.randint(120, 123, (count, rows, depth // 32), dtype=torch.uint8)
    safetensors.torch.save_file(weights, path, {"format": "pt"})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def source(family):
        kind, settings = FAMILIES[family]
        folder = write_random_model(kind(**SIZES | settings), tmp_path_factory.mktemp(family))
        if family == "gpt-oss":
            add_mxfp4_experts(folder / "model.safetensors")
        return folder

    @functools.cache
    def folder(recipe):
        family, precision, provider, *options = recipe.split()
        path = tmp_path_factory.mktemp("genai")
        return build(
            source(family), path, precision, *options, provider=provider, adjust=spell_as_the_builder_reads
        )

    return folder


class Loop:
    """An ordinary loop over a session, which feeds each `present` back as the next `past`."""

    def __init__(self, runtime, folder):
        self.session, self.total = runtime.InferenceSession(str(folder / "model.onnx")), 0
        width = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["head_size"]
        self.past = self.empty = {
            each.name: np.zeros(
                (1, each.shape[1], WINDOW + 3 if "sliding" in each.shape[2] else 0, width),
                np.float16 if "16" in each.type else np.float32,
            )
            for each in self.session.get_inputs()
            if each.name.startswith("past")
        }

    def __call__(self, ids):
        self.total += len(ids)
        feed = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, self.total), np.int64)}
        presents = [name.replace("past_key_values", "present") for name in self.past]
        logits, *caches = self.session.run(["logits", *presents], feed | self.past)
        self.past = dict(zip(self.past, caches))
        return logits[0]

    def afresh(self, ids):
        self.past, self.total = self.empty, 0
        return self(ids)


def distance(ours, theirs):
    return np.linalg.norm(ours.astype(np.float32) - theirs) / np.linalg.norm(theirs.astype(np.float32))


def tolerance_for(recipe):
    """One activation that rounds to the next int8 moves a tiny model's logits by a percent or two."""
    return {"fp32": 1e-5, "fp16": 5e-3}.get(recipe.split()[1], 0.05)


@pytest.mark.parametrize(
    "recipe",
    [
        "llama int4 cpu",
        "llama int4 cpu algo_config=k_quant_last block_size=16 fuse_qkv=false",
        "mistral int4 cpu op_types_to_quantize=MatMul/Gather",
        "qwen2 int8 cpu",
        "qwen3 fp32 cpu",
        "gemma2 fp16 cuda",
        "gemma3 fp32 cpu",
        "phi3 fp32 cpu",
        "gpt-oss fp32 cpu",
        "gpt-oss int4 cpu",
    ],
)
def test_a_cache_loop_gives_the_logits_of_onnx_runtime(recipe, built):
    ours, theirs = (Loop(runtime, built(recipe)) for runtime in (rl.onnx, onnxruntime))
    for length in (13, 1, 1, 1, 1, 5, 1):
        ids = np.random.default_rng(ours.total).integers(256, size=length).tolist()
        assert distance(ours(ids), theirs(ids)) < tolerance_for(recipe)
    assert ours.session.stats.compilations == (2 if recipe.startswith("phi3") else 1)


@pytest.mark.parametrize("recipe", ["gemma2 fp32 cpu prune_lm_head=true", "phi3 fp32 cpu"])
def test_a_batch_gets_the_greedy_tokens_of_onnx_runtime(recipe, built):
    """The rows pass the window, and LongRoPE's short context, at different steps."""
    model, peer = rl.llm.load(built(recipe)), Loop(onnxruntime, built(recipe))
    prompts = [list(range(5, 18)), [9, 8, 7], list(range(40, 60))]
    tokens = list(model.generate(prompts, max_new_tokens=7, temperature=0, ignore_eos=True))
    for row, ids in enumerate(prompts):
        expected = list(ids)
        for _ in range(7):
            expected.append(int(peer.afresh(expected)[-1].argmax()))
        assert [token.id for token in tokens if token.prompt == row] == expected[len(ids) :]


@pytest.mark.parametrize("recipe", ["llama int4 cpu", "gpt-oss int4 cpu"])
def test_a_quantised_folder_gives_its_logits_from_one_packed_copy(recipe, built):
    model, ids = rl.llm.load(built(recipe)), list(range(5, 25))
    logits = model(rl.tensor([ids]))[0].numpy()
    assert distance(logits, Loop(onnxruntime, built(recipe)).afresh(ids)) < tolerance_for(recipe)
    assert rl.uint8 not in {buffer.dtype for buffer in model.buffers()}
    assert model.generation["eos_token_id"] == [2, 3]
    assert model.tokenizer.encode("w7 w9") == [7, 9]


@pytest.mark.parametrize(
    ("recipe", "options", "error", "cause"),
    [
        ("llama int4 cpu", {"precision": "int8"}, UnsupportedError, "fixes its precision"),
        ("llama int4 cpu", {"context": 65}, ArgumentError, "has positions for"),
        ("llama fp16 cpu", {}, UnsupportedError, "GroupQueryAttention"),
        ("llama fp32 cpu exclude_embeds=true", {}, UnsupportedError, "inputs_embeds"),
        ("llama fp32 cpu exclude_lm_head=true", {}, UnsupportedError, "without its head"),
    ],
)
def test_what_cannot_be_honoured_is_named(recipe, options, error, cause, built):
    with pytest.raises(error, match=cause):
        rl.llm.load(built(recipe), **options)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"vision": {"filename": "vision.onnx"}}, UnsupportedError, "several graphs"),
        ({"decoder": {"filename": "absent.onnx"}}, ModelError, "absent.onnx"),
        ({"eos_token_id": "2"}, ModelError, "eos_token_id"),
        ({"vocab_size": 300}, ModelError, "300 tokens"),
    ],
)
def test_a_wrong_setting_is_named(change, error, cause, built, tmp_path):
    folder = shutil.copytree(built("llama int4 cpu"), tmp_path / "copy")
    config = json.loads((folder / "genai_config.json").read_text())
    config["model"] |= change
    (folder / "genai_config.json").write_text(json.dumps(config))
    with pytest.raises(error, match=cause):
        rl.llm.load(folder)(rl.tensor([[1, 2]]))
