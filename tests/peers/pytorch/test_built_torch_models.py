"""PyTorch's models as C programs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import rushlight as rl
from benchmarks.timm_models import timm
from tests.deploy.libraries import Library, RunError, need


def test_the_three_lines_of_the_readme(tmp_path, monkeypatch):
    need("make", "cc")
    readme = (Path(__file__).parents[3] / "README.md").read_text(encoding="utf-8")
    (lines,) = re.findall(r"```py\n(model = timm.*?)```", readme, re.DOTALL)
    assert len(lines.splitlines()) == 3
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    np.save("image.npy", image := torch.randn(1, 3, 224, 224))
    names = {"os": os, "rl": rl, "timm": timm, "torch": torch}
    exec(lines, names)
    np.testing.assert_allclose(np.load("scores.npy"), names["model"](image).detach(), rtol=1e-4, atol=1e-4)
    assert not list(tmp_path.rglob("*.onnx"))


def test_the_command_builds_a_pt2_file(tmp_path):
    config = transformers.BertConfig(
        vocab_size=20, hidden_size=8, num_attention_heads=2, num_hidden_layers=1, intermediate_size=8
    )
    model = transformers.BertModel(config).eval()
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=16)}
    program = torch.export.export(model, (torch.randint(20, (2, 5)),), dynamic_shapes=[sizes])
    torch.export.save(program, tmp_path / "bert.pt2")
    # That process has not imported transformers, whose class holds the results.
    options = ["-o", "bert", "--max", "input_ids_size0=4", "--dim", "input_ids_size1=7"]
    command = ["-m", "rushlight", "build", "bert.pt2", *options]
    printed = subprocess.check_output([sys.executable, *command], cwd=tmp_path, text=True)
    assert "pooler_output" in printed
    library = Library(tmp_path / "bert").link("")
    for shape in [(1, 1), (4, 16)]:
        ids = torch.randint(20, shape)
        for ours, theirs in zip(library(ids, outputs=2), model(ids).values(), strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)
    with pytest.raises(RunError, match="16"):
        library(torch.randint(20, (1, 17)), outputs=2)


def test_a_library_keeps_a_buffer_and_both_branches(tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = torch.nn.Buffer(torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return torch.cond(x.sum() > 0, torch.neg, torch.exp, (x,)) + self.calls

    library = Library.of(
        Model(), tmp_path, torch.ones(1), flags="", dynamic_shapes=[["n"]], max_sizes={"n": 3}
    )
    assert library(np.float32([2, 3, 4]))[0].tolist() == [-1, -2, -3]
    assert library(np.float32([0]))[0].tolist() == [2]
