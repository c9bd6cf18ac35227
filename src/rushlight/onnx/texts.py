"""What the host computes on strings and maps.

Each function takes arrays and gives a list of them. Its settings are keywords and plain data, so a program
that calls it can be stored, and loading that program imports no tensors.
"""

from __future__ import annotations

import functools
import itertools
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import InputError, ModelError, UnsupportedError

_START_MARK, _END_MARK = "\x02", "\x03"

# Patterns that Python's `re` matches as RE2 does, and in linear time: a few characters or classes, of which
# only the last repeats. `re` is ten times quicker to call, and converters write hardly any others.
_MEMBER = r"(?:[^\W_](?:-[^\W_])?|\\[wd]|\\[^\w]|[_ !\"#$%'()*+,./:;<=>?@`{}])"
_CHARACTER = rf"(?:\[\^?{_MEMBER}+\]|\\[wd]|\\[^\w]|[^\\\[\](){{}}|*+?^$])"
_REPEAT = r"(?:\+|\{[1-9],\})"
_PLAIN_PATTERN = re.compile(
    rf"(?:\\b)?{_CHARACTER}{{0,8}}(?:{_CHARACTER}{_REPEAT}?|\\w{_REPEAT}\\b)", re.ASCII
)


def _lower(text: str) -> str:
    """Map each character to one, as C does. Python has special rules for "İ" and for a final "Σ"."""
    return text.replace("İ", "I").replace("Σ", "σ").lower()  # noqa: RUF001


def _upper(text: str) -> str:
    """Map each character to one, as C does. Python would make "SS" of "ß"."""
    if len(whole := text.upper()) == len(text):
        return whole
    return "".join(next(x for x in (each.upper(), each.title(), each) if len(x) == 1) for each in text)


CASE_CHANGES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": _lower, "UPPER": _upper}


@functools.lru_cache(256)
def compiled_pattern(pattern: str) -> Any:
    """Return a regular expression in RE2's syntax, which finds the longest match in a `str` or its bytes.

    Python's own `re` reads some patterns differently, and can take exponential time.
    """
    if pattern.isascii() and _PLAIN_PATTERN.fullmatch(pattern):
        try:
            return re.compile(pattern, re.ASCII)
        except re.error as error:
            raise ModelError(f"the pattern {pattern!r} is not in RE2's syntax: {error}") from error
    try:
        import re2
    except ImportError as error:
        raise UnsupportedError(
            f"the pattern {pattern!r} needs google-re2, which the extra `regex` installs"
        ) from error
    options = re2.Options()
    options.log_errors, options.longest_match = False, True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ModelError(f"the pattern {pattern!r} is not in RE2's syntax: {error}") from error


def _shaped(elements: Sequence[Any], shape: Sequence[int], dtype: Any = object) -> list[Array]:
    return [np.array(elements, dtype).reshape(shape)]


def _padded(rows: list[list[str]], shape: Sequence[int], padding: str) -> list[Array]:
    if len(rows) == 1:
        return _shaped(rows[0], (*shape, len(rows[0])))
    width = max(map(len, rows), default=0)
    return _shaped([row + [padding] * (width - len(row)) for row in rows], (*shape, width))


def concatenate(a: Array, b: Array) -> list[Array]:
    return [np.asarray(a + b, object)]


def match_whole(texts: Array, *, pattern: str) -> list[Array]:
    matches = compiled_pattern(pattern).fullmatch
    return _shaped([matches(text) is not None for text in texts.flat], texts.shape, bool)


def split(texts: Array, *, delimiter: str, most_splits: int) -> list[Array]:
    """Return the parts along a new last axis, padded with empty strings, and the number of parts."""
    rows = [
        text.split(delimiter, most_splits) if delimiter else text.strip().split(None, most_splits)
        for text in texts.flat
    ]
    return _padded(rows, texts.shape, "") + _shaped([len(row) for row in rows], texts.shape, np.int64)


def normalise(texts: Array, *, change: str, key: str, dropped: Mapping[str, None]) -> list[Array]:
    """Drop the texts whose `key` case is `dropped`, and change the rest. Dropping all leaves one ""."""
    kept = texts.ravel().tolist()
    if dropped and kept:
        kept = [text for text in kept if CASE_CHANGES[key](text) not in dropped] or [""]
    return _shaped([*map(CASE_CHANGES[change], kept)], (*texts.shape[:-1], len(kept)))


def _matches(expression: Any, text: str, least: int) -> list[str]:
    """Return the matches of at least `least` characters. After a shorter one, search from its second."""
    if least == 1 and isinstance(expression, re.Pattern):
        return expression.findall(text)
    # RE2 works on bytes, and would encode a `str` again for each search.
    subject = text if isinstance(expression, re.Pattern) else text.encode(errors="surrogatepass")
    tokens, position = [], 0
    while position < len(subject) and (match := expression.search(subject, position)):
        token = match[0] if subject is text else match[0].decode(errors="replace")
        if len(token) >= least:
            tokens.append(token)
        position = match.end() if len(token) >= least else match.start() + 1
    return tokens


def _parts(expression: Any, text: str) -> list[str]:
    """Return what lies between the matches, without the groups that `split` puts among them."""
    return expression.split(text)[:: expression.groups + 1]


def tokenise(
    texts: Array, *, pattern: str, separators: Sequence[str], least: int, has_marks: bool, padding: str
) -> list[Array]:
    """Return each text's tokens along a new last axis: the matches, or what the separators leave.

    With neither, each character is a token.
    """
    if pattern:
        expression = compiled_pattern(pattern)
        rows = [_matches(expression, text, least) for text in texts.ravel().tolist()]
    else:
        rows = [[text] if separators else list(text) for text in texts.flat]
    for expression in map(compiled_pattern, separators):
        rows = [
            [part for text in row for part in _parts(expression, text) if len(part) >= least] for row in rows
        ]
    if has_marks and any(rows):
        rows = [[_START_MARK, *row, _END_MARK] for row in rows]
    return _padded(rows, texts.shape, padding)


def count_ngrams(
    tokens: Array, *, columns: Sequence[tuple[int, Mapping[Any, int]]], most_skipped: int, width: int
) -> list[Array]:
    """Count each row's n-grams. `columns` has a table for each length. A lone token is its own key."""
    counts = np.zeros((*tokens.shape[:-1], width), np.float32)
    cells: Any = counts.ravel().data  # Far quicker to index than the array.
    for number, row in enumerate(tokens.tolist() if tokens.ndim == 2 else [tokens.tolist()]):
        start = number * width
        for length, table in columns:
            for column in map(table.get, row if length == 1 else _ngrams(row, length, most_skipped)):
                if column is not None:
                    cells[start + column] += 1.0
    return [counts]


def _ngrams(row: list[Any], length: int, most_skipped: int) -> Iterator[tuple[Any, ...]]:
    steps = range(1, min(most_skipped, len(row)) + 2)
    return itertools.chain.from_iterable(zip(*[row[n * step :] for n in range(length)]) for step in steps)


def look_up(texts: Array, *, table: Mapping[str, Any], default: Any, dtype: DType) -> list[Array]:
    return _shaped([*map(table.get, texts.flat, itertools.repeat(default))], texts.shape, dtype.numpy)


def map_as_row(keys: Array, values: Array, *, columns: Mapping[Any, int], missing: Any) -> list[Array]:
    """Put each value in its key's column, and leave out the keys that have none."""
    row = np.full(len(columns) + 1, missing, values.dtype)
    row[[*map(columns.get, keys.tolist(), itertools.repeat(-1))]] = values
    return [row[None, :-1]]


def indexed_map_as_row(keys: Array, values: Array, *, width: int, missing: Any) -> list[Array]:
    """Put each value in the column that its key numbers, if there is one."""
    if (keys < 0).any():
        raise InputError(f"a sparse map's keys cannot be negative, got {keys.min()}")
    row = np.full((1, width), missing, values.dtype)
    row[0, keys[keys < width]] = values[keys < width]
    return [row]


def print_fixed(values: Array) -> list[Array]:
    """Spell each number with six decimals, as C's `%f` does."""
    return _shaped([f"{value:f}" for value in values.ravel().tolist()], values.shape)


def _murmur_hash(content: bytes, state: int) -> int:
    """Return Austin Appleby's MurmurHash3, in its form for x86 and 32 bits."""
    mask, whole = 0xFFFFFFFF, len(content) // 4
    for number, word in enumerate(struct.unpack_from(f"<{whole + 1}I", content + bytes(4))):
        word = word * 0xCC9E2D51 & mask
        state ^= (word << 15 | word >> 17) * 0x1B873593 & mask
        if number < whole:
            state = (state << 13 | state >> 19) * 5 + 0xE6546B64 & mask
    state ^= len(content)
    state = (state ^ state >> 16) * 0x85EBCA6B & mask
    state = (state ^ state >> 13) * 0xC2B2AE35 & mask
    return state ^ state >> 16


def hash_elements(x: Array, *, seed: int, dtype: DType) -> list[Array]:
    """Hash each string's UTF-8, or each number's bytes."""
    parts = (each.encode(errors="surrogatepass") if x.dtype == object else each.tobytes() for each in x.flat)
    hashes = np.fromiter((_murmur_hash(part, seed & 0xFFFFFFFF) for part in parts), np.uint32, x.size)
    return [hashes.view(dtype.numpy).reshape(x.shape)]
