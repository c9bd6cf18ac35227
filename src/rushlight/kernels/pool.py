"""The code of the thread pool behind a context's `parallel_for`, for Python and for built libraries alike.

Each task has a ticket, from a count that only ever grows. A loop's tickets are split into one range for
each thread, so that a thread tends to meet the same data from kernel to kernel. But tickets are claimed,
one atomic step each, and whoever runs out claims from the others' ranges: a late or missing worker delays
nothing. Since no counter is ever reset, starting a loop is a write to one cache line however many threads
there are, and a worker that is a loop behind finds nothing to claim.
"""

from __future__ import annotations

from collections.abc import Callable

from rushlight.core import dtypes
from rushlight.kernels.context import Slot
from rushlight.kernels.language import POINTER, Kernel, Module, Pointer, Value, clock
from rushlight.kernels.pool_layout import RECORD_SLOTS, PoolSlot, ThreadSlot
from rushlight.kernels.signals import write_signal_poll
from rushlight.kernels.target import Target

# Longer than the gap between two kernels or two calls, and too short to show as processor time.
_SPIN_MICROSECONDS = 250
# After this, a spinning worker lets anything else that could use its core have it.
_GREEDY_MICROSECONDS = 10
# Waking a thread is a system call, so each thread wakes only this many, which wake the next.
_CHILDREN = 4
# This many threads share a count of finished tasks. Additions to one cache line take turns.
_TEAM = 8


def pool_module(target: Target, *, for_python: bool) -> Module:
    """Write `parallel_for` and `work`. Python's pool polls for signals, and a library's can be stopped."""
    module = Module(target)
    _write_task(module, for_python)
    _write_claiming(module)
    if for_python:
        _write_joining(module)
    _write_sharing(module, for_python)
    _write_parallel_for(module, for_python)
    _write_worker(module)
    if for_python:
        write_signal_poll(module)
    else:
        _write_stopping(module)
    return module


def _record(pool: Pointer, number: Value | int) -> Pointer:
    return pool + (number * RECORD_SLOTS + PoolSlot.RECORDS)


def _wake(k: Kernel, pool: Pointer, record: Pointer) -> None:
    asleep = record + ThreadSlot.ASLEEP
    with k.when(asleep.atomic_load().differs(0)), k.when(asleep.atomic_exchange(0).differs(0)):
        k.call(pool.pointer_at(PoolSlot.RELEASE_LOCK), record.pointer_at(ThreadSlot.LOCK))


def _sleep_unless(k: Kernel, pool: Pointer, record: Pointer, is_ready: Callable[[], Value]) -> None:
    # Say so first and look again after, or what happens just now would be missed.
    asleep = record + ThreadSlot.ASLEEP
    asleep.atomic_exchange(1)
    must_wait = k.variable(~is_ready())
    with k.when(~must_wait.value):
        # Whoever has already cleared the flag releases the lock, which we must take.
        must_wait.value = asleep.atomic_exchange(0).equals(0)
    with k.when(must_wait.value):
        acquire = pool.pointer_at(PoolSlot.ACQUIRE_LOCK)
        for_ever, through_signals = -1, k.constant(0, dtypes.int32)
        k.call(acquire, record.pointer_at(ThreadSlot.LOCK), for_ever, through_signals, returns=dtypes.int32)


def _write_task(module: Module, polls: bool) -> None:
    """`run_task` runs one task, unless the call has been cancelled."""
    parameters = [POINTER, POINTER, POINTER, dtypes.int64, dtypes.int64]
    with module.function("run_task", parameters) as (k, (pool, function, context, task, number)):
        if polls:
            with k.when(number.equals(0)):
                k.call("poll_signals", pool, context)
        with k.when((context.to(dtypes.int64) + Slot.CANCEL).atomic_load().equals(0)):
            k.call(function, context, task, number)


def _write_claiming(module: Module) -> None:
    """`claim_tasks` is one thread's part in the loop of these tickets."""
    with module.function("claim_tasks", [POINTER, *[dtypes.int64] * 3]) as (
        k,
        (address, number, start, stop),
    ):
        pool, count = address.to(dtypes.int64), stop - start
        takers = k.minimum(pool[PoolSlot.THREADS], count)
        with k.loop(k.minimum((number + 1) * _CHILDREN + 1, takers), start=number * _CHILDREN + 1) as child:
            _wake(k, pool, _record(pool, child))

        finished, distance = k.variable(0), k.variable(0)
        with k.forever():
            owner = (number + distance.value) % takers
            low, high = (start + count * edge // takers for edge in (owner, owner + 1))
            counter = _record(pool, owner) + ThreadSlot.NEXT
            with k.forever():
                seen = counter.atomic_load()
                ticket = k.maximum(seen, low)
                k.leave_if(ticket >= high)
                with k.when(counter.atomic_replace(seen, ticket + 1)):
                    # The loop cannot end before this task does, so its description is safe to read.
                    function, context = map(pool.pointer_at, (PoolSlot.FUNCTION, PoolSlot.CONTEXT))
                    task = pool[PoolSlot.FIRST_TASK] + ticket - start
                    k.call("run_task", pool, function, context, task, number)
                    finished.value += 1
            # The caller visits every range, so none is forgotten. Workers help those 1, 2, 4... places on:
            # if all read all counters, a barrier would cost the square of the threads in cache misses.
            distance.value += k.select(number.equals(0), 1, k.maximum(distance.value, 1))
            k.leave_if(distance.value >= takers)
        with k.when(finished.value > 0):
            (_record(pool, number // _TEAM * _TEAM) + ThreadSlot.FINISHED).atomic_add(finished.value)
            _wake(k, pool, _record(pool, 0))


def _write_joining(module: Module) -> None:
    """`join_loop` is what each thread of an OpenMP team runs, in a pool that has no workers of its own."""
    with module.function("join_loop", [POINTER]) as (k, (address,)):
        pool = address.to(dtypes.int64)
        number = k.call(pool.pointer_at(PoolSlot.omp_get_thread_num), returns=dtypes.int32).to(dtypes.int64)
        start, stop = pool[PoolSlot.START], pool[PoolSlot.STOP]
        with k.when(number < stop - start):
            k.call("claim_tasks", pool, number, start, stop)


def _write_sharing(module: Module, may_borrow: bool) -> None:
    """`share_tasks` runs a range of tasks on every thread, for the caller that has made the pool busy."""
    parameters = [POINTER, POINTER, POINTER, dtypes.int64, dtypes.int64]
    with module.function("share_tasks", parameters) as (k, (address, function, context, first, count)):
        pool = address.to(dtypes.int64)
        start = pool[PoolSlot.STOP]
        stop = start + count
        pool[PoolSlot.FIRST_TASK] = first
        pool.set_pointer(PoolSlot.FUNCTION, function)
        pool.set_pointer(PoolSlot.CONTEXT, context)
        (pool + PoolSlot.START).atomic_store(start)
        (pool + PoolSlot.STOP).atomic_exchange(stop)
        if may_borrow:
            with k.when(pool[PoolSlot.GOMP_parallel].differs(0)):
                threads, flags = pool[PoolSlot.THREADS].to(dtypes.int32), k.constant(0, dtypes.int32)
                k.call(
                    pool.pointer_at(PoolSlot.GOMP_parallel), k.address_of("join_loop"), pool, threads, flags
                )
                (pool + PoolSlot.BUSY).atomic_store(0)
                k.finish()
        k.call("claim_tasks", pool, 0, start, stop)

        def is_finished() -> Value:
            total = k.variable(0)
            with k.loop(pool[PoolSlot.THREADS], step=_TEAM) as leader:
                total.value += (_record(pool, leader) + ThreadSlot.FINISHED).atomic_load()
            return total.value.equals(stop)

        since = clock.now(k)
        with k.forever():
            k.leave_if(is_finished())
            k.pause()
            # A worker this late may have lost its core. The caller sleeps rather than yields: a sleeper
            # gets its core back as soon as it is woken.
            with k.when(clock.has_passed(k, _SPIN_MICROSECONDS, since=since)):
                with k.when(pool[PoolSlot.ORPHANED].differs(0)):
                    (context.to(dtypes.int64) + Slot.CANCEL).atomic_store(1)
                    k.finish()
                _sleep_unless(k, pool, _record(pool, 0), is_finished)
        (pool + PoolSlot.BUSY).atomic_store(0)


def _write_parallel_for(module: Module, polls: bool) -> None:
    """A caller that finds the pool busy starts alone, and takes it for the rest as soon as it is free."""
    parameters = [POINTER, POINTER, POINTER, dtypes.int64]
    with module.function("parallel_for", parameters, exported=True) as (
        k,
        (address, function, context, count),
    ):
        pool = address.to(dtypes.int64)
        busy = pool + PoolSlot.BUSY
        if polls:
            with k.when(count.equals(0)):
                k.call("poll_signals", pool, context)
        with k.loop(count) as task:
            with (
                k.when((count - task > 1) & (pool[PoolSlot.THREADS] > 1)),
                k.when(busy.atomic_load().equals(0)),
                k.when(busy.atomic_exchange(1).equals(0)),
            ):
                k.call("share_tasks", pool, function, context, task, count - task)
                k.finish()
            k.call("run_task", pool, function, context, task, 0)


def _write_worker(module: Module) -> None:
    with module.function("work", [POINTER], exported=True) as (k, (address,)):
        record = address.to(dtypes.int64)
        pool, number = record.pointer_at(ThreadSlot.POOL, dtypes.int64), record[ThreadSlot.NUMBER]
        last_needed = k.variable(clock.now(k))
        with k.forever():
            # Read in this order, the two are of one loop, or else leave no tickets between them.
            stop = (pool + PoolSlot.STOP).atomic_load()
            start = (pool + PoolSlot.START).atomic_load()
            k.leave_if(stop < 0)
            with k.when(number < stop - start):
                k.call("claim_tasks", pool, number, start, stop)
                last_needed.value = clock.now(k)

            def has_news() -> Value:
                return (pool + PoolSlot.STOP).atomic_load().differs(stop)

            with k.forever():
                k.leave_if(has_news())
                k.pause()
                with k.when(clock.has_passed(k, _GREEDY_MICROSECONDS, since=last_needed.value)):
                    for is_idle in k.branches(
                        clock.has_passed(k, _SPIN_MICROSECONDS, since=last_needed.value)
                    ):
                        if is_idle:
                            _sleep_unless(k, pool, record, has_news)
                        else:
                            k.call(pool.pointer_at(PoolSlot.YIELD), returns=dtypes.int32)


def _write_stopping(module: Module) -> None:
    """`stop_workers` has every worker return. No loop may be running."""
    with module.function("stop_workers", [POINTER], exported=True) as (k, (address,)):
        pool = address.to(dtypes.int64)
        (pool + PoolSlot.STOP).atomic_exchange(-1)
        with k.loop(pool[PoolSlot.THREADS], start=1) as number:
            _wake(k, pool, _record(pool, number))
