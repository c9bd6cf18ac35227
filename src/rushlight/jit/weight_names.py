"""The names by which a precision plan knows a module's weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rushlight.core.errors import PlanError
from rushlight.core.precision import Precision, PrecisionPlan
from rushlight.tensors.tensor import Tensor


def named_weights(model: Any) -> dict[str, Tensor]:
    """Return the parameters and buffers of a module, or of the module whose method this is."""
    module = getattr(model, "__self__", model)
    if not hasattr(module, "named_buffers"):
        raise PlanError("a precision plan names a module's weights, so it cannot serve a plain function")
    return dict([*module.named_parameters(), *module.named_buffers()])


def names_for(precision: Precision, model: Any, weights: Iterable[Tensor]) -> list[str | None]:
    """Check that a plan is this model's, and return the name of each of the weights that a trace read."""
    if not isinstance(precision, PrecisionPlan):
        return []
    arrays = {name: tensor._data for name, tensor in named_weights(model).items()}
    precision.check_weights(arrays)
    names = {id(array): name for name, array in arrays.items()}
    return [names.get(id(tensor._data)) for tensor in weights]
