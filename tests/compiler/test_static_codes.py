"""Tensors that stay codes between the layers of a QDQ file, against onnx's reference.

Every scale is a power of two, so that the file's arithmetic is exact and the results must be equal.
"""

import re

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator
from processors import imitate
from test_narrow_products import codes, node, session

import rushlight as rl
from rushlight.kernels.target import host_target, runnable_targets


class File:
    """A QDQ graph as it is built. Methods take and return the names of float32 values."""

    def __init__(self, dtype=np.int8, limit=127):
        self.dtype, self.limit, self.generator = dtype, limit, np.random.default_rng(0)
        self.nodes, self.stored = [], []

    def add(self, operator, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.store(x) for x in inputs]
        self.nodes.append(onnx.helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def store(self, array):
        self.stored.append(onnx.numpy_helper.from_array(np.asarray(array), f"s{len(self.stored)}"))
        return self.stored[-1].name

    def rounded(self, x, scale, zero):
        """`zero` counts from the least code."""
        parts = np.float32(scale), self.dtype(zero + np.iinfo(self.dtype).min)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, *parts), *parts)

    def convolution(self, x, shape, **attributes):
        """A quarter of the weights are extremes, where a sum of two products in 16 bits would saturate."""
        codes = self.generator.normal(0, 0.87 * self.limit, shape).clip(-self.limit, self.limit)
        return self.convolution_by(x, codes.astype(np.int8), **attributes)

    def convolution_by(self, x, codes, **attributes):
        scales = np.float32(2.0 ** -self.generator.integers(9, 11, len(codes)))
        weight = self.add("DequantizeLinear", codes, scales, axis=0)
        return self.add(
            "Conv", x, weight, np.float32(self.generator.integers(-8, 8, len(codes)) / 8), **attributes
        )

    def check(self, y, x):
        """Compare the results, and return the lines that describe the program's kernels."""
        helper = onnx.helper
        declared = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", *x.shape[1:]])
        graph = helper.make_graph(
            self.nodes, "g", [declared], [helper.make_empty_tensor_value_info(y)], self.stored
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
        fast = rl.compile(rl.onnx.load(model).requires_grad_(False), strict=True)
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
        assert len(np.unique(expected)) > 10
        np.testing.assert_array_equal(fast(x).numpy(), expected)
        return [line for line in fast.explain().splitlines() if re.search(r"-> \w+\[", line)]


@pytest.fixture
def without_dot_products(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", runnable_targets()[0])


def image(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("processor", "dtype", "limit"),
    [
        ("host", np.int8, 127),
        ("host", np.uint8, 64),
        ("x86-64-v4+vnni+bf16", np.int8, 127),
        ("aarch64+dotprod", np.uint8, 127),
    ],
)
def test_only_codes_pass_between_convolutions(processor, dtype, limit, monkeypatch):
    imitate(processor, monkeypatch)
    file, same = File(dtype, limit), {"pads": [1] * 4}
    x = file.convolution(file.rounded("x", 2**-5, 101), (16, 3, 3, 3), strides=[2, 1], **same)
    x = file.rounded(file.add("Relu", x), 2**-6, 9)
    x = file.rounded(file.add("MaxPool", x, kernel_shape=[3, 3], strides=[1, 2], **same), 2**-6, 9)
    inner = file.rounded(file.convolution(x, (16, 1, 3, 3), group=16, **same), 2**-6, 77)
    inner = file.rounded(file.convolution(inner, (16, 8, 3, 3), group=2, **same), 2**-5, 130)
    inner = file.rounded(file.convolution(inner, (16, 16, 3, 3), **same), 2**-4, 128)
    x = file.rounded(file.add("Add", x, inner), 2**-4, 115)
    kernels = file.check(file.convolution(x, (5, 16, 1, 1)), image(2, 3, 9, 10))
    # After the three that make words of the image: one for each convolution and the pool, and a transpose.
    assert not any("float32" in line.partition("->")[2] for line in kernels[:-2]), "\n".join(kernels)
    assert len(kernels) <= 3 + 6 + 1, kernels


def test_codes_of_two_scales_are_joined_and_averaged():
    file = File()
    x = file.rounded("x", 2**-5, 128)
    parts = [file.rounded(file.convolution(x, (8, 20, 1)), scale, 120) for scale in (2**-6, 2**-5)]
    joined = file.rounded(file.add("Concat", *parts, axis=1), 2**-6, 131)
    padded = file.rounded(file.add("Pad", joined, np.array([0, 0, 1, 0, 0, 2])), 2**-6, 131)
    mixed = file.rounded(file.convolution(padded, (16, 16, 3), pads=[2, 0]), 2**-5, 90)
    file.check(file.rounded(file.add("AveragePool", mixed, kernel_shape=[2]), 2**-5, 90), image(3, 20, 11))


@pytest.mark.parametrize("zero", [20, 140])
def test_a_quantised_silu_is_a_table(zero):
    file = File()
    x = file.rounded(file.convolution(file.rounded("x", 2**-5, 128), (19, 16, 1)), 2**-7, zero)
    silu = file.rounded(file.add("Mul", x, file.rounded(file.add("Sigmoid", x), 2**-8, 0)), 2**-7, 40)
    y = file.add("Concat", file.convolution(silu, (4, 19, 1)), file.convolution(x, (4, 19, 1)), axis=1)
    kernels = "\n".join(file.check(y, image(2, 16, 50)))
    assert "look_up" in kernels and "exp" not in kernels, kernels


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("is_stored", [False, True])
def test_quantising_rounds_to_even_and_saturates(dtype, is_stored):
    file = File(dtype)
    y = file.rounded("x", 0.5, 7)
    y = file.add("MatMul", y, np.eye(2, dtype=np.float32)) if is_stored else y
    x = np.float32([*np.arange(-30, 530) / 4, 1e6, -1e6]).reshape(-1, 2)
    file.check(y, x)
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 19]>
        g (float[5] x) => ({dtype.__name__}[5] y) <float scale = {{0.5}}, {dtype.__name__} zero = {{7}}>
        {{ y = QuantizeLinear (x, scale, zero) }}""")
    module, (least, greatest) = rl.onnx.load(model), (np.iinfo(dtype).min, np.iinfo(dtype).max)
    far = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9])
    assert (rl.compile(module) if is_stored else module)(far).tolist() == [least, *[greatest, least] * 2]


@pytest.mark.parametrize(
    ("channels", "side", "dilation", "tiles"),
    [(224, 15, 1, "6_6"), (228, 16, 1, "(4_6|6_4)"), (68, 15, 2, "")],
)
@pytest.mark.usefixtures("without_dot_products")
def test_winograd_of_codes_is_exact_at_the_largest_sums(channels, side, dilation, tiles, generated):
    """Sums of 224 channels only just fit the largest tiles."""
    generator = np.random.default_rng(channels)
    x, w = (codes(generator, shape, np.int8) for shape in [(2, channels, side, side), (70, channels, 3, 3)])
    x[0], w[0], w[1] = -128, -128, 127
    convolution = node("ConvInteger", "x,w,zero", pads=[1, 2, 0, 1], dilations=[dilation] * 2)
    run, _ = session([convolution], x, w=w, zero=np.int8(-7))
    padded = np.pad(x + 7.0, [(0, 0), (0, 0), (1, 0), (2, 1)])
    windows = sliding_window_view(padded, (2 * dilation + 1,) * 2, (2, 3))[..., ::dilation, ::dilation]
    np.testing.assert_array_equal(run(x), np.einsum("ncxyij,fcij->nfxy", windows, w * 1.0, optimize=True))
    assert re.search(f"transform_codes_{tiles}", " ".join(generated)), generated


@pytest.mark.parametrize(("shape", "attributes"), [((40, 68, 3), {"pads": [1, 1]}), ((20, 64, 1), {})])
@pytest.mark.usefixtures("without_dot_products")
def test_what_saturates_after_a_relu_is_restored(shape, attributes, generated):
    file = File()
    file.check(file.convolution(file.rounded("x", 2**-7, 3), shape, **attributes), image(2, shape[1], 37) + 1)
    assert not host_target().is_x86 or "restore_" in " ".join(generated)
