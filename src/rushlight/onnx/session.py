"""ONNX Runtime's interface, over a compiled model."""

from __future__ import annotations

import copy
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.core import loading
from rushlight.core.errors import InputError, UnsupportedError
from rushlight.core.precision import GivenPrecision, checked_precision
from rushlight.onnx.descriptions import Dimension, ModelMetadata, ValueDefinition
from rushlight.onnx.model_files import Source
from rushlight.onnx.options import RunOptions, SessionOptions
from rushlight.onnx.providers import CPU_PROVIDER, CUDA_PROVIDER, Providers, choose


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a model."""

    name: str
    #: Such as "tensor(int64)".
    type: str
    #: For each axis its size, its name if the size varies, or None if it has neither.
    shape: list[Dimension]


def _describe(values: Sequence[ValueDefinition]) -> list[NodeArg]:
    shapes = ((value.parts[0] if value.kind == "optional" else value).shape for value in values)
    return [NodeArg(value.name, value.type, list(shape or ())) for value, shape in zip(values, shapes)]


def _check_options(name: str, options: object, kind: type) -> None:
    """ONNX Runtime's own objects do not list their entries, so nothing could be refused of them."""
    if options is not None and not isinstance(options, kind):
        given = f"{type(options).__module__}.{type(options).__name__}"
        raise UnsupportedError(f"{name} must be a rushlight.onnx.{kind.__name__}, got {given}")


class InferenceSession:
    """Runs an ONNX model as compiled code, with NumPy arrays in and out.

    The first run compiles it, or fetches its program and packed weights from the disk cache.
    A model that is given as bytes or as a `ModelProto` is never written there.
    It runs on the first of `providers` that is available, and by default on the CPU.
    `strict` and `precision` mean what they do for `rushlight.compile`.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        strict: bool = False,
        precision: GivenPrecision = "float32",
    ) -> None:
        with loading.one_at_a_time:
            from rushlight.onnx.running.runner import Runner
            from rushlight.runtime.threads import checked_count

        _check_options("sess_options", sess_options, SessionOptions)
        self._precision = checked_precision(precision)
        choice = choose(providers, provider_options, self._precision)
        self._options = copy.deepcopy(sess_options) or SessionOptions()
        threads = operator.index(self._options.intra_op_num_threads)
        count = checked_count(threads, "intra_op_num_threads") if threads else None
        self._runner = Runner(path_or_bytes, count, strict=strict, precision=self._precision)
        self._runner.move(*choice)
        self._interface = self._runner.interface
        self._positions = {value.name: position for position, value in enumerate(self._interface.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them in the graph's order if `output_names` is None or empty.

        In both directions a sequence is a list, a map is a dict, and an empty optional is None.
        """
        if run_options is not None:
            _check_options("run_options", run_options, RunOptions)
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed must map input names to arrays, got {type(input_feed).__name__}")
        positions = self._positions_of(output_names) if output_names else None
        if run_options is None:
            results = self._runner.run(input_feed)
        else:
            with run_options._in_force():
                results = self._runner.run(input_feed)
        return results if positions is None else [results[place] for place in positions]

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
        return _describe(self._interface.required)

    def get_outputs(self) -> list[NodeArg]:
        """The graph's outputs, in order."""
        return _describe(self._interface.outputs)

    def get_providers(self) -> list[str]:
        """The execution providers in use. The CPU's is always one, for what runs on the host."""
        return [CUDA_PROVIDER, CPU_PROVIDER] if self._runner.on_gpu else [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of each provider, of which none is in effect."""
        return {name: {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Run on the first of these providers that is available, from now on."""
        self._runner.move(*choose(providers, provider_options, self._precision))

    def get_session_options(self) -> SessionOptions:
        """A copy of the options that the session was made with."""
        return copy.deepcopy(self._options)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, names, version, descriptions and custom metadata."""
        return copy.deepcopy(self._interface.metadata)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a value in the file, which a run may replace."""
        return _describe(self._interface.overridable)

    @property
    def stats(self) -> Any:
        """Counters, of which `compilations` says how often the model was traced and built, or fetched."""
        return self._runner.stats

    def explain(self) -> str:
        """The plans compiled so far: kernels, what each fused, what runs on the host, and memory."""
        return "\n\n".join(self._runner.explain()) or "Nothing is compiled until the first call."
