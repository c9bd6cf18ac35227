"""Published models, wholly as generated code, beside ONNX Runtime."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rushlight as rl
from benchmarks import models
from rushlight.core.errors import RushlightError

VOCABULARY = 30522


def sentences(batch, length, padded=True):
    """Random tokens, each row padded from a random length on."""
    generator = np.random.default_rng([batch, length])
    lengths = generator.integers(1, length + 1, (batch, 1)) if padded else np.full((batch, 1), length)
    mask = (np.arange(length) < lengths).astype(np.int64)
    return {
        "input_ids": generator.integers(VOCABULARY, size=mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": generator.integers(2, size=mask.shape) * mask,
    }


def assert_agree(session, peer, inputs):
    (actual,), (expected,) = session.run(None, inputs), peer.run(None, inputs)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.fixture(scope="module")
def minilm():
    return rl.onnx.InferenceSession(models.minilm(), strict=True)


@pytest.fixture(scope="module")
def minilm_peer():
    return onnxruntime.InferenceSession(models.minilm())


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("shape", [(1, 16), (1, 128), (5, 37)])
def test_minilm_agrees(minilm, minilm_peer, shape, padded):
    assert_agree(minilm, minilm_peer, sentences(*shape, padded))


def test_minilm_agrees_on_masks_with_holes_and_empty_rows(minilm, minilm_peer):
    inputs = sentences(3, 40, padded=False)
    inputs["attention_mask"][0, :33] = 0
    inputs["attention_mask"][1, ::2] = 0
    inputs["attention_mask"][2] = 0
    assert_agree(minilm, minilm_peer, inputs)


def test_minilm_describes_itself_as_the_peer_does(minilm, minilm_peer):
    def described(session):
        return [
            (value.name, value.type, value.shape) for value in session.get_inputs() + session.get_outputs()
        ]

    assert described(minilm) == described(minilm_peer)


def test_one_compilation_serves_every_shape(minilm_peer, monkeypatch, tmp_path):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))  # So that it is traced at 1x1, not fetched.
    session = rl.onnx.InferenceSession(models.minilm(), strict=True)
    shapes = [(1, 1), (16, 1), (1, 512), (16, 512), (2, 2), (12, 12), (7, 15), (3, 17), (2, 32), (9, 33)]
    shapes += [(4, 63), (16, 128), (3, 129), (1, 384), (2, 511)]
    random.Random(0).shuffle(shapes)
    for shape in [(1, 1), *shapes]:
        assert_agree(session, minilm_peer, sentences(*shape))
        assert session.stats.compilations == 1, shape


def _with_token(token):
    ids = sentences(2, 9)["input_ids"]
    ids[1, 4] = token
    return {"input_ids": ids}


MISTAKES = {
    "token past the table": (_with_token(VOCABULARY), "index 30522 is out of range"),
    "token before the table": (_with_token(-VOCABULARY - 1), "index -30523 is out of range"),
    "token past 32 bits": (_with_token(2**40), f"index {2**40} is out of range"),
    "missing": ({"attention_mask": None}, "attention_mask"),
    "misnamed": ({"attention_mask": None, "mask": np.ones((2, 9), np.int64)}, '"mask"'),
    "wrong dtype": ({"input_ids": np.ones((2, 9), np.float32)}, "input_ids.*int64.*float32"),
    "wrong rank": ({"input_ids": np.ones(9, np.int64)}, "input_ids.*shape"),
    "unequal lengths": ({"attention_mask": np.ones((2, 8), np.int64)}, "sequence_length"),
    "too long": (sentences(1, 513), "512"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_session_outlives_a_bad_input(minilm, minilm_peer, mistake):
    changes, cause = MISTAKES[mistake]
    good = sentences(2, 9)
    minilm.run(None, good)
    with pytest.raises(RushlightError, match=cause):
        minilm.run(None, {name: array for name, array in (good | changes).items() if array is not None})
    assert_agree(minilm, minilm_peer, good)
    assert minilm.stats.compilations == 1


def test_resnet50_agrees_at_any_batch():
    session = rl.onnx.InferenceSession(models.resnet50(), strict=True)
    peer = onnxruntime.InferenceSession(models.resnet50())
    for batch in (1, 3, 2):
        images = np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)
        assert_agree(session, peer, {"pixel_values": images})
    assert session.stats.compilations == 1


def test_the_demo_finds_a_sentence_by_its_meaning():
    demo = Path(__file__).parents[2] / "examples" / "semantic_search.py"
    printed = subprocess.check_output([sys.executable, demo, "a sleepy cat"], text=True).splitlines()
    question = next(number for number, line in enumerate(printed) if line.startswith("a sleepy cat"))
    assert "The kitten slept" in printed[question + 1]
    assert printed[-1].startswith("Compilations: 1.")
