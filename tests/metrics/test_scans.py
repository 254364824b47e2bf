"""Each scan's error bound holds, on data that defeats an approximation."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from blendr.arrays.prediction_view import PredictionView
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target
from tests.helpers.pools import make_oof_predictions

METRIC_NAMES = {
    "binary": "auc gini average_precision partial_auc@0.2 partial_auc_tpr@0.7 logloss balanced_logloss f1 mcc",
    "multiclass": "auc roc_auc_ovr_weighted accuracy macro_f1 map@2 top_k_accuracy logloss d2_log_loss",
    "regression": "mae mape smape medae pearson spearman normalized_gini explained_variance d2_absolute_error "
    "rmspe poisson_deviance gamma_deviance",
    "ordinal": "qwk",
}
SCAN_CASES = [(kind, name) for kind, names in METRIC_NAMES.items() for name in names.split()]
# Steps are powers of two and ties are multiples of one, so that rounding cannot break a tie.
STEP_SIZES = np.array([2**-5, 2**-5, 2**-5, -(2**-5), -(2**-4), 2**-4])


def make_variants(kind, oof, y):
    """Yield (predictions, target) pairs."""
    yield oof, y
    yield np.round(oof * 16) / 16 + (kind == "multiclass") * 2**-6, y
    if kind == "binary":
        yield oof**12, y
        yield 0.5 + oof / 1e4, y
        yield np.round(oof * 256) / 256 * 0.9 + 1e-6 * y[:, None] * (np.arange(6) % 2), y  # order hidden within bins
    if kind == "regression":
        yield oof + 1e4, y + 1e4
        yield np.where(np.arange(len(y))[:, None] == 7, 1e7 * (-1) ** np.arange(6), oof), y
        yield np.full_like(oof, 3), y
    if kind == "ordinal":
        yield 3 * oof, 3 * y + np.arange(len(y)) % 3  # more cut points than one pass handles


@pytest.mark.parametrize(("kind", "name"), SCAN_CASES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_exact_error_is_within_the_bound(kind, name, is_weighted):
    metric, row_count = get_metric(name), 9001
    weights = np.random.default_rng(0).exponential(size=row_count) * (np.arange(row_count) % 9 > 0)
    for oof, y in make_variants(kind, *make_oof_predictions(kind, row_count)):
        target = encode_target(y, metric, weights if is_weighted else None)
        values = np.moveaxis(oof.reshape(row_count, 6, -1), 0, 2)
        view = PredictionView.from_array(np.ascontiguousarray(values, dtype=np.float32))
        base = 1.25 * view.get_member(0) - 0.25 * view.get_member(1)  # outside [0, 1] in some rows
        for steps in (STEP_SIZES, np.ones(6)):
            candidates = [(1 - step) * base + step * view.get_member(index) for index, step in enumerate(steps)]
            expected = [metric.score_to_error(metric.score_predictions(target, blend)) for blend in candidates]

            errors, error_bounds = metric.scan(view, target, base, steps)

            assert (np.abs(errors - expected) <= error_bounds + 1e-10 * (1 + np.abs(expected))).all()


@pytest.mark.parametrize(("kind", "name"), [("binary", "auc"), ("regression", "spearman"), ("regression", "medae")])
def test_bounds_separate_members_of_unequal_quality(kind, name):
    oof, y = make_oof_predictions(kind, 20_000)
    metric = get_metric(name)
    view = PredictionView.from_array(np.ascontiguousarray(oof.T[:, None], dtype=np.float32))

    errors, error_bounds = metric.scan(view, encode_target(y, metric), np.zeros((len(y), 1)), np.ones(6))

    assert (errors[:-1] + error_bounds[:-1] < errors[1:] - error_bounds[1:]).all()


def test_auc_bound_holds_for_more_ties_than_a_counter_can_hold():
    y = (np.arange(100_000) % 10 == 0).astype(int)
    scores = np.where(np.arange(len(y)) % 20 < 3, 0.7, 0.0)[:, None]
    metric = get_metric("auc")
    view = PredictionView.from_array(np.ascontiguousarray(scores.T[None], dtype=np.float32))

    errors, error_bounds = metric.scan(view, encode_target(y, metric), np.zeros_like(scores), np.ones(1))

    assert abs(errors[0] - (1 - roc_auc_score(y, scores))) <= error_bounds[0]
