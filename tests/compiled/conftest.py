"""Small models, compiled into files."""

import onnx
import pytest

from rushlight.deploy import compile_to_file
from rushlight.onnx import InferenceSession


@pytest.fixture(scope="session")
def parse():
    def model_of(graph, **weights):
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 3]>' + graph)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(weights[name], name) for name in weights)
        return model

    return model_of


@pytest.fixture
def compiled(parse, tmp_path):
    """Gives a session on the graph's compiled file, and what that may refuse."""

    def open_compiled(graph, weights=None, **options):
        gaps = compile_to_file(parse(graph, **weights or {}), tmp_path / "model.rushlight", **options)
        return InferenceSession(tmp_path / "model.rushlight"), gaps

    return open_compiled
