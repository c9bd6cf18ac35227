"""`build`: from a model to a folder that `make` turns into a library."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rushlight.compiler.observation import current_observer
from rushlight.compiler.pipeline import compile_graph
from rushlight.core.errors import ArgumentError, TracingError
from rushlight.core.precision import GivenPrecision, checked_precision
from rushlight.deploy import c_sources, folders, javascript, messages
from rushlight.deploy.bounds import Bounds
from rushlight.deploy.limits import checked_limits
from rushlight.deploy.tables import LibraryTables
from rushlight.deploy.tabulation import tabulate
from rushlight.deploy.tracing import TracedModel, trace_model, trace_onnx
from rushlight.jit.compiled import original
from rushlight.jit.dynamic_shapes import DynamicShapes
from rushlight.jit.torch_models import ready_to_trace
from rushlight.jit.weight_names import names_for
from rushlight.kernels import processors
from rushlight.onnx.module import OnnxModule, load
from rushlight.runtime import steps
from rushlight.tensors.state import state

# It starts identifiers of C, names of files and targets of make. POSIX has `sem_open`, and we have the rest.
_NAME = re.compile(r"(?!(?:rl|rushlight|sem)(?:_|$))[a-z][a-z0-9_]{0,63}", re.ASCII | re.IGNORECASE)


def build(
    model: Callable[..., Any] | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    args: Any = (),
    *,
    name: str = "model",
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: DynamicShapes = None,
    max_sizes: Mapping[str, int] | None = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    target: str = "host",
    precision: GivenPrecision = "float32",
) -> None:
    """Write a module, a function of tensors or an ONNX file to `folder`, where `make` gives a library.

    It is traced on `args` and `kwargs`, which are made up for an ONNX model if there are none. Sizes are
    fixed but for those that `dynamic_shapes` or the file names, and `max_sizes` gives each of those its
    bound. `name` starts the names of the library's files and functions. `target` is "host", "x86-64-v2",
    "x86-64-v3", "x86-64-v4", "aarch64" or "wasm32". Extensions follow a plus, as in "aarch64+dotprod+bf16".
    `precision` is as for `compile`.

    A `torch.nn.Module`, an ExportedProgram or a .pt2 file goes through `from_torch` first.
    """
    builder = LibraryBuilder(folder, name, max_sizes or {}, target, precision)
    if state.trace is not None:
        raise TracingError("a model cannot be built from inside a function that is being traced")
    args = args if isinstance(args, tuple) else (args,)
    model, args, kwargs, dynamic_shapes = ready_to_trace(original(model), args, kwargs, dynamic_shapes)
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if not callable(model):
        raise TypeError(f"build takes a module, a function or a path, got {type(model).__name__}")
    if dynamic_shapes is None:
        builder.take_limits_of(model)
    if isinstance(model, OnnxModule) and not args and not kwargs:
        traced = trace_onnx(model, builder.limits, dynamic_shapes=dynamic_shapes)
    else:
        traced = trace_model(model, args, dict(kwargs or {}), dynamic_shapes, builder.limits)
    builder.write(traced.renamed(input_names, output_names))


class LibraryBuilder:
    """Checks the options at once, since tracing and compiling can be slow."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        name: str,
        limits: Mapping[str, int],
        target: str,
        precision: GivenPrecision,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ArgumentError(
                "a library's name has up to 64 ASCII letters, digits and underscores, starts with a letter, "
                f"and does not have rl, rushlight or sem as its first word; got {name!r}"
            )
        self.limits = checked_limits(limits)
        self._folder, self._name = Path(folder), name
        self._target = processors.target_named(target)
        self._precision = checked_precision(precision)

    def take_limits_of(self, model: Any) -> None:
        """Bound the sizes that have no bound yet by those of a PyTorch model's export."""
        if hasattr(model, "_size_limits"):
            self.limits = checked_limits(model._size_limits()) | self.limits

    def write(self, model: TracedModel) -> LibraryTables:
        bounds = Bounds(model, self.limits)
        names = names_for(self._precision, model.source, model.recording.weights)
        program = compile_graph(
            model.graph, self._target, precision=self._precision, weight_names=names, limits=bounds.checked
        )
        current_observer().step("Packing weights")
        tables, weights = tabulate(self._name, self._target, model, program, bounds)
        for step in dict.fromkeys(x for x in steps.walk(program.steps) if isinstance(x, steps.Untraced)):
            warning = f"{messages.untraced_text(step)}. A run that takes it returns RL_GUARD_FAILED"
            warnings.warn(warning, UserWarning, stacklevel=3)
        files = (javascript if self._target.is_wasm else c_sources).files_for(tables)
        files = {**files, **folders.label_files(tables)}
        folders.write(self._folder, {**files, f"{self._name}.weights": weights.parts(tables.identity)})
        return tables
