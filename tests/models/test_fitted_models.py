"""What a fitted model holds and reports, and that neither the batch nor the thread count changes its predictions."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree

from blendr import models
from blendr.data.target import Target, Task
from blendr.features.fold_data import FoldData
from blendr.models import forest, neighbours
from blendr.models.summary import summarize_fit
from blendr.models.threads import limit_prediction_threads
from tests.models.helpers import Fold, fit, predict
from tests.models.test_models import TRAIN_COUNT, create_fold

FIXED_ROUNDS = {"n_estimators": 8, "early_stopping_rounds": 0}


@pytest.mark.parametrize(
    ("model", "round_count"),
    [
        (models.LightGBM(categorical_feature=["incomplete"], **FIXED_ROUNDS), 8),
        (models.XGBoost(**FIXED_ROUNDS), 8),
        (models.CatBoost(depth=2, learning_rate=0.3, **FIXED_ROUNDS), 8),
        (models.GradientBoosting(n_estimators=8), 8),
        (models.RandomForest(n_estimators=8), None),
        (models.Bagging(models.Linear(), bags=2), None),
    ],
    ids=repr,
)
def test_loaded_model_reports_importances_by_column_and_its_rounds(model, round_count):
    pytest.importorskip(model.library)
    summary = summarize_fit(pickle.loads(pickle.dumps(fit(model, create_fold("two targets")[0])[0])))
    assert next(iter(summary.feature_importances)) == "a"
    assert summary.feature_importances.keys() <= {"a", "b [<x>]", "color", "incomplete"}
    assert sum(summary.feature_importances.values()) == pytest.approx(1)
    assert summary.round_count == round_count


@pytest.mark.parametrize(
    "model",
    [
        models.LightGBM(objective=lambda margins, rows: (margins - rows.get_label(), margins * 0 + 1), **FIXED_ROUNDS),
        models.XGBoost(obj=lambda margins, rows: (margins - rows.get_label(), margins * 0 + 1), **FIXED_ROUNDS),
        models.XGBoost(booster="gblinear", **FIXED_ROUNDS),
        models.XGBoost(booster="dart", enable_categorical=True, **FIXED_ROUNDS),
    ],
    ids=["LightGBM objective", "XGBoost objective", "gblinear", "dart"],
)
def test_booster_pickles_without_its_training_parameters(model):
    fitted_model, test_rows = fit(model, create_fold("binary")[0])
    loaded_model = pickle.loads(pickle.dumps(fitted_model))
    np.testing.assert_array_equal(loaded_model.predict(test_rows), fitted_model.predict(test_rows))


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.ExtraTreesClassifier(5, random_state=0),
        ensemble.RandomForestRegressor(5, max_leaf_nodes=20, random_state=0),
        tree.DecisionTreeRegressor(min_samples_leaf=1000),
    ],
    ids=repr,
)
def test_compact_forest_equals_scikit_learn_on_any_thread_count(estimator, monkeypatch):
    monkeypatch.setattr(forest, "BLOCK_ROW_COUNT", 64)
    rng = np.random.default_rng(0)
    # Adjacent float32 values, between which a float64 threshold cannot be rounded to the nearest.
    rows = (1000 + rng.integers(20, size=(600, 3)) * np.spacing(np.float32(1000))).astype(np.float32)
    is_classifier = hasattr(estimator, "predict_proba")
    estimator.fit(rows[:300], rng.integers(3, size=300) if is_classifier else rng.normal(size=(300, 2)))
    expected = estimator.predict_proba(rows) if is_classifier else estimator.predict(rows)
    compact = forest.compact_forest(estimator)
    for thread_count in (1, 3):
        with limit_prediction_threads(thread_count):
            np.testing.assert_allclose(compact.predict(rows), expected, atol=1e-7)
    assert len(pickle.dumps(compact)) < 0.5 * len(pickle.dumps(estimator))


@pytest.mark.parametrize("model", [models.Neighbours(k=5), models.GaussianProcess(steps=2, region=100)], ids=repr)
def test_row_alone_equals_row_in_batch_among_duplicate_rows(model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(640, 2)), columns=["a", "b"])
    fitted_model, test_rows = fit(model, Fold(frame, Target(Task("regression"), rng.normal(size=(600, 1)))))
    single_rows = (FoldData(test_rows.frame.take([index]), test_rows.preprocessor) for index in range(40))
    actual = np.vstack([fitted_model.predict(row) for row in single_rows])
    np.testing.assert_allclose(actual, fitted_model.predict(test_rows), atol=1e-7)


def test_tree_search_on_all_components_equals_exact_search(monkeypatch):
    fold, _ = create_fold("values", columns=["a", "b [<x>]"])
    fold = replace(fold, target=fold.target.with_weights(np.linspace(1, 2, TRAIN_COUNT)))
    expected = predict(models.Neighbours(), fold)
    monkeypatch.setattr(neighbours, "MAX_EXACT_SEARCH_ROW_COUNT", 10)
    np.testing.assert_allclose(predict(models.Neighbours(), fold), expected, rtol=1e-6)
