"""The caps themselves: a test that passes under them must have been able to fail."""

import os
import signal
import threading
import time

import pytest
from capped import ChildError, capped, run_capped, run_script


@capped
def test_a_capped_test_runs_in_a_session_of_its_own(tmp_path):
    assert os.getsid(0) == os.getpid()
    assert tmp_path.is_dir()


def test_results_come_back():
    assert run_capped(divmod, 7, 2) == (3, 1)
    assert run_script("import sys; print(sys.argv[1])", 5) == "5\n"


def fail_in_a_thread():
    thread = threading.Thread(target=divmod, args=(1, 0))
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("call", "seconds", "message"),
    [
        ((divmod, 1, 0), 120, "ZeroDivisionError"),
        ((fail_in_a_thread,), 120, "ZeroDivisionError"),
        ((bytearray, 3 << 30), 120, "MemoryError"),
        ((signal.raise_signal, signal.SIGKILL), 120, "status -9"),
        ((time.sleep, 600), 0.1, "still running"),
    ],
)
def test_failures_come_back(call, seconds, message):
    with pytest.raises(ChildError, match=message):
        run_capped(*call, seconds=seconds)


def test_a_script_is_capped_too():
    with pytest.raises(ChildError, match="MemoryError"):
        run_script("bytearray(3 << 30)")
