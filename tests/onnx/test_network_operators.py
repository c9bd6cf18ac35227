"""What the node suite leaves out of the networks' operators: old opsets, symbolic sizes, rarer attributes."""

import numpy as np
import onnx
import onnxruntime
import pytest

import rushlight as rl
from rushlight.core.errors import RushlightError


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def one_node(name, opset, inputs, outputs=1, **attributes):
    """An input is a stored array, None, or the shape of a float input, with names for its symbolic sizes."""
    names = ["" if value is None else f"input{place}" for place, value in enumerate(inputs)]
    results = [f"output{place}" for place in range(outputs)]
    pairs = list(zip(names, inputs))
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(name, names, results, **attributes)],
        name,
        [
            onnx.helper.make_tensor_value_info(key, 1, shape)
            for key, shape in pairs
            if isinstance(shape, list)
        ],
        [onnx.helper.make_empty_tensor_value_info(result) for result in results],
        [onnx.numpy_helper.from_array(value, key) for key, value in pairs if isinstance(value, np.ndarray)],
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def case(name, opset, *inputs, outputs=1, **attributes):
    label = "-".join([name, str(opset), *(value for value in attributes.values() if isinstance(value, str))])
    return pytest.param(one_node(name, opset, inputs, outputs, **attributes), inputs, id=label)


def recurrent(gates, directions):
    rows = 4 * gates
    return (
        ["n", "m", 3],
        normal(directions, rows, 3),
        normal(directions, rows, 4),
        normal(directions, 2 * rows),
    )


IMAGE = ["m", 2, "n", 6]
REGIONS = floats([0, 0.4, 1.2, 4.6, 3], [0, -2, 1, 9, 2], [0, 8, 8, 9, 9])
CASES = [
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", 9, IMAGE, floats(1, 1, 2, 3), mode="linear"),
    case("Resize", 10, IMAGE, floats(1, 1, 0.75, 0.6)),
    case("Resize", 11, IMAGE, floats(), floats(1, 1, 2, 3)),
    case("Resize", 13, IMAGE, None, floats(1, 1, 1.5, 0.7), mode="cubic", exclude_outside=1),
    case("Resize", 18, IMAGE, None, None, np.array([3, 4]), mode="linear", antialias=1, axes=[2, 3]),
    case("ConvTranspose", 11, ["m", 4, "n"], normal(4, 3, 8), normal(6), strides=[4], pads=[2, 1], group=2),
    case("ConvTranspose", 11, IMAGE, normal(2, 3, 3, 4), strides=[2, 3], auto_pad="SAME_LOWER"),
    case("MaxPool", 12, IMAGE, outputs=2, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, storage_order=1),
    case("GlobalLpPool", 2, IMAGE, p=3),
    case("MaxRoiPool", 1, IMAGE, REGIONS, pooled_shape=[2, 2]),
    case("RoiAlign", 10, IMAGE, REGIONS[:, 1:], np.zeros(3, np.int64), output_height=2, sampling_ratio=2),
    case("GridSample", 16, IMAGE, ["m", 3, 2, 2], padding_mode="reflection", align_corners=1),
    case("LRN", 13, IMAGE, size=3, alpha=0.5),
    case("Hardmax", 11, IMAGE, axis=2),
    case("BatchNormalization", 7, ["n", 2, 3], *[abs(normal(2, 3))] * 4, spatial=0),
    case("STFT", 17, ["m", 40, 1], np.array(5), normal(16), np.array(16)),
    case("DFT", 17, ["m", "n", 2], inverse=1),
    case("RNN", 7, *recurrent(1, 1), hidden_size=4, direction="reverse", clip=0.5),
    case(
        "GRU",
        14,
        *recurrent(3, 2),
        outputs=2,
        hidden_size=4,
        direction="bidirectional",
        linear_before_reset=1,
    ),
    case(
        "LSTM",
        14,
        *recurrent(4, 1),
        outputs=3,
        hidden_size=4,
        input_forget=1,
        activations=["HardSigmoid", "Tanh", "ScaledTanh"],
        activation_alpha=[0.3, 0.7],
        activation_beta=[0.4, 1.5],
    ),
    case("Attention", 23, ["m", 4, "n", 8], ["m", 2, "n", 8], ["m", 2, "n", 4], is_causal=1, softcap=2.0),
]


def assert_agrees(results, model, feeds):
    for result, expected in zip(results, onnxruntime.InferenceSession(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_one_program_agrees_with_onnx_runtime_at_every_size(model, inputs):
    module = rl.onnx.load(model)
    compiled = rl.compile(module)
    for named in ({"m": 1, "n": 4}, {"m": 3, "n": 9}):
        feeds = {
            f"input{place}": normal(*(named.get(size, size) for size in shape))
            for place, shape in enumerate(inputs)
            if isinstance(shape, list)
        }
        for run in (module, compiled):
            with rl.no_grad():
                results = run(*map(rl.from_numpy, feeds.values()))
            results = results if isinstance(results, tuple) else [results]
            assert_agrees([result.numpy() for result in results], model, feeds)
    assert compiled.stats.compilations == 1


def run(model, *arrays):
    feeds = {f"input{place}": array for place, array in enumerate(arrays)}
    return rl.onnx.InferenceSession(model).run(None, feeds)


def test_each_sequence_runs_backwards_from_its_own_end():
    inputs = *recurrent(4, 2), np.array([5, 2, 3], np.int32), None, None, normal(2, 12)
    model = one_node("LSTM", 14, inputs, 3, hidden_size=4, direction="bidirectional")
    assert_agrees(run(model, normal(5, 3, 3)), model, {"input0": normal(5, 3, 3)})


def test_a_recurrence_of_no_steps_keeps_its_state():
    model = one_node("GRU", 14, (*recurrent(3, 1), None, normal(1, 2, 4)), 2, hidden_size=4)
    outputs, state = run(model, normal(0, 2, 3))
    assert outputs.shape == (0, 1, 2, 4)
    np.testing.assert_array_equal(state, normal(1, 2, 4))


def test_ties_in_nearest_resize_round_as_asked():
    model = one_node("Resize", 13, ([20], None, None, np.array([6])), nearest_mode="round_prefer_ceil")
    assert run(model, np.arange(20, dtype=np.float32))[0].tolist() == [1, 5, 8, 11, 15, 18]


def test_a_query_that_sees_no_key_gives_zero():
    mask = np.array([[True, True], [False, False]])
    model = one_node("Attention", 23, (*[[1, 1, 2, 1]] * 3, mask))
    blank = np.zeros((1, 1, 2, 1), np.float32)
    assert run(model, blank, blank, floats(2, 4).reshape(blank.shape))[0].ravel().tolist() == [3, 0]


def test_unpooling_puts_each_peak_back_in_its_place():
    x, geometry = rl.from_numpy(abs(normal(2, 2, 5, 5))), {"kernel_shape": [2, 2], "strides": [2, 2]}
    peaks, indices = rl.testing.operator("MaxPool", outputs=2, **geometry)(x)
    restored = rl.testing.operator("MaxUnpool", **geometry)(peaks, indices, np.array(x.shape)).numpy()
    assert np.count_nonzero(restored) == 16
    np.testing.assert_array_equal(restored[restored != 0], x.numpy()[restored != 0])


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("Resize", (normal(3), None, floats(-1)), {}, "above 0"),
        ("Resize", (normal(3), None, floats(2), np.array([6])), {}, "not both"),
        ("Resize", (normal(0), None, None, np.array([6])), {}, "no elements"),
        ("LSTM", (normal(2, 1, 3), normal(1, 12, 3), normal(1, 16, 4)), {}, "W must have shape"),
        ("Attention", (normal(1, 3, 2, 4), *[normal(1, 2, 2, 4)] * 2), {}, "cannot serve"),
        ("TensorScatter", (normal(1, 4, 2), normal(1, 2, 2), np.array([3])), {}, "index 4"),
        ("DFT", (normal(1, 4, 2),), {"onesided": 1}, "real signal"),
    ],
)
def test_bad_arguments_are_named(name, inputs, attributes, message):
    with pytest.raises(RushlightError, match=message):
        rl.testing.operator(name, **attributes)(*inputs)
