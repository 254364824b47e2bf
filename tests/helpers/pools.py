"""Synthetic members, and scores computed by scikit-learn and scipy alone."""

import numpy as np
from scipy import special, stats
from sklearn import metrics as sk

BINARY = [
    "auc",
    "gini",
    "average_precision",
    "logloss",
    "brier",
    "accuracy",
    "balanced_accuracy",
    "f1",
    "macro_f1",
    "mcc",
]
MULTICLASS = ["auc", "logloss", "brier", "accuracy", "balanced_accuracy", "macro_f1", "mcc", "map@2"]
REGRESSION = ["rmse", "mse", "rmsle", "mae", "mape", "smape", "medae", "r2", "pearson", "spearman"]
CASES = [
    *(("binary", metric) for metric in BINARY),
    *(("multiclass", metric) for metric in MULTICLASS),
    *(("regression", metric) for metric in REGRESSION),
    ("ordinal", "qwk"),
]
LOWER_IS_BETTER = {"logloss", "brier", "rmse", "mse", "rmsle", "mae", "mape", "smape", "medae"}


def make_oof_predictions(kind, rows=400, members=6, seed=0, classes=4):
    """Return OOF predictions of unequal quality, with shape (rows, members[, classes]), and the target."""
    rng = np.random.default_rng(seed)
    noise = np.linspace(0.5, 1.2, members)
    if kind == "multiclass":
        signal = 1.5 * rng.normal(size=(rows, classes))
        y = (signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
        return special.softmax(signal[:, None] + noise[:, None] * rng.normal(size=(rows, members, classes)), axis=2), y
    signal = 1.5 * rng.normal(size=rows)
    predictions = signal[:, None] + noise * rng.normal(size=(rows, members))
    if kind == "binary":
        return special.expit(predictions - 0.7), (signal - 0.7 + rng.logistic(size=rows) > 0).astype(int)
    target = signal + rng.normal(size=rows)
    if kind == "ordinal":
        return 3 + predictions / 2, np.clip(np.rint(3 + target / 1.5), 1, 5).astype(int)
    return 12 + predictions, 12 + target


def apply_default_rule(metric, predictions):
    """Return the decisions of the rule that needs no fitting."""
    if metric == "qwk":
        return np.clip(np.ceil(predictions - 0.5), 1, 5).astype(int)
    if metric == "map@2":
        return np.argsort(-predictions, axis=1, kind="stable")[:, :2]
    if metric in ("accuracy", "balanced_accuracy", "f1", "macro_f1", "mcc"):
        return predictions.argmax(axis=1) if predictions.ndim == 2 else (predictions > 0.5).astype(int)
    return predictions


def compute_reference_score(metric, y, decisions, weight=None):
    """Score `decisions` with a reference library. Integer weights are applied by repeating rows."""
    if weight is not None:
        y, decisions = np.repeat(y, weight, axis=0), np.repeat(decisions, weight, axis=0)
    y_columns = np.eye(decisions.shape[1])[y] if decisions.ndim == 2 and y.ndim == 1 and metric != "map@2" else y
    return {
        "auc": lambda: sk.roc_auc_score(y_columns, decisions),
        "gini": lambda: 2 * sk.roc_auc_score(y_columns, decisions) - 1,
        "average_precision": lambda: sk.average_precision_score(y_columns, decisions),
        "logloss": lambda: sk.log_loss(y, decisions),
        "brier": lambda: ((y_columns - decisions) ** 2).sum() / len(y),
        "accuracy": lambda: sk.accuracy_score(y, decisions),
        "balanced_accuracy": lambda: sk.balanced_accuracy_score(y, decisions),
        "f1": lambda: sk.f1_score(y, decisions),
        "macro_f1": lambda: sk.f1_score(y, decisions, average="macro"),
        "mcc": lambda: sk.matthews_corrcoef(y, decisions),
        "qwk": lambda: sk.cohen_kappa_score(y, decisions, weights="quadratic"),
        "map@2": lambda: np.mean(
            [
                1 / (list(ranking).index(label) + 1) if label in ranking else 0
                for label, ranking in zip(y, decisions, strict=True)
            ]
        ),
        "rmse": lambda: sk.root_mean_squared_error(y, decisions),
        "mse": lambda: sk.mean_squared_error(y, decisions),
        "rmsle": lambda: sk.root_mean_squared_log_error(y, decisions),
        "mae": lambda: sk.mean_absolute_error(y, decisions),
        "mape": lambda: sk.mean_absolute_percentage_error(y, decisions),
        "smape": lambda: np.mean(2 * abs(y - decisions) / (abs(y) + abs(decisions))),
        "medae": lambda: sk.median_absolute_error(y, decisions),
        "r2": lambda: sk.r2_score(y, decisions),
        "pearson": lambda: stats.pearsonr(y, decisions)[0],
        "spearman": lambda: stats.spearmanr(y, decisions)[0],
    }[metric]()


def compute_reference_error(metric, y, decisions, weight=None):
    score = compute_reference_score(metric, y, decisions, weight)
    return score if metric in LOWER_IS_BETTER else 1 - score
