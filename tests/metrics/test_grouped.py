"""Metrics averaged over groups, and metrics of queries."""

import itertools
import pickle

import numpy as np
import pytest
from sklearn import metrics as sk

from blendr.arrays.prediction_view import PredictionView
from blendr.errors import InputError
from blendr.metrics import get_metric
from blendr.metrics.context import attach_columns, resolve_metric
from blendr.metrics.encoding import encode_target
from tests.helpers.pools import CASES, apply_default_rule, compute_reference_score, make_oof_predictions

GROUP_SIZES = [40, 45, 70, 245]  # on both sides of the limit for ranking by pairs


def prepare_grouped(name, y, groups, sample_weight=None):
    metric = resolve_metric(get_metric(name), y, None, groups)
    return metric, attach_columns(encode_target(y, metric, sample_weight), metric, None, groups)


def score_grouped(name, y, predictions, groups, sample_weight=None):
    metric, target = prepare_grouped(name, y, groups, sample_weight)
    return metric.score_predictions(target, np.reshape(predictions, (len(y), -1)))


@pytest.mark.parametrize(("kind", "name"), [case for case in CASES if case[1] != "qwk"])
@pytest.mark.parametrize("has_weights", [False, True])
def test_grouped_score_is_the_mean_of_the_oracle_over_groups(kind, name, has_weights):
    oof, y = make_oof_predictions(kind, sum(GROUP_SIZES))
    rng = np.random.default_rng(0)
    groups = np.repeat(list("dbca"), GROUP_SIZES)
    predictions, weights = oof[:, 0], None
    if has_weights:  # also with scattered groups and ties
        groups, weights = rng.permutation(groups), rng.integers(0, 4, len(y))
        predictions = predictions if kind == "multiclass" else 0.05 + 0.89 * predictions.round(1)
        y = y.round() if kind == "regression" else y
    decisions = apply_default_rule(name, predictions)
    masks = [groups == group for group in "abcd"]

    expected = [compute_reference_score(name, y[m], decisions[m], weights[m] if has_weights else None) for m in masks]

    assert score_grouped(name, y, predictions, groups, weights) == pytest.approx(np.mean(expected), rel=1e-9)


@pytest.mark.parametrize("name", ["auc", "spearman", "pearson"])
def test_groups_with_a_constant_target_are_skipped_and_constant_predictions_score_chance(name):
    y = [0, 1, 1, 1, 0, 0, 1]
    groups = [0, 0, 1, 1, 2, 3, 3]
    chance = 0.5 if name == "auc" else 0
    assert score_grouped(name, y, [0.1, 0.9, 0.2, 0.3, 0.4, 0.7, 0.7], groups) == pytest.approx((1 + chance) / 2)


@pytest.mark.parametrize("k", [1, 5, 80])
@pytest.mark.parametrize("name", ["ndcg", "ndcg_exp"])
def test_ndcg_equals_scikit_learn_with_ties_and_query_weights(name, k):
    rng = np.random.default_rng(k)
    sizes = [2, 3, 9, 30, 200]
    queries = rng.permutation(np.repeat(np.arange(5), sizes))
    y = rng.integers(0, 4, len(queries)) * (queries != 1)
    scores = (y + 2 * rng.normal(size=len(y))).round()
    gains = 2**y - 1 if name == "ndcg_exp" else y
    query_weights = np.arange(1, 6)

    expected = [sk.ndcg_score([gains[queries == query]], [scores[queries == query]], k=k) for query in range(5)]

    score = score_grouped(f"{name}@{k}", y, scores, queries, query_weights[queries])
    assert score == pytest.approx(np.average(expected, weights=query_weights))


def compute_average_precision(is_relevant, k):
    hits = np.cumsum(is_relevant)[:k]
    precisions = hits / np.arange(1, len(hits) + 1)
    return precisions @ is_relevant[:k] / max(min(k, is_relevant.sum()), 1)


@pytest.mark.parametrize("k", [1, 3, 10])
def test_map_by_query_is_the_mean_over_all_orders_of_tied_rows(k):
    rng = np.random.default_rng(k)
    y, scores = rng.integers(0, 2, (12, 5)), rng.integers(0, 3, (12, 5)) / 2
    y[0] = 0
    expected = [
        compute_average_precision(labels[np.lexsort((tie_break, -query_scores))], k)
        for labels, query_scores in zip(y, scores, strict=True)
        for tie_break in itertools.permutations(range(5))
    ]
    assert score_grouped(f"map@{k}", y.ravel(), scores.ravel(), np.arange(60) // 5) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize(
    ("kind", "name"),
    [("regression", "spearman"), ("regression", "pearson"), ("regression", "rmse"), ("regression", "mae"),
     ("regression", "ndcg@10"), ("binary", "auc"), ("binary", "f1"), ("binary", "map@5"), ("multiclass", "auc")],
)  # fmt: skip
def test_scan_is_within_its_bound_of_the_exact_error(kind, name):
    oof, y = make_oof_predictions(kind, 6000)
    oof = oof**8 if name == "auc" else oof  # clustered near 0
    metric, target = prepare_grouped(name, y, np.random.default_rng(0).geometric(0.2, len(y)))
    view = PredictionView.from_array(np.ascontiguousarray(np.moveaxis(oof.reshape(*oof.shape[:2], -1), 0, 2)))
    base, steps = view.get_member(0), np.linspace(0.1, 1, len(view))

    errors, bounds = metric.scan(view, target, base, steps)

    blends = [(1 - step) * base + step * view.get_member(index) for index, step in enumerate(steps)]
    expected = [metric.score_to_error(metric.score_predictions(target, blend)) for blend in blends]
    assert (np.abs(errors - expected) <= bounds + 1e-12).all()


def test_a_used_metric_pickles_without_its_rows():
    oof, y = make_oof_predictions("regression", 2000)
    metric, target = prepare_grouped("spearman", y, np.arange(len(y)) % 9)
    score = metric.measure(target, oof[:, :1])
    pickled = pickle.dumps(metric)
    assert len(pickled) < 1000
    assert pickle.loads(pickled).measure(target, oof[:, :1]) == score


@pytest.mark.parametrize(
    ("name", "groups", "message"),
    [("ndcg@3", None, "--metric-group"), ("rmse", [1, 1, None, 2], "first in row 3"), ("rmse", [1, 2], "4 rows"),
     ("spearman", [1, 2, 3, 4], "constant in each"), ("rmse", "era", "needs the column 'era'")],
)  # fmt: skip
def test_invalid_groups_are_refused(name, groups, message):
    with pytest.raises(InputError, match=message):
        prepare_grouped(name, [0, 1, 2, 3], groups)
