"""Products of quantised and 16-bit operands, and `precision`, against NumPy."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from processors import PROCESSORS, imitate
from test_tiled_convolutions import direct

import rushlight as rl
from rushlight.compiler.observation import Observer, observing
from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.functions.linear_algebra.quantised import quantised_matmul
from rushlight.primitives.quantised import Coded

EVERY_PROCESSOR = pytest.mark.parametrize("processor", ["host", *list(PROCESSORS)[1:]])
ROWS = [7, 1, 0, 2, 80]


class Functions(Observer):
    """The names of the generated functions."""

    wants_artifacts = True
    names = ""

    def artifact(self, file_name, text):
        self.names += file_name


def session(nodes, x, **initializers):
    """A compiled graph from `x`, whose first size varies, to `y`. Also gives its functions' names."""
    helper = onnx.helper
    declared = helper.make_tensor_value_info(
        "x", helper.np_dtype_to_tensor_dtype(x.dtype), ["rows", *x.shape[1:]]
    )
    stored = [onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()]
    graph = helper.make_graph(nodes, "graph", [declared], [helper.make_empty_tensor_value_info("y")], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    fast = rl.compile(
        rl.onnx.load(helper.make_model(graph, opset_imports=opsets)).requires_grad_(False), strict=True
    )
    with observing(functions := Functions()):
        fast.prepare(x)
    return lambda array: fast(array).numpy(), functions.names


def node(operator, inputs, output="y", **attributes):
    return onnx.helper.make_node(operator, inputs.split(","), [output], **attributes)


def codes(generator, shape, dtype, limit=256):
    """Half are extremes, where a sum of two products in 16 bits would saturate."""
    low, high = max(np.iinfo(dtype).min, -limit), min(np.iinfo(dtype).max, limit)
    return np.clip(generator.integers(2 * low - high, 2 * high - low, shape), low, high).astype(dtype)


@EVERY_PROCESSOR
@pytest.mark.parametrize(
    ("left", "right", "limit", "depth", "columns"),
    [
        (np.uint8, np.int8, 256, 1601, 70),
        (np.uint8, np.int8, 64, 130, 33),
        (np.int8, np.uint8, 256, 67, 100),
        (np.int8, np.int8, 65, 64, 9),
    ],
)
def test_integer_matmul_is_exact(processor, left, right, limit, depth, columns, monkeypatch):
    imitate(processor, monkeypatch)
    generator = np.random.default_rng(depth)
    x, w, x_zero = (
        codes(generator, (80, depth), left),
        codes(generator, (depth, columns), right, limit),
        left(101),
    )
    w_zero = codes(generator, columns, right) * right(limit == 256)
    run, names = session([node("MatMulInteger", "x,w,x_zero,w_zero")], x, w=w, x_zero=x_zero, w_zero=w_zero)
    for rows in ROWS:
        np.testing.assert_array_equal(
            run(x[:rows]), (x[:rows].astype(int) - x_zero) @ (w.astype(int) - w_zero)
        )
    assert "_by_" in names


@EVERY_PROCESSOR
@pytest.mark.parametrize(("channels", "dtype"), [(3, np.int8), (18, np.uint8)])
def test_padding_of_an_integer_convolution_is_a_real_zero(processor, channels, dtype, monkeypatch):
    imitate(processor, monkeypatch)
    generator = np.random.default_rng(0)
    x, w, w_zero = (
        codes(generator, (2, channels, 9, 8), np.uint8),
        codes(generator, (21, channels, 3, 3), dtype),
        codes(generator, 21, dtype),
    )
    convolution = node("ConvInteger", "x,w,x_zero,w_zero", pads=[1, 2, 1, 2], strides=[2, 1])
    run, names = session([convolution], x, w=w, x_zero=np.uint8(77), w_zero=w_zero)
    centred = w.astype(int) - w_zero.reshape(-1, 1, 1, 1)
    np.testing.assert_array_equal(run(x), direct(x.astype(int) - 77, centred, (2, 1), (1, 2), (1, 1), False))
    assert "_by_" in names


@pytest.mark.parametrize("axis", [0, 1])
def test_decoding_both_sides_gives_an_integer_product_only_if_the_scales_factor_out(axis):
    generator = np.random.default_rng(0)
    x, w = codes(generator, (5, 40), np.uint8), codes(generator, (40, 40), np.int8)
    scales = generator.random(40, np.float32)
    nodes = [
        node("DequantizeLinear", "x,s,z", "a"),
        node("DequantizeLinear", "w,t", "b", axis=axis),
        node("MatMul", "a,b"),
    ]
    run, names = session(nodes, x, w=w, s=np.float32(0.1), z=np.uint8(9), t=scales)
    expected = (x - 9.0) * 0.1 @ (w * np.expand_dims(scales.astype(float), 1 - axis))
    np.testing.assert_allclose(run(x), expected, 0, 1e-6 * np.abs(expected).max())
    assert ("_by_" in names) == (axis == 1)


@pytest.mark.parametrize("processor", ["host", "x86-64-v4"])
@pytest.mark.parametrize(("bits", "size", "has_zero"), [(4, 32, False), (4, 256, True), (8, 16, True)])
def test_matmul_n_bits_keeps_its_weights_packed(processor, bits, size, has_zero, monkeypatch):
    imitate(processor, monkeypatch)
    generator, depth, columns = np.random.default_rng(0), 1024, 75

    def packed(levels):
        return (levels if bits == 8 else levels[..., ::2] | levels[..., 1::2] << 4).astype(np.uint8)

    levels = generator.integers(0, 2**bits, (columns, depth // size, size))
    zeros = generator.integers(0, 2**bits, levels.shape[:2]) if has_zero else np.full(levels.shape[:2], 8)
    scales, x = (
        generator.standard_normal(zeros.shape, np.float32),
        generator.standard_normal((80, depth), np.float32),
    )
    product = node(
        "MatMulNBits",
        "x,w,s" + ",z" * has_zero,
        domain="com.microsoft",
        K=depth,
        N=columns,
        bits=bits,
        block_size=size,
    )
    run, names = session([product], x, w=packed(levels), s=scales, z=packed(zeros))
    weights = ((levels - zeros[..., None]) * scales[..., None]).reshape(columns, depth).T
    for rows in ROWS:
        np.testing.assert_allclose(run(x[:rows]), x[:rows] @ weights, 0, 1e-5 * np.abs(x @ weights).max())
    assert f"{bits}_bit_blocks" in names


@pytest.mark.parametrize(("dtype", "size"), [(ml_dtypes.int4, 32), (np.int8, 96)])
def test_weights_decoded_for_a_float_matmul_stay_packed(dtype, size):
    generator = np.random.default_rng(0)
    w, x = generator.integers(-8, 8, (96, 50)), generator.standard_normal((9, 96), np.float32)
    scales = generator.standard_normal((96 // size, 50), np.float32)
    nodes = [node("DequantizeLinear", "w,s", "b", axis=0, block_size=size), node("MatMul", "x,b")]
    run, names = session(nodes, x, w=w.astype(dtype), s=scales)
    np.testing.assert_allclose(run(x), x @ (w * scales.repeat(size, 0)), 0, 2e-4)
    assert "_bit_blocks" in names


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16])
def test_sixteen_bit_weights_stay_so(dtype):
    generator = np.random.default_rng(0)
    weight, x = (
        rl.tensor(generator.standard_normal((512, 256))).to(dtype),
        generator.standard_normal((80, 512), np.float32),
    )
    fast = rl.compile(lambda x: x @ weight.float(), [{0: "rows"}])
    for rows in ROWS:
        np.testing.assert_allclose(
            fast(rl.from_numpy(x[:rows])).numpy(), x[:rows] @ weight.double().numpy(), 0, 1e-4
        )
    assert "weights: 256.0 KiB" in fast.explain() or "weights: 288.0 KiB" in fast.explain()


#: The error of one product of normal numbers, as a share of a typical result.
ERRORS = {"bfloat16": (5e-4, 4e-3), "int8": (3e-3, 1.6e-2)}


def assert_rounded(precision, result, expected):
    least, most = ERRORS[precision]
    assert least < np.linalg.norm(result - expected) / np.linalg.norm(expected) < most


@EVERY_PROCESSOR
@pytest.mark.parametrize("precision", ERRORS)
def test_precision_of_matmuls_and_convolutions(processor, precision, monkeypatch):
    imitate(processor, monkeypatch)
    generator = np.random.default_rng(0)
    shapes = (80, 403), (403, 70), (403, 39), (2, 35, 9, 9), (30, 35, 3, 3)
    x, first, second, image, filters = (generator.standard_normal(shape, np.float32) for shape in shapes)
    # Each row and each column has a scale of its own.
    by_row, by_column = (
        np.float32(10.0) ** generator.integers(-9, 9, shape).astype(np.float32) for shape in ((80, 1), 70)
    )
    a, b, c = map(rl.tensor, (first * by_column, second, filters))
    fast = rl.compile(
        lambda x, image: (x @ a, x @ b, rl.nn.functional.conv2d(image, c, None, 2, 1)),
        [{0: "rows"}],
        precision,
        True,
    )
    results = [y.numpy() for y in fast(rl.from_numpy(x * by_row), rl.from_numpy(image))]
    assert_rounded(precision, results[0] / by_row / by_column, x @ first)
    assert_rounded(precision, results[1] / by_row, x @ second)
    assert_rounded(precision, results[2], direct(image, filters, (2, 2), (1, 1), (1, 1), False))
    np.testing.assert_array_equal(
        fast(rl.from_numpy(x[:1] * by_row[:1]), rl.from_numpy(image))[0].numpy(), results[0][:1]
    )


@pytest.mark.parametrize("precision", ERRORS)
def test_precision_keeps_zeros_and_keeps_nan_to_its_own_row(precision):
    weight, x = rl.randn(64, 32), rl.randn(5, 64)
    weight[:, 3], x[0], x[1, 7], x[2, 9] = 0, 0, np.nan, np.inf
    y = rl.compile(lambda x: x @ weight, precision=precision)(x).numpy()
    assert not y[0].any() and not y[3:, 3].any()
    assert np.isnan(y[1]).all() and not np.isfinite(y[2]).any() and np.isfinite(y[3:]).all()


@pytest.mark.parametrize("precision", ERRORS)
def test_precision_does_not_overflow_on_the_way_to_a_finite_result(precision):
    generator = np.random.default_rng(0)
    x, w = (generator.standard_normal(shape, np.float32) for shape in ((9, 64), (64, 32)))
    weight = rl.from_numpy(w * np.float32(1e-3))
    y = rl.compile(lambda x: x @ weight, precision=precision)(rl.from_numpy(x * np.float32(1e37)))
    assert_rounded(precision, y.numpy() / 1e34, x @ w)


@pytest.mark.parametrize("precision", ERRORS)
def test_a_weight_that_numpy_can_reach_is_rounded_and_kept_up_to_date(precision):
    generator = np.random.default_rng(0)
    x, w = (generator.standard_normal(shape, np.float32) for shape in ((9, 64), (64, 32)))
    weight = rl.from_numpy(w)
    fast = rl.compile(lambda x: x @ weight, precision=precision)
    for _ in range(3):
        assert_rounded(precision, fast(rl.tensor(x)).numpy(), x @ w)
        w *= -2
    expected = x @ w
    del w
    assert_rounded(precision, fast(rl.tensor(x)).numpy(), expected)


def test_the_gradient_of_a_rounded_model_is_that_of_the_float32_one():
    layer, x = rl.nn.Linear(64, 32), rl.randn(5, 64, requires_grad=True)
    rl.compile(layer, precision="int8")(x).sum().backward()
    np.testing.assert_allclose(x.grad[0].numpy(), layer.weight.detach().numpy().sum(0), 0, 1e-6)


def test_precision_is_refused_for_a_training_step_and_if_unknown():
    layer = rl.nn.Linear(64, 32)
    with pytest.raises(UnsupportedError, match="'float16' is not supported"):
        rl.compile(layer, precision="float16")
    with pytest.raises(UnsupportedError, match="training step"):
        rl.compile(lambda x: layer(x).sum().backward(), precision="bfloat16")(rl.ones(2, 64))
    assert layer.weight.grad is None
    optimiser = rl.optim.SGD(layer.parameters(), 0.1)

    def step(x):
        layer(x).sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    with pytest.raises(UnsupportedError, match="training step"):
        rl.compile(step, precision="int8")(rl.ones(2, 64))


@pytest.mark.parametrize("processor", ["x86-64-v4+vnni+bf16", "aarch64+dotprod"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_zero_point_need_not_be_a_code(processor, dtype, monkeypatch):
    imitate(processor, monkeypatch)
    generator = np.random.default_rng(0)
    x, w = codes(generator, (1, 20, 5, 5), dtype), codes(generator, (8, 20, 3, 3), np.int8)
    zero, filters = np.array(200, np.uint8) if dtype is np.int8 else np.array(-5, np.int8), rl.tensor(w)

    def function(x, given):
        return [
            rl.nn.functional.conv2d(x.float() - point, filters.float(), padding=1)
            for point in (float(zero), given.float())
        ]

    for result in rl.compile(function, strict=True)(rl.from_numpy(x), rl.from_numpy(zero)):
        expected = direct(x.astype(int) - zero, w, (1, 1), (1, 1), (1, 1), False)
        np.testing.assert_array_equal(result.numpy(), expected)


def test_sixteen_bit_floats_cast_to_integers_are_integers():
    weight, x = np.array([[1.5, -2.5], [3.75, 4]], np.float16), np.array([[1, 2**24 + 1]], np.int32)
    stored = rl.tensor(weight)
    result = rl.compile(lambda x: x @ stored.to(rl.int32))(rl.from_numpy(x)).numpy()
    np.testing.assert_array_equal(result, x @ weight.astype(np.int32), strict=True)


@pytest.mark.parametrize("scale", [0.0123, 1e37])
def test_a_code_at_its_zero_point_weighs_exactly_nothing(scale):
    generator = np.random.default_rng(0)
    zeros = generator.integers(100, 200, 20).astype(np.uint8)
    w, x = zeros + generator.integers(3, size=(32, 20), dtype=np.uint8), np.full((3, 32), 1e-3, np.float32)
    w[5], x[:, 5] = zeros, 1e20
    nodes = [node("DequantizeLinear", "w,s,z", "b", axis=1), node("MatMul", "x,b")]
    run, names = session(nodes, x, w=w, s=np.full(20, scale, np.float32), z=zeros)
    for rows in (1, 3):
        np.testing.assert_allclose(run(x[:rows]), x[:rows] @ ((w - zeros) * scale), 1e-5)
    assert "_bit_blocks" in names


@pytest.mark.parametrize(
    ("depth", "size", "stays_packed"), [(96, 64, True), (48, 128, True), (50, 16, False)]
)
def test_a_quantised_matmul_takes_a_last_block_that_is_short(depth, size, stays_packed):
    generator, count = np.random.default_rng(0), -(-depth // size)
    w, zeros = (generator.integers(0, 16, (rows, 21), np.uint8) for rows in (depth, count))
    scales, x = (generator.standard_normal(shape, np.float32) for shape in ((count, 21), (5, depth)))
    weights = Coded(rl.tensor(w), rl.tensor(zeros), rl.tensor(scales), levels=(0, 15))
    decoded = (w - zeros.repeat(size, 0)[:depth].astype(float)) * scales.repeat(size, 0)[:depth]

    def function(x):
        return quantised_matmul(Coded(x), weights, rl.float32, size)

    with observing(functions := Functions()):
        np.testing.assert_allclose(
            rl.compile(function, strict=True)(rl.tensor(x)).numpy(), x @ decoded, 0, 2e-4
        )
    assert ("4_bit_blocks" in functions.names) == stays_packed
    vector = rl.tensor(x[0], requires_grad=True)
    function(vector).sum().backward()
    np.testing.assert_allclose(vector.grad.numpy(), decoded.sum(1), 0, 1e-4)
    with pytest.raises(ShapeError, match="scale or zero point"):
        quantised_matmul(Coded(vector), weights, rl.float32, 8)
