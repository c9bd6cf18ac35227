"""`OrtValue`, `IOBinding` and `run_async`, beside ONNX Runtime's."""

import queue

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import parse

import rushlight as rl
import rushlight.onnx as ort
from rushlight.onnx.running.runner import Runner

STEP = parse("""(float[n, 2] x, float[n, 2] s) => (float[n, 2] y, float[n, 2] t, float[n, 2] old) {
    t = Add(x, s)
    y = Mul(x, s)
    old = Identity(s)
}""").SerializeToString()
MIXING = parse(
    "(float[n, n] a, float[n, n] b) => (float[n, n] p, float[n, n] q) { p = MatMul(a, b)  q = Transpose(a) }"
).SerializeToString()
X, S = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6], [7, 8]])


@pytest.fixture(scope="module")
def step():
    return ort.InferenceSession(STEP)


@pytest.fixture(scope="module")
def mixing():
    return ort.InferenceSession(MIXING)


def bound(session, inputs, outputs):
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return binding


def test_a_value_is_described_as_onnx_runtime_describes_it():
    def description(runtime):
        array = np.arange(6).reshape(2, 3)
        shared = runtime.OrtValue.ortvalue_from_numpy(array)
        shared.update_inplace(array[::-1].copy())
        values = [
            shared,
            runtime.OrtValue.ortvalue_from_numpy(array.T),
            runtime.OrtValue.from_dlpack(X),
            runtime.OrtValue.ortvalue_from_shape_and_type([0, 2], np.float16),
            runtime.OrtValue.ortvalue_from_shape_and_type([3], onnx.TensorProto.BOOL),
            runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1]), onnx.TensorProto.BFLOAT16),
        ]
        methods = "shape data_type element_type device_name tensor_size_in_bytes has_value is_tensor"
        return (
            [[getattr(value, method)() for method in methods.split()] for value in values],
            [array.tolist(), values[1].numpy().tolist(), np.from_dlpack(values[2]).tolist()],
            shared.data_ptr() == array.ctypes.data == np.asarray(shared).ctypes.data,
        )

    assert description(ort) == description(onnxruntime)


def test_bits_are_read_as_another_type():
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80]), onnx.TensorProto.BFLOAT16)
    assert (value.numpy().dtype, value.numpy().tolist()) == (ml_dtypes.bfloat16, [1])


def test_a_binding_behaves_as_onnx_runtime_s(step):
    def story(runtime, session):
        x, y, binding = X.copy(), np.zeros_like(X), session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_ortvalue_input("s", runtime.OrtValue.ortvalue_from_numpy(S))
        binding.bind_output("t")
        binding.bind_ortvalue_output("y", runtime.OrtValue.ortvalue_from_numpy(y))
        events = [[value.has_value() for value in binding.get_outputs()]]
        session.run_with_iobinding(binding)
        made, copies = binding.get_outputs()[0], binding.copy_outputs_to_cpu()
        x += 1
        session.run_with_iobinding(binding, runtime.RunOptions())
        again = session.run_with_ort_values(["old"], {"x": made, "s": made})[0].numpy()
        arrays = *copies, made.numpy(), y, again, *session.run(["y"], {"x": made, "s": S})
        return events + [array.tolist() for array in arrays]

    assert story(ort, step) == story(onnxruntime, onnxruntime.InferenceSession(STEP))


def test_the_program_itself_stores_in_bound_memory(step, monkeypatch):
    results, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *args, **kw: results.extend(run(*args, **kw)) or results)
    state, y, old = S.copy(), np.empty_like(X), np.empty_like(X)
    step.run_with_iobinding(bound(step, {"x": X, "s": state}, {"y": y, "t": state, "old": old}))
    assert [x.ctypes.data for x in results] == [x.ctypes.data for x in (y, state, old)]
    assert [x.tolist() for x in results] == [x.tolist() for x in (X * S, X + S, S)]


@pytest.mark.parametrize(
    "starts",  # Of a, b, p and q, in one memory. Each has 1,600 elements.
    [(0, 1600, 0, 1600), (0, 1600, 1600, 0), (0, 0, 0, 1600), (0, 1600, 800, 3200), (0, 8, 3200, 4)],
)
def test_outputs_may_overlap_inputs(mixing, starts):
    memory = np.random.default_rng(0).integers(-3, 4, 4800).astype(np.float32)
    a, b, p, q = (memory[start : start + 1600].reshape(40, 40) for start in starts)
    binding = bound(mixing, {"a": a, "b": b}, {"p": p, "q": q})
    for _ in range(2):
        expected = a @ b, a.T.copy()
        mixing.run_with_iobinding(binding)
        np.testing.assert_array_equal((p, q), expected)


def test_a_kv_cache_that_is_both_past_and_present():
    model = parse("""(float[1, n, 32] q, float[1, n, 16] k, float[1, 1, room, 16] keys,
                      float[1, 1, room, 16] values, int32[1] last, int32 total)
        => (float[1, n, 32] y, float[1, 1, room, 16] new_keys, float[1, 1, room, 16] new_values) {
        y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
            q, k, k, keys, values, last, total)
    }""")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))

    def decode(session):
        random, (keys, values), results = np.random.default_rng(0), np.zeros((2, 1, 1, 64, 16), "f"), []
        for count, total in ((3, 3), (1, 4), (1, 5)):
            q, k, y = (random.standard_normal((1, count, width), np.float32) for width in (32, 16, 32))
            lengths = {"last": np.int32([total - 1]), "total": np.array(total, np.int32)}
            inputs = {"q": q, "k": k, "keys": keys, "values": values, **lengths}
            session.run_with_iobinding(
                bound(session, inputs, {"y": y, "new_keys": keys, "new_values": values})
            )
            results += [y.ravel(), keys.flatten(), values.flatten()]
        return np.concatenate(results)

    ours, theirs = (runtime.InferenceSession(model.SerializeToString()) for runtime in (ort, onnxruntime))
    np.testing.assert_allclose(decode(ours), decode(theirs), atol=1e-5)
    assert ours.stats.compilations == 1


def test_an_output_that_the_run_made_follows_the_inputs_sizes(step):
    binding = bound(step, {"x": X, "s": S}, {})
    binding.bind_output("t")
    for rows in (2, 1):
        binding.bind_cpu_input("x", X[:rows])
        binding.bind_cpu_input("s", S[:rows])
        step.run_with_iobinding(binding)
        assert binding.get_outputs()[0].numpy().tolist() == (X + S)[:rows].tolist()


def test_outputs_whose_sizes_depend_on_data_and_sequences():
    model = parse("""(float[n] x) => (int64[1, m] places, seq(float) s) {
        places = NonZero(x)
        s = SequenceConstruct(x)
    }""")
    session = ort.InferenceSession(model)
    x, places = np.float32([0, 3, 4]), np.empty((1, 2), np.int64)
    binding = bound(session, {"x": x}, {"places": places})
    binding.bind_output("s")
    session.run_with_iobinding(binding)
    assert (places.tolist(), binding.get_outputs()[1].data_type()) == ([[1, 2]], "seq(tensor(float))")
    x[0] = 1
    with pytest.raises(rl.ArgumentError, match=r'"places" is int64\[1, 3\], .* memory of int64\[1, 2\]'):
        session.run_with_iobinding(binding)


def test_a_state_of_the_wrong_shape_is_left_as_it_was():
    session = ort.InferenceSession(parse("(float[n] s) => (float[m] t) { t = Concat<axis = 0>(s, s) }"))
    state = np.float32([1, 2])
    with pytest.raises(rl.ArgumentError, match=r'"t" is float32\[4\], .* memory of float32\[2\]'):
        session.run_with_iobinding(bound(session, {"s": state}, {"t": state}))
    assert state.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda s, b: s.run_with_iobinding(b), "no output is bound"),
        (lambda s, b: b.bind_cpu_input("z", X), 'no input "z"'),
        (lambda s, b: b.bind_output("z"), 'no output "z"'),
        (lambda s, b: b.bind_output("y", "cuda"), "does not run on the device 'cuda'"),
        (lambda s, b: b.bind_output("y", buffer_ptr=X.ctypes.data), "needs an element_type"),
        (lambda s, b: b.bind_input("x", "cpu", 0, np.float32, [2], 0), "address of 8 bytes"),
        (lambda s, b: b.bind_input("x", "cpu", 0, np.float32, [-1], X.ctypes.data), "negative"),
        (
            lambda s, b: b.bind_ortvalue_output(
                "y", ort.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(8)))
            ),
            "read-only",
        ),
        (lambda s, b: ort.InferenceSession(STEP).run_with_iobinding(b), "this session's"),
        (lambda s, b: ort.OrtValue.ortvalue_from_numpy(X, "cuda"), "must be on the device 'cpu'"),
        (lambda s, b: ort.OrtValue.ortvalue_from_numpy(np.array(["a"])), "string"),
        (lambda s, b: ort.OrtValue.ortvalue_from_numpy(X).update_inplace(np.ones((2, 2))), "of float64"),
        (lambda s, b: s.run_async(None, {"x": X}, print, None), '"s" is missing'),
    ],
)
def test_mistakes_are_runtime_errors_that_name_their_cause(step, attempt, message):
    with pytest.raises(RuntimeError, match=message):
        attempt(step, bound(step, {"x": X, "s": S}, {}))


def test_a_run_in_the_background_reports_to_its_callback(step):
    calls = queue.Queue()
    step.run_async(["t"], {"x": X, "s": S}, lambda *arguments: calls.put(arguments), "first")
    outputs, *others = calls.get(timeout=60)
    assert (outputs[0].tolist(), *others) == ((X + S).tolist(), "first", "")
    step.run_async(None, {"x": X[0], "s": S}, lambda *arguments: calls.put(arguments), "second")
    outputs, data, error = calls.get(timeout=60)
    assert (outputs, data) == ([], "second") and '"x" must have shape' in error
