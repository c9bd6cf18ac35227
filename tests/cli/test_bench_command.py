import multiprocessing
import re

import numpy as np
import pytest

QUICK = ("--seconds", 0, "--rounds", 2)


def test_beside_onnxruntime(rushlight, embedding):
    outcome = rushlight(
        "bench",
        embedding,
        "--dim",
        "length=50",
        "--against",
        "onnxruntime",
        "--threads",
        1,
        "--strict",
        *QUICK,
    )
    assert (outcome.status, outcome.err) == (0, "")
    assert re.search(r"ids +int64 +\[1, 50\]", outcome.out)
    assert "threads: 1" in outcome.out
    assert "agree with onnxruntime (relative error 0.0e+00)" in outcome.out
    assert re.search(r"rushlight is \d+\.\d\d times as fast as onnxruntime", outcome.out)
    assert not multiprocessing.active_children()


def test_results_that_disagree_are_not_timed(rushlight, write_model):
    # No two implementations of exp round all of these alike.
    model = write_model("exponential (float[10000] x) => (float[10000] y) { y = Exp(x) }")
    outcome = rushlight("bench", model, "--against", "onnxruntime", "--tolerance", 0, *QUICK)
    outcome.assert_refused("disagree with onnxruntime", '"y"')
    assert outcome.out == ""
    assert not multiprocessing.active_children()


def test_maps_are_compared(rushlight, write_model):
    model = write_model("""classify (float[n, 2] x) => (seq(map(string, float)) scores) {
        scores = ai.onnx.ml.ZipMap<classlabels_strings = ["yes", "no"]>(x) }""")
    assert "agree with onnxruntime" in rushlight("bench", model, "--against", "onnxruntime", *QUICK).out


def test_an_error_in_the_worker_is_one_message(rushlight, embedding):
    np.save("ids.npy", np.array([[1234]]))
    rushlight("bench", embedding, "--input", "ids=ids.npy", *QUICK).assert_refused("1234", "out of range")


def test_a_model_that_the_peer_refuses(rushlight, write_model):
    model = write_model("narrow (bfloat16[3] x) => (bfloat16[3] y) { y = Neg(x) }")
    outcome = rushlight("bench", model, "--against", "onnxruntime", *QUICK)
    outcome.assert_refused("onnxruntime cannot run the model")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--dim", "width=3"), '"batch", "length"'),
        (("--dim", "batch"), "NAME=N"),
        (("--dim", "batch=-1"), "NAME=N"),
        (("--dim", "batch=1.5"), "NAME=N"),
        (("--dim", "batch=" + "9" * 5000), "NAME=N"),
        (("--dim", "batch=1", "--dim", "batch=2"), "twice"),
        (("--dim", f"batch={10**15}"), "too large"),
        (("--against", "abacus"), "onnxruntime"),
        (("--seconds", "inf"), "--seconds"),
        (("--tolerance", "nan"), "--tolerance"),
        (("--rounds", "0"), "--rounds"),
    ],
)
def test_bad_arguments(rushlight, embedding, arguments, cause):
    rushlight("bench", embedding, *arguments).assert_refused(cause)
