"""From one stage's graph to its machine code, by way of the disk cache."""

from __future__ import annotations

from collections import Counter

from rushlight.compiler.analysis import exact_nodes, is_view
from rushlight.compiler.arena import plan_arena
from rushlight.compiler.fusion import fuse
from rushlight.compiler.gpu.bundles import bundle_small_launches
from rushlight.compiler.gpu.emission import gpu_code
from rushlight.compiler.gpu.library import library_product
from rushlight.compiler.gpu.matrices import lower_product, with_readable_matrices
from rushlight.compiler.in_place import without_assignments, write_in_place
from rushlight.compiler.lowering import Launch, lower
from rushlight.compiler.observation import Dump, current_observer
from rushlight.compiler.passes.layout import choose_layout
from rushlight.compiler.passes.merge_updates import merge_updates
from rushlight.compiler.passes.order_updates import with_checks_first, with_old_parts_copied
from rushlight.compiler.passes.split_joins import split_joins
from rushlight.compiler.term_building import StageFacts
from rushlight.compiler.work import work_of
from rushlight.core.expressions import Index
from rushlight.core.graph import Graph, Node
from rushlight.kernels import machine_code
from rushlight.kernels.context import HEADER_SLOTS
from rushlight.kernels.driver import StageWriter
from rushlight.kernels.gpu.target import GpuTarget
from rushlight.kernels.target import Target
from rushlight.primitives import Family
from rushlight.runtime import cache, encoding
from rushlight.runtime.program import Check, NativeCode


def native_code(graph: Graph, target: Target, dump: Dump) -> NativeCode:
    """The graph's weights are placeholders, so its code serves any values of them."""
    key = cache.key_for(str(graph), str(len(graph.inputs)), repr(target))
    cached = None if dump.is_wanted else cache.read(key)
    if cached is not None:
        return encoding.loads(cached)
    code = _generate(graph, target, dump)
    cache.write(key, encoding.dumps(code))
    return code


def _generate(graph: Graph, target: Target, dump: Dump) -> NativeCode:
    observer = current_observer()
    observer.step("Fusing")
    graph = with_old_parts_copied(with_checks_first(merge_updates(graph)))
    graph, destinations = without_assignments(graph)
    graph, layout = choose_layout(split_joins(graph))
    if isinstance(target, GpuTarget):
        graph = with_readable_matrices(graph, layout)
    dump("layout.txt", graph.__str__)
    facts = StageFacts(layout, fuse(graph, layout), exact_nodes(graph), graph.users())
    launches: list[Launch] = []
    for group in facts.fusion.groups:
        is_call = group.anchor.primitive is library_product
        launches += [lower_product(group, facts)] if is_call else lower(group, facts, target)
    result_count = len(graph.outputs) - len(destinations)
    results, updates = graph.outputs[:result_count], dict(zip(graph.outputs[result_count:], destinations))
    launches, homes = write_in_place(launches, graph, updates, facts, target)
    overwritten = set(destinations)
    into_inputs = {node for node, home in homes.items() if home in overwritten}
    if isinstance(target, GpuTarget):
        launches = bundle_small_launches(launches, homes)

    symbols = tuple(sorted({symbol for node in (*graph.inputs, *graph.nodes) for symbol in node.symbols}))
    outside = (*graph.inputs, *graph.weights, *results)
    slots = {node: slot for slot, node in enumerate(outside, HEADER_SLOTS + len(symbols))}
    first_block = HEADER_SLOTS + len(symbols) + len(outside)
    arena = plan_arena(launches, slots, homes)
    slots |= {node: first_block + block for node, block in arena.block_of.items()}
    slots |= {node: slots[home] for node, home in homes.items()}

    observer.step("Writing kernels")
    scratch_bytes: Index = 0
    if isinstance(target, GpuTarget):
        buffers = {node: slot - HEADER_SLOTS - len(symbols) for node, slot in slots.items()}
        names, object_code = gpu_code(launches, buffers, into_inputs, symbols, target, dump)
    else:
        writer = StageWriter(target, symbols)
        names = [
            writer.launch(launch.group.kind, launch.nest, [slots[node] for node in launch.buffers])
            for launch in launches
        ]
        writer.finish(first_block, arena.block_bytes)
        object_code, scratch_bytes = _object_code(writer, len(set(names)), dump), writer.scratch_bytes
    descriptions = tuple(map(_describe, names, launches))
    dump("launches.txt", lambda: "\n".join([*descriptions, ""]))
    weights = set(graph.weights)
    writers = (number for number, launch in enumerate(launches) if not into_inputs.isdisjoint(launch.buffers))
    return NativeCode(
        object_code,
        symbols,
        tuple((node.shape, node.dtype) for node in results),
        arena.block_bytes,
        scratch_bytes,
        tuple(tuple(map(_check_of, launch.checks)) for launch in launches),
        descriptions,
        encoding.dumps([work_of(launch, weights) for launch in launches]),
        shapes=_symbolic_shapes(graph),
        launches_before_writes=next(writers, len(launches)),
    )


def _check_of(node: Node) -> Check:
    return Check(node.origin, **node.attributes) if node.primitive.has_effect else Check(node.origin)


def _object_code(writer: StageWriter, kernel_count: int, dump: Dump) -> bytes:
    for name, definition in writer.module.definitions.items():
        dump(f"{name}.ll", definition.__str__)
    current_observer().step(f"Generating machine code for {kernel_count} kernels")
    source, target = str(writer.module), writer.module.target
    dump("stage.s", lambda: machine_code.assembly(source, target))
    return machine_code.object_code(source, target)


def _symbolic_shapes(graph: Graph) -> tuple[tuple[tuple[Index, ...], str | None], ...]:
    """Each with the first place that makes or reads a tensor of it."""
    origins: dict[tuple[Index, ...], str | None] = {}
    for node in graph.nodes:
        for part in (node, *node.operands):
            origins[part.shape] = origins.get(part.shape) or node.origin
    return tuple(pair for pair in origins.items() if not all(isinstance(size, int) for size in pair[0]))


def _describe(name: str, launch: Launch) -> str:
    counts = Counter(
        node.primitive.name
        for node in dict.fromkeys([*launch.computed, *launch.group.members])
        if not is_view(node) and (node.primitive.family is not Family.SOURCE or node in launch.group.members)
    )
    fused = ", ".join(kind if count == 1 else f"{count} {kind}" for kind, count in counts.items())
    results = ", ".join(node.type_text for node in launch.group.outputs)
    origin = f" at {launch.group.anchor.origin}" if launch.group.anchor.origin else ""
    return f"{name}: {fused} -> {results}{origin}"
