"""Measure the score's bias on pure noise, and the intervals' coverage of a known gain."""

import time

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import blendr
from benchmarks.common.synthetic import make_members
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target

RUN_COUNT = 200
TEST_ROW_COUNT = 400_000
CASES = [
    ("binary", "auc", "simplex", 2000, 8),
    ("binary", "auc", "mean", 12_000, 8),
    ("binary", "logloss", "auto", 1000, 8),
    ("binary", "f1", "simplex", 2000, 8),
    ("regression", "rmse", "hill", 5000, 20),
    ("regression", "rmse", "linear", 1000, 30),
    ("regression", "rmse", "simplex", 5000, 8, 5),
]


def measure_noise_score() -> None:
    scores, start = [], time.perf_counter()
    for seed in range(100):
        rng = np.random.default_rng(seed)
        blend = blendr.blend(rng.random((600, 60)), rng.integers(0, 2, 600), "auc")
        scores.append((blend.score, blend.fit_score))
    cross_fitted, in_sample = np.mean(scores, axis=0)
    seconds_per_blend = (time.perf_counter() - start) / 100
    start = time.perf_counter()
    print(f"60 noise members, 600 rows, 100 seeds: AUC shown {cross_fitted:.4f}, in-sample {in_sample:.4f}")
    print(
        f"{seconds_per_blend:.2f} s per blend; its curve of {len(blend.curve)} sizes "
        f"{time.perf_counter() - start:.2f} s more"
    )


def measure_random_target_score(row_count: int, seed_count: int) -> None:
    """Members that are trained on a random target share its chance patterns across folds, unlike pure noise."""
    models = [
        Ridge(),
        *(KNeighborsRegressor(k) for k in (5, 20, 60)),
        *(DecisionTreeRegressor(min_samples_leaf=size, random_state=0) for size in (10, 40)),
    ]
    scores = []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        features, y = rng.normal(size=(row_count, 4)), rng.integers(0, 2, row_count)
        splits = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(features, y))
        oof = np.column_stack([cross_val_predict(model, features, y, cv=splits) for model in models])
        blend = blendr.blend(oof.clip(0.01, 0.99), y, "auc", folds=splits, keep=range(len(models)))
        scores.append((blend.score, blend.best_single.score))
    (shown, best_single), standard_error = np.mean(scores, axis=0), np.std(scores, axis=0)[0] / np.sqrt(seed_count)
    print(
        f"{len(models)} members trained on a random target, {row_count:,} rows, {seed_count} seeds: "
        f"AUC shown {shown:.4f} (standard error {standard_error:.4f}), best member {best_single:.4f}"
    )


def measure_coverage(
    seed: int, kind: str, metric: str, method: str, row_count: int, member_count: int, group_size: int = 1
) -> float:
    """The true gain is that of each fitted blend on fresh rows. Rows of a group are copies of one row."""
    group_count = row_count // group_size
    oof, y = make_members(kind, RUN_COUNT * group_count + TEST_ROW_COUNT, member_count, seed=seed)
    test, scorer = oof[-TEST_ROW_COUNT:], get_metric(metric)
    test_target, covered = encode_target(y[-TEST_ROW_COUNT:], scorer), []
    for run in range(RUN_COUNT):
        indices = np.repeat(np.arange(run * group_count, (run + 1) * group_count), group_size)
        blend = blendr.blend(
            oof[indices], y[indices], metric, method, groups=indices if group_size > 1 else None, refine=False
        )
        best = blendr.Best(metric=metric).fit(oof[indices], y[indices])
        best_test = test[:, best.weights_ > 0].astype(float)
        errors = (
            scorer.compute_error(test_target, blend.blender.rule_(blend.blender.combine(test))),
            scorer.compute_error(test_target, best.rule_(best_test)),
        )
        covered.append(blend.low <= 100 * (1 - errors[0] / errors[1]) <= blend.high)
    print(
        f"{metric:8}{method:8}{row_count:7,} x {member_count:2}, groups of {group_size}: "
        f"{np.mean(covered):.1%} covered",
        flush=True,
    )
    return float(np.mean(covered))


if __name__ == "__main__":
    measure_noise_score()
    measure_random_target_score(800, 60)
    measure_random_target_score(8000, 20)
    print(f"mean coverage {np.mean([measure_coverage(100 + seed, *case) for seed, case in enumerate(CASES)]):.1%}")
