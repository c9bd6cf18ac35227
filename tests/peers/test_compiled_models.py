"""Real models, from compiled files, beside ONNX Runtime."""

import numpy as np
import onnxruntime

from benchmarks import models
from rushlight.deploy import compile_to_file
from rushlight.measurement.agreement import relative_error
from rushlight.onnx import InferenceSession
from rushlight.onnx.outline import Outline
from rushlight.onnx.sample_inputs import sample_inputs


def assert_agrees(model, folder, feeds, tolerance=1e-4):
    compile_to_file(model, folder / "model.rushlight")
    ours, theirs = InferenceSession(folder / "model.rushlight"), onnxruntime.InferenceSession(model)
    for feed in feeds:
        for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert relative_error(actual, expected) <= tolerance


def test_a_decoder_with_and_without_a_past(tmp_path):
    outline = Outline(model := models.distilgpt2_with_cache("dynamo", 2))
    sizes = (
        {"batch": batch, "length": length, "past": past, "total": past + length}
        for batch, length, past in ((1, 5, 0), (1, 1, 5), (2, 3, 1))
    )
    assert_agrees(model, tmp_path, (sample_inputs(outline, each) for each in sizes))


def test_both_sample_rates_of_a_voice_detector(tmp_path):
    random = np.random.default_rng(0).random
    feeds = (
        {
            "input": random((n, length), np.float32),
            "state": random((2, n, 128), np.float32),
            "sr": np.array(rate),
        }
        for n, length, rate in ((1, 576, 16000), (3, 288, 8000))
    )
    assert_agrees(models.silero_vad(), tmp_path, feeds)


def test_a_voice_whose_length_depends_on_the_data(tmp_path):
    feeds = (
        {
            "input": np.random.default_rng(0).integers(1, 130, (1, count)),
            "input_lengths": np.array([count]),
            "scales": np.array([0, 1, 0], np.float32),  # No noise.
        }
        for count in (1, 20)
    )
    assert_agrees(models.piper(), tmp_path, feeds, tolerance=1e-3)
