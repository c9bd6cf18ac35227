"""Launches that run band by band as one: the same bits as apart, at any size and count of threads."""

from dataclasses import replace

import pytest

import rushlight as rl
from rushlight.compiler.cpu import backend
from rushlight.jit import programs
from rushlight.kernels.target import host_target
from rushlight.nn import functional as F
from rushlight.runtime import cache

IMAGES = [{0: "batch", 2: "height", 3: "width"}]


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    """Small images then take several bands."""
    target = replace(host_target(), second_cache_bytes=32 << 10)
    monkeypatch.setattr(programs, "host_target", lambda: target)
    monkeypatch.setattr(cache, "read", lambda *_: None)  # The key does not say whether launches chain.
    threads = rl.get_num_threads()
    with cache.read_only(when=True):
        yield
    rl.set_num_threads(threads)


def convolution(channels, filters, window=(1, 1), *, depthwise=False, **options):
    weight, bias = rl.randn(filters, 1 if depthwise else channels, *window) / 4, rl.randn(filters)
    return lambda x: F.conv2d(x, weight, bias, groups=channels if depthwise else 1, **options).relu()


def in_turn(*layers):
    def network(x):
        for layer in layers:
            x = layer(x)
        return x

    return network


def check(network, inputs, monkeypatch, **options):
    """Return the descriptions of the chains, once they have agreed with eager code and with no chains."""
    chained, apart = (rl.compile(lambda x: network(x), **options) for _ in range(2))
    for x in inputs:
        with monkeypatch.context() as patch:
            patch.setattr(backend, "chain_launches", lambda launches, *_: launches)
            expected = apart(x)
        rl.testing.assert_close(expected, network(x), rtol=1e-4, atol=1e-4)
        for threads in 1, 3:
            rl.set_num_threads(threads)
            rl.testing.assert_close(chained(x), expected, rtol=0, atol=0)
    return [line for line in chained.explain().splitlines() if line.strip().startswith("chain")]


def test_two_depthwise_convolutions_with_strides_dilations_and_wide_padding(monkeypatch):
    network = in_turn(
        convolution(16, 20),
        convolution(20, 20, (3, 2), depthwise=True, dilation=2, padding=(6, 1)),
        convolution(20, 17),
        convolution(17, 17, (5, 3), depthwise=True, stride=2, padding=(1, 0)),
    )
    sizes = [(2, 61, 19), (1, 19, 150), (3, 20, 13)]
    inputs = [rl.randn(batch, 16, height, width) for batch, height, width in sizes]
    (chain,) = check(network, inputs, monkeypatch, dynamic_shapes=IMAGES)
    assert "2 packed_product" in chain and "2 tiled_convolution" in chain


def test_a_block_with_padding_of_its_own_and_a_residual(monkeypatch):
    expand, project = convolution(16, 48), convolution(48, 16)
    depthwise = convolution(48, 48, (4, 3), depthwise=True)

    def block(x):
        return x + project(depthwise(F.pad(expand(x), (0, 2, 1, 2))))

    (chain,) = check(block, [rl.randn(2, 16, 23, 14)], monkeypatch)
    assert "2 packed_product" in chain


def test_rows_need_no_image(monkeypatch):
    up, down = rl.randn(64, 24), rl.randn(8, 64) / 8

    def network(x):
        return F.linear(F.linear(F.layer_norm(x, (24,)), up).tanh(), down)

    inputs = [rl.randn(*sizes, 24) for sizes in [(3, 167), (1, 1), (2, 0)]]
    (chain,) = check(network, inputs, monkeypatch, dynamic_shapes=[{0: "batch", 1: "length"}])
    assert "reduce_sum" in chain and "2 packed_product" in chain


@pytest.mark.parametrize(
    "rest",
    [
        lambda x, depthwise: (depthwise(x), x),
        lambda x, depthwise: depthwise(x) + x,
        lambda x, depthwise: depthwise(x.transpose(2, 3)),
        lambda x, depthwise: depthwise(x[:, :, 1:]),
    ],
    ids=["a result", "read twice", "transposed", "cropped"],
)
def test_a_tensor_that_is_not_read_in_order_stays_whole(rest, monkeypatch):
    expand, depthwise = convolution(16, 32), convolution(32, 32, (3, 3), depthwise=True, padding=1)
    x = rl.randn(1, 16, 20, 20)
    chains = check(lambda x: rest(expand(x), depthwise), [x], monkeypatch)
    assert not any("packed_product" in chain and "tiled_convolution" in chain for chain in chains)
