"""What runs inside one of a loader's processes."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import Any, Literal

import numpy as np

from rushlight.functions.randomness.generator import manual_seed
from rushlight.runtime.threads import set_num_threads
from rushlight.utils.data.fetching import Fetcher

Request = Literal["fetch", "rewind", "stop"]
Outcome = Literal["batch", "error", "end"]


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere None."""
    return _current


def serve(
    connection: Connection, info: WorkerInfo, fetcher: Fetcher, initialise: Callable[[int], object] | None
) -> None:
    """Answer each "fetch" with one outcome, in order, until told to stop."""
    global _current
    _current = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops us.
    set_num_threads(1)
    manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(divmod(info.seed, 2**32))
    # Threads keep both directions of the pipe moving, so neither process blocks on a full one.
    requests: SimpleQueue[tuple[Request, Any]] = SimpleQueue()
    replies: SimpleQueue[bytes] = SimpleQueue()
    stopped = threading.Event()
    threading.Thread(target=_listen, args=(connection, requests, stopped), daemon=True).start()
    threading.Thread(target=_send, args=(connection, replies), daemon=True).start()
    failure = None
    try:
        if initialise is not None:
            initialise(info.id)
    except Exception as error:
        failure = _report(error, info)
    while True:
        request, indices = requests.get()
        if stopped.is_set():
            return
        if request == "rewind":
            fetcher.rewind()
        else:
            replies.put(failure or _fetch(fetcher, indices, info))


def _listen(
    connection: Connection, requests: SimpleQueue[tuple[Request, Any]], stopped: threading.Event
) -> None:
    parent: Any = multiprocessing.parent_process()
    try:
        while parent.sentinel not in wait([connection, parent.sentinel]):
            request = connection.recv()
            if request[0] == "stop":
                stopped.set()
            requests.put(request)
    except (EOFError, OSError):
        pass  # The parent is gone.
    except Exception:
        traceback.print_exc()
    os._exit(1)


def _send(connection: Connection, replies: SimpleQueue[bytes]) -> None:
    with suppress(OSError):  # The parent is gone.
        while True:
            connection.send_bytes(replies.get())


def _fetch(fetcher: Fetcher, indices: Any, info: WorkerInfo) -> bytes:
    try:
        return pickle.dumps(("batch", fetcher.fetch(indices)), pickle.HIGHEST_PROTOCOL)
    except StopIteration:
        return pickle.dumps(("end", None))
    except Exception as error:
        return _report(error, info)


def _report(error: Exception, info: WorkerInfo) -> bytes:
    """The error for the parent to raise, with this process's traceback as a note."""
    note = f"Raised in DataLoader worker {info.id}:\n{''.join(traceback.format_exception(error))}"
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:  # Many exceptions cannot be rebuilt from their arguments.
        portable = RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note(note)
    return pickle.dumps(("error", portable))
