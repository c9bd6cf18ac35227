"""Views: how a tensor follows from the one whose memory it shares.

A view remembers its base and its steps, the view primitives that lead to it. `replay` takes those steps from
any tensor, and `embed` is its inverse: a whole with one view of it replaced. Writing through a view is, for
autograd and for tracing alike, `base = embed(base, steps, value)`, after which every other view of that base
is replayed when it is next used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rushlight import primitives
from rushlight.core import sizes
from rushlight.core.dtypes import Array
from rushlight.core.expressions import map_sizes
from rushlight.core.sizes import SymbolicSize
from rushlight.eager.state import recording, state
from rushlight.eager.tensor import Tensor, wrap
from rushlight.primitives import Primitive, adjoints

Step: TypeAlias = tuple[Primitive, dict[str, Any]]


def attach(view: Tensor, parent: Tensor, primitive: Primitive, attributes: dict[str, Any]) -> None:
    """Make `view` share the memory of `parent`, one step further on."""
    version = view._version = parent._version
    view._base = parent if parent._base is None else parent._base
    view._steps = parent._steps, primitive, attributes
    view._seen = version.updates


def base_of(tensor: Tensor) -> Tensor:
    """The tensor whose history a write to this one changes."""
    # A base can become a view, by `take_view`. Setting `data` gives it other memory, and leaves its views.
    while tensor._base is not None and tensor._base._version is tensor._version:
        tensor = tensor._base
    return tensor


def take_view(tensor: Tensor, function: Callable[[Tensor], Tensor]) -> None:
    """Turn a tensor into a view of its former self, which its earlier views then follow."""
    former = object.__new__(Tensor)
    vars(former).update(vars(current(tensor)))
    with recording(True):
        view = function(former)
    if view is not former:
        tensor._data, tensor._base, tensor._steps = view._data, view._base, view._steps
        if view._requires_grad:
            tensor._set_history(view._node)


def steps_of(view: Tensor, since: Tensor | None = None) -> list[Step]:
    """The steps to a view from its base `since`, or from the whole of its memory."""
    steps = []
    link, first = view._steps, None if since is None else since._steps
    while link is not first:
        link, primitive, attributes = link
        steps.append((primitive, attributes))
    return steps[::-1]


def replay(whole: Tensor, steps: Sequence[Step]) -> Tensor:
    for primitive, attributes in steps:
        whole = primitive(whole, **attributes)
    return whole


def embed(whole: Tensor, steps: Sequence[Step], part: Tensor) -> Tensor:
    """A value like `whole`, but whose view by these steps is `part`."""
    for place, (primitive, attributes) in enumerate(steps):
        if primitive is primitives.reinterpret:
            before = replay(whole, steps[:place])
            changed = embed(primitive(before, **attributes), steps[place + 1 :], part)
            return embed(whole, steps[:place], primitive(changed, dtype=before.dtype))
    if any(
        primitive in (primitives.expand, primitives.windows, primitives.diagonal) for primitive, _ in steps
    ):
        # These steps have no inverse, so find where each element lies.
        flat = adjoints.reshaped(whole, whole.numel())
        places = replay(adjoints.reshaped(whole._positions(whole.numel()), *whole.shape), steps)
        flat = primitives.scatter(flat, part, places, axis=0, wrap=False, combine=None)
        return adjoints.reshaped(flat, *whole.shape)
    parents = [whole]
    for step in steps[:-1]:
        parents.append(replay(parents[-1], [step]))
    for parent, (primitive, attributes) in reversed(list(zip(parents, steps))):
        if primitive is primitives.reshape:
            part = adjoints.reshaped(part, *parent.shape)
        elif primitive is primitives.permute:
            part = adjoints.unpermuted(part, attributes["axes"])
        else:
            where = parent.shape, attributes["starts"], attributes["steps"]
            inside = adjoints.unsliced(adjoints.filled(part == part, part.shape, 1), *where)
            part = primitives.where(inside, adjoints.unsliced(part, *where), parent)
    return part


def current(tensor: Tensor) -> Tensor:
    """The tensor past all writes to its base, or its stand-in if it is from outside the trace."""
    if state.trace is not None:
        tensor = state.trace.stand_in(tensor)
    if tensor._seen != tensor._version.updates:
        refresh(tensor)
    return tensor


def refresh(tensor: Tensor) -> None:
    """Catch up with the recorded and traced writes to the tensor's memory."""
    version, base = tensor._version, base_of(tensor)
    seen, tensor._seen = tensor._seen, version.updates
    if base is not tensor and base._rewritten > seen:
        with recording(True):
            fresh = replay(base, steps_of(tensor, since=base))
        if fresh._requires_grad:
            tensor._set_history(fresh._node)
    if version.value is not None:
        whole = wrap(version.value, tensor._device, version.value.node.dtype)
        tensor._data = replay(whole, steps_of(tensor))._data


def detached(tensor: Tensor) -> Tensor:
    """A tensor over the same memory, with no history."""
    tensor = current(tensor)
    result = wrap(tensor._data, tensor._device, tensor.dtype)
    result._version, result._seen = tensor._version, tensor._seen
    if state.trace is not None:
        result._steps = tensor._steps
    return result


def become_base(tensor: Tensor) -> None:
    """Cut a view's history off from its base's. They still share memory."""
    tensor._base = None
    if tensor._version.value is None:
        tensor._steps = None


def layout_of(tensor: Tensor) -> Array:
    """An array with the tensor's strides. A traced one's is at the sizes at hand, and must not be read."""
    tensor = current(tensor)
    if tensor._version.value is None:
        return tensor._data
    shape = tuple(map(sizes.hint_of, tensor._version.value.shape))
    itemsize = tensor._version.value.node.dtype.itemsize
    strides = [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]
    array = np.lib.stride_tricks.as_strided(np.empty(1, f"V{itemsize}"), shape, strides)
    for primitive, attributes in steps_of(tensor):
        array = primitive.reference(array, **map_sizes(attributes, sizes.hint_of, SymbolicSize))
    return array


def can_reshape(tensor: Tensor, shape: Sequence[sizes.Size]) -> bool:
    """Whether the tensor's strides allow a view of this shape."""
    try:
        np.reshape(layout_of(tensor), tuple(map(sizes.hint_of, shape)), copy=False)
    except ValueError:
        return False
    return True
