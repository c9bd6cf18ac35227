"""The memory of a thread pool: an array of 8-byte slots, shared by its code and by its host."""

import enum
import zlib

#: Slots come in groups of two cache lines (some processors fetch pairs), so that what one thread writes
#: does not slow another's reads.
GROUP = 16


class PoolSlot(enum.IntEnum):
    THREADS = 0
    #: Set in a forked child, which has none of the workers.
    ORPHANED = 1
    #: The host's functions. The first two are called as Python's `PyThread_acquire_lock_timed` and
    #: `PyThread_release_lock` are, and YIELD gives the core to another thread.
    ACQUIRE_LOCK = 2
    RELEASE_LOCK = 3
    YIELD = 4
    #: Only for Python's signal handlers: the thread that runs them, and the C functions of these names.
    MAIN_THREAD = 5
    PyThread_get_thread_ident = 6
    PyGILState_Ensure = 7
    PyGILState_Release = 8
    PyErr_CheckSignals = 9
    PyErr_Fetch = 10
    #: Three slots: the type, the value and the traceback of what a signal handler raised.
    RAISED = 11
    #: Only for a pool that borrows its workers from OpenMP: that library's functions of these names.
    GOMP_parallel = 14
    omp_get_thread_num = 15
    #: Not 0 while a caller has the pool.
    BUSY = GROUP
    #: The tickets of the latest loop. Idle workers watch STOP, and end once it is negative.
    START = 2 * GROUP
    STOP = 2 * GROUP + 1
    #: The task that the first ticket stands for, and how to run it.
    FIRST_TASK = 2 * GROUP + 2
    FUNCTION = 2 * GROUP + 3
    CONTEXT = 2 * GROUP + 4
    #: A record for each thread, of which the first is the caller's.
    RECORDS = 3 * GROUP


class ThreadSlot(enum.IntEnum):
    #: No ticket of this thread's range below this one is free.
    NEXT = 0
    #: In the record of a team's first thread: how many tasks the team has ever finished.
    FINISHED = GROUP
    ASLEEP = 2 * GROUP
    LOCK = 2 * GROUP + 1
    POOL = 2 * GROUP + 2
    NUMBER = 2 * GROUP + 3


RECORD_SLOTS = 3 * GROUP

# Raise this with any change to the pool's code that compiled files are to benefit from.
_REVISION = 1
#: A compiled file brings the pool's code, which serves any release in which this is the same.
POOL_KIND = zlib.crc32(repr((_REVISION, RECORD_SLOTS, *PoolSlot, *ThreadSlot)).encode())
