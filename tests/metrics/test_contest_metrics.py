"""RMSPE, partial AUC and balanced log loss, against independent oracles."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk
from sklearn.utils.class_weight import compute_sample_weight

import blendr
from blendr.arrays.prediction_view import PredictionView
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target
from tests.helpers.pools import make_oof_predictions


def compute_rmspe(y, predictions):
    return np.sqrt(np.mean(((y - predictions)[y != 0] / y[y != 0]) ** 2))


def compute_balanced_log_loss(y, probabilities):
    return sk.log_loss(y, probabilities, sample_weight=compute_sample_weight("balanced", y))


def compute_area_above_tpr(y, scores, min_tpr=0.8):
    """Swapping the classes turns a minimum TPR into a maximum FPR; then undo scikit-learn's standardization."""
    max_fpr = 1 - min_tpr
    standardized = sk.roc_auc_score(1 - y, -scores, max_fpr=max_fpr)
    return max_fpr**2 / 2 + (2 * standardized - 1) * (max_fpr - max_fpr**2 / 2)


ORACLES = [
    ("regression", "rmspe", compute_rmspe),
    ("binary", "balanced_logloss", compute_balanced_log_loss),
    ("multiclass", "balanced_logloss", compute_balanced_log_loss),
    ("binary", "partial_auc@0.15", lambda y, scores: sk.roc_auc_score(y, scores, max_fpr=0.15)),
    ("binary", "partial_auc@1", sk.roc_auc_score),
    ("binary", "partial_auc_tpr@0.8", compute_area_above_tpr),
]


@pytest.mark.parametrize(("kind", "name", "oracle"), ORACLES)
@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("has_ties", [False, True])
def test_score_equals_the_oracle_on_repeated_rows(kind, name, oracle, has_weights, has_ties):
    oof, y = make_oof_predictions(kind)
    predictions = oof[:, 0]
    if has_ties and kind == "binary":
        predictions = 0.05 + 0.9 * predictions.round(1)
    if kind == "regression":
        y[:9] = 0
    repeats = np.random.default_rng(0).integers(0, 4, len(y)) if has_weights else np.ones(len(y), int)
    metric = get_metric(name)
    target = encode_target(y, metric, repeats if has_weights else None)

    score = metric.score_predictions(target, predictions.reshape(len(y), -1))

    assert score == pytest.approx(oracle(y.repeat(repeats), predictions.repeat(repeats, axis=0)), rel=1e-9)
    assert get_metric(metric.name).name == name


@pytest.mark.parametrize("name", ["balanced_logloss", "partial_auc@0.15", "partial_auc_tpr@0.8"])
def test_scan_agrees_with_the_exact_error(name):
    oof, y = make_oof_predictions("binary", 20_000)
    metric = get_metric(name)
    target, base = encode_target(y, metric), oof[:, :1]
    view = PredictionView.from_array(np.ascontiguousarray(oof.T[:, None]))

    errors, _ = metric.scan(view, target, base, np.full(len(view), 0.5))

    expected = [metric.compute_error(target, (base + member[:, None]) / 2) for member in oof.T]
    assert errors == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["partial_auc@0", "partial_auc@80", "partial_auc_tpr@1"])
def test_a_rate_out_of_range_is_refused(name):
    with pytest.raises(blendr.InputError, match="needs 0 <"):
        get_metric(name)


def test_default_blend_under_rmspe_equals_weighted_least_squares():
    rng = np.random.default_rng(0)
    log_signal = rng.normal(size=1200)
    y = np.exp(log_signal + 0.5 * rng.normal(size=1200))
    oof = np.exp(log_signal[:, None] + 0.1 * rng.normal(size=(1200, 3)))
    design = np.column_stack([oof, np.ones(len(y))])
    coefficients = np.linalg.lstsq(design / y[:, None], np.ones(len(y)))[0]

    assert blendr.blend(oof, y, "rmspe").score < 1.02 * compute_rmspe(y, design @ coefficients)


def test_default_blend_under_balanced_log_loss_moves_to_equal_priors():
    rng = np.random.default_rng(0)
    signal = 2 * rng.normal(size=1400)
    y = (rng.random(1400) < special.expit(signal - 3)).astype(int)
    oof = special.expit(signal[:, None] - 3 + 0.3 * rng.normal(size=(1400, 3)))
    optimum = compute_balanced_log_loss(y, special.expit(signal - 3 - special.logit(y.mean())))

    assert blendr.blend(oof, y, "balanced_logloss").score < 1.03 * optimum
