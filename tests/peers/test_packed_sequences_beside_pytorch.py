"""Recurrent layers over packed sequences."""

import numpy as np
import pytest
import torch

import rushlight as rl


def outcome(library, name, lengths, enforce_sorted):
    generator, rnn = np.random.default_rng(0), library.nn.utils.rnn

    def drawn(*shape):
        return library.tensor(generator.normal(size=shape))

    layer = getattr(library.nn, name)(3, 4, num_layers=2, bidirectional=True).double()
    layer.load_state_dict({key: drawn(*value.shape) for key, value in layer.state_dict().items()})
    x = drawn(4, 6, 3).requires_grad_()
    first = (drawn(4, 4, 4), drawn(4, 4, 4)) if name == "LSTM" else drawn(4, 4, 4)
    packed, last = layer(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted), first)
    padded, found = rnn.pad_packed_sequence(packed, batch_first=True, padding_value=7, total_length=6)
    (padded.sin().sum() + last[0].sum()).backward()
    results = packed.data, packed.batch_sizes, padded, found, *last, x.grad, layer.weight_hh_l0.grad
    return [result.detach().numpy() for result in results]


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(("lengths", "enforce_sorted"), [([5, 3, 3, 1], True), ([2, 6, 1, 4], False)])
def test_outputs_states_and_gradients(name, lengths, enforce_sorted):
    rl.testing.assert_close(*(outcome(library, name, lengths, enforce_sorted) for library in (rl, torch)))
