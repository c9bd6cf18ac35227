"""The context: all that generated code knows about one call.

It is an array of 8-byte slots: this header, then the value of each symbol, then the address of each
buffer. Code holds no address of its own, so one object file serves any process and any number of
calls at once.
"""

import enum


class Slot(enum.IntEnum):
    ARENA = 0
    THREADS = 1
    #: `void parallel_for(void *pool, void (*task)(context, index, worker), context, int64 count)`.
    #: It returns when every index below `count` has run; `worker` is less than THREADS.
    #: A long task on worker 0 calls it with a count of 0, as a chance to set CANCEL.
    PARALLEL_FOR = 2
    POOL = 3
    #: The caller may set this at any time to end the run. `parallel_for` may then skip tasks.
    CANCEL = 4
    STATUS = 5
    #: With a status: which launch failed, which of its checks, and the value and bound at fault.
    LAUNCH = 6
    CHECK = 7
    VALUE = 8
    BOUND = 9
    #: Set by the driver: the slots of the running launch's buffers, and the workers' own memory.
    ARGUMENTS = 10
    SCRATCH = 11
    SCRATCH_STRIDE = 12
    #: 0 at first, and then `parallel_for`'s own.
    LAST_POLL = 13


HEADER_SLOTS = len(Slot)

#: Of the arena, of everything in it, and of packed weights: one cache line, and the widest vector.
ALIGNMENT = 64

#: `void run(context, int64 first_launch, int64 stop_launch)`
ENTRY_POINT = "run"


class Status(enum.IntEnum):
    OK = 0
    INDEX_OUT_OF_RANGE = 1
    DIVISION_BY_ZERO = 2
    CANCELLED = 3
    #: A condition of the primitive `check` is false.
    BAD_VALUE = 4
