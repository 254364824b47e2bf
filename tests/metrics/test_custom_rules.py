"""The default blend under a user's function: its decision rule, its calls and its columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

import blendr
from blendr.metrics.encoding import encode_target

TRAIN, TEST = slice(0, 1400), slice(1400, None)


def make_imbalanced_members(kind):
    rng = np.random.default_rng(0)
    row_count, member_count = 12_000, 4
    if kind == "multiclass":
        logits = 1.5 * rng.normal(size=(row_count, 3)) + [2, 0, -1.5]
        y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        return special.softmax(logits[:, None] + 0.7 * rng.normal(size=(row_count, member_count, 3)), axis=2), y
    signal = 2 * rng.normal(size=row_count)
    estimates = signal[:, None] + 0.7 * rng.normal(size=(row_count, member_count))
    if kind == "binary":
        return special.expit(estimates - 3), (rng.random(row_count) < special.expit(signal - 3)).astype(int)
    return estimates, signal + rng.normal(size=row_count)


def compute_balanced_log_loss(y_true, y_pred):
    likelihoods = np.abs(1 - y_true - y_pred) if y_pred.ndim == 1 else y_pred[np.arange(len(y_true)), y_true]
    return np.mean([-np.log(likelihoods[y_true == label]).mean() for label in np.unique(y_true)])


def compute_pinball_loss(y_true, y_pred):
    return np.maximum(0.9 * (y_true - y_pred), 0.1 * (y_pred - y_true)).mean()


def compute_cost(y_true, y_pred):
    """A missed positive costs 30 times as much as a false alarm."""
    return np.where(y_true == 1, 30 * (y_pred < 0.5), y_pred >= 0.5).mean()


def fit_default(function, oof, y, takes=None):
    return blendr.Auto(metric=blendr.CustomMetric(function, takes=takes)).fit(oof[TRAIN], y[TRAIN], folds=3)


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_balanced_log_loss_as_a_function_reaches_row_weights(kind):
    oof, y = make_imbalanced_members(kind)
    weighted = blendr.Auto(metric="logloss").fit(oof[TRAIN], y[TRAIN], compute_sample_weight("balanced", y[TRAIN]))

    predictions = fit_default(compute_balanced_log_loss, oof, y).predict(oof[TEST])

    expected = compute_balanced_log_loss(y[TEST], weighted.predict(oof[TEST]))
    assert compute_balanced_log_loss(y[TEST], predictions) < 1.01 * expected


def test_an_asymmetric_loss_reaches_the_optimal_quantile():
    oof, y = make_imbalanced_members("regression")
    mean = oof[TEST].mean(axis=1)
    optimum = compute_pinball_loss(y[TEST], mean + np.quantile(y[TEST] - mean, 0.9))

    assert compute_pinball_loss(y[TEST], fit_default(compute_pinball_loss, oof, y).predict(oof[TEST])) < 1.02 * optimum


@pytest.mark.parametrize("takes", ["labels", "probabilities"])
def test_a_cost_function_reaches_the_bayes_threshold(takes):
    oof, y = make_imbalanced_members("binary")
    optimum = compute_cost(y[TEST], special.expit(special.logit(oof[TEST]).mean(axis=1)) > 1 / 31)

    assert compute_cost(y[TEST], fit_default(compute_cost, oof, y, takes).predict(oof[TEST])) < 1.1 * optimum


def test_a_function_with_nothing_to_gain_matches_the_built_in_metric():
    oof, y = make_imbalanced_members("binary")
    built_in = blendr.Auto(metric="logloss").fit(oof[TRAIN], y[TRAIN], folds=3)

    custom = fit_default(lambda y_true, y_pred: -np.log(np.abs(1 - y_true - y_pred)).mean(), oof, y)

    assert log_loss(y[TEST], custom.predict(oof[TEST])) < 1.005 * log_loss(y[TEST], built_in.predict(oof[TEST]))


def test_a_function_of_ranks_gets_no_rule():
    oof, y = make_imbalanced_members("binary")
    metric = blendr.CustomMetric(roc_auc_score, True)
    assert str(metric.learn_rule(encode_target(y[TRAIN], metric), oof[TRAIN, :1], refine=True)) == ""


def test_a_rule_is_small_independent_of_the_batch_and_keeps_values_nonnegative():
    oof, y = make_imbalanced_members("regression")
    y, predictions = np.maximum(y, 0), np.maximum(oof[:, :1], 0)
    metric = blendr.CustomMetric(lambda y_true, y_pred: compute_pinball_loss(y_pred, y_true))

    pickled = pickle.dumps(metric.learn_rule(encode_target(y, metric), predictions, refine=True))

    rule = pickle.loads(pickled)
    assert len(pickled) < 1000
    assert rule(predictions).mean() < 0.8 * predictions.mean()
    assert rule(predictions).min() == 0
    assert np.array_equal(rule(predictions[:3]), rule(predictions)[:3])


def test_a_whole_blend_makes_few_calls_and_scores_its_cross_fitted_predictions():
    oof, y = make_imbalanced_members("regression")
    row_counts = []

    def count_calls(y_true, y_pred):
        row_counts.append(len(y_true))
        return compute_pinball_loss(y_true, y_pred)

    blend = blendr.blend(oof[TRAIN], y[TRAIN], count_calls, greater_is_better=False)

    assert len(row_counts) < 2500
    assert blend.score == pytest.approx(compute_pinball_loss(y[TRAIN], blend.oof))


def test_a_function_receives_the_columns_of_the_scored_rows():
    oof, y = make_imbalanced_members("regression")
    oof, y = oof[:300], y[:300]
    frame = pd.DataFrame({"copy": y, "price": np.arange(300), "unused": 0}, index=np.arange(300)[::-1])

    def compute_priced_error(y_true, y_pred, table):
        assert list(table) == ["copy", "price"]
        assert np.array_equal(table["copy"], y_true)
        return np.average(np.abs(y_true - y_pred), weights=table["price"])

    blend = blendr.blend(oof, y, blendr.CustomMetric(compute_priced_error, columns=["copy", "price"]), columns=frame)

    assert blend.score == pytest.approx(np.average(np.abs(y - blend.oof), weights=frame["price"]))
    assert np.isfinite(blend.low)


@pytest.mark.parametrize(
    ("metric", "columns", "message"),
    [
        (blendr.CustomMetric(max, columns="week"), None, "needs the column 'week'"),
        (blendr.CustomMetric(max, columns="week"), {"week": [1, 2]}, "each of the 4 rows"),
        ("rmse", {"week": [1, 2, 3, 4]}, "reads no columns"),
    ],
)
def test_invalid_columns_are_refused(metric, columns, message):
    with pytest.raises(blendr.InputError, match=message):
        blendr.blend(np.eye(4), np.arange(4), metric, columns=columns)
