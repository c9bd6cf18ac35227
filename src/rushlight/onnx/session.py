"""ONNX Runtime's interface, over a compiled model."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rushlight.core import forks, loading
from rushlight.core.errors import InputError, MissingModelError, UnsupportedError
from rushlight.core.precision import GivenPrecision, checked_precision
from rushlight.onnx.binding import IOBinding
from rushlight.onnx.compiled import is_compiled_file
from rushlight.onnx.descriptions import Dimension, ModelMetadata, ValueDefinition
from rushlight.onnx.environment import warn
from rushlight.onnx.free_dimensions import Overrides
from rushlight.onnx.model_files import Source
from rushlight.onnx.options import FORBIDS_CPU, RunOptions, SessionOptions
from rushlight.onnx.providers import CPU_PROVIDER, CUDA_PROVIDER, Providers, choose
from rushlight.onnx.values import OrtValue, content_of

if TYPE_CHECKING:
    from rushlight.onnx.background import Callback
    from rushlight.onnx.compiled.runner import FileRunner
    from rushlight.onnx.running.runner import Runner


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


def _runner_for(source: Source) -> type[Runner | FileRunner]:
    """Import only the one that is needed, since imports are much of the time to a first answer."""
    if is_compiled_file(source):
        from rushlight.onnx.compiled.runner import FileRunner

        return FileRunner
    from rushlight.onnx.running.runner import Runner

    return Runner


def _check_options(name: str, options: object, kind: type) -> None:
    """ONNX Runtime's own objects do not list their entries, so nothing could be refused of them."""
    if options is not None and not isinstance(options, kind):
        given = f"{type(options).__module__}.{type(options).__name__}"
        raise UnsupportedError(f"{name} must be a rushlight.onnx.{kind.__name__}, got {given}")


class InferenceSession:
    """Runs an ONNX model as compiled code, with NumPy arrays in and out.

    The first run compiles it, or fetches its program and packed weights from the disk cache.
    A path that ends in ".rushlight" is a compiled file: it holds machine code, and needs neither.
    A model that is given as bytes or as a `ModelProto` is never written there.
    It runs on the first of `providers` that is available, and by default on the CPU.
    `strict` and `precision` mean what they do for `rushlight.compile`. `disabled_optimizers` names rewrites
    of ONNX Runtime's, none of which Rushlight makes. Any other keyword gives a warning.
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
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool = True,
        **unknown: Any,
    ) -> None:
        with loading.one_at_a_time:
            runner = _runner_for(path_or_bytes)
            from rushlight.runtime.threads import checked_count

        _check_options("sess_options", sess_options, SessionOptions)
        self._precision = checked_precision(precision)
        options = self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        if unknown:
            warn(f"InferenceSession has no use for {sorted(unknown)}", stacklevel=2)
        self._forbids_cpu = options._entries.get(FORBIDS_CPU) == "1"
        self._choice = choose(providers, provider_options, self._precision, forbids_cpu=self._forbids_cpu)
        threads = operator.index(options.intra_op_num_threads)
        try:
            self._runner = runner(
                path_or_bytes,
                checked_count(threads, "intra_op_num_threads") if threads > 0 else None,
                strict=strict,
                precision=self._precision,
                overrides=Overrides(options._named_sizes, options._denoted_sizes),
                log_severity=options.log_severity_level,
            )
        except FileNotFoundError as error:
            raise MissingModelError(error.errno, error.strerror, error.filename) from None
        self._enable_fallback = bool(int(enable_fallback))
        self._move(self._choice.on_gpu)
        self._interface = self._runner.interface
        self._positions = {value.name: position for position, value in enumerate(self._interface.outputs)}
        self._input_names = dict.fromkeys(
            x.name for x in self._interface.required + self._interface.overridable
        )
        # Programs read these two of ONNX Runtime's attributes.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        if options.optimized_model_filepath:
            from rushlight.onnx.copying import save_copy

            save_copy(
                path_or_bytes,
                options.optimized_model_filepath,
                has_external_data=self._runner.has_external_data,
            )

    def _move(self, on_gpu: bool) -> None:
        self._runner.move(on_gpu, self._choice.may_fall_back and self._enable_fallback)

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
            results = self._runner.run(input_feed, wanted=positions)
        else:
            with run_options._in_force():
                results = self._runner.run(input_feed, wanted=positions)
        return results if positions is None else [results[place] for place in positions]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Run as `run` does, with an `OrtValue` for each input and output."""
        feed = {name: content_of(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feed, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, and there call `callback(outputs, user_data, error)`.

        `error` is the message of a failure, or empty. The arrays must stay as they are until then.
        """
        from rushlight.onnx.background import submit

        self._runner.inputs.require_names(feed := dict(input_feed))
        submit(functools.partial(self.run, copy.copy(output_names), feed, run_options), callback, user_data)

    def io_binding(self) -> IOBinding:
        """Return a new, empty binding for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Run on the bound inputs, and write the bound outputs in place."""
        _check_options("run_options", run_options, RunOptions)
        if getattr(iobinding, "_session", None) is not self:
            raise InputError("iobinding must come from this session's io_binding()")
        with contextlib.nullcontext() if run_options is None else run_options._in_force():
            iobinding._run()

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
        """The options that are in effect for each provider."""
        return {name: {"device_id": "0"} if name == CUDA_PROVIDER else {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Run on the first of these providers that is available, from now on."""
        self._choice = choose(providers, provider_options, self._precision, forbids_cpu=self._forbids_cpu)
        self._move(self._choice.on_gpu)

    def disable_fallback(self) -> None:
        """Have a failure of the GPU raise its error, even if the CPU's provider is listed."""
        self._enable_fallback = False
        self._move(self._runner.on_gpu)

    def enable_fallback(self) -> None:
        """Have a failure of the GPU move the session to the CPU, if its provider is listed."""
        self._enable_fallback = True
        self._move(self._runner.on_gpu)

    def end_profiling(self) -> str:
        """Return "", as ONNX Runtime does when it has written no profile."""
        return ""

    def get_session_options(self) -> SessionOptions:
        """A copy of the options that the session was made with."""
        return copy.deepcopy(self._sess_options)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, names, version, descriptions and custom metadata."""
        return copy.deepcopy(self._interface.metadata)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a value in the file, which a run may replace."""
        return _describe(self._interface.overridable)

    # Programs also read ONNX Runtime's attributes behind those methods.
    _inputs_meta, _outputs_meta = property(get_inputs), property(get_outputs)
    _providers, _provider_options = property(get_providers), property(get_provider_options)
    _model_meta, _overridable_initializers = property(get_modelmeta), property(get_overridable_initializers)

    @forks.cached_property  # A subclass that was written for ONNX Runtime may assign to this name.
    def stats(self) -> Any:
        """Counters, of which `compilations` says how often the model was traced and built, or fetched."""
        return self._runner.stats

    def explain(self) -> str:
        """The plans compiled so far: kernels, what each fused, what runs on the host, and memory."""
        return "\n\n".join(self._runner.explain()) or "Nothing is compiled until the first call."
