"""The runtimes that can be measured, each at its best settings behind one interface."""

import importlib.metadata
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rushlight.core.dtypes import Array
from rushlight.core.precision import Precision
from rushlight.measurement.errors import MeasurementError
from rushlight.measurement.timing import median_duration

if TYPE_CHECKING:
    from rushlight.measurement.profile import Profile


class Runtime:
    """One model, opened in one runtime."""

    version: str
    threads: int

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        """The outputs, in the model's order."""
        raise NotImplementedError

    def time(self, inputs: Mapping[str, Array], seconds: float) -> float:
        """The median time of a run, as a caller in Python sees it."""
        self.run(inputs)  # Wakes the threads and refills the caches after another's turn.
        return median_duration(lambda: self.run(inputs), seconds)


class Rushlight(Runtime):
    def __init__(
        self,
        model: Path,
        threads: int | None,
        strict: bool,
        precision: Precision,
        providers: Sequence[str] | None = None,
    ) -> None:
        from rushlight.onnx import InferenceSession
        from rushlight.runtime.threads import get_num_threads, set_num_threads

        if threads is not None:
            set_num_threads(threads)
        self.version = importlib.metadata.version("rushlight")
        self.threads = get_num_threads()
        self._session = InferenceSession(model, providers=providers, strict=strict, precision=precision)
        self.output_names = [declared.name for declared in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self._session.run(None, inputs)

    def profile(self, inputs: Mapping[str, Array], seconds: float) -> "Profile":
        from rushlight.measurement.profile import profile

        return profile(lambda: self.run(inputs), seconds)


class OnnxRuntime(Runtime):
    def __init__(self, model: Path, threads: int) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would report its use over the network.
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise MeasurementError("it is not installed; run `pip install onnxruntime`") from error

        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        settings.intra_op_num_threads = threads
        settings.log_severity_level = 4  # Its errors reach us as exceptions; the log would repeat them.
        self.version = onnxruntime.__version__
        self.threads = threads
        self._session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self._session.run(None, inputs)


class OpenVino(Runtime):
    """Like the others, it is given the model's sizes as they are declared, dynamic ones included."""

    def __init__(self, model: Path, threads: int, precision: str = "f32") -> None:
        # Importing OpenVINO reports its use over the network, unless this module cannot be imported.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        try:
            import openvino
        except ModuleNotFoundError as error:
            raise MeasurementError("it is not installed; run `pip install --no-deps openvino`") from error

        settings = {
            "INFERENCE_PRECISION_HINT": precision,  # It would take bfloat16 or float16 where it can.
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,  # Otherwise it may use fewer threads than it is given.
        }
        self.version = openvino.__version__.partition("-")[0]
        self.threads = threads
        self._request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Nothing is copied, so the outputs last only until the next run."""
        return list(self._request.infer(dict(inputs), share_inputs=True, share_outputs=True).values())


PEERS: dict[str, Callable[[Path, int], Runtime]] = {"onnxruntime": OnnxRuntime, "openvino": OpenVino}
