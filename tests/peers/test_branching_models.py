"""Real models with branches or suppression, as one C library and one session program, beside ONNX Runtime."""

import sys

import numpy as np
import onnxruntime

import rushlight as rl
from benchmarks import models, samples
from tests.deploy.libraries import Library, command

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


class Deployed:
    """A model built by the command with only its bounds. Calling it checks both our runners on one feed."""

    def __init__(self, path, folder, limits, most_growth=1.02):
        options = (f"--max={name}={limit}" for name, limit in limits.items())
        done = command(sys.executable, "-m", "rushlight", "build", path, "-o", folder, *options)
        assert "could not be traced" not in done.stdout + done.stderr
        self.library = Library(folder).link()
        assert self.library.weights.stat().st_size <= most_growth * path.stat().st_size
        self.session, self.peer = (
            rl.onnx.InferenceSession(path, strict=True),
            onnxruntime.InferenceSession(path),
        )

    def __call__(self, *arrays, tolerance=1e-4):
        feed = {port.name: np.asarray(x) for port, x in zip(self.peer.get_inputs(), arrays, strict=True)}
        expected = self.peer.run(None, feed)
        for results in (
            self.library(*arrays, outputs=len(expected), threads=2),
            self.session.run(None, feed),
        ):
            for result, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)
        return expected

    @property
    def program_count(self):
        return self.session.stats.compilations


def test_a_wake_word_is_verified_when_it_is_heard(tmp_path):
    """No recording is at hand, but some random features pass for the word."""
    model, candidates = Deployed(models.hey_jarvis(), tmp_path, {}), floats(100, 1, 16, 96)
    ranked = sorted(candidates, key=lambda x: model.peer.run(None, {"x.1": x})[0].item())
    scores = [model(ranked[place])[0].item() for place in (0, -1, 50, 1)]
    assert scores[0] < 0.1 < 0.9 < scores[1]  # A score over 0.5 can only be the verifier's.
    assert model.program_count == 1


def test_voice_activity_at_both_sample_rates(tmp_path):
    model = Deployed(models.silero_vad(), tmp_path, {"input[0]": 4, "input[1]": 576, "state[1]": 4})
    for rate, length, batch in [(16000, 576, 2), (8000, 288, 2), (16000, 576, 4), (8000, 288, 1)]:
        state = np.zeros((2, batch, 128), np.float32)
        for pitch in (120, 150, 200):
            voice = np.sign(np.sin(2 * np.pi * pitch * np.arange(length, dtype=np.float32) / rate))
            _, state = model(0.3 * voice + 0.01 * floats(batch, length), state, rate)
    assert model.program_count == 1


def test_a_detector_with_suppression(tmp_path):
    """The 3x3 filters of Winograd's convolutions take more room than in the file."""
    limits = {"batch": 2, "height": 224, "width": 224}
    model = Deployed(models.yolo_with_suppression(), tmp_path, limits, most_growth=1.2)
    pair = samples.photographs()[:2]
    counts = [
        len(model(np.ascontiguousarray(images), np.float32([least]), tolerance=1e-3)[0])
        for images, least in [(pair, 0.25), (pair[:1, :, :128, 32:], 0.25), (pair[:, :, -64:, :64], 0.9)]
    ]
    assert counts == [2, 1, 0]  # Each crop of the astronaut has one face.
    assert model.program_count == 1


def test_a_decoder_merged_with_its_cached_form(tmp_path):
    limits = {"batch": 3, "length": 8, "source": 20, "past": 30}
    model = Deployed(models.t5_merged_decoder(), tmp_path, limits)
    for batch, length, source in [(2, 3, 11), (1, 1, 20)]:
        context = np.arange(source) < RANDOM.integers(2, source + 1, (batch, 1)), floats(batch, source, 128)
        context = context[0].astype(np.int64), context[1]
        cache = [np.zeros((batch, 4, size, 32), np.float32) for size in (0, 0, source, source) * 2]
        ids = RANDOM.integers(1000, size=(batch, length))
        for step in range(3):
            logits, *present = model(ids, *context, *cache, [step > 0])
            ids, cache = (
                logits[:, -1:].argmax(2),
                [new if len(new) else old for new, old in zip(present, cache)],
            )
        assert cache[0].shape == (batch, 4, length + 2, 32)
    assert model.program_count == 1
