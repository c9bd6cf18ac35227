"""Autocast's dtypes, and the scaler's steps, beside PyTorch's."""

import numpy as np
import pytest
import torch

import rushlight as rl
from tests.operations.samples import leaves, samples
from tests.peers.test_operations_beside_pytorch import COMPARED, to_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def dtypes_of(library, result):
    return [str(x.dtype).rpartition(".")[2] for x in leaves(result) if isinstance(x, library.Tensor)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_operation_gives_pytorchs_dtypes(dtype):
    compared, differing = 0, []
    for record in COMPARED:
        sample = next((x for x in samples(record) if x.dtype == dtype), None)
        if sample is None:
            continue
        try:
            with torch.autocast("cpu"):
                expected = dtypes_of(torch, sample.run(list(map(to_torch, sample.arrays)), torch))
        except RuntimeError:
            continue  # PyTorch has no kernel for these dtypes.
        with rl.autocast("cpu"):
            actual = dtypes_of(rl, sample.run(sample.tensors()))
        compared += 1
        differing += [(str(sample), actual, expected)] * (actual != expected)
    assert compared > 200
    assert differing == []


LAYERS = {
    "rnn": lambda nn, x: nn.RNN(8, 4)(x),
    "gru": lambda nn, x: nn.GRU(8, 4)(x),
    "lstm cell": lambda nn, x: nn.LSTMCell(8, 4)(x[0]),
    "gru cell": lambda nn, x: nn.GRUCell(8, 4)(x[0]),
    "rnn cell": lambda nn, x: nn.RNNCell(8, 4)(x[0]),
    "recurrence after a product": lambda nn, x: [
        layer(8, 4)(nn.Linear(8, 8)(x[0])) for layer in (nn.GRU, nn.LSTM, nn.GRUCell, nn.LSTMCell, nn.RNNCell)
    ],
    "a wide state": lambda nn, x: [
        nn.GRU(8, 8)(x.bfloat16(), x[:1]),
        nn.GRUCell(8, 8)(x[0].bfloat16(), x[0]),
        nn.LSTMCell(8, 8)(x[0].bfloat16(), (x[0], x[1])),
    ],
    "attention": lambda nn, x: nn.MultiheadAttention(8, 2, add_bias_kv=True)(x, x, x),
    "encoder": lambda nn, x: nn.TransformerEncoderLayer(8, 2, 16)(x, x[:, 0, :3]),
    "norms": lambda nn, x: [
        norm(nn.Conv1d(2, 4, 1)(x)) for norm in (nn.BatchNorm1d(4), nn.LayerNorm(8), nn.GroupNorm(2, 4))
    ],
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_give_pytorchs_dtypes(name):
    def run(library):
        with library.autocast("cpu"):
            return dtypes_of(library, LAYERS[name](library.nn, library.ones(3, 2, 8)))

    assert run(rl) == run(torch)


@pytest.mark.parametrize("equation", ["ij,jk", "ij,ij->i", "ij,ij->ij", "ij,kl->ik", "ij->i", "ij->ji"])
def test_einsum_narrows_only_its_matmuls(equation):
    def run(library):
        with library.autocast("cpu"):
            return dtypes_of(
                library, library.einsum(equation, *[library.ones(3, 3)] * (equation.count(",") + 1))
            )

    assert run(rl) == run(torch)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("AdamW", {}), ("RMSprop", {"momentum": 0.5}), ("SGD", {"momentum": 0.9, "dampening": 0.3})],
)
def test_the_scaler_takes_and_skips_pytorchs_steps(kind, settings, is_compiled):
    def train(library):
        weight = library.linspace(-1, 1, 40).requires_grad_()
        optimizer = getattr(library.optim, kind)([weight], lr=0.1, **settings)
        scaler = library.amp.GradScaler("cpu", init_scale=4.0, growth_interval=2)

        def step(factor):
            optimizer.zero_grad()
            scaler.scale((weight * weight * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()

        run, history = rl.compile(step) if is_compiled and library is rl else step, []
        for factor in [np.inf, 1.0, 2.0, 1.0, np.nan, 3e38, 1.0, 1.0]:
            run(library.tensor(factor))
            history.append([scaler.get_scale(), *weight.tolist()])
        return history, scaler.state_dict()

    (actual, our_state), (expected, their_state) = train(rl), train(torch)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    assert our_state == their_state
