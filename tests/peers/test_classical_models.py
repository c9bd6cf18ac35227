"""What skl2onnx and onnxmltools write, beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import skl2onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import ensemble, neighbors, svm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rushlight as rl
from benchmarks.classical_models import MODELS
from rushlight.measurement.agreement import relative_error

GENERATOR = np.random.default_rng(0)
NUMBERS = GENERATOR.standard_normal((80, 4), np.float32)
CLASSES = (NUMBERS[:, 0] + GENERATOR.standard_normal(80) > 0).astype(np.int64)
WORDS = GENERATOR.choice(["the", "Cat", "dog", "bird's", "café", "a"], (80, 6)).astype(object)
TEXTS = np.array([[" ".join(row)] for row in WORDS], object)


def assert_agreement(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours = rl.onnx.InferenceSession(model.SerializeToString())
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for count in (None, 1):
        feed = {name: array[:count] for name, array in feeds.items()}
        assert relative_error(ours.run(None, feed), theirs.run(None, feed)) < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_the_benchmarked_models(name):
    model, rows = MODELS[name]()
    assert_agreement(model, {"X": rows})


@pytest.mark.parametrize(
    ("estimator", "x", "options"),
    [
        # Twenty votes tie often, and then the order and the precision of their sum choose the label.
        (ensemble.RandomForestClassifier(20, random_state=0), NUMBERS, {}),
        (ensemble.GradientBoostingClassifier(n_estimators=5), NUMBERS, {}),
        (ensemble.HistGradientBoostingClassifier(max_iter=5), NUMBERS, {}),
        (svm.SVC(kernel="poly"), NUMBERS, {}),
        (svm.OneClassSVM(), NUMBERS, {}),
        (neighbors.KNeighborsRegressor(), NUMBERS, {"optim": "cdist"}),
        (FeatureHasher(8, input_type="string"), WORDS, {}),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else "",
)
def test_other_estimators(estimator, x, options):
    estimator.fit(x[:40], CLASSES[:40])
    model = skl2onnx.to_onnx(estimator, x[:1], options=options, target_opset={"": 18, "ai.onnx.ml": 3})
    assert_agreement(model, {"X": x[40:]})


def test_columns_of_numbers_categories_and_text():
    vectorizer = CountVectorizer(ngram_range=(1, 2), stop_words=["the"])
    columns = make_column_transformer((StandardScaler(), [0]), (OneHotEncoder(), [1]), (vectorizer, 2))
    feeds = {"number": NUMBERS[:, :1], "category": WORDS[:, :1], "text": TEXTS}
    pipeline = make_pipeline(columns, ensemble.ExtraTreesClassifier(5, random_state=0))
    pipeline.fit(np.hstack(list(feeds.values())), np.array(["no", "yes"])[CLASSES])
    types = [
        (name, (StringTensorType if x.dtype == object else FloatTensorType)([None, 1]))
        for name, x in feeds.items()
    ]
    model = skl2onnx.to_onnx(pipeline, initial_types=types, options={CountVectorizer: {"locale": "C"}})
    assert_agreement(model, feeds)
