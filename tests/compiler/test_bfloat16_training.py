"""The processor's bfloat16 instruction in the products of a training step."""

import pytest
from processors import imitate

import rushlight as rl
from rushlight.nn import functional

CASES = {
    "linear": (functional.linear, (2, 19, 33), (17, 33)),
    "batched": (rl.matmul, (3, 17, 21), (3, 21, 19)),
    "convolution": (lambda x, w: functional.conv2d(x, w, stride=2, padding=1), (2, 17, 7, 6), (19, 17, 3, 3)),
}


@pytest.mark.parametrize("case", CASES)
def test_forward_and_backward_products_are_native(case, monkeypatch, generated):
    imitate("x86-64-v4+vnni+bf16", monkeypatch)
    function, *shapes = CASES[case]
    # Small integers keep every sum exact, so both sides round the same numbers.
    operands = [rl.randint(-4, 5, shape).float() for shape in shapes]

    def with_gradients(*operands):
        operands = [x.detach().requires_grad_() for x in operands]
        with rl.autocast("cpu"):
            result = function(*operands)
        return result.detach(), rl.autograd.grad(result, operands, result.detach().sign())

    expected = with_gradients(*(x.to("reference") for x in operands))
    rl.testing.assert_close(
        rl.compile(with_gradients)(*operands), expected, rtol=0, atol=0, check_device=False
    )
    multiplying = [name for name in generated if name.startswith("multiply_")]
    assert multiplying
    assert all("bfloat16_by_bfloat16" in name for name in multiplying)
