"""The context: all that generated code knows about one call.

It is an array of 8-byte slots: this header, the value of each symbol, the capacity of each block, the
address of each buffer, and then the driver's own slots. Code holds no address of its own, so one object
file serves any process and any number of calls at once.

Compiled files outlast releases, so the slots up to BOUND, LAST_POLL and the statuses keep their numbers.
"""

import enum


class Slot(enum.IntEnum):
    #: Memory for the inside of one stage at a time, and its size in bytes.
    ARENA = 0
    ARENA_BYTES = 1
    THREADS = 2
    #: `void parallel_for(void *pool, void (*task)(context, index, worker), context, int64 count)`.
    #: It returns when every index below `count` has run; `worker` is less than THREADS.
    #: A long task on worker 0 calls it with a count of 0, as a chance to set CANCEL.
    PARALLEL_FOR = 3
    POOL = 4
    #: The caller may set this at any time to end the run. `parallel_for` may then skip tasks.
    CANCEL = 5
    STATUS = 6
    #: The launch that is running or comes next. The other three explain a status: see `Status`.
    LAUNCH = 7
    CHECK = 8
    VALUE = 9
    BOUND = 10
    #: Set by the driver: the slots of the running launch's buffers, and the workers' own memory. The slots of
    #: the launch's sizes lie before those of its buffers, in reverse.
    ARGUMENTS = 11
    SCRATCH = 12
    SCRATCH_STRIDE = 13
    #: 0 at first, and then `parallel_for`'s own.
    LAST_POLL = 14
    #: 0 at first, and then the place from which the driver goes on when it is called again.
    RESUME = 15
    #: Unless this is 0, the driver pauses once LAUNCH + 1 has reached it, and sets it to 1 after each stage.
    PAUSE = 16


HEADER_SLOTS = len(Slot)

#: In LAST_POLL: one of Python's signal handlers raised, and the pool holds the exception.
HANDLER_RAISED = -1

#: `void run(context)`
ENTRY_POINT = "run"


class Status(enum.IntEnum):
    """Why the driver has returned."""

    OK = 0
    #: These two and BAD_VALUE name a LAUNCH and one of its checks. An index is VALUE, and its axis has BOUND.
    INDEX_OUT_OF_RANGE = 1
    DIVISION_BY_ZERO = 2
    CANCELLED = 3
    #: A condition of the primitive `check` is false.
    BAD_VALUE = 4
    #: With these three, CHECK is the number of one of the program's `stops`.
    GUARD_FAILED = 5
    #: A size is VALUE, and its limit is BOUND.
    PAST_BOUND = 6
    #: A tensor would have so many elements that offsets could overflow.
    TOO_LARGE = 7
    #: The rest are requests: the host serves them, and calls the driver again.
    #: The arena must have VALUE bytes. Nothing in it is live.
    NEEDS_ARENA = 8
    #: The block number CHECK must have VALUE bytes, of which the first BOUND are to stay as they are.
    NEEDS_BLOCK = 9
    #: The host is to carry out the stop number CHECK.
    NEEDS_HOST = 10
    #: In the stage that is the stop number CHECK.
    PAUSED = 11
