"""From one stage's launches to its PTX and the launch list that runs it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from rushlight.compiler.gpu.matrices import LibraryNest
from rushlight.compiler.lowering import Launch
from rushlight.compiler.observation import Dump, current_observer
from rushlight.core.expressions import Symbol
from rushlight.core.graph import Node
from rushlight.kernels.gpu import writer
from rushlight.kernels.target import Target
from rushlight.runtime.gpu.launch_lists import KernelLaunch, LaunchList, ProductLaunch


def gpu_code(
    launches: Sequence[Launch],
    buffers: Mapping[Node, int],
    updates: Collection[Node],
    symbols: Sequence[Symbol],
    target: Target,
    dump: Dump,
) -> tuple[list[str], bytes]:
    """Return the name of each launch, and the encoded launch list. `updates` are stored into inputs."""
    kernels, can_have_failed = writer.GpuWriter(target, symbols), False
    planned: list[KernelLaunch | ProductLaunch] = []
    for launch in launches:
        numbers = tuple(buffers[node] for node in launch.buffers)
        if isinstance(launch.nest, LibraryNest):
            product = launch.nest.launch
            matrices = tuple(stack._replace(buffer=numbers[stack.buffer]) for stack in product.matrices)
            planned.append(product._replace(matrices=matrices))
            continue
        # A graph cannot stop early. What runs on after an error is harmless, unless it overwrites an input.
        is_guarded = can_have_failed and any(node in updates for node in launch.group.outputs)
        kind = "bundle" if isinstance(launch.nest, writer.Bundle) else launch.group.kind
        kernel = kernels.kernel(kind, launch.nest, len(numbers), is_guarded=is_guarded)
        planned.append(KernelLaunch(kernel.name, numbers, kernel.shape, kernel.arguments))
        can_have_failed |= bool(launch.checks)
    names = [launch.name if isinstance(launch, KernelLaunch) else "cublas" for launch in planned]

    current_observer().step(f"Generating PTX for {len(kernels.names)} kernels")
    for name in kernels.names:
        dump(f"{name}.ll", kernels.module.definitions[name].__str__)
        dump(f"{name}.ptx", lambda: writer.ptx(kernels.source(only=name), target))  # noqa: B023
    written = tuple(sorted({buffers[node] for node in updates}))
    return names, LaunchList(tuple(planned), written, writer.ptx(kernels.source(), target)).to_bytes()
