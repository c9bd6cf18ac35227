"""A mixture of experts, which reads the weights of only those that are chosen.

The choices are sorted by expert, so that each expert multiplies all its rows at once. A trace records one
loop over the experts that have any, so a program is the same size for any number of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core import sizes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import Size
from rushlight.functions.checks import checked_indices
from rushlight.functions.control.loops import repeat
from rushlight.functions.creation.factories import positions, zeros
from rushlight.functions.shaping.joining import stack
from rushlight.tensors.dispatch import read_sizes
from rushlight.tensors.tensor import Tensor


def mix_experts(
    x: Tensor, choices: Tensor, shares: Tensor, expert: Callable[[Tensor, Size], Tensor], count: int
) -> Tensor:
    """Return for each row of `x` the sum of its chosen experts' results, each times its share.

    `x` is (..., width). `choices` and `shares` are (..., chosen), and each choice is in `range(count)`.
    `expert(rows, number)` turns a matrix of rows into another of the same shape and dtype. Under a trace
    `number` is a symbolic size, so it should pick views of stacked weights, as `weights[number]` does.
    """
    if x.ndim == 0 or choices.shape != shares.shape or choices.shape[:-1] != x.shape[:-1]:
        raise ShapeError(
            f"each row of {x.shape} needs choices and their shares, got {choices.shape} and {shares.shape}"
        )
    tokens, chosen = sizes.product(x.shape[:-1]), choices.shape[-1]
    rows, flat = x.reshape((tokens, x.shape[-1])), checked_indices(choices, count).reshape((tokens * chosen,))
    order = flat.argsort(stable=True)
    owners, sorted_shares = order // chosen, shares.reshape((tokens * chosen, 1))[order]
    numbers = positions(count, x.device)
    starts, lengths = (flat < numbers[:, None]).sum(1), (flat == numbers[:, None]).sum(1)
    work = stack([numbers, starts, lengths], 1)[(lengths == 0).long().argsort(stable=True)]

    def add_one(step: Tensor, states: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
        number, start, length = read_sizes(work[step])
        own = owners.narrow(0, start, length)
        results = expert(rows[own], number) * sorted_shares.narrow(0, start, length)
        return [states[0].index_add(0, own, results)], []

    (steps,) = read_sizes((lengths > 0).sum())
    (total,), _ = repeat(add_one, [zeros(rows.shape, dtype=x.dtype, device=x.device)], steps, x.device)
    return total.reshape(x.shape)
