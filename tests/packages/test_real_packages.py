"""Packages from PyPI do their main jobs under `rushlight exec`, and agree with ONNX Runtime."""

import pytest

from benchmarks.package_jobs import JOBS
from benchmarks.package_worker import assert_agreement, started

INPUTS = range(3)


@pytest.mark.parametrize("package", JOBS)
def test_a_package_runs_unchanged(package):
    with started(package, on_rushlight=False) as peer, started(package, on_rushlight=True) as worker:
        assert (peer.runtime, worker.runtime) == ("onnxruntime", "rushlight")
        theirs, ours = peer.answers(INPUTS), worker.answers(INPUTS)
    assert_agreement([answer.result for answer in ours], [answer.result for answer in theirs])
    assert ours[0].compilations == ours[-1].compilations > 0, "the first input's programs serve the others"
