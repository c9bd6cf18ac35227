from pathlib import Path

import numpy as np

INPUTS = ("-i", "ids=[[1,9]]", "-i", "bias=0")


def test_a_compiled_file_runs_without_its_model(rushlight, embedding, table):
    outcome = rushlight("compile", embedding, "-o", "model.rushlight", "--target", "host,aarch64+dotprod")
    assert (outcome.status, outcome.err) == (0, "")
    assert "runs here" in outcome.out
    embedding.unlink()

    assert rushlight("run", "model.rushlight", *INPUTS, "-o", "out.npz").status == 0
    np.testing.assert_array_equal(np.load("out.npz")["states"], np.maximum(table[[[1, 9]]], 0))
    described = rushlight("inspect", "model.rushlight").out
    assert "ids   int64    [batch, length]" in described
    assert "Compiled plans for aarch64+dotprod" in described
    timed = rushlight("bench", "model.rushlight", "--dim", "length=3", "--seconds", 0, "--rounds", 1)
    assert "[1, 3]" in timed.out
    rushlight("bench", "model.rushlight", "--profile").assert_refused("need the ONNX file")
    rushlight("compile", "model.rushlight", "-o", "again.rushlight").assert_refused("not an ONNX model")
    rushlight("run", ".", *INPUTS).assert_refused("holds no .onnx file, but model.rushlight")

    Path("model.rushlight").write_bytes(Path("model.rushlight").read_bytes()[:-9])
    for command in ("run", "bench", "inspect"):
        rushlight(command, "model.rushlight").assert_refused("model.rushlight is truncated")


def test_examples_and_what_is_left_out(rushlight, write_model):
    model = write_model(
        "total (float[n, 3] x, int64[1] axes) => (y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    )
    np.savez("last.npz", axes=[-1])
    outcome = rushlight("compile", model, "-o", "model.rushlight", "--example", "last.npz")
    assert "A run may be refused for" in outcome.out
    assert "6, 15" in rushlight("run", "model.rushlight", "-i", "x=[[1,2,3],[4,5,6]]", "-i", "axes=-1").out


def test_the_name_must_say_that_it_is_code(rushlight, embedding):
    rushlight("compile", embedding, "-o", "fast.onnx").assert_refused("machine code", ".rushlight")
