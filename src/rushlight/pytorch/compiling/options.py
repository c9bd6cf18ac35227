"""The `options` of `torch.compile`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from rushlight.core.errors import ArgumentError
from rushlight.core.precision import Precision, PrecisionPlan, checked_precision


class Options(NamedTuple):
    freeze: bool = False
    precision: Precision = "float32"


def checked_options(given: Mapping[str, Any]) -> Options:
    if unknown := [name for name in given if name not in Options._fields]:
        raise ArgumentError(
            f"the rushlight back end has no option {', '.join(map(repr, unknown))}: "
            f"it takes {' and '.join(map(repr, Options._fields))}"
        )
    options = Options(**given)
    if not isinstance(options.freeze, bool):
        raise ArgumentError(f"the option 'freeze' must be True or False, got {options.freeze!r}")
    if isinstance(checked_precision(options.precision), PrecisionPlan):
        raise ArgumentError(
            "a precision plan names a module's weights, and a back end is not told their names: "
            "use rushlight.compile(rushlight.from_torch(model, example_inputs), precision=plan)"
        )
    if options.precision != "float32" and not options.freeze:
        raise ArgumentError(
            f"precision={options.precision!r} rounds the weights once, so it needs the option 'freeze': True"
        )
    return options
