"""The first call of two programs that are slow to compile: `python -m benchmarks.first_calls NAME FOLDER`.

`compile_time` runs this in a new process. It uses only public names, so it runs on earlier releases too.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import rushlight as rl
from benchmarks.training_workloads import CONTEXT, VOCABULARY, draw_weights, gpt


def piper(folder: Path) -> Callable[[], np.ndarray]:
    """Open the model that the folder names, and speak."""
    model, inputs = (folder / "model.txt").read_text(), dict(np.load(folder / "inputs.npz"))
    return lambda: rl.onnx.InferenceSession(model).run(None, inputs)[0]


def deep_step(folder: Path) -> Callable[[], np.ndarray]:
    """Take an AdamW step of a GPT of 48 layers."""
    model, generator = gpt(rl, layers=48), np.random.default_rng(0)
    draw_weights(rl, model, generator)
    ids, targets = rl.from_numpy(generator.integers(VOCABULARY, size=(2, 1, CONTEXT)))
    optimizer = rl.optim.AdamW(model.parameters())

    @rl.compile
    def step(ids: rl.Tensor, targets: rl.Tensor) -> rl.Tensor:
        optimizer.zero_grad()
        loss = rl.nn.functional.cross_entropy(model(ids), targets.flatten())
        loss.backward()
        optimizer.step()
        return loss

    return lambda: step(ids, targets).detach().numpy()


PROGRAMS = {program.__name__: program for program in (piper, deep_step)}

if __name__ == "__main__":
    folder = Path(sys.argv[2])
    call = PROGRAMS[sys.argv[1]](folder)
    starts = time.perf_counter(), time.process_time()
    result = call()
    print(time.perf_counter() - starts[0], time.process_time() - starts[1])
    np.save(folder / "result.npy", result)
