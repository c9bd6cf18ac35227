"""Recording tensor operations as a graph."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, gpu, sizes
from rushlight.core.capacity import MOST_NODES, check_memory, check_shape
from rushlight.core.devices import CPU, Device
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import TracingError, UnsupportedError
from rushlight.core.expressions import Index, Symbol, key_of, map_sizes
from rushlight.core.graph import Graph, Node
from rushlight.core.guards import SizeEnvironment, UndecidedError
from rushlight.core.sizes import Shape, Size, SymbolicSize
from rushlight.eager import views
from rushlight.eager.autograd.nodes import Missing
from rushlight.eager.stand_ins import StandIns
from rushlight.eager.state import state
from rushlight.eager.tensor import Tensor, wrap
from rushlight.eager.watches import Watches
from rushlight.primitives import Primitive, control
from rushlight.primitives.evaluation import quietly, run_reference

# Tensors up to this many elements are worked out while tracing, since they may be used as sizes.
_SMALL = 64
# A size can double its expression at each step. One longer than this as text is computed as data instead.
_LONGEST_SIZE = 1000
_SIZE_DTYPES = (dtypes.int64, dtypes.int32, dtypes.bool)


@dataclass(frozen=True, slots=True)
class Traced:
    """What a tensor holds in place of an array while it is being traced."""

    trace: Trace
    node: Node

    @property
    def shape(self) -> Shape:
        return tuple(sizes.wrap(size, self.trace.environment) for size in self.node.shape)

    def __getattr__(self, name: str) -> NoReturn:
        """Whatever takes this for an array."""
        raise TracingError("a tensor made while compiling a function was kept and used outside it")


def _users_line() -> str:
    """The innermost line on the stack that is not the library's."""
    library = Path(__file__).parents[1]
    frames = traceback.extract_stack()
    frame = next((frame for frame in frames[::-1] if library not in Path(frame.filename).parents), frames[0])
    return f"{frame.filename}:{frame.lineno}: {frame.line}"


class Trace:
    """A graph under construction."""

    def __init__(self) -> None:
        self.environment = SizeEnvironment()
        self.origin: str | None = None
        #: The tensors from outside that the function read, in the order of the graph's weights.
        self.captured: list[Tensor] = []
        self.watches = Watches()
        #: 0-d float64 tensors, each with the function that gives its value before every run.
        self.live_numbers: list[tuple[Tensor, Callable[[], float]]] = []
        #: How many loops around the present operation are being tried for a body that is traced once.
        self.loops_on_trial = 0
        self._graph = Graph([], [], [], [])
        self._outside = StandIns(self._capture)
        self._symbols: dict[tuple[str, int], Symbol] = {}
        self._examples: dict[Node, Array] = {}
        self._size_arrays: dict[Node, Array] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, state.trace = state.trace, self
        try:
            yield
        finally:
            state.trace = outer

    def add_input(self, example: Tensor, size_names: Mapping[int, str]) -> Tensor:
        """A new input, symbolic on the named axes. Axes of one name and one size share a symbol."""
        shape: list[Index] = list(example._data.shape)
        for axis, name in size_names.items():
            key = name, example._data.shape[axis]
            if key not in self._symbols:
                self._symbols[key] = self.environment.new_symbol(*key)
            shape[axis] = self._symbols[key].expression
        node = Node(primitives.placeholder, (), {}, tuple(shape), example.dtype)
        self._graph.inputs.append(node)
        self._examples[node] = example._data
        return self._outside.add_input(example, Traced(self, node))

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        nodes = [self.node_of(output) for output in outputs]
        self._graph.guards = self.environment.guards
        graph = self._graph.with_outputs(nodes)
        # Memory that the program writes is read through one tensor only.
        replaced = {own.node: replayed.node for own, replayed in self._outside.replacements()}
        self.captured = [tensor for tensor, node in zip(self.captured, graph.weights) if node not in replaced]
        weights = [node for node in graph.weights if node not in replaced]
        # An input keeps its symbols, which the call binds. But only an axis of a constant 1 broadcasts, so
        # one that has been fixed at 1 is read through a reshape that says so.
        for node in graph.inputs:
            shape = tuple(map(self.environment.resolve, node.shape))
            if shape.count(1) > node.shape.count(1):
                replaced[node] = Node(primitives.reshape, (node,), {"shape": shape}, shape, node.dtype)
        if replaced:
            graph = graph.rewrite(
                lambda _, node: node.with_operands(replaced.get(x, x) for x in node.operands)
            )
            graph = Graph(graph.inputs, weights, graph.nodes, [], graph.guards).with_outputs(
                [replaced.get(node, node) for node in graph.outputs]
            )
        return graph.map_sizes(self.environment.resolve)

    @contextmanager
    def collecting(self, first: list[Node]) -> Iterator[list[Node]]:
        """Add these nodes. The list that the block gets holds, afterwards, those that were added in it.

        Checks are moved to the list, since they are to run only if the block does.
        """
        self._graph.nodes.extend(first)
        start, collected = len(self._graph.nodes), list[Node]()
        try:
            yield collected
        finally:
            collected.extend(self._graph.nodes[start:])
            self._graph.nodes[start:] = [x for x in collected if x.primitive is not primitives.check]

    def writes(self) -> list[tuple[Tensor, Tensor]]:
        """Each input's example and each captured tensor that was written, with its final value."""
        return self._outside.writes()

    def real_of(self, stand_in: Tensor) -> Tensor | None:
        """The input's example or the outside tensor that a traced one stands for, if there is one."""
        return self._outside.real_of(stand_in)

    def rewrites_history(self) -> bool:
        """Whether a write to an input or to an outside tensor was recorded for its gradient."""
        return self._outside.rewrites_history()

    def gradients(self) -> list[tuple[Tensor, Tensor | None]]:
        """Each input's example and each outside tensor whose `grad` was set, with its final `grad`."""
        return list(self._outside.gradients_set.values())

    def gradients_read(self) -> list[tuple[Tensor, Tensor | None]]:
        """Those whose `grad` was read before it was set, with what it was: the graph depends on that."""
        return list(self._outside.gradients_read.values())

    def read_gradient(self, tensor: Tensor) -> Tensor | None:
        return self._outside.read_gradient(self.stand_in(tensor))

    def set_gradient(self, tensor: Tensor, grad: Tensor | None) -> None:
        self._outside.set_gradient(self.stand_in(tensor), grad)

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The tensor itself if it is traced, else the traced tensor that takes its place."""
        data = tensor._data
        if not isinstance(data, Traced):
            return tensor if isinstance(data, Missing) else self._outside.stand_in(tensor)
        if data.trace is not self:
            raise TracingError("a tensor made while compiling one function was kept and used in another")
        if tensor._version.value is None:
            tensor._version.value = data
        return tensor

    def node_of(self, tensor: Tensor) -> Node:
        tensor = self.stand_in(tensor)
        if tensor._seen != tensor._version.updates:
            with self.active():
                views.refresh(tensor)
        return tensor._data.node

    def read(self, tensor: Tensor) -> Array:
        """The values, for Python, if they are the same in every run."""
        array = self.constant_value(tensor)
        if array is None:
            raise TracingError(
                "a tensor's values cannot be read in Python while a function is being compiled: "
                "use rl.cond, rl.while_loop or rl.where, or return the value and read it outside"
                f"\n  at {_users_line()}"
            )
        return array

    def _capture(self, tensor: Tensor) -> Traced:
        data = tensor._data
        if tensor._literal:
            return Traced(self, self._constant(data))
        node = Node(primitives.placeholder, (), {}, data.shape, tensor.dtype)
        self._graph.weights.append(node)
        self.captured.append(tensor)
        self._examples[node] = data
        return Traced(self, node)

    def record(
        self, primitive: Primitive, operands: Sequence[Tensor], attributes: dict[str, Any], device: Device
    ) -> Tensor:
        shape, dtype = primitive.infer(*operands, **attributes)
        plain_shape, plain_attributes = map_sizes(
            (tuple(shape), attributes), sizes.expression_of, SymbolicSize
        )
        check_shape([self.environment.hint(size) for size in plain_shape])
        node = Node(
            primitive, tuple(map(self.node_of, operands)), plain_attributes, plain_shape, dtype, self.origin
        )
        node = self._worked_out(node) or self._append(node)
        return wrap(Traced(self, node), device, dtype)

    def constant_value(self, tensor: Tensor) -> Array | None:
        node = self.node_of(tensor)
        return node.attributes["value"] if node.primitive is primitives.constant else None

    def read_sizes(self, tensor: Tensor) -> list[Size]:
        for size in tensor.shape:
            int(size)  # The number of sizes is part of the program's structure.
        return [size + 0 for size in self._size_array(self.node_of(tensor)).flat]

    def _append(self, node: Node) -> Node:
        if len(self._graph.nodes) >= MOST_NODES:
            raise UnsupportedError(f"a compiled program may have at most {MOST_NODES:,} operations")
        self._graph.nodes.append(node)
        return node

    def _constant(self, value: Array) -> Node:
        dtype = dtypes.from_numpy(value.dtype)
        return self._append(Node(primitives.constant, (), {"value": value}, value.shape, dtype, self.origin))

    def _worked_out(self, node: Node) -> Node | None:
        """The node as a constant or as sizes, if it is small and that takes no guard."""
        known = (primitives.constant, primitives.from_sizes)
        if node.primitive in (primitives.constant, control.loop) or not self._is_small(node):
            return None
        if not all(operand.primitive in known for operand in node.operands):
            return None
        if all(operand.primitive is primitives.constant for operand in node.operands):
            symbolic: list[Index] = []
            map_sizes(node.attributes, symbolic.append)
            if not symbolic:
                values = [operand.attributes["value"] for operand in node.operands]
                return self._constant(run_reference(node.primitive, values, node.attributes, {}, node.origin))
        if not self._follows_from_sizes(node):
            return None
        self.environment.may_guard = False
        try:
            elements = tuple(map(sizes.expression_of, self._size_array(node).flat))
        except UndecidedError:
            return None
        finally:
            self.environment.may_guard = True
        attributes: dict[str, Any] = {"values": elements, "shape": node.shape, "dtype": node.dtype}
        if all(isinstance(element, int) for element in elements):
            return self._constant(primitives.from_sizes.reference(**attributes))
        return self._append(Node(primitives.from_sizes, (), attributes, node.shape, node.dtype, node.origin))

    def _is_small(self, node: Node) -> bool:
        shape = [self.environment.resolve(size) for size in node.shape]
        return (
            all(isinstance(size, int) for size in shape)
            and math.prod(map(self.environment.hint, shape)) <= _SMALL
        )

    def _follows_from_sizes(self, node: Node) -> bool:
        return node.primitive.on_sizes is not None and all(
            part.dtype in _SIZE_DTYPES and self._is_small(part) for part in (node, *node.operands)
        )

    def _size_array(self, root: Node) -> Array:
        """The node's elements as an object array of sizes."""
        stack, known = [root], self._size_arrays
        while stack:
            if (node := stack.pop()) in known:
                continue
            if node.primitive is primitives.constant:
                known[node] = node.attributes["value"].astype(object)
            elif not self._follows_from_sizes(node):
                known[node] = self._new_symbols(node)
            elif missing := [operand for operand in node.operands if operand not in known]:
                stack += [node, *reversed(missing)]
            else:
                known[node] = self._computed_sizes(node)
        return known[root]

    def _computed_sizes(self, node: Node) -> Array:
        attributes = map_sizes(node.attributes, lambda size: sizes.wrap(size, self.environment))
        operands = (self._size_arrays[operand] for operand in node.operands)
        result = quietly(node.primitive.on_sizes, *operands, **attributes).astype(object)
        # Sizes do not wrap round, as the tensor's own integers do.
        least, most = dtypes.extremes(node.dtype)
        if all(
            least <= sizes.hint_of(size) <= most and len(key_of(sizes.expression_of(size))) <= _LONGEST_SIZE
            for size in result.flat
        ):
            return result
        if not self.environment.may_guard:
            raise UndecidedError
        return self._new_symbols(node)

    def _new_symbols(self, node: Node) -> Array:
        """A symbol for each element, bound when the program has computed it."""
        example = self._example(node)
        shape = tuple(map(self.environment.specialise, node.shape))
        result = np.empty(shape, object)
        whole = self._apply(primitives.cast, wrap(Traced(self, node), CPU, node.dtype), dtype=dtypes.int64)
        elements = []
        for place in np.ndindex(shape):
            ones = (1,) * len(shape)
            element = self._apply(primitives.slice, whole, starts=place, shape=ones, steps=ones)
            element = self._apply(primitives.reshape, element, shape=())
            # Symbols are never negative, so a negative value is read as its complement. A value
            # that turns up with the other sign fails like a guard.
            value = int(example[place])
            elements.append((place, value, self._apply(primitives.invert, element) if value < 0 else element))
        for place, value, element in elements:
            symbol = self.environment.new_symbol(f"size{len(self.environment.hints)}", max(value, ~value))
            operands, attributes = (self.node_of(element),), {"symbol": symbol}
            self._append(Node(primitives.read_size, operands, attributes, (), dtypes.int64, self.origin))
            size = SymbolicSize(symbol.expression, self.environment)
            result[place] = -1 - size if value < 0 else size
        return result

    def _apply(self, primitive: Primitive, operand: Tensor, **attributes: DType | tuple[int, ...]) -> Tensor:
        return self.record(primitive, (operand,), attributes, CPU)

    def _example(self, root: Node) -> Array:
        """The node's value for the inputs at hand."""
        stack = [root]
        while stack:
            node = stack[-1]
            missing = [operand for operand in node.operands if operand not in self._examples]
            if missing:
                stack.extend(missing)
            elif stack.pop() not in self._examples:
                check_memory(self.environment.hint(node.count) * node.dtype.itemsize, "a tensor")
                arrays = [gpu.download(self._examples[operand]) for operand in node.operands]
                self._examples[node] = run_reference(
                    node.primitive, arrays, node.attributes, self.environment.hints, node.origin
                )
        return gpu.download(self._examples[root])
