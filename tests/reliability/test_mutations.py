"""A quick slice of what `make fuzz` runs, and checks that the fuzzer can see a fault."""

import os
import signal

import fuzz
import numpy as np
import pytest
from capped import capped
from small_models import GRAPHS, small_model
from verdicts import judge

import rushlight as rl


def test_mutants_are_refused_or_agree_with_the_reference_device():
    found = list(fuzz.outcomes("mutations", range(80)))
    assert [entry for entry in found if entry[1] == "FAILED"] == []
    assert {"same", "refused"} <= {outcome for _, outcome, _ in found}


@capped
def test_the_models_that_are_mutated_are_sound():
    for number, graph in enumerate(GRAPHS):
        model, feeds = small_model(number, np.random.default_rng(0))
        assert judge(model.SerializeToString(), feeds) == "same", graph


def test_a_wrong_answer_is_seen(monkeypatch):
    model, feeds = small_model(0, np.random.default_rng(0))
    monkeypatch.setattr(rl.onnx.InferenceSession, "run", lambda *_: [feeds["x"]])
    with pytest.raises(AssertionError, match="compiled code gives"):
        judge(model.SerializeToString(), feeds)


@pytest.mark.parametrize("message", ["a size came out differently in compiled code", "it is not supported"])
def test_a_refusal_by_compiled_code_alone_is_seen(message, monkeypatch):
    def refuse(*_):
        raise rl.UnsupportedError(message)

    model, feeds = small_model(0, np.random.default_rng(0))
    monkeypatch.setattr(rl.onnx.InferenceSession, "run", refuse)
    with pytest.raises(AssertionError, match="only compiled code refuses"):
        judge(model.SerializeToString(), feeds)


def crash_at_one(kind, seed):
    if seed == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return "same"


def test_the_run_goes_on_after_a_crash():
    found = list(fuzz.outcomes("graphs", range(3), crash_at_one))
    assert found == [(0, "same", ""), (1, "FAILED", "the child died with the status -9"), (2, "same", "")]
