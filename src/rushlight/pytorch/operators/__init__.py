"""ATen's operators, one file for each family. Importing a family registers its operators."""

from rushlight.pytorch.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    control_flow,
    convolutions,
    creation,
    images,
    indexing,
    losses,
    normalisation,
    pools,
    products,
    random,
    reductions,
    shapes,
    strides,
)
