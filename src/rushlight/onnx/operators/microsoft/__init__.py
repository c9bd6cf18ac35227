"""The operators that ONNX Runtime's optimisers write. They have no specification but its behaviour."""

from rushlight.onnx.operators.microsoft import (  # noqa: F401
    activations,
    attention,
    codebooks,
    experts,
    forerunners,
    gathers,
    grouped_attention,
    hybrids,
    normalisation,
    products,
    quantised,
    rotation,
)
