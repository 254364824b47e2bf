"""Every scikit-learn scorer name for classification and regression, against the scorer itself."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names, hamming_loss, roc_auc_score

import blendr
from blendr.arrays.prediction_view import PredictionView
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target

ROW_COUNT = 120
CLUSTERING_KEYWORDS = ("rand_score", "mutual_info", "homogeneity", "completeness", "v_measure", "fowlkes_mallows")
SCORER_NAMES = [name for name in get_scorer_names() if not any(keyword in name for keyword in CLUSTERING_KEYWORDS)]
REGRESSION_KEYWORDS = ("error", "deviance", "r2", "explained_variance")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")


class IdentityRegressor(RegressorMixin, BaseEstimator):
    def predict(self, predictions):
        return predictions


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, y):
        self.is_multilabel_ = y.ndim == 2
        self.classes_ = np.arange(y.shape[1]) if self.is_multilabel_ else np.unique(y)
        return self

    def predict_proba(self, predictions):
        return np.column_stack([1 - predictions, predictions]) if predictions.ndim == 1 else predictions

    def predict(self, predictions):
        if self.is_multilabel_:
            return (predictions > 0.5).astype(int)
        return self.predict_proba(predictions).argmax(axis=1)


def make_members(task):
    """Return three members' predictions, and the target."""
    rng = np.random.default_rng(0)
    shape = (ROW_COUNT,) if task in ("binary", "regression") else (ROW_COUNT, 4)
    signal = 1.5 * rng.normal(size=shape) - (0.5 if len(shape) == 1 else np.arange(4) / 2)
    scores = [signal + rng.normal(size=shape) for _ in range(3)]
    if task == "multiclass":
        return [softmax(score, axis=1) for score in scores], (signal + rng.gumbel(size=shape)).argmax(axis=1)
    if task in ("binary", "multilabel"):
        return [expit(score) for score in scores], (signal + rng.logistic(size=shape) > 0).astype(int)
    return [np.exp(score / 3) for score in scores], np.exp(signal / 3) * rng.gamma(8, 1 / 8, size=shape)


def get_tasks(scorer_name):
    """Return the tasks for which scikit-learn defines the scorer."""
    if "deviance" in scorer_name or "max_error" in scorer_name:
        return ["regression"]
    if any(keyword in scorer_name for keyword in REGRESSION_KEYWORDS):
        return ["regression", "multioutput"]
    if scorer_name in ("f1", "precision", "recall", "jaccard") or "likelihood_ratio" in scorer_name:
        return ["binary"]
    if scorer_name.endswith("_samples"):
        return ["multilabel"]
    if scorer_name == "roc_auc":
        return ["binary", "multilabel"]
    if scorer_name == "top_k_accuracy":
        return ["multiclass"]
    if any(keyword in scorer_name for keyword in ("log_loss", "brier", "balanced", "matthews")):
        return ["binary", "multiclass"]
    return ["binary", "multiclass", "multilabel"]


CASES = [(name, task) for name in SCORER_NAMES for task in get_tasks(name)]


@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(("scorer_name", "task"), CASES)
def test_score_equals_the_scorer(scorer_name, task, is_weighted):
    (predictions, *_), y = make_members(task)
    repeats = np.random.default_rng(0).integers(1, 4, ROW_COUNT) if is_weighted else np.ones(ROW_COUNT, int)
    estimator = IdentityRegressor() if task in ("regression", "multioutput") else IdentityClassifier().fit(y)
    try:
        expected = get_scorer(scorer_name)(estimator, predictions.repeat(repeats, axis=0), y.repeat(repeats, axis=0))
    except ValueError:
        if (scorer_name, task) != ("neg_brier_score", "multiclass"):
            raise
        pytest.skip("scikit-learn 1.6 has no multiclass Brier score")

    metric = get_metric(scorer_name)
    target = encode_target(y, metric, repeats if is_weighted else None)
    score = metric.score_predictions(target, predictions.reshape(ROW_COUNT, -1))

    assert metric.greater_is_better != scorer_name.startswith("neg_")
    assert (score if metric.greater_is_better else -score) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("scorer_name", "task"), CASES)
def test_scan_agrees_with_the_exact_error(scorer_name, task):
    members, y = make_members(task)
    metric = get_metric(scorer_name)
    target = encode_target(y, metric)
    view = PredictionView.from_array(np.array([member.reshape(ROW_COUNT, -1).T for member in members]))
    candidates = [(view.get_member(0) + view.get_member(index)) / 2 for index in range(3)]
    expected = np.array(
        [metric.score_to_error(metric.score_predictions(target, candidate)) for candidate in candidates]
    )

    scanned = metric.scan(view, target, view.get_member(0), np.full(3, 0.5))

    if scanned is None:
        pytest.skip("the metric has no kernel for this task")
    errors, error_bounds = scanned
    assert (np.abs(errors - expected) <= error_bounds + 1e-6).all()


@pytest.mark.parametrize(("scorer_name", "task"), [(name, get_tasks(name)[-1]) for name in SCORER_NAMES])
def test_default_blender_beats_the_worst_member(scorer_name, task):
    members, y = make_members(task)
    metric = get_metric(scorer_name)
    target = encode_target(y, metric)
    member_errors = [
        metric.score_to_error(metric.score_predictions(target, member.reshape(ROW_COUNT, -1))) for member in members
    ]

    score = blendr.Auto(metric=scorer_name).fit(members, y).score(members, y)

    assert metric.score_to_error(score if metric.greater_is_better else -score) <= max(member_errors)


def test_column_accuracy_is_one_minus_the_hamming_loss():
    (predictions, *_), y = make_members("multilabel")
    metric = get_metric("column_accuracy")
    assert metric.score_predictions(encode_target(y, metric), predictions) == pytest.approx(
        1 - hamming_loss(y, predictions > 0.5)
    )


def test_samples_average_refuses_a_single_target():
    with pytest.raises(blendr.InputError, match="several binary targets"):
        encode_target([0, 1, 1], get_metric("f1_samples"))


def test_normalized_gini_of_a_numeric_target_equals_the_ratio_of_lorenz_areas():
    (predictions, *_), y = make_members("regression")

    def compute_gini(scores):
        return np.cumsum(y[np.argsort(-scores)]).sum() / y.sum() - (ROW_COUNT + 1) / 2

    score = blendr.Mean(metric="normalized_gini").fit(predictions, y).score(predictions, y)
    assert score == pytest.approx(compute_gini(predictions) / compute_gini(y))


def test_normalized_gini_of_a_binary_target_follows_auc():
    (predictions, *_), y = make_members("binary")
    score = blendr.Mean(metric="normalized_gini").fit(predictions, y).score(predictions, y)
    assert score == pytest.approx(2 * roc_auc_score(y, predictions) - 1)


@pytest.mark.parametrize("metric_name", ["poisson_deviance", "gamma_deviance"])
def test_deviance_gradient_matches_finite_differences_on_both_sides_of_zero(metric_name):
    (predictions, *_), y = make_members("regression")
    metric = get_metric(metric_name)
    loss = metric.loss(encode_target(y, metric))
    blend, step = predictions[:, None] - 0.5, 1e-7
    expected = (loss.compute_elementwise(blend + step)[0] - loss.compute_elementwise(blend - step)[0]) / (2 * step)
    assert loss.compute_elementwise(blend)[1] == pytest.approx(expected, rel=1e-4)
