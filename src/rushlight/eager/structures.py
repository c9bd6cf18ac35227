"""Taking the tensors out of nested arguments and results, and putting others back."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from rushlight.eager.tensor import Tensor

#: Everything about a value but its tensors. Equal structures may share a compiled program.
Structure = tuple[Any, ...]

_TENSOR: Structure = (Tensor,)


def flatten(value: Any, tensors: list[Tensor]) -> Structure:
    """Append the tensors inside tuples, lists and dicts to `tensors`, and describe the rest."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return _TENSOR
    if isinstance(value, tuple | list):
        return type(value), None, tuple([flatten(item, tensors) for item in value])
    if isinstance(value, dict):
        return type(value), tuple(value), tuple([flatten(item, tensors) for item in value.values()])
    # The type keeps 1, 1.0 and True apart, and the text 0.0 and -0.0, and makes NaN equal to itself.
    if isinstance(value, float):
        return float, value.hex()
    if not isinstance(value, Hashable):
        raise TypeError(
            f"a compiled function takes and returns tensors, containers of them and hashable values, "
            f"not {type(value).__name__}"
        )
    return type(value), value


def unflatten(structure: Structure, tensors: Iterator[Tensor]) -> Any:
    if structure is _TENSOR:
        return next(tensors)
    if len(structure) == 2:
        return float.fromhex(structure[1]) if structure[0] is float else structure[1]
    kind, keys, children = structure
    items = [unflatten(child, tensors) for child in children]
    if keys is not None:
        return kind(zip(keys, items))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
