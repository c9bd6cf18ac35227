"""Turning a map into a row of features, on the host."""

from __future__ import annotations

from functools import partial

import numpy as np

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.errors import DTypeError, ModelError
from rushlight.functions.control import call_on_host
from rushlight.onnx import texts
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.casts import Rounding, convert
from rushlight.onnx.operators.features import DOMAIN, Integers, Strings, one_of
from rushlight.onnx.operators.strings import each_element
from rushlight.onnx.registry import Map, operator
from rushlight.tensors.tensor import Tensor, literal

_CASTS = {"TO_FLOAT": dtypes.float32, "TO_INT64": dtypes.int64, "TO_STRING": dtypes.string}


@operator("DictVectorizer", since=1, domain=DOMAIN)
def dict_vectorizer(
    table: Map, *, int64_vocabulary: Integers = (), string_vocabulary: Strings = ()
) -> Tensor:
    vocabulary = one_of("vocabulary", integers=int64_vocabulary, strings=string_vocabulary)
    if (table.keys.dtype is dtypes.string) != bool(string_vocabulary):
        raise DTypeError(f"the vocabulary cannot hold keys of {table.keys.dtype.name}")
    words, dtype = vocabulary.tolist(), table.values.dtype
    columns = {word: column for column, word in enumerate(dict.fromkeys(words))}
    spread = partial(texts.map_as_row, columns=columns, missing="" if dtype is dtypes.string else 0)
    (row,) = call_on_host("DictVectorizer", spread, table, [((1, len(columns)), dtype)])
    if len(columns) == len(words):
        return row
    return functions.take_along(row, literal(np.array([columns[word] for word in words]), row.device), 1)


@operator("CastMap", since=1, domain=DOMAIN)
def cast_map(table: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Tensor:
    """One row of the values, in the order of their keys. In a sparse map, a key is its value's column."""
    dtype, (keys, values) = choose("cast_to", cast_to, _CASTS), table
    if keys.dtype is not dtypes.int64 or values.ndim != 1:
        raise DTypeError(f"CastMap needs one map with keys of int64, got {keys.dtype.name}")
    if dtype is dtypes.string and values.dtype is not dtype:
        values = each_element("CastMap", texts.print_fixed, values, dtype)
    values = convert(values, dtype, Rounding())
    if not choose("map_form", map_form, {"DENSE": False, "SPARSE": True}):
        return functions.take_along(values, keys.argsort().unsqueeze(0), 0)
    if max_map < 1:
        raise ModelError(f"max_map must be positive, got {max_map}")
    # ONNX Runtime spells a missing string so.
    spread = partial(texts.indexed_map_as_row, width=max_map, missing="0.f" if dtype is dtypes.string else 0)
    return call_on_host("CastMap", spread, [keys, values], [((1, max_map), dtype)])[0]
