"""Turning a map into a row of features, on the host."""

from __future__ import annotations

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import DTypeError
from rushlight.functions.control import call_on_host
from rushlight.onnx.operators.features import DOMAIN, Integers, Strings, one_of
from rushlight.onnx.registry import Map, operator
from rushlight.tensors.tensor import Tensor


@operator("DictVectorizer", since=1, domain=DOMAIN)
def dict_vectorizer(
    table: Map, *, int64_vocabulary: Integers = (), string_vocabulary: Strings = ()
) -> Tensor:
    vocabulary = one_of("vocabulary", integers=int64_vocabulary, strings=string_vocabulary)
    if (table.keys.dtype is dtypes.string) != bool(string_vocabulary):
        raise DTypeError(f"the vocabulary cannot hold keys of {table.keys.dtype.name}")
    missing = "" if table.values.dtype is dtypes.string else 0

    def look_up(keys: Array, values: Array) -> list[Array]:
        found = dict(zip(keys.tolist(), values.tolist()))
        return [np.array([[found.get(word, missing) for word in vocabulary.tolist()]], values.dtype)]

    return call_on_host("DictVectorizer", look_up, table, [((1, len(vocabulary)), table.values.dtype)])[0]
