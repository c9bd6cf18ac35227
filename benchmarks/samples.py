"""Real inputs: the prose of Python's language reference, scikit-image's photographs, and a recording."""

import importlib.metadata
import re
import wave
from pydoc_data.topics import topics

import huggingface_hub
import numpy as np

from benchmarks import model_store, models
from rushlight.core.dtypes import Array

_PHOTOGRAPHS = (
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png", "coins.png"),
    *("grass.png", "gravel.png", "motorcycle_left.png", "rocket.jpg"),
)
_SIDE = 224


def paragraphs() -> list[str]:
    """Those that are all prose: code, tables and lists are indented or begin with a mark."""
    blocks = (block for _, text in sorted(topics.items()) for block in text.split("\n\n"))
    prose = (block for block in blocks if re.match(r"[A-Z][a-z ]", block) and "\n " not in block)
    return list(dict.fromkeys(" ".join(block.split()) for block in prose if block.endswith(".")))


def sentences() -> list[str]:
    found = (sentence for text in paragraphs() for sentence in re.split(r"(?<=\.) (?=[A-Z])", text))
    return [sentence for sentence in dict.fromkeys(found) if 40 <= len(sentence) <= 300]


def tokenizer(repository: str):
    from tokenizers import Tokenizer

    result = Tokenizer.from_file(huggingface_hub.hf_hub_download(repository, "tokenizer.json"))
    result.no_padding()
    result.no_truncation()
    return result


def passages(repository: str, count: int, length: int) -> Array:
    """Consecutive runs of the text's tokens."""
    tokens = tokenizer(repository).encode(" ".join(paragraphs()), add_special_tokens=False).ids
    return np.array(tokens[: count * length], np.int64).reshape(count, length)


def minilm_feed(tokens: Array) -> dict[str, Array]:
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


def minilm_passage(length: int) -> dict[str, Array]:
    vocabulary = tokenizer(models.MINILM_REPOSITORY)
    vocabulary.enable_truncation(length)
    return minilm_feed(np.array([vocabulary.encode(" ".join(paragraphs())).ids], np.int64))


def speech() -> Array:
    """Thirty seconds of a conversation, from pyannote's package, at 16 kHz and from -1 to 1."""
    path = model_store.from_wheel("speech", "pyannote.audio==3.3.2", "pyannote/audio/sample/sample.wav")
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(1 << 15)


def whisper_feed(waveform: Array) -> dict[str, Array]:
    from transformers import WhisperFeatureExtractor

    return dict(WhisperFeatureExtractor()(waveform, sampling_rate=16000, return_tensors="np"))


def image_feed(images: Array) -> dict[str, Array]:
    """Give photographs about the mean and deviation that models trained on ImageNet expect."""
    return {"pixel_values": (images - 0.45) / 0.225}


def photographs() -> Array:
    """Four overlapping crops of each, as (image, colour, row, column) from 0 to 1."""
    from PIL import Image, ImageOps

    package, side, crops = importlib.metadata.distribution("scikit-image"), 256, []
    for name in _PHOTOGRAPHS:
        with Image.open(package.locate_file(f"skimage/data/{name}")) as image:
            pixels = np.asarray(ImageOps.fit(image.convert("RGB"), (side, side)), np.float32) / 255
        corners = (0, side - _SIDE)
        crops += [pixels[top : top + _SIDE, left : left + _SIDE] for top in corners for left in corners]
    return np.stack(crops).transpose(0, 3, 1, 2).copy()
