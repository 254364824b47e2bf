"""Greedy rounds beside AutoGluon's ensemble selection, with TabArena's C++ metrics for AUC and RMSE.

python -m benchmarks.blending.greedy [--rows N] [--members N] [--rounds N] [METRIC...]

Needs the `bench` extra, and g++, with which TabArena compiles its metrics on first use.
"""

import argparse

import numpy as np
from autogluon.core.metrics import get_metric
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection
from sklearn import metrics as sk
from tabarena.metrics._fast_rmse import fast_rmse
from tabarena.metrics._fast_roc_auc import fast_roc_auc_cpp

import blendr
from benchmarks.blending.scans import measure_seconds
from benchmarks.common.synthetic import make_members

# For each metric: the task, the peer's scorer, and the reference score.
CASES = {
    "auc": ("binary", fast_roc_auc_cpp, sk.roc_auc_score),
    "logloss": ("binary", get_metric("log_loss", "binary"), sk.log_loss),
    "mae": ("regression", get_metric("mae", "regression"), sk.mean_absolute_error),
    "rmse": ("regression", fast_rmse, sk.root_mean_squared_error),
}


def compare_greedy(metric: str, row_count: int, member_count: int, round_count: int) -> None:
    kind, peer_scorer, compute_score = CASES[metric]
    oof, y = make_members(kind, row_count, member_count)
    blender = blendr.HillClimb(metric=metric, rounds=round_count)
    seconds = measure_seconds(lambda: blender.fit(oof, y), 3)  # the first call also loads the kernels
    peer = EnsembleSelection(round_count, kind, peer_scorer)
    columns, labels = list(np.ascontiguousarray(oof.T)), y.astype(bool) if metric == "auc" else y  # not timed
    peer_seconds = measure_seconds(lambda: peer.fit(columns, labels))

    time_cells = "".join(f"{cell:8.2f}" for cell in (*seconds, *peer_seconds, *(peer_seconds / seconds)))
    score_cells = "".join(f"{compute_score(y, oof @ fit.weights_):12.7f}" for fit in (blender, peer))
    print(f"{metric:8}{time_cells}{score_cells}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("metrics", nargs="*", default=list(CASES))
    parser.add_argument("--rows", type=int, default=450_000)
    parser.add_argument("--members", type=int, default=110)
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    print(f"{'':8}{'blendr, s':>16}{'peer, s':>16}{'ratio':>16}{'score':>24}")
    print(f"{'':8}" + f"{'wall':>8}{'CPU':>8}" * 3 + f"{'blendr':>12}{'peer':>12}")
    for metric in options.metrics:
        compare_greedy(metric, options.rows, options.members, options.rounds)
