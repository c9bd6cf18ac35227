"""The code of the thread pool behind a context's `parallel_for`.

A loop's tasks are split into one range for each thread, so that a thread tends to meet the same data
from kernel to kernel. But tasks are claimed, one atomic step each, and whoever runs out claims from
the others' ranges: a late or missing worker delays nothing, and a forked child still finishes.
"""

from __future__ import annotations

import enum

from rushlight.core import dtypes
from rushlight.kernels.language import POINTER, Kernel, Module, Pointer, Value
from rushlight.kernels.target import Target

#: The pool is an array of 8-byte slots in groups of two cache lines (some processors fetch pairs),
#: so that what one thread writes does not slow another's reads.
GROUP = 16


class PoolSlot(enum.IntEnum):
    THREADS = 0
    #: `int acquire(lock, int64 microseconds, int interruptible)` and `void release(lock)`.
    ACQUIRE = 1
    RELEASE = 2
    #: A lock that is never released: waiting on it for a moment is a portable short sleep.
    HELD_LOCK = 3
    #: Not 0 while a caller has the pool. Another caller then runs its loop alone.
    BUSY = GROUP
    #: Counts the loops. Idle workers watch it.
    EPOCH = 2 * GROUP
    FUNCTION = 2 * GROUP + 1
    CONTEXT = 2 * GROUP + 2
    FINISHED = 3 * GROUP
    WORKERS = 4 * GROUP


class WorkerSlot(enum.IntEnum):
    UNCLAIMED = 0
    END = 1
    ASLEEP = 2
    LOCK = 3
    POOL = 4
    NUMBER = 5


# A pause takes 10 to 50 ns, so these spins last some 0.1 to 0.4 ms: longer than the gap between
# two kernels or two calls, and too short to show as processor time.
_SPINS = 8192
_NAP_MICROSECONDS = 50


def pool_module(target: Target) -> Module:
    module = Module(target)
    _write_claiming(module)
    _write_parallel_for(module)
    _write_worker(module)
    return module


def _worker(pool: Pointer, number: Value) -> Pointer:
    return pool + (number * GROUP + PoolSlot.WORKERS)


def _wait(k: Kernel, pool: Pointer, lock: Pointer, microseconds: int) -> None:
    k.call(
        pool.pointer_at(PoolSlot.ACQUIRE),
        lock,
        microseconds,
        k.constant(0, dtypes.int32),
        returns=dtypes.int32,
    )


def _write_claiming(module: Module) -> None:
    with module.function("claim_tasks", [POINTER, dtypes.int64]) as (k, (address, number)):
        pool = address.to(dtypes.int64)
        threads, finished = pool[PoolSlot.THREADS], k.variable(0)
        with k.loop(threads) as distance:
            owner = _worker(pool, (number + distance) % threads)
            with k.forever():
                k.leave_if((owner + WorkerSlot.UNCLAIMED).atomic_load() <= 0)
                left = (owner + WorkerSlot.UNCLAIMED).atomic_add(-1)
                k.leave_if(left <= 0)
                # The loop cannot end before this task does, so its description is safe to read.
                task = owner[WorkerSlot.END] - left
                k.call(pool.pointer_at(PoolSlot.FUNCTION), pool.pointer_at(PoolSlot.CONTEXT), task, number)
                finished.value += 1
        with k.when(finished.value > 0):
            (pool + PoolSlot.FINISHED).atomic_add(finished.value)


def _write_parallel_for(module: Module) -> None:
    parameters = [POINTER, POINTER, POINTER, dtypes.int64]
    with module.function("parallel_for", parameters, exported=True) as (
        k,
        (address, function, context, count),
    ):
        pool = address.to(dtypes.int64)
        threads, has_pool = pool[PoolSlot.THREADS], k.variable(k.constant(0, dtypes.bool))
        with k.when((count > 1) & (threads > 1)):
            has_pool.value = (pool + PoolSlot.BUSY).atomic_exchange(1).equals(0)
        with k.when(~has_pool.value):
            with k.loop(count) as task:
                k.call(function, context, task, 0)
            k.finish()

        pool.set_pointer(PoolSlot.FUNCTION, function)
        pool.set_pointer(PoolSlot.CONTEXT, context)
        (pool + PoolSlot.FINISHED).atomic_store(0)
        takers = k.minimum(threads, count)
        with k.loop(takers) as number:
            worker, end = _worker(pool, number), count * (number + 1) // takers
            worker[WorkerSlot.END] = end
            (worker + WorkerSlot.UNCLAIMED).atomic_store(end - count * number // takers)
        (pool + PoolSlot.EPOCH).atomic_add(1)
        with k.loop(takers, start=1) as number:
            worker = _worker(pool, number)
            asleep = worker + WorkerSlot.ASLEEP
            with k.when(asleep.atomic_load().differs(0)), k.when(asleep.atomic_exchange(0).differs(0)):
                k.call(pool.pointer_at(PoolSlot.RELEASE), worker.pointer_at(WorkerSlot.LOCK))

        k.call("claim_tasks", pool, 0)
        spins = k.variable(0)
        with k.forever():
            k.leave_if((pool + PoolSlot.FINISHED).atomic_load().equals(count))
            k.pause()
            spins.value += 1
            # A worker this late has probably lost its core, perhaps to this very thread.
            with k.when(spins.value > _SPINS):
                _wait(k, pool, pool.pointer_at(PoolSlot.HELD_LOCK), _NAP_MICROSECONDS)
        (pool + PoolSlot.BUSY).atomic_store(0)


def _write_worker(module: Module) -> None:
    with module.function("work", [POINTER], exported=True) as (k, (address,)):
        worker = address.to(dtypes.int64)
        pool, asleep = worker.pointer_at(WorkerSlot.POOL, dtypes.int64), worker + WorkerSlot.ASLEEP
        epoch = pool + PoolSlot.EPOCH
        with k.forever():
            seen = epoch.atomic_load()
            k.call("claim_tasks", pool, worker[WorkerSlot.NUMBER])
            with k.loop(_SPINS):
                k.leave_if(epoch.atomic_load().differs(seen))
                k.pause()
            with k.when(epoch.atomic_load().equals(seen)):
                # Say so first and look again after, or a loop that starts just now would be missed.
                asleep.atomic_exchange(1)
                must_wait = k.variable(epoch.atomic_load().equals(seen))
                with k.when(~must_wait.value):
                    # If a caller has already cleared the flag, it releases the lock, which we must take.
                    must_wait.value = asleep.atomic_exchange(0).equals(0)
                with k.when(must_wait.value):
                    _wait(k, pool, worker.pointer_at(WorkerSlot.LOCK), -1)
