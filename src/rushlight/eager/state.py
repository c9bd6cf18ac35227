"""What each thread is doing at the moment."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rushlight.eager.tracing import Trace


class _State(threading.local):
    #: While this is set, operations add nodes to it instead of computing.
    trace: Trace | None = None
    grad_enabled: bool = True


state = _State()
