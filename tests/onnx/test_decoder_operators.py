"""The operators of GenAI's decoders beside ONNX Runtime: quantised weights, experts and caches."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from single_nodes import assert_same, compiled, eager, feeds, node_model, peer

import rushlight as rl
from rushlight.core.errors import RushlightError, UnsupportedError
from rushlight.onnx.operators.microsoft import codes


@pytest.fixture(autouse=True)
def _same_draws():
    global generator
    generator = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return generator.standard_normal(shape).astype(dtype)


def octets(*shape):
    return generator.integers(0, 256, shape, np.uint8)


def model_of(operator, inputs, stored=(), outputs=1, **attributes):
    """Return a model that has the `stored` inputs as initializers, and the inputs that it still takes."""
    model = node_model(operator, inputs, opset=1, domain="com.microsoft", outputs=outputs, **attributes)
    weights = {name: x for name, x in feeds(inputs).items() if int(name[1:]) in stored}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    declared = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(declared)
    return model, [None if place in stored else x for place, x in enumerate(inputs)]


def agree(model, inputs, tolerance=1e-4, runners=(eager,)):
    for run in runners:
        assert_same(run(model, inputs), peer(model, inputs), tolerance)


INDICES = np.array([[0, 4, -1], [5, -6, 2]])


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_rows_of_a_packed_table(bits, has_zeros):
    zeros = octets(5, -(-3 * bits // 8)) if has_zeros else None
    inputs = [octets(5, 48 * bits // 8), INDICES, floats(5, 3), zeros]
    model, inputs = model_of("GatherBlockQuantized", inputs, (0, 2, 3), bits=bits, block_size=16)
    agree(model, inputs, runners=(eager, compiled) if bits == 4 and has_zeros else (eager,))


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (-1, 1), (0, 2)])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn])
def test_slices_of_a_narrow_table(dtype, gather_axis, quantize_axis):
    shape, blocks = (5, 20, 6), [5, 20, 6]
    blocks[quantize_axis] = -(-shape[quantize_axis] // 16)
    zeros = (octets(*blocks) % 8).astype(dtype) if "int" in np.dtype(dtype).name else None
    inputs = [(octets(*shape) % 16).astype(dtype), INDICES * 4, floats(*blocks, dtype=np.float16), zeros]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    agree(*model_of("GatherBlockQuantized", inputs, (0, 2, 3), block_size=16, **axes), 0)


def test_one_scale_may_serve_a_table_of_floats():
    inputs = [floats(5, 8, dtype=ml_dtypes.float8_e5m2), INDICES, floats(1, 1)]
    agree(*model_of("GatherBlockQuantized", inputs, (0, 2), block_size=0))


def product(bits, block, *, depth=96, zeros=None, dtype=np.float32, stored=(1, 2, 3, 5)):
    """Each block of the input has the same whole numbers' range, so any correct rounding to int8 is exact."""
    blocks, x = -(-depth // block), generator.integers(-126, 127, (3, depth))
    x[:, ::16] = 127
    points = {None: None, "packed": octets(20, -(-blocks * bits // 8)), "floats": floats(20, blocks) + 8}[
        zeros
    ]
    weights = octets(20, blocks, block * bits // 8), floats(20, blocks, dtype=dtype) / 2**bits
    inputs = [(x / 128).astype(dtype), *weights, points, None, floats(20, dtype=dtype)]
    return model_of(
        "MatMulNBits", inputs, stored, K=depth, N=20, bits=bits, block_size=block, accuracy_level=4
    )


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize(("bits", "block"), [(2, 32), (4, 16), (4, 64), (4, 256), (8, 32), (8, 128)])
def test_products_of_int8_activations(bits, block, zeros):
    agree(*product(bits, block, depth=104, zeros=zeros))


def test_products_with_float_zero_points_or_in_float16():
    agree(*product(4, 32, zeros="floats"))
    agree(*product(4, 32, dtype=np.float16), 5e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_traced_product_of_int8_activations_exports_at_the_default_opset(dtype, tmp_path):
    model, inputs = product(4, 32, dtype=dtype)
    loaded, path = rl.onnx.load(model), tmp_path / "model.onnx"
    rl.onnx.export(lambda x: loaded(x), (rl.from_numpy(inputs[0]),), path, input_names=list(feeds(inputs)))
    assert_same(peer(onnx.load(path), inputs), peer(model, inputs), 5e-3)


@pytest.mark.parametrize("stored", [(1, 2, 3, 5), ()])
def test_a_session_rounds_activations_whether_or_not_the_weights_are_stored(stored, monkeypatch):
    monkeypatch.setattr(codes, "_SLAB_BYTES", 1)
    model, inputs = product(4, 32, zeros="packed", stored=stored)
    session = rl.onnx.InferenceSession(model.SerializeToString(), strict=True)
    assert_same(session.run(None, feeds(inputs)), peer(model, inputs), 1e-4)
    assert_same(eager(model, inputs), peer(model, inputs), 1e-4)
    assert "block_product" in session.explain()


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}


@pytest.mark.parametrize(
    "attributes",
    [
        *({"activation_type": name} for name in ("relu", "gelu", "silu", "identity")),
        {**SWIGLU, "swiglu_limit": 1.5, "normalize_routing_weights": 1},
    ],
)
def test_experts(attributes):
    inner = 24 if "swiglu_fusion" in attributes else 12
    weights = floats(4, inner, 8), floats(4, inner), floats(4, 8, 12), floats(4, 8)
    agree(*model_of("MoE", [floats(2, 3, 8), floats(6, 4), *weights], range(2, 6), k=2, **attributes))


def test_every_layout_of_swiglu_means_the_same():
    """ONNX Runtime has only the interleaved one on the CPU."""
    x, gate, up, down = [floats(5, 8), floats(5, 4)], floats(4, 6, 8), floats(4, 6, 8), floats(4, 8, 6)
    expected = peer(*model_of("MoE", [*x, np.stack([gate, up], 2).reshape(4, 12, 8), None, down], **SWIGLU))
    for fusion, weights in [(0, [gate, None, down, None, up]), (2, [np.hstack([gate, up]), None, down])]:
        model = model_of("MoE", [*x, *weights], **SWIGLU | {"swiglu_fusion": fusion})
        assert_same(eager(*model), expected, 1e-4)


def quantised_experts(bits, block, has_zeros=False, routing=None, width=64, **attributes):
    def layer(rows, depth):
        shape = (4, rows, depth // block) if block else (4, rows)
        zeros = octets(*shape[:-1], -(-shape[-1] * bits // 8)) if has_zeros else None
        return octets(4, rows, depth * bits // 8), floats(*shape) / 2**bits / 4, floats(4, rows), zeros

    first, second = layer(64, width), layer(width, 32)
    inputs = [floats(5, width), floats(5, 4), *first[:3], *second[:3], *[None] * 3, first[3], second[3]]
    attributes |= {"block_size": block} if block else {}
    return model_of(
        "QMoE", [*inputs, None, routing], range(2, 14), k=2, expert_weight_bits=bits, **SWIGLU | attributes
    )


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros", "width"),
    [
        (4, 0, False, 40),
        (8, 0, True, 64),
        (4, 0, True, 64),
        (4, 16, True, 64),
        (2, 32, False, 64),
        (8, 32, False, 64),
    ],
)
def test_quantised_experts(bits, block, has_zeros, width):
    agree(*quantised_experts(bits, block, has_zeros, width=width))


@pytest.mark.parametrize("normalises", [0, 1])
def test_experts_may_have_shares_of_their_own(normalises):
    agree(*quantised_experts(4, 32, routing=np.abs(floats(5, 4)), normalize_routing_weights=normalises))


def attention(length, held, ends, *extra, total=None, cache=floats, width=16, **attributes):
    batch, total = len(ends), np.array(total or max(ends), np.int32)
    new = floats(batch, length, 64), floats(batch, length, 32), floats(batch, length, 32)
    inputs = [
        *new,
        *(cache(batch, 2, held, width) for _ in "kv"),
        np.array(ends, np.int32) - 1,
        total,
        *extra,
    ]
    return model_of("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize(
    ("length", "ends", "resident"), [(4, [4], [4]), (9, [9], [6]), (1, [7, 9, 3], [4, 6, 3]), (5, [17], [5])]
)
def test_a_sliding_cache_drops_old_entries(length, ends, resident):
    extra = floats(20, 8), floats(20, 8), None, floats(len(ends), 1, length, max(ends))
    model = attention(length, 6, ends, *extra, local_window_size=4, sliding_window_cache=1, do_rotary=1)
    (result, *caches), (expected, *wanted) = (compiled if len(ends) > 1 else eager)(*model), peer(*model)
    assert_same([result], [expected], 1e-4)
    for row, count in enumerate(resident):
        assert_same([x[row, :, :count] for x in caches], [x[row, :, :count] for x in wanted], 1e-5)


def test_a_chunk_may_be_padded():
    ends, counts = [7, 3, 5], np.array([4, 1, 0], np.int32)
    model = attention(4, 12, ends, floats(12, 8), floats(12, 8), *[None] * 7, counts, total=12, do_rotary=1)
    (result, *caches), (expected, *wanted) = eager(*model), peer(*model)
    for row, (end, count) in enumerate(zip(ends, counts)):
        assert_same([result[row, :count]], [expected[row, :count]], 1e-4)
        assert_same([x[row, :, :end] for x in caches], [x[row, :, :end] for x in wanted], 1e-5)


@pytest.mark.parametrize(("kind", "shape"), [("PER_TENSOR", (1,)), ("PER_CHANNEL", (1, 2, 1, 16))])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_cache(bits, kind, shape):
    def cache(*sizes):
        return octets(*sizes).view(np.uint8 if bits == 4 else np.int8)

    scales = [generator.uniform(3, 5, shape).astype(np.float32) / 2**bits for _ in "kv"]
    kinds = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    agree(*attention(3, 4, [7], *[None] * 5, *scales, cache=cache, width=2 * bits, **kinds))


def test_queries_and_keys_may_be_normalised_first():
    """ONNX Runtime has this only on a GPU, so it is given what the norms make."""
    weights = floats(16), floats(16)
    model, inputs = attention(3, 4, [7], floats(8, 8), floats(8, 8), *[None] * 5, *weights, do_rotary=1)
    plain = onnx.ModelProto.FromString(model.SerializeToString())
    del plain.graph.node[0].input[9:], plain.graph.input[9:]
    heads = [x.reshape(1, 3, -1, 16) for x in inputs[:2]]
    normal = [x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w for x, w in zip(heads, weights)]
    assert_same(
        eager(model, inputs), peer(plain, [*(x.reshape(1, 3, -1) for x in normal), *inputs[2:9]]), 1e-4
    )


def test_a_cache_that_is_assigned_back_is_written_in_place():
    model, inputs = attention(2, 512, [6])
    module, tensors = rl.onnx.load(model), [rl.tensor(x) for x in inputs]
    keys, values = tensors[3:5]

    @rl.compile
    def step(*new):
        result, present_keys, present_values = module(*new, keys, values, *tensors[5:])
        keys.copy_(present_keys)
        values.copy_(present_values)
        return result

    result, (expected, *presents) = step(*tensors[:3]), peer(model, inputs)
    assert_same([result.numpy()], [expected], 1e-4)
    for cache, present, past in zip((keys, values), presents, inputs[3:5]):
        assert_same([cache.numpy()], [np.concatenate([present[:, :, :6], past[:, :, 6:]], 2)])
    assert sum("-> float32[1, 2, 512, 16]" in line for line in step.explain().splitlines()) == 2


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (
            lambda: attention(1, 3, [2], local_window_size=4, sliding_window_cache=1),
            RushlightError,
            "room for",
        ),
        (lambda: attention(1, 8, [5], total=4), RushlightError, "out of range"),
        (lambda: attention(1, 4, [5], width=8), RushlightError, "cannot take entries"),
        (lambda: attention(1, 4, [5], cache=octets), RushlightError, "needs k_scale"),
        (lambda: attention(2, 8, [5], *[None] * 9, np.array([3], np.int32)), RushlightError, "query_seqlens"),
        (lambda: quantised_experts(4, 32, quant_type="fp4"), UnsupportedError, "fp4"),
        (lambda: quantised_experts(4, 32, use_sparse_mixer=1), UnsupportedError, "use_sparse_mixer"),
        (lambda: quantised_experts(4, 32, fc1_expert_weight_bits=8), RushlightError, "do not fit"),
        (
            lambda: model_of("GatherBlockQuantized", [octets(5, 16), INDICES, floats(5, 3)], block_size=16),
            RushlightError,
            "needs scales of shape",
        ),
    ],
)
def test_a_mistake_is_named(make, error, cause):
    with pytest.raises(error, match=cause):
        eager(*make())
