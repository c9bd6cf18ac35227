import math

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.nn.utils.rnn import pad_sequence


def with_gradients(*gradients):
    parameters = [nn.Parameter(rl.zeros_like(gradient)) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients):
        parameter.grad = gradient.clone()
    return parameters


@pytest.mark.parametrize("size", [1, 10_000])
def test_clipping_scales_all_gradients_alike(size):
    parameters = with_gradients(rl.full((size,), 3.0), rl.full((size, 1), -4.0))
    total = nn.utils.clip_grad_norm_([*parameters, nn.Parameter(rl.ones(1))], math.sqrt(size))
    assert total.item() == pytest.approx(5 * math.sqrt(size))
    nn.utils.clip_grad_value_(parameters, 0.7)
    for parameter, expected in zip(parameters, (0.6, -0.7)):
        np.testing.assert_allclose(parameter.grad.numpy(), expected, rtol=1e-5)


def test_clipping_compiles():
    def clipped(gradient):
        (parameter,) = with_gradients(gradient)
        total = nn.utils.clip_grad_norm_(parameter, 1.0)
        return total, parameter.grad

    fast = rl.compile(clipped, dynamic_shapes=({0: "size"},), strict=True)
    for gradient, norm in ([0.5], 0.5), ([3.0, 4.0], 5.0):
        total, result = fast(rl.tensor(gradient))
        np.testing.assert_allclose(
            [total.item(), *result.tolist()], [norm, *np.divide(gradient, max(norm, 1))], 1e-5
        )
    assert fast.stats.compilations == 1


def test_a_norm_that_is_not_finite_can_be_refused_before_it_spreads():
    parameters = with_gradients(rl.ones(1), rl.tensor([math.nan]))
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True)
    assert parameters[0].grad.item() == 1


def test_parameters_as_one_vector():
    parameters = [nn.Parameter(rl.zeros(2, 2).t()), nn.Parameter(rl.zeros(()))]
    nn.utils.vector_to_parameters(rl.arange(5.0), parameters)
    assert parameters[0].tolist() == [[0, 1], [2, 3]]
    assert nn.utils.parameters_to_vector(parameters).tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(rl.ShapeError):
        nn.utils.vector_to_parameters(rl.zeros(6), parameters)


@pytest.mark.parametrize("wrap", [lambda function: function, rl.compile], ids=["eager", "compiled"])
def test_parameters_share_memory_with_the_vector_that_they_were_given(wrap):
    layer, x = nn.Linear(2, 1), rl.ones(1, 2)
    optimizer, predict = rl.optim.SGD(layer.parameters(), lr=1), wrap(layer)

    @wrap
    def step():
        optimizer.zero_grad()
        layer(x).sum().backward()
        optimizer.step()

    predict(x), step()
    vector = rl.tensor([1.0, 2.0, 3.0])
    nn.utils.vector_to_parameters(vector, layer.parameters())
    assert predict(x).item() == 6
    vector *= 2
    assert predict(x).item() == 12
    step(), step()
    assert vector.tolist() == [0, 2, 4] and predict(x).item() == 6
    nn.utils.vector_to_parameters(rl.ones(3, dtype=rl.float64), layer.parameters())
    assert predict(x).item() == 3


def test_padding_sequences():
    short, long = rl.tensor([1]), rl.tensor([2, 3, 4])
    assert pad_sequence([short, long]).tolist() == [[1, 2], [0, 3], [0, 4]]
    fast = rl.compile(lambda a, b: pad_sequence([a, b], True, -1, "left"), ({0: "a"}, {0: "b"}))
    assert fast(short, long).tolist() == [[-1, -1, 1], [2, 3, 4]]
    assert fast(long, short).tolist() == [[2, 3, 4], [-1, -1, 1]]
    assert fast.stats.compilations == 1


def test_packed_sequences_run_as_each_would_alone():
    sequences = [rl.randn(length, 3) for length in (2, 4, 1)]
    layer = nn.GRU(3, 2, bidirectional=True)
    packed, last = layer(nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False))
    padded, lengths = nn.utils.rnn.pad_packed_sequence(packed)
    assert lengths.tolist() == [2, 4, 1]
    for place, sequence in enumerate(sequences):
        rl.testing.assert_close((padded[: len(sequence), place], last[:, place]), layer(sequence))


@pytest.mark.parametrize("lengths", [[1, 2], [2, 0], [3, 1], [2]])
def test_packing_refuses_lengths_that_do_not_fit(lengths):
    with pytest.raises(RuntimeError, match="length"):
        nn.utils.rnn.pack_padded_sequence(rl.zeros(2, 2, 3), lengths)
