"""Building a `tokenizers.Tokenizer` from a bare vocabulary, for files that hold no tokenizer.json."""

from __future__ import annotations

from dataclasses import dataclass

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors


@dataclass(frozen=True)
class Splitting:
    """How byte-level BPE cuts a text into words, before it merges the bytes of each."""

    #: Each cuts the pieces that the one before has left.
    patterns: tuple[str, ...]
    #: Whether a word that is in the vocabulary skips the merges.
    takes_whole_words: bool = False
    is_composed: bool = False  # Unicode's NFC.


def _words_with_digits(count: str) -> str:
    return (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
        + count
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

#: By llama.cpp's names.
SPLITTINGS = {
    "gpt-2": Splitting((_GPT2_WORDS,)),
    "qwen2": Splitting((_words_with_digits(""),), is_composed=True),
}


def byte_level_tokenizer(
    ids: dict[str, int], merges: list[tuple[str, str]], splitting: Splitting, *, adds_space: bool = False
) -> Tokenizer:
    """Build a byte-level BPE tokenizer, as GPT-2's."""
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=splitting.takes_whole_words))
    steps: list[normalizers.Normalizer] = [normalizers.NFC()] if splitting.is_composed else []
    if adds_space:
        steps += [normalizers.Prepend(" "), normalizers.Replace(Regex(r"\A  "), " ")]
    if steps:
        tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            *(pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def add_start_token(tokenizer: Tokenizer, token: int) -> None:
    """Make the tokenizer put this token before each text."""
    start = {"id": "start", "ids": [token], "tokens": [tokenizer.id_to_token(token)]}
    tokenizer.post_processor = processors.TemplateProcessing(single="start $A", special_tokens=[start])
