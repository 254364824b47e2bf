import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import blendr
from blendr.arrays.prediction_view import PredictionView
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target
from blendr.metrics.losses import LogisticLoss, SoftmaxLoss
from tests.helpers.pools import CASES, apply_default_rule, compute_reference_score, make_oof_predictions


def compute_score(metric, y, predictions, weight=None, **options):
    metric = get_metric(metric)
    return metric.score_predictions(encode_target(y, metric, weight, **options), np.reshape(predictions, (len(y), -1)))


def round_to_ties(kind, predictions):
    if kind not in ("binary", "multiclass"):
        return np.round(predictions * 2 + 0.1) / 2.01
    rounded = (np.round(predictions * 8) + 1) / 16
    return rounded / rounded.sum(axis=1, keepdims=True) if kind == "multiclass" else rounded


@pytest.mark.parametrize(("kind", "metric"), CASES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ties", [False, True])
def test_score_equals_its_oracle(kind, metric, weighted, ties):
    oof, y = make_oof_predictions(kind, seed=3)
    predictions = round_to_ties(kind, oof[:, 0]) if ties else oof[:, 0]
    weight = np.random.default_rng(0).integers(1, 4, len(y)) if weighted else None
    expected = compute_reference_score(metric, y, apply_default_rule(metric, predictions), weight)
    assert compute_score(metric, y, predictions, weight) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("kind", "metric"), [("binary", "auc"), ("binary", "f1"), ("regression", "rmse"), ("regression", "r2")]
)
def test_several_targets_score_the_column_mean(kind, metric):
    (first, y1), (second, y2) = (make_oof_predictions(kind, seed=seed) for seed in (1, 2))
    column_scores = [
        compute_reference_score(metric, y, apply_default_rule(metric, oof[:, 0]))
        for oof, y in ((first, y1), (second, y2))
    ]
    predictions = np.column_stack([first[:, 0], second[:, 0]])
    assert compute_score(metric, np.column_stack([y1, y2]), predictions) == pytest.approx(np.mean(column_scores))


def compute_scanned_and_exact_errors(metric, oof, y, weight, dtype):
    metric = get_metric(metric)
    target = encode_target(y, metric, weight)
    values = np.ascontiguousarray(np.moveaxis(oof.reshape(*oof.shape[:2], -1), 0, 2), dtype=dtype)
    view, steps = PredictionView.from_array(values), np.linspace(0.1, 1, len(values))
    base = view.get_member(0)
    candidates = [(1 - step) * base + step * view.get_member(index) for index, step in enumerate(steps)]
    exact_errors = [metric.score_to_error(metric.score_predictions(target, candidate)) for candidate in candidates]
    return metric.scan(view, target, base, steps), np.array(exact_errors)


SCANNED_CASES = [case for case in CASES if not get_metric(case[1]).is_squared_error]  # those use a Gram matrix


@pytest.mark.parametrize(("kind", "metric"), SCANNED_CASES)
@pytest.mark.parametrize("weighted", [False, True])
def test_compiled_scan_agrees_with_the_exact_score(kind, metric, weighted):
    oof, y = make_oof_predictions(kind, rows=20_000)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y)) if weighted else None
    scanned, exact = compute_scanned_and_exact_errors(metric, oof, y, weight, np.float64)
    assert scanned is not None
    assert scanned[0] == pytest.approx(
        exact, rel=2e-3 if metric in ("average_precision", "medae", "spearman") else 1e-4
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda p: 0.5 + p * 1e-4,
        lambda p: p**12,
        lambda p: 1 - (1 - p) ** 4,
        lambda p: np.round(p, 1),
        lambda p: 1e6 * p - 5,
    ],
    ids=["middle", "near 0", "near 1", "ties", "margins"],
)
def test_auc_scan_resolves_concentrated_scores(transform):
    oof, y = make_oof_predictions("binary", rows=20_000)
    (errors, _), exact = compute_scanned_and_exact_errors("auc", transform(oof), y, None, np.float32)
    assert errors == pytest.approx(exact, abs=2e-4)


def test_probabilities_of_exactly_0_and_1_give_a_finite_loss():
    assert compute_score("logloss", [0, 1, 1], np.float32([0, 1, 0])) == pytest.approx(-np.log(1e-15) / 3)


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [
        ("AUC", "auc"),
        ("roc_auc", "auc"),
        ("neg_root_mean_squared_error", "rmse"),
        ("f1_macro", "macro_f1"),
        ("MAP@5", "map@5"),
        ("neg_log_loss", "logloss"),
        ("r2_score", "r2"),
        ("neg_brier_score", "brier"),
    ],
)
def test_aliases_resolve_to_their_metrics(name, expected_name):
    assert get_metric(name).name == expected_name


@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("no", "Yes"), ("0.0", "1.0")])
def test_evident_labels_score_like_0_and_1(labels):
    oof, y = make_oof_predictions("binary")
    assert compute_score("logloss", np.array(labels)[y], oof[:, 0]) == pytest.approx(sk.log_loss(y, oof[:, 0]))


@pytest.mark.parametrize(
    ("metric", "y", "message"),
    [
        ("acu", [0, 1], "Unknown metric 'acu'"),
        ("auc", [1, 1], "one class"),
        ("auc", [0, None, 1], "row 2"),
        ("rmse", ["1", "x"], "'x'"),
        ("f1", [0, 1, 2], "macro_f1"),
        ("rmsle", [-1, 2], "0 or more"),
        ("mape", [0, 2], "smape"),
        ("qwk", ["low", "high"], "numbers"),
        ("auc", np.arange(99) / 7, "rmse"),
    ],
)
def test_a_target_that_does_not_suit_the_metric_is_refused(metric, y, message):
    with pytest.raises(blendr.InputError, match=message):
        encode_target(y, get_metric(metric))


@pytest.mark.parametrize("row_count", [50, 40_001])
@pytest.mark.parametrize("class_count", [2, 3])
def test_the_loss_of_logits_is_the_log_loss_of_their_probabilities(row_count, class_count):
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % class_count
    target = encode_target(y, get_metric("logloss"))
    logits = 3 * rng.normal(size=target.y.shape)
    probabilities = special.expit(logits) if class_count == 2 else special.softmax(logits, axis=1)
    total, gradient, _ = (LogisticLoss if class_count == 2 else SoftmaxLoss)(target)(logits)
    assert total == pytest.approx(sk.log_loss(y, probabilities, normalize=False))
    assert np.allclose(gradient, probabilities - target.y)
