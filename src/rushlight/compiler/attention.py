"""What the passes need to know of attention's two primitives."""

from __future__ import annotations

from rushlight import primitives
from rushlight.core.expressions import Index
from rushlight.core.graph import Node

ATTENTION = (primitives.attention, primitives.attention_gradient)

# The kernels copy one head's keys and values, which pays only while they are narrow.
_MOST_FEATURES = 512


def fits_kernel(node: Node) -> bool:
    _, key, value, *_ = node.operands
    are_narrow = all(isinstance(x.shape[-1], int) and 0 < x.shape[-1] <= _MOST_FEATURES for x in (key, value))
    # With one key there is no row to reduce.
    return are_narrow and key.shape[-2] not in (0, 1)


def extras_of(node: Node) -> tuple[Node, ...]:
    """Return the operands that go with the scores: the formula's, and then any dropout's factors."""
    return node.operands[3:] if node.primitive is primitives.attention else node.operands[3:-1]


def formula_operands(node: Node) -> tuple[Node, ...]:
    """Return the operands that the formula reads beside the scores."""
    return extras_of(node)[:-1] if node.attributes.get("has_dropout") else extras_of(node)


def shape_of_scores(node: Node) -> tuple[Index, ...]:
    query, key, *_ = node.operands
    return (
        *node.shape[: -2 if node.primitive is primitives.attention else -1],
        query.shape[-2],
        key.shape[-2],
    )
