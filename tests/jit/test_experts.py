"""A mixture of experts is one program, which reads only the experts chosen."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.functions.linear_algebra.blocks import block_linear, block_values, quantise_blocks
from rushlight.functions.networks.experts import mix_experts

COUNT, WIDTH = 5, 32


def routed(tokens, seed=0, among=COUNT):
    """Return rows, choices and shares. The rows are whole numbers that rounding to int8 keeps."""
    random = np.random.default_rng(seed)
    rows = random.integers(-127, 128, (tokens, WIDTH)).astype(np.float32)
    rows[:, 0] = 127
    return rows, random.integers(0, among, (tokens, 2)), random.random((tokens, 2), np.float32)


def expected(weights, rows, choices, shares):
    return np.einsum("tk,tkod,td->to", shares, weights[choices], rows)


def stacked(kind):
    """Return an expert, and its weights as floats. The last expert would spoil any row that read it."""
    weights = rl.tensor(np.random.default_rng(1).standard_normal((COUNT, WIDTH, WIDTH), np.float32))
    if kind == "blocks":
        parts = [quantise_blocks(weight, 4) for weight in weights]
        words, values = rl.stack([part.words for part in parts]), rl.stack(list(map(block_values, parts)))
        words[-1] = -1
        return lambda x, number: block_linear(x, parts[0]._replace(words=words[number])), values.numpy()
    weights = weights.to(getattr(rl, kind))
    weights[-1] = rl.nan
    return lambda x, number: x @ weights[number].float().T, weights.float().clone().numpy()


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "blocks"])
def test_one_program_serves_any_routing_and_packs_nothing_as_it_runs(kind):
    expert, weights = stacked(kind)

    def mixture(x, choices, shares):
        return mix_experts(x, choices, shares, expert, COUNT)

    compiled = rl.compile(mixture, dynamic_shapes=[{0: "tokens"}] * 3, fullgraph=True)
    for tokens in (3, 1, 40):
        inputs = routed(tokens, seed=tokens, among=COUNT - 1)
        for function in (mixture, compiled):
            result = function(*map(rl.tensor, inputs)).numpy()
            np.testing.assert_allclose(result, expected(weights, *inputs), rtol=1e-5, atol=1e-3)
    explanation = compiled.explain()
    assert explanation.count("inputs:") == explanation.count("a loop") == explanation.count("_product") == 1
    assert f"{WIDTH}, {WIDTH}]" not in explanation and f"{WIDTH}, 16]" not in explanation


def test_the_gradient_is_one_loop_too():
    rows, choices, shares = routed(6)
    weights = np.random.default_rng(1).standard_normal((COUNT, WIDTH, WIDTH), np.float32)
    x, own_shares, stack = (rl.tensor(array, requires_grad=True) for array in (rows, shares, weights))

    @rl.compile
    def step(x, choices, shares):
        mix_experts(
            x, choices, shares, lambda x, number: x @ stack[number].T, COUNT, [stack]
        ).sum().backward()

    step(x, rl.tensor(choices), own_shares)
    assert step.explain().count("inputs:") == 1
    by_expert = np.einsum("tk,tke,td->ed", shares, np.eye(COUNT)[choices], rows)
    for actual, wanted in (
        (x.grad, np.einsum("tk,tkod->td", shares, weights[choices])),
        (own_shares.grad, np.einsum("tkod,td->tk", weights[choices], rows)),
        (stack.grad, np.broadcast_to(by_expert[:, None], weights.shape)),
    ):
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=1e-4, atol=1e-3)


def test_no_rows_give_no_rows():
    assert mix_experts(*map(rl.tensor, routed(0)), stacked("float32")[0], COUNT).shape == (0, WIDTH)


def test_choices_must_fit():
    expert, (x, choices, shares) = stacked("float32")[0], map(rl.tensor, routed(3))
    with pytest.raises(rl.IndexRangeError, match="out of range"):
        mix_experts(x, choices + COUNT, shares, expert, COUNT)
    with pytest.raises(rl.ShapeError, match="choices and their shares"):
        mix_experts(x, choices[:2], shares[:2], expert, COUNT)
