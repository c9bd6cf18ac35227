"""`save` and `load`: nested state as safetensors. docs/saving.md defines the format."""

from __future__ import annotations

import os
from typing import Any, BinaryIO

from rushlight.core.errors import CheckpointError
from rushlight.core.files import replacing
from rushlight.saving import container
from rushlight.saving.checksums import STRUCTURE
from rushlight.saving.structure import Decoder, Encoder, MapLocation
from rushlight.tensors.state import state

__all__ = ["load", "save"]


def save(obj: Any, f: str | os.PathLike[str] | BinaryIO) -> None:
    """Write a tensor, or dicts, lists and tuples of tensors and plain values, to a path or a binary file.

    A file at the path is replaced only once the new one is whole and on the disk.
    """
    if state.trace is not None:
        state.trace.cut("saves a file")
    encoder = Encoder()
    structure = encoder.document(obj)
    if isinstance(f, str | os.PathLike):
        with replacing(f) as file:
            container.write(file, encoder.arrays, structure)
    elif hasattr(f, "write"):
        container.write(f, encoder.arrays, structure)
    else:
        raise TypeError(f"save(obj, f) needs a path or a binary file as f, got {type(f).__name__}")


def load(
    f: str | os.PathLike[str] | BinaryIO,
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = None,
    verify: bool = True,
) -> Any:
    """Read what `save` wrote, or any other safetensors file as a dict of tensors.

    `map_location` is a device, a dict from saved devices to others, or a function of a tensor and its
    saved device. Nothing in a file is ever run or unpickled, so every value of `weights_only` is safe.
    A file that does not match its checksums is refused, unless `verify` is false.
    """
    try:
        if isinstance(f, str | os.PathLike):
            with open(f, "rb") as file:
                arrays, metadata = container.read(file, verify)
        elif hasattr(f, "readinto"):
            arrays, metadata = container.read(f, verify)
        else:
            raise TypeError(f"load needs a path or a binary file, got {type(f).__name__}")
        decoder = Decoder(arrays, map_location)
        return decoder.document(metadata[STRUCTURE]) if STRUCTURE in metadata else decoder.flat()
    except CheckpointError as error:
        path = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
        error.locate(None if path is None else repr(str(path)))
        raise
