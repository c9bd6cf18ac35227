"""Each primitive's gradient beside central differences, at first and second order, eagerly and traced."""

import itertools

import numpy as np
import pytest

import rushlight as rl
from rushlight import primitives as p
from rushlight.tensors.tracing import Trace

INDICES = np.array([2, 0, 2, -1])


def scatter(combine):
    indices = INDICES[:2] if combine is None else INDICES
    return (
        lambda x, u: p.scatter(x, u, rl.tensor(indices), axis=1, wrap=True, combine=combine),
        (2, 4),
        (2, len(indices)),
    )


def windows(window, strides, dilations):
    return lambda x: p.windows(x, window=window, strides=strides, dilations=dilations), (2, 7, 6)


def convolution(x, weight, strides, before, after, dilations, groups=1):
    geometry = {"strides": strides, "before": before, "after": after, "dilations": dilations}
    return lambda x, weight: p.convolution(x, weight, groups=groups, **geometry), x, weight


UNARY = "barrier negative absolute floor ceil trunc rint sqrt exp expm1 log log1p tanh erf sin cos"
BINARY = "add subtract multiply divide remainder power atan2 maximum minimum"
CASES = {
    **{name: (getattr(p, name), (3,)) for name in UNARY.split()},
    **{name: (getattr(p, name), (2, 1, 3), (2, 1)) for name in BINARY.split()},
    **{
        name: (lambda x, name=name: getattr(p, name)(x, axes=(0, 2)), (2, 3, 2))
        for name in ("reduce_sum", "reduce_product", "reduce_max", "reduce_min")
    },
    **{
        f"scan {combine}": (lambda x, combine=combine: p.scan(x, axis=1, combine=combine), (2, 4))
        for combine in ("add", "multiply", "maximum", "minimum")
    },
    **{f"scatter {each}": scatter(each) for each in (None, "add", "multiply", "maximum", "minimum")},
    "where": (lambda x, y: p.where(x > y, x, y), (2, 3), (3,)),
    "copy": (lambda x: p.copy(x, order=(1, 0)), (2, 3)),
    "reshape": (lambda x: p.reshape(x, shape=(3, 2)), (2, 3)),
    "permute": (lambda x: p.permute(x, axes=(1, 2, 0)), (2, 3, 2)),
    "expand": (lambda x: p.expand(x, shape=(2, 3, 2)), (3, 1)),
    "slice": (lambda x: p.slice(x, starts=(1, 6), shape=(2, 3), steps=(2, -3)), (4, 7)),
    "empty slice": (lambda x: p.slice(x, starts=(9, -1), shape=(0, 0), steps=(2, -1)), (2, 3)),
    "update_slice": (lambda x, part: p.update_slice(x, part, starts=(1, 6), steps=(2, -3)), (4, 7), (2, 3)),
    "pad": (lambda x, fill: p.pad(x, fill, before=(1, 0), after=(0, 2)), (2, 2), ()),
    "concatenate": (lambda x, y: p.concatenate(x, y, x, axis=1), (2, 1), (2, 2)),
    "gather": (lambda x: p.gather(x, rl.tensor(INDICES), axis=1, wrap=True), (2, 4)),
    "windows apart": windows((2, 1), (2, 3), (1, 1)),
    "windows overlapping": windows((3, 2), (2, 1), (1, 3)),
    "matmul by a matrix": (p.matmul, (2, 2, 3), (3, 2)),
    "matmul broadcast": (p.matmul, (2, 1, 2, 3), (2, 3, 1)),
    "convolution": convolution((2, 2, 4, 3), (3, 2, 2, 3), (1, 1), (1, 1), (0, 1), (2, 1)),
    "convolution strided": convolution((1, 4, 6, 5), (2, 2, 3, 1), (2, 3), (1, 0), (1, 0), (1, 1), 2),
}


def inputs_for(shapes):
    generator = np.random.default_rng(0)
    return [generator.uniform(0.2, 1.9, shape) for shape in shapes]


def weighted_sum(result):
    return (result * rl.tensor(np.cos(np.arange(result.numel())).reshape(result.shape))).sum()


def assert_gradients(function, arrays):
    inputs = [rl.tensor(array, requires_grad=True) for array in arrays]
    gradients = rl.autograd.grad(function(*inputs), inputs, materialize_grads=True)
    for number, gradient in enumerate(gradients):
        expected = np.zeros_like(arrays[number])
        for place, step in itertools.product(np.ndindex(expected.shape), (1e-6, -1e-6)):
            moved = [np.array(array) for array in arrays]
            moved[number][place] += step
            value = function(*[rl.tensor(array, requires_grad=True) for array in moved])
            expected[place] += value.item() / (2 * step)
        np.testing.assert_allclose(gradient.numpy(), expected, rtol=1e-5, atol=1e-6, strict=True)


def second_order(function):
    def of_gradients(*inputs):
        result = function(*inputs)
        gradients = rl.autograd.grad(weighted_sum(result * result), inputs, create_graph=True)
        return sum(map(weighted_sum, gradients)) + inputs[0].sum()

    return of_gradients


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_order(name):
    function, *shapes = CASES[name]
    assert_gradients(lambda *inputs: weighted_sum(function(*inputs)), inputs_for(shapes))
    assert_gradients(second_order(function), inputs_for(shapes))


@pytest.mark.parametrize("name", [name for name in CASES if name not in UNARY and name not in BINARY])
def test_a_compiled_backward_pass_agrees(name):
    function, *shapes = CASES[name]
    inputs = [rl.tensor(array, requires_grad=True) for array in inputs_for(shapes)]
    grad = function(*inputs).detach().cos()

    def gradients(grad, *inputs):
        return rl.autograd.grad(function(*inputs), inputs, grad)

    for actual, expected in zip(rl.compile(gradients)(grad, *inputs), gradients(grad, *inputs), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-12, strict=True)


def test_convolutions_of_any_geometry():
    """A convolution is linear in each operand, so <grad, result> = <gradient, operand> for both."""
    generator = np.random.default_rng(1)
    for _ in range(200):
        rank, groups = (int(generator.integers(1, 3)) for _ in range(2))
        window, strides, dilations, before, after, spare = (
            tuple(generator.integers(low, 4, rank).tolist()) for low in (1, 1, 1, 0, 0, 0)
        )
        extents = [
            max((size - 1) * dilation + 1 - low - high, 1) + more
            for size, dilation, low, high, more in zip(window, dilations, before, after, spare)
        ]
        function, *shapes = convolution(
            (2, 2 * groups, *extents), (3 * groups, 2, *window), strides, before, after, dilations, groups
        )
        inputs = [rl.tensor(generator.normal(size=shape), requires_grad=True) for shape in shapes]
        total = weighted_sum(function(*inputs))
        for operand, gradient in zip(inputs, rl.autograd.grad(total, inputs)):
            assert (operand * gradient).sum().item() == pytest.approx(total.item())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: p.reduce_product(x, axes=(1,)),
        lambda x: p.scan(x, axis=1, combine="multiply"),
        lambda x: p.scatter(x[:, :1], x, rl.tensor([0, 0, 0]), axis=1, wrap=False, combine="multiply"),
    ],
)
def test_products_of_zeros(function):
    assert_gradients(lambda x: weighted_sum(function(x)), [np.array([[2, 0, 3], [0, 5, 0], [2, 3, 0.0]])])


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (p.absolute, [0, -1], [0, -1]),
        (lambda x: p.maximum(x, rl.tensor(1.0)), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: p.minimum(x, rl.tensor(1.0)), [0, 1, 2], [1, 0.5, 0]),
        (lambda x: p.reduce_max(x, axes=(0,)), [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: p.scan(x, axis=0, combine="maximum"), [3, 3, 1], [1, 2, 0]),
        (lambda x: p.power(x, rl.tensor(0.0)), [0, 2], [0, 0]),
        (lambda x: p.power(rl.tensor(0.0), x), [0, 2], [0, 0]),
        (p.sqrt, [0, 4], [np.inf, 0.25]),
    ],
)
def test_ties_and_kinks_follow_pytorch(function, values, expected):
    x = rl.tensor(values, dtype=rl.float32, requires_grad=True)
    function(x).sum().backward()
    assert x.grad.tolist() == expected


def traced_gradient(function, shapes, chosen):
    trace = Trace()
    with trace.active():
        inputs = [trace.add_input(rl.ones(shape, requires_grad=True), {}) for shape in shapes]
        result = function(*inputs)
        grad = rl.ones(result.shape)
        return trace.finish(rl.autograd.grad(result, inputs[chosen], grad)).nodes


def test_a_matrix_gets_its_gradient_from_one_product():
    nodes = traced_gradient(p.matmul, [(4, 5, 6), (6, 70)], 1)
    assert [node.shape for node in nodes if node.primitive in (p.matmul, p.reduce_sum)] == [(6, 70)]


def test_a_strided_convolution_s_input_gradient_multiplies_no_inserted_zeros():
    function, *shapes = convolution((1, 3, 16, 16), (5, 3, 4, 4), (2, 2), (1, 1), (1, 1), (1, 1))
    (node,) = [node for node in traced_gradient(function, shapes, 0) if node.primitive is p.convolution]
    assert node.attributes["strides"] == (1, 1)
    assert [operand.shape for operand in node.operands] == [(1, 5, 8, 8), (3 * 4, 5, 2, 2)]


def test_one_backward_program_serves_every_size():
    def gradients(x, weight):
        y = p.convolution(x, weight, strides=(2,), before=(1,), after=(1,), dilations=(1,), groups=1)
        pooled = p.windows(y, window=(2,), strides=(1,), dilations=(1,))
        return rl.autograd.grad((pooled * pooled).sum() + y[..., 1::2].sum() + y[:, :, 4:].sum(), (x, weight))

    compiled = rl.compile(gradients, dynamic_shapes={"x": {0: "batch", 2: "length"}})
    for batch, length in [(1, 3), (2, 8), (3, 13)]:
        inputs = [
            rl.tensor(array, requires_grad=True) for array in inputs_for([(batch, 2, length), (3, 2, 3)])
        ]
        for actual, expected in zip(compiled(*inputs), gradients(*inputs), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), strict=True)
    assert compiled.stats.compilations == 1


def test_a_slice_that_is_filled_twice_counts_once():
    value = rl.tensor(3.0, requires_grad=True)
    rl.ones(5, 2).index_fill(0, rl.tensor([2, 2, -3]), value).sum().backward()
    assert value.grad.item() == 2
