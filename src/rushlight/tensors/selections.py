"""Indexing with a 0-d tensor, which gives a view.

A view needs the index's value, and reading that would end a stage of the program. So a trace records a
gather, and turns it into a view only when the difference could show: at a write, or if it is kept.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight.tensors import views
from rushlight.tensors.scopes import AbandonRegion
from rushlight.tensors.state import recording
from rushlight.tensors.tensor import Tensor, Traced
from rushlight.tensors.versions import Version

if TYPE_CHECKING:
    from rushlight.tensors.tracing import Trace


class _Selection(NamedTuple):
    #: The memory of the gather, and that of the tensor that it read.
    version: Version
    source: Version
    take_view: Callable[[], Tensor]
    #: The tensors over the gather's memory come after this many of the trace's.
    first: int


class Selections:
    def __init__(self) -> None:
        self._selections: list[_Selection] = []
        self._versions: set[Version] = set()
        #: In a region, the memories of the gathers from before it. Their views could not outlast it.
        self._outer: set[Version] = set()

    def for_region(self) -> Selections:
        copy = Selections()
        copy._selections, copy._versions = list(self._selections), set(self._versions)
        copy._outer = {selection.version for selection in self._selections}
        return copy

    def __bool__(self) -> bool:
        return bool(self._selections)

    def add(self, result: Tensor, source: Tensor, take_view: Callable[[], Tensor], first: int) -> None:
        self._selections.append(_Selection(result._version, source._version, take_view, first))
        self._versions.update([result._version, source._version])

    def make_views(self, trace: Trace, written: Version | None = None) -> None:
        """Turn into views the gathers that are still in use, or only those that a write concerns."""
        if not self._selections or (written is not None and written not in self._versions):
            return
        concerned = {written}
        for selection in reversed(self._selections):
            if selection.version in concerned:
                concerned.add(selection.source)
        for selection in self._selections:
            if selection.source in concerned:
                concerned.add(selection.version)
        chosen = [each for each in self._selections if written is None or each.version in concerned]
        self._selections = [each for each in self._selections if written and each.version not in concerned]
        self._versions = {version for each in self._selections for version in (each.version, each.source)}
        references: dict[Version, list[Any]] = {each.version: [] for each in chosen}
        for reference in trace.tensors[chosen[0].first :] if chosen else ():
            references.get(getattr(reference(), "_version", None), []).append(reference)  # type: ignore[arg-type]
        # Each holds its source, so the newest go first. Taking a view may end the graph, so that comes last.
        del selection
        in_use = []
        while chosen:
            if tensors := [
                x for reference in references[chosen[-1].version] if (x := reference()) is not None
            ]:
                if chosen[-1].version in self._outer:
                    raise AbandonRegion
                in_use.append((tensors, chosen[-1].take_view))
            chosen.pop()
        for tensors, take_view in reversed(in_use):
            _rebase(trace, tensors, take_view())


def _rebase(trace: Trace, tensors: list[Tensor], view: Tensor) -> None:
    """Move the tensors over a gather's memory to the same places in the view. They keep their histories."""
    moved: dict[int, tuple[Any, Tensor]] = {id(None): (None, view)}

    def follow(link: Any) -> Tensor:
        if id(link) not in moved:
            moved[id(link)] = link, views.replay(follow(link[0]), [link[1:]])
        return moved[id(link)][1]

    with recording(False):
        targets = [views.current(follow(views.current(tensor)._steps)) for tensor in tensors]
    for tensor, target in zip(tensors, targets):
        if tensor is tensors[0] and not tensor._steps:
            tensor._base = view._base
        tensor._data, tensor._steps = target._data, target._steps
        tensor._version, tensor._seen = target._version, target._seen
        if type(tensor._data) is Traced:
            trace.adopt(tensor)
