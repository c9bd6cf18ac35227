"""Random programs of views and writes give PyTorch's values and gradients."""

import runpy
from pathlib import Path

import numpy as np
import torch

import rushlight as rl

PROGRAMS = runpy.run_path(str(Path(__file__).parents[1] / "autograd" / "view_programs.py"))


def test_random_programs_of_views_and_writes():
    for seed in range(300):
        ours, theirs = (PROGRAMS["run"](lib, seed, *PROGRAMS["inputs"](lib)) for lib in (rl, torch))
        for actual, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-10, err_msg=f"seed {seed}")
