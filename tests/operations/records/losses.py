"""Losses and distances."""

import numpy as np

from tests.operations.records import FLOATS, WIDE_FLOATS, Record, bad, call, index, positive, values, x
from tests.operations.records.activations import log_softmax, sigmoid

SIGNS = values([1, -1, -1, 1])
CLASSES = values([2, -100, 0, 1], "int64")


def fixed(*shape):
    return positive(*shape, differentiable=False)


def chances(*shape):
    return x(*shape, low=0.05, high=0.95)


def reduced(losses, reduction, count=None):
    return (
        losses
        if reduction == "none"
        else losses.sum() / (1 if reduction == "sum" else losses.size if count is None else count)
    )


def loss(name, terms, *calls, **options):
    def reference(*args, reduction="mean", **kwargs):
        losses = np.asarray(terms(*args, **kwargs))
        return losses.sum() / len(losses) if reduction == "batchmean" else reduced(losses, reduction)

    return Record(f"nn.functional.{name}", reference, *calls, tolerance=4, **options)


def weighted_error(power):
    def reference(a, target, reduction="mean", weight=None):
        weight = np.ones(a.shape) if weight is None else weight
        return reduced(abs(a - target) ** power * weight, reduction, weight.sum())

    return reference


def nll(logs, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0):
    axis = min(logs.ndim - 1, 1)
    logs, classes = np.moveaxis(logs, axis, -1), logs.shape[axis]
    weight = np.ones(classes) if weight is None else weight
    if target.dtype.kind == "f":
        wanted, counts, count = np.moveaxis(target, axis, -1), 1, None
    else:
        wanted, counts = target[..., None] == np.arange(classes), target != ignore_index
        count = ((wanted @ weight) * counts).sum()
    wanted = wanted * (1 - label_smoothing) + label_smoothing / classes
    return reduced(-(logs * wanted) @ weight * counts, reduction, count)


def huber(a, target, delta=1):
    return np.where(abs(a - target) < delta, (a - target) ** 2 / 2, delta * (abs(a - target) - delta / 2))


def binary_cross_entropy(a, target, weight=1, pos_weight=1):
    yes, no = np.maximum(np.log(a), -100), np.maximum(np.log(1 - a), -100)
    return -weight * (pos_weight * target * yes + (1 - target) * no)


def divergence(a, target, log_target=False):
    target = np.exp(target) if log_target else target
    return np.where(target == 0, 0, target * (np.log(target) - a))


def cosine(a, b, dim=1):
    a, b = np.broadcast_arrays(a, b)
    lengths = [np.maximum(np.linalg.norm(each, axis=dim), 1e-8) for each in (a, b)]
    return (a * b).sum(dim) / lengths[0] / lengths[1]


def distance(a, b, p=2, keepdim=False):
    return np.linalg.norm(a - b + 1e-6, p, -1, keepdim)


def triplet(anchor, near, far, margin=1, p=2, swap=False):
    away = np.minimum(distance(anchor, far, p), distance(near, far, p) if swap else np.inf)
    return np.maximum(distance(anchor, near, p) - away + margin, 0)


CLASS_CALLS = [
    call(x(4, 5), index(5, 4)),
    call(x(4, 3), CLASSES, fixed(3)),
    call(x(2, 3, 4), index(3, 2, 4), ignore_index=1, reduction="none"),
    call(x(3), index(3), reduction="sum"),
    call(x(2, 3), values([-100, -100], "int64")).only("float32"),
    bad(IndexError, x(2, 3), values([0, 3], "int64")),
    bad(IndexError, x(2, 3), values([0, -1], "int64")),
    bad(ValueError, x(2, 3), index(3, 4)),
    bad(ValueError, x(2, 3), index(3, 2), reduction="average"),
    bad(RuntimeError, x(2, 3), x(2)),
    bad(RuntimeError, x(2, 3), index(3, 2), fixed(2)),
]
ERROR_CALLS = [call(x(3, 4), x(3, 4)), call(x(5), x(5), reduction="none"), bad(RuntimeError, x(2), x(3))]
WEIGHTED_CALL = call(x(2, 3), x(2, 3), weight=fixed(2, 3))

RECORDS = [
    Record("nn.functional.nll_loss", nll, *CLASS_CALLS, tolerance=4),
    Record(
        "nn.functional.cross_entropy",
        lambda a, *args, **kwargs: nll(log_softmax(a, min(a.ndim - 1, 1)), *args, **kwargs),
        *CLASS_CALLS,
        call(x(4, 3), CLASSES, fixed(3), label_smoothing=0.2),
        call(x(2, 3, 2), index(3, 2, 2), label_smoothing=0.2, reduction="sum"),
        call(x(2, 3, 2), chances(2, 3, 2), fixed(3), label_smoothing=0.1),
        call(values([[1000, 0, 1000]]), values([1], "int64")),
        bad(RuntimeError, x(2, 3), index(3, 2), label_smoothing=1.5),
        tolerance=4,
    ),
    Record("nn.functional.mse_loss", weighted_error(2), *ERROR_CALLS, WEIGHTED_CALL, tolerance=4),
    Record(
        "nn.functional.l1_loss",
        weighted_error(1),
        *ERROR_CALLS,
        WEIGHTED_CALL,
        call(SIGNS, SIGNS),
        tolerance=4,
    ),
    loss(
        "huber_loss", huber, *ERROR_CALLS, call(x(6), x(6), delta=0.5), bad(RuntimeError, x(2), x(2), delta=0)
    ),
    loss(
        "smooth_l1_loss",
        lambda a, target, beta=1: huber(a, target, beta) / beta if beta else abs(a - target),
        *ERROR_CALLS,
        call(x(6), x(6), beta=0.5),
        call(x(6), x(6), beta=0),
    ),
    loss(
        "binary_cross_entropy",
        binary_cross_entropy,
        call(chances(3, 4), chances(3, 4), fixed(4)),
        call(values([0, 0, 1, 1]), values([0, 1, 0, 1]), reduction="none"),
        bad(ValueError, chances(2), chances(2, 1)),
        bad(RuntimeError, values([1.5]), chances(1)),
    ),
    loss(
        "binary_cross_entropy_with_logits",
        lambda a, *args, **kwargs: binary_cross_entropy(sigmoid(a), *args, **kwargs),
        call(x(3, 4), chances(3, 4), fixed(3, 1), pos_weight=fixed(4)),
        call(values([0, 200, -200]), values([1, 1, 0]), reduction="none"),
        bad(ValueError, x(2), chances(2, 1)),
    ),
    loss(
        "kl_div",
        divergence,
        call(x(3, 4), chances(3, 4), reduction="batchmean"),
        call(x(4), x(4), reduction="sum", log_target=True),
        call(x(2), values([0, 1]), reduction="none"),
    ),
    Record(
        "nn.functional.cosine_similarity",
        cosine,
        call(x(3, 4), x(3, 4)),
        call(x(3, 1), x(2, 3, 2), -2),
        call(values([[0, 0]]), x(1, 2)).only(*WIDE_FLOATS),
        tolerance=4,
    ),
    Record(
        "nn.functional.pairwise_distance",
        distance,
        call(x(3, 4), x(3, 4)),
        call(x(2, 3), x(3), 1, keepdim=True),
        tolerance=4,
    ),
    loss(
        "cosine_embedding_loss",
        lambda a, b, signs, margin=0: np.where(
            signs == 1, 1 - cosine(a, b), np.maximum(cosine(a, b) - margin, 0)
        ),
        call(x(4, 3), x(4, 3), SIGNS, -0.5),
        bad(RuntimeError, x(4), x(4), SIGNS),
    ),
    loss(
        "margin_ranking_loss",
        lambda a, b, signs, margin=0: np.maximum(margin - signs * (a - b), 0),
        call(x(4), x(4), SIGNS, 0.5),
        bad(RuntimeError, x(4, 1), x(4), SIGNS),
    ),
    loss(
        "hinge_embedding_loss",
        lambda a, signs, margin=1: np.where(signs == 1, a, np.maximum(margin - a, 0)),
        call(x(3, 4), SIGNS, 0.5),
    ),
    loss("soft_margin_loss", lambda a, signs: np.logaddexp(0, -a * signs), call(x(4), SIGNS)),
    loss(
        "triplet_margin_loss",
        triplet,
        call(x(3, 4), x(3, 4), x(3, 4)),
        call(x(3, 2), x(3, 2), x(3, 2), 2, 1, swap=True, reduction="none"),
        bad(ValueError, x(3), x(3), x(3), 0),
        dtypes=(*FLOATS, "int64"),
    ),
]
