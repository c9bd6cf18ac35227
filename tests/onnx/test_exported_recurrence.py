"""Recurrent layers are exported as ONNX's own operators. ONNX Runtime runs what is written."""

import numpy as np
import pytest
from onnx_models import parse

import rushlight as rl
from rushlight import nn
from rushlight.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from tests.onnx.exported import assert_agrees, assert_both_agree, count, exported, operators, run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SIZES = [("length", "batch")]


@pytest.fixture(autouse=True)
def seeded():
    rl.manual_seed(0)


def assert_has_own_operators(proto, layer):
    assert (count(proto, type(layer).__name__), count(proto, "Loop")) == (layer.num_layers, 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.RNN(4, 3),
        lambda: nn.RNN(4, 3, 2, "relu", bias=False, bidirectional=True),
        lambda: nn.GRU(4, 3, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(4, 1, bias=False),
        lambda: nn.LSTM(4, 3, 3, dropout=0.5).eval(),
        lambda: nn.LSTM(4, 3, bidirectional=True),
    ],
)
@pytest.mark.parametrize("opset", [14, 22])
def test_a_layer_is_its_operator_at_any_length(make, opset):
    layer, x = make(), rl.randn(2, 3, 4)
    fixed = exported(layer, x, opset_version=opset)
    dynamic = exported(layer, x, dynamic_shapes=SIZES, opset_version=opset)
    for proto in fixed, dynamic:
        assert_has_own_operators(proto, layer)
        stored = {each.name: np.prod(each.dims) for each in proto.graph.initializer if each.data_type == 1}
        assert sum(stored.values()) == sum(weight.numel() for weight in layer.parameters())
        for node in (node for node in proto.graph.node if node.op_type == type(layer).__name__):
            assert set(node.input[1:]) <= stored.keys()
    assert_agrees(fixed, layer, x)
    for shape in (1, 1, 4), (20, 5, 4):
        assert_agrees(dynamic, layer, rl.randn(shape))


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_layer_takes_its_first_state(kind, batch):
    layer = kind(4, 3, 2, bidirectional=True)
    first = (rl.randn(4, *batch, 3), rl.randn(4, *batch, 3)) if kind is nn.LSTM else rl.randn(4, *batch, 3)
    proto = exported(layer, rl.randn(5, *batch, 4), first, dynamic_shapes=[["length"]])
    assert_has_own_operators(proto, layer)
    assert_agrees(proto, layer, rl.randn(8, *batch, 4), first)


@pytest.mark.parametrize(("kind", "enforce_sorted"), [(nn.RNN, True), (nn.GRU, False), (nn.LSTM, False)])
def test_packed_sequences_give_their_lengths(kind, enforce_sorted):
    layer = kind(4, 3, bidirectional=True)

    def model(x, lengths):
        packed, last = layer(pack_padded_sequence(x, lengths, enforce_sorted=enforce_sorted))
        return pad_packed_sequence(packed, padding_value=7), last

    proto = exported(model, rl.randn(3, 2, 4), rl.tensor([3, 2]), dynamic_shapes=[*SIZES, ["batch"]])
    assert_has_own_operators(proto, layer)
    lengths = rl.tensor([6, 6, 2, 1] if enforce_sorted else [2, 6, 1, 6])
    assert_agrees(proto, model, rl.randn(7, 4, 4), lengths)


def test_a_layer_that_is_called_in_several_places_is_stored_once():
    layer = nn.GRU(4, 4)

    def model(x):
        y = layer(x)[0]
        return rl.cond(x.sum() > 0, lambda: layer(y)[0], lambda: y)

    proto = exported(model, rl.randn(2, 3, 4), dynamic_shapes=SIZES)
    assert count(proto, "GRU") == 2
    assert sum(len(each.dims) == 3 for each in proto.graph.initializer) == 2
    assert_both_agree(proto, model, rl.rand(5, 2, 4), -rl.rand(3, 1, 4))


def test_weights_may_be_computed():
    layer = nn.LSTM(4, 3, bidirectional=True)
    stored = layer.weight_hh_l0.detach()
    del layer.weight_hh_l0

    def model(x, scale):
        layer.weight_hh_l0 = stored * scale
        results = layer(x)
        del layer.weight_hh_l0
        return results

    proto = exported(model, rl.randn(2, 3, 4), rl.tensor(1.0))
    assert_has_own_operators(proto, layer)
    assert_agrees(proto, model, rl.randn(2, 3, 4), rl.tensor(2.0))


@pytest.mark.parametrize("make", [lambda: nn.LSTM(4, 3, proj_size=2), lambda: nn.GRU(4, 3).double()])
def test_what_the_operators_cannot_do_is_a_loop(make):
    layer = make()
    dtype = layer.weight_ih_l0.dtype
    proto = exported(layer, rl.randn(2, 3, 4, dtype=dtype), dynamic_shapes=SIZES)
    assert count(proto, "Loop") == 1
    assert_agrees(proto, layer, rl.randn(6, 2, 4, dtype=dtype))


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize(("then", "now"), [(11, None), (17, 22)])
def test_a_loaded_operator_is_written_back_as_itself(operator, gates, then, now):
    text = f"""(float[n, 2, 4] x, int32[2] lengths) => (float[1, 2, 3] h) {{
        y, h = {operator}<hidden_size = 3, direction = "reverse", clip = 0.7>(x, w, r, , lengths)
    }}"""
    source = parse(text, then, w=rl.randn(1, 3 * gates, 4).numpy(), r=rl.randn(1, 3 * gates, 3).numpy())
    lengths = rl.tensor([3, 1], dtype=rl.int32)
    proto = exported(
        rl.onnx.load(source), rl.randn(3, 2, 4), lengths, output_names=["last"], opset_version=now
    )
    assert operators(proto) == [operator]
    arrays = rl.randn(6, 2, 4).numpy(), lengths.numpy()
    np.testing.assert_allclose(run(proto, *arrays)[0], run(source, *arrays)[0], atol=1e-6)
