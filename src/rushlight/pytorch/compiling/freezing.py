"""A program's weights: the constants of its trace, and with `freeze` the model's parameters and buffers."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo.source import is_from_unspecialized_param_buffer_source
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from rushlight.core.dtypes import Array
from rushlight.pytorch.compiling.layouts import Placement, stored_array
from rushlight.runtime.executable import Executable, Prepared
from rushlight.runtime.memory import address_of
from rushlight.runtime.packed_weights import PackedWeight, WeightStore, names_by_content

# One for all graphs, since Dynamo makes several of one model: for a prompt and for a step, say.
_store = WeightStore()
# PyTorch does not count a batch norm's writes to its statistics, so vectors up to this size are compared.
_MOST_COMPARED_BYTES = 1 << 16


def model_places(module: fx.GraphModule, examples: Sequence[Any]) -> set[int]:
    """Return the places of the parameters and buffers among the inputs of one of Dynamo's graphs.

    PyTorch counts no writes to a tensor that was made in inference mode, so such a buffer stays an input.
    """

    def is_frozen(node: fx.Node, example: Any) -> bool:
        source = getattr(node, "_dynamo_source", None)
        is_buffer = source is not None and is_from_unspecialized_param_buffer_source(source)
        return isinstance(example, torch.nn.Parameter) or (
            is_buffer and isinstance(example, torch.Tensor) and not example.is_inference()
        )

    inputs = zip(module.graph.find_nodes(op="placeholder"), examples)
    return {place for place, pair in enumerate(inputs) if is_frozen(*pair)}


def inputs_at(module: fx.GraphModule, places: Collection[int]) -> list[fx.Node]:
    """Return the inputs of an ATen graph that stand for those of Dynamo's, and have one shape."""
    return [
        node
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(origin := node.meta.get("desc"), PlainAOTInput)
        and origin.idx in places
        and all(type(size) is int for size in (*node.meta["val"].shape, *node.meta["val"].stride()))
    ]


def _write_counts(tensors: Sequence[torch.Tensor]) -> list[int]:
    try:
        return list(map(operator.attrgetter("_version"), tensors))
    except RuntimeError:  # A parameter that was made in inference mode has none.
        return [tensor._version for tensor in tensors if not tensor.is_inference()]


def _may_be_statistics(tensor: torch.Tensor) -> bool:
    is_buffer = not isinstance(tensor, torch.nn.Parameter)
    return is_buffer and tensor.ndim == 1 and tensor.nbytes <= _MOST_COMPARED_BYTES


@functools.cache
def _watched_weights() -> weakref.WeakSet[PreparedWeights]:
    """Return the weights that hear of each step of a fused optimiser, whose writes PyTorch does not count."""
    watched = weakref.WeakSet[PreparedWeights]()

    def forget(optimiser: Optimizer) -> None:
        stepped = {id(x) for group in optimiser.param_groups for x in group["params"]}
        for weights in list(watched):
            weights.forget(stepped)

    untraced = torch.compiler.disable(forget)

    def after_step(optimiser: Optimizer, *_: Any) -> None:
        # Any other step may be compiled, and its graph must not be broken.
        if any(group.get("fused") for group in optimiser.param_groups):
            untraced(optimiser)

    register_optimizer_step_post_hook(after_step)
    return watched


class _Model(NamedTuple):
    #: The tensors' addresses and counts of writes, when they were packed.
    stamp: list[int]
    #: The memory of the buffers that may be a batch norm's, and its bytes then.
    statistics: list[Any]
    contents: bytes
    prepared: Prepared
    #: The packed weights, their sources, and what drops this when a tensor goes.
    held: tuple[list[PackedWeight], list[Array], list[weakref.ref[Any]]]


class PreparedWeights:
    """Dynamo gives one graph to all modules of one structure, so this prepares each module's apart."""

    def __init__(self, executable: Executable, sources: Sequence[int | Array]) -> None:
        """A source is the place of a frozen input, or an array."""
        self._executable, self._sources = executable, sources
        self._places = [source for source in sources if isinstance(source, int)]
        self._models: dict[tuple[int, ...], _Model] = {}
        if self._places:
            _watched_weights().add(self)

    def forget(self, identities: set[int]) -> None:
        """Drop what was prepared from any of the tensors with these `id`s."""
        for key in list(self._models):
            if not identities.isdisjoint(key):
                self._models.pop(key, None)

    def current(self, tensors: Sequence[torch.Tensor], placements: Sequence[Placement]) -> Prepared:
        """Return the weights for these inputs, packed again after any write that we can see."""
        frozen = [tensors[place] for place in self._places]
        key = tuple(map(id, frozen))
        stamp = [*map(torch.Tensor.data_ptr, frozen), *_write_counts(frozen)]
        model = self._models.get(key)
        if model is None or model.stamp != stamp or b"".join(model.statistics) != model.contents:
            models = self._models
            arrays = [
                stored_array(tensors[x], placements[x]) if isinstance(x, int) else x for x in self._sources
            ]
            # A weight that needs no packing stays where it lies, so its name has its address too.
            names = [f"{name} {address_of(x)}" for name, x in zip(names_by_content(arrays), arrays)]
            packed = _store.pack(self._executable.program, arrays, names)
            watchers = [weakref.ref(tensor, lambda _: models.pop(key, None)) for tensor in frozen]
            prepared = self._executable.prepare([weight.array for weight in packed])
            statistics: list[Any] = [
                array.view("u1").data
                for x, array in zip(self._sources, arrays)
                if isinstance(x, int) and _may_be_statistics(tensors[x])
            ]
            held = packed, arrays, watchers
            model = models[key] = _Model(stamp, statistics, b"".join(statistics), prepared, held)
        return model.prepared
