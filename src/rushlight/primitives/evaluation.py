"""Running graphs by the primitives' NumPy definitions."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.core import expressions
from rushlight.core.dtypes import Array
from rushlight.core.errors import RushlightError
from rushlight.core.expressions import Symbol
from rushlight.primitives.primitive import Primitive

# NumPy keeps its error state in a context variable. Entering a copy of a ready context costs a
# tenth of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def quietly(function: Callable[..., Any], /, *arrays: Any, **attributes: Any) -> Array:
    """Call a NumPy definition without its floating-point warnings."""
    return np.asarray(QUIET.copy().run(function, *arrays, **attributes))


def run_reference(
    primitive: Primitive,
    arrays: Sequence[Array],
    attributes: dict[str, Any],
    bindings: Mapping[Symbol, int],
    origin: str | None,
) -> Array:
    """Compute one node, whose attributes may hold symbolic sizes."""
    concrete = expressions.map_sizes(attributes, lambda size: expressions.evaluate(size, bindings))
    try:
        return quietly(primitive.reference, *arrays, **concrete)
    except RushlightError as error:
        error.locate(origin)
        raise
