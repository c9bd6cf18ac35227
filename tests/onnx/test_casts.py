"""Casts and stored tensors, against tables that are worked out from the formats' definitions."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from single_nodes import assert_same, compiled, eager, node_model

from rushlight.core.errors import InputError, ModelError

# Exponent bits, significand bits, bias, and the codes with no sign bit that are not finite.
FORMATS = {
    "FLOAT8E4M3FN": (4, 3, 7, 1),
    "FLOAT8E4M3FNUZ": (4, 3, 8, 0),
    "FLOAT8E5M2": (5, 2, 15, 4),
    "FLOAT8E5M2FNUZ": (5, 2, 16, 0),
    "FLOAT6E2M3": (2, 3, 1, 0),
    "FLOAT6E3M2": (3, 2, 3, 0),
    "FLOAT4E2M1": (2, 1, 1, 0),
}
REAL_TYPES = [name for name in TensorProto.DataType.keys() if name[:3] not in ("UND", "COM")]  # noqa: SIM118


def numpy_type(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def cast(x, to, opset=28, run=eager, **attributes):
    return run(node_model("Cast", [x], opset=opset, to=getattr(TensorProto, to), **attributes), [x])[0]


def magnitudes(name):
    """The finite values by their codes, and then the next that the format would have."""
    exponent_bits, bits, bias, lost = FORMATS[name]
    exponents, fractions = np.divmod(np.arange(2 ** (exponent_bits + bits) - lost + 1), 2**bits)
    return (fractions / 2**bits + (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - bias)


def every_value(name):
    with np.errstate(invalid="ignore"):
        x = np.arange(2**16, dtype=np.uint16).view(numpy_type(name))
        return x, x.astype(np.float64)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("source", ["FLOAT16", "BFLOAT16", "INT16"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_value_rounds_to_the_nearest_even_code(name, source, saturate):
    x, exact = every_value(source)
    x, exact, table = x[~np.isnan(exact)], exact[~np.isnan(exact)], magnitudes(name)
    middles = (table[1:] + table[:-1]) / 2
    below, above = (np.searchsorted(middles, np.abs(exact), side) for side in ("left", "right"))
    codes = np.where(below % 2 == 0, below, above)
    overflow = table[-2] if saturate or "FLOAT8" not in name else np.inf if name == "FLOAT8E5M2" else np.nan
    expected = np.copysign(np.append(table[:-1], overflow)[codes], exact)
    actual = cast(x, name, saturate=saturate).astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    if "UZ" not in name:
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(exact))


@pytest.mark.parametrize("name", FORMATS)
def test_every_code_widens_exactly(name):
    table = magnitudes(name)[:-1]
    codes = np.arange(len(table), dtype=np.uint8)
    negatives = codes[1:] | 1 << sum(FORMATS[name][:2])
    x = np.concatenate([codes, negatives]).view(numpy_type(name))
    np.testing.assert_array_equal(cast(x, "DOUBLE", run=compiled), [*table, *-table[1:]])


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_every_bfloat16_rounds_to_a_power_of_two(mode, saturate):
    x, exact = (values[: 2**15] for values in every_value("BFLOAT16"))
    powers = 2.0 ** np.arange(-127, 128)
    codes = {
        "up": np.searchsorted(powers, exact),
        "down": np.searchsorted(powers, exact, "right") - 1,
        "nearest": np.searchsorted(powers * 1.5, exact, "right"),
    }[mode]
    defined = ~np.isnan(exact) if saturate else (exact >= powers[0]) & (exact <= powers[-1])
    actual = cast(x, "FLOAT8E8M0", run=compiled, round_mode=mode, saturate=saturate)
    np.testing.assert_array_equal(actual.view(np.uint8), np.where(defined, codes.clip(0, 254), 255))


@pytest.mark.parametrize("run", [eager, compiled])
@pytest.mark.parametrize(
    ("values", "to", "opset", "saturate", "expected"),
    [
        ([464, 465, 1000, np.nan], "FLOAT8E4M3FN", 19, 1, [448, 448, 448, np.nan]),
        ([464, 465, 1000], "FLOAT8E4M3FN", 19, 0, [448, np.nan, np.nan]),
        ([np.inf, 1000], "FLOAT8E4M3FNUZ", 21, 1, [np.nan, 240]),
        ([np.inf, 1000], "FLOAT8E4M3FNUZ", 24, 1, [240, 240]),
    ],
)
def test_saturation_follows_the_opset(run, values, to, opset, saturate, expected):
    actual = cast(np.float32(values), to, opset, run, saturate=saturate)
    np.testing.assert_array_equal(actual.astype(np.float32), expected)


def one(name):
    return np.array(["1"], object) if name == "STRING" else np.ones(1, np.float32).astype(numpy_type(name))


def test_every_pair_of_types_keeps_a_one():
    for source, target in itertools.product(REAL_TYPES, repeat=2):
        assert_same([cast(one(source), target)], [one(target)])


@pytest.mark.parametrize("run", [eager, compiled])
def test_strings(run):
    texts = ["0.1", "-INF", "NaN", "100000000000000000000", "-0"]
    numbers = np.float32([0.1, -np.inf, np.nan, 1e20, -0.0])
    assert cast(numbers, "STRING", run=run).tolist() == texts
    np.testing.assert_array_equal(cast(np.array(texts, object), "FLOAT", run=run), numbers)
    whole = np.array([str(2**63 - 1), "-7", "100.5"], object)
    assert cast(whole, "INT64", run=run).tolist() == [2**63 - 1, -7, 100]
    with pytest.raises(InputError, match="'many' cannot be cast"):
        cast(np.array(["many"], object), "FLOAT", run=run)


@pytest.mark.parametrize("count", [0, 1, 7, 64])
@pytest.mark.parametrize(
    ("name", "bits"), [("INT2", 2), ("UINT4", 4), ("FLOAT4E2M1", 4), ("FLOAT6E3M2", 6), ("FLOAT8E5M2", 8)]
)
def test_narrow_types_are_unpacked(name, bits, count):
    codes = [(5 * place + 3) % 2**bits for place in range(count)]
    stream = sum(code << bits * place for place, code in enumerate(codes))
    raw = stream.to_bytes(-(-count * bits // 8), "little")
    model = node_model("Identity", [], opset=28)
    model.graph.node[0].input.append("stored")
    model.graph.initializer.append(
        onnx.TensorProto(name="stored", data_type=getattr(TensorProto, name), dims=[count], raw_data=raw)
    )
    assert compiled(model, [])[0].view(np.uint8).tolist() == codes
    model.graph.initializer[0].dims[0] += 8
    with pytest.raises(ModelError, match='tensor "stored"'):
        eager(model, [])
