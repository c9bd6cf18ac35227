"""What code that was written for ONNX Runtime, or for `onnx.backend`, asks of a session."""

import pickle
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import parse

import rushlight as rl
import rushlight.onnx as ort
from rushlight.runtime import threads

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = parse(
    "(float[batch, 2] x, float[2] w) => (float[batch, 2] y) { y = Mul(x, w) }", w=np.float32([2, 3])
)
MODEL.producer_name, MODEL.domain, MODEL.doc_string, MODEL.model_version = "maker", "org.x", "Scales.", 7
MODEL.graph.doc_string = "One node."
onnx.helper.set_model_props(MODEL, {"labels": "cat,dog"})
X = np.float32([[1, 1]])


def test_a_model_is_described_as_onnx_runtime_describes_it():
    def description(runtime):
        session = runtime.InferenceSession(MODEL.SerializeToString(), providers=[CPU])
        values = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        fields = "producer_name graph_name graph_description domain description version custom_metadata_map"
        return (
            [[(value.name, value.type, value.shape) for value in group] for group in values],
            [getattr(session.get_modelmeta(), field) for field in fields.split()],
            session.get_providers(),
        )

    assert description(ort) == description(onnxruntime)


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enumerations_are_onnx_runtime_s(name):
    theirs = {key: int(value) for key, value in getattr(onnxruntime, name).__members__.items()}
    assert getattr(ort, name).__members__ == theirs


def test_threads_are_honoured_and_tuning_is_accepted(monkeypatch):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = run_options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(MODEL, options, [(CPU, {"arena_extend_strategy": "kSameAsRequested"})])
    options.intra_op_num_threads = 5
    pools, make_pool = [], threads.pool
    monkeypatch.setattr(threads, "pool", lambda *count: (pools.append(make_pool(*count)), pools[-1])[1])
    assert session.run(None, {"x": X}, run_options)[0].tolist() == [[2, 3]]
    assert pools[-1].threads == session.get_session_options().intra_op_num_threads == 3
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: setattr(ort.SessionOptions(), "enable_profiling", True), rl.UnsupportedError, "profiling"),
        (lambda: ort.SessionOptions().register_custom_ops_library("a.so"), rl.UnsupportedError, "a.so"),
        (lambda: ort.set_default_logger_severity(5), rl.ArgumentError, "from 0 to 4"),
        (lambda: setattr(ort.SessionOptions(), "threads", 1), AttributeError, "threads"),
        (
            lambda: ort.InferenceSession(MODEL, ort.SessionOptions(intra_op_num_threads=10**6)),
            rl.InputError,
            "intra_op_num_threads",
        ),
        (lambda: ort.InferenceSession(MODEL, onnxruntime.SessionOptions()), rl.UnsupportedError, "must be a"),
        (lambda: ort.InferenceSession(MODEL, providers=[1]), rl.InputError, "must hold names"),
        (lambda: ort.backend.prepare(MODEL, "CUDA"), rl.UnsupportedError, "CUDA"),
        (lambda: ort.backend.run_model(MODEL, [X, X]), rl.InputError, "got 2 inputs"),
    ],
)
def test_what_cannot_be_honoured_is_refused(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


@pytest.mark.parametrize("providers", [[(CUDA, {"device_id": 0}), CPU], [CUDA], ["CoreMLExecutionProvider"]])
def test_an_absent_provider_leaves_the_session_to_the_cpu(providers):
    with pytest.warns(UserWarning, match=f"ExecutionProvider is not available, so {CPU} is used"):
        session = ort.InferenceSession(MODEL, providers=providers)
    assert session.get_providers() == session._providers == ort.get_available_providers() == [CPU]
    assert ort.get_device() == "CPU"
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(rl.UnsupportedError, match="the CPU's is forbidden"):
        ort.InferenceSession(MODEL, options, providers)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: ort.SessionOptions().add_session_config_entry("ep.fast", "1"),
        lambda: ort.InferenceSession(MODEL, None, [CPU], [{"fast": "1"}]),
        lambda: ort.InferenceSession(MODEL, fast=True, disabled_optimizers=["GeluFusion"]),
    ],
)
def test_what_has_no_meaning_gives_a_warning(attempt):
    with pytest.warns(UserWarning, match="fast"):
        attempt()


def test_a_log_of_errors_only_has_no_warnings(monkeypatch):
    monkeypatch.setattr(ort.environment, "_default_severity", 2)
    ort.set_default_logger_severity(3)
    with warnings.catch_warnings(action="error"):
        ort.SessionOptions().add_session_config_entry("ep.fast", "1")
    with pytest.warns(UserWarning, match="fast"):
        ort.SessionOptions(log_severity_level=1).add_session_config_entry("ep.fast", "1")


def test_free_dimensions_are_fixed_as_in_onnx_runtime(tmp_path):
    model = parse("(float[batch, rows, columns] x) => (float[batch, rows, columns] y) { y = Relu(x) }")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[1].denotation = "DATA_TIME"
    onnx.save(model, path := tmp_path / "model.onnx")
    for runtime in (onnxruntime, ort):
        options = runtime.SessionOptions()
        options.add_free_dimension_override_by_name("batch", 2)
        options.add_free_dimension_override_by_denotation("data_time", 3)
        session = runtime.InferenceSession(path, options)
        assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3, "columns"]
        assert session.run(None, {"x": np.ones((2, 3, 4), np.float32)})[0].shape == (2, 3, 4)
        with pytest.raises(runtime.capi.onnxruntime_pybind11_state.InvalidArgument):
            session.run(None, {"x": np.ones((1, 3, 4), np.float32)})
        assert (session._model_path, session._model_bytes) == (str(path), None)
    assert ort.InferenceSession(path).get_inputs()[0].shape == ["batch", "rows", "columns"]


def test_the_optimised_model_opens_in_onnx_runtime(tmp_path):
    ort.InferenceSession(MODEL, ort.SessionOptions(optimized_model_filepath=str(tmp_path / "saved.onnx")))
    assert onnxruntime.InferenceSession(tmp_path / "saved.onnx").run(None, {"x": X})[0].tolist() == [[2, 3]]


def binary(operator, kind="float"):
    text = f"(float[a, b] x, {kind}[c] z) => (float[] y) {{ y = {operator}(x, z) }}"
    return parse(text).SerializeToString()


@pytest.mark.parametrize(
    ("model", "z"),
    [
        ("no such file.onnx", None),
        (b"not a model", None),
        (b"", None),
        (binary("Unheard"), None),
        (binary("Add"), np.ones(2)),
        (binary("Add"), np.ones(3, np.float32)),
        (binary("Gather", "int64"), np.int64([7])),
        (binary("Reshape", "int64"), np.int64([7])),
    ],
    ids=["missing", "junk", "empty", "operator", "dtype", "shapes", "index", "reshape"],
)
def test_errors_are_caught_as_onnx_runtime_s(model, z):
    def error_of(runtime):
        with pytest.raises(Exception) as caught:
            runtime.InferenceSession(model).run(None, {"x": X, "z": z})
        return caught.value

    ours = error_of(ort)
    assert isinstance(
        ours, getattr(ort.capi.onnxruntime_pybind11_state, type(error_of(onnxruntime)).__name__)
    )
    assert isinstance(pickle.loads(pickle.dumps(ours)), rl.RushlightError | FileNotFoundError)


def test_outputs_are_not_computed_until_one_is_wanted():
    model = parse(
        "(float[1, 2] x) => (float[] a, float[] b, float[] c) { a = Neg(x)  b = Tanh(x)  c = Abs(x) }"
    )
    session = ort.InferenceSession(model)
    for names in (["c", "a"], ["a"]):
        assert session.run(names, {"x": X})[-1].tolist() == [[-1, -1]]
    assert session.stats.compilations == 1 and "tanh" not in session.explain()
    for names, expected in ((["b"], [np.tanh(X)]), (["c"], [X]), (None, [-X, np.tanh(X), X])):
        np.testing.assert_allclose(session.run(names, {"x": X}), expected, rtol=1e-6)
    assert session.stats.compilations == 2


def test_inputs_are_checked_again_when_they_differ():
    session, weight = ort.InferenceSession(MODEL), np.float32([4, 5])
    for _ in range(2):
        assert session.run(None, {"w": weight, "x": X})[0].tolist() == [[4, 5]]
        assert session.run(None, {"x": X.astype(">f4")})[0].tolist() == [[2, 3]]
        for feed in ({"x": weight, "w": X}, {"x": X.astype(np.int32)}, {"x": X, "v": weight}):
            with pytest.raises(rl.InputError):
                session.run(None, feed)


def test_the_backend_runs_models_and_nodes():
    prepared = ort.backend.prepare(MODEL)
    assert [prepared.run(inputs)["y"].tolist() for inputs in (X, [X], {"x": X})] == [[[2, 3]]] * 3
    assert prepared.session.stats.compilations == 1
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert ort.backend.run_node(clip, [X, np.float32(0.5)]).y.tolist() == [[0.5, 0.5]]
    old_clip = onnx.helper.make_node("Clip", ["x"], ["y"], max=0.25)
    assert ort.backend.run_node(old_clip, [X], opset_version=10)[0].tolist() == [[0.25, 0.25]]
    assert ort.backend.run_node(onnx.helper.make_node("SequenceLength", ["s"], ["n"]), [[X, X]])[0] == 2
    assert [ort.backend.supports_device(device) for device in ("CPU", "CUDA")] == [True, False]
