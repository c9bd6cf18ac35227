"""What the operation records cannot say: writes through views, overlap, strides, `out=` and guards."""

import math

import numpy as np
import pytest

import rushlight as rl
from rushlight.tensors.tracing import Trace


def counted(*shape):
    return rl.arange(math.prod(shape)).float().reshape(shape)


VIEWS = {
    "diagonal": lambda x: x.diagonal(1),
    "diagonal of a transpose": lambda x: x.t().diagonal(-1)[1:],
    "movedim": lambda x: x.view(3, 2, 2).movedim(0, -1)[1],
    "unfold": lambda x: x.unfold(1, 2, 2)[..., 0],
    "tensor_split": lambda x: x.tensor_split(3, 1)[0],
    "ravel": lambda x: x.ravel()[5:7],
    "atleast_3d": lambda x: rl.atleast_3d(x)[1],
    "einsum": lambda x: rl.einsum("ii->i", x[:, :3]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_write_reaches_the_base(name):
    def update(x):
        base = x * 1
        VIEWS[name](base).mul_(-2)
        return base

    # Each element holds its own place, so the view says which ones it covers.
    factors = np.where(np.isin(np.arange(12), VIEWS[name](counted(3, 4))), -2, 1).reshape(3, 4)
    x = counted(3, 4).requires_grad_()
    update(x).sum().backward()
    np.testing.assert_array_equal(x.grad, factors)
    for function in (update, rl.compile(update, strict=True)):
        np.testing.assert_array_equal(function(counted(3, 4)), factors * np.arange(12).reshape(3, 4))


@pytest.mark.parametrize("prepare", [lambda function: function, rl.compile])
def test_a_write_reaches_a_base_of_another_dtype(prepare):
    def update(x):
        signs, halves, pairs = x * 1, x * 1, rl.complex(x, x)
        signs.view(rl.int32)[1] |= -(2**31)
        halves.view(rl.int16)[:2] = 0
        pairs.imag.neg_()
        pairs.real = 0
        return signs, halves, pairs

    results = prepare(update)(rl.tensor([1.0, 2.0]))
    assert [result.tolist() for result in results] == [[1, -2], [0, 2], [-1j, -2j]]


def test_an_overlapping_update_reads_the_old_values():
    def update(a):
        a += a.t()
        return a

    assert update(counted(2, 2)).tolist() == rl.compile(update)(counted(2, 2)).tolist() == [[0, 3], [3, 6]]


def test_a_repeated_index_gets_its_gradient_once():
    y = rl.ones(1, requires_grad=True)
    y[[0, 0]][0].backward()
    assert y.grad.item() == 1


def test_expand_keeps_an_axis_and_refuses_to_shrink():
    assert rl.ones(3, 3, 1, 1).expand(-1, 3, 3, 1).shape == (3, 3, 3, 1)
    with pytest.raises(rl.ShapeError):
        rl.ones(3).expand(0)


def test_integer_division_is_exact():
    quotient = rl.tensor([-7, 7, 2**31 - 1, 2**40]).div_(rl.tensor([2, -2, 11, 11]), rounding_mode="trunc")
    assert quotient.tolist() == [-3, -3, 195225786, 99955602525]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.div_(2),
        lambda x: x.add_(0.5),
        lambda x: x.exp_(),
        lambda x: x.add_(rl.ones(1, 2, dtype=rl.int64)),
        lambda x: x.expand(2, 2).add_(1),
        lambda x: rl.mul(x, 0.5, out=x),
        lambda x: rl.cat([x, x], out=x),
    ],
)
def test_a_result_that_does_not_fit_changes_nothing(change):
    x = rl.tensor([1, 2])
    with pytest.raises(RuntimeError):
        change(x)
    assert x.tolist() == [1, 2]


def test_out_is_converted_and_an_empty_one_is_resized():
    values, indices = rl.empty(0, dtype=rl.float64), rl.zeros(2, 2, dtype=rl.int64)
    result = rl.max(counted(2, 3), axis=1, out=(values, indices[:, 0]))
    assert result.values is values
    assert (values.dtype, values.tolist(), indices.tolist()) == (rl.float64, [2, 5], [[2, 0], [2, 0]])


def test_out_records_no_gradient():
    with pytest.raises(RuntimeError, match="out="):
        rl.exp(rl.ones(2, requires_grad=True), out=rl.empty(2))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: rl.exp(2.0),
        lambda: rl.sum([1, 2], axis=0),
        lambda: rl.cat([1, 2]),
        lambda: rl.asin(np.ones(2)),
        lambda: rl.ones(2).add_(1, out=rl.ones(2)),
        lambda: rl.ones(2).squeeze(out=rl.ones(2)),
        lambda: rl.sort(rl.ones(2), out=rl.ones(2)),
    ],
)
def test_arguments_of_the_wrong_type(misuse):
    with pytest.raises(TypeError):
        misuse()


@pytest.mark.parametrize(
    "strided", [lambda x: x.mT, lambda x: x.mT + 1, lambda x: x[:, :2], lambda x: x[0].expand(2, 3, 4)]
)
def test_view_refuses_to_copy(strided):
    with pytest.raises(rl.ShapeError, match="use reshape"):
        strided(counted(2, 3, 4)).view(-1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rl.cat([x, x]),
        lambda x: x.sum(1),
        lambda x: x.cumsum(0),
        lambda x: x @ x.mT,
        lambda x: x.masked_fill(x > 0, 0),
        lambda x: x.repeat(1, 1, 1, 1),
    ],
)
def test_results_that_are_contiguous_whatever_the_input(function):
    assert function(counted(2, 3, 4, 2).permute(3, 2, 1, 0)).is_contiguous()


def test_special_functions_keep_their_relative_accuracy():
    tails = [2.4, 2.6, 5.0, 26.0]
    exact = list(map(math.erfc, tails))
    np.testing.assert_allclose(rl.tensor(tails, dtype=rl.float64).erfc(), exact, rtol=1e-12)
    tiny = rl.tensor([1e-30])
    for function in (rl.asinh, rl.sinh, rl.atanh, rl.asin, rl.tan):
        assert function(tiny).item() == tiny.item()
    powers = np.arange(-100, 100)
    for dtype in (rl.float32, rl.float64):
        np.testing.assert_array_equal(rl.tensor(2.0**powers, dtype=dtype).log2(), powers)


def test_half_precision_takes_a_power_where_the_others_take_a_root():
    assert (rl.tensor(-math.inf, dtype=rl.float16) ** 0.5).item() == math.inf
    assert (rl.tensor(-math.inf) ** 0.5).isnan()


@pytest.mark.parametrize(
    ("function", "values", "gradient"),
    [
        (lambda x: x.clamp(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: x.max(0).values, [1, 1], [1, 0]),
        (rl.max, [1, 1], [0.5, 0.5]),
        (rl.median, [1, 1, 0, 3], [0.5, 0.5, 0, 0]),
        (rl.norm, [0, 0], [0, 0]),
        (rl.std, [1, 1], [0, 0]),
        (rl.sign, [0, 1], [0, 0]),
    ],
)
def test_gradients_at_ties_and_kinks(function, values, gradient):
    x = rl.tensor(values, dtype=rl.float32, requires_grad=True)
    function(x).sum().backward()
    assert x.grad.tolist() == gradient


def assign(x, key, value):
    x[key] = value
    return x


UNGUARDED = {
    "mask": lambda x: assign(x, x > 0, 0),
    "mask of rows": lambda x: assign(x, x.sum(2) > 0, rl.ones(6)),
    "slice": lambda x: assign(x, np.s_[:, 1:], x[:, :-1]),
    "indices": lambda x: assign(x, (..., [0, 2]), 1),
    "einsum": lambda x: rl.einsum("bqd,bkd->bqk", x, x),
    "roll": lambda x: x.roll(1, 1),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
    "diagonal": lambda x: x.diagonal(1, 1, 2).diag_embed(),
    "tensor_split": lambda x: x.tensor_split(2, 1)[1],
    "scatter": lambda x: x.scatter(2, x.argmax(2, True), 1),
    "topk": lambda x: x.topk(2).values,
    "norm": lambda x: x.norm(dim=1) + x.std(1) + x.cummax(1).values.sum(1),
    "cdist": lambda x: rl.cdist(x, x),
}


@pytest.mark.parametrize("name", UNGUARDED)
def test_sizes_stay_symbolic(name):
    trace = Trace()
    with trace.active():
        x = trace.add_input(rl.ones(1, 1, 6), {0: "batch", 1: "length"})
        graph = trace.finish([UNGUARDED[name](x * 1)])
    assert list(map(str, graph.guards)) == []
    assert not any(isinstance(size, int) for size in graph.inputs[0].shape[:2])
    assert not any(node.primitive.has_effect for node in graph.nodes), "a size was read from data"
