"""The operators of ai.onnx.ml that prepare features and name classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import DTypeError, InputError, ModelError, ShapeError
from rushlight.functions.checks import check
from rushlight.onnx import texts
from rushlight.onnx.operators.arguments import choose, need_rank
from rushlight.onnx.operators.forests import look_up
from rushlight.onnx.operators.strings import each_element
from rushlight.onnx.registry import Map, operator
from rushlight.tensors.tensor import Tensor, literal

DOMAIN = "ai.onnx.ml"
Floats = tuple[float, ...]
Integers = tuple[int, ...]
Strings = tuple[str, ...]


def one_of(
    name: str,
    *,
    integers: Integers = (),
    floats: Floats = (),
    strings: Strings = (),
    array: Array | None = None,
) -> Array:
    """The list that a node gives in one of several attributes, one for each type."""
    spellings = ((integers, np.int64), (floats, np.float32), (strings, object))
    given = [np.array(values, dtype) for values, dtype in spellings if values]
    given += [] if array is None else [array.ravel()]
    if len(given) != 1:
        raise ModelError(f"exactly one attribute must give the {name}, and {len(given)} do")
    return given[0]


def _looked_up(name: str, x: Tensor, keys: Array, values: Array, default: Any) -> Tensor:
    """The value of each element's last key. NaN matches NaN."""
    if len(keys) != len(values):
        raise ModelError(f"{name} has {len(keys)} keys and {len(values)} values")
    if (x.dtype is dtypes.string) != (keys.dtype == object):
        raise DTypeError(f"{name} has keys of {dtypes.from_numpy(keys.dtype).name}, got {x.dtype.name}")
    if x.dtype is dtypes.string:
        table, dtype = dict(zip(keys.tolist(), values.tolist())), dtypes.from_numpy(values.dtype)
        return each_element(name, partial(texts.look_up, table=table, default=default, dtype=dtype), x, dtype)
    if x.dtype.is_integer and keys.dtype.kind == "i":
        x = x.long()
    elif not (x.dtype is dtypes.float32 and keys.dtype == np.float32):
        x = x.double()
    keys, values = keys.astype(x.dtype.numpy), np.append(values, np.array([default], values.dtype))
    if values.dtype in (np.float32, np.float64, np.int64):
        return look_up(x, keys, values)
    return functions.take_along(literal(values, x.device), look_up(x, keys, np.arange(len(values))), 0)


@operator("LabelEncoder", since=2, domain=DOMAIN)
def label_encoder(
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Floats = (),
    keys_int64s: Integers = (),
    keys_strings: Strings = (),
    keys_tensor: Array | None = None,
    values_floats: Floats = (),
    values_int64s: Integers = (),
    values_strings: Strings = (),
    values_tensor: Array | None = None,
) -> Tensor:
    keys = one_of("keys", integers=keys_int64s, floats=keys_floats, strings=keys_strings, array=keys_tensor)
    values = one_of(
        "values", integers=values_int64s, floats=values_floats, strings=values_strings, array=values_tensor
    )
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    if default_tensor is not None:
        if default_tensor.size != 1:
            raise ModelError(f"default_tensor must be one value, got shape {default_tensor.shape}")
        default = default_tensor.item()
    return _looked_up("LabelEncoder", x, keys, values, default)


@operator("CategoryMapper", since=1, domain=DOMAIN)
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Integers,
    cats_strings: Strings,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    """Strings become their numbers, and numbers their strings."""
    numbers, names = np.array(cats_int64s, np.int64), np.array(cats_strings, object)
    if x.dtype is dtypes.string:
        return _looked_up("CategoryMapper", x, names, numbers, default_int64)
    return _looked_up("CategoryMapper", x, numbers, names, default_string)


@operator("LabelEncoder", since=1, domain=DOMAIN)
def label_encoder_by_position(
    x: Tensor, *, classes_strings: Strings, default_int64: int = -1, default_string: str = "_Unused"
) -> Tensor:
    return category_mapper(
        x,
        cats_int64s=tuple(range(len(classes_strings))),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@operator("OneHotEncoder", since=1, domain=DOMAIN)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Integers = (), cats_strings: Strings = (), zeros: int = 1
) -> Tensor:
    keys = one_of("categories", integers=cats_int64s, strings=cats_strings)
    x = x.long() if x.dtype.is_floating_point else x
    places = _looked_up("OneHotEncoder", x, keys, np.arange(len(keys), dtype=np.int64), -1)
    if not zeros:
        check(places >= 0, InputError, "a value is not one of the categories of OneHotEncoder")
    return (places.unsqueeze(-1) == functions.arange(len(keys), device=x.device)).float()


@operator("ArrayFeatureExtractor", since=1, domain=DOMAIN)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    """A vector counts as a batch of one."""
    need_rank("ArrayFeatureExtractor", x, 1)
    rows = functions.atleast_2d(x)
    return functions.take_along(rows, indices.flatten(), rows.ndim - 1)


@operator("FeatureVectorizer", since=1, domain=DOMAIN)
def feature_vectorizer(*features: Tensor, inputdimensions: Integers) -> Tensor:
    """The inputs' rows side by side. Each is cut to its given length, or filled up with zeros."""
    if len(features) != len(inputdimensions) or min(inputdimensions, default=-1) < 0:
        raise ModelError(
            f"FeatureVectorizer needs a length for each of {len(features)} inputs: {inputdimensions}"
        )
    parts = []
    for x, length in zip(features, inputdimensions):
        rows = functions.atleast_2d(x).flatten(1).float()[:, :length]
        parts += [rows, rows.new_zeros(rows.shape[0], length - rows.shape[1])]
    return functions.cat(parts, 1)


@operator("Binarizer", since=1, domain=DOMAIN)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (x.double() > threshold).to(x.dtype)


def _for_features(name: str, values: Sequence[float], x: Tensor) -> Tensor:
    if len(values) != 1 and x.shape[-1:] != (len(values),):
        raise ShapeError(
            f"{name} needs one value, or one for each feature of shape {x.shape}, got {len(values)}"
        )
    return literal(np.array(values, x.dtype.numpy).squeeze(), x.device)


@operator("Scaler", since=1, domain=DOMAIN)
def scaler(x: Tensor, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Tensor:
    x = x if x.dtype is dtypes.float64 else x.float()
    return ((x - _for_features("offset", offset, x)) * _for_features("scale", scale, x)).float()


@operator("Imputer", since=1, domain=DOMAIN)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Integers = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    imputed = imputed_value_int64s if x.dtype.is_integer else imputed_value_floats
    replaced = replaced_value_int64 if x.dtype.is_integer else replaced_value_float
    missing = functions.isnan(x) if math.isnan(replaced) else x == replaced
    return functions.where(missing, _for_features("Imputer", imputed, x), x)


@operator("Normalizer", since=1, domain=DOMAIN)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    """Each row over its norm. A row whose norm is 0 stays as it is."""
    x = x.float()
    norms = {
        "MAX": lambda: x.amax(-1, keepdim=True),
        "L1": lambda: x.abs().sum(-1, keepdim=True),
        "L2": lambda: (x * x).sum(-1, keepdim=True).sqrt(),
    }
    divisors = choose("norm", norm, norms)()
    return x / functions.where(divisors == 0, 1.0, divisors)


@operator("ZipMap", since=1, domain=DOMAIN)
def zip_map(x: Tensor, *, classlabels_int64s: Integers = (), classlabels_strings: Strings = ()) -> Map:
    labels = one_of("labels", integers=classlabels_int64s, strings=classlabels_strings)
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
        raise ShapeError(f"ZipMap needs rows of {len(labels)} scores, got shape {x.shape}")
    return Map(literal(labels, x.device), functions.atleast_2d(x))
