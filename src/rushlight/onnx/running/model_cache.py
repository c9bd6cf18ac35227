"""One model's entries in the disk cache.

The digest of the model's file leads to the locations of its external data. With their digests it leads
to the interface, and with the options and the kind of input too, to the plans.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
from typing import Any

from rushlight.core.errors import ModelError
from rushlight.onnx.descriptions import Interface
from rushlight.onnx.running.pinned_files import PinnedFiles
from rushlight.runtime import cache, encoding


@functools.cache
def _versions() -> str:
    """Return the versions of onnx and ml_dtypes, without importing them, which would be slow."""
    found = []
    for package in ("onnx", "ml_dtypes"):
        spec = importlib.util.find_spec(package)
        if spec and spec.origin:
            neighbours = os.listdir(os.path.dirname(os.path.dirname(spec.origin)))
            found += sorted(
                name for name in neighbours if name.startswith(package) and name.endswith("-info")
            )
    return repr(found)


def _read(key: str) -> Any:
    content = cache.read(key)
    return None if content is None else encoding.loads(content)


class ModelCache:
    def __init__(self, files: PinnedFiles) -> None:
        self._files = files
        # Errors and explanations quote the name.
        self._file_key = cache.key_for("model", _versions(), files.name, files.digest)

    def key(self, *details: str) -> str:
        """Return a key, which covers the external data once the interface or the model has been read."""
        return cache.key_for(self._file_key, repr(sorted(self._files.external_digests.items())), *details)

    def read_interface(self) -> Interface | None:
        if (locations := _read(self._file_key)) is None:
            return None
        try:
            for location in locations:
                self._files.open_external(location, f'the external data "{location}"').close()
        except (ModelError, OSError):
            return None  # Loading the model reports it, with the tensor's name.
        return _read(self.key("interface"))

    def write_interface(self, interface: Interface) -> None:
        with contextlib.suppress(encoding.NotDataError):
            cache.write(self.key("interface"), encoding.dumps(interface))
            cache.write(self._file_key, encoding.dumps(tuple(self._files.external_digests)))
