"""Decoding images, and choosing among the boxes that a detector finds in them. Both run on the host."""

from __future__ import annotations

import io

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.eager import control, functions
from rushlight.eager.tensor import Tensor
from rushlight.onnx.operators.arguments import choose, scalar
from rushlight.onnx.registry import Setting, operator

# Pillow's names for the formats in the specification. It knows more, some of which start other programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


@operator("ImageDecoder", since=20)
def decode_image(stream: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    """(height, width, channels). A stream that cannot be decoded gives an image of no pixels."""
    try:
        from PIL import Image
    except ImportError as error:
        raise UnsupportedError("ImageDecoder needs Pillow, which the extra `images` installs") from error
    mode = choose("pixel_format", pixel_format, {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"})
    channels = len(mode)

    def decode(encoded: Array) -> list[Array]:
        try:
            with Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
                return [np.atleast_3d(np.array(image.convert(mode)))]
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return [np.empty((0, 0, channels), np.uint8)]

    (pixels,) = control.call_on_host(
        "ImageDecoder", decode, [stream], [((None, None, channels), dtypes.uint8)]
    )
    return pixels.flip(2) if pixel_format == "BGR" else pixels


@operator("NonMaxSuppression", since=10)
def suppress_overlaps(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    most_overlap: Setting | None = None,
    least_score: Setting | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """A row of (sample, class, box) for each box that overlaps no better one of its class too much."""
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            f"NonMaxSuppression needs boxes (batch, count, 4) and scores (batch, classes, count), "
            f"got {boxes.shape} and {scores.shape}"
        )
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    limits = [
        functions.full((), default, device=boxes.device) if given is None else scalar(name, given)
        for name, given, default in (
            ("max_output_boxes_per_class", most, 0),
            ("iou_threshold", most_overlap, 0.0),
            ("score_threshold", least_score, -np.inf),
        )
    ]
    operands = [functions.minimum(first, second), functions.maximum(first, second), scores, *limits]
    return control.call_on_host("NonMaxSuppression", _select, operands, [((None, 3), dtypes.int64)])[0]


def _select(
    lows: Array, highs: Array, scores: Array, most: Array, most_overlap: Array, least_score: Array
) -> list[Array]:
    selected = []
    for sample, label in np.ndindex(scores.shape[:2]):
        low, high, score = lows[sample], highs[sample], scores[sample, label]
        areas, rivals = (high - low).prod(1), np.flatnonzero(score > least_score)
        rivals = rivals[np.argsort(-score[rivals], kind="stable")]
        for _ in range(int(most)):
            if not rivals.size:
                break
            best, rivals = rivals[0], rivals[1:]
            selected.append((sample, label, best))
            sides = np.minimum(high[best], high[rivals]) - np.maximum(low[best], low[rivals])
            shared = np.maximum(sides, 0).prod(1)
            rivals = rivals[~(shared / (areas[best] + areas[rivals] - shared) > most_overlap)]
    return [np.array(selected, np.int64).reshape(-1, 3)]
