"""Compiled recurrent layers train at any length, without compiling again."""

import numpy as np
import pytest
import torch

import rushlight as rl


def outcome(library, run, layer, x, lengths):
    x, rnn = library.tensor(x, requires_grad=True), library.nn.utils.rnn

    def given():
        return x if lengths is None else rnn.pack_padded_sequence(x, library.tensor(lengths), False, False)

    output, last = run(given())
    output = output if lengths is None else rnn.pad_packed_sequence(output)[0]
    gradients = library.autograd.grad(output.sin().sum() + last[-1].sum(), [x, *layer.parameters()])
    return [result.detach().numpy() for result in (output, last[-1], *gradients)]


@pytest.mark.parametrize(
    ("name", "options", "is_packed"),
    [
        ("RNN", {"num_layers": 2, "nonlinearity": "relu", "bias": False}, False),
        ("GRU", {"bidirectional": True}, False),
        ("LSTM", {"proj_size": 2}, False),
        ("GRU", {"bidirectional": True}, True),
        ("LSTM", {"num_layers": 2}, True),
    ],
)
def test_outputs_and_gradients(name, options, is_packed):
    generator = np.random.default_rng(0)
    ours, theirs = (getattr(library.nn, name)(3, 4, **options).double() for library in (rl, torch))
    ours.load_state_dict({key: rl.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    fast, counts = rl.compile(ours), []
    for lengths in [3, 5], [9, 2, 9, 4], [17, 30, 4], [2, 2], [40, 6, 7, 8, 9]:
        x, lengths = generator.normal(size=(max(lengths), len(lengths), 3)), lengths if is_packed else None
        rl.testing.assert_close(
            outcome(rl, fast, ours, x, lengths), outcome(torch, theirs, theirs, x, lengths)
        )
        counts.append(fast.stats.compilations)
    # The first call's sizes are fixed, and the second call's are symbols.
    assert counts[-1] == counts[1], counts
