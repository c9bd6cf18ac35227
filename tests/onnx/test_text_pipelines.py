"""Sessions whose inputs are texts, and whose labels are strings, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser

import rushlight as rl
from rushlight.core.errors import InputError, UnsupportedError
from rushlight.measurement.agreement import relative_error

BATCHES = [["The cat", "a Dog, a cat"], ["dog"], ["x", "cat cat cat", "the"], ["?"], [np.nan], [7, "cat"]]


def pipeline(outputs, rest="", stopwords=""):
    return parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1, "com.microsoft": 1]>
        graph (string[n] x) => ({outputs}) {{
            lower = StringNormalizer<case_change_action = "LOWER", locale = "C"{stopwords}>(x)
            tokens = com.microsoft.Tokenizer<
                mark = 0, mincharnum = 1, pad_value = "#", tokenexp = "[a-z]+">(lower)
            counts = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 2,
                max_skip_count = 1, ngram_counts = [0, 2], ngram_indexes = [0, 1, 2],
                pool_strings = ["cat", "dog", "dog", "cat"]>(tokens)
            label, margins = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 0.0, 2.0, 0.0, 1.0, 0.0],
                intercepts = [0.0, 0.5], classlabels_strings = ["cat", "dog"]>(counts)
            scores = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(margins)
            {rest}
        }}""")


CLASSIFIED = "string[m] label, seq(map(string, float)) scores"


@pytest.mark.parametrize(
    "model",
    [
        pipeline(CLASSIFIED),
        pipeline(CLASSIFIED, stopwords=', stopwords = ["dog", "the"]'),
        pipeline("string[n, t] tokens, string[n] label"),
        pipeline("int64[2] sizes", "sizes = Shape(tokens)"),
        pipeline("string[n] joined", "joined = StringConcat(label, x)"),
    ],
    ids=["labels", "fewer rows", "tokens as results", "a size of the tokens", "labels and texts"],
)
def test_one_program_serves_any_texts(model):
    ours, theirs = (x.InferenceSession(model.SerializeToString()) for x in (rl.onnx, onnxruntime))
    for batch in BATCHES:
        feed = {"x": np.array(batch, object)}
        assert relative_error(ours.run(None, feed), theirs.run(None, feed)) == 0
    assert ours.stats.compilations == 1


@pytest.mark.parametrize("stopwords", ["", ', stopwords = ["the"]'])
def test_no_texts_give_no_labels(stopwords):
    session = rl.onnx.InferenceSession(pipeline(CLASSIFIED, stopwords=stopwords))
    labels, scores = session.run(None, {"x": np.array([], object)})
    assert (labels.tolist(), scores) == ([], [])


def test_texts_come_first_and_the_plan_is_stored(tmp_path):
    onnx.save(pipeline(CLASSIFIED), path := tmp_path / "model.onnx")
    feed = {"x": np.array(BATCHES[0], object)}
    first = rl.onnx.InferenceSession(path).run(None, feed)
    again = rl.onnx.InferenceSession(path)
    assert relative_error(again.run(None, feed), first) == 0
    assert again._runner._planner is None
    hosted = [line for line in again.explain().splitlines() if "on the host" in line]
    assert len(hosted) == 3 and all(line.startswith("first") for line in hosted)
    with pytest.raises(UnsupportedError, match="Tokenizer"):
        rl.onnx.InferenceSession(path, strict=True).run(None, feed)


def test_an_error_in_the_texts_names_its_node():
    session = rl.onnx.InferenceSession(pipeline("float[n] y", "y = Cast<to = 1>(lower)").SerializeToString())
    assert session.run(None, {"x": np.array(["1E2"], object)})[0].tolist() == [100]
    with pytest.raises(InputError, match=r"(?s)cannot be cast.*Cast"):
        session.run(None, {"x": np.array(["cat"], object)})


def test_maps_agree_by_their_keys():
    assert relative_error([{"a": 1.0, "b": 4.0}], [{"b": 4.0, "a": 2.0}]) == 0.25
    for other in ([{"a": 1.0}], [{"b": 1.0}] * 2, np.ones(1), [None]):
        assert relative_error([{"b": 1.0}], other) == np.inf
