"""Making a call's tensors again, with their views and their history, from another run of its program."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rushlight.core import sizes
from rushlight.core.devices import Device
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Symbol
from rushlight.core.guards import SizeEnvironment
from rushlight.jit.calls import Call
from rushlight.jit.effects import UnrepeatableError
from rushlight.jit.histories import History, SavedValue, SavedValues
from rushlight.jit.places import own_attributes
from rushlight.jit.settling import Settlement, arranged
from rushlight.tensors import views
from rushlight.tensors.autograd import old_values
from rushlight.tensors.autograd.forms import KINDS, NodeForm, has_form
from rushlight.tensors.autograd.nodes import (
    Node,
    Saved,
    edge_of,
    next_number,
)
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.versions import Version

_new = object.__new__


class _Made(NamedTuple):
    """A tensor that the call made: over an output, or over the memory of another tensor."""

    kind: type
    dtype: DType
    device: Device
    requires_grad: bool
    output: int | None
    order: Any
    #: The number of that other tensor, and whether this one takes its history from it.
    parent: int | None
    is_view: bool
    steps: list[views.Step]
    node: int | None


class Template:
    """Tensors are numbered: first those that each call is given, then the others as they are met."""

    def __init__(
        self, call: Call, settlement: Settlement, variables: Sequence[Tensor], outside: Mapping[int, Any]
    ) -> None:
        """`outside` holds the objects that are the same in every call, by id."""
        self._call, self._settlement, self._outside = call, settlement, outside
        self._numbers = {id(tensor): number for number, tensor in reversed(list(enumerate(variables)))}
        self._variable_count = len(variables)
        known = [*(x for x in outside.values() if isinstance(x, Tensor)), *variables]
        self._by_array = {id(tensor._data): tensor for tensor in known}
        self._by_node = {id(tensor._node): tensor for tensor in known if tensor._node is not None}
        self._tensors: list[Tensor | _Made] = []
        self._node_numbers: dict[Node, int] = {}
        self._nodes: list[Any] = []
        #: The arrays that the history has saved, and those of which it wants copies before a write.
        self._roots: set[int] = set()
        self._kept_roots: set[int] = set()
        #: Whether a tensor's being a view was decided by strides, which other sizes may change.
        self.depends_on_strides = False

    def number_of(self, tensor: Tensor) -> int:
        if id(tensor) not in self._numbers:
            form = tensor if id(tensor) in self._outside else self._describe(tensor)
            self._numbers[id(tensor)] = self._variable_count + len(self._tensors)
            self._tensors.append(form)
        return self._numbers[id(tensor)]

    def _describe(self, tensor: Tensor) -> _Made:
        if (
            tensor._hooks
            or tensor._grad is not None
            or tensor._name
            or tensor.persistable
            or own_attributes(tensor)
        ):
            raise UnrepeatableError("gives out a tensor with hooks, a grad or attributes of its own")
        version, base = views.current(tensor)._version, views.base_of(tensor)
        self.depends_on_strides = self.depends_on_strides or version in self._call.by_strides
        place = self._settlement.captures.places.get(id(tensor._data))
        owner = None if place is None else self._by_array.get(id(place.memory.array))
        output, order, parent, steps = None, None, None, []
        if place is not None and owner is not None and (base is tensor or base is views.base_of(owner)):
            parent, steps = self.number_of(owner), list(place.steps)
        elif base is not tensor:
            parent, steps = self.number_of(base), views.steps_of(tensor, since=base)
        elif version in self._settlement.homes:
            (output, order, _), steps = self._settlement.homes[version], views.steps_of(tensor)
        else:
            raise UnrepeatableError("gives out a tensor whose memory it did not compute")
        node = self._node_number(tensor._node) if tensor._node is not None else None
        steps = [(primitive, sizes.expressions_in(attributes)) for primitive, attributes in steps]
        kind, is_view = type(tensor), base is not tensor
        return _Made(
            kind,
            tensor.dtype,
            tensor._device,
            tensor._requires_grad,
            output,
            order,
            parent,
            is_view,
            steps,
            node,
        )

    def _node_number(self, root: Any) -> int:
        """Give the node, and those before it, their numbers. `finish` describes them."""
        stack = [root]
        while stack:
            if (node := stack.pop()) in self._node_numbers:
                continue
            if not has_form(node):
                raise UnrepeatableError(
                    "leaves a history that has Python in it, such as a hook or a Function"
                )
            if node.call is not self._call.history:
                raise UnrepeatableError("leaves a history that leads to a tensor that it could not see")
            self._node_numbers[node] = len(self._node_numbers)
            stack += [edge for edge in node.edges if isinstance(edge, Node) and id(edge) not in self._by_node]
        return self._node_numbers[root]

    def finish(self) -> None:
        """Describe the history, and let go of the call."""
        self._ends = list(
            dict.fromkeys(x.node for x in self._tensors if isinstance(x, _Made) and x.node is not None)
        )
        # A replay has one place in autograd's order, and its nodes are fractions within that.
        order = {
            node: rank for rank, node in enumerate(sorted(self._node_numbers, key=lambda x: x.number), 1)
        }
        self._ranks = [order[node] / (len(order) + 1) for node in self._node_numbers]
        self._nodes = list(map(self._describe_node, self._node_numbers))
        self._ends.sort(key=self._ranks.__getitem__)
        self._forms = [
            (n, x) for n, x in enumerate(self._tensors, self._variable_count) if isinstance(x, _Made)
        ]
        self._outputs = {form.output for _, form in self._forms if form.output is not None}
        self._environment = self._call.environment.at({})
        self._traced, self._recomputation = self._call.history.traced, self._settlement.recomputation
        self._edge_tensors = sorted(
            {~x for form in self._nodes for x in form.edges if x is not None and x < 0}
        )
        del self._call, self._settlement, self._outside, self._by_array, self._by_node, self._node_numbers

    def _describe_node(self, node: Any) -> NodeForm:
        edges: list[int | None] = []
        for edge in node.edges:
            tensor = self._by_node.get(id(edge), edge)
            edges.append(
                ~self.number_of(tensor) if isinstance(tensor, Tensor) else edge and self._node_numbers[edge]
            )

        def source_of(saved: Saved) -> tuple[Any, ...]:
            value, dtype, device, version, count = saved
            if not isinstance(value, SavedValue):
                raise UnrepeatableError("leaves a history that holds a copy")
            self._roots.add(value.root)
            if node.keeps_old_values:
                self._kept_roots.add(value.root)
            return value.root, value.layout, dtype, device, version.count != count

        return NodeForm.of(node, edges, source_of)

    def make(
        self,
        variables: list[Tensor],
        outputs: list[Any],
        memories: list[Any],
        versions: list[Version],
        bindings: Mapping[Symbol, int],
    ) -> list[Tensor]:
        """Return the tensors by their numbers."""
        tensors: list[Any] = [*variables, *self._tensors]
        environment = self._environment.at(bindings) if bindings else self._environment
        homes = {output: Version() for output in self._outputs}
        for version in homes.values():
            version.is_result = True
        with_history = []
        for number, form in self._forms:
            tensor: Any = _new(form.kind)
            tensor._device, tensor.dtype, tensors[number] = form.device, form.dtype, tensor
            if (output := form.output) is not None:
                tensor._data, tensor._version = arranged(outputs[output], form.order), homes[output]
            if output is None or form.steps:
                _make_view(tensor, form, tensors, environment)
            if form.requires_grad:
                tensor._requires_grad = True
                if form.node is not None:
                    with_history.append((tensor, form.node))
        if with_history:
            saved = SavedValues(environment)
            saved.keep(self._roots, outputs, memories)
            if self._recomputation is not None:
                self._recomputation.wait(saved, memories, versions)
            owners = {root: homes.get(root) if root >= 0 else versions[~root] for root in self._roots}
            edges = {number: edge_of(tensors[number]) for number in self._edge_tensors}
            ends = _Folded(
                self, History(environment, self._traced, next_number()), saved, owners, edges
            ).ends()
            for tensor, node in with_history:
                tensor._node = ends[node]
        return tensors


def _make_view(tensor: Tensor, form: _Made, tensors: Sequence[Tensor], environment: SizeEnvironment) -> None:
    if form.parent is not None:
        source = tensors[form.parent]
        tensor._data, tensor._version, tensor._seen = source._data, source._version, source._version.updates
        if form.is_view:
            tensor._base, tensor._steps = source if source._base is None else source._base, source._steps
    for primitive, attributes in form.steps:
        attributes = sizes.wrap_all(attributes, environment) if environment.hints else attributes
        tensor._data = views.of_array(tensor._data, [(primitive, attributes)])
        tensor._steps = (tensor._steps, primitive, attributes) if form.is_view else None


class _Folded:
    """A history whose inner nodes are made only when a backward pass first asks for one."""

    def __init__(
        self,
        template: Template,
        history: History,
        saved: SavedValues,
        owners: dict[int, Version | None],
        edges: dict[int, Any],
    ) -> None:
        self._template, self._history, self._saved, self._edges = template, history, saved, edges
        self._owners = {root: (owner, owner.count) for root, owner in owners.items() if owner is not None}
        for root in template._kept_roots & self._owners.keys():
            old_values.add_keeper(self._owners[root][0], self)
        #: Weak, since each of these holds this object. An end keeps the older ones alive itself.
        self._ends: dict[int, weakref.ref[Node]] = {}

    def ends(self) -> dict[int, Node]:
        """Return the nodes of the tensors, by number."""
        ends: dict[int, Node] = {}
        older = None
        for number in self._template._ends:
            form = self._template._nodes[number]
            node = ends[number] = self._node(number, _FOLDED[form.kind])
            node._folded, node._older, older = self, older, node  # type: ignore[attr-defined]
            self._ends[number] = weakref.ref(node)
        return ends

    def _with_sizes(self, value: Any) -> Any:
        environment = self._history.environment
        return sizes.wrap_all(value, environment) if environment.hints else value

    def _node(self, number: int, kind: type[Node]) -> Node:
        node: Node = self._template._nodes[number].new_node(self._with_sizes, kind)
        node.number, node.call = self._history.first + self._template._ranks[number], self._history
        return node

    def before_write(self, version: Version) -> None:
        self.unfold()  # Its nodes then register themselves.

    def unfold(self) -> None:
        forms = self._template._nodes
        ends = {number: node for number, reference in self._ends.items() if (node := reference()) is not None}
        nodes = [ends.get(number) or self._node(number, form.kind) for number, form in enumerate(forms)]
        values = []

        def find(source: tuple[Any, ...]) -> Saved:
            root, layout, dtype, device, is_stale = source
            version, count = self._owners.get(root) or (Version(), 0)
            values.append(SavedValue(self._saved, root, *layout))
            return values[-1], dtype, device, version, count - is_stale

        for node, form in zip(nodes, forms):
            edges = [x if x is None else nodes[x] if x >= 0 else self._edges[~x] for x in form.edges]
            saved = form.saved_values(self._with_sizes, find)
            vars(node).pop("_folded", None)
            vars(node).pop("_older", None)
            node.__class__ = form.kind
            node.edges, node.saved = edges, saved
            if node.keeps_old_values:
                old_values.register(node)
        self._saved.hand_out(values)


def _unfolding(name: str) -> Any:
    def read(node: Any) -> Any:
        node._folded.unfold()
        return getattr(node, name)

    return property(read)


#: For each kind of node that a template can make, its subclass that unfolds the history when it is read.
_FOLDED: dict[type[Node], type[Node]] = {
    kind: type(kind.__name__, (kind,), {"edges": _unfolding("edges"), "saved": _unfolding("saved")})
    for kind in KINDS
}
