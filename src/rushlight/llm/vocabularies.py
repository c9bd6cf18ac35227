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


_SPACE = "▁"
#: No real piece comes near this length. The limit keeps a damaged file from taking quadratic time.
_LONGEST_PIECE = 256

_ENDINGS = "'s|'t|'re|'ve|'m|'ll|'d"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_BLANKS = r"\s+(?!\S)|\s+"
_GPT2 = rf"{_ENDINGS}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|{_BLANKS}"


def _whole_words(digits: int) -> tuple[str]:
    """Return the pattern that began with GPT-4, for numbers of up to this many digits."""
    words = rf"(?i:{_ENDINGS})|{_LEAD}\p{{L}}+"
    return (rf"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|{_BLANKS}",)


def _cased_words(digits: int, ending: str = "") -> tuple[str]:
    """Return the pattern that began with GPT-4o, which also cuts a word before a capital."""
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return (rf"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|{_BLANKS}",)


_SPLITTINGS = {
    "default": Splitting((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
    "gpt-2 phi-2": Splitting((_GPT2,)),
    "smollm starcoder refact": Splitting((r"\p{N}", _GPT2)),
    "llama-bpe llama3 llama-v3 falcon3": Splitting(_whole_words(3), takes_whole_words=True),
    "dbrx smaug-bpe": Splitting(_whole_words(3)),  # Also Phi-4 and SmolLM 3.
    "qwen2 deepseek-r1-qwen megrez": Splitting(_whole_words(1), is_composed=True),
    "tekken pixtral": Splitting(_cased_words(1), takes_whole_words=True),
    "gpt-4o": Splitting(_cased_words(3, f"(?i:{_ENDINGS})?")),  # Also Phi-4 mini.
}
#: By llama.cpp's names.
SPLITTINGS = {name: splitting for names, splitting in _SPLITTINGS.items() for name in names.split()}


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


def sentencepiece_tokenizer(
    ids: dict[str, int], scores: list[float], unknown: str | None, *, adds_space: bool
) -> Tokenizer:
    """Build a SentencePiece BPE tokenizer, as Llama 2's, which spells an unknown character in bytes.

    SentencePiece joins the two neighbours that make the piece with the best score. So every way to cut a
    piece in two is a merge. Among equal scores it works from the left, and taking the longest first comes to
    the same.
    """
    pieces = sorted(ids, key=lambda piece: (-scores[ids[piece]], -len(piece)))
    merges = [
        (left, piece[cut:])
        for piece in pieces
        for cut in range(min(len(piece) - 1, _LONGEST_PIECE), 0, -1)
        if (left := piece[:cut]) in ids and piece[cut:] in ids
    ]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    prefix = [normalizers.Prepend(_SPACE)] if adds_space else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", _SPACE)])
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(adds_space))])
    return tokenizer


def add_around(tokenizer: Tokenizer, start: int | None, end: int | None) -> None:
    """Make the tokenizer put these tokens before and after each text."""
    given = {name: token for name, token in {"start": start, "end": end}.items() if token is not None}
    tokenizer.post_processor = processors.TemplateProcessing(
        single=[name for name in ("start", "$A", "end") if name in given or name == "$A"],
        special_tokens=[{"id": name, "ids": [token], "tokens": [name]} for name, token in given.items()],
    )
