"""Letting Python's signal handlers run in the middle of a long call.

Python's C handler only notes a signal, for the main thread to act on. So between tasks that thread looks
at the clock, and now and then takes the GIL and acts on it. No handler or descriptor is replaced, and a
call that ends before the first look pays only for reading the clock.
"""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.kernels.context import HANDLER_RAISED, Slot
from rushlight.kernels.language import POINTER, Module, clock
from rushlight.kernels.pool_layout import PoolSlot

# Another thread may keep the GIL from us for 5 ms, which must stay a small share.
_INTERVAL_MICROSECONDS = 200_000


def write_signal_poll(module: Module) -> None:
    """`poll_signals(pool, context)` cancels the run if a handler raises."""
    with module.function("poll_signals", [POINTER, POINTER]) as (k, addresses):
        pool, context = (address.to(dtypes.int64) for address in addresses)
        last = context[Slot.LAST_POLL]
        with k.when(last.equals(0)):
            context[Slot.LAST_POLL] = clock.now(k)
            k.finish()
        with k.when(last.equals(HANDLER_RAISED) | ~clock.has_passed(k, _INTERVAL_MICROSECONDS, since=last)):
            k.finish()
        context[Slot.LAST_POLL] = 0
        # An `unsigned long`, of which Windows has only the lower half.
        width = dtypes.uint32 if "windows" in k.target.triple else dtypes.uint64
        thread = k.call(pool.pointer_at(PoolSlot.PyThread_get_thread_ident), returns=width)
        with k.when(thread.equals(pool[PoolSlot.MAIN_THREAD].to(width))):
            state = k.call(pool.pointer_at(PoolSlot.PyGILState_Ensure), returns=dtypes.int32)
            with k.when(k.call(pool.pointer_at(PoolSlot.PyErr_CheckSignals), returns=dtypes.int32) < 0):
                raised = pool + PoolSlot.RAISED
                k.call(pool.pointer_at(PoolSlot.PyErr_Fetch), raised, raised + 1, raised + 2)
                context[Slot.LAST_POLL] = HANDLER_RAISED
                (context + Slot.CANCEL).atomic_store(1)
            k.call(pool.pointer_at(PoolSlot.PyGILState_Release), state)
            # The handler forked, and this is the child. The tasks that workers had begun are lost.
            with k.when(pool[PoolSlot.ORPHANED].differs(0) & pool[PoolSlot.BUSY].differs(0)):
                (context + Slot.CANCEL).atomic_store(1)
