"""Memory, devices, errors and the public surface."""

import subprocess
import sys

import numpy as np
import pytest

import rushlight as rl
from rushlight import functions as F


@pytest.mark.parametrize(
    ("function", "shares"),
    [
        (lambda x: x[1:, None, ::2], True),
        (lambda x: x.t()[0], True),
        (lambda x: x.view(-1).expand(2, -1), True),
        (lambda x: x.contiguous().float().to("cpu"), True),
        (lambda x: rl.as_tensor(x.numpy()), True),
        (rl.tensor, False),
        (lambda x: x.t().contiguous(), False),
        (lambda x: x.to("reference"), False),
        (lambda x: x[[0, 1]], False),
        (lambda x: x.flip(0), False),
        (lambda x: x.repeat(1, 1), False),
        (lambda x: F.pad(x, (0, -1)), False),
    ],
)
def test_views_and_copies(function, shares):
    array = np.zeros((2, 3), np.float32)
    assert np.shares_memory(function(rl.from_numpy(array)).numpy(), array) == shares


def test_factories_give_ordinary_memory():
    for made in (rl.zeros(2, 3), rl.ones(size=(2,)), rl.empty(()), rl.arange(0, 1, 0.25), rl.tensor([1.0])):
        array = made.numpy()
        assert array.flags.writeable and array.flags.c_contiguous and array.dtype == np.float32


def test_results_stay_on_the_device():
    x = rl.ones(2, 2, device="reference")
    for result in (1 - x, x.tril(), x.argmax(), x[[0]], x.var(), rl.zeros_like(x), x.softmax(0)):
        assert result.device == rl.device("reference")


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda x: x + x.t(), rl.ShapeError),
        (lambda x: x @ x, rl.ShapeError),
        (lambda x: x.reshape(4, -1), rl.ShapeError),
        (lambda x: x[:0].reshape(0, -1), rl.ShapeError),
        (lambda x: x.t().view(-1), rl.ShapeError),
        (lambda x: x.permute(0, 0), rl.ShapeError),
        (lambda x: x.sum((1, -1)), rl.ShapeError),
        (lambda x: x.split([1, 1], 1), rl.ShapeError),
        (lambda x: F.pad(x, (3, 0), "reflect"), rl.ShapeError),
        (lambda x: F.layer_norm(x, (2,)), rl.ShapeError),
        (lambda x: F.max_pool1d(x, 4), rl.ShapeError),
        (lambda x: rl.arange(3, 1), rl.ShapeError),
        (lambda x: x[2], rl.IndexRangeError),
        (lambda x: x[0, 0, 0], rl.IndexRangeError),
        (lambda x: x[[2]], rl.IndexRangeError),
        (lambda x: x[x.t() > 0], rl.IndexRangeError),
        (lambda x: x[:0].amax(0), rl.IndexRangeError),
        (lambda x: x.narrow(1, 2, 2), rl.IndexRangeError),
        (lambda x: F.embedding(rl.tensor([-1]), x), rl.IndexRangeError),
        (lambda x: x[::-1], ValueError),
        (lambda x: x - x.bool(), rl.DTypeError),
        (lambda x: x.long().mean(), rl.DTypeError),
        (lambda x: x.char().clamp(max=1000), rl.DTypeError),
        (lambda x: x.half().masked_fill(x > 0, -1e9), rl.DTypeError),
        (lambda x: rl.tensor([300], dtype=rl.uint8), rl.DTypeError),
        (lambda x: x.long() // 0, rl.DivisionError),
        (lambda x: x + x.to("reference"), rl.DeviceError),
        (lambda x: x + "text", TypeError),
    ],
)
def test_mistakes_are_refused(mistake, error):
    with pytest.raises(error):
        mistake(rl.ones(2, 3))


def test_no_grad_nests_and_decorates():
    decorated = rl.no_grad()(rl.is_grad_enabled)
    with rl.no_grad():
        assert not decorated()
        assert not rl.is_grad_enabled()
    assert not decorated()
    assert rl.is_grad_enabled()


def test_every_function_is_documented():
    assert [name for name in F.__all__ if not getattr(F, name).__doc__] == []


def test_importing_loads_nothing_slow():
    slow = {"onnx", "ml_dtypes", "rushlight.nn"}
    code = f"import sys, rushlight; rushlight.ones(1); print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_name_that_a_program_sets_outlasts_the_loading_of_the_others():
    program = "import rushlight as rl; rl.randn = None; rl.ones(1); assert rl.randn is None"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("function", [rl.erf, rl.nn.functional.gelu])
def test_erf_keeps_the_layout_of_its_operand(function):
    x = rl.arange(12.0).reshape(3, 4).t() / 8
    assert function(x).stride() == (1, 4)
    assert function(x).tolist() == function(x.contiguous()).tolist()


def test_only_files_and_traces_have_a_limit_on_a_list_of_sizes():
    assert len(rl.ones(1).tensor_split(rl.zeros(2**16 + 1, dtype=rl.int64))) == 2**16 + 2
