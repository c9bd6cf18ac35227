"""Ways to write a few elements into a key-value cache."""

import numpy as np

import rushlight as rl

F = rl.nn.functional
SHAPE = (2, 3, 1024, 8)


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


# Each case takes a cache, new rows of shape (2, 3, n, 8), a position as an int, and the n places from there.


def a_slice(cache, x, at, places):
    cache[:, :, at : at + x.shape[2]] = x


def a_slice_of_a_layer(cache, x, at, places):
    cache[1][:, at : at + x.shape[2]] = x[0]


def a_row_at_a_tensor(cache, x, at, places):
    cache[1, 2][places[0]] = x[0, 0, 0]


def a_copy_into_a_row_at_a_tensor(cache, x, at, places):
    cache[0, 1][places[0]].copy_(x[0, 0, 0])
    cache[1, 1][places[0] + 1].copy_(x[1, 0, 0])


def a_slice_at_a_tensor(cache, x, at, places):
    for layer in range(2):
        start = places[0] + layer
        cache[layer][:, start : start + x.shape[2]] = x[layer]


def a_stepped_fill(cache, x, at, places):
    cache[:, 1:, at : at + 7 : 3, ::2] = 5


def an_addition(cache, x, at, places):
    cache[:, :, at : at + x.shape[2]] += x
    cache[0][1][at] *= 2


def an_addition_of_a_transpose(cache, x, at, places):
    cache[0, 0, at : at + 8] += x[0, 0, :1].expand(8, 8).T * cache[1, 1, :8].T


def an_addition_at_indices(cache, x, at, places):
    cache[:, :, places] += x


def index_copy(cache, x, at, places):
    cache.index_copy_(2, places, x)


def index_copy_into_layers(cache, x, at, places):
    for layer in range(2):
        view = cache[layer]
        view.index_copy_(1, places, x[layer])
        view.index_add_(1, (places + 1) % 1024, x[layer])
    return view[:, at] * 1


def index_fill(cache, x, at, places):
    cache.index_fill_(2, places, 7)


def index_put(cache, x, at, places):
    cache[0, 0].index_put_((places // 2,), x[0, 0], accumulate=True)


def scatter(cache, x, at, places):
    cache.scatter_(2, places[:, None].expand(x.shape), x)


def through_a_permute(cache, x, at, places):
    cache.transpose(1, 2)[:, at : at + x.shape[2]] = x.transpose(1, 2)
    cache.permute(2, 0, 1, 3)[places + 9] = x.permute(2, 0, 1, 3)


def through_a_reshape(cache, x, at, places):
    rows = cache.view(-1, 8)
    rows[at] = x[0, 0, 0]
    rows[places + 2000] = x[1, 1]
    cache.view(6, -1).T[at + 1 : at + 3, 1:].neg_()


def a_diagonal(cache, x, at, places):
    cache[1, 0, at : at + 8].diagonal().copy_(x[0, 0, 0])


def from_other_rows(cache, x, at, places):
    cache[:, :, at + 1 : at + 4] = cache[:, :, at : at + 3].clone()
    cache[:, :, at] = cache[:, :, at + 2] + x[:, :, 0]


def a_swap_of_rows(cache, x, at, places):
    old = cache[0, 0, at].clone()
    cache[0, 0, at] = cache[1, 1, at]
    cache[1, 1, at] = old


def the_old_rows_beside_the_new(cache, x, at, places):
    old, row = cache[:, :, places], cache[:, :, at].clone()
    cache[:, :, places] = x
    return cache[:, :, places] - old, cache[:, :, at] * row, row


def a_product_of_the_old_rows(cache, x, at, places):
    scores = x @ cache[:, :, :16].mT
    cache[:, :, at : at + x.shape[2]] = x
    return scores.relu()


def attention_in_layers(cache, x, at, places):
    end, hidden = at + x.shape[2], x[0]
    for layer in range(2):
        cache[layer].index_copy_(1, places, hidden + x[1, :, places - at])
        seen = cache[layer, :, :end]
        hidden = F.scaled_dot_product_attention(hidden, seen, seen)
    return hidden


def a_lookup_by_what_was_written(cache, x, at, places):
    cache[:, :, at : at + x.shape[2]] = x
    return x[0, 0, 0][cache[0, 0, at].abs().long()]


CASES = [
    a_slice,
    a_slice_of_a_layer,
    a_row_at_a_tensor,
    a_copy_into_a_row_at_a_tensor,
    a_slice_at_a_tensor,
    a_stepped_fill,
    an_addition,
    an_addition_of_a_transpose,
    an_addition_at_indices,
    index_copy,
    index_copy_into_layers,
    index_fill,
    index_put,
    scatter,
    through_a_permute,
    through_a_reshape,
    a_diagonal,
    from_other_rows,
    a_swap_of_rows,
    the_old_rows_beside_the_new,
    a_product_of_the_old_rows,
    attention_in_layers,
    a_lookup_by_what_was_written,
]


def calls(device="cpu"):
    """Yield the arguments after the cache, at changing positions and sizes."""
    for at, count in [(2, 2), (5, 3), (3, 4), (6, 2)]:
        x = rl.tensor(integers(2, 3, count, 8, seed=at), device=device)
        yield x, at, rl.arange(at, at + count, device=device)
