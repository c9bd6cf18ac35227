"""Calling `Tensor`, the factories' options, exchange with other libraries, and printing."""

import gc

import numpy as np
import pytest

import rushlight as rl
from rushlight import Tensor


def shares(tensor, array):
    return np.shares_memory(tensor.detach().numpy(), array)


@pytest.mark.parametrize(
    ("make", "shape", "dtype"),
    [
        (Tensor, (0,), rl.float32),
        (lambda: Tensor(2, 3, name="a"), (2, 3), rl.float32),
        (lambda: Tensor(rl.ones(2, 3).shape), (2, 3), rl.float32),
        (lambda: Tensor([[1, 2]]), (1, 2), rl.float32),
        (lambda: Tensor(value=np.zeros(2, ">i2")), (2,), rl.int16),
        (lambda: Tensor(np.array(1.0), "cpu", True, True, "a", False), (), rl.float64),
        (lambda: Tensor(dtype=rl.int8, dims=[4, 1], name="a", persistable=True), (4, 1), rl.int8),
        (lambda: Tensor(rl.bfloat16, [], name="a"), (), rl.bfloat16),
        (lambda: rl.LongTensor([1.5]), (1,), rl.int64),
        (lambda: rl.ByteTensor(2, 3), (2, 3), rl.uint8),
        (lambda: rl.DoubleTensor(), (0,), rl.float64),
        (lambda: rl.ones(2).type("torch.HalfTensor").new(3), (3,), rl.float16),
        (lambda: rl.ones(2, dtype=int).type(rl.BoolTensor), (2,), rl.bool),
        (lambda: rl.tensor([2**64 - 1, 1], dtype=rl.uint64), (2,), rl.uint64),
        (lambda: rl.tensor([rl.ones((), requires_grad=True), 2]), (2,), rl.float32),
    ],
)
def test_forms(make, shape, dtype):
    made = make()
    assert (type(made), made.shape, made.dtype) == (Tensor, shape, dtype)


@pytest.mark.parametrize("kind", [np.uint8, np.int64, np.float16, np.float64, np.bool_, ">i2"])
def test_an_array_gives_floats_unless_an_argument_is_paddlepaddles(kind):
    array = np.array([1, 0], kind)
    for made in Tensor(array), Tensor(array, device="cpu"), Tensor(array, requires_grad=True):
        assert (made.dtype, made.tolist()) == (rl.float32, [1, 0])
    keywords = {"place": "cpu", "persistable": False, "zero_copy": False, "name": None, "stop_gradient": True}
    kept = Tensor(value=array), Tensor(array, "cpu"), *(Tensor(array, **{k: v}) for k, v in keywords.items())
    assert {made.numpy().dtype for made in kept} == {array.dtype.newbyteorder("=")}


def test_pixels_do_not_wrap_round():
    assert ((Tensor(np.array([100, 200], np.uint8)) - 128) / 128).tolist() == [-0.21875, 0.5625]


def test_what_is_shared_and_what_is_copied():
    array = np.arange(6.0).reshape(2, 3).T
    shared = Tensor(array, zero_copy=True, stop_gradient=False)
    assert shares(shared, array) and not shares(Tensor(array), array)
    again, moved = Tensor(shared), Tensor(shared, place="reference")
    assert shares(again, array) and again.stop_gradient and not shared.stop_gradient
    assert not shares(moved, array) and moved.place == rl.device("reference") == Tensor(moved).device
    assert moved.tolist() == array.tolist()


def loop():
    nested = []
    nested += [nested, nested]
    return nested


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: Tensor([1], zero_copy=True), ValueError, "no memory to share"),
        (lambda: Tensor(np.zeros(1, ">f4"), zero_copy=True), ValueError, "cannot be honoured"),
        (lambda: Tensor(rl.ones(1), "reference", zero_copy=True), ValueError, "cannot be honoured"),
        (lambda: Tensor([1], place="cpu", device="reference"), ValueError, "conflicts"),
        (lambda: Tensor([1], stop_gradient=True, requires_grad=True), ValueError, "conflicts"),
        (lambda: Tensor([1], stop_gradient=False, requires_grad=False), ValueError, "conflicts"),
        (lambda: Tensor([1], colour="red"), TypeError, "colour"),
        (lambda: Tensor([1], value=[2]), TypeError, "multiple values"),
        (lambda: Tensor([1], dims=[1]), TypeError, "not both"),
        (lambda: Tensor([1], name=3), TypeError, "string"),
        (lambda: Tensor([1], persistable="no"), TypeError, "True or False"),
        (lambda: Tensor(np.array([1j])), TypeError, "cannot hold NumPy's complex128"),
        (lambda: Tensor(1.5), TypeError, "single number"),
        (lambda: Tensor(2, -1), RuntimeError, "negative"),
        (lambda: Tensor(np.arange(2), stop_gradient=False), RuntimeError, "floating"),
        (lambda: rl.tensor([2**63, -1]), RuntimeError, "overflow"),
        (lambda: rl.tensor(loop()), ValueError, "at most 64 axes"),
        (lambda: rl.zeros(2, dtype="float32"), TypeError, "dtype must be"),
        (lambda: rl.ones(2).to(rl.int8, dtype=rl.int8), TypeError, "each once"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_names_are_generated_once_and_shown_in_errors():
    first, second = rl.ones(2, 3), Tensor([[1.0, 2.0]], name="weights")
    assert first.name == first.name != rl.ones(1).name
    for mistake in (lambda: first @ second, lambda: first + second, lambda: rl.cat([first, second])):
        with pytest.raises(rl.ShapeError, match=f"'{first.name}', 'weights'"):
            mistake()


def test_stop_gradient_and_persistable():
    x = Tensor([2.0], persistable=True)
    x.stop_gradient = False
    cut = x * 5
    cut.stop_gradient = True
    (x * cut).sum().backward()
    assert x.grad.tolist() == [10]
    module = rl.nn.Module()
    module.kept, module.other = x, Tensor([1.0])
    assert list(module.state_dict()) == ["kept"]


def test_tensor_types_and_subclasses():
    class Tagged(Tensor):
        pass

    assert type(Tagged([1])) is Tagged
    assert isinstance(rl.ones(1), rl.FloatTensor) and not isinstance(rl.ones(1), rl.LongTensor)
    assert rl.arange(2).type() == "rushlight.LongTensor"


@pytest.mark.parametrize("compiled", [False, True])
def test_fill_values_do_not_pass_through_a_float(compiled):
    def fills():
        return rl.full((2,), 2**63 - 1), rl.full((2,), 3, dtype=rl.bool).sum()

    assert [each.tolist() for each in (rl.compile(fills) if compiled else fills)()] == [[2**63 - 1] * 2, 2]


def test_out_gives_the_dtype():
    out = rl.empty(0, dtype=rl.float64)
    assert rl.linspace(0, 0.1, 2, out=out) is out and out.tolist() == [0, 0.1]
    with pytest.raises(RuntimeError, match="out has the dtype"):
        rl.zeros(2, dtype=rl.int8, out=out)


def test_layouts():
    x = rl.zeros(2, 3, 4, 5).to(memory_format=rl.channels_last)
    for like in (x, x.clone(), x.double().float(), rl.ones_like(x), rl.randn_like(x), x.to("reference")):
        assert like.numpy().strides == (240, 4, 60, 12)
    assert x.contiguous(memory_format=rl.channels_last) is x
    assert rl.zeros_like(x, memory_format=rl.contiguous_format).numpy().flags.c_contiguous
    assert rl.empty_strided((2, 3), (1, 4)).numpy().strides == (4, 16)


def test_gradients_flow_back_across_devices_and_dtypes():
    x = rl.ones(2, requires_grad=True)
    (x.to("reference", rl.float64) * 3).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype, x.grad.device) == ([3, 3], rl.float32, x.device)


def test_the_default_dtype():
    def made(whole):
        return rl.zeros(1), rl.rand(1), rl.tensor(0.1), rl.arange(0.5, 2), whole / 2, whole * 0.5, whole.exp()

    compiled = rl.compile(made)
    try:
        for dtype in (rl.float32, rl.float64):
            rl.set_default_dtype(dtype)
            results = *made(rl.arange(3)), *compiled(rl.arange(3)), rl.arange(200_000).sqrt()
            assert {result.dtype for result in results} == {rl.get_default_dtype()} == {dtype}
        assert (repr(rl.ones(1)), rl.tensor(1j).dtype) == ("tensor([1.])", rl.complex128)
    finally:
        rl.set_default_dtype(rl.float32)


def test_dlpack_shares_memory_and_keeps_it_alive():
    array = np.arange(6.0).reshape(2, 3)[:, ::2]
    tensor = rl.from_dlpack(array)
    tensor[0] = -1
    assert array[0, 1] == -1 and shares(tensor, np.from_dlpack(tensor)) and shares(tensor, np.asarray(tensor))
    assert not shares(rl.from_dlpack(array, copy=True), array)
    capsule = rl.full((3,), 1.5, dtype=rl.bfloat16).__dlpack__()
    gc.collect()
    assert rl.from_dlpack(capsule).tolist() == [1.5] * 3
    with pytest.raises(ValueError, match="only once"):
        rl.from_dlpack(capsule)
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(rl.ones(1, requires_grad=True))


class EarlyProducer:
    """From before DLPack had versions."""

    def __init__(self, tensor):
        self._tensor = tensor

    def __dlpack__(self, stream=None):
        return self._tensor.__dlpack__()


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16, rl.int64, rl.complex64], ids=str)
@pytest.mark.parametrize(
    "offer",
    [rl.utils.dlpack.to_dlpack, EarlyProducer, lambda x: x, lambda x: x.__dlpack__(max_version=(1, 0))],
)
def test_a_write_through_dlpack_reaches_the_original(offer, dtype):
    base = rl.zeros(2, 3, dtype=dtype)
    for view in (base.t()[::2], base[0, 0], base[:0]):
        rl.from_dlpack(offer(view)).add_(1)
    assert base.tolist() == [[2, 0, 1], [1, 0, 1]]


def test_dlpack_keeps_read_only_memory_so_and_exports_a_parameter():
    frozen = np.frombuffer(bytes(8), np.float32)
    for offer in (frozen, rl.to_dlpack(rl.from_numpy(frozen))):
        with pytest.raises(rl.UnsupportedError, match="read-only"):
            rl.from_dlpack(offer).add_(1)
    assert not rl.from_dlpack(rl.to_dlpack(rl.nn.Parameter(rl.ones(1)))).requires_grad


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: rl.tensor([[1.5, rl.nan], [-2, 0]]), "[[ 1.5000,     nan],\n        [-2.0000,  0.0000]]"),
        (lambda: rl.tensor([1.0, 20.0], requires_grad=True), "[ 1., 20.], requires_grad=True"),
        (lambda: rl.tensor([1e-5, 1], dtype=rl.double), "[1.0000e-05, 1.0000e+00], dtype=rushlight.float64"),
        (lambda: rl.arange(2000), "[   0,    1,    2,  ..., 1997, 1998, 1999]"),
        (lambda: rl.tensor([1 - 2j]), "[1.-2.j]"),
        (lambda: rl.tensor([-8, 7], dtype=rl.int4), "[-8,  7], dtype=rushlight.int4"),
        (lambda: rl.zeros(0, 2, device="reference"), "[], device='reference', size=(0, 2)"),
    ],
)
def test_printing(make, text):
    assert repr(make()) == str(make()) == f"tensor({text})"


def test_print_options_and_formats():
    try:
        rl.set_printoptions(precision=1, threshold=3, edgeitems=1)
        assert f"{rl.linspace(0.5, 1, 5)} {rl.tensor(0.25):.3f}" == "tensor([0.5,  ..., 1.0]) 0.250"
    finally:
        rl.set_printoptions(profile="default")
