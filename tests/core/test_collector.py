"""The collector of cycles is paused only while we compile."""

import gc
import os

import pytest

from rushlight.core.collector import collector_paused


def is_enabled_in_child():
    if (child := os.fork()) == 0:
        os._exit(gc.isenabled())
    return bool(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_ends_our_pause_but_not_the_users():
    with collector_paused(), collector_paused():
        assert not gc.isenabled()
        assert is_enabled_in_child()
    assert gc.isenabled()
    gc.disable()
    try:
        with collector_paused():
            assert not is_enabled_in_child()
        assert not gc.isenabled()
    finally:
        gc.enable()
