"""Whole ATen graphs through the interpreter: sizes, control flow, errors, refusals and random numbers."""

import functools
import math
import re

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import rushlight as rl
from rushlight.jit.recordings import Recording
from rushlight.pytorch import interpreter, registry
from rushlight.pytorch.backend import explaining
from rushlight.pytorch.tensors import from_torch_tensor, to_torch_tensor

aten = torch.ops.aten


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x.shape[0], (x,))


def loop(x):
    count, result = torch.while_loop(lambda n, x: x.abs().sum() < 100, lambda n, x: (n + 1, x * 2), (0, x))
    return result + count


def floats_from_sizes(x):
    rows = x.shape[0]
    padded = functional.pad(x, (0, 0, 0, torch.sym_int(rows * 1.5) - math.ceil(rows / 3)))
    return padded * rows**-0.5 + torch.sym_max(rows / 4, 1.0), (x > 0).int() / torch.sym_sqrt(rows)


def numbers_from_data(x):
    count = (x > 0).sum().item()
    torch._check(count <= x.numel())
    return torch.arange(count) * x.max().item(), x[x > 0]


def strides(x):
    y = (x + 1).T
    return y.as_strided((y.shape[1] - 1, 2), (y.stride(1), 2), 1) / y.numel()


def assertions(x):
    torch._assert_async(x.isfinite().all(), "the input must be finite")
    return x.to(torch.float32) + torch.tensor([1.0, 2.0, 3.0])


PROGRAMS = (branch, loop, floats_from_sizes, numbers_from_data, strides, assertions)


@functools.cache
def exported(function):
    module = type("Program", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    program = torch.export.export(
        module, (torch.randn(4, 3),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    return program.run_decompositions(registry.decompositions())


def operators_of(function):
    return {interpreter.name_of(node) for node in exported(function).graph.nodes}


def runner(function):
    program = exported(function)
    constants = list(map(from_torch_tensor, program.constants.values()))
    return lambda x: interpreter.run(program.graph_module, [*constants, x])


def traced(function, *inputs):
    return make_fx(function, registry.decompositions(), "fake")(*inputs)


def results_of(graph, *inputs):
    return list(map(to_torch_tensor, interpreter.run(graph, list(map(from_torch_tensor, inputs)))))


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_program_serves_other_sizes_and_values(function):
    assert not any(map(interpreter.refusal, exported(function).graph.nodes))
    eager = runner(function)
    compiled = rl.compile(eager, dynamic_shapes=[{0: "rows"}])
    torch.manual_seed(0)
    for x in (torch.randn(4, 3) + 1, torch.randn(7, 3) - 1, torch.randn(9, 3)):
        expected = torch.utils._pytree.tree_leaves(exported(function).module()(x))
        for run in (eager, compiled):
            torch.testing.assert_close(list(map(to_torch_tensor, run(from_torch_tensor(x)))), expected)


def test_floats_that_follow_from_sizes_fix_no_size():
    run = runner(floats_from_sizes)
    with rl.no_grad():
        recording = Recording(lambda inputs: run(*inputs), [rl.ones(4, 3)], [{0: "rows"}])
    assert not any(isinstance(output.shape[0], int) for output in recording.graph.outputs)


@pytest.mark.parametrize("wrapped", [lambda function: function, rl.compile])
def test_a_failed_assertion_raises_its_message(wrapped):
    with pytest.raises(RuntimeError, match="the input must be finite"):
        wrapped(runner(assertions))(rl.full((4, 3), math.inf))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: x[index],
        lambda x, index: x.index_put((index,), x[0], accumulate=True),
        lambda x, index: x.index_select(0, index),
        lambda x, index: x.gather(0, index[:, None]),
        lambda x, index: x.scatter(0, index[:, None], 1.0),
        lambda x, index: functional.embedding(index, x),
        lambda x, index: functional.embedding_bag(index[None], x),
        lambda x, index: functional.cross_entropy(x[:2], index),
    ],
)
@pytest.mark.parametrize("bad", [3, -4])
def test_an_index_out_of_range_is_an_error(function, bad):
    x, index = torch.randn(3, 3), torch.tensor([0, bad])
    with pytest.raises(IndexError, match="out of range"):
        results_of(traced(function, x, index), x, index)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x[n, :, n[:2, None]],
        lambda x, n: aten.index(x, [n[1], None, n]),
        lambda x, n: aten.index_put(x, [None, n - 3, n[0]], x[0, 0], True),
        lambda x, n: x.index_put((x[:, :, 0] > 0,), x[0, 0]),
        lambda x, n: x.half() * n[2].double() + 2.5,
        lambda x, n: n.to(torch.uint8).div(-n[2], rounding_mode="floor") + True,
        lambda x, n: x[:0].sum(0) + x[:0].softmax(-1).prod(0),
    ],
)
def test_indices_and_promotion_follow_aten(function):
    torch.manual_seed(0)
    inputs = torch.randn(3, 3, 3), torch.arange(3)
    torch.testing.assert_close(results_of(traced(function, *inputs), *inputs), [function(*inputs)])


def test_new_floats_have_pytorchs_default_dtype():
    def function(n):
        return n / 7, n.sqrt(), torch.ones(2), torch.arange(0.0, 1, 0.1), n * 0.1

    torch.set_default_dtype(torch.float64)
    try:
        graph, expected = traced(function, torch.arange(3)), function(torch.arange(3))
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(results_of(graph, torch.arange(3)), expected, rtol=1e-14, atol=0)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.lgamma(), "aten.lgamma.default is not among"),
        (lambda x: x.to(torch.complex64), "aten._to_copy.default is not supported for torch.complex64"),
        (lambda x: x.to("meta"), "on the device meta"),
        (
            lambda x: x[1].as_strided((2,), (1,), 0),
            "aten.as_strided.default is not supported for memory outside",
        ),
        (lambda x: x[:, :2].as_strided((4,), (1,)), "gaps"),
        (
            lambda x: torch.cond(x.sum() > 0, torch.lgamma, torch.sin, (x,)),
            "inside higher_order.cond, aten.lgamma",
        ),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(function, words):
    graph = traced(function, torch.randn(3, 3)).graph
    (reason,) = filter(None, map(interpreter.refusal, graph.nodes))
    assert words in reason


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.rand_like(x),
        lambda x: torch.randn(x.shape),
        lambda x: torch.randint(3, 9, x.shape),
        lambda x: torch.randperm(x.numel()),
        lambda x: torch.normal(x, 2.0),
        lambda x: x.bernoulli(),
        lambda x: x.bernoulli(0.8),
        lambda x: aten.uniform(x, -1, 3),
        lambda x: aten.normal_functional(x, 2, 3),
        lambda x: aten.exponential(x, 4),
        lambda x: aten.native_dropout(x, 0.2, True)[0],
        lambda x: aten.native_dropout(x, 0.2, True)[1],
        lambda x: x[:4].cumsum(0).multinomial(x.numel(), True),
    ],
)
def test_draws_are_known_as_such_and_have_pytorchs_moments(function):
    torch.manual_seed(0)
    rl.manual_seed(0)
    x = torch.full((10_000,), 0.3)
    graph = traced(function, x)
    assert sum(map(interpreter.is_random, graph.graph.nodes)) == 1
    actual, expected = (torch.std_mean(each.double()) for each in (*results_of(graph, x), function(x)))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.07 * expected[0].item())


def test_attention_stays_one_kernel_in_each_direction():
    query, key, value = (torch.randn(1, 2, 40, 8, requires_grad=True) for _ in range(3))
    compiled = torch.compile(
        lambda *inputs: functional.scaled_dot_product_attention(*inputs), backend="rushlight"
    )
    with explaining() as report:
        compiled(query, key, value).sum().backward()
    forward, backward = report.programs
    assert "attention" in forward
    assert "attention_gradient" in backward
    assert not re.search(r"\b(packed_product|matmul|exp)\b", forward + backward)
