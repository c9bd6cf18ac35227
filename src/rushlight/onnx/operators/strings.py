"""Operators on strings and on sequences of tokens. They run on the host."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rushlight import functions
from rushlight.core import dtypes, sizes
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import DTypeError, ModelError, ShapeError, UnsupportedError
from rushlight.functions import control
from rushlight.onnx import texts
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor, literal

# The languages in which Unicode's rules of case have exceptions.
_SPECIAL_CASING = ("az", "lt", "tr")


def each_element(name: str, function: Callable[[Array], list[Array]], x: Tensor, dtype: DType) -> Tensor:
    """Have the host compute one element of this dtype from each of `x`."""
    return control.call_on_host(name, function, [x], [(x.shape, dtype)])[0]


def _need_strings(name: str, *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype is not dtypes.string:
            raise DTypeError(f"{name} needs strings, got {tensor.dtype.name}")


@operator("StringConcat", since=20)
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    _need_strings("StringConcat", a, b)
    shape = sizes.broadcast_shapes(a.shape, b.shape)
    return control.call_on_host("StringConcat", texts.concatenate, [a, b], [(shape, dtypes.string)])[0]


@operator("RegexFullMatch", since=20)
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    _need_strings("RegexFullMatch", x)
    texts.compiled_pattern(pattern)
    return each_element("RegexFullMatch", partial(texts.match_whole, pattern=pattern), x, dtypes.bool)


@operator("Tokenizer", since=1, domain="com.microsoft")
def tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] = (),
    tokenexp: str = "",
) -> Tensor:
    """Each text's tokens along a new last axis. An empty separator, or the pattern ".", gives characters."""
    _need_strings("Tokenizer", x)
    if x.ndim not in (1, 2):
        raise ShapeError(f"Tokenizer needs a vector or a matrix of texts, got shape {x.shape}")
    if not (separators or tokenexp):
        raise ModelError("Tokenizer needs separators or a tokenexp")
    pattern = "" if separators or tokenexp == "." else tokenexp
    separators = () if separators == ("",) else separators
    if mincharnum < 1 or (mincharnum > 1 and not (pattern or separators)):
        raise ModelError(f"mincharnum must be positive, and 1 for single characters, got {mincharnum}")
    for each in filter(None, (pattern, *separators)):
        texts.compiled_pattern(each)
    tokenise = partial(
        texts.tokenise,
        pattern=pattern,
        separators=separators,
        least=mincharnum,
        has_marks=bool(mark),
        padding=pad_value,
    )
    return control.call_on_host("Tokenizer", tokenise, [x], [((*x.shape, None), dtypes.string)])[0]


@operator("MurmurHash3", since=1, domain="com.microsoft")
def murmur_hash(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    if x.dtype is not dtypes.string and (x.dtype.itemsize not in (4, 8) or x.dtype.is_complex):
        raise DTypeError(f"MurmurHash3 needs strings, or numbers of 32 or 64 bits, got {x.dtype.name}")
    dtype = dtypes.uint32 if positive else dtypes.int32
    return each_element("MurmurHash3", partial(texts.hash_elements, seed=seed, dtype=dtype), x, dtype)


@operator("StringSplit", since=20)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, ...]:
    """The parts along a new last axis, padded with empty strings, and the number of parts."""
    _need_strings("StringSplit", x)
    split = partial(texts.split, delimiter=delimiter, most_splits=maxsplit)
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
    """Drop the stop words and change the case of the rest. If all are dropped, one empty string is left."""
    _need_strings("StringNormalizer", x)
    if x.ndim not in (1, 2) or x.shape[:-1] not in ((), (1,)):
        raise ShapeError(f"StringNormalizer needs shape (count,) or (1, count), got {x.shape}")
    if locale[:2].lower() in _SPECIAL_CASING:
        raise UnsupportedError(f"the rules of case of the locale {locale!r} are not supported")
    choose("case_change_action", case_change_action, texts.CASE_CHANGES)
    key = "NONE" if is_case_sensitive else "LOWER"
    dropped = dict.fromkeys(map(texts.CASE_CHANGES[key], stopwords))
    normalise = partial(texts.normalise, change=case_change_action, key=key, dropped=dropped)
    count = None if stopwords else x.shape[-1]
    return control.call_on_host("StringNormalizer", normalise, [x], [((*x.shape[:-1], count), x.dtype)])[0]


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
    tables: dict[int, dict[Any, int]] = {}
    for gram, column in zip(grams, ngram_indexes):
        if min_gram_length <= len(gram) <= max_gram_length:
            tables.setdefault(len(gram), {})[gram if len(gram) > 1 else gram[0]] = column
    width = max(ngram_indexes) + 1
    count = partial(
        texts.count_ngrams, columns=tuple(tables.items()), most_skipped=max_skip_count, width=width
    )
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
