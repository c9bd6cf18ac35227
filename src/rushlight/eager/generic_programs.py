"""The programs behind large eager operations. Each serves every size of its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def call(function: Callable[..., Any], tensors: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    return function(*tensors, **attributes)
