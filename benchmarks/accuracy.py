"""What `precision="bfloat16"` and `precision="int8"` do to real models' answers on real inputs."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import models, publishing, samples, workloads
from rushlight.core.dtypes import Array
from rushlight.core.precision import PRECISIONS
from rushlight.onnx import InferenceSession

Rows = Iterator[tuple[str, ...]]
_PASSAGE_TOKENS = 128


def _answers(
    model: Path, feeds: Iterable[dict[str, Array]], keep: Callable[[list[Array]], Array]
) -> list[Array]:
    """For each precision, float32 first: what `keep` takes from the outputs for each feed."""
    feeds = list(feeds)
    sessions = (InferenceSession(model, strict=True, precision=precision) for precision in PRECISIONS)
    return [np.stack([keep(session.run(None, feed)) for feed in feeds]) for session in sessions]


def _first(outputs: list[Array]) -> Array:
    return outputs[0][0]


def _unit(vectors: Array) -> Array:
    vectors = vectors.astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _cosines(name: str, what: str, answers: list[Array]) -> Rows:
    cosines = [(_unit(vectors) * _unit(answers[0])).sum(-1) for vectors in answers]
    yield name, f"mean cosine of {what} with float32's", *(f"{each.mean():.5f}" for each in cosines)
    yield "", "least cosine", *(f"{each.min():.5f}" for each in cosines)


def _same(measure: str, choices: list[Array]) -> tuple[str, ...]:
    return "", measure, *(f"{(each == choices[0]).mean():.1%}" for each in choices)


def minilm(most: int) -> Rows:
    texts = samples.sentences()[: min(most, 500)]
    encodings = samples.tokenizer(models.MINILM_REPOSITORY).encode_batch(texts)
    feeds = (samples.minilm_feed(np.array([encoding.ids], np.int64)) for encoding in encodings)
    answers = _answers(models.minilm(), feeds, lambda outputs: _first(outputs).mean(0))
    yield from _cosines(f"MiniLM, {len(texts)} sentences", "the embeddings", answers)
    likenesses = (_unit(vectors) @ _unit(vectors).T - 2 * np.eye(len(texts)) for vectors in answers)
    yield _same("same nearest sentence", [likeness.argmax(1) for likeness in likenesses])


def distilgpt2(most: int) -> Rows:
    passages = samples.passages(models.DISTILGPT2_REPOSITORY, min(most, 32), _PASSAGE_TOKENS)
    perplexities, choices = [], []
    for precision in PRECISIONS:
        session = InferenceSession(models.distilgpt2("dynamo"), strict=True, precision=precision)
        surprises, chosen = [], []
        for tokens in passages[:, None]:
            logits = session.run(None, {"input_ids": tokens, "attention_mask": np.ones_like(tokens)})[0][
                0, :-1
            ]
            logits = logits - logits.max(1, keepdims=True)
            totals = np.exp(logits).sum(1, dtype=np.float64)
            surprises.append(np.log(totals) - logits[np.arange(len(logits)), tokens[0, 1:]])
            chosen.append(logits.argmax(1))
        perplexities.append(f"{np.exp(np.mean(surprises)):.2f}")
        choices.append(np.array(chosen))
    yield f"distilgpt2, {len(passages)} passages of {_PASSAGE_TOKENS} tokens", "perplexity", *perplexities
    yield _same("same most likely token", choices)


def _classifier(
    name: str, model: Callable[[], Path], mean: list[float], deviation: list[float], most: int
) -> Rows:
    centre, scale = (np.array(values, np.float32)[:, None, None] for values in (mean, deviation))
    images = (samples.photographs()[:most] - centre) / scale
    feeds = ({"pixel_values": image[None]} for image in images)
    # Softmax ignores a shift of all the logits, which would only flatter the error.
    answers = _answers(model(), feeds, lambda outputs: _first(outputs) - outputs[0].mean())
    yield _errors(f"{name}, {len(images)} crops of photographs", "the centred logits", answers)
    yield _same("same most likely class", [logits.argmax(1) for logits in answers])


def _errors(name: str, what: str, answers: list[Array]) -> tuple[str, ...]:
    errors = (np.linalg.norm(each - answers[0]) / np.linalg.norm(answers[0]) for each in answers)
    return name, f"relative error of {what}", *(f"{error:.2%}" for error in errors)


def _clips(most: int) -> Array:
    """Return the last 24 seconds of the recording, where there is speech, in clips of 8."""
    return samples.speech()[-24 * 16000 :].reshape(3, 1, -1)[:most]


def whisper(most: int) -> Rows:
    waveforms = [samples.speech(), *_clips(most)[:, 0]][:most]
    answers = _answers(workloads.WHISPER.model(), map(samples.whisper_feed, waveforms), _first)
    yield _errors(f"Whisper-tiny's encoder, {len(waveforms)} clips", "the states", answers)


def wav2vec2(most: int) -> Rows:
    feeds = [{"input_values": (clip - clip.mean()) / clip.std()} for clip in _clips(most)]
    answers = _answers(models.wav2vec2(), feeds, lambda outputs: np.concatenate(outputs, -1))
    logits, states = ([each[..., part] for each in answers] for part in (np.s_[:32], np.s_[32:]))
    yield _errors(f"wav2vec2, {len(feeds)} clips", "the logits", logits)
    yield _errors("", "the last states", states)
    yield _same("same most likely letter", [each.argmax(-1) for each in logits])


def spectrogram(most: int) -> Rows:
    feeds = [{"input": clip * 32767} for clip in _clips(most)]
    answers = _answers(models.mel_spectrogram(), feeds, _first)
    yield _errors(f"openWakeWord's spectrogram, {len(feeds)} clips", "the bands", answers)


def dinov2(most: int) -> Rows:
    feeds = [samples.image_feed(image[None]) for image in samples.photographs()[::4][:most]]
    answers = _answers(models.dinov2(), feeds, _first)
    yield _errors(f"DINOv2-small, {len(feeds)} photographs", "the states", answers)


def t5(most: int) -> Rows:
    passages = samples.passages(models.T5_REPOSITORY, min(most, 8), _PASSAGE_TOKENS)
    answers = _answers(models.t5_encoder(), ({"input_ids": tokens} for tokens in passages[:, None]), _first)
    yield _errors(f"T5-small's encoder, {len(passages)} passages", "the states", answers)


def yolo(most: int) -> Rows:
    feeds = [{"images": image[None]} for image in samples.photographs()[:most]]
    answers = _answers(models.yolo(), feeds, _first)
    yield _errors(f"YOLOv8n, {len(feeds)} crops of photographs", "the boxes", [x[:, :4] for x in answers])
    yield _errors("", "the scores", [x[:, 4:] for x in answers])


CHECKS = {
    "minilm": minilm,
    "distilgpt2": distilgpt2,
    "vit": partial(_classifier, "ViT-base", workloads.VIT.model, [0.5], [0.5]),
    "resnet50": partial(
        _classifier, "ResNet-50", models.resnet50, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    ),
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "spectrogram": spectrogram,
    "dinov2": dinov2,
    "t5": t5,
    "yolo": yolo,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--model", action="append", choices=list(CHECKS), help="all by default")
    publishing.add_option(either)
    parser.add_argument("--most", type=workloads.positive_integer, default=500, help="inputs for each model")
    arguments = parser.parse_args()
    rows = [("model and inputs", "measure", *PRECISIONS)]
    rows += [row for name in arguments.model or CHECKS for row in CHECKS[name](arguments.most)]
    publishing.report("accuracy", "Answers at each precision", rows, publish=arguments.publish)


if __name__ == "__main__":
    main()
