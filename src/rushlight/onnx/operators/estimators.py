"""The linear models of ai.onnx.ml, and what all its estimators do with their scores."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from rushlight import functions
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError, ShapeError
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.features import DOMAIN, Floats, Integers, Strings, one_of
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor, literal


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    return functions.where(scores == 0, 0.0, functions.where(scores == 0, -np.inf, scores).softmax(-1))


def _probit(shares: Tensor) -> Tensor:
    return (functions.erfinv(2 * shares.double() - 1) * math.sqrt(2)).to(shares.dtype)


#: In the order of their numbers.
TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: scores.softmax(-1),
    "LOGISTIC": functions.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    return choose("post_transform", post_transform, TRANSFORMS)(scores)


def labelled(labels: Array, scores: Tensor) -> Tensor:
    """Return the label with the best score in each row."""
    if scores.shape[1] != len(labels):
        raise ModelError(f"there are scores for {scores.shape[1]} classes, and {len(labels)} labels")
    return functions.take_along(literal(labels, scores.device), scores.argmax(1), 0)


def classified(scores: Tensor, labels: Array, post_transform: str) -> tuple[Tensor, Tensor]:
    return labelled(labels, scores), transformed(scores, post_transform).float()


def as_rows(x: Tensor) -> Tensor:
    if x.ndim not in (1, 2):
        raise ShapeError(f"an estimator needs a row of features or a batch of rows, got shape {x.shape}")
    return functions.atleast_2d(x)


def linear_scores(x: Tensor, coefficients: Floats, intercepts: Floats) -> Tensor:
    rows = as_rows(x).float()
    features = int(rows.shape[1])
    if (
        not features
        or len(coefficients) % features
        or len(intercepts) not in (0, len(coefficients) // features)
    ):
        raise ShapeError(
            f"{len(coefficients)} weights and {len(intercepts)} intercepts do not fit {features} features"
        )
    scores = rows @ literal(np.array(coefficients, np.float32).reshape(-1, features), x.device).t()
    return scores + literal(np.array(intercepts, np.float32), x.device) if intercepts else scores


@operator("LinearRegressor", since=1, domain=DOMAIN)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    scores = linear_scores(x, coefficients, intercepts)
    if scores.shape[1] != targets:
        raise ShapeError(f"{len(coefficients)} coefficients do not fit {targets} targets and shape {x.shape}")
    return transformed(scores, post_transform)


@operator("LinearClassifier", since=1, domain=DOMAIN)
def linear_classifier(
    x: Tensor,
    *,
    classlabels_ints: Integers = (),
    classlabels_strings: Strings = (),
    coefficients: Floats,
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """`multi_class` records how the model was trained. One score for two classes is that of the second."""
    labels = one_of("labels", integers=classlabels_ints, strings=classlabels_strings)
    scores = linear_scores(x, coefficients, intercepts)
    if len(labels) == 2 and scores.shape[1] == 1:
        scores = functions.cat([-scores, scores], 1)
    return classified(scores, labels, post_transform)
