"""Whole `fit` calls beside each peer, in one run. Needs the `bench` extra.

python -m benchmarks.blending.speed [WORD...]    # only the rows whose name has one of the words
"""

import contextlib
import io
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

import hillclimbers
import numpy as np
import optuna
import pandas as pd
from autogluon.core.metrics import get_metric
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection
from scipy import optimize, special
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegressionCV, RidgeCV

import blendr
from benchmarks.common.synthetic import make_members
from blendr.blenders import Blender

ROW_COUNT, MEMBER_COUNT = 500_000, 100
ERRORS = {
    "auc": lambda y, p: 1 - sk.roc_auc_score(y, p),
    "logloss": lambda y, p: sk.log_loss(y, p / p.sum(axis=1, keepdims=True) if p.ndim == 2 else p),
    "accuracy": lambda y, p: 1 - sk.accuracy_score(y, p > 0.5),
    "mae": sk.mean_absolute_error,
    "rmse": sk.root_mean_squared_error,
}
AUTOGLUON_NAMES = {"auc": "roc_auc", "logloss": "log_loss"}
Result = tuple[float, float, float, float]  # blendr's seconds and error, then the peer's

get_members = cache(make_members)


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> tuple[float, object]:
    """The median time. With repeats, a first call is not counted: it loads the compiled kernels."""
    seconds = []
    for _ in range(repeats + (repeats > 1)):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds[-repeats:])), result


def compute_blend_error(metric: str, oof: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    used = np.flatnonzero(weights)
    return ERRORS[metric](y, np.einsum("rm...,m->r...", oof[:, used].astype(float), weights[used]))


def run_blendr(blender: Blender, oof: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    seconds, _ = measure_seconds(lambda: blender.fit(oof, y), 5)
    return seconds, ERRORS[blender.metric](y, blender.combine(oof).squeeze())


def run_autogluon(kind: str, metric: str, oof: np.ndarray, y: np.ndarray, rounds: int) -> tuple[float, float]:
    peer = EnsembleSelection(rounds, kind, get_metric(AUTOGLUON_NAMES.get(metric, metric), kind))
    columns = list(np.ascontiguousarray(np.moveaxis(oof, 1, 0)))  # AutoGluon's layout, not timed
    seconds, _ = measure_seconds(lambda: peer.fit(columns, y))
    return seconds, compute_blend_error(metric, oof, y, peer.weights_)


def compare_greedy(kind: str, metric: str, row_count: int = ROW_COUNT) -> Result:
    oof, y = get_members(kind, row_count, MEMBER_COUNT)
    return *run_blendr(blendr.HillClimb(metric=metric, rounds=25), oof, y), *run_autogluon(kind, metric, oof, y, 25)


def compare_line_search() -> Result:
    oof, y = get_members("binary", 50_000, 20)
    frame, score = pd.DataFrame(oof).rename(columns=str), hillclimbers.partial(sk.roc_auc_score)
    climb = partial(
        hillclimbers.climb_hill, pd.DataFrame({"y": y}), frame, frame, "y", "maximize", score, plot_hill=False
    )
    with contextlib.redirect_stdout(io.StringIO()):
        seconds, blend = measure_seconds(climb)
    return (
        *run_blendr(blendr.HillClimb(metric="auc", line_search=True, rounds=25), oof, y),
        seconds,
        ERRORS["auc"](y, blend),
    )


def compare_simplex(kind: str, metric: str) -> Result:
    oof, y = get_members(kind, ROW_COUNT, MEMBER_COUNT)
    oof_float64 = oof.astype(float)  # finite differences need it

    def compute_loss(weights: np.ndarray) -> float:
        blend = oof_float64 @ weights
        if metric == "rmse":
            return np.sqrt(np.mean((blend - y) ** 2))
        return -np.mean(np.log(np.where(y == 1, blend, 1 - blend).clip(1e-15)))

    constraints = {
        "bounds": [(0, 1)] * MEMBER_COUNT,
        "constraints": {"type": "eq", "fun": lambda weights: weights.sum() - 1},
    }
    seconds, result = measure_seconds(
        lambda: optimize.minimize(compute_loss, np.full(MEMBER_COUNT, 1 / MEMBER_COUNT), method="SLSQP", **constraints)
    )
    return *run_blendr(blendr.Simplex(metric=metric), oof, y), seconds, compute_blend_error(metric, oof, y, result.x)


def compare_ridge() -> Result:
    oof, y = get_members("regression", ROW_COUNT, MEMBER_COUNT)
    seconds, peer = measure_seconds(lambda: RidgeCV(np.logspace(-2, 6, 17)).fit(oof, y))
    return *run_blendr(blendr.Linear(metric="rmse"), oof, y), seconds, ERRORS["rmse"](y, peer.predict(oof))


def compare_logistic() -> Result:
    oof, y = get_members("binary", ROW_COUNT, MEMBER_COUNT)
    logits = special.logit(oof)
    seconds, peer = measure_seconds(lambda: LogisticRegressionCV(scoring="neg_log_loss").fit(logits, y))
    return (
        *run_blendr(blendr.Linear(metric="logloss"), oof, y),
        seconds,
        ERRORS["logloss"](y, peer.predict_proba(logits)[:, 1]),
    )


def compare_optuna() -> Result:
    """The peer runs 200 trials; blendr runs the fewest, doubling from 1, that reach its final score."""
    oof, y = get_members("binary", ROW_COUNT, MEMBER_COUNT)

    def compute_objective(trial: optuna.Trial) -> float:
        return ERRORS["auc"](y, oof @ np.float32([trial.suggest_float(str(m), 0, 1) for m in range(MEMBER_COUNT)]))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    seconds, _ = measure_seconds(lambda: study.optimize(compute_objective, n_trials=200))
    for trials in 2 ** np.arange(9):
        result = run_blendr(blendr.Optuna(metric="auc", trials=trials), oof, y)
        if result[1] <= study.best_value:
            break
    return *result, seconds, study.best_value


def compare_cross_fitted(method: str, row_count: int, member_count: int, rounds: int) -> Result:
    """blendr's error is cross-fitted here; the peer's is in-sample."""
    oof, y = get_members("binary", row_count, member_count)
    blendr.blend(oof[:5000, :5], y[:5000], "auc", method)
    seconds, curve = measure_seconds(lambda: blendr.blend(oof, y, "auc", method).curve)
    return seconds, 1 - curve["score"].iloc[-1], *run_autogluon_auc(row_count, member_count, rounds)


@cache
def run_autogluon_auc(row_count: int, member_count: int, rounds: int) -> tuple[float, float]:
    return run_autogluon("binary", "auc", *get_members("binary", row_count, member_count), rounds)


def list_cases() -> Iterator[tuple[str, Callable[[], Result]]]:
    yield "25 rounds, accuracy", partial(compare_greedy, "binary", "accuracy")
    yield "25 rounds, logloss, 7 classes", partial(compare_greedy, "multiclass", "logloss", 150_000)
    yield "line search, auc", compare_line_search
    yield "simplex, rmse", partial(compare_simplex, "regression", "rmse")
    yield "simplex, logloss", partial(compare_simplex, "binary", "logloss")
    yield "linear, rmse", compare_ridge
    yield "linear, logloss", compare_logistic
    yield "optuna, auc", compare_optuna


if __name__ == "__main__":
    print(f"{'work':44}{'blendr s':>10}{'peer s':>10}{'ratio':>8}{'blendr error':>14}{'peer error':>14}")
    for name, function in list_cases():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            seconds, blendr_error, peer_seconds, peer_error = function()
            ratio = peer_seconds / seconds
            print(
                f"{name:44}{seconds:10.3f}{peer_seconds:10.2f}{ratio:7.1f}x{blendr_error:14.7f}{peer_error:14.7f}",
                flush=True,
            )
