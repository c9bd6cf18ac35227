"""Small models, and a way to run a command as a user would."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from rushlight.cli import main
from rushlight.runtime.threads import get_num_threads, set_num_threads


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def assert_refused(self, *causes):
        assert self.status != 0
        assert self.err.count("Error: ") == 1, self.err
        assert "Traceback" not in self.err
        for cause in causes:
            assert cause in self.err


@pytest.fixture
def rushlight(capfd, tmp_path, monkeypatch):
    """Runs the command in an empty folder. An exception that would show a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    threads = get_num_threads()

    def command(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *capfd.readouterr())

    yield command
    set_num_threads(threads)


@pytest.fixture
def write_model(tmp_path):
    """Saves a graph in ONNX's text syntax. `rename` gives values names that the syntax cannot spell."""

    def write(graph, rename=None, **weights):
        header = '<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 1, "example.org" : 1]>'
        model = onnx.parser.parse_model(header + graph)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(weights[name], name) for name in weights)
        rename = rename or {}
        for value in (*model.graph.input, *model.graph.output):
            value.name = rename.get(value.name, value.name)
        for node in model.graph.node:
            node.input[:] = [rename.get(name, name) for name in node.input]
            node.output[:] = [rename.get(name, name) for name in node.output]
        path = tmp_path / "model.onnx"
        onnx.save(model, path)
        return path

    return write


@pytest.fixture
def table():
    return np.random.default_rng(0).standard_normal((10, 4), np.float32)


@pytest.fixture
def embedding(write_model, table):
    return write_model(
        """embedding (int64[batch, length] ids, float[4] bias) => (float[batch, length, 4] states) {
            rows = Gather(table, ids)
            shifted = Add(rows, bias)
            states = Relu(shifted)
        }""",
        table=table,
    )
