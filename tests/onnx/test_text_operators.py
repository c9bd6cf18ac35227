"""Tokens, hashes and maps, against ONNX Runtime."""

import re

import numpy as np
import onnxruntime
import pytest
from onnx import parser
from single_nodes import assert_same, compiled, eager, node_model, peer

import rushlight as rl
from rushlight.core.errors import InputError, ModelError
from rushlight.onnx.texts import compiled_pattern

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
TEXTS = np.array([["A naïve b_2, x;; ab-cd", ""], ["日本語 abc\vd.e\n", " abcdefg "]], object)


def tokenizer(x, **attributes):
    defaults = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return node_model("Tokenizer", [x], **MICROSOFT | defaults | attributes)


@pytest.mark.parametrize("least", [1, 3])
@pytest.mark.parametrize(
    "attributes",
    [
        *(
            {"tokenexp": x}
            for x in ("[a-zA-Z0-9_]+", r"\b\w\w+\b", "[^ ,]{2,}", r"\S+", r"a|ab|\pL+", "[a-c]*")
        ),
        {"separators": [" ", r"\.", "[;,]+"], "mark": 1},
        {"separators": [r"(\s|-)+"]},
    ],
    ids=str,
)
def test_tokens(attributes, least):
    model = tokenizer(TEXTS, mincharnum=least, **attributes)
    assert_same(eager(model, [TEXTS]), peer(model, [TEXTS]))


@pytest.mark.parametrize("attributes", [{"tokenexp": "."}, {"separators": [""]}, {"tokenexp": "z"}], ids=str)
def test_characters_and_no_tokens(attributes):
    model = tokenizer(TEXTS[0], mark=1, **attributes)
    assert_same(compiled(model, [TEXTS[0]]), peer(model, [TEXTS[0]]))


@pytest.mark.parametrize("pattern", ["(a+)+b", r"[a-z]+\b", "a+b", r"\s", "[[:alpha:]]", "a$", "a|ab", "a+?"])
def test_python_is_not_given_patterns_that_it_reads_differently_or_slowly(pattern):
    assert not isinstance(compiled_pattern(pattern), re.Pattern)


@pytest.mark.parametrize("attributes", [{}, {"tokenexp": "("}, {"tokenexp": "[z-a]"}, {"mincharnum": 0}])
def test_bad_tokenizers_are_refused(attributes):
    with pytest.raises(ModelError):
        eager(tokenizer(TEXTS, **attributes), [TEXTS])


@pytest.mark.parametrize("change", ["LOWER", "UPPER"])
def test_case_changes_a_character_at_a_time(change):
    x = np.array(["Straße", "ΟΔΟΣ", "İzmir", "ᾳ ǅ ﬁn", "İ", "Naïve"], object)
    attributes = {"case_change_action": change, "locale": "C.UTF-8", "stopwords": ["i"]}
    model = node_model("StringNormalizer", [x], opset=10, **attributes)
    assert_same(eager(model, [x]), peer(model, [x]))


@pytest.mark.parametrize("x", [TEXTS, np.int32([0, -7]), np.float64([1.5])], ids=lambda x: x.dtype.name)
@pytest.mark.parametrize("positive", [0, 1])
def test_hashes(x, positive):
    model = node_model("MurmurHash3", [x], **MICROSOFT, positive=positive, seed=-3)
    assert_same(eager(model, [x]), peer(model, [x]))


def map_model(kind, node, result):
    text = f"""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>
        graph (map({kind}) x) => ({result}[1, n] y) {{ y = ai.onnx.ml.{node}(x) }}"""
    return parser.parse_model(text).SerializeToString()


SPARSE = 'CastMap<map_form = "SPARSE", max_map = 3, cast_to = "{}">'


@pytest.mark.parametrize(
    ("kind", "table", "node", "result"),
    [
        ("int64, float", {4: 2.75, -1: -1.5}, "CastMap", "float"),
        ("int64, float", {3: 2.75, 1: -1.5}, SPARSE.format("TO_STRING"), "string"),
        (
            "string, float",
            {"b": 2.0, "z": 1.0},
            'DictVectorizer<string_vocabulary = ["b", "a", "b"]>',
            "float",
        ),
    ],
)
def test_maps(kind, table, node, result):
    sessions = (x.InferenceSession(map_model(kind, node, result)) for x in (rl.onnx, onnxruntime))
    assert_same(*(session.run(None, {"x": table}) for session in sessions))


def test_a_map_of_strings():
    """ONNX Runtime's Python cannot pass one in."""
    session = rl.onnx.InferenceSession(map_model("int64, string", SPARSE.format("TO_INT64"), "int64"))
    assert_same(session.run(None, {"x": {2: "17", 0: "-4"}}), [np.array([[-4, 0, 17]])])
    with pytest.raises(InputError, match="negative"):
        session.run(None, {"x": {-2: "17", 0: "-4"}})
