"""Sharing a tensor's memory with other libraries."""

from rushlight.eager.functions.exchange import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
