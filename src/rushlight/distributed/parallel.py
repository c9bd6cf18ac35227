"""`DistributedDataParallel`."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rushlight.core.errors import ArgumentError, UnsupportedError
from rushlight.distributed.group import world_of
from rushlight.distributed.replica import Replica
from rushlight.nn.module import Module
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor

_DEFAULT_BUCKET_MEBIBYTES = 25

_numbers = itertools.count()


class DistributedDataParallel(Module):
    """Trains one copy of `module`, which may be compiled, on each rank.

    Every copy starts from rank 0's parameters. At the end of each backward pass the gradients are
    averaged, in buckets of about `bucket_cap_mb` MiB. With `broadcast_buffers`, the ranks take rank 0's
    buffers at both times. Unused parameters are found whatever `find_unused_parameters` says.
    """

    #: The module, or the compiled module, that was given.
    module: Any

    def __init__(
        self,
        module: Module,
        device_ids: None = None,
        output_device: None = None,
        *,
        broadcast_buffers: bool = True,
        process_group: None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"DistributedDataParallel takes a module, got {type(module).__name__}")
        if device_ids or output_device is not None:
            raise UnsupportedError("device_ids and output_device must be None: move the module yourself")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise ArgumentError("DistributedDataParallel needs a module with a parameter that requires grad")
        mebibytes = _DEFAULT_BUCKET_MEBIBYTES if bucket_cap_mb is None else bucket_cap_mb
        if not mebibytes >= 0:
            raise ArgumentError(f"bucket_cap_mb must not be negative, got {bucket_cap_mb!r}")
        world_of(process_group)
        self.module = module
        self._replica = Replica(module, next(_numbers), mebibytes * 2**20, broadcast_buffers)
        self._replica.start()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the module. The ranks exchange nothing here, so one of them may evaluate alone."""
        output = self.module(*args, **kwargs)
        return _anchored(output, self._replica.anchor) if state.grad_enabled else output

    @property
    def require_backward_grad_sync(self) -> bool:
        """Whether backward passes average the gradients. `no_sync` clears it for a block."""
        return self._replica.is_averaging

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, value: bool) -> None:
        self._replica.is_averaging = value

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes in the block only add to this rank's gradients. The next one averages the sums."""
        outer, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = outer


def _anchored(value: Any, anchor: Tensor) -> Any:
    """The same values, with the anchor in the history of each tensor that has one."""
    if isinstance(value, Tensor):
        return value + anchor.to(value.dtype) if value.requires_grad else value
    if isinstance(value, dict):
        result = copy.copy(value)
        for key, item in value.items():
            result[key] = _anchored(item, anchor)
        return result
    if type(value) in (tuple, list):
        return type(value)(_anchored(item, anchor) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_anchored(item, anchor) for item in value)
    return value
