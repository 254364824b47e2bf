"""Learn each method on OOF rows, score it once on test rows. Needs the `bench` extra.

    python -m benchmarks.blending.quality [--autogluon DIRECTORY] [--variations 3] [--methods auto simplex ...]

Figures are the percentage of the best single member's test error removed.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.core.metrics import get_metric
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection
from sklearn.linear_model import LogisticRegression, RidgeCV

import blendr
from benchmarks.common.pools import TestPool, load_autogluon_pools, load_competitor_pools, load_ready_pools
from blendr.blenders import METHODS, get_blender

PEER_METRICS = {"auc": "roc_auc", "logloss": "log_loss", "map@3": "log_loss", "mae": "mae"}
BOOTSTRAP_COUNT = 200


def predict_autogluon_greedy(pool: TestPool, oof: np.ndarray, y: np.ndarray, test: np.ndarray) -> np.ndarray:
    kind = "regression" if not pool.is_classification else "binary" if oof.ndim == 2 else "multiclass"
    peer = EnsembleSelection(25, kind, get_metric(PEER_METRICS.get(pool.metric, "rmse"), kind))
    return peer.fit(list(np.moveaxis(oof, 1, 0)), y).predict_proba(list(np.moveaxis(test, 1, 0)))


def predict_sklearn_stacker(pool: TestPool, oof: np.ndarray, y: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The final estimators that StackingClassifier and StackingRegressor default to."""
    oof, test = (side.reshape(len(side), -1).astype(float) for side in (oof, test))
    if not pool.is_classification:
        return RidgeCV().fit(oof, y).predict(test)
    probabilities = LogisticRegression().fit(oof, y).predict_proba(test)
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def is_significantly_worse(pool: TestPool, decisions: np.ndarray, rival: np.ndarray) -> bool:
    """Whether the decisions are worse than the rival's on test rows, by a paired 95% bootstrap interval."""
    if pool.compute_error(pool.y_test, decisions) <= pool.compute_error(pool.y_test, rival):
        return False
    draws = np.random.default_rng(0).integers(len(decisions), size=(BOOTSTRAP_COUNT, len(decisions)))
    differences = [
        pool.compute_error(pool.y_test[indices], decisions[indices])
        - pool.compute_error(pool.y_test[indices], rival[indices])
        for indices in draws
    ]
    return bool(np.quantile(differences, 0.025) > 0)


def measure_gains(pool: TestPool, methods: list[str]) -> dict[str, float]:
    single = pool.test[:, pool.find_best_member()]
    decisions = {}
    for name in {*methods, "simplex"} - {"auto"}:
        try:
            decisions[name] = (
                get_blender(name, metric=pool.metric).fit(pool.oof, pool.y, folds=pool.folds).predict(pool.test)
            )
        except blendr.InputError:  # a vote, where the metric does not score labels
            continue
    transform, inverse_transform = (np.log1p, np.expm1) if pool.metric == "rmsle" else (np.asarray, np.asarray)
    for name, peer in (("AutoGluon", predict_autogluon_greedy), ("sklearn", predict_sklearn_stacker)):
        decisions[name] = inverse_transform(peer(pool, transform(pool.oof), transform(pool.y), transform(pool.test)))
    auto = blendr.blend(pool.oof, pool.y, pool.metric, folds=pool.folds)
    decisions["auto"] = auto.predict(pool.test)
    errors = {name: pool.compute_error(pool.y_test, method_decisions) for name, method_decisions in decisions.items()}
    baseline = blendr.Best(metric=pool.metric, refine=True).fit(pool.oof, pool.y)
    in_sample_errors = [pool.compute_error(pool.y, blender.predict(pool.oof)) for blender in (auto, baseline)]
    return {name: 100 * (1 - error / pool.compute_error(pool.y_test, single)) for name, error in errors.items()} | {
        "same rule": 100 * (1 - errors["auto"] / pool.compute_error(pool.y_test, baseline.predict(pool.test))),
        "shown": auto.gain,
        "in-sample": 100 * (1 - in_sample_errors[0] / in_sample_errors[1]),
        "worse": float(
            any(is_significantly_worse(pool, decisions["auto"], rival) for rival in (single, decisions["simplex"]))
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--autogluon", type=Path, help="the directory that autogluon_fit.py wrote")
    parser.add_argument("--variations", type=int, default=3, help="random subsets of each pool's rows and members")
    parser.add_argument("--methods", nargs="*", default=list(METHODS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers' convergence warnings
    rows = []
    for seed in range(options.variations + 1):
        peer_pools = load_autogluon_pools(options.autogluon) if options.autogluon else []
        for kind, pools in {
            "ready": load_ready_pools(),
            "autogluon": peer_pools,
            "foreign": list(load_competitor_pools(seed)),
        }.items():
            for index, pool in enumerate(pools):
                gains = measure_gains(pool.subsample(seed and 100 * seed + index), options.methods)
                rows.append({"pools": kind, "pool": pool.name, "varied": seed > 0} | gains)
    table = pd.DataFrame(rows)
    methods = [name for name in (*METHODS, "AutoGluon", "sklearn") if name in table]
    honesty = ["same rule", "shown", "in-sample"]
    format_options = {"float_format": "{:.2f}".format, "na_rep": "-"}
    print(
        "Each pool as it is",
        table[~table["varied"]].set_index(["pools", "pool"])[methods + honesty].to_string(**format_options),
        sep="\n",
    )
    print("\nMeans", table.groupby(["varied", "pools"])[methods + honesty].mean().to_string(**format_options), sep="\n")
    print(f"\nBias of auto's gain against its test gain under the same rule, over {len(table)} pools")
    for name in ("shown", "in-sample"):
        bias = table[name] - table["same rule"]
        standard_error = bias.groupby([table.pools, table.pool]).mean().sem()
        print(f"{name:10}{bias.mean():+.2f} points (standard error {standard_error:.2f})")
    worse = table.loc[table["worse"] > 0, ["pools", "pool", "varied", "auto", "simplex"]]
    print(f"\nauto is worse than the best single member or the simplex, beyond noise, on {len(worse)} pools")
    if len(worse):
        print(worse.to_string(**format_options))


if __name__ == "__main__":
    main()
