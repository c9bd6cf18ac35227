"""Printing, casts, limits, DLPack and files, with PyTorch on the other side."""

import itertools

import numpy as np
import pytest
import safetensors.torch
import torch

import rushlight as rl

FLOAT8 = [f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
NAMES = ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64", "complex64", *FLOAT8]


def bits(tensor):
    return torch.from_dlpack(tensor).contiguous().view(torch.uint8).tolist()


@pytest.mark.parametrize(
    "options",
    [{}, {"profile": "short"}, {"linewidth": 40, "precision": 6}, {"sci_mode": True}, {"sci_mode": False}],
)
def test_printing(options):
    generator = np.random.default_rng(0)
    shapes = [(), (0,), (2, 0), (5,), (30,), (3, 14), (2, 2, 3), (1200,), (40, 40), (8, 2, 80)]
    kinds = ["float32", "float64", "int64", "int32", "bool", "complex64"]
    try:
        for library in (rl, torch):
            library.set_printoptions(**options)
        for shape, kind, scale, whole in itertools.product(shapes, kinds, (1e-5, 1, 50, 1e9), (False, True)):
            values = generator.uniform(-1, 1, (2, *shape)) * scale
            values = values.round() if whole else values
            array = np.array(values[0] + 1j * values[1] if kind == "complex64" else values[0]).astype(kind)
            if kind == "float64" and array.size > 2:
                array.flat[:3] = np.nan, -np.inf, 0
            ours, theirs = (lib.tensor(array, requires_grad=kind == "float32") for lib in (rl, torch))
            # The longer name of our dtypes may move a note to the next line.
            ours, theirs = (
                repr(each).replace("rushlight.", "torch.").split("dtype") for each in (ours, theirs)
            )
            assert [part.rstrip() for part in ours] == [part.rstrip() for part in theirs]
    finally:
        for library in (rl, torch):
            library.set_printoptions(profile="default")


@pytest.mark.parametrize("name", FLOAT8)
def test_every_float16_to_float8(name):
    values = np.arange(2**16).astype(np.uint16).view(np.float16)
    ours, theirs = (lib.from_numpy(values).to(getattr(lib, name)).float().numpy() for lib in (rl, torch))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", NAMES[3:])
def test_finfo(name):
    ours, theirs = (library.finfo(getattr(library, name)) for library in (rl, torch))
    for limit in ("bits", "min", "max", "tiny"):
        assert getattr(ours, limit) == getattr(theirs, limit) or (name, limit) == ("complex64", "bits")


@pytest.mark.parametrize("name", NAMES)
def test_dlpack_and_files_in_both_directions(name, tmp_path):
    theirs = torch.arange(1.0, 7).reshape(2, 3).to(getattr(torch, name)).t()
    ours = rl.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    assert ours.dtype is getattr(rl, name) and bits(ours) == bits(theirs)
    assert (back.dtype, back.data_ptr(), back.stride()) == (theirs.dtype, theirs.data_ptr(), theirs.stride())
    rl.save({"a": {"b": ours}}, tmp_path / "ours")
    read = safetensors.torch.load_file(tmp_path / "ours")["a.b"]
    assert (read.dtype, bits(read)) == (theirs.dtype, bits(theirs))
    safetensors.torch.save_file({"a": theirs.contiguous()}, tmp_path / "theirs")
    read = rl.load(tmp_path / "theirs")["a"]
    assert (read.dtype, bits(read)) == (ours.dtype, bits(theirs))


@pytest.mark.parametrize("name", ["int64", "bfloat16", "float32", "complex64"])
def test_writes_through_capsules_in_both_directions(name):
    for maker, taker in ((torch, rl), (rl, torch)):
        original = maker.zeros(2, 3, dtype=getattr(maker, name))
        taker.from_dlpack(maker.utils.dlpack.to_dlpack(original[:, 1])).add_(1)
        assert original.tolist() == [[0, 1, 0]] * 2
