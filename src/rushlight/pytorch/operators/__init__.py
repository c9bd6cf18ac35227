"""ATen's operators, one file for each family. Importing a family registers its operators."""

from rushlight.pytorch.operators import (  # noqa: F401
    activations,
    antialiasing,
    arithmetic,
    attention,
    control_flow,
    convolutions,
    creation,
    embeddings,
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
