"""Calling one stage on the GPU.

The first call at some sizes launches the kernels one by one. The second captures them as a graph, and
from then on a call is one small upload and one replay.

A graph keeps the addresses that it was captured with, but inputs move, and every result is new memory.
So our kernels find those through a table at the start of the arena, which is what each call uploads.
cuBLAS takes no table. What it reads is captured by address, which suits parameters; a buffer that is seen
to move is copied into the arena instead.
"""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rushlight.core import gpu
from rushlight.core.gpu import GpuArray
from rushlight.kernels.gpu.launching import BUFFER_ALIGNMENT, INDIRECT, Fault
from rushlight.runtime.gpu import blas, workspace
from rushlight.runtime.gpu.launch_lists import KernelLaunch, LaunchList, ProductLaunch
from rushlight.runtime.gpu.launches import Launches, aligned
from rushlight.runtime.program import StageCode

#: Sets of sizes for which one stage keeps a graph. The least recently used goes first.
MOST_GRAPHS = 32
# The GPU copies about this much in the time that Python takes over one launch.
_BYTES_PER_LAUNCH = 8 << 20


def placed(array: Any) -> GpuArray:
    """The array as kernels expect it: on the GPU, row-major, and aligned for the widest load."""
    if isinstance(array, np.ndarray) or not array.flags.c_contiguous:
        return gpu.dense(array)
    return gpu.copied(array) if array.data.ptr % BUFFER_ALIGNMENT else array


class LoadedCode:
    """One stage's kernels, which the driver has built for the GPU at hand."""

    def __init__(self, code: StageCode) -> None:
        self.code, self.launch_list = code, LaunchList.from_bytes(code.gpu_code)
        names = {launch.name for launch in self.launch_list.launches if isinstance(launch, KernelLaunch)}
        module = gpu.cupy().cuda.Module()
        module.load(self.launch_list.ptx.encode())
        self.kernels = {name: module.get_function(name) for name in names}


@dataclass
class _Replay:
    launches: Launches
    #: Only then may they be captured: cuBLAS cannot start during a capture.
    has_run: bool = False
    #: The addresses that cuBLAS was given last time, by place in the table.
    addresses: dict[int, int] = field(default_factory=dict)
    #: Those that have been seen to move.
    moving: set[int] = field(default_factory=set)
    graph: Any = None
    #: The arena that the graph was captured with.
    arena: int = 0


class GpuFunction:
    """A stage and its weights. Any number of threads may call it at once.

    The table holds the status, the address of each input and output, and then room for a scalar for each
    input, so that numbers from the host need no upload of their own.
    """

    def __init__(self, loaded: LoadedCode, input_count: int, weights: Sequence[GpuArray]) -> None:
        self._loaded, self._weights, self._input_count = loaded, weights, input_count
        code, launch_list = loaded.code, loaded.launch_list
        first_output = input_count + len(weights)
        buffers = [*range(input_count), *range(first_output, first_output + len(code.outputs))]
        products = (launch for launch in launch_list.launches if isinstance(launch, ProductLaunch))
        multiplied = {stack.buffer for launch in products for stack in launch.matrices}
        self._multiplied = [place for place, buffer in enumerate(buffers) if buffer in multiplied]
        self._needs_memory = {*self._multiplied, *launch_list.written}
        self._first_scalar = aligned(8 * (len(Fault) + len(buffers)))
        self._table_bytes = aligned(self._first_scalar + BUFFER_ALIGNMENT * input_count)
        self._can_fail = any(code.checks)
        self._replays: OrderedDict[tuple[tuple[int, ...], bool], _Replay] = OrderedDict()

    def __call__(self, sizes: tuple[int, ...], inputs: Sequence[Any]) -> list[GpuArray]:
        arrays = [
            array
            if isinstance(array, np.ndarray) and array.size == 1 and place not in self._needs_memory
            else placed(array)
            for place, array in enumerate(inputs)
        ]
        tf32 = blas.settings.allow_tf32
        with workspace.lock:
            replay = self._replay(sizes, tf32)
            outputs = [gpu.empty(shape, dtype) for shape, dtype in replay.launches.outputs]
            self._run(replay, [*arrays, *outputs], tf32)
        for place in self._loaded.launch_list.written:
            if arrays[place] is not inputs[place]:
                gpu.copy_into(inputs[place], arrays[place])
        return outputs

    def _replay(self, sizes: tuple[int, ...], tf32: bool) -> _Replay:
        key, loaded = (sizes, tf32), self._loaded
        if key not in self._replays:
            self._replays[key] = _Replay(Launches(loaded.code, loaded.launch_list, loaded.kernels, sizes))
            if len(self._replays) > MOST_GRAPHS:
                self._replays.popitem(last=False)
        self._replays.move_to_end(key)
        return self._replays[key]

    def _wants_graph(self, replay: _Replay, arrays: list[Any]) -> bool:
        """Note what has moved. A graph does not pay for sizes that come once, or for much copying."""
        before = replay.addresses
        replay.addresses = {place: arrays[place].data.ptr for place in self._multiplied}
        if moved := {place for place in before if before[place] != replay.addresses[place]} - replay.moving:
            replay.moving |= moved
            replay.graph = None
        copied = sum(arrays[place].nbytes for place in replay.moving)
        return replay.has_run and copied <= _BYTES_PER_LAUNCH * len(self._loaded.launch_list.launches)

    def _run(self, replay: _Replay, arrays: list[Any], tf32: bool) -> None:
        shared, runtime = workspace.current(), gpu.cupy().cuda.runtime
        wants_graph = self._wants_graph(replay, arrays)
        size, homes = self._table_bytes + replay.launches.block_bytes, {}
        for place in sorted(replay.moving) if wants_graph else ():
            homes[place], size = size, size + aligned(arrays[place].nbytes)
        stream, arena = shared.enter(size)

        table, addresses = np.zeros(self._table_bytes, np.uint8), []
        for place, array in enumerate(arrays):
            if isinstance(array, np.ndarray):
                start = self._first_scalar + BUFFER_ALIGNMENT * place
                table[start : start + array.itemsize] = np.frombuffer(array.tobytes(), np.uint8)
                addresses.append(arena + start)
            else:
                addresses.append(arena + homes[place] if place in homes else array.data.ptr)
        table.view(np.int64)[len(Fault) : len(Fault) + len(addresses)] = addresses
        shared.upload(table, stream)

        def copy(target: int, source: int, place: int) -> None:
            runtime.memcpyAsync(
                target, source, arrays[place].nbytes, runtime.memcpyDeviceToDevice, stream.ptr
            )

        for place in homes:
            if place < self._input_count:
                copy(addresses[place], arrays[place].data.ptr, place)
        launch = functools.partial(self._enqueue, replay.launches, arena, addresses, tf32)
        if wants_graph:
            if replay.graph is None or replay.arena != arena:
                replay.graph, replay.arena = shared.capture(launch), arena
            replay.graph.launch(stream)
        else:
            launch(stream)
            replay.has_run = True
        for place in homes:
            if place >= self._input_count or place in self._loaded.launch_list.written:
                copy(arrays[place].data.ptr, addresses[place], place)
        if self._can_fail:
            self._check(stream, arena)

    def _enqueue(self, launches: Launches, arena: int, addresses: list[int], tf32: bool, stream: Any) -> None:
        weights = [weight.data.ptr for weight in self._weights]
        blocks = [arena + self._table_bytes + start for start in launches.block_starts]

        def by_buffer(outside: list[int]) -> list[int]:
            return [*outside[: self._input_count], *weights, *outside[self._input_count :], *blocks]

        slots = [arena + 8 * (len(Fault) + place) + INDIRECT for place in range(len(addresses))]
        launches.enqueue(
            stream, status=arena, parameters=by_buffer(slots), addresses=by_buffer(addresses), tf32=tf32
        )

    def _check(self, stream: Any, arena: int) -> None:
        runtime, status = gpu.cupy().cuda.runtime, np.empty(len(Fault), np.int64)
        runtime.memcpyAsync(status.ctypes.data, arena, status.nbytes, runtime.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()
        launch, kind, check, value, bound = status.tolist()
        if launch:
            raise self._loaded.code.checks[launch - 1][check].failure(kind, value, bound)
