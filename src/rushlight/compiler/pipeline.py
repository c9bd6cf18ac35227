"""The passes in order, and the assembly of their results into a program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_host_work
from rushlight.compiler.emission import native_code
from rushlight.compiler.gpu.pack import pack_for_gpu
from rushlight.compiler.gpu.sorting import sort_on_host
from rushlight.compiler.observation import Dump, current_observer
from rushlight.compiler.passes.extract_weights import extract_weights
from rushlight.compiler.passes.keep_narrow import keep_narrow
from rushlight.compiler.passes.lower_precision import lower_precision
from rushlight.compiler.passes.merge_siblings import merge_siblings
from rushlight.compiler.passes.order_updates import with_cuts_first
from rushlight.compiler.passes.pack import pack
from rushlight.compiler.passes.simplify import share, simplify
from rushlight.compiler.passes.split_extremes import split_extremes
from rushlight.compiler.passes.transpose_products import transpose_products
from rushlight.compiler.passes.widen import widen
from rushlight.compiler.stages import Section, split_stages, with_assignments_last, with_own_outputs
from rushlight.core.errors import UnsupportedError
from rushlight.core.expressions import Symbol, symbols_of
from rushlight.core.graph import Graph, Node, SecretOrigin
from rushlight.core.guards import Guard
from rushlight.core.precision import Precision
from rushlight.kernels.gpu.target import GpuTarget
from rushlight.kernels.target import Target
from rushlight.primitives import control
from rushlight.runtime import cache
from rushlight.runtime.program import HostStage, LoopStage, NativeStage, Program, Stage

_Stage = TypeVar("_Stage", HostStage, Stage)


def _whole_graph_passes(target: Target, precision: Precision) -> dict[str, Callable[[Graph], Graph]]:
    # A GPU has no tiles: its products go to a library, which takes no narrow operands from us.
    narrows = bool(target.tiles)
    passes: dict[str, Callable[[Graph], Graph] | None] = {
        "simplify": simplify,
        "widen": None if isinstance(target, GpuTarget) else widen,
        "transpose_products": transpose_products,
        "keep_narrow": partial(keep_narrow, target=target) if narrows else None,
        "lower_precision": partial(lower_precision, target=target, precision=precision) if narrows else None,
        "share": share,
        "split_extremes": split_extremes,
        "merge_siblings": merge_siblings,
        "sort_on_host": sort_on_host if isinstance(target, GpuTarget) else None,
        "with_own_outputs": with_own_outputs,
        "with_cuts_first": with_cuts_first,
        "with_assignments_last": with_assignments_last,
    }
    return {name: step for name, step in passes.items() if step}


def compile_graph(
    graph: Graph, target: Target, *, strict: bool = False, precision: Precision = "float32"
) -> Program:
    if isinstance(target, GpuTarget) and precision != "float32":
        raise UnsupportedError(
            f"precision={precision!r} is not supported on the GPU: "
            "convert the model to float16 or bfloat16 instead"
        )
    with cache.read_only(when=any(isinstance(node.origin, SecretOrigin) for node in graph.nodes)):
        return _compile(graph, target, strict, precision)


def _compile(graph: Graph, target: Target, strict: bool, precision: Precision) -> Program:
    dump = Dump()
    dump("traced.txt", graph.__str__)
    current_observer().step("Simplifying")
    for name, step in _whole_graph_passes(target, precision).items():
        graph = step(graph)
        dump(f"{name}.txt", graph.__str__)
    steps = split_stages(graph)
    if strict:
        _refuse_host_work([step for step in steps if isinstance(step, Node)])
    assembler = _Assembler(graph)
    for stage in steps:
        if isinstance(stage, Section):
            assembler.add_native(stage, target, dump)
        elif stage.primitive is control.loop:
            assembler.add_loop(stage, target, strict=strict, precision=precision)
        else:
            assembler.add_host(stage)
    return assembler.finish()


def _refuse_host_work(nodes: Sequence[Node]) -> None:
    lines = [
        f"\n  {node.attributes.get('name', node.primitive.name)}"
        + (f" in {node.origin}" if node.origin else "")
        for node in nodes
        if is_host_work(node.primitive)
    ]
    if lines:
        raise UnsupportedError(
            f"strict=True, but these operations would run outside generated code:{''.join(lines)}"
        )


class _Assembler:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._input_shapes = [node.attributes.get("declared", node).shape for node in graph.inputs]
        self._registers = {node: number for number, node in enumerate((*graph.inputs, *graph.weights))}
        #: Those made in the preparation are numbered apart: a node may be both there and in a stage.
        self._static = {node: self._registers[node] for node in graph.weights}
        self._count = len(self._registers)
        self._prepared: dict[Node, None] = {}
        self._stages: list[Stage] = []
        self._unchecked = {guard: symbols_of(guard.difference) for guard in graph.guards}
        # The caller gives every symbol that no stage reads.
        read = {node.attributes["symbol"] for node in graph.nodes if node.primitive is primitives.read_size}
        self._bound = {symbol for symbols in self._unchecked.values() for symbol in symbols} - read
        self._entry_guards = self._checkable_guards()

    def _new_register(self, table: dict[Node, int], node: Node) -> int:
        if node not in table:
            table[node], self._count = self._count, self._count + 1
        return table[node]

    def _read(self, nodes: Iterable[Node]) -> tuple[int, ...]:
        """What no stage has made depends on the weights alone."""
        registers = []
        for node in nodes:
            if node in self._static or node not in self._registers:
                self._prepared[node] = None
                registers.append(self._new_register(self._static, node))
            else:
                registers.append(self._registers[node])
        return tuple(registers)

    def _checkable_guards(self, newly_bound: Symbol | None = None) -> tuple[Guard, ...]:
        self._bound.update(filter(None, [newly_bound]))
        ready = tuple(guard for guard, symbols in self._unchecked.items() if symbols <= self._bound)
        for guard in ready:
            del self._unchecked[guard]
        return ready

    def add_host(self, node: Node) -> None:
        guards = (
            self._checkable_guards(node.attributes["symbol"])
            if node.primitive is primitives.read_size
            else ()
        )
        inputs, output = self._read(node.operands), self._new_register(self._registers, node)
        stage = HostStage(node.primitive, node.attributes, inputs, output, node.origin, guards)
        self._stages.append(replace(stage, byte_count=node.count * node.dtype.itemsize))

    def add_loop(self, node: Node, target: Target, *, strict: bool, precision: Precision) -> None:
        body, carried = node.attributes["body"], node.attributes["state_count"]
        pairs = list(zip(node.operands, body.inputs))
        # What is constant outside is a weight inside, and so is packed once.
        weights = [
            (x, inner) for x, inner in pairs[carried:] if x in self._static or x not in self._registers
        ]
        inputs = [*pairs[:carried], *(pair for pair in pairs[carried:] if pair not in weights)]
        updates = [
            building.derive(primitives.assign, [state, value], state.shape)
            for state, value in zip(body.inputs, body.outputs[:carried])
        ]
        stacked = body.outputs[carried:]
        graph = Graph(
            [inner for _, inner in inputs], [inner for _, inner in weights], [*body.nodes, *updates], stacked
        )
        stage = LoopStage(
            compile_graph(graph, target, strict=strict, precision=precision),
            node.attributes["count"],
            carried,
            node.attributes["conditional"],
            tuple((output.shape, output.dtype) for output in stacked),
            self._read(x for x, _ in inputs),
            self._read(x for x, _ in weights),
            self._new_register(self._registers, node),
        )
        self._stages.append(stage)

    def add_native(self, section: Section, target: Target, dump: Dump) -> None:
        graph = share(
            pack_for_gpu(section.graph) if isinstance(target, GpuTarget) else pack(section.graph, target)
        )
        dump("pack.txt", graph.__str__)
        graph, sources = extract_weights(graph)
        dump("extract_weights.txt", graph.__str__)
        inputs, prepared = self._read(section.reads), self._read(sources)
        outputs = tuple(self._new_register(self._registers, node) for node in section.writes)
        self._stages.append(NativeStage(native_code(graph, target, dump), inputs, prepared, outputs))

    def finish(self) -> Program:
        graph = self._graph
        preparation = [
            HostStage(
                node.primitive,
                node.attributes,
                tuple(self._static[operand] for operand in node.operands),
                self._new_register(self._static, node),
                node.origin,
            )
            for node in Graph([], graph.weights, [], []).with_outputs(list(self._prepared)).nodes
        ]
        prepared = {self._static[node]: (node.shape, node.dtype) for node in self._prepared}
        outputs = tuple(self._registers[node] for node in graph.outputs)
        return Program(
            tuple(zip(self._input_shapes, (node.dtype for node in graph.inputs))),
            self._entry_guards,
            self._count,
            _with_frees(preparation, kept=prepared),
            prepared,
            _with_frees(self._stages, kept=outputs),
            outputs,
        )


def _with_frees(stages: Sequence[_Stage], kept: Collection[int]) -> tuple[_Stage, ...]:
    last_use = {register: stage for stage in stages for register in stage.inputs if register not in kept}
    return tuple(
        replace(stage, frees=tuple(register for register in stage.inputs if last_use.get(register) is stage))
        for stage in stages
    )
