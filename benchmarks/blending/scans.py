"""One greedy round under every built-in metric, beside one pass over the same memory.

python -m benchmarks.blending.scans [--rows N] [--members N] [--blend] [METRIC...]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

import blendr
from benchmarks.common.synthetic import make_members
from blendr.arrays import threads
from blendr.blenders.walk import create_greedy_state
from blendr.pool.validation import build_pool

METRICS = {
    "binary": "auc average_precision partial_auc@0.1 logloss balanced_logloss d2_log_loss brier accuracy f1 mcc",
    "multiclass": "logloss balanced_logloss d2_log_loss brier accuracy macro_f1 map@3 top_k_accuracy auc "
    "roc_auc_ovr_weighted roc_auc_ovo",
    "regression": "rmse rmsle rmspe mae mape smape medae max_error pinball@0.5 poisson_deviance gamma_deviance "
    "explained_variance d2_absolute_error pearson spearman normalized_gini",
    "ordinal": "qwk",
}
CLUSTERED_SCORES = {
    "scores within 0.001 of 0.5": lambda p: 0.5 + p / 1000,
    "scores clustered near 0": lambda p: p**8,
    "11 distinct scores": lambda p: p.round(1),
}
MULTICLASS_ROW_FRACTION = 0.3
PREVIOUS_ROUND_COUNT = 11  # the timed round is in the middle of a 25-round search


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> np.ndarray:
    """Return the lowest (wall, CPU) seconds of `repeat_count` calls."""
    times = []
    for _ in range(repeat_count):
        start = np.array([time.perf_counter(), time.process_time()])
        function()
        times.append(np.array([time.perf_counter(), time.process_time()]) - start)
    return np.min(times, axis=0)


def print_scan_times(name: str, metric: str, oof: np.ndarray, y: np.ndarray, times_blend: bool) -> None:
    _, pool = build_pool(blendr.HillClimb(metric=metric, rounds=25), oof, y, None, None, None)
    state, values = create_greedy_state(pool), pool.raw_view.values
    for member in range(PREVIOUS_ROUND_COUNT):
        state.apply_step(member, 1 / (member + 1))
    step_sizes = np.full(len(pool), 1 / (PREVIOUS_ROUND_COUNT + 1))
    partitions = np.array_split(values, threads.get_cpu_count())
    pass_seconds = measure_seconds(lambda: threads.map_parallel(np.max, partitions, values.size), 5)
    with threads.limit_blas_threads():  # as in a fit
        round_seconds = measure_seconds(lambda: state.compute_step_errors(np.arange(len(pool)), step_sizes), 2)
    cells = [*(1000 * round_seconds), *(round_seconds / pass_seconds)]
    if times_blend:
        blendr.blend(oof[:2000, :3], y[:2000], metric)  # loads the kernels
        cells += list(measure_seconds(lambda: blendr.blend(oof, y, metric)))
    print(f"{name:34}" + "".join(f"{cell:9.1f}" for cell in cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("metrics", nargs="*")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--members", type=int, default=100)
    parser.add_argument("--blend", action="store_true", help="also time the default blend")
    options = parser.parse_args()
    headers = ["round, ms", "passes", "default blend, s"][: 2 + options.blend]
    print(f"{'':34}" + "".join(f"{header:>18}" for header in headers))
    print(f"{'':34}" + f"{'wall':>9}{'CPU':>9}" * len(headers))
    for kind, names in METRICS.items():
        metrics = [metric for metric in names.split() if metric in options.metrics or not options.metrics]
        if not metrics:
            continue
        row_count = int(options.rows * (MULTICLASS_ROW_FRACTION if kind == "multiclass" else 1))
        oof, y = make_members(kind, row_count, options.members)
        for metric in metrics:
            print_scan_times(f"{metric}, {kind}", metric, oof, y, options.blend)
        for name, transform in CLUSTERED_SCORES.items() if kind == "binary" and "auc" in metrics else ():
            print_scan_times(f"auc, {name}", "auc", transform(oof), y, options.blend)
