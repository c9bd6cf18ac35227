"""Models from scikit-learn, LightGBM and XGBoost, trained on made-up data and converted as users would."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common.data_types import StringTensorType
from sklearn import ensemble, svm
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

#: Each model is trained on this many rows, and comes with as many others.
ROWS = 1000
FEATURES = 20
_NAMES = np.array(["low", "middle", "high"])

#: A model whose input is "X", and rows for it.
Example = tuple[onnx.ModelProto, np.ndarray]


def _table(missing_share: float = 0.0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows to train on, their three classes, and rows to run on."""
    x, y = make_classification(2 * ROWS, FEATURES, n_informative=10, n_classes=3, random_state=0)
    x[np.random.default_rng(0).random(x.shape) < missing_share] = np.nan
    return x[:ROWS].astype(np.float32), y[:ROWS], x[ROWS:].astype(np.float32)


def _from_scikit_learn(estimator: Any, labels: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Example:
    x, y, rows = _table()
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of what the converter reads.
        estimator.fit(x, labels(y))
        return skl2onnx.to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}), rows


def _with_gaps(estimator: Any, convert: Callable[..., onnx.ModelProto], classes: int) -> Example:
    x, y, rows = _table(missing_share=0.1)
    estimator.fit(x, y % classes)
    return convert(estimator, initial_types=[("X", FloatTensorType([None, FEATURES]))]), rows


def _text_pipeline() -> Example:
    generator = np.random.default_rng(0)
    words = ["".join(generator.choice(list("abcdefgh"), generator.integers(2, 8))) for _ in range(2000)]
    texts = np.array([" ".join(generator.choice(words, 30)).capitalize() for _ in range(2 * ROWS)], object)
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    pipeline.fit(texts[:ROWS], generator.choice(_NAMES, ROWS))
    # Its default locale need not be installed, and ONNX Runtime refuses one that is not.
    types, options = [("X", StringTensorType([None, 1]))], {TfidfVectorizer: {"locale": "C"}}
    return skl2onnx.to_onnx(pipeline, initial_types=types, options=options), texts[ROWS:, None]


MODELS: dict[str, Callable[[], Example]] = {
    "random forest, labels as strings": lambda: _from_scikit_learn(
        ensemble.RandomForestClassifier(random_state=0), _NAMES.take
    ),
    "gradient boosting": lambda: _from_scikit_learn(
        ensemble.GradientBoostingRegressor(max_features=5, random_state=0)
    ),
    "LightGBM with NaNs": lambda: _with_gaps(
        lightgbm.LGBMClassifier(verbose=-1, n_jobs=1), onnxmltools.convert_lightgbm, classes=2
    ),
    "XGBoost with NaNs": lambda: _with_gaps(
        xgboost.XGBClassifier(n_jobs=1), onnxmltools.convert_xgboost, classes=3
    ),
    "isolation forest": lambda: _from_scikit_learn(ensemble.IsolationForest(random_state=0)),
    "SVC with probabilities": lambda: _from_scikit_learn(svm.SVC(probability=True, random_state=0)),
    "TF-IDF and logistic regression, 30 words": _text_pipeline,
}
