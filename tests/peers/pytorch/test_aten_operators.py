"""Every operator of the ATen table on PyTorch's own OpInfo samples: eagerly, and through the back end.

By default the samples are a seeded slice. `PYTORCH_SWEEP=1` takes all of them, in every dtype.
"""

import os
import random
from collections import defaultdict

import pytest
import torch
import transformers.integrations.moe  # noqa: F401  (It defines its operators.)
from torch._inductor import inductor_prims
from torch.nn import functional

from rushlight.pytorch import interpreter, registry
from rushlight.pytorch.backend import explaining
from rushlight.pytorch.dtypes import DTYPES
from tests.peers.pytorch import aten_samples
from tests.peers.pytorch.test_aten_graphs import PROGRAMS, operators_of

aten = torch.ops.aten
SWEEPS = bool(os.environ.get("PYTORCH_SWEEP"))
CALLS_IN_A_GRAPH = 40
# Solvers, transforms and compositions, with thousands of calls, of operators that others reach too.
NOT_IN_THE_SLICE = (
    "linalg.",
    "fft.",
    "special.",
    "masked.",
    "svd",
    "pca",
    "ormqr",
    "nn.functional.linear_cross",
)


def further_samples():
    """Yield a function and its inputs for each overload that no OpInfo reaches, or the slice misses."""
    whole, other = torch.tensor([[1, 2, 3], [4, 5, 1]]), torch.tensor([0, 1, 2])
    x = torch.randn(2, 3, requires_grad=True)
    yield lambda a, b: [a << b, a << 2, a >> b, a >> 1], whole, other
    for packet in (aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor, aten.remainder):
        yield lambda a, packet=packet: [packet.Scalar(a, 5), packet.Scalar_Tensor(6, a)], whole
    for packet in (aten.bitwise_left_shift, aten.bitwise_right_shift):
        yield lambda a, packet=packet: [packet.Tensor_Scalar(a, 2), packet.Scalar_Tensor(60, a)], whole
    yield lambda a: [aten.bucketize.Scalar(2, a), aten.div.Scalar_mode(-a, 2, rounding_mode="floor")], other
    yield lambda a: [a.clamp_max(0.5), aten.fmod.Scalar(a, 0.3), aten.fill.Tensor(a, a[0, 0])], x
    yield lambda a: [a.view(torch.int16), torch.ops.prims.convert_element_type(a, torch.float16)], x.detach()
    yield lambda a: [inductor_prims.fma(a, a[0, 0], a.flip(0))], x
    yield lambda a: [aten.bernoulli.Tensor(a, a.sigmoid()), a.bernoulli(0.3), torch.rand_like(a)], x.detach()
    yield lambda a: [torch.normal(1.0, a.abs()), torch.randperm(5)], x.detach()
    yield (
        lambda a: [
            a.scatter(1, other[None], 2, reduce="add"),
            a.scatter(1, other[None], a, reduce="multiply"),
        ],
        whole,
    )
    for size in ((5, 9), (20, 3)):
        yield (
            lambda a, size=size: functional.interpolate(a, size, mode="bicubic", antialias=True),
            torch.randn(1, 2, 11, 9, requires_grad=True),
        )
    yield lambda a: functional.embedding_bag(whole, a, mode="max"), torch.randn(6, 4)
    volume = torch.randn(2, 4, 5, 8, requires_grad=True)
    yield lambda a: functional.pad(a, (1, 2, 0, 1, 2, 1), "replicate"), volume
    yield (
        lambda a: functional.scaled_dot_product_attention(
            a, a[:, :2], a[:, 2:], is_causal=True, enable_gqa=True
        ),
        volume,
    )
    yield lambda a: functional.scaled_dot_product_attention(a, a, a, a[0, 0, :, :1] > 0, scale=0.3), volume
    yield lambda a: functional.pad(a, (1, 2, 0, 1), "reflect"), volume
    for mode in ("nearest", "nearest-exact"):
        yield (
            lambda a, mode=mode: [functional.interpolate(b, None, 1.7, mode) for b in (a, a[0], a[None])],
            volume,
        )
    yield lambda a: a.unique(return_inverse=True), whole
    ends = torch.tensor([3, 3, 8], dtype=torch.int32)
    for product in (torch._grouped_mm, torch.ops.transformers.grouped_mm_fallback):
        dtype = torch.bfloat16 if product is torch._grouped_mm else torch.float32
        factors = (torch.randn(shape, dtype=dtype, requires_grad=True) for shape in ((8, 8), (3, 8, 16)))
        yield lambda a, b, product=product: product(a, b, ends), *factors


def size_queries():
    """Return calls that PyTorch answers before a recorder could see them."""
    x, limits = torch.randn(4, 3)[1:].T, {"min": 2, "max": 5}
    queries = [(aten.sym_numel.default, (x,), {}), (aten.sym_stride.int, (x, 1), {})]
    queries += [(aten.sym_storage_offset.default, (x,), {}), (aten.sym_constrain_range.default, (3,), limits)]
    queries += [(aten.sym_constrain_range_for_size.default, (3,), limits)]
    return [
        aten_samples.Call(each, args, kwargs, each(*args, **kwargs), "sizes")
        for each, args, kwargs in queries
    ]


def call_lists():
    yield size_queries()
    torch.manual_seed(0)
    for function, *inputs in further_samples():
        yield aten_samples.recorded_function(function, *inputs).calls
    for info in aten_samples.INFOS:
        dtypes = [dtype for dtype in DTYPES if info.supports_dtype(dtype, "cpu")]
        if not SWEEPS:
            if info.full_name.startswith(NOT_IN_THE_SLICE) and info.name != "linalg.vector_norm":
                continue
            usual = [dtype for dtype in (torch.float32, torch.int64) if dtype in dtypes][:1]
            dtypes = dict.fromkeys(usual + random.Random(info.full_name).sample(dtypes, min(len(dtypes), 1)))
        for dtype in dtypes:
            yield from (each.calls for each in aten_samples.recorded_samples(info, dtype, SWEEPS))


@pytest.fixture(scope="module")
def survey():
    """Interpret every call. Return the disagreements, and by operator the calls that are to be compiled."""
    faults, chosen = [], defaultdict(dict)
    for calls in call_lists():
        for call in calls:
            if interpreter.refusal(call.node) is None:
                if fault := aten_samples.disagreement(call, aten_samples.interpreted(call)):
                    faults.append(f"{call}: {fault}")
                chosen[str(call.target)].setdefault(call.form, call)
    return faults, {name: list(calls.values()) for name, calls in chosen.items()}


def test_the_interpreter_agrees_with_pytorch(survey):
    assert not survey[0]


def test_every_operator_is_reached(survey):
    """Sizes, assertions, branches and loops have no samples, and are reached by whole programs."""
    assert not set(registry.OPERATORS).difference(survey[1], *map(operators_of, PROGRAMS))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_back_end_agrees_with_pytorch(survey, dynamic):
    choice = random.Random(dynamic)
    calls = [call for calls in survey[1].values() for call in (calls if SWEEPS else choice.sample(calls, 1))]
    calls = list(filter(aten_samples.is_traceable, calls))
    choice.shuffle(calls)
    if dynamic and not SWEEPS:
        calls = calls[:CALLS_IN_A_GRAPH]
    faults = []
    with explaining() as report:
        for start in range(0, len(calls), CALLS_IN_A_GRAPH):
            faults += aten_samples.compiled_faults(calls[start : start + CALLS_IN_A_GRAPH], dynamic)
    assert not faults
    assert not report.fallbacks
