"""The com.microsoft operators beside ONNX Runtime, which defines them: eagerly, and compiled once."""

import numpy as np
import onnx
import onnxruntime
import pytest

import rushlight as rl
from rushlight.core.errors import RushlightError, UnsupportedError

DEFAULT_DOMAIN = {"SimplifiedLayerNormalization", "LayerNormalization"}
# The first call, with every size 1, must specialise nothing.
SIZES = [
    {"b": 1, "n": 1, "p": 1},
    {"b": 3, "n": 5, "p": 0},
    {"b": 2, "n": 1, "p": 7},
    {"b": 1, "n": 3, "p": 4},
]


def floats(*shape):
    """An input: its shape, in which a string is an expression over the sizes, and how to fill it."""
    return shape, lambda generator, shape, sizes: generator.standard_normal(shape, np.float32)


def integers(*shape, low=0, high, dtype=np.int32):
    def fill(generator, shape, sizes):
        return np.asarray(generator.integers(resolved(low, sizes), resolved(high, sizes), shape), dtype)

    return shape, fill


def codes(*shape):
    return integers(*shape, high=256, dtype=np.uint8)


def exactly(value, *shape, dtype=np.int32):
    return shape, lambda generator, shape, sizes: np.full(shape, resolved(value, sizes), dtype)


def resolved(size, sizes):
    return eval(size, {}, sizes) if isinstance(size, str) else size


def case(operator, *inputs, outputs="y", **attributes):
    return operator, inputs, outputs.split(","), attributes


def grouped(*extra, past="p", new="n", packed=False, last=exactly("n+p-1", "b"), **attributes):  # noqa: B008
    parts = [floats("b", "n", 64), *[floats("b", new, 32)] * 2]
    parts = [floats("b", "n", 128), None, None] if packed else parts
    inputs = *parts, *[floats("b", 2, past, 16)] * 2, last, exactly("n+p"), *extra
    return case("GroupQueryAttention", *inputs, outputs="y,k,v", num_heads=4, kv_num_heads=2, **attributes)


def n_bits(bits, *extra, K=40):
    weights = integers(6, -(-K // 16), 2 * bits, high=256, dtype=np.uint8)
    scales = floats(6, -(-K // 16))
    return case(
        "MatMulNBits", floats("b", "n", K), weights, scales, *extra, K=K, N=6, bits=bits, block_size=16
    )


X, ROW, TABLE = floats("b", "n", 16), floats(16), floats(12, 16)
PROJECTED = X, floats(16, 48), floats(48)
IDS, ANGLES = integers("b", "n", high=12), [floats(12, 8)] * 2
PLACES = integers("b", "n", high=12, dtype=np.int64)
OTHER, PAST = floats("b", "p+1", 16), floats("b", 2, "p", 8)
CASES = {
    "gelu": case("Gelu", X),
    "bias gelu": case("BiasGelu", X, ROW),
    "fast gelu": case("FastGelu", X, ROW),
    "quick gelu": case("QuickGelu", X),
    "early layer norm": case("LayerNormalization", X, ROW, ROW),
    "simplified norm": case("SimplifiedLayerNormalization", X, ROW, outputs="y,inverse"),
    "skip norm": case("SkipLayerNormalization", X, X, ROW, ROW, ROW, outputs="y,,,sum"),
    "skip norm, shared skip": case("SkipLayerNormalization", X, floats("n", 16), ROW, epsilon=0.5),
    "skip simplified norm": case("SkipSimplifiedLayerNormalization", X, X, ROW, ROW, outputs="y,,,sum"),
    "embeddings": case(
        "EmbedLayerNormalization",
        IDS,
        IDS,
        *[TABLE] * 3,
        ROW,
        ROW,
        integers("b", "n", high=2),
        outputs="y,c,s",
    ),
    "embeddings without segments": case(
        "EmbedLayerNormalization", IDS, None, TABLE, TABLE, None, ROW, ROW, None, IDS, outputs="y,counts"
    ),
    "rotation": case("RotaryEmbedding", floats("b", "n", 32), PLACES, *ANGLES),
    "rotation from an offset": case(
        "RotaryEmbedding", floats("b", 2, "n", 16), exactly("p", 1, dtype=np.int64), *ANGLES, interleaved=1
    ),
    "partial rotation": case(
        "RotaryEmbedding", floats("b", "n", 48), PLACES, *ANGLES, num_heads=2, rotary_embedding_dim=16
    ),
    "attention, lengths": case("Attention", *PROJECTED, integers("b", low=1, high="n+1"), num_heads=2),
    "attention, ends and starts": case("Attention", *PROJECTED, integers("2*b", high="n+1"), num_heads=2),
    "attention, narrow values": case(
        "Attention",
        *(X, floats(16, 40), floats(40), integers("b", "n", "n", high=2), None, floats(1, 2, "n", "n")),
        num_heads=2,
        qkv_hidden_sizes=[16, 16, 8],
        mask_filter_value=-2.0,
        scale=0.1,
    ),
    "attention, cache": case(
        "Attention",
        *(*PROJECTED, integers("b", "n+p", high=2), floats(2, "b", 2, "p", 8)),
        outputs="y,present",
        num_heads=2,
        unidirectional=1,
        mask_filter_value=-100.0,
    ),
    "cross attention": case(
        "MultiHeadAttention",
        X,
        OTHER,
        OTHER,
        floats(48),
        integers("b", "p+1", high=2),
        num_heads=2,
        mask_filter_value=-100.0,
    ),
    "cross attention, cached": case(
        "MultiHeadAttention", X, *[floats("b", 2, "p+1", 8)] * 2, floats(48), num_heads=2
    ),
    "self attention, cache": case(
        "MultiHeadAttention",
        *(X, X, X, floats(48), None, floats("b", 1, "n", "n+p"), PAST, PAST),
        outputs="y,k,v",
        num_heads=2,
        unidirectional=1,
    ),
    "groups": grouped(),
    "groups, packed and rotated": grouped(*ANGLES, packed=True, do_rotary=1, rotary_interleaved=1),
    "groups, ragged in a long cache": grouped(
        *ANGLES, past=12, last=integers("b", low="n-1", high="n+p"), do_rotary=1
    ),
    "groups, window and cap": grouped(
        None, None, None, floats("b", 1, "n", "n+p"), local_window_size=2, softcap=1.5, scale=0.5
    ),
    "groups, borrowed cache": grouped(past="n+p", new=0),
    "groups, borrowed cache, ragged and rotated": grouped(
        *ANGLES, past=12, new=0, last=integers("b", low="n-1", high="n+p"), do_rotary=1, local_window_size=3
    ),
    "groups, given places": grouped(*ANGLES, integers("b", "n", high=8, dtype=np.int64), do_rotary=1),
    "groups, padded prompt": grouped(last=integers("b", low="n-1 if p else 0", high="n+p")),
    "groups, both ways": grouped(causal=0, last=integers("b", low="n-1 if p else 0", high="n+p")),
    "groups, a negative cap is none": grouped(softcap=-1.0),
    "groups, sinks": grouped(None, None, None, None, floats(4)),
    "groups, smooth": grouped(smooth_softmax=1),
    "matmul": case("FusedMatMul", floats("b", 4, "n"), floats(3, 4), alpha=0.5, transA=1, transB=1),
    "matmul, rows first": case(
        "FusedMatMul", floats("n", "b", 2, 4), floats(3, "b", 2, 4), transBatchA=1, transBatchB=1, transB=1
    ),
    "gemm": case(
        "FusedGemm", floats("n", 12), TABLE, ROW, activation="LeakyRelu", activation_alpha=0.2, beta=2.0
    ),
    "conv": case(
        "FusedConv",
        *(floats("b", 2, "n", 4), floats(3, 2, 3, 3), floats(3), floats("b", 3, "n", 4)),
        pads=[1] * 4,
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    "codes": case(
        "MatMulIntegerToFloat",
        codes("b", "n", 16),
        codes(16, 6),
        floats(1),
        floats(6),
        codes(1),
        codes(6),
        floats(6),
    ),
    "dynamic codes": case("DynamicQuantizeMatMul", X, codes(16, 6), floats(1), codes(1), floats(6)),
    "2 bits": n_bits(2),
    "4 bits": n_bits(4, integers(6, 2, high=256, dtype=np.uint8), None, floats(6)),
    "4 bits, float zeros, reordered": n_bits(4, floats(6, 2), integers(32, high=2), K=32),
    "8 bits": n_bits(8, integers(6, 3, high=256, dtype=np.uint8)),
}


def feeds(inputs, sizes):
    generator = np.random.default_rng(list(sizes.values()))
    return {
        f"x{place}": each[1](generator, [resolved(size, sizes) for size in each[0]], sizes)
        for place, each in enumerate(inputs)
        if each
    }


def model_of(operator, inputs, outputs, attributes):
    helper, examples = onnx.helper, feeds(inputs, SIZES[0])
    names = [f"x{place}" if each else "" for place, each in enumerate(inputs)]
    domain = "" if operator in DEFAULT_DOMAIN else "com.microsoft"
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(examples[name].dtype), each[0])
        for name, each in zip(names, inputs)
        if each
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    node = helper.make_node(operator, names, outputs, domain=domain, **attributes)
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], operator, declared, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name):
    model = model_of(*CASES[name])
    peer, session = onnxruntime.InferenceSession(model), rl.onnx.InferenceSession(model, strict=True)
    module = rl.onnx.load(model)
    for sizes in SIZES:
        arrays = feeds(CASES[name][1], sizes)
        eager = module(**arrays)
        eager = [result.numpy() for result in (eager if isinstance(eager, tuple) else [eager])]
        for results in (eager, session.run(None, arrays)):
            for result, expected in zip(results, peer.run(None, arrays), strict=True):
                np.testing.assert_allclose(result, expected, 1e-4, 1e-4, err_msg=str(sizes), strict=True)
    assert session.stats.compilations == 1


def test_packed_projections_mean_what_separate_ones_do():
    """ONNX Runtime has the packed forms only on a GPU."""
    packed = np.random.default_rng(0).standard_normal((2, 3, 2, 3, 8), np.float32)
    parts = {f"x{part}": packed[:, :, :, part].reshape(2, 3, 16) for part in range(3)}
    separate = model_of(*case("MultiHeadAttention", X, X, X, num_heads=2))
    (expected,) = onnxruntime.InferenceSession(separate).run(None, parts)
    for inputs, arrays in [
        ([floats(2, 3, 2, 3, 8)], [packed]),
        ([X, floats(2, 3, 2, 2, 8)], [parts["x0"], packed[:, :, :, 1:]]),
    ]:
        module = rl.onnx.load(model_of(*case("MultiHeadAttention", *inputs, num_heads=2)))
        np.testing.assert_allclose(module(*arrays).numpy(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (grouped(last=exactly("n+p", "b")), RushlightError, "out of range"),
        (grouped(new="n+1"), RushlightError, "must be as long as"),
        (grouped(past=2, new=0), RushlightError, "out of range"),
        (grouped(causal=0, local_window_size=2), RushlightError, "needs causal"),
        (grouped(do_rotary=1), RushlightError, "needs cos_cache"),
        (case("Attention", *PROJECTED, num_heads=5), RushlightError, "multiple of 5 heads"),
        (case("Attention", *PROJECTED, num_heads=2, do_rotary=1), UnsupportedError, "do_rotary"),
        (case("BiasGelu", X, floats(1)), RushlightError, "does not fit"),
        (n_bits(3), RushlightError, "bits must be"),
    ],
)
def test_a_mistake_is_named(mistake, error, cause):
    with pytest.raises(error, match=cause):
        rl.onnx.InferenceSession(model_of(*mistake)).run(None, feeds(mistake[1], SIZES[3]))
