"""Sharing a tensor's memory with other libraries."""

from rushlight.functions.creation.exchange import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
