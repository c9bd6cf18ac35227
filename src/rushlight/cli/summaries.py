"""A line about each of a run's outputs."""

from collections.abc import Mapping

import numpy as np

from rushlight.cli import printing
from rushlight.core.dtypes import Array

_MOST_SHOWN = 8
_LONGEST_STRING = 60


def print_summary(title: str, arrays: Mapping[str, Array]) -> None:
    """Print each array's first elements, and the range and the mean of one that has more."""
    rows = [
        (name, _dtype_name(array), printing.format_shape(array.shape), _elements(array), _statistics(array))
        for name, array in arrays.items()
    ]
    printing.print_table(title, rows)


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "OU"


def _dtype_name(array: Array) -> str:
    return "string" if _is_text(array) else array.dtype.name


def _elements(array: Array) -> str:
    count = array.size if array.size <= _MOST_SHOWN else _MOST_SHOWN // 2
    return ", ".join([*map(_element, array.flat[:count].tolist()), *(["..."] if count < array.size else [])])


def _element(value: object) -> str:
    if isinstance(value, str):
        return repr(value[:_LONGEST_STRING]) + "..." * (len(value) > _LONGEST_STRING)
    return f"{value:.6g}" if isinstance(value, float | complex) else str(value)


def _statistics(array: Array) -> str:
    if array.size <= _MOST_SHOWN or _is_text(array) or array.dtype.kind == "c":
        return ""
    if array.dtype == bool:
        return f"{np.count_nonzero(array):,} true"
    values = array.astype(np.float32) if array.dtype.isbuiltin == 2 else array  # bfloat16 and its kin.
    finite, parts = values[np.isfinite(values)], list[str]()
    if finite.size:
        with np.errstate(over="ignore"):
            figures = {"min": finite.min(), "mean": finite.mean(dtype=np.float64), "max": finite.max()}
        parts += (f"{name} {_element(figure.item())}" for name, figure in figures.items())
    counts = {"NaN": np.count_nonzero(np.isnan(values)), "infinite": np.count_nonzero(np.isinf(values))}
    return ", ".join([*parts, *(f"{count:,} {name}" for name, count in counts.items() if count)])
