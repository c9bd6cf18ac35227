"""Branches and loops that stay so when traced, and operations that run as NumPy code between stages."""

from rushlight.functions.control.branches import branch, cond
from rushlight.functions.control.host import call_on_host
from rushlight.functions.control.loops import ENDLESS, record_loop, repeat, while_loop
from rushlight.functions.control.regions import is_true

__all__ = ["ENDLESS", "branch", "call_on_host", "cond", "is_true", "record_loop", "repeat", "while_loop"]
