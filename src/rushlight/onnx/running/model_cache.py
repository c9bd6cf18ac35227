"""One model's entries in the disk cache.

The digest of the model's file leads to the locations of its external data. With their digests it leads
to the interface, and with the options and the kind of input too, to a row of slots for plans.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
from collections.abc import Collection, Sequence
from typing import Any

from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError
from rushlight.onnx.running.pinned_files import PinnedFiles
from rushlight.onnx.running.plans import Interface, LoadedPlan
from rushlight.runtime import cache, encoding
from rushlight.runtime.driver import bind_sizes
from rushlight.runtime.executable import Executable
from rushlight.runtime.shared_weights import Place, SharedWeights, Weight

_SLOTS = 32
_STREAM_SHAPE = (2,)


@functools.cache
def _versions() -> str:
    """Of onnx, which supplies some operators, and of ml_dtypes. Importing them to ask would be slow."""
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
    def __init__(self, files: PinnedFiles, options: str) -> None:
        self._files, self._options = files, options
        # Errors and explanations quote the name.
        self._file_key = cache.key_for("model", _versions(), files.name, files.digest)

    def key(self, *details: str) -> str:
        """It covers the external data, once the interface has been read or the model loaded."""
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

    def _slot_keys(self, signature: str) -> list[str]:
        row = self.key(self._options, signature)
        return [cache.key_for(row, str(slot)) for slot in range(_SLOTS)]

    def fetch(
        self, signature: str, inputs: Sequence[Array], skipped: Collection[int | None], shared: SharedWeights
    ) -> LoadedPlan | None:
        """The oldest plan for inputs of these shapes, leaving out those in some slots."""
        for slot, key in enumerate(self._slot_keys(signature)):
            if slot in skipped or (entry := _read(key)) is None:
                continue
            plan, stored = entry
            state_shapes = (getattr(source, "shape", _STREAM_SHAPE) for source in plan.state)
            bindings = bind_sizes(plan.program, (*(array.shape for array in inputs), *state_shapes))
            if bindings is None:
                continue
            if (fetched := shared.fetch([item for item in stored if isinstance(item, Place)])) is None:
                cache.forget(key)
                continue
            weights = iter(fetched)
            return LoadedPlan(
                plan._replace(hints=plan.hints | bindings),
                Executable(plan.program),
                [next(weights) if isinstance(item, Place) else item for item in stored],
                slot,
            )
        return None

    def store(self, signature: str, loaded: LoadedPlan, shared: SharedWeights) -> int | None:
        """The slot that the plan went to, if it is data and there is room."""
        try:
            encoding.dumps((loaded.plan, [item for item in loaded.weights if not isinstance(item, Weight)]))
        except encoding.NotDataError:
            return None
        if (written := shared.store([item for item in loaded.weights if isinstance(item, Weight)])) is None:
            return None
        places = iter(written)
        stored = tuple(next(places) if isinstance(item, Weight) else item for item in loaded.weights)
        content = encoding.dumps((loaded.plan, stored))
        for slot, key in enumerate(self._slot_keys(signature)):
            if cache.read(key) in (None, content):  # Another process may have just written the same.
                cache.write(key, content)
                return slot
        return None
