"""ONNX Runtime's quantised and hybrid layers, and its second names for operators, beside it."""

import numpy as np
import onnx
import pytest
from single_nodes import assert_same, eager, feeds, node_model, peer

import rushlight as rl

GENERATOR = np.random.default_rng(0)
SCALE = np.array(0.02, np.float32)


def draw(*shape):
    return GENERATOR.standard_normal(shape).astype(np.float32)


def codes(*shape, dtype=np.uint8):
    """Signed codes keep to 7 bits, since ONNX Runtime's sums of larger ones saturate on some processors."""
    return np.asarray(GENERATOR.integers(*((0, 256) if dtype is np.uint8 else (-64, 64)), shape), dtype)


def microsoft(name, inputs, **attributes):
    return node_model(name, inputs, opset=1, domain="com.microsoft", **attributes)


def with_weights(model, inputs, places):
    """Return a strict session in which these inputs are stored, and the feeds of the others."""
    given = feeds(inputs)
    stored = {f"x{place}" for place in places} & given.keys()
    model.graph.initializer.extend(onnx.numpy_helper.from_array(given.pop(x), x) for x in sorted(stored))
    kept = [declared for declared in model.graph.input if declared.name in given]
    del model.graph.input[:]
    model.graph.input.extend(kept)
    return rl.onnx.InferenceSession(model, strict=True), given


def linear_attention(rule, query_heads, key_heads, value_heads, decays):
    parts = [draw(2, 3, heads * 4) / 2 for heads in (query_heads, key_heads, value_heads)]
    gates = [-abs(draw(2, 3, decays)), abs(draw(2, 3, value_heads)) / 3]
    attributes = {"update_rule": rule, "q_num_heads": query_heads, "kv_num_heads": value_heads, "outputs": 2}
    return "LinearAttention", [*parts, draw(2, value_heads, 4, 4), *gates], attributes


def embeddings(has_segments):
    ids, mask = np.int32([[1, 4, 2], [0, 3, 3]]), np.int32([[1, 1, 1], [1, 1, 0]])
    tables = [codes(5, 8), codes(4, 8), codes(2, 8), codes(8), codes(8)]
    inputs = [ids, ids % 2, *tables, mask, *[SCALE] * 5, *(codes() for _ in range(5))]
    inputs = [x if has_segments or place not in (1, 4, 10, 15) else None for place, x in enumerate(inputs)]
    return "QEmbedLayerNormalization", inputs, {"outputs": 2}


CASES = [
    ("CausalConvWithState", [draw(2, 3, 5), draw(3, 1, 4)], {"outputs": 2}),
    ("CausalConvWithState", [draw(2, 3, 5), draw(3, 1, 1)], {"outputs": 2}),
    (
        "CausalConvWithState",
        [draw(2, 3, 1), draw(3, 1, 3), draw(3), draw(2, 3, 4)],
        {"outputs": 2, "dilation": 2, "activation": "silu"},
    ),
    (
        "CausalConvWithState",
        [draw(2, 5, 2, 3), draw(6, 1, 3), draw(6), draw(2, 2, 2, 3)],
        {"outputs": 2, "channels_last": 1},
    ),
    linear_attention("linear", 2, 2, 2, 2),
    linear_attention("gated", 4, 2, 2, 8),
    linear_attention("delta", 2, 2, 2, 2),
    linear_attention("gated_delta", 2, 2, 4, 4),
    ("LinearAttentionGate", [draw(2, 3, 4), draw(4), draw(4), draw(2, 3, 4)], {"outputs": 2}),
    ("GatedRMSNorm", [draw(2, 3, 8), draw(4), draw(2, 3, 8)], {}),
    ("GatedRMSNorm", [draw(3, 4), draw(4), draw(3, 4)], {"activation": "sigmoid", "epsilon": 0.1}),
    ("GatedAdd", [draw(3, 4), draw(3, 4), draw(3, 1)], {}),
    ("ScaledSiLU", [draw(3, 4)], {"alpha": 2.0}),
    ("ScaledSiLU", [draw(3, 4), SCALE], {}),
    *(
        (
            "MRotaryEmbedding",
            [draw(2, 3, 32), GENERATOR.integers(0, 9, (3, 2, 3)), draw(9, 6), draw(9, 6)],
            {"mrope_section": [3, 2, 1], "num_heads": 2, "rotary_embedding_dim": 12, **more},
        )
        for more in ({}, {"mrope_layout": 1, "interleaved": 1, "scale": 2.0})
    ),
    embeddings(True),
    embeddings(False),
    ("NhwcMaxPool", [codes(2, 5, 6, 3)], {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 0, 1]}),
    ("MatMulInteger16", [codes(2, 3, dtype=np.int16) * 300, codes(3, 4, dtype=np.int16) * 300], {}),
    ("TransposeMatMul", [draw(3, 2), draw(3, 4)], {"transA": 1, "alpha": 2.0}),
    ("CDist", [draw(3, 4), draw(5, 4)], {"metric": "euclidean"}),
    ("ExpandDims", [draw(3, 4), np.array(-1, np.int32)], {}),
    ("Range", [np.array(2), np.array(6)], {}),
    ("GatherND", [draw(3, 4), np.int32([[2, 1]])], {}),
    ("Trilu", [draw(3, 4), np.array(1)], {"upper": 0}),
    ("GridSample", [draw(1, 2, 3, 4), draw(1, 2, 2, 2)], {"mode": "bilinear"}),
    ("FusedConv", [draw(1, 2, 4, 4), draw(3, 2, 2, 2)], {"activation": "HardSwish"}),
    (
        "FusedGemm",
        [draw(2, 3), draw(3, 4)],
        {"activation": "ScaledTanh", "activation_alpha": 2.0, "activation_beta": 0.5},
    ),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_a_node_gives_what_onnx_runtime_does(name, inputs, attributes):
    model = microsoft(name, inputs, **attributes)
    assert_same(eager(model, inputs), peer(model, inputs), 1e-4)


def test_a_quantised_mean_is_that_of_the_real_numbers():
    inputs = [
        np.uint8([[10, 20, 60], [4, 4, 1]]),
        SCALE,
        np.array(4, np.uint8),
        SCALE / 2,
        np.array(9, np.uint8),
    ]
    model = microsoft("QLinearReduceMean", [np.asarray(x) for x in inputs], axes=[1], keepdims=0)
    assert eager(model, inputs)[0].tolist() == [61, 7]


@pytest.mark.parametrize("by_column", [False, True])
def test_a_quantised_lstm_rounds_what_it_multiplies(by_column):
    dtype, shape = (np.int8, (2, 32)) if by_column else (np.uint8, (2,))
    zeros = np.zeros(shape, dtype) if by_column else np.uint8([120, 131])
    weights = [codes(2, 6, 32, dtype=dtype), codes(2, 8, 32, dtype=dtype), draw(2, 64)]
    x, codings = draw(7, 1, 6), [abs(draw(*shape)) / 200, zeros, abs(draw(*shape)) / 200, zeros]
    x[5:] = 1e6  # These steps are not taken.
    inputs = [x, *weights, np.int32([5]), draw(2, 1, 8), draw(2, 1, 8), draw(2, 24), *codings]
    model = microsoft("DynamicQuantizeLSTM", inputs, outputs=3, direction="bidirectional", hidden_size=8)
    expected = peer(model, inputs)
    session, given = with_weights(model, inputs, (1, 2, 3, *range(7, 12)))
    assert_same(session.run(None, given), expected, 1e-4)


def test_quantised_attention_with_a_mask_and_a_past():
    projections = [codes(2, 3, 8), codes(8, 24, dtype=np.int8), draw(24), SCALE, abs(draw(24)) / 200]
    inputs = [*projections, np.int32([5, 4]), codes(), np.zeros(24, np.int8), draw(2, 2, 2, 2, 4)]
    model = microsoft("QAttention", inputs, outputs=2, num_heads=2, unidirectional=1)
    expected = peer(model, inputs)
    session, given = with_weights(model, inputs, (1, 2, 4, 7))
    assert_same(session.run(None, given), expected, 1e-4)


@pytest.mark.parametrize(
    ("kind", "rows", "depth", "block"), [(0, 1, 512, 256), (1, 5, 496, 64), (1, 2, 21, 16)]
)
def test_codebook_weights_stay_narrow_if_their_rows_are_whole_runs(kind, rows, depth, block):
    columns = 63
    count = columns * depth
    inputs = [draw(rows, depth), codes(-(-count // 2)), abs(draw(-(-count // block)))]
    model = microsoft("MatMulBnb4", inputs, K=depth, N=columns, block_size=block, quant_type=kind)
    expected = peer(model, inputs)
    assert_same(eager(model, inputs), expected, 1e-4)
    session, given = with_weights(model, inputs, (1, 2))
    assert_same(session.run(None, given), expected, 1e-4)
    if depth % 16 == 0:
        kibibytes = float(session.explain().partition("weights: ")[2].partition(" KiB")[0])
        assert kibibytes * 1024 < 1.2 * count
