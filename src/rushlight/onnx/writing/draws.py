"""Random draws. A file has the same distributions, from the runtime's own stream of numbers."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.onnx.writing.movement import Sizes
from rushlight.onnx.writing.rules import PRIMITIVES, composition
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value


@composition("draw")
def _draw(build: Shaper, *parameters: Value, distribution: str, shape: Sizes, dtype: DType) -> Value:
    wide = dtypes.float64 if dtype is dtypes.float64 or not dtype.is_floating_point else dtypes.float32

    def samples(operator: str) -> Value:
        return build(operator, build.full(shape, 0, wide))

    given = [build.cast(parameter, wide) for parameter in parameters]
    match distribution, given:
        case "standard_normal", []:
            return build.cast(samples("RandomNormalLike"), dtype)
        case "normal", [mean, deviation]:
            return build.cast(build("Add", build("Mul", samples("RandomNormalLike"), deviation), mean), dtype)
        case "bernoulli", [threshold]:
            return build.cast(
                build("Less", samples("RandomUniformLike"), build("Mul", threshold, 2**-32)), dtype
            )
        case "exponential", [rate]:
            # Half of the least step keeps a sample from being 0.
            below = build("Sub", -(2.0 ** -dtypes.significand_bits(wide)) / 2, samples("RandomUniformLike"))
            return build.cast(build("Div", build("Neg", PRIMITIVES["log1p"](build, below)), rate), dtype)
        case "integers", [_, span]:
            offsets = build.cast(
                build("Floor", build("Mul", samples("RandomUniformLike"), span)), dtypes.int64
            )
            return build.cast(build("Add", offsets, parameters[0]), dtype)
        case (("unit" | "uniform"), _):
            low, high = given or (build.constant(0, wide), build.constant(1, wide))
            unit = samples("RandomUniformLike")
            values = build.cast(
                build("Add", build("Mul", unit, build("Sub", high, low)), low) if given else unit, dtype
            )
            # Rounding must not reach the open end.
            return build(
                "Where", build("Less", values, build.cast(high, dtype)), values, build.cast(low, dtype)
            )
    return build.refuse(f"ONNX has no operator that draws random {distribution}", dtype)
