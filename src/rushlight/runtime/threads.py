"""The number of threads, and the pools of workers."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import threading
from collections.abc import Callable

import numpy as np

from rushlight.core.errors import InputError
from rushlight.kernels import machine_code
from rushlight.kernels.driver import write_repeat
from rushlight.kernels.pool import GROUP, PoolSlot, WorkerSlot, pool_module
from rushlight.kernels.target import host_target
from rushlight.runtime import cache
from rushlight.runtime.cores import paid_cores
from rushlight.runtime.linking import Library
from rushlight.runtime.memory import aligned_bytes

MOST_THREADS = 1024

_chosen: int | None = None
_default: int | None = None
_pools: dict[int, Pool] = {}
_creating = threading.Lock()


def set_num_threads(count: int) -> None:
    """Set how many threads, the caller's included, run compiled code."""
    global _chosen
    _chosen = checked_count(operator.index(count), "the number of threads")


def get_num_threads() -> int:
    """How many threads run compiled code: as set, or `RUSHLIGHT_NUM_THREADS`, or one for each usable core."""
    global _chosen, _default
    if _chosen is None and (text := os.environ.get("RUSHLIGHT_NUM_THREADS", "").strip()):
        _chosen = checked_count(int(text) if text.isdecimal() else text, "RUSHLIGHT_NUM_THREADS")
    _default = _default or min(len(usable_cores()), paid_cores() or MOST_THREADS)
    return _chosen or _default


def set_default_count(count: int) -> None:
    """Set the number of threads that holds unless the user chooses one."""
    global _default
    _default = count


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def checked_count(count: object, what: str) -> int:
    if not isinstance(count, int) or not 1 <= count <= MOST_THREADS:
        raise InputError(f"{what} must be a whole number from 1 to {MOST_THREADS}, got {count!r}")
    return count


def _keep_for_ever(thing: object) -> None:
    """Workers may still be spinning while the interpreter shuts down and frees its objects."""
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(thing)


@functools.cache
def _library() -> Library:
    target = host_target()
    key = cache.key_for("pool", repr(target))
    code = cache.read(key)
    if code is None:
        module = pool_module(target)
        write_repeat(module)
        code = machine_code.object_code(str(module), target)
        cache.write(key, code)
    library = Library(code, ["parallel_for", "work", "repeat"])
    _keep_for_ever(library)
    return library


@functools.cache
def repeater() -> Callable[..., int]:
    """The native function that runs the steps of a loop."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 4)(
        _library().address("repeat")
    )


def _python_function(name: str) -> int:
    """Python's own threads and locks work without the GIL, and on every system that Python does."""
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    assert address is not None
    return address


def _held_lock() -> int:
    lock = ctypes.CFUNCTYPE(ctypes.c_void_p)(_python_function("PyThread_allocate_lock"))()
    ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(_python_function("PyThread_acquire_lock"))(
        lock, 0
    )
    return lock


class Pool:
    """Workers that run generated code and never touch Python."""

    def __init__(self, threads: int) -> None:
        library = _library()
        slots = aligned_bytes(8 * (PoolSlot.WORKERS + threads * GROUP)).view(np.int64)
        _keep_for_ever(slots)
        self.threads = threads
        self.address = slots.ctypes.data
        self.parallel_for = library.address("parallel_for")
        slots[:] = 0
        slots[PoolSlot.THREADS] = threads
        slots[PoolSlot.ACQUIRE] = _python_function("PyThread_acquire_lock_timed")
        slots[PoolSlot.RELEASE] = _python_function("PyThread_release_lock")
        slots[PoolSlot.HELD_LOCK] = _held_lock()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)
        start_thread = prototype(_python_function("PyThread_start_new_thread"))
        for number in range(1, threads):
            worker = slots[PoolSlot.WORKERS + number * GROUP :]
            worker[WorkerSlot.LOCK] = _held_lock()
            worker[WorkerSlot.POOL] = self.address
            worker[WorkerSlot.NUMBER] = number
            # If the system refuses a thread, the others claim its tasks.
            start_thread(library.address("work"), worker.ctypes.data)


def pool(threads: int | None = None) -> Pool:
    """The pool of this many threads. It is started on first use."""
    threads = threads or get_num_threads()
    if threads not in _pools:
        with _creating:
            if threads not in _pools:
                _pools[threads] = Pool(threads)
    return _pools[threads]


def _forget_pools() -> None:
    """Workers do not survive a fork, so the child starts its own."""
    global _creating
    _pools.clear()
    _creating = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pools)
