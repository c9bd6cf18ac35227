"""Random numbers, which PyTorch's own kernels draw, so that they are eager's.

Most draws depend only on a shape. Those are all made before the program that uses them, and do not cut it.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode

from rushlight.pytorch import interpreter

aten = torch.ops.aten

# With these, activation checkpointing makes a draw twice. Each has this many arguments before the draw's own.
_REPEATERS = {"run_and_save_rng_state": 1, "run_with_rng_state": 2}

# Eager dropout draws in the order of its input's memory, which ATen's functional `bernoulli` does not.
_LIBRARY = torch.library.Library("rushlight", "FRAGMENT")
_LIBRARY.define("dropout_mask(Tensor like, float p) -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
_LIBRARY.impl(
    "dropout_mask", lambda like, p: torch.empty_like(like).bernoulli_(1 - p), "CompositeExplicitAutograd"
)

# These read only the shape, the strides and the dtype of their first operand.
_FILLS = {
    aten.cauchy,
    aten.exponential,
    aten.geometric,
    aten.log_normal,
    aten.normal_functional,
    aten.rand_like,
    aten.randint_like,
    aten.randn_like,
    aten.random,
    aten.uniform,
    torch.ops.rushlight.dropout_mask,
}


def is_draw(target: Any) -> bool:
    """Return whether an operator is there to draw. Fused attention and recurrences only do with dropout."""
    if torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ()):
        return False
    return not any(argument.name in ("dropout", "dropout_p") for argument in target._schema.arguments)


def draws(node: fx.Node) -> bool:
    return getattr(node.target, "__name__", "") in _REPEATERS or interpreter.is_random(node)


def add_missing_fakes(graph: fx.Graph) -> None:
    """Give each repeated draw the fake result that the partitioner leaves out."""
    for node in graph.nodes:
        if getattr(node.target, "__name__", "") == "run_with_rng_state" and "val" not in node.meta:
            (target, *arguments), keywords = fx.map_arg((node.args[1:], node.kwargs), lambda x: x.meta["val"])
            with torch._guards.detect_fake_mode(arguments) or FakeTensorMode():
                node.meta["val"] = target(*arguments, **keywords)


def filled_operand(node: fx.Node) -> int | None:
    """Return the place among a draw's arguments of a tensor whose values it does not read."""
    place = _REPEATERS.get(getattr(node.target, "__name__", ""), 0)
    target = node.args[place - 1] if place else node.target
    is_fill = target is aten.bernoulli.p or getattr(target, "overloadpacket", None) in _FILLS
    return place if is_fill else None


def native_dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Decompose dropout into the draw that eager code makes, and arithmetic that can be fused."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if p == 1:
        return x * 0, torch.zeros_like(x, dtype=torch.bool)
    mask = torch.ops.rushlight.dropout_mask(torch.empty_like(x, dtype=torch.bool), p)
    return x * mask * (1 / (1 - p)), mask


DECOMPOSITIONS = {aten.native_dropout.default: native_dropout}
