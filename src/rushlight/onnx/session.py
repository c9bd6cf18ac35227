"""ONNX Runtime's interface, over a compiled module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.core.dtypes import Array
from rushlight.core.errors import InputError, UnsupportedError
from rushlight.eager.state import recording
from rushlight.onnx.definitions import Dimension, ValueDefinition
from rushlight.onnx.module import Source, load

_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a model."""

    name: str
    #: Such as "tensor(int64)".
    type: str
    #: For each axis its size, its name if the size varies, or None if it has neither.
    shape: list[Dimension]


def _describe(values: Sequence[ValueDefinition]) -> list[NodeArg]:
    return [NodeArg(value.name, value.type, list(value.shape or ())) for value in values]


class InferenceSession:
    """Runs an ONNX model as compiled code, with NumPy arrays in and out. The first run compiles it.

    `strict` and `precision` mean what they do for `rushlight.compile`.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: None = None,
        providers: Sequence[str] | None = None,
        *,
        strict: bool = False,
        precision: str = "float32",
    ) -> None:
        if sess_options is not None:
            raise UnsupportedError(
                "sess_options is not supported; rushlight.set_num_threads sets the threads"
            )
        if providers is not None and list(providers) not in ([], [_PROVIDER]):
            raise UnsupportedError(f"providers must be None or [{_PROVIDER!r}], got {providers!r}")
        from rushlight.eager.compiled import compile

        self._module = load(path_or_bytes)
        self._compiled = compile(self._module, precision=precision, strict=strict)
        self._positions = {value.name: position for position, value in enumerate(self._module._outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: None = None
    ) -> list[Array]:
        """The named outputs, or all of them in the graph's order if `output_names` is None or empty."""
        if run_options is not None:
            raise UnsupportedError("run_options is not supported")
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed must map input names to arrays, got {type(input_feed).__name__}")
        positions = self._positions_of(output_names) if output_names else None
        with recording(False):
            results = self._compiled(**input_feed)
        arrays = [result._data for result in results] if type(results) is tuple else [results._data]
        return arrays if positions is None else [arrays[position] for position in positions]

    def _positions_of(self, output_names: Sequence[str]) -> list[int]:
        if isinstance(output_names, str):
            raise InputError(f"output_names must be a list of names or None, got the string {output_names!r}")
        try:
            return [self._positions[name] for name in output_names]
        except KeyError as error:
            known = ", ".join(f'"{name}"' for name in self._positions)
            raise InputError(f'there is no output "{error.args[0]}": the model gives {known}') from None

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must be given."""
        return _describe(self._module._inputs.required)

    def get_outputs(self) -> list[NodeArg]:
        """The graph's outputs, in order."""
        return _describe(self._module._outputs)

    def get_providers(self) -> list[str]:
        """The name of the one execution provider."""
        return [_PROVIDER]

    @property
    def stats(self) -> Any:
        """Counters, of which `compilations` says how often the model was traced and built."""
        return self._compiled.stats

    def explain(self) -> str:
        """The plans compiled so far: kernels, what each fused, what runs on the host, and memory."""
        return self._compiled.explain()
