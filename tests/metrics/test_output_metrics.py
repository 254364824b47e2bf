"""Quantiles, survival times and missing labels on arrays, against independent oracles."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge

import blendr
from blendr.arrays.prediction_view import PredictionView
from blendr.blenders import METHODS, get_blender
from blendr.errors import InputError
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target

ROW_COUNT = 240
OPTIONS = {"optuna": {"trials": 5}, "boost": {"rounds": 3}}


def score_predictions(name, y, predictions, weights=None):
    metric = get_metric(name)
    return metric.score_predictions(encode_target(y, metric, weights), predictions.reshape(len(predictions), -1))


def count_concordance(times, events, risks, weights=None):
    weights = np.ones(len(times)) if weights is None else weights
    is_outlived = (times[:, None] < times) | ((times[:, None] == times) & (events == 0))
    pair_weights = np.outer(weights * events, weights) * is_outlived
    return (pair_weights * (np.sign(risks[:, None] - risks) + 1) / 2).sum() / pair_weights.sum()


def compute_winkler(y, lower, upper, alpha, weights=None):
    distances_outside = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return np.average(upper - lower + 2 / alpha * distances_outside, weights=weights)


def average_labelled(function, y, predictions, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    masks = ~np.isnan(y.T)
    return np.mean([function(y[m, i], predictions[m, i], sample_weight=weights[m]) for i, m in enumerate(masks)])


def create_contest(kind, seed=0):
    """Return a metric's name, the labels, three members of shape (row_count, output_count) and an oracle."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(ROW_COUNT, 2))
    if kind == "survival":
        y = np.column_stack([np.ceil(5 * rng.exponential(np.exp(-signal[:, 0]))), rng.random(ROW_COUNT) < 0.6])
        name, ideal, oracle = "concordance", signal[:, :1], lambda p, w=None: count_concordance(*y.T, p.ravel(), w)
    elif kind == "interval":
        y = signal.sum(axis=1)
        name, ideal = "winkler@0.8", signal[:, :1] + [-1.3, 1.3]
        oracle = lambda p, w=None: compute_winkler(y, *np.sort(p).T, 0.2, w)  # noqa: E731
    else:
        y = np.where(rng.random(signal.shape) < [0.3, 0.6], np.nan, 5 + signal + rng.normal(size=signal.shape) / 2)
        name, ideal = "rmse", 5 + signal
        oracle = lambda p, w=None: average_labelled(metrics.root_mean_squared_error, y, p, w)  # noqa: E731
    members = {f"member{index}": ideal + rng.normal(size=ideal.shape) * (0.5 + index / 4) for index in range(3)}
    return name, y, members, oracle


@pytest.mark.parametrize("kind", ["survival", "interval", "missing"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_score_equals_oracle(kind, is_weighted):
    for seed in range(5):
        name, y, members, oracle = create_contest(kind, seed)
        weights = np.random.default_rng(seed).integers(0, 4, ROW_COUNT) if is_weighted else None
        tied = members["member2"].round(1)
        assert score_predictions(name, y, tied, weights) == pytest.approx(oracle(tied, weights))


def test_pinball_equals_scikit_learn():
    rng = np.random.default_rng(0)
    y, quantiles, weights = rng.normal(size=50), np.sort(rng.normal(size=(50, 3))), rng.random(50)
    columns = zip(quantiles.T, [0.1, 0.5, 0.975], strict=True)
    expected = np.mean([metrics.mean_pinball_loss(y, q, alpha=level, sample_weight=weights) for q, level in columns])
    assert score_predictions("pinball@0.5, 0.1,0.975", y, quantiles, weights) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "function"), [("auc", metrics.roc_auc_score), ("logloss", metrics.log_loss)])
def test_missing_classes_are_not_scored(name, function):
    rng = np.random.default_rng(0)
    probabilities = rng.random((ROW_COUNT, 2))
    y = np.where(rng.random((ROW_COUNT, 2)) < 0.4, np.nan, rng.random((ROW_COUNT, 2)) < probabilities)
    result = blendr.blend({"a": probabilities, "b": rng.random((ROW_COUNT, 2))}, y, name)
    assert result.best_single.score == pytest.approx(average_labelled(function, y, probabilities))


@pytest.mark.parametrize("kind", ["survival", "interval"])
def test_scan_approximates_exact_errors(kind):
    name, y, members, _ = create_contest(kind)
    metric, values = get_metric(name), np.sort(list(members.values()), axis=2)
    target = encode_target(y, metric)
    view = PredictionView.from_array(np.ascontiguousarray(values.swapaxes(1, 2)))
    errors, error_bounds = metric.scan(view, target, values[0], np.full(3, 0.3))
    expected = [metric.compute_error(target, 0.7 * values[0] + 0.3 * member) for member in values]
    np.testing.assert_allclose(errors, expected, atol=3e-4)
    assert (np.abs(errors - expected) <= error_bounds + 1e-12).all()


@pytest.mark.parametrize("kind", ["survival", "interval", "missing"])
@pytest.mark.parametrize("method", [*(name for name in METHODS if name != "vote"), Ridge()], ids=str)
def test_every_blender_fits_and_scores(kind, method):
    name, y, members, oracle = create_contest(kind)
    blender = get_blender(method, metric=name, **OPTIONS.get(method, {})).fit(members, y)
    sign = 1 if kind == "survival" else -1
    score = sign * oracle(blender.predict(members))
    assert blender.score(members, y) == pytest.approx(score)
    assert score > sign * oracle(members["member2"])


@pytest.mark.parametrize("name", ["rmse", "mae"])
@pytest.mark.parametrize("per_target", [False, True])
def test_predictions_for_missing_labels_do_not_affect_weights(name, per_target):
    _, y, members, _ = create_contest("missing")
    changed = members | {"member0": members["member0"] + 3 * np.isnan(y)}
    for method in ("simplex", "hill", "linear"):
        blender = get_blender(method, metric=name, per_target=per_target)
        np.testing.assert_allclose(blender.fit(members, y).weights_, blender.fit(changed, y).weights_, atol=0.01)


@pytest.mark.parametrize("per_target", [False, True])
def test_target_without_labels_in_most_folds_is_blended(per_target):
    name, y, members, oracle = create_contest("missing")
    y[20:, 1] = np.nan
    result = blendr.blend(members, y, name, folds=np.arange(ROW_COUNT) // 60, per_target=per_target)
    assert result.score == pytest.approx(oracle(result.oof))
    assert result.score < result.best_single.score


def test_concordance_is_averaged_over_groups():
    name, y, members, _ = create_contest("survival")
    groups = np.arange(ROW_COUNT) % 10
    labels = pd.DataFrame({"event": y[:, 1] == 1, "time": y[:, 0]})
    result = blendr.blend(members, labels, name, metric_group=groups)
    expected = [count_concordance(*y[groups == group].T, result.oof[groups == group].ravel()) for group in range(10)]
    assert result.score == pytest.approx(np.mean(expected))


def test_function_receives_missing_labels_as_nan():
    _, y, members, _ = create_contest("missing")
    result = blendr.blend(members, y, blendr.CustomMetric(lambda a, b: np.nanmean(np.abs(a - b))), method="mean")
    assert result.score == pytest.approx(np.nanmean(np.abs(y - result.oof)))


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("winkler@0.1", [1, 2], "coverage"),
        ("pinball@5,95", [1, 2], "between 0 and 1"),
        ("pinball@0.5", [[1, 2], [3, 4]], "one target column"),
        ("concordance", [1, 2], "two target columns"),
        ("concordance", [[1, 2], [3, 4]], "two target columns"),
        ("concordance", [[2, 0], [3, 0]], "needs an event"),
        ("concordance", [[np.nan, 0], [3, 1]], "has no value"),
        ("rmse", [[np.nan, 0], [np.nan, 1]], "has no value"),
        ("accuracy", [[np.nan, 0], [0, 1], [1, 1]], "has no value"),
    ],
)
def test_invalid_input_is_refused(name, y, message):
    with pytest.raises(InputError, match=message):
        encode_target(np.array(y), get_metric(name))
