"""Each function gives NumPy's values, eagerly and from a trace that was made at other sizes."""

import itertools
import math

import numpy as np
import pytest

import rushlight as rl
from rushlight import functions as F
from rushlight import primitives
from rushlight.core import expressions
from rushlight.primitives.evaluation import run_reference
from rushlight.tensors.tracing import Trace

WEIGHT = np.linspace(-1, 2, 6, dtype=np.float32)
PAIRS = np.array([[1, 0], [-1, 1]])
erf = np.vectorize(math.erf)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def same(function):
    """A case that is spelled alike for tensors and for arrays."""
    return function, function


# Name: (ours, NumPy's), of a (batch, length, 6) input. None of these may add a guard.
UNGUARDED = {
    "operators": same(lambda x: (2 - x) * x / 3 + -(abs(x) ** 2) + 2**x),
    "floor division": same(lambda x: x // 0.7 + x % -1.5),
    "comparisons": same(lambda x: ((x > 0) & (x <= 1)) | ~((x < -1) ^ (x >= 2)) | (x != x) | (x == 0)),
    "integers": (
        lambda x: (x.long() - 2) // 2 + (x.long() % -3 << 2) + x.long().fmod(2),
        lambda x: (x.astype(int) - 2) // 2 + (x.astype(int) % -3 << 2) + np.fmod(x.astype(int), 2),
    ),
    "rounding": (
        lambda x: rl.stack([x.floor(), x.ceil(), x.round(), x.trunc(), x.sign()]),
        lambda x: np.stack([np.floor(x), np.ceil(x), np.rint(x), np.trunc(x), np.sign(x)]),
    ),
    "transcendental": (
        lambda x: x.sin() + x.cos().exp() + x.tanh() + x.abs().log() + x.erf() + x.abs().rsqrt(),
        lambda x: np.sin(x) + np.exp(np.cos(x)) + np.tanh(x) + np.log(abs(x)) + erf(x) + abs(x) ** -0.5,
    ),
    "isnan": (lambda x: x.log().isnan() | (x / 0).isinf(), lambda x: (x < 0) | (x != 0)),
    "clamp": (lambda x: x.clamp(-1, 0.5), lambda x: x.clip(-1, 0.5)),
    "masked_fill": (lambda x: x.masked_fill(x > 0, -math.inf), lambda x: np.where(x > 0, -np.inf, x)),
    "size as a number": same(lambda x: x * x.shape[1] + x.shape[0]),
    "sizes as a tensor": (lambda x: rl.tensor(x.shape), lambda x: np.array(x.shape)),
    "factories": (
        lambda x: rl.ones_like(x) + rl.full((x.shape[1], 1), x.shape[0]) + rl.zeros(x.shape[0], 1, 1),
        lambda x: np.ones_like(x) + len(x),
    ),
    "arange": (lambda x: rl.arange(2, 2 + x.shape[1], 3), lambda x: np.arange(2, 2 + x.shape[1], 3)),
    "sum and mean": same(lambda x: x.sum((0, 1)) + x.mean(1) + x.prod(0).sum()),
    "var": (lambda x: x.var((0, 2)), lambda x: x.var((0, 2), ddof=1)),
    "any and all": same(lambda x: (x > 0).any(1) ^ (x > -2).all(1)),
    "argmax": same(lambda x: x.round().argmax(2) + 10 * x.round().argmin(-1)),
    "max": (lambda x: x.max(2).values - x.amin(2), lambda x: np.ptp(x, 2)),
    "logsumexp": (lambda x: x.logsumexp(1), lambda x: np.log(np.exp(x).sum(1))),
    "cumsum": same(lambda x: x.cumsum(1)),
    "reshape": same(lambda x: x.reshape(*x.shape[:2], -1, 2).reshape(-1, 3)),
    "flatten": (lambda x: x.unflatten(2, (2, -1)).flatten(0, 2), lambda x: x.reshape(-1, 3)),
    "permute": (lambda x: x.permute(2, 0, 1).unsqueeze(1).mT.squeeze(1), lambda x: x.T),
    "expand": (lambda x: x[:, None].expand(-1, 2, -1, -1), lambda x: np.stack([x, x], 1)),
    "split and cat": (lambda x: rl.cat(x.split(4, 2)[::-1], 2), lambda x: np.roll(x, 2, 2)),
    "chunk": (lambda x: rl.cat(x.chunk(3, -1), 1), lambda x: np.concatenate(np.split(x, 3, -1), 1)),
    "flip": (lambda x: x.flip(0, 1), lambda x: x[::-1, ::-1]),
    "tile": (lambda x: x.tile(2, 3), lambda x: np.tile(x, (2, 3))),
    "triangles": (lambda x: x.tril(1) + 2 * x.triu(-1), lambda x: np.tril(x, 1) + 2 * np.triu(x, -1)),
    "slices": same(lambda x: x[-2:, 1:100:2, None, ..., -1]),
    "differences": same(lambda x: x[:, 1:] - x[:, :-1]),
    "reversing slice": (lambda x: F.slice_axis(x, 1, -2, -(2**63), -2), lambda x: x[:, -2::-2]),
    "index arrays": same(lambda x: x[..., PAIRS]),
    "index_select": (lambda x: x.index_select(2, rl.tensor([5, 0])), lambda x: x[..., [5, 0]]),
    "gather": (lambda x: x.gather(2, x.argmax(2, True)), lambda x: x.max(2, keepdims=True)),
    "embedding": (
        lambda x: F.embedding((x > 0).long(), rl.tensor(WEIGHT).view(2, 3)),
        lambda x: WEIGHT.reshape(2, 3)[(x > 0).astype(int)],
    ),
    "matmul": same(lambda x: x @ x.mT @ x),
    "vectors": (lambda x: x @ rl.tensor(WEIGHT) + rl.tensor(WEIGHT) @ x.mT, lambda x: 2 * x @ WEIGHT),
    "linear": (
        lambda x: F.linear(x, rl.tensor(WEIGHT[None]), rl.ones(1)),
        lambda x: x @ WEIGHT[:, None] + 1,
    ),
    "relu": (lambda x: F.relu(x) + F.leaky_relu(x, 0.1), lambda x: np.where(x > 0, 2 * x, 0.1 * x)),
    "elu": (F.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    "gelu": (F.gelu, lambda x: x / 2 * (1 + erf(x / 2**0.5))),
    "silu": (F.silu, lambda x: x / (1 + np.exp(-x))),
    "hardswish": (F.hardswish, lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    "softplus": (F.softplus, lambda x: np.logaddexp(x, 0)),
    "softmax": (lambda x: x.softmax(1), lambda x: softmax(x, 1)),
    "log_softmax": (lambda x: x.log_softmax(-1), lambda x: np.log(softmax(x, -1))),
    "layer_norm": (
        lambda x: F.layer_norm(x, (6,), rl.tensor(WEIGHT), rl.ones(6)),
        lambda x: (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5) * WEIGHT + 1,
    ),
    "rms_norm": (lambda x: F.rms_norm(x, (6,)), lambda x: x / np.sqrt((x * x).mean(2, keepdims=True))),
    "batch_norm": (
        lambda x: F.batch_norm(x.mT, rl.tensor(WEIGHT), rl.full((6,), 3.0), rl.tensor(WEIGHT), eps=1),
        lambda x: ((x - WEIGHT) / 2 * WEIGHT).mT,
    ),
    "pad": (
        lambda x: F.pad(x, (-1, 2, 1, 0), value=7),
        lambda x: np.pad(x[..., 1:], [(0, 0), (1, 0), (0, 2)], constant_values=7),
    ),
    **{
        f"{ours} pad": (
            lambda x, mode=ours: F.pad(x, (4, 2), mode),
            lambda x, mode=theirs: np.pad(x, [(0, 0), (0, 0), (4, 2)], mode),
        )
        for ours, theirs in [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
    },
    "global pool": (lambda x: F.adaptive_avg_pool2d(x, 1), lambda x: x.mean((1, 2), keepdims=True)),
}


def along_length(reduce, window, stride, padding):
    """A pool in ceil mode, in which padding does not count."""

    def pool(x):
        length = x.shape[1]
        starts = [
            start for start in range(-padding, length, stride) if start + window - stride < length + padding
        ]
        return np.stack([reduce(x[:, max(start, 0) : start + window], 1) for start in starts], -1)

    return pool


def adaptive(x, bins):
    edges = np.arange(bins + 1) * x.shape[1] / bins
    return np.stack([x[:, math.floor(a) : math.ceil(b)].mean(1) for a, b in itertools.pairwise(edges)], -1)


# These need an axis not to be empty, or read a size from data.
GUARDED = {
    "select": same(lambda x: x[0, -1]),
    "argmax of all": same(lambda x: x.argmax()),
    "separated index arrays": same(lambda x: x[[0, -1], :, PAIRS]),
    "mask": same(lambda x: x[x > 0]),
    "nonzero": (lambda x: (x > 0).nonzero(), lambda x: np.argwhere(x > 0)),
    "max_pool": (lambda x: F.max_pool1d(x.mT, 3, 2, 1, ceil_mode=True), along_length(np.max, 3, 2, 1)),
    "avg_pool": (lambda x: F.avg_pool1d(x.mT, 2, 2, 1, True, False), along_length(np.mean, 2, 2, 1)),
    "adaptive pool": (lambda x: F.adaptive_avg_pool1d(x.mT, 4), lambda x: adaptive(x, 4)),
    "conv1d": (
        lambda x: F.conv1d(x.mT, rl.ones(6, 1, 3), rl.tensor(WEIGHT), stride=2, padding=1, groups=6),
        lambda x: along_length(np.sum, 3, 2, 1)(x)[..., : (x.shape[1] + 1) // 2] + WEIGHT[:, None],
    ),
    "conv2d": (
        lambda x: F.conv2d(x[:, None], rl.tensor([[[[1.0, -1.0]]]]), padding="same")[:, 0],
        lambda x: -np.diff(x, append=0),
    ),
}


def sample(batch, length):
    return (np.random.default_rng(0).normal(size=(batch, length, 6)) * 2).astype(np.float32)


def traced(function, x):
    trace = Trace()
    with trace.active():
        result = function(trace.add_input(rl.from_numpy(x), {0: "batch", 1: "length"}))
    return trace.finish([result]), trace.captured


def run(graph, weights, x):
    """Interpret the graph, which must not have assumed anything that is false of `x`."""
    values = dict(zip([*graph.inputs, *graph.weights], [x, *map(np.asarray, weights)]))
    bindings = {expressions.Symbol("batch"): x.shape[0], expressions.Symbol("length"): x.shape[1]}
    for node in graph.nodes:
        operands = [values[operand] for operand in node.operands]
        if node.primitive is primitives.read_size:
            bindings[node.attributes["symbol"]] = int(operands[0])
        values[node] = run_reference(node.primitive, operands, node.attributes, bindings, None)
    assert all(guard.holds(bindings) for guard in graph.guards)
    return values[graph.outputs[0]]


@pytest.mark.parametrize("name", [*UNGUARDED, *GUARDED])
def test_values(name):
    ours, numpys = (UNGUARDED | GUARDED)[name]
    graph, weights = traced(ours, sample(1, 1))
    if name in UNGUARDED:
        assert list(map(str, graph.guards)) == []
    for x in (sample(1, 1), sample(3, 7), sample(2, 8)):
        expected = np.asarray(numpys(x))
        for actual in (ours(rl.from_numpy(x)).numpy(), run(graph, weights, x)):
            assert actual.shape == expected.shape
            assert actual.dtype == (np.float32 if expected.dtype.kind == "f" else expected.dtype)
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_slices_clamp_as_in_python():
    bounds = [None, -(2**63), -9, -2, 0, 1, 3, 2**31 - 1, 2**63 - 1]
    for bound in itertools.product(bounds, bounds, [1, 2, -1, -3, 2**63 - 1]):
        graph, weights = traced(lambda x, bound=bound: F.slice_axis(x, 1, *bound), sample(1, 1))
        assert not graph.guards
        for x in (sample(1, 0), sample(1, 2), sample(1, 5)):
            np.testing.assert_array_equal(run(graph, weights, x), x[:, slice(*bound)])
            np.testing.assert_array_equal(F.slice_axis(rl.from_numpy(x), 1, *bound), x[:, slice(*bound)])


def test_nan_is_the_greatest_and_the_least():
    x = rl.tensor([1, math.nan, math.inf, math.nan])
    assert x.argmax().item() == x.argmin().item() == 1


def test_rows_of_minus_infinity():
    x = rl.full((2,), -math.inf)
    assert x.softmax(0).isnan().all()
    assert x.logsumexp(0).item() == -math.inf


def test_an_integer_is_applied_before_index_arrays():
    x = sample(2, 3)
    np.testing.assert_array_equal(rl.from_numpy(x)[1, :, [0, 4]], x[1][:, [0, 4]])


def test_circular_padding_crops_first():
    assert F.pad(rl.arange(5), (-2, 2), "circular").tolist() == [2, 3, 4, 2, 3]
