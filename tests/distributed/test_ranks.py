"""Jobs of two ranks under mpiexec."""

import pytest

from tests.distributed.launching import run_ranks
from tests.distributed.ranks import CHECKS


@pytest.fixture(scope="module")
def job():
    return run_ranks("ranks.py")


@pytest.mark.parametrize("name", [function.__name__ for function in CHECKS])
def test_on_both_ranks(job, name):
    _, output = job
    assert output.count(f"{name} passed") == 2, output


def test_a_job_that_succeeds_exits_with_zero(job):
    status, output = job
    assert status == 0, output


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("exception", "ValueError: a bad batch"),
        ("early", "wait_for_every_rank_to_join"),
        ("exit", "barrier cannot go on: rank 1 has exited"),
        ("kill", "signal 9"),
        ("stall", "rank 0 waited 0.5 s for the others in"),
    ],
)
def test_a_failing_rank_ends_the_job(way, message):
    status, output = run_ranks("failing_ranks.py", way, timeout=25)
    assert status != 0
    assert message in output
