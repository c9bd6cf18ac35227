"""Operators on strings and on sequences of tokens. They run on the host."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import DTypeError, ModelError, ShapeError, UnsupportedError
from rushlight.core.sizes import broadcast_shapes
from rushlight.functions import control
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor, literal

_CASE_CHANGES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
# The languages in which Unicode's rules of case have exceptions.
_SPECIAL_CASING = ("az", "lt", "tr")


def map_elements(name: str, function: Callable[..., Any], dtype: DType, *tensors: Tensor) -> Tensor:
    """Apply a Python function to each element, with broadcasting."""

    def mapped(*arrays: Array) -> list[Array]:
        return [np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object).astype(dtype.numpy)]

    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return control.call_on_host(name, mapped, tensors, [(shape, dtype)])[0]


def _need_strings(name: str, *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype is not dtypes.string:
            raise DTypeError(f"{name} needs strings, got {tensor.dtype.name}")


@operator("StringConcat", since=20)
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    _need_strings("StringConcat", a, b)
    return map_elements("StringConcat", str.__add__, dtypes.string, a, b)


@operator("RegexFullMatch", since=20)
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    """Python's own `re` reads some of RE2's patterns differently, and can take exponential time."""
    try:
        import re2
    except ImportError as error:
        raise UnsupportedError("RegexFullMatch needs google-re2, which the extra `regex` installs") from error
    _need_strings("RegexFullMatch", x)
    options = re2.Options()
    options.log_errors = False
    try:
        expression = re2.compile(pattern, options)
    except re2.error as error:
        raise ModelError(f"the pattern {pattern!r} is not in RE2's syntax: {error}") from error
    return map_elements("RegexFullMatch", lambda text: bool(expression.fullmatch(text)), dtypes.bool, x)


@operator("StringSplit", since=20)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, ...]:
    """The parts along a new last axis, padded with empty strings, and the number of parts."""
    _need_strings("StringSplit", x)

    def split(texts: Array) -> list[Array]:
        rows = [
            text.split(delimiter, maxsplit) if delimiter else text.strip().split(None, maxsplit)
            for text in texts.flat
        ]
        width = max(map(len, rows), default=0)
        padded = np.array([row + [""] * (width - len(row)) for row in rows], object)
        counts = np.array([len(row) for row in rows], np.int64)
        return [padded.reshape(*texts.shape, width), counts.reshape(texts.shape)]

    types = [((*x.shape, None), dtypes.string), (x.shape, dtypes.int64)]
    return tuple(control.call_on_host("StringSplit", split, [x], types))


@operator("StringNormalizer", since=10)
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "en_US",
    stopwords: tuple[str, ...] = (),
) -> Tensor:
    """Drop the stop words and change the case of the rest. If none is left, one empty string is."""
    _need_strings("StringNormalizer", x)
    if x.ndim not in (1, 2) or x.shape[:-1] not in ((), (1,)):
        raise ShapeError(f"StringNormalizer needs shape (count,) or (1, count), got {x.shape}")
    if locale[:2].lower() in _SPECIAL_CASING:
        raise UnsupportedError(f"the rules of case of the locale {locale!r} are not supported")
    change = choose("case_change_action", case_change_action, _CASE_CHANGES)
    key = _CASE_CHANGES["NONE" if is_case_sensitive else "LOWER"]
    dropped = set(map(key, stopwords))

    def normalise(texts: Array) -> list[Array]:
        kept = [change(text) for text in texts.flat if key(text) not in dropped]
        return [np.array(kept or [""], object).reshape(*texts.shape[:-1], -1)]

    return control.call_on_host("StringNormalizer", normalise, [x], [((*x.shape[:-1], None), x.dtype)])[0]


@operator("TfIdfVectorizer", since=9)
def count_ngrams(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Tensor:
    """How often each n-gram of the pool occurs in each row, with its tokens evenly spaced."""
    if x.ndim not in (1, 2):
        raise ShapeError(f"TfIdfVectorizer needs a sequence or a batch of them, got shape {x.shape}")
    pool = pool_strings if x.dtype is dtypes.string else pool_int64s
    grams = [
        pool[start : start + length]
        for length, (first, end) in enumerate(itertools.pairwise((*ngram_counts, len(pool))), 1)
        for start in range(first, min(end, len(pool)), length)
    ]
    if not grams or len(grams) != len(ngram_indexes) or len(weights) not in (0, len(grams)):
        raise ModelError(
            f"the pool for {x.dtype.name} has {len(grams)} n-grams, "
            f"with {len(ngram_indexes)} indexes and {len(weights)} weights"
        )
    if min(ngram_indexes) < 0 or min_gram_length < 1:
        raise ModelError("TfIdfVectorizer needs indexes of at least 0, and lengths of at least 1")
    columns, width = dict(zip(grams, ngram_indexes)), max(ngram_indexes) + 1

    def count(tokens: Array) -> list[Array]:
        counts = np.zeros((*tokens.shape[:-1], width), np.float32)
        for place in np.ndindex(tokens.shape[:-1]):
            row = tokens[place].tolist()
            for length in range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1):
                for step in range(1, 2 if length == 1 else min(max_skip_count, len(row)) + 2):
                    for gram in zip(*(row[offset * step :] for offset in range(length))):
                        if gram in columns:
                            counts[(*place, columns[gram])] += 1
        return [counts]

    (counts,) = control.call_on_host(
        "TfIdfVectorizer", count, [x], [((*x.shape[:-1], width), dtypes.float32)]
    )
    if choose("mode", mode, {"TF": False, "IDF": True, "TFIDF": False}):
        counts = functions.clamp(counts, max=1.0)
    if mode == "TF" or not weights:
        return counts
    factors = np.ones(width, np.float32)
    factors[list(ngram_indexes)] = weights
    return counts * literal(factors, x.device)
