"""`load` on what `torch.save` writes, whole and damaged, and PyTorch's tensors as arguments."""

import collections
import io
import os
import random
import subprocess
import sys
import tracemalloc
import warnings
import zipfile

import pytest
import torch

import rushlight as rl
from rushlight.pytorch.tensors import to_torch_tensor

#: For each format and way of damaging it.
MUTATIONS = int(os.environ.get("FUZZ_SEEDS", "200"))
DTYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
]


def checkpoint():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimiser = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimiser, [2, 5])
    model(torch.randn(5, 3)).square().sum().backward()
    optimiser.step()
    matrix, marked = torch.randn(4, 6), torch.ones(2)
    tied = torch.nn.Parameter(torch.randn(2).bfloat16())
    marked.note = tied.note = "an attribute"
    waves = torch.randn(3, dtype=torch.complex64)
    return {
        "state_dict": model.state_dict(),
        "optimizer_states": [optimiser.state_dict()],
        "lr_schedulers": [scheduler.state_dict()],
        "views": (matrix, matrix.t(), matrix[1:, ::2], matrix[2].expand(3, 6), matrix[1, 1], matrix[:0]),
        "special": [
            tied,
            tied,
            marked,
            waves,
            waves.conj(),
            waves.clone().conj().imag,
            torch.ones(1, requires_grad=True),
        ],
        "plain": [None, True, -(2**70), 0.5, 1j, "é", b"", b"\xff", bytearray(b"a"), {1, 2}, frozenset("a")],
        (1, "key"): [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1)],
    }


def saved(value, *, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def described(value):
    """Return plain data that is equal for PyTorch's values and ours."""
    if isinstance(value, torch.Tensor | rl.Tensor):
        theirs = value.detach() if isinstance(value, torch.Tensor) else to_torch_tensor(value)
        is_small = 0 < theirs.numel() < 10_000
        data = theirs.resolve_conj().resolve_neg().flatten().clone() if is_small else torch.empty(0)
        bits = data.as_strided(data.shape, (1,)).view(torch.uint8).tolist()
        return type(value).__name__, value.requires_grad, theirs.dtype, theirs.shape, bits
    if isinstance(value, dict):
        return type(value), [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [described(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), value
    return repr(value).replace("rushlight.", "torch.")


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_loads_as_it_was_saved(zipped, protocol, mmap, tmp_path):
    value = checkpoint()
    value["dtypes"] = [torch.arange(1, 7).to(getattr(torch, name)).reshape(2, 3).t() for name in DTYPES]
    (tmp_path / "last.ckpt").write_bytes(saved(value, zipped=zipped, pickle_protocol=protocol))
    ours = rl.load(tmp_path / "last.ckpt", mmap=mmap)
    assert described(ours) == described(value)
    assert [x.stride() for x in ours["views"][:5]] == [x.stride() for x in value["views"][:5]]
    assert ours["special"][0] is ours["special"][1]
    assert ours["state_dict"]._metadata == value["state_dict"]._metadata
    ours["views"][0].zero_()
    assert not any(view.any() for view in ours["views"])


def test_loading_needs_no_pytorch(tmp_path):
    torch.save({"x": torch.arange(3)}, tmp_path / "x.pt")
    code = "import sys, rushlight; print(rushlight.load('x.pt')['x'].tolist(), 'torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[0, 1, 2] False\n"
    )


def test_files_without_checksums_and_files_in_a_row():
    stream = io.BytesIO(saved(torch.ones(2), zipped=False) + saved(torch.zeros(1), zipped=False))
    assert [rl.load(stream).tolist() for _ in range(2)] == [[1, 1], [0]]
    torch.serialization.set_crc32_options(False)
    try:
        assert rl.load(io.BytesIO(saved(torch.ones(2)))).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize("zipped", [True, False])
def test_what_is_not_data_is_named(zipped):
    for value, message in [
        (torch.nn.Linear(1, 1), r"torch\.nn\.modules\.linear\.Linear.*whole pickled module.*from_torch"),
        (torch.eye(2).to_sparse(), "to_dense"),
        (torch.empty(1, device="meta"), "meta device"),
        ({"state": random.Random(0)}, r"random\.Random"),
    ]:
        with pytest.raises(rl.CheckpointError, match=f"(?s){message}"):
            rl.load(io.BytesIO(saved(value, zipped=zipped)))


def test_transformers_shards(tmp_path):
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig(vocab_size=20, hidden_size=12, num_hidden_layers=1, intermediate_size=8))
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    ours = rl.load(tmp_path / "model.safetensors.index.json", mmap=True)
    assert described(dict(sorted(ours.items()))) == described(dict(sorted(model.state_dict().items())))


def test_pytorch_tensors_as_arguments():
    theirs = torch.nn.Linear(3, 2).bfloat16()
    theirs.weight = torch.nn.Parameter(theirs.weight.t().contiguous().t())
    optimiser = torch.optim.Adam(theirs.parameters())
    theirs(torch.ones(3).bfloat16()).sum().backward()
    optimiser.step()
    ours = rl.nn.Linear(3, 2)
    ours.load_state_dict(dict(theirs.named_parameters()))
    assert ours.weight.tolist() == theirs.weight.tolist()
    our_optimiser = rl.optim.Adam(ours.parameters())
    our_optimiser.load_state_dict(optimiser.state_dict())
    assert isinstance(our_optimiser.state[ours.bias]["exp_avg"], rl.Tensor)
    shared, copied = rl.as_tensor(theirs.weight), rl.tensor(theirs.weight)
    theirs.weight.data.zero_()
    assert (shared.dtype, shared.stride(), shared.requires_grad) == (rl.bfloat16, (1, 2), False)
    assert copied.any() and not shared.any()
    with pytest.raises(RuntimeError, match=r'"bias" cannot be read.*meta'):
        ours.load_state_dict({"weight": theirs.weight, "bias": torch.empty(2, device="meta")})


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 1, 2, 5])):
        place, size = draw.randrange(len(data) + 1), draw.choice([1, 2, 4, 8, 64])
        match draw.randrange(7):
            case 0 | 1:
                data[place : place + 1] = [byte ^ 1 << draw.randrange(8) for byte in data[place : place + 1]]
            case 2:
                data[place : place + size] = draw.choice([b"\xff", b"\x7f", b"\0"]) * size
            case 3:
                data[place : place + size] = draw.randbytes(size)
            case 4:
                data[place : place + size] = b""
            case 5:
                data[place:place] = data[draw.randrange(len(data) + 1) :][:size]
            case 6:
                del data[place:]
    return bytes(data)


def with_a_mutated_pickle(data, draw):
    """Damage the pickle and mend its checksum, as a forger would."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as reader, zipfile.ZipFile(file, "w") as writer:
        for name in reader.namelist():
            writer.writestr(name, mutated(reader.read(name), draw) if "pkl" in name else reader.read(name))
    return file.getvalue()


def as_pytorch_reads(data):
    with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals([frozenset, bytes]):
        try:
            return described(torch.load(io.BytesIO(data), "cpu", weights_only=True))
        except Exception:
            return None


@pytest.mark.parametrize(
    ("zipped", "damage"), [(True, mutated), (True, with_a_mutated_pickle), (False, mutated)]
)
def test_mutations_give_an_error_or_the_right_tensors(zipped, damage):
    value = checkpoint()
    data, outcomes = saved(value, zipped=zipped), collections.Counter()
    rl.load(io.BytesIO(data))
    for seed in range(MUTATIONS):
        damaged = damage(data, random.Random(seed))
        modules = set(sys.modules)
        tracemalloc.start()
        try:
            ours = rl.load(io.BytesIO(damaged), "cpu")
        except rl.CheckpointError:
            outcomes["refused"] += 1
            continue
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 1 << 20, seed
            assert all(name.startswith("encodings.") for name in sys.modules.keys() - modules), seed
        if (ours := described(ours)) == described(value):
            outcomes["unchanged"] += 1
            continue
        # With no checksum to say otherwise, this is a valid file with other contents.
        assert not (zipped and damage is mutated), seed
        theirs = as_pytorch_reads(damaged)
        assert theirs in (ours, None), seed
        outcomes["as in PyTorch" if theirs else "read only by us"] += 1
    print(dict(outcomes))
    assert outcomes["refused"] > MUTATIONS / 2
