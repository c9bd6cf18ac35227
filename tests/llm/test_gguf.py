"""GGUF files that the `gguf` package writes: their tensors, settings and tokenizers, and damage to them."""

import random
import struct

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import rushlight as rl
from rushlight.core.errors import ModelError, RushlightError, UnsupportedError
from rushlight.functions.linear_algebra.blocks import block_values
from rushlight.functions.linear_algebra.ggml_blocks import LAYOUTS
from rushlight.llm.configuration import read_configuration
from rushlight.llm.gguf import read_gguf, tensors

SETTINGS = {
    "llama.block_count": 1,
    "llama.context_length": 16,
    "llama.embedding_length": 32,
    "llama.feed_forward_length": 32,
    "llama.attention.head_count": 4,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}
MATRICES = [
    f"blk.0.{name}"
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
]
WEIGHTS = {f"{name}.weight": np.eye(32, dtype=np.float32) for name in ("token_embd", *MATRICES)} | {
    f"{name}.weight": np.ones(32, np.float32) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
}


def write(folder, settings=(), weights=WEIGHTS, architecture="llama", **options):
    """Write a file. A weight is an array, or its bytes and its type. A setting of None is left out."""
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture, **options)
    for key, value in (SETTINGS | dict(settings)).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, weight in weights.items():
        array, kind = weight if isinstance(weight, tuple) else (weight, None)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return min(folder.glob("model*.gguf"))


def random_blocks(name, *shape):
    weights, size = gguf.GGML_QUANT_SIZES[Type[name]]
    stored = np.random.default_rng(0).integers(0, 256, (*shape[:-1], shape[-1] // weights * size), np.uint8)
    with np.errstate(invalid="ignore"):
        return (stored, Type[name]), gguf.quants.dequantize(stored, Type[name])


def values(matrix):
    with np.errstate(invalid="ignore"):
        return block_values(matrix._replace(words=matrix.words.to("reference"))).numpy()


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_type_keeps_its_exact_values(tmp_path, name):
    stored, expected = random_blocks(name, 2, 19, 3 * LAYOUTS[name].weights)
    source = read_gguf(write(tmp_path, weights={"blk.0.ffn_up_exps.weight": stored}))
    stack = source.weights["model.layers.0.mlp.experts.up_proj.weight"]()
    np.testing.assert_array_equal([values(stack._replace(words=x)) for x in stack.words], expected)


@pytest.mark.parametrize(("name", "dtype"), [("F32", "f4"), ("F16", "f2"), ("BF16", ml_dtypes.bfloat16)])
def test_floats_keep_their_dtype(tmp_path, name, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    source = read_gguf(write(tmp_path, weights={"output.weight": (array.view(np.uint8), Type[name])}))
    weight = source.weights["lm_head.weight"]()
    assert (weight.dtype.name, weight.tolist()) == (array.dtype.name, [[0, 1, 2], [3, 4, 5]])


@pytest.mark.parametrize("band_bytes", [1000, 100_000])  # The large bands are repacked by compiled code.
def test_queries_are_unpermuted_band_by_band(tmp_path, monkeypatch, band_bytes):
    monkeypatch.setattr(tensors, "_BAND_BYTES", band_bytes)
    stored, expected = random_blocks("Q4_0", 6 * 43, 1024)
    bias = np.arange(12, dtype=np.float32)
    weights = {"blk.0.attn_q.weight": stored, "blk.0.attn_k.bias": bias}
    read = read_gguf(write(tmp_path, {"llama.attention.key_length": 6}, weights)).weights
    order = [6 * head + row for head in range(43) for row in (0, 2, 4, 1, 3, 5)]
    np.testing.assert_array_equal(values(read["model.layers.0.self_attn.q_proj.weight"]()), expected[order])
    assert read["model.layers.0.self_attn.k_proj.bias"]().tolist() == order[:12]


@pytest.mark.parametrize(
    ("architecture", "pattern", "expected"),
    [("qwen2", None, [None] * 30), ("qwen2", [True, False] * 15, [5, None] * 15), ("llama", None, [5] * 30)],
)
def test_qwen_slides_only_in_layers_that_are_listed(tmp_path, architecture, pattern, expected):
    own = {key.removeprefix("llama."): value for key, value in SETTINGS.items()}
    own |= {"block_count": 30, "attention.sliding_window": 5, "attention.sliding_window_pattern": pattern}
    settings = {f"{architecture}.{key}": value for key, value in own.items()}
    config = read_gguf(write(tmp_path, settings, architecture=architecture)).config
    assert [layer.window for layer in read_configuration(config).layers] == expected


def test_a_split_file_opens_from_any_part(tmp_path):
    weights = {name: array + number for number, (name, array) in enumerate(WEIGHTS.items())}
    write(tmp_path, weights=weights, split_max_tensors=4, small_first_shard=True)
    first, *_, last = sorted(tmp_path.iterdir())
    assert first.name == "model-00001-of-00004.gguf"
    found = [read().sum().item() for read in read_gguf(last).weights.values()]
    assert found == [array.sum() for array in weights.values()]
    with pytest.raises(ModelError, match="one of 4 parts"):
        rl.llm.load(last.rename(tmp_path / "other.gguf"))
    with pytest.raises(ModelError, match=r"00004-of-00004\.gguf is missing"):
        rl.llm.load(first)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"architecture": "mamba"}, "architecture 'mamba'"),
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
        ({"weights": {"output.weight": (np.zeros((1, 66), np.uint8), Type.IQ2_XXS)}}, "the type IQ2_XXS"),
        ({"weights": {"blk.0.ssm_in.weight": np.zeros(1, np.float32)}}, "blk.0.ssm_in.weight"),
        ({"settings": {"llama.residual_scale": 0.5}}, "llama.residual_scale"),
        ({"settings": {"llama.rope.scaling.type": "ntk"}}, "'ntk'"),
        ({"settings": {"llama.attention.causal": False}}, "is_causal"),
        ({"settings": {"llama.attention.value_length": 4}}, "value_length"),
        ({"settings": {"llama.block_count": None}}, "lacks llama.block_count"),
        ({"settings": {"llama.block_count": 2}}, "lack the tensor 'layers.1"),
        ({"settings": {"llama.attention.head_count": [4, 2]}}, "head_count must be a whole number"),
        ({"settings": {"tokenizer.ggml.model": "t5"}}, "tokenizer.ggml.model 't5'"),
        ({"settings": {"tokenizer.ggml.model": "llama"}}, "tokenizer.ggml.tokens is missing"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, arguments, cause):
    with pytest.raises((ModelError, UnsupportedError), match=cause):
        rl.llm.load(write(tmp_path, **arguments))


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"PK\x03\x04", "not a GGUF file"),
        (b"version https", "Git LFS"),
        (b"tjgg", "earlier format GGJT"),
        (b"GGUF\x01", "version 1"),
        (b"GGUF" + struct.pack("<IQ", 3, 2**60), "claims 1,152,921,504,606,846,976 tensors"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**63), "header runs past"),
        (b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 8, 2**40), "claims .* items for 'k'"),
    ],
)
def test_a_damaged_start_is_named(tmp_path, start, cause):
    path = write(tmp_path)
    path.write_bytes(start + path.read_bytes()[len(start) :])
    with pytest.raises((ModelError, UnsupportedError), match=cause):
        read_gguf(path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = write(tmp_path)
    whole, source = path.read_bytes(), read_gguf(path)
    for size in (len(whole) - 1, *range(4, 1000, 7)):
        path.write_bytes(whole[:size])
        with pytest.raises(ModelError, match="truncated"):
            read_gguf(path)
    with pytest.raises(ModelError, match="cut short"):
        source.weights["model.norm.weight"]()


def test_any_damage_to_the_header_gives_one_of_our_errors(tmp_path):
    path, generator, refused = write(tmp_path, sentencepiece()), random.Random(0), 0
    whole = path.read_bytes()
    for _ in range(300):
        place = generator.randrange(len(whole) - sum(array.nbytes for array in WEIGHTS.values()))
        path.write_bytes(whole[:place] + bytes([generator.choice((0, 1, 8, 9, 255))]) + whole[place + 1 :])
        try:
            rl.llm.load(path)
        except RushlightError:
            refused += 1
    assert refused > 150


def vocabulary(model, tokens, types, **others):
    settings = {
        "model": model,
        "tokens": tokens,
        "token_type": [types.get(text, 1) for text in tokens],
        **others,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in settings.items()}


PIECES = [
    "<unk>",
    "<s>",
    "</s>",
    "<|end|>",
    "<b>",
    "<0xC3>",
    "<0xA9>",
    "▁",
    "a",
    "b",
    "c",
    "ab",
    "bc",
    "▁a",
    "▁▁",
]


def sentencepiece(**others):
    scores = [{"bc": -1.0, "ab": -2.0}.get(piece, -3.0) for piece in PIECES]
    types = {"<unk>": 2, "<s>": 3, "</s>": 3, "<b>": 4, "<0xC3>": 6, "<0xA9>": 6}
    return vocabulary("llama", PIECES, types, scores=scores, **others)


@pytest.mark.parametrize(
    ("settings", "text", "pieces", "shown"),
    [
        (sentencepiece(), "abc é", "<s> ▁a bc ▁ <0xC3> <0xA9>", "abc é"),
        (sentencepiece(), "<s>ab<b>a<|end|> a", "<s> ▁ ab <b> ▁a <|end|> ▁ ▁a", "ab<b> a  a"),
        (sentencepiece(add_space_prefix=False, add_bos_token=False), " ab", "▁ ab", " ab"),
        (sentencepiece(add_eos_token=True), "a", "<s> ▁a </s>", "a"),
        (sentencepiece() | {"general.name": "Phi 3 Mini"}, "<|end|>\n a", "<s> <|end|> ▁a", "a"),
    ],
)
def test_sentencepiece(tmp_path, settings, text, pieces, shown):
    source = read_gguf(write(tmp_path, settings))
    ids = source.tokenizer.encode(text)
    assert ([PIECES[token] for token in ids], source.tokenizer.decode(ids)) == (pieces.split(), shown)
    assert source.generation["eos_token_id"] == [2, 3]


WORDS = [
    *"12aAb'sĠ",
    "12",
    "1212",
    "aA",
    "'s",
    "b's",
    "Ġa",
    "Ġab",
    "<|go|>",
    "<|eot_id|>",
    "<|stop|>",
    "</s>",
]


def byte_level(splitting, **others):
    merges = ["1 2", "12 12", "a A", "' s", "b 's", "Ġ a"]
    types = {"<|go|>": 3, "<|eot_id|>": 3, "<|stop|>": 3}
    return vocabulary("gpt2", WORDS, types, pre=splitting, merges=merges, bos_token_id=15, **others)


@pytest.mark.parametrize(
    ("splitting", "words"),
    [
        ("gpt-2", "1212 aA b 's Ġa b"),
        ("smollm", "1 2 1 2 aA b 's Ġa b"),
        ("qwen2", "1 2 1 2 aA b 's Ġa b"),
        ("smaug-bpe", "12 1 2 aA b 's Ġa b"),
        ("llama-bpe", "<|go|> 12 1 2 aA b 's Ġab"),
        ("tekken", "<|go|> 1 2 1 2 a A b 's Ġab"),
        ("gpt-4o", "12 1 2 a A b's Ġa b"),
        ("default", "12 1 2 aA b ' s Ġa b"),
    ],
)
def test_each_way_to_split_a_text(tmp_path, splitting, words):
    tokenizer = read_gguf(write(tmp_path, byte_level(splitting))).tokenizer
    assert [WORDS[token] for token in tokenizer.encode("1212aAb's ab")] == words.split()


def test_tokenizers_that_cannot_be_trusted(tmp_path):
    with pytest.raises(UnsupportedError, match="pre 'viking' is not supported"):
        read_gguf(write(tmp_path, byte_level("viking")))
    with pytest.raises(ModelError, match="eos_token_id must be a whole number from 0 to 18"):
        read_gguf(write(tmp_path, byte_level("gpt-2", eos_token_id=19)))
    with pytest.warns(UserWarning, match="may be split wrongly"):
        read_gguf(write(tmp_path, byte_level(None)))


@pytest.mark.parametrize("start", ["{{ bos_token }}", ""])
def test_a_chat_has_one_start_token_and_every_end_token(tmp_path, start):
    template = {"tokenizer.chat_template": start + "{{ messages[0].content + eos_token }}"}
    source = read_gguf(write(tmp_path, byte_level("llama-bpe", eos_token_id=17) | template))
    ids = source.tokenizer.encode_chat([{"role": "user", "content": "a"}])
    assert [WORDS[token] for token in ids] == ["<|go|>", "a", "<|stop|>"]
    assert source.generation == {"eos_token_id": [16, 17]}
