"""The ONNX operators, one file for each family. Importing a family registers its operators."""

from rushlight.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    casts,
    convolutions,
    generators,
    indexing,
    logic,
    normalisation,
    padding,
    pools,
    products,
    recurrence,
    reductions,
    resizing,
    shapes,
    signals,
)
