"""The threads behind `InferenceSession.run_async`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rushlight.core import forks

Callback = Callable[[list[Any], Any, str], object]

_executor = functools.cache(functools.partial(ThreadPoolExecutor, thread_name_prefix="rushlight"))
forks.at_fork(after_in_child=_executor.cache_clear)


def submit(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    """Call `run` on another thread, and then `callback` with its results or with its error's message."""

    def work() -> None:
        try:
            results, message = run(), ""
        except Exception as error:
            results, message = [], str(error) or type(error).__name__
        try:
            callback(results, user_data, message)
        except Exception:  # No caller is waiting to hear of it.
            sys.excepthook(*sys.exc_info())

    _executor().submit(work)
