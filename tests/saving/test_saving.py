"""`save` and `load`."""

import errno
import io
import json
import math
import os
import pickle
import zlib
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import rushlight as rl
from rushlight.core import dtypes

# A file as the first release wrote it. It must load for ever, so these bytes never change.
VERSION_1 = (
    b"\x80\x03\x00\x00\x00\x00\x00\x00"
    b'{"__metadata__":{"format":"pt","rushlight":"{\\"version\\":1,\\"root\\":{\\"dict\\'
    b'":[[\\"model\\",{\\"ordered_dict\\":[[\\"weight\\",{\\"tensor\\":{\\"key\\":\\"model.we'
    b'ight\\",\\"parameter\\":true,\\"requires_grad\\":true}}],[\\"tied\\",{\\"tensor\\":{\\'
    b'"key\\":\\"model.weight\\",\\"parameter\\":true,\\"requires_grad\\":true}}]]}],[0,{'
    b'\\"tensor\\":{\\"key\\":\\"0\\",\\"dtype\\":\\"int4\\",\\"device\\":\\"reference\\",\\"pers'
    b'istable\\":true,\\"name\\":\\"codes\\"}}],[\\"array\\",{\\"array\\":{\\"key\\":\\"array\\'
    b'",\\"dtype\\":\\"complex128\\"}}],[\\"plain\\",[null,true,3,0.5,\\"\\\\u00e9\\",{\\"tup'
    b'le\\":[{\\"float\\":\\"-inf\\"},{\\"complex\\":[0.0,1.0]}]},{\\"bytes\\":\\"ff\\"},{\\"s'
    b'et\\":[1]},{\\"frozenset\\":[]},{\\"counter\\":[[2,1]]},{\\"dtype\\":\\"int8\\"},{\\"d'
    b'evice\\":\\"cpu\\"}]]]}}"},"array":{"dtype":"F64","shape":[2],"data_offsets":[0'
    b',16]},"model.weight":{"dtype":"BF16","shape":[1,2],"data_offsets":[16,20]},"'
    b'0":{"dtype":"U8","shape":[2,1],"data_offsets":[20,22]}}     '
    b"\x00\x00\x00\x00\x00\x00\xf0?\x00\x00\x00\x00\x00\x00\x00\xc0\xc0?\x00\xc0\x08\x07"
)


def saved(value):
    file = io.BytesIO()
    rl.save(value, file)
    return file.getvalue()


def loaded(data, **options):
    return rl.load(io.BytesIO(data), **options)


def file_of(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def described(root, version=1):
    return file_of({"__metadata__": {"rushlight": json.dumps({"version": version, "root": root})}})


def with_view(**changes):
    place = {"memory": "a", "size": 8, "offset": 0, "strides": [4]} | changes
    text = json.dumps({"version": 1, "root": None, "views": {"a": place}})
    return file_of({"__metadata__": {"rushlight": text}, "a": entry([2], [0, 8])}, bytes(8))


def metadata_of(data):
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]


def test_version_1_loads():
    state = loaded(VERSION_1)
    model = state["model"]
    assert type(model) is OrderedDict and model["tied"] is model["weight"]
    assert type(model["weight"]) is rl.nn.Parameter and model["weight"].requires_grad
    assert (model["weight"].dtype, model["weight"].tolist()) == (rl.bfloat16, [[1.5, -2]])
    assert (state[0].dtype, state[0].tolist(), str(state[0].device)) == (rl.int4, [-8, 7], "reference")
    assert (state[0].name, state[0].persistable, state["array"].tolist()) == ("codes", True, 1 - 2j)
    assert state["plain"][:7] == [None, True, 3, 0.5, "é", (-math.inf, 1j), b"\xff"]
    assert state["plain"][7:] == [{1}, frozenset(), Counter({2: 1}), rl.int8, rl.device("cpu")]


def test_a_training_run_that_was_saved_without_checksums_loads():
    path = Path(__file__).parent / "without-checksums.safetensors"
    state, expected = rl.load(path), safetensors.safe_open(path, "numpy")
    assert "rushlight.crc32" not in metadata_of(path.read_bytes()) and len(state["model"]) == 7
    for name, tensor in state["model"].items():
        np.testing.assert_array_equal(tensor.numpy(), expected.get_tensor(f"model.{name}"), strict=True)
    assert state["optimiser"]["param_groups"][0]["betas"] == (0.9, 0.999)


def test_checksums_are_as_documented():
    metadata = metadata_of(saved({"w": rl.tensor([[1, 2, 3]], dtype=rl.int8)}))
    assert json.loads(metadata["rushlight.crc32"]) == {
        "structure": zlib.crc32(metadata["rushlight"].encode()),
        "entries": {"w": zlib.crc32(b"I8[1,3]\1\2\3")},
    }


def test_a_zeroed_page_is_found_and_the_rest_can_be_rescued(tmp_path):
    data = bytearray(saved({"small": rl.ones(3), "large": rl.ones(1 << 19)}))
    data[-8192:-4096] = bytes(4096)
    (tmp_path / "state").write_bytes(data)
    with pytest.raises(rl.CheckpointError, match=r"(?s)damaged: the tensor 'large'.*verify=False.*state"):
        rl.load(tmp_path / "state")
    assert loaded(data, verify=False)["small"].tolist() == [1, 1, 1]


def test_no_flipped_bit_changes_what_loads():
    base = rl.arange(6.0).reshape(2, 3)
    state = {"a": base, "b": base[0], "c": rl.tensor([True]), "step": 1200, "rate": 0.25}
    data = saved(state)
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            result = loaded(damaged)
        except rl.CheckpointError:
            continue
        assert repr(result) == repr(state), bytes(damaged[max(bit // 8 - 20, 0) :][:40])


@pytest.mark.parametrize(("old", "new"), [(b'"F32"', b'"I32"'), (b"[2,3]", b"[3,2]"), (b"1200", b"1300")])
def test_a_header_that_is_valid_but_changed_is_refused(old, new):
    with pytest.raises(rl.CheckpointError, match="does not match its checksum"):
        loaded(saved({"a": rl.ones(2, 3), "step": 1200}).replace(old, new))


def test_checksums_outlast_another_librarys_layout():
    state = {"z": rl.ones(2), "a": rl.arange(3.0), "step": 1}
    data = saved(state)
    again = safetensors.numpy.save(safetensors.numpy.load(data), metadata_of(data))
    assert again != data and repr(loaded(again)) == repr(state)


def test_a_tensor_that_changes_during_the_save_is_an_error_then_and_not_at_loading():
    weight = rl.zeros(3)

    class Meddling(io.BytesIO):
        def write(self, data):
            weight.add_(1)
            return super().write(data)

    with pytest.raises(rl.CheckpointError, match="'w' changed while it was being saved"):
        rl.save({"w": weight}, Meddling())


def test_plain_values_keep_their_types():
    state = {
        "state": {0: {"step": 2**70}, "0": [], (1, None): {}},
        "groups": [{"betas": (0.9, 1.0), "best": math.inf, "worst": math.nan, "zero": -0.0, "on": False}],
        "tensor": {"float": "nan"},
        "text": '\ud800\n"',
        "milestones": Counter({3: 2}),
    }
    assert repr(loaded(saved(state))) == repr(state)
    assert loaded(saved([np.float32(0.5), np.int8(1)])) == [0.5, 1]


@pytest.mark.parametrize(
    "dtype", [dtype for dtype in dtypes.BY_NAME.values() if dtype.kind != "string"], ids=str
)
def test_every_dtype_and_layout(dtype):
    base = rl.arange(6).reshape(2, 3).to(dtype)
    for tensor in (base, base.t(), base[:, ::2], base[1, 1], base[:0], base[0].expand(2, 3)):
        result = loaded(saved(tensor))
        assert (result.dtype, result.shape, result.tolist()) == (dtype, tensor.shape, tensor.tolist())
        assert result.numpy().flags.writeable


def test_tied_weights_are_stored_once_and_stay_tied():
    weight = rl.zeros(1000)
    data = saved({"a": weight, "b": weight.detach(), "part": weight[:2]})
    state = loaded(data)
    state["a"].add_(1)
    assert len(data) < 5000 and state["b"].sum() == 1000


VIEWS = {
    "a part": lambda x: [x, x[1:3]],
    "a transpose and a reshape": lambda x: [x.T, x.reshape(-1)],
    "a chain, without their base": lambda x: [x[2:], x[:2], x[1:3]],
    "a row and a column": lambda x: [x[2], x[:, 1], x[2, 1, ...]],
    "reversed": lambda x: [x[::-1, ::-2], x[1]],
    "expanded": lambda x: [x[1], np.lib.stride_tricks.as_strided(x[1], (2, 6), (0, x.itemsize))],
    "a crowd": lambda x: [x.reshape(-1)[n % 6 :: 6 + n // 6] for n in range(48)],
    "as bytes": lambda x: [x[1:], x.view(np.uint8)[:, 3:]],
}


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16, rl.complex128, rl.int4], ids=str)
@pytest.mark.parametrize("case", VIEWS)
def test_views_that_overlap_share_memory_again(case, dtype):
    arrays = VIEWS[case]((np.arange(24) % 7).astype(dtype.numpy).reshape(4, 6))
    results = loaded(saved([*map(rl.from_numpy, arrays[:-1]), arrays[-1]]))
    results = [*(tensor.numpy() for tensor in results[:-1]), results[-1]]
    for number in range(len(arrays)):
        for side in (arrays, results):
            side[number][...] = number % 7 + 1
        assert [x.tobytes() for x in results] == [x.tobytes() for x in arrays]


def test_a_loaded_view_keeps_its_name_for_other_libraries_and_counts_as_written():
    whole = rl.arange(4.0)
    data = saved({"whole": whole, "part": whole[1:3]})
    assert safetensors.numpy.load(data)["part"].tolist() == [1, 2]
    state = loaded(data, map_location=lambda tensor, _: tensor)
    loss = (rl.ones(2, requires_grad=True) * state["part"]).sum()
    state["whole"].add_(1)
    assert state["part"].tolist() == [2, 3]
    with pytest.raises(rl.AutogradError):
        loss.backward()


def test_views_that_only_interleave_take_no_more_than_their_own_memory():
    matrix = rl.zeros(100, 100)
    assert all(column.is_contiguous() for column in loaded(saved([matrix[:, 0], matrix[:, 1]])))


def test_names_that_collide_are_kept_apart():
    state = {
        "a.b": rl.tensor(1),
        "a": {"b": rl.tensor(2)},
        "__metadata__": rl.tensor(3),
        "\ud800": rl.tensor(4),
    }
    assert repr(loaded(saved(state))) == repr(state)
    assert sorted(map(int, safetensors.numpy.load(saved(state)).values())) == [1, 2, 3, 4]


def test_other_libraries_files_load_flat():
    state = loaded(
        safetensors.numpy.save({"h.0.w": np.eye(2, dtype="f2"), "n": np.array(3)}, {"format": "pt"})
    )
    assert {name: tensor.tolist() for name, tensor in state.items()} == {"h.0.w": [[1, 0], [0, 1]], "n": 3}
    packed = file_of({"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}, b"\xf1")
    assert loaded(packed)["w"].tolist() == [0.5, -6]


def test_a_stream_holds_several_and_need_not_seek():
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as source:
        with open(writer, "wb", buffering=0) as sink:
            rl.save(rl.arange(3), sink)
            sink.write(saved("second") + saved(rl.arange(3))[:-1])
        assert (rl.load(source).tolist(), rl.load(source)) == ([0, 1, 2], "second")
        with pytest.raises(rl.CheckpointError, match="23 of the 24 bytes"):
            rl.load(source)


@pytest.mark.parametrize("place", ["cpu", rl.device("cpu"), {"reference": "cpu"}, lambda tensor, _: tensor])
def test_map_location(place):
    data = saved(rl.ones(1, device="reference"))
    assert loaded(data, map_location=place, weights_only=True).device == rl.device("cpu")
    assert loaded(data).device == rl.device("reference")


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "state.safetensors"
    rl.save([1], path)
    cycle = []
    cycle.append(cycle)
    with pytest.raises(rl.CheckpointError, match="contains itself"):
        rl.save(cycle, path)
    with pytest.raises(TypeError, match=r"Module at \['a'\]\[0\].*state_dict"):
        rl.save({"a": [rl.nn.Module()]}, path)

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        rl.save([2], str(path))
    assert rl.load(path) == [1] and list(tmp_path.iterdir()) == [path]


def test_the_deepest_value_that_saves_loads():
    value = (1j,)
    for _ in range(99):
        value = {"in": value}
    assert loaded(saved(value)) == value


def entry(shape, offsets, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps({"a": 1}), "a pickle that torch.save did not write"),
        (b"PK\x03\x04" + bytes(30), "truncated or damaged zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b'{\n  "weight_map": {}}', "shards"),
        (b"", "empty"),
        (b"\x08\x07\x12\x07pytorch", "onnx.load"),
        (b"\x03" + bytes(7) + b"{{{", "not valid JSON"),
        (file_of({"a": entry([2], [0, 4])}, bytes(4)), "has 4 bytes"),
        (file_of({"a": entry([-1], [0, 4])}, bytes(4)), "does not give"),
        (file_of({"a": entry([1], [0, 4]), "b": entry([1], [0, 4])}, bytes(8)), "starts at byte 0"),
        (file_of({"a": entry([2**50], [0, 2**52])}), "truncated"),
        (file_of({"a": entry([0, 2**62], [0, 0])}), "larger than any"),
        (file_of({"a": entry([1], [0, 4], "F128")}, bytes(4)), "not supported"),
        (described(None, version=2), "upgrade"),
        (described({"tensor": {"key": "a"}}), "does not hold"),
        (described({"dict": [[[], 1]]}), "unhashable"),
        (with_view(offset=4), "contents is damaged"),
        (with_view(offset=-4), "contents is damaged"),
        (with_view(strides=[-4]), "contents is damaged"),
        (with_view(strides=[2**63 - 1]), "contents is damaged"),
        (with_view(strides=[]), "contents is damaged"),
        (with_view(size=None), "where the view 'a' lies"),
        (described({"os.system": "ls"}), "unknown kind"),
        (described(json.loads("[" * 300 + "]" * 300)), "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(data, message, tmp_path):
    (tmp_path / "weights.bin").write_bytes(data)
    with pytest.raises(rl.CheckpointError, match=rf"(?s){message}.*weights\.bin"):
        rl.load(tmp_path / "weights.bin")


def test_a_file_cut_anywhere_is_called_truncated():
    for length in range(len(VERSION_1)):
        with pytest.raises(rl.CheckpointError, match="truncated"):
            loaded(VERSION_1[:length])
