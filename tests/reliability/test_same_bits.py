"""Results do not depend on the number of threads, at sizes on both sides of where work is split."""

import numpy as np
import pytest

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn

COUNTS = (1, 2, 3, 7, 64)
SIZES = (1, 2, 7, 16, 33, 72, 100, 193, 385)


@pytest.fixture(autouse=True)
def restore_threads():
    count = rl.get_num_threads()
    yield
    rl.set_num_threads(count)


def values(generator, *shape):
    """Of many magnitudes, so that any change in the order of a sum shows."""
    return rl.tensor((generator.standard_normal(shape) * 2.0 ** generator.integers(-6, 2, shape)).astype("f"))


def bits(results):
    return [
        x.detach().numpy().tobytes() for x in (results if isinstance(results, tuple | list) else [results])
    ]


_GENERATOR = np.random.default_rng(0)
WEIGHT, FILTERS = values(_GENERATOR, 450, 210), values(_GENERATOR, 40, 32, 3, 3)
CODES = rl.tensor(_GENERATOR.integers(-128, 128, (448, 210), np.int8))
# With an infinite weight, Winograd's kernel sums every tile directly.
SPOILT_FILTERS = values(_GENERATOR, 112, 64, 3, 3)
SPOILT_FILTERS[50, 0, 0, 0] = np.inf


def convolutions(x):
    x = rl.where(x[:, :1] > 2, x * 1e4, x)  # Markers, so that Winograd's kernel sums some tiles directly.
    y = F.conv2d(x, FILTERS, padding=1).relu()
    return (
        y,
        F.conv2d(y, FILTERS[:, :1], stride=2, padding=1, groups=40),
        F.conv2d(x, FILTERS, stride=2, padding=1),
    )


def narrow_weights(x):
    scales = WEIGHT[0]
    matrices = WEIGHT[:448].half().float(), CODES.float() * scales, (CODES & 15).float() * scales
    return [x @ matrix for matrix in matrices]


def attention_gradient(x):
    x = x.detach().requires_grad_()
    with rl.enable_grad():
        return rl.autograd.grad(F.scaled_dot_product_attention(x, x, x, is_causal=True), x, x.detach())


def scatters(x, y):
    places = (y[:, 0].abs() * 1000).long() % 5
    return rl.zeros(5, x.shape[1]).index_add(0, places, x), x.cumsum(0), x.cumsum(1)


#: Each function, with the shapes of its arguments. A name is a size that varies.
CASES = {
    "matmul by a weight": (lambda x: x @ WEIGHT, [("m", 450)]),
    "matmul": (lambda x, y: (x @ y, x.mT @ x), [(3, "m", "k"), ("k", "n")]),
    "convolution": (convolutions, [(2, 32, 9, "n")]),
    "spoilt convolution": (lambda x: F.conv2d(x, SPOILT_FILTERS, padding=1).nan_to_num(), [(1, 64, 4, "n")]),
    "shallow product": (lambda x: (x @ WEIGHT[:20, :208]).relu(), [(3, "m", 20)]),
    "whole product": (lambda x: (x @ WEIGHT[:448]).tanh(), [("m", 448)]),
    "narrow weights": (narrow_weights, [("m", 448)]),
    "attention": (F.scaled_dot_product_attention, [(3, "m", 32), (3, "n", 32), (3, "n", 32)]),
    "causal attention": (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), [(3, "m", 32)]),
    "attention gradient": (attention_gradient, [(3, "m", 32)]),
    "reductions": (lambda x: (x.sum(), x.sum(0), x.var((0, 1)), x.softmax(1), x.mean(2)), [("m", "n", 37)]),
    "scatters and scans": (scatters, [("m", "n"), ("m", 1)]),
}
#: Parts of the names of the kernels that a case is there for, in float32.
REACHES = {
    "matmul by a weight": ["multiply_", "one_row_"],
    "convolution": ["WinogradNest", "DepthwiseNest"],
    "spoilt convolution": ["WinogradNest"],
    "shallow product": ["ShallowProductNest"],
    "whole product": ["WholeProductNest"],
    "narrow weights": ["widened_float16", "8_bit_blocks", "4_bit_blocks"],
    "attention": ["AttentionNest"],
    "causal attention": ["AttentionNest"],
    "attention gradient": ["GradientNest"],
}
NARROWED = [(name, precision) for name in list(CASES)[:3:2] for precision in ("bfloat16", "int8")]


@pytest.mark.parametrize(("name", "precision"), [*((name, "float32") for name in CASES), *NARROWED])
def test_compiled_functions(name, precision, generated):
    (function, shapes), generator = CASES[name], np.random.default_rng(1)
    axes = [{axis: size for axis, size in enumerate(shape) if isinstance(size, str)} for shape in shapes]
    fast = rl.compile(function, axes, precision)
    # One row, or a few queries, take paths of their own.
    for draw in [SIZES[-3:], (193, 1, 385), (7, 2, 16), *generator.choice(SIZES, (6, 3))]:
        sizes = dict(zip("kmn", map(int, draw)))
        arguments = [values(generator, *(sizes.get(size, size) for size in shape)) for shape in shapes]
        results = []
        for count in COUNTS:
            rl.set_num_threads(count)
            results.append(bits(fast(*arguments)))
        assert all(result == results[0] for result in results), sizes
    reaches = {"float32": REACHES.get(name, []), "bfloat16": ["bfloat16"], "int8": ["_by_"]}[precision]
    assert all(part in " ".join(generated) for part in reaches), generated


@pytest.mark.parametrize("is_compiled", [False, True])
def test_training_steps(is_compiled):
    rl.manual_seed(0)
    layers = [nn.Conv2d(8, 24, 3), nn.BatchNorm2d(24), nn.GELU(), nn.Flatten(), nn.Dropout(0.2)]
    model = nn.Sequential(*layers, nn.Linear(24 * 100, 70), nn.LayerNorm(70))
    optimizer, generator = rl.optim.SGD(model.parameters(), 0.01), np.random.default_rng(2)
    start = {name: value.clone() for name, value in model.state_dict().items()}
    images, labels = values(generator, 48, 8, 12, 12), rl.tensor(generator.integers(70, size=48))

    def step(images, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    step, results = rl.compile(step) if is_compiled else step, []
    for count in COUNTS:
        rl.set_num_threads(count)
        rl.manual_seed(1)
        model.load_state_dict(start)
        results.append(bits([step(images, labels), step(images, labels), *model.state_dict().values()]))
    assert all(result == results[0] for result in results)
    assert results[0][0] != results[0][1]
