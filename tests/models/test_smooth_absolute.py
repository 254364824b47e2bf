"""XGBoost's default loss under absolute error, against the library's own."""

import numpy as np
import pandas as pd
import pytest

from blendr.data.target import Target, Task
from blendr.models import XGBoost
from tests.models.helpers import Fold, predict

TRAIN_COUNT, ROW_COUNT = 2000, 4000
PARAMS = {"n_estimators": 50, "learning_rate": 0.15, "early_stopping_rounds": 0, "max_depth": 3}


@pytest.fixture(autouse=True)
def use_smooth_loss_on_small_tables(monkeypatch):
    monkeypatch.setattr("blendr.models.smooth_absolute.MIN_ROW_COUNT", TRAIN_COUNT)


def create_fold(kind, sample_weight=None):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["a", "b", "c"])
    signal = (frame.a + np.sin(2 * frame.b)).to_numpy()
    skewed = signal + rng.exponential(size=ROW_COUNT) ** 2
    y = {
        "skewed": skewed,
        "heavy tails": signal + rng.standard_cauchy(ROW_COUNT).clip(-50, 50),
        "tiny unit": 1 + 1e-6 * skewed,
        "outlier": np.append(1e12, skewed[1:]),
        "mostly zero": np.where(frame.c > 1, 10 + skewed, 0),
        "mostly exact": np.where(frame.c > 0.5, 20 * skewed, np.digitize(frame.a, [-1, 0, 1])),
    }[kind]
    target = Target(Task("regression"), y[:TRAIN_COUNT, None], sample_weight)
    return Fold(frame, target, prefers_median=True), y[TRAIN_COUNT:, None]


@pytest.mark.parametrize("kind", ["skewed", "heavy tails", "tiny unit", "outlier", "mostly zero", "mostly exact"])
def test_error_is_close_to_that_of_the_library_loss(kind):
    fold, y_test = create_fold(kind)
    default_error = np.abs(predict(XGBoost(**PARAMS), fold) - y_test).mean()
    library_error = np.abs(predict(XGBoost(objective="reg:absoluteerror", **PARAMS), fold) - y_test).mean()
    assert default_error < 1.05 * library_error


def test_labels_of_rows_with_weight_zero_have_no_effect():
    weights = (np.arange(TRAIN_COUNT) % 3 == 0).astype(float)
    fold, _ = create_fold("skewed", weights)
    expected = predict(XGBoost(**PARAMS), fold)
    fold.target.y[weights == 0] = 1000
    np.testing.assert_allclose(predict(XGBoost(**PARAMS), fold), expected)


def test_explicit_objective_equals_the_library():
    import xgboost

    fold, _ = create_fold("skewed")
    params = {"objective": "reg:absoluteerror", "subsample": 1, "colsample_bynode": 1, "reg_lambda": 1}
    regressor = xgboost.XGBRegressor(n_jobs=1, **params, **PARAMS | {"early_stopping_rounds": None})
    expected = regressor.fit(fold.frame[:TRAIN_COUNT], fold.target.y).predict(fold.frame[TRAIN_COUNT:])
    np.testing.assert_allclose(predict(XGBoost(**params, **PARAMS), fold)[:, 0], expected, atol=1e-5)
