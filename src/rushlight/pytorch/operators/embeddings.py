"""Embeddings, alone or reduced in bags."""

from __future__ import annotations

import math

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rushlight import functions
from rushlight.core.errors import ArgumentError
from rushlight.core.sizes import Size
from rushlight.functions import embedding
from rushlight.functions.checks import check
from rushlight.pytorch.operators.gradients import transposed
from rushlight.pytorch.registry import Deferred, operator
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

_SUM, _MEAN, _MAX = range(3)


@operator("aten.embedding.default")
def embed(
    weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    padding = None if padding_idx < 0 else int(padding_idx)
    return embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq)


@operator("aten.embedding_dense_backward.default")
def embedding_backward(
    grad: Tensor, indices: Tensor, rows: Size, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    def forward(weight: Tensor) -> Tensor:
        return embed(weight, indices, padding_idx, scale_grad_by_freq, False)

    return transposed(forward, grad, (rows, grad.shape[-1]))


def _bags(indices: Tensor, offsets: Tensor) -> Tensor:
    """Return the number of each index's bag. Offsets may repeat, and may lie at the end."""
    starts = offsets.new_zeros(indices.shape[0] + 1).index_add(0, offsets, functions.ones_like(offsets))
    return starts[:-1].cumsum(0) - 1


@operator("aten._embedding_bag.default", "aten._embedding_bag_forward_only.default")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    shares: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
    *,
    node: Node,
) -> tuple[Tensor | Deferred, ...]:
    """Return the bags, each index's bag, the bags' sizes, and the row that each maximum came from.

    PyTorch leaves out those of the last three that its backward operator will not need.
    """
    check(offsets[:1] == 0, ArgumentError, "the first offset of an embedding bag must be 0")
    count, bags = offsets.shape[0] - include_last_offset, _bags(indices, offsets)
    # Padding goes to a spare bag at the end.
    owners = functions.where((indices == padding_idx) | (bags >= count), count, bags)
    rows = widen(embed(weight, indices, padding_idx, scale_grad_by_freq, sparse))
    lengths = indices.new_zeros(count + 1).index_add(0, owners, functions.ones_like(indices))
    blank, places = rows.new_zeros((count + 1, rows.shape[1])), owners[:, None].expand(rows.shape)

    def peak_rows() -> Tensor:
        peaks = (blank - math.inf).scatter_reduce(0, places, rows.detach(), "amax")
        last, numbers = indices.shape[0], functions.arange(indices.shape[0], device=rows.device)[:, None]
        matches = functions.where((rows == peaks[owners]) | rows.isnan(), numbers, last)
        firsts = (blank.long() + last).scatter_reduce(0, places, matches, "amin")
        return functions.pad(indices, (0, 1))[firsts[:count]]

    if mode == _MAX:
        result = functions.where(lengths[:count, None] > 0, weight.gather(0, peak_rows().long()), 0)
    else:
        result = blank.index_add(0, owners, rows if shares is None else rows * widen(shares)[:, None])
        result = (result / lengths.clamp(min=1)[:, None] if mode == _MEAN else result)[:count]
    examples = node.meta["val"]

    def shaped(place: int, x: Tensor) -> Tensor:
        return x[:0] if statically_known_true(examples[place].shape[0] == 0) else x

    def bag_sizes(place: int) -> Tensor:
        is_short = statically_known_true(examples[place].shape[0] == examples[0].shape[0])
        return shaped(place, lengths[:count] if is_short else lengths)

    return (
        result.to(weight.dtype),
        lambda: shaped(1, bags.to(indices.dtype)),
        lambda: bag_sizes(2) * (mode != _SUM),
        lambda: peak_rows() if mode == _MAX else bag_sizes(3) * (mode != _SUM),
    )


@operator(
    "aten._embedding_bag_backward.default",
    limit=lambda node, arguments: (
        "with sparse or scaled gradients" if arguments["sparse"] or arguments["scale_grad_by_freq"] else None
    ),
)
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    saved_bags: Tensor,
    lengths: Tensor,
    peak_rows: Tensor,
    rows: Size,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    shares: Tensor | None,
    padding_idx: int,
) -> Tensor:
    wide, lengths = widen(grad), lengths[: grad.shape[0], None]
    if mode == _MAX:
        table = wide.new_zeros((rows, grad.shape[1]))
        return table.scatter_add(0, peak_rows.long(), functions.where(lengths > 0, wide, 0)).to(grad.dtype)
    slopes = _for_each_index(wide / lengths.clamp(min=1) if mode == _MEAN else wide, indices, offsets)
    slopes = slopes if shares is None else slopes * widen(shares)[:, None]
    return embedding_backward(slopes, indices, rows, padding_idx, False).to(grad.dtype)


def _for_each_index(grad: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    return functions.pad(grad, (0, 0, 0, 1))[_bags(indices, offsets)]


@operator("aten._embedding_bag_per_sample_weights_backward.default")
def shares_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    saved_bags: Tensor,
    mode: int,
    padding_idx: int,
) -> Tensor:
    products = (_for_each_index(widen(grad), indices, offsets) * widen(embedding(indices, weight))).sum(1)
    return functions.where(indices == padding_idx, 0, products).to(grad.dtype)
