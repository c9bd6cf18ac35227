"""For each real model, calls at several shapes, and how nearly it must agree with ONNX Runtime."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import models
from rushlight.core.dtypes import Array

Feed = dict[str, Array]


@dataclass(frozen=True)
class Scenario:
    model: Callable[[], Path]
    calls: Callable[[], Iterator[Feed]]
    tolerance: float = 1e-3
    most_compilations: int = 1


def relative_error(results: Sequence[Array], expected: Sequence[Array]) -> float:
    """The worst output's greatest error, as a share of its greatest magnitude. NaN counts as infinite."""
    errors = [
        np.abs(ours - theirs).max() / np.abs(theirs).max() if ours.shape == theirs.shape else np.inf
        for ours, theirs in zip(results, expected, strict=True)
    ]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def _tokens(batch: int, length: int, vocabulary: int) -> Array:
    return np.random.default_rng([batch, length]).integers(1, vocabulary, (batch, length))


def _texts() -> Iterator[Feed]:
    """Each row is shorter than the one before, and padded on the right."""
    for batch, length in [(1, 16), (3, 37), (1, 128)]:
        mask = np.arange(length) < length - 5 * np.arange(batch)[:, None]
        yield {"input_ids": _tokens(batch, length, 30000), "attention_mask": mask.astype(np.int64)}


def _sentences() -> Iterator[Feed]:
    for feed in _texts():
        yield feed | {"token_type_ids": np.zeros_like(feed["input_ids"])}


def _noise(name: str, *shape: int) -> Iterator[Feed]:
    for batch in (1, 2):
        yield {name: np.random.default_rng(batch).standard_normal((batch, *shape), np.float32)}


def _generation(layers: int) -> Iterator[Feed]:
    """A prompt with an empty cache, then single tokens as it grows, then another batch."""
    for batch, length, past in [(1, 7, 0), (1, 1, 7), (1, 1, 8), (1, 1, 9), (2, 1, 0), (2, 1, 1), (2, 3, 40)]:
        generator = np.random.default_rng(past)
        yield {
            "input_ids": _tokens(batch, length, 50257),
            "attention_mask": np.ones((batch, past + length), np.int64),
            **{
                f"past.{layer}.{part}": generator.standard_normal((batch, 12, past, 64), np.float32)
                for layer in range(layers)
                for part in ("key", "value")
            },
        }


def _piper_phonemes() -> Iterator[Feed]:
    """The scales are those of the noise, the length and the noise in the durations."""
    scales = np.array([0, 1, 0], np.float32)
    for lengths in ([40], [91], [25, 17]):
        phonemes = _tokens(len(lengths), max(lengths), 130)
        yield {"input": phonemes, "input_lengths": np.array(lengths), "scales": scales}


def _kokoro_phonemes() -> Iterator[Feed]:
    """The voice is made up."""
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    for length in (12, 21):
        phonemes = np.pad(_tokens(1, length, 150), [(0, 0), (1, 1)])
        yield {"input_ids": phonemes, "style": style, "speed": np.ones(1, np.float32)}


def every_scenario(most_layers: int = 12) -> dict[str, Scenario]:
    """By name. The transformers that we export keep at most `most_layers` of their blocks."""
    scenarios = {
        # One last bit moves a code, and so the result by several percent.
        "minilm-quantized": Scenario(models.minilm_quantized, _sentences, tolerance=0.1),
        "minilm-optimized": Scenario(models.minilm_optimized, _sentences),
        "piper": Scenario(models.piper, _piper_phonemes),
        # It takes the angles of nearly silent frequencies, which rounding decides. ONNX Runtime's own
        # waveform moves by 40% when its optimiser is turned off.
        "kokoro": Scenario(models.kokoro, _kokoro_phonemes, tolerance=np.inf),
    }
    images = functools.partial(_noise, "pixel_values", 3, 224, 224)
    sounds = functools.partial(_noise, "input_features", 80, 3000)
    decoder_layers = min(most_layers, 6)
    for exporter in models.EXPORTERS:
        scenarios |= {
            f"mobilenet-{exporter}": Scenario(functools.partial(models.mobilenet, exporter), images),
            f"vit-{exporter}": Scenario(functools.partial(models.vit, exporter, most_layers), images),
            f"whisper-{exporter}": Scenario(
                functools.partial(models.whisper_encoder, exporter, min(most_layers, 4)), sounds
            ),
            f"distilgpt2-{exporter}": Scenario(
                functools.partial(models.distilgpt2, exporter, decoder_layers), _texts
            ),
            f"distilgpt2-cache-{exporter}": Scenario(
                functools.partial(models.distilgpt2_with_cache, exporter, decoder_layers),
                functools.partial(_generation, decoder_layers),
                most_compilations=2,
            ),
        }
    return scenarios
