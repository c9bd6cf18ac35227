"""Each assertion accepts a right operation, catches a wrong one, and says where it is wrong."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.tensors.state import state
from rushlight.testing import assert_close, assert_devices, assert_gradients, assert_reference

X = np.float32([[0.5, -1.25, 2.0], [1.5, 0.75, -0.25]])
NAN, INFINITY = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("dtype", "within", "beyond"),
    [
        (rl.float16, 1025, 1026),
        (rl.bfloat16, 1040, 1048),
        (rl.float32, 1024.001, 1024.002),
        (rl.float64, 1024.0001, 1024.0002),
        (rl.int32, 1024, 1025),
    ],
)
def test_default_tolerances_follow_the_dtype(dtype, within, beyond):
    expected = rl.tensor([1024], dtype=dtype)
    assert_close(rl.tensor([within], dtype=dtype), expected)
    with pytest.raises(AssertionError):
        assert_close(rl.tensor([beyond], dtype=dtype), expected)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (
            rl.tensor([[1.0, 2.5], [9.0, 4.0]]),
            rl.tensor([[1.0, 2], [3, 4]]),
            r"(?s)2 of 4.*\(1, 0\): got 9.0, expected 3.0",
        ),
        (rl.tensor([1e6 + 1, 1.5]), rl.tensor([1e6, 1.0]), r"(?s)1 of 2.*index \(1,\)"),
        (rl.tensor([100.0, NAN]), rl.tensor([1.0, 1.0]), "got nan"),
        (rl.tensor(NAN), rl.tensor(NAN), r"index \(\)"),
        (rl.tensor(1.0), rl.tensor(INFINITY), "expected inf"),
        (rl.tensor(-INFINITY), rl.tensor(INFINITY), "got -inf"),
        (rl.tensor(2**63 - 1), rl.tensor(2**63 - 2), "got 9223372036854775807"),
        (rl.tensor([True]), rl.tensor([False]), "got True"),
        (np.complex64([1 + 1j]), np.complex64([1 - 1j]), r"got \(1\+1j\)"),
        (np.array(["a"]), np.array(["b"]), "got 'a'"),
        (rl.zeros(2), rl.zeros(1), r"shape is \(2,\), expected \(1,\)"),
        (rl.zeros(2), rl.zeros(2).double(), "dtype is float32, expected float64"),
        (rl.zeros(2), rl.zeros(2).to("reference"), "device is cpu"),
        ({"a": [1, 2]}, {"a": [1, 3]}, r"at \['a'\]\[1\]"),
        ({"a": 1}, {"b": 1}, "keys"),
        ([1], [1, 2], "length"),
        (None, rl.zeros(2), "got None"),
    ],
)
def test_assert_close_says_what_differs(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


def test_assert_close_takes_options():
    assert_close(rl.tensor([NAN, INFINITY]), rl.tensor([NAN, INFINITY]), equal_nan=True)
    assert_close(
        rl.ones(2, requires_grad=True),
        rl.ones(2).double().to("reference"),
        check_dtype=False,
        check_device=False,
    )
    assert_close(rl.tensor(X), X)
    assert_close(rl.zeros(0, 3), rl.zeros(0, 3))
    assert_close(11, 10, rtol=0.1, atol=0)
    with pytest.raises(AssertionError, match="strides"):
        assert_close(rl.ones(2, 2).t(), rl.ones(2, 2), check_stride=True)
    with pytest.raises(AssertionError, match=r"^mine$"):
        assert_close(1, 2, msg="mine")
    with pytest.raises(AssertionError, match="NOT CLOSE"):
        assert_close(1, 2, msg=str.upper)
    with pytest.raises(ValueError, match="both rtol and atol"):
        assert_close(1, 1, rtol=0.1)
    with pytest.raises(TypeError, match="cannot compare"):
        assert_close(rl.nn.Parameter(rl.ones(1)), rl.ones(1), allow_subclasses=False)
    with pytest.raises(TypeError, match="cannot compare"):
        assert_close([1.0], rl.ones(1))


def test_right_operations_pass_and_their_inputs_are_left_alone():
    array, tensor = X.copy(), rl.tensor(X, requires_grad=True)
    assert_reference(
        lambda a, b: a.mul_(b), [array, tensor], lambda a, b: (np.multiply(a, b, out=a) * np.ones(3),)
    )
    assert_devices(lambda a, b: a.mul_(b), [array, tensor])
    assert_gradients(lambda a, b: a.mul_(b), [array, tensor])
    assert_close([array, tensor], [X, X], rtol=0, atol=0)
    assert tensor.grad is None


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: rl.where(x == 2, 7.0, x.exp()), r"output 0.*\n.*index \(0, 2\): got 7.0"),
        (lambda x: x.exp().half(), "elements differ"),
        (lambda x: x.exp().long(), "elements differ"),
        (lambda x: x.exp()[None], "shape"),
        (lambda x: (x.exp(), x), "2 outputs"),
        (lambda x: None, "0 outputs"),
    ],
)
def test_assert_reference_catches(wrong, message):
    with pytest.raises(AssertionError, match=message):
        assert_reference(wrong, [X], np.exp)


def test_assert_reference_checks_dtypes_when_asked():
    with pytest.raises(AssertionError, match="dtype is float64"):
        assert_reference(lambda x: x.double(), [X], lambda x: x, check_dtype=True)


def fails_when_compiled(x):
    if state.trace is not None:
        raise rl.TracingError("this cannot be compiled")
    return x * 2


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: x + (x.device.type == "cpu") * (x == 2), r"output 0 on cpu.*\n.*index \(0, 2\)"),
        (lambda x: x + (state.trace is not None), "output 0 in compiled code"),
        (lambda x: x.double() if x.device.type == "cpu" else x, "dtype"),
        (lambda x: x.add_(int(x.device.type == "cpu")) * 0, "input 0 on cpu"),
        (fails_when_compiled, "in compiled code it raises TracingError"),
    ],
)
def test_assert_devices_catches(wrong, message):
    with pytest.raises(AssertionError, match=message):
        assert_devices(wrong, [X])


class SquareWithFactor(rl.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x, factor)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        x, factor = ctx.saved_tensors
        return grad * x * factor, None


def test_assert_gradients_finds_one_wrong_entry():
    assert_gradients(SquareWithFactor.apply, [X, np.full((2, 3), 2)])
    with pytest.raises(AssertionError, match=r"input 0.*1 of 6.*\n.*index \(1, 2\)"):
        assert_gradients(SquareWithFactor.apply, [X, np.array([[2, 2, 2], [2, 2, 3]])])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda a, b: a * b.detach(), "input 1"),
        (lambda a, b: (a * b).detach(), "input 0"),
        # Equal weights on the outputs would not see a gradient that goes to the wrong element.
        (lambda a, b: a.flip(1).detach() + (a - a.detach()) + b, "input 0"),
        (lambda a, b: (a * 0).sqrt() + b, "got nan"),
    ],
)
def test_assert_gradients_catches(wrong, message):
    with pytest.raises(AssertionError, match=message):
        assert_gradients(wrong, [X, X])


def test_assert_gradients_refuses_to_check_nothing():
    with pytest.raises(ValueError, match="no input is floating"):
        assert_gradients(rl.exp, [np.arange(3)])
    with pytest.raises(ValueError, match="no output is floating"):
        assert_gradients(rl.argmax, [X])
    with pytest.raises(TypeError, match="list of arrays"):
        assert_gradients(rl.exp, X)


def test_assert_gradients_takes_large_and_masked_values_under_no_grad():
    with rl.no_grad():
        assert_gradients(lambda x: x * x, [np.float32([1e9, -3e12])])
        assert_gradients(lambda x: x.masked_fill(x < 0, -INFINITY), [X])


def test_a_random_module_is_checked_as_a_copy():
    module = rl.nn.Sequential(rl.nn.Linear(3, 4), rl.nn.Dropout(0.5))
    assert_devices(module, [X])
    assert_gradients(module, [X])
    assert (module[0].weight.dtype, module[0].weight.device.type) == (rl.float32, "cpu")
