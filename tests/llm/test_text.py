"""Tokenizers of folders, and text that streams."""

import json

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from rushlight.core.errors import ArgumentError, InputError, ModelError
from rushlight.llm.text import TextStream
from rushlight.llm.tokenizer import Tokenizer

PIECES = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁ab"]
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())


def write_sentencepiece(folder, **settings):
    ids = {piece: token for token, piece in enumerate(PIECES)}
    backend = tokenizers.Tokenizer(models.BPE(ids, [("▁", "a"), ("▁a", "b")], byte_fallback=True))
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    backend.add_special_tokens(PIECES[:3])
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.enable_truncation(4)
    backend.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return Tokenizer.from_folder(folder)


def write_merges(folder, **settings):
    pieces = [*ALPHABET, "ab", "Ġab", "<|endoftext|>"]
    (folder / "vocab.json").write_text(
        json.dumps({piece: token for token, piece in enumerate(pieces)}), "utf-8-sig"
    )
    (folder / "merges.txt").write_text("#version: 0.2\na b\nĠ ab\n", "utf-8-sig", newline="\r\n")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return Tokenizer.from_folder(folder)


def streamed(tokenizer, prompt, whole, stops=()):
    prompt_ids = tokenizer.encode(prompt) if prompt else []
    stream = TextStream(tokenizer, prompt_ids, stops)
    texts = [stream.add(token) for token in tokenizer.encode(whole)[len(prompt_ids) :]]
    return [*texts, stream.flush()], stream.is_stopped


def test_the_start_token_is_added_once_and_nothing_is_truncated(tmp_path):
    tokenizer = write_sentencepiece(tmp_path)
    word = PIECES.index("▁ab")
    assert tokenizer.encode("ab ab ab ab ab") == [1] + [word] * 5
    assert tokenizer.encode("<s>ab") == [1, word]
    assert tokenizer.end_ids == (2,)
    assert tokenizer.decode([1, word, word, 2]) == "ab ab"


def test_a_vocabulary_and_merges_are_enough(tmp_path):
    added = {"259": {"content": "<think>", "special": False}}
    tokenizer = write_merges(tmp_path, added_tokens_decoder=added)
    assert tokenizer.encode("ab ab<|endoftext|><think>") == [256, 257, 258, 259]
    assert tokenizer.decode([256, 257, 258, 259]) == "ab ab<think>"
    assert tokenizer.end_ids == (258,)
    assert write_merges(tmp_path, add_bos_token=True, add_prefix_space=True).encode("ab") == [258, 257]


def test_missing_and_damaged_files(tmp_path):
    assert Tokenizer.from_folder(tmp_path) is None
    with pytest.raises(ModelError, match="a BartTokenizer needs a tokenizer"):
        write_merges(tmp_path, tokenizer_class="BartTokenizer")
    (tmp_path / "tokenizer.json").write_text('{"model": 3')
    with pytest.raises(ModelError, match="damaged"):
        Tokenizer.from_folder(tmp_path)


def test_byte_order_marks_and_carriage_returns_are_no_part_of_a_file(tmp_path):
    expected = write_sentencepiece(tmp_path).encode("ab")
    (tmp_path / "chat_template.jinja").write_text("a\nb")
    for path in tmp_path.iterdir():
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    tokenizer = Tokenizer.from_folder(tmp_path)
    assert tokenizer.encode("ab") == expected
    assert tokenizer.render_chat([{"role": "user", "content": ""}]) == "a\nb"


def test_bad_texts_and_ids_are_refused(tmp_path):
    tokenizer = write_merges(tmp_path)
    with pytest.raises(InputError, match="surrogates"):
        tokenizer.encode("\ud800")
    with pytest.raises(InputError, match="got -1"):
        tokenizer.decode([-1])
    with pytest.raises(ArgumentError, match="at least one character"):
        TextStream(tokenizer, [], [""])


def test_templates_come_from_files_before_settings_and_go_by_name(tmp_path):
    chat = [{"role": "user", "content": "ab"}]
    with pytest.raises(ArgumentError, match="no chat template"):
        write_sentencepiece(tmp_path).encode_chat(chat)
    named = [
        {"name": "default", "template": "{{ bos_token + messages[0].content }}"},
        {"name": "tool_use", "template": "{{ tools[0] }}"},
    ]
    tokenizer = write_sentencepiece(tmp_path, chat_template=named)
    assert tokenizer.encode_chat(chat) == [1, PIECES.index("▁ab")]
    assert tokenizer.render_chat(chat, tools=["saw"]) == "saw"
    (tmp_path / "chat_template.jinja").write_text("{{ eos_token }}{{ add_generation_prompt }}{{ mood }}")
    assert Tokenizer.from_folder(tmp_path).render_chat(chat, mood="!") == "</s>True!"


@pytest.mark.parametrize("write", [write_sentencepiece, write_merges])
def test_a_character_waits_for_its_last_byte(tmp_path, write):
    texts, _ = streamed(write(tmp_path), "a", "a€🙂\ufffd ab")
    assert texts == ["", "", "€", "", "", "", "🙂", "", "", "\ufffd", " ab", ""]


@pytest.mark.parametrize("write", [write_sentencepiece, write_merges])
def test_broken_characters_hold_nothing_up(tmp_path, write):
    tokenizer = write(tmp_path)
    first, second, third = tokenizer.encode("€")[-3:]
    stream = TextStream(tokenizer, [first])
    assert [stream.add(token) for token in (second, third, third, first)] == ["", "€", "\ufffd", ""]
    assert stream.flush() == "\ufffd"


def test_only_the_first_word_of_a_text_loses_its_space(tmp_path):
    tokenizer = write_sentencepiece(tmp_path)
    assert streamed(tokenizer, "", "ab ab")[0] == ["", "ab", " ab", ""]
    assert streamed(tokenizer, "a</s>", "a</s>ab ab")[0] == ["ab", " ab", ""]
    assert streamed(tokenizer, "a", "a  ab")[0] == [" ", " ab", ""]


@pytest.mark.parametrize(
    ("whole", "stops", "texts", "is_stopped"),
    [
        ("xy ab.z", ["b."], ["x", "y", " a", "", "", ""], True),
        ("xxxy", "xxy", ["", "", "x", "", ""], True),
        ("xyx", ["xz"], ["", "xy", "", "x"], False),
        ("x ab", ["b", " a"], ["x", "", ""], True),
        ("x<|endoftext|>y", ["xy", "<|endoftext|>"], ["", "x", "", ""], True),
    ],
)
def test_only_what_may_begin_a_stop_is_held_back(tmp_path, whole, stops, texts, is_stopped):
    assert streamed(write_merges(tmp_path), "", whole, stops) == (texts, is_stopped)
