"""MiniLM's ONNX file trains as its PyTorch checkpoint does."""

import numpy as np
import pytest
import torch
import transformers

import rushlight as rl
from benchmarks import models
from examples import fine_tune

generator = np.random.default_rng(0)
MASK = (np.arange(12) < np.array([[12], [7], [3]])).astype(np.int64)
INPUTS = {
    "input_ids": generator.integers(1, 30522, MASK.shape) * MASK,
    "attention_mask": MASK,
    "token_type_ids": generator.integers(2, size=MASK.shape),
}
SEED = generator.standard_normal((*MASK.shape, 384), np.float32) * MASK[..., None].astype(np.float32)


@pytest.fixture(scope="module")
def expected():
    """PyTorch's gradients, by the bytes of the weight: the file has renamed and transposed the matrices."""
    peer = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    states = peer(**{name: torch.from_numpy(x) for name, x in INPUTS.items()}).last_hidden_state
    states.backward(torch.from_numpy(SEED))
    found = {}
    for name, weight in peer.named_parameters():
        if weight.grad is not None:
            is_transposed = weight.ndim == 2 and not name.startswith("embeddings")
            value, gradient = (x.T if is_transposed else x for x in (weight.detach(), weight.grad))
            found[value.numpy().tobytes()] = gradient.numpy()
    return found


@pytest.mark.parametrize("compiled", ["nothing", "model", "step"])
def test_minilm_has_pytorchs_gradients(expected, compiled):
    model = rl.onnx.load(models.minilm())
    forward = rl.compile(model, strict=True) if compiled == "model" else model

    def step(inputs, seed):
        forward(**inputs).backward(seed)

    run = rl.compile(step, strict=True) if compiled == "step" else step
    run({name: rl.from_numpy(x) for name, x in INPUTS.items()}, rl.from_numpy(SEED))
    assert len(list(model.parameters())) == len(expected) == 101
    errors = {}
    for name, weight in model.named_parameters():
        wanted = expected[weight.detach().numpy().tobytes()]
        # Softmax ignores the keys' bias, so that gradient is nothing but rounding: hence the 1.
        errors[name] = np.abs(weight.grad.numpy() - wanted).max() / max(np.abs(wanted).max(), 1)
    worst = max(errors, key=errors.get)
    print(f"The largest error is {errors[worst]:.1e} of the largest element, in {worst}.")
    assert errors[worst] < 1e-4


def test_the_example_improves_on_held_out_text_and_exports(tmp_path):
    before, after, difference = fine_tune.fine_tune(tmp_path / "classifier.onnx", epochs=1)
    assert after > before > 0.5 and difference < 1e-3
