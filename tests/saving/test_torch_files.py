"""Files in PyTorch's formats that are made here, byte by byte. tests/peers/pytorch has real ones."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest

import rushlight as rl

VALUES = np.arange(6, dtype="<f4")


def plain(value):
    """Return the instructions that push a plain value."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, 2)
    pickler.fast = True  # No memo.
    pickler.dump(value)
    return file.getvalue()[2:-1]


def call(name, *arguments):
    return b"c" + "\n".join(name.rsplit(".", 1)).encode() + b"\n(" + b"".join(arguments) + b"tR"


def tensor(shape=(2, 3), strides=(3, 1), offset=0, count=6, device="cpu", view=b""):
    storage = b"(" + plain("storage") + b"ctorch\nFloatStorage\n" + plain("0") + plain(device) + plain(count)
    return call("torch._utils._rebuild_tensor", storage + view + b"tQ", *map(plain, (offset, shape, strides)))


def archive(instructions, entries=(), compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as writer:
        whole = {"data.pkl": b"\x80\x02" + instructions + b".", "data/0": VALUES.tobytes(), **dict(entries)}
        for name, data in whole.items():
            writer.writestr(f"archive/{name}", data)
    return file.getvalue()


def legacy(instructions, count=6):
    parts = [plain(0x1950A86A20F9469CFC6C), plain(1001), plain({}), instructions, plain(["0"])]
    return b"".join(b"\x80\x02" + part + b"." for part in parts) + struct.pack("<q", count) + VALUES.tobytes()


def loaded(data, **options):
    return rl.load(io.BytesIO(data), **options)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("write", [archive, legacy])
def test_views_share_a_storage_and_writes_stay_off_the_disk(write, mmap, tmp_path):
    data = write(b"(" + tensor() + tensor((2,), (3,), 2) + b"t")
    (tmp_path / "views.pt").write_bytes(data)
    matrix, column = rl.load(tmp_path / "views.pt", mmap=mmap)
    column.add_(10)
    assert matrix.tolist() == [[0, 1, 12], [3, 4, 15]]
    assert (tmp_path / "views.pt").read_bytes() == data


def test_other_byte_orders_devices_and_old_forms():
    big = archive(tensor(), {"byteorder": b"big", "data/0": VALUES.astype(">f4").tobytes()})
    compressed = archive(tensor(), compression=zipfile.ZIP_DEFLATED)
    for data in (big, compressed):
        assert loaded(data).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert loaded(legacy(tensor((2,), (1,), 1, view=plain(("1", 2, 3))))).tolist() == [3, 4]
    assert loaded(archive(call("collections.OrderedDict", b"]](U\x02\xc3\xa9K\x01ea"))) == {"é": 1}
    with pytest.raises(rl.DeviceError, match="map_location='cpu'"):
        loaded(archive(tensor(device="mps")))
    for place in ("cpu", {"cuda:1": "cpu"}, lambda x, saved_on: x):
        assert loaded(archive(tensor(device="cuda:1")), map_location=place).sum() == 15


@pytest.mark.parametrize(
    "attack",
    [
        lambda path: call("os.mkdir", plain(path)),
        lambda path: plain("os") + plain("mkdir") + b"\x93" + plain((path,)) + b"R",
        lambda path: b"(" + plain(path) + b"ios\nmkdir\n",
        lambda path: call("torch._tensor._rebuild_from_type_v2", b"cos\nmkdir\nN", plain((path,)), b"N"),
    ],
)
@pytest.mark.parametrize("write", [archive, legacy, lambda instructions: b"\x80\x02" + instructions + b"."])
def test_other_globals_are_refused_by_name(attack, write, tmp_path):
    with pytest.raises(rl.CheckpointError, match=r"names os\.mkdir"):
        loaded(write(attack(str(tmp_path / "ran"))), weights_only=False)
    assert not (tmp_path / "ran").exists()


DOUBLING = b")q\x00" + b"h\x00\x86q\x00" * 60
COLLIDING = b"".join(plain(n * (2**61 - 1)) + b"N" for n in range(1200))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (archive(tensor(offset=1)), "reaches element 6 of a storage that has 6"),
        (archive(tensor(strides=(2**40, 1))), "reaches element"),
        (archive(tensor(strides=(-3, 1), offset=3)), "not those of any tensor"),
        (archive(tensor(strides=(2**63, 1))), "not those of any tensor"),
        (archive(tensor((2**40, 2**40), (0, 0))), "larger than any"),
        (archive(tensor(strides=(1,))), "one stride for each"),
        (archive(tensor(count=2**40)), "has 24 bytes"),
        (legacy(tensor(count=2**40), 2**40), "truncated"),
        (legacy(tensor(), 5), "has 20 bytes"),
        (legacy(tensor(view=plain(("1", 2, 5)))), "not a storage"),
        (archive(tensor()).replace(VALUES.tobytes(), bytes(24)), "'data/0' does not match its checksum"),
        (archive(b"N", {"data/0": bytes(1 << 21)}, zipfile.ZIP_DEFLATED), "would unpack to"),
        (archive(b"N", {"constants.pkl": b""}), "TorchScript.*torch.jit.load"),
        (archive(b"N", {"archive_format": b"pt2"}), "from_torch"),
        (archive(b"N", {"byteorder": b"middle"}), "byte order"),
        (archive(b"Nr\xff\xff\xff\x7f"), "out of order"),
        (archive(b"\x8e" + struct.pack("<q", 2**40)), "more than is left"),
        (archive(b")" + b"\x85" * 10_000), "nested"),
        (archive(b"(" * 10_000), "nested"),
        (archive(b"]" * 150 + b"a" * 149), "nested"),
        (archive(b"]q\x00h\x00a"), "contain themselves"),
        (archive(b"}" + DOUBLING + b"Ns"), "far larger"),
        (archive(b"}(" + COLLIDING + b"u"), "equal hashes"),
        (archive(b"}]Ns"), "used as a key"),
        (archive(call("builtins.bytearray", plain(2**40))), "wrong arguments"),
        (archive(call("_codecs.encode", plain("x"), plain("bz2"))), "Latin-1"),
        (archive(call("collections.OrderedDict") + plain({"items": 1}) + b"b"), "replaces a method"),
        (archive(tensor() + plain({"_data": 1}) + b"b"), "takes none"),
        (archive(b"ctorch._utils\n_rebuild_tensor\n"), "not a plain value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(data, message):
    with pytest.raises(rl.CheckpointError, match=f"(?s){message}"):
        loaded(data)


def test_a_value_that_is_named_often_is_built_once():
    first, second = loaded(archive(DOUBLING))
    assert first is second


def test_a_damaged_storage_can_be_rescued():
    assert loaded(archive(tensor()).replace(VALUES.tobytes(), bytes(24)), verify=False).sum() == 0


@pytest.mark.parametrize("mmap", [False, True])
def test_an_index_reads_its_shards(mmap, tmp_path):
    rl.save({"b": rl.ones(2)}, tmp_path / "1.safetensors")
    (tmp_path / "2.bin").write_bytes(archive(b"}" + plain("a") + tensor() + b"s"))

    def read(**files):
        (tmp_path / "index.json").write_text(json.dumps({"weight_map": files}, indent=2))
        return rl.load(tmp_path / "index.json", mmap=mmap)

    assert [(name, x.sum()) for name, x in read(a="2.bin", b="1.safetensors").items()] == [
        ("a", 15),
        ("b", 2),
    ]
    for file, message in [
        ("../2.bin", "beside it"),
        ("3.bin", "lacks 3.bin"),
        ("1.safetensors", "lacks the tensor 'a'"),
        ("index.json", "not safetensors"),
    ]:
        with pytest.raises(rl.CheckpointError, match=message):
            read(a=file)


def test_a_mapped_file_is_still_verified(tmp_path):
    path = tmp_path / "state.safetensors"
    rl.save({"x": rl.from_numpy(VALUES)}, path)
    assert rl.load(path, mmap=True)["x"].tolist() == VALUES.tolist()
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(rl.CheckpointError, match="checksum"):
        rl.load(path, mmap=True)
    assert rl.load(path, mmap=True, verify=False)["x"].tolist() == [0, 1, 2, 3, 4, 0]
    with pytest.raises(rl.ArgumentError, match="path"):
        loaded(path.read_bytes(), mmap=True)


def test_load_state_dict_takes_arrays():
    layer = rl.nn.Linear(3, 2)
    layer.load_state_dict({"weight": VALUES.reshape(3, 2).T, "bias": np.array([1, 2], ">f8")})
    assert layer(rl.ones(3)).tolist() == [7, 11]
