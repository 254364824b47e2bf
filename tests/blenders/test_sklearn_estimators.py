"""The blenders as scikit-learn estimators."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import check_estimator

import blendr
from tests.helpers.pools import make_oof_predictions

EXPECTED_FAILURES = {
    "check_fit1d": "A one-dimensional input is a single member.",
    "check_regressor_multioutput": "With several targets, the input has shape (rows, members, targets).",
    "check_sample_weight_equivalence_on_sparse_data": "Sparse input is refused; scikit-learn 1.6 ignores that tag.",
    "check_dtype_object": "Every invalid input raises InputError, a ValueError; the check expects a TypeError.",
    "check_estimators_empty_data_messages": "The input is refused, in a message that says members, not features.",
    "check_n_features_in_after_fitting": "The input is refused, in a message that says members, not features.",
}
WEIGHT_CHECK = "check_sample_weight_equivalence_on_dense_data"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "blender",
    [
        blendr.Auto(metric="rmse"),
        blendr.Best(metric="rmse"),
        blendr.Boost(metric="rmse", rounds=2),
        blendr.Exponential(metric="rmse"),
        blendr.HillClimb(metric="rmse", rounds=5),
        blendr.Linear(metric="rmse"),
        blendr.Mean(metric="rmse"),
        blendr.Median(metric="rmse"),
        blendr.Optuna(metric="rmse", trials=2),
        blendr.Rank(metric="rmse"),
        blendr.Simplex(metric="rmse"),
        blendr.Stacker(metric="rmse", estimator=Ridge()),
    ],
    ids=lambda blender: blender.name,
)
def test_blender_passes_the_estimator_checks(blender):
    expected_failures = dict(EXPECTED_FAILURES)
    if blender.requires_folds:
        expected_failures[WEIGHT_CHECK] = "Repeated rows and weighted rows fall into different folds."
    if isinstance(blender, blendr.Rank):
        expected_failures[WEIGHT_CHECK] = "Ranks count rows, not their weights."
    results = check_estimator(blender, expected_failed_checks=expected_failures, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_metric_determines_the_estimator_type():
    assert is_classifier(blendr.Mean(metric="auc"))
    assert is_regressor(blendr.Mean(metric="qwk"))
    assert not hasattr(blendr.Mean(metric="rmse"), "predict_proba")


@pytest.mark.parametrize(
    ("task", "metric", "scoring"),
    [
        ("binary", "auc", "roc_auc"),
        ("multiclass", "logloss", "neg_log_loss"),
        ("multiclass", "macro_f1", "f1_macro"),
        ("regression", "rmse", "neg_root_mean_squared_error"),
    ],
)
def test_default_score_in_grid_search_equals_the_scorer(task, metric, scoring):
    oof, y = make_oof_predictions(task)
    default_scores, expected_scores = (
        GridSearchCV(blendr.Simplex(metric=metric), {"size": [1, 6]}, scoring=scorer, cv=2, error_score="raise")
        .fit(oof, y)
        .cv_results_["mean_test_score"]
        for scorer in (None, scoring)
    )
    assert default_scores == pytest.approx(expected_scores)


def test_probability_columns_follow_sorted_classes_when_the_first_is_positive():
    oof, y = make_oof_predictions("binary")
    labels = np.where(y == 1, "fraud", "normal")
    blender = blendr.Mean(metric="logloss", positive="fraud").fit(oof, labels)
    assert blender.classes_.tolist() == ["fraud", "normal"]
    assert blender.predict_proba(oof)[:, 0] == pytest.approx(oof.mean(axis=1))


def test_score_accepts_rows_that_lack_a_class():
    oof, y = make_oof_predictions("multiclass")
    blender = blendr.Mean(metric="logloss").fit(oof, y)
    mask = y != 1
    expected = metrics.log_loss(y[mask], oof[mask].mean(axis=1), labels=range(4))
    assert blender.score(oof[mask], y[mask]) == pytest.approx(-expected)


def test_score_refuses_an_unseen_class():
    oof, y = make_oof_predictions("multiclass")
    with pytest.raises(blendr.InputError, match="fitted classes"):
        blendr.Mean(metric="logloss").fit(oof, y).score(oof, y + 1)


def test_blender_is_the_final_estimator_of_a_stacking_regressor():
    features, y = make_oof_predictions("regression")
    estimators = [("weak", Ridge(1e4)), ("strong", Ridge())]
    model = StackingRegressor(estimators, blendr.Mean(metric="rmse"), cv=2).fit(features, y)
    expected = np.mean([estimator.predict(features) for estimator in model.estimators_], axis=0)
    assert model.predict(features) == pytest.approx(expected)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_blender_is_the_final_estimator_of_a_stacking_classifier(task):
    oof, y = make_oof_predictions(task)
    features, labels = oof.reshape(len(y), -1), np.array(["a", "b", "c", "d"])[y]
    estimators = [("logistic", LogisticRegression()), ("bayes", GaussianNB())]
    model = StackingClassifier(estimators, blendr.Mean(metric="accuracy"), cv=2).fit(features, labels)
    expected = np.mean([estimator.predict_proba(features) for estimator in model.estimators_], axis=0)
    assert model.predict_proba(features) == pytest.approx(expected)
    assert model.predict(features).tolist() == model.classes_[expected.argmax(axis=1)].tolist()


def test_multiclass_columns_that_do_not_sum_to_one_are_not_grouped_into_members():
    oof, y = make_oof_predictions("multiclass")
    with pytest.raises(blendr.InputError, match="one for each class"):
        blendr.Mean(metric="auc").fit(oof[:, :4, 0], y)
