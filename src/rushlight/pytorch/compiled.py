"""What `compile` gives for a `torch.nn.Module`. Only `torch.compile` sees all later changes to one."""

from __future__ import annotations

from typing import Any

import torch

from rushlight.core.errors import UnsupportedError
from rushlight.pytorch.backend import Report, backend, explaining
from rushlight.pytorch.exported.slots import with_leaves
from rushlight.pytorch.tensors import from_torch_tensor, to_torch_tensor
from rushlight.tensors import structures
from rushlight.tensors.observing import doubt
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor

_OWN = ("_fast", "_original", "_report")


class CompiledTorchModule:
    """Its attributes are the original's. Given our tensors it returns ours, which have no history."""

    __slots__ = _OWN

    def __init__(self, original: torch.nn.Module, *, fullgraph: bool, dynamic: bool | None) -> None:
        self._original, self._report = original, Report()
        self._fast = torch.compile(original, backend=backend, fullgraph=fullgraph, dynamic=dynamic)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        doubt("calls a PyTorch module")
        ours: list[Tensor] = []
        structures.flatten((args, kwargs), ours)
        if not ours:
            return self._run(args, kwargs)
        if state.grad_enabled and any(tensor.requires_grad for tensor in ours):
            raise UnsupportedError(
                "our tensors' gradients cannot pass through a PyTorch module: convert it by from_torch"
            )
        with torch.no_grad():
            results = self._run(*with_leaves((args, kwargs), _as_theirs))
        return with_leaves(results, lambda x: from_torch_tensor(x) if isinstance(x, torch.Tensor) else x)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, state.trace = state.trace, None  # The back end has traces of its own.
        try:
            with explaining() as report:
                return self._fast(*args, **kwargs)
        finally:
            state.trace = trace
            self._report.programs += report.programs
            self._report.fallbacks += report.fallbacks

    def explain(self) -> str:
        """Say what each program does, and what is left to PyTorch."""
        lines = [
            "The Python runs on each call, as far as torch.compile has not traced it.",
            str(self._report),
        ]
        return "\n".join(lines)

    def __getattr__(self, name: str) -> Any:
        if name in _OWN or name.startswith("__"):
            raise AttributeError(name)
        member = getattr(self._original, name)
        if name == "forward" or getattr(member, "__self__", None) is not self._original:
            return member
        # One that gives the module back for chaining must not lose the compiled one.
        return lambda *args, **kwargs: self if (x := member(*args, **kwargs)) is self._original else x

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value) if name in _OWN else setattr(self._original, name, value)


def _as_theirs(value: Any) -> Any:
    return to_torch_tensor(value) if isinstance(value, Tensor) else value
