"""The names of `amp` for the CPU, which take no type of device."""

from __future__ import annotations

from typing import Any

from rushlight import amp
from rushlight.core.dtypes import DType, bfloat16

__all__ = ["GradScaler", "autocast"]


class autocast(amp.autocast):
    """Run as `amp.autocast("cpu", ...)` does."""

    def __init__(self, enabled: bool = True, dtype: DType = bfloat16, cache_enabled: bool = True) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """Scale as `amp.GradScaler("cpu", ...)` does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cpu", *args, **kwargs)
