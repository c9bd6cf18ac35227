"""Linear maps, embeddings, attention and normalisation."""

import numpy as np

from tests.operations.records import Record, bad, call, index, mask, positive, values, x

NO_KEY_FOR_ONE_QUERY = values([[True, True, False], [False, False, False]], "bool")


def attention(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        key, value = (np.repeat(a, query.shape[-3] // a.shape[-3], -3) for a in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], dtype=bool)
    if attn_mask is not None:
        scores = scores + (np.where(attn_mask, 0, -np.inf) if attn_mask.dtype == bool else attn_mask)
    return np.nan_to_num(np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)) @ value


def standardised(a, axes, eps):
    return (a - a.mean(axes, keepdims=True)) / np.sqrt(a.var(axes, keepdims=True) + eps)


def by_channel(vector, a):
    return np.reshape(vector, (-1, *[1] * (a.ndim - 2)))


def layer_norm(a, shape, weight=1, bias=0, eps=1e-5):
    return standardised(a, tuple(range(-len(shape), 0)), eps) * weight + bias


def rms_norm(a, shape, weight=1, eps=0):
    return a / np.sqrt((a * a).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps) * weight


def group_norm(a, groups, weight=1, bias=0, eps=1e-5):
    unit = standardised(a.reshape(len(a), groups, -1), -1, eps).reshape(a.shape)
    return unit * by_channel(weight, a) + by_channel(bias, a)


def batch_norm(a, mean, variance, weight=1, bias=0, training=False, momentum=0.1, eps=1e-5):
    if training:
        unit = standardised(a, (0, *range(2, a.ndim)), eps)
    else:
        unit = (a - by_channel(mean, a)) / np.sqrt(by_channel(variance, a) + eps)
    return unit * by_channel(weight, a) + by_channel(bias, a)


def instance_norm(a, mean=None, variance=None, weight=1, bias=0, use_input_stats=True):
    return (
        group_norm(a, a.shape[1], weight, bias)
        if use_input_stats
        else batch_norm(a, mean, variance, weight, bias)
    )


def normalize(a, p=2, dim=1):
    return a / np.maximum(np.linalg.norm(a, p, dim, keepdims=True), 1e-12)


def statistics(channels):
    return x(channels, differentiable=False), positive(channels, differentiable=False)


RECORDS = [
    Record(
        "nn.functional.linear",
        lambda a, weight, bias=0: a @ weight.T + bias,
        call(x(2, 3, 4), x(5, 4), x(5)),
        call(x(4), x(5, 4)),
        call(x(0, 4), x(5, 4), x(5)),
        bad(RuntimeError, x(2, 3), x(5, 4)),
        tolerance=4,
    ),
    Record(
        "nn.functional.bilinear",
        lambda a, b, weight, bias=0: np.einsum("...i,oij,...j->...o", a, weight, b) + bias,
        call(x(2, 3), x(2, 4), x(5, 3, 4), x(5)),
        call(x(3), x(2), x(2, 3, 2)),
        bad(RuntimeError, x(2, 3), x(2, 4), x(5, 4, 3)),
        tolerance=10,
    ),
    Record(
        "nn.functional.embedding",
        lambda indices, weight: weight[indices],
        call(index(4, 2, 5), x(4, 3)),
        call(index(4), x(4, 3)),
        bad(IndexError, values([4], "int64"), x(4, 3)),
        bad(IndexError, values([-1], "int64"), x(4, 3)),
    ),
    Record(
        "nn.functional.one_hot",
        lambda indices, classes=None: np.eye(classes or indices.max() + 1)[indices],
        call(index(4, 2, 3), 5),
        call(index(4, 6)),
        bad(RuntimeError, values([3], "int64"), 3),
        bad(RuntimeError, values([-1], "int64"), 3),
        dtypes=["int64"],
        host=True,
    ),
    Record(
        "nn.functional.scaled_dot_product_attention",
        attention,
        call(x(2, 3, 4), x(2, 5, 4), x(2, 5, 3), is_causal=True),
        call(x(2, 3), x(3, 3), x(3, 2), NO_KEY_FOR_ONE_QUERY),
        call(x(2, 2, 3), x(1, 3, 3), x(1, 3, 2), x(2, 1, 3), scale=0.3),
        call(x(1, 4, 2, 2), x(1, 2, 3, 2), x(1, 2, 3, 2), mask(2, 3), enable_gqa=True),
        bad(RuntimeError, x(2, 3), x(2, 4), x(2, 4)),
        bad(RuntimeError, x(2, 3), x(2, 3), x(2, 3), index(2, 2, 2)),
        bad(RuntimeError, x(2, 3), x(2, 3), x(2, 3), x(3, 2, 2)),
        tolerance=4,
    ),
    Record(
        "layer_norm",
        layer_norm,
        call(x(2, 3, 5), (5,), x(5), x(5)),
        call(x(2, 3), (2, 3), eps=0.1),
        bad(RuntimeError, x(2, 3), (2,)),
        tolerance=4,
    ),
    Record("rms_norm", rms_norm, call(x(2, 3, 5), (5,), x(5)), call(x(2, 3), (2, 3), eps=0.1), tolerance=4),
    Record(
        "nn.functional.group_norm",
        group_norm,
        call(x(2, 4, 3), 2, x(4), x(4)),
        call(x(2, 6), 2, eps=0.1),
        bad(RuntimeError, x(2, 4, 3), 3),
        tolerance=4,
    ),
    Record(
        "nn.functional.batch_norm",
        batch_norm,
        call(x(2, 3, 2, 4), *statistics(3), x(3), x(3), True, 0.25),
        call(x(4, 3), None, None, training=True),
        call(x(2, 3, 4), *statistics(3), x(3), x(3)),
        bad(ValueError, x(1, 3), None, None, training=True),
        bad(RuntimeError, x(2, 3), None, None),
        bad(RuntimeError, x(2, 3), *statistics(2)),
        mutates=True,
        tolerance=4,
    ),
    Record(
        "nn.functional.instance_norm",
        instance_norm,
        call(x(2, 3, 4), *statistics(3), x(3), x(3)),
        call(x(2, 2, 2, 3)),
        call(x(2, 3, 4), *statistics(3), use_input_stats=False),
        bad(ValueError, x(2, 3, 1)),
        mutates=True,
        tolerance=4,
    ),
    Record(
        "nn.functional.normalize",
        normalize,
        call(x(3, 4)),
        call(values([[0, 0], [3, 4]])).only("float32", "float64"),
        *[call(x(3, 2), p, 0) for p in (1, 3, np.inf)],
    ),
]
