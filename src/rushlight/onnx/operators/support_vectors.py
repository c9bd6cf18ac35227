"""Support vector machines, as libsvm evaluates them, and the distances that other estimators need too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rushlight import functions
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError, ShapeError
from rushlight.functions import control
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.estimators import TRANSFORMS, as_rows, labelled, linear_scores, transformed
from rushlight.onnx.operators.features import DOMAIN, Floats, Integers, Strings, one_of
from rushlight.onnx.registry import operator
from rushlight.tensors import acceleration
from rushlight.tensors.tensor import Tensor, literal

# Up to this many classes, one matrix for all their pairs has few enough zeros.
_FEW_CLASSES = 8
# libsvm's settings for coupling. It stops long before it converges, so they show in the third digit.
_LEAST_PROBABILITY, _TOLERANCE, _MOST_SWEEPS = 1e-7, 0.005, 100


def _constant(values: Array | Floats, like: Tensor) -> Tensor:
    return literal(np.ascontiguousarray(values, like.dtype.numpy), like.device)


@acceleration.fused
def _squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """Sum the differences themselves: a matrix product would cancel, for features far from 0."""
    differences = rows.unsqueeze(2) - columns
    return (differences * differences).sum(1)


@operator("CDist", since=1, domain="com.microsoft")
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ShapeError(f"CDist needs two matrices with rows of one length, got {a.shape} and {b.shape}")
    takes_root = choose("metric", metric, {"sqeuclidean": False, "euclidean": True})
    squares = _squared_distances(a, b.t())
    return squares.sqrt() if takes_root else squares


def _vectors(rows: Tensor, values: Floats, count: int) -> Array:
    if count < 1 or len(values) % count or rows.shape[1] != len(values) // count:
        raise ShapeError(f"{count} support vectors of {len(values)} numbers do not fit shape {rows.shape}")
    return np.array(values, np.float32).reshape(count, -1)


def _similarities(rows: Tensor, vectors: Array, kernel_type: str, parameters: Floats) -> Tensor:
    """Return the kernel function of each row and each support vector."""
    if len(parameters) not in (0, 3):
        raise ModelError(f"kernel_params must be gamma, coef0 and the degree, got {len(parameters)} numbers")
    (gamma, offset, degree), columns = parameters or (0.0, 0.0, 0.0), _constant(vectors.T, rows)
    kernels = {
        "LINEAR": lambda: rows @ columns,
        "POLY": lambda: (gamma * (rows @ columns) + offset) ** degree,
        "RBF": lambda: (-gamma * _squared_distances(rows, columns)).exp(),
        "SIGMOID": lambda: (gamma * (rows @ columns) + offset).tanh(),
    }
    return choose("kernel_type", kernel_type, kernels)()


def _check_count(name: str, values: Sequence[float], count: int) -> None:
    if len(values) != count:
        raise ModelError(f"{name} must have {count} element(s), got {len(values)}")


@operator("SVMRegressor", since=1, domain=DOMAIN)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats,
    support_vectors: Floats = (),
) -> Tensor:
    """Without support vectors it is a linear model. With `one_class` it gives 1 or -1."""
    rows = as_rows(x).float()
    if n_supports:
        rows = _similarities(rows, _vectors(rows, support_vectors, n_supports), kernel_type, kernel_params)
    _check_count("rho", rho, 1)
    scores = linear_scores(rows, coefficients, rho)
    return transformed(
        functions.where(scores > 0, 1.0, -1.0).float() if one_class else scores, post_transform
    )


def _pair_margins(
    rows: Tensor, vectors: Array, weights: Array, counts: Array, kernel: tuple[str, Floats]
) -> Tensor:
    """Return the decision for each pair of classes, without its intercept.

    The vectors are listed by class. Each has a row of `weights`, with one for every other class.
    """
    classes = len(counts)
    owners, (firsts, seconds) = np.repeat(np.arange(classes), counts), np.triu_indices(classes, 1)
    if classes <= _FEW_CLASSES:
        matrix = np.where(owners[:, None] == firsts, weights[:, seconds - 1], 0)
        matrix = np.where(owners[:, None] == seconds, weights[:, firsts], matrix)
        return _similarities(rows, vectors, *kernel) @ _constant(matrix, rows)
    # Fill each class up to whole groups with vectors of no weight, so that one batched product serves all.
    size = -(-len(vectors) // (4 * classes))
    groups = -(-counts // size)
    padding = groups * size - counts
    places = np.arange(len(vectors)) + (padding.cumsum() - padding)[owners]
    padded = [np.zeros((groups.sum() * size, each.shape[1]), np.float32) for each in (vectors, weights)]
    padded[0][places], padded[1][places] = vectors, weights
    grouped = _similarities(rows, padded[0], *kernel).unflatten(1, (-1, size)).transpose(0, 1)
    by_group = grouped @ _constant(padded[1].reshape(-1, size, classes - 1), rows)
    membership = np.repeat(np.arange(classes), groups)[:, None] == np.arange(classes)
    by_class = (by_group.permute(1, 2, 0) @ _constant(membership, rows)).flatten(1)
    sides = (seconds - 1) * classes + firsts, firsts * classes + seconds
    return _columns(by_class, sides[0]) + _columns(by_class, sides[1])


def _columns(x: Tensor, indices: Array) -> Tensor:
    return functions.take_along(x, literal(indices.astype(np.int64), x.device), 1)


def _against_each_other(for_first: Tensor, for_second: Tensor, classes: int) -> Tensor:
    """Spread each pair's two values into a matrix for each row, by class and rival. Its diagonal is 0."""
    (firsts, seconds), pairs = np.triu_indices(classes, 1), classes * (classes - 1) // 2
    places = np.full((classes, classes), 2 * pairs)
    places[firsts, seconds], places[seconds, firsts] = np.arange(2 * pairs).reshape(2, -1)
    return _columns(functions.cat([for_first, for_second, functions.zeros_like(for_first[:, :1])], 1), places)


def _coupled(wins: Tensor) -> Tensor:
    """Return the classes' probabilities, from each one's chance against each other.

    This is the second method of Wu, Lin and Weng (2004): minimise p'Qp on the simplex, a class at a time.
    """
    classes, device = int(wins.shape[1]), wins.device
    wins = wins.permute(1, 2, 0)  # The rows go across the lanes.
    losses, identity = wins.transpose(0, 1), _constant(np.eye(classes), wins).unsqueeze(2)
    diagonal = (losses * losses).sum(1)
    matrix = identity * diagonal - losses * wins

    def measured(shares: Tensor) -> list[Tensor]:
        """Return whether to go on, the shares, Qp, p'Qp, and the rows that have not settled."""
        slopes = (matrix * shares).sum(1)
        value = (shares * slopes).sum(0)
        is_open = (slopes - value).abs().amax(0) >= _TOLERANCE / classes
        return [is_open.any(), shares, slopes, value, is_open]

    def sweep(_: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        def adjust(_: Tensor, values: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            shares, slopes, value, is_chosen, couplings, own = values
            slope = (slopes * is_chosen).sum(0)
            change = functions.where(states[-1], (value - slope) / own, 0.0)
            total = 1 + change
            value = (value + change * (change * own + 2 * slope)) / total / total
            return [(shares + change * is_chosen) / total, (slopes + change * couplings) / total, value], []

        finals = control.repeat(
            adjust, states[1:4], classes, device, scanned=(identity, matrix, diagonal), unrolls=classes <= 4
        )[0]
        return measured(finals[0]), []

    start = measured(functions.full_like(diagonal, 1 / classes))
    return control.repeat(sweep, start, _MOST_SWEEPS, device, conditional=True)[0][1].t()


@operator("SVMClassifier", since=1, domain=DOMAIN)
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Integers = (),
    classlabels_strings: Strings = (),
    coefficients: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats,
    support_vectors: Floats = (),
    vectors_per_class: Integers = (),
) -> tuple[Tensor, Tensor]:
    """The label wins the most votes, one for each pair of classes. The scores are those pairs' margins.

    With `prob_a` and `prob_b` they are the classes' probabilities. Without support vectors it is linear.
    """
    labels = one_of("labels", integers=classlabels_ints, strings=classlabels_strings)
    rows, classes, transform = (
        as_rows(x).float(),
        len(labels),
        choose("post_transform", post_transform, TRANSFORMS),
    )
    if not any(vectors_per_class):
        _check_count("rho", rho[:1], 1)
        scores = linear_scores(rows, coefficients, rho[:1] * classes)
        return labelled(labels, scores), transform(scores)
    if classes < 2 or min(vectors_per_class) < 0:
        raise ModelError(f"an SVM needs two classes or more, and their vectors: got {vectors_per_class}")
    count, pairs = sum(vectors_per_class), classes * (classes - 1) // 2
    _check_count("vectors_per_class", vectors_per_class, classes)
    _check_count("coefficients", coefficients, (classes - 1) * count)
    _check_count("rho", rho, pairs)
    vectors, weights = _vectors(rows, support_vectors, count), np.reshape(coefficients, (-1, count)).T
    margins = _pair_margins(rows, vectors, weights, np.array(vectors_per_class), (kernel_type, kernel_params))
    margins = margins + _constant(rho, rows)
    wins = (margins > 0).float()
    label = labelled(labels, _against_each_other(wins, 1 - wins, classes).sum(2))
    if prob_a or prob_b:
        _check_count("prob_a", prob_a, pairs)
        _check_count("prob_b", prob_b, pairs)
        chances = functions.sigmoid(-(margins * _constant(prob_a, rows) + _constant(prob_b, rows)))
        chances = chances.clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return label, transform(_coupled(_against_each_other(chances, 1 - chances, classes)))
    if classes > 2:
        return label, transform(margins)
    # ONNX Runtime takes any transform to mean that the one margin is a probability already.
    return label, functions.cat([-margins if post_transform == "NONE" else 1 - margins, margins], 1)
