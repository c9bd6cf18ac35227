"""Trees and their labels in C libraries and WebAssembly modules."""

import json

import numpy as np
import onnx
import pytest
from onnx import parser
from test_tree_ensembles import edge_rows, ensemble, random_forest, walked

from tests.deploy.libraries import Library


@pytest.mark.parametrize(
    ("target", "dtype"), [("host", np.float32), ("wasm32", np.float64), ("aarch64", np.float32)]
)
def test_trees(target, dtype, tmp_path):
    x, forest = edge_rows(dtype, 140), random_forest(dtype, trees=9)
    onnx.save(ensemble(x, forest), path := tmp_path / "model.onnx")
    library = Library.of(path, tmp_path / "built", target=target, max_sizes={"rows": 200})
    np.testing.assert_array_equal(library(x, threads=2)[0], walked(x, forest), strict=True)


def test_labels_and_maps_become_tensors(tmp_path):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>
        graph (float[n, 2] x) => (seq(map(int64, float)) scores, string[n] label) {
            label, margins = ai.onnx.ml.LinearClassifier<
                coefficients = [1.0, 0.0, 0.0, 1.0], classlabels_strings = ["no", "sí */"]>(x)
            scores = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3]>(margins)
        }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    library = Library.of(path, tmp_path / "built", target="wasm32", max_sizes={"n": 4})
    scores, places = library(x := np.float32([[1, 2], [4, 3]]), outputs=2)
    labels = json.loads((library.folder / "model.labels.json").read_text())
    assert scores.tolist() == x.tolist()
    assert labels["scores"] == {"of": "columns", "labels": [7, 3]}
    assert [labels["label"]["labels"][place] for place in places] == ["sí */", "no"]
    assert "model.labels.json" in (library.folder / "model.mjs").read_text()
