"""The default blend, with its audit, cross-fitted score and growth curve, on synthetic members of unequal quality.

python -m benchmarks.blending.default_blend                        # beside five folds of a scikit-learn stack
python -m benchmarks.blending.default_blend --threads 1 2 4 8 16   # its speedup with each number of threads
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context

import numpy as np
from scipy import special
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import blendr
from benchmarks.common.synthetic import make_members
from blendr.arrays.threads import get_cpu_count

REPEAT_COUNT = 3


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[str, int, int] | tuple[str, int, int, int]  # the arguments of `make_members`
    metric: str
    peer_solver: str


CASES = [
    Case("auc, 450,000 x 110", ("binary", 450_000, 110), "auc", "newton-cholesky"),
    Case("logloss, 6,000 x 6 x 100 classes", ("multiclass", 6_000, 6, 100), "logloss", "lbfgs"),
]


def measure_call(function: Callable[[], float]) -> tuple[float, float, float]:
    """Return the wall seconds, the CPU seconds and the result of one call."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = function()
    return time.perf_counter() - wall_start, time.process_time() - cpu_start, result


def run_blendr(case: Case, oof: np.ndarray, y: np.ndarray) -> float:
    return blendr.blend(oof, y, case.metric).curve["score"].iloc[-1]


def run_peer(case: Case, oof: np.ndarray, y: np.ndarray, dtype: type) -> float:
    """Cross-fit a logistic regression on logits or log probabilities, and return its score."""
    oof = oof.astype(dtype, copy=False)
    features = special.logit(oof) if oof.ndim == 2 else np.log(oof).reshape(len(oof), -1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        stack = LogisticRegression(solver=case.peer_solver)
        probabilities = cross_val_predict(stack, features, y, cv=5, method="predict_proba")
    return metrics.roc_auc_score(y, probabilities[:, 1]) if case.metric == "auc" else metrics.log_loss(y, probabilities)


def measure_blendr(case: Case, oof: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the median of `measure_call`. A first call is not counted: it compiles or loads the kernels."""
    run_blendr(case, oof, y)
    return np.median([measure_call(partial(run_blendr, case, oof, y)) for _ in range(REPEAT_COUNT)], axis=0)


def compare_with_peer() -> None:
    print(f"{'':44}{'wall s':>8}{'ratio':>8}{'CPU s':>8}{'ratio':>8}{'score':>10}")
    for case in CASES:
        oof, y = make_members(*case.shape)
        wall_seconds, cpu_seconds, score = measure_blendr(case, oof, y)
        print(f"{case.name:44}{wall_seconds:8.2f}{'':8}{cpu_seconds:8.2f}{'':8}{score:10.6f}", flush=True)
        for dtype in (np.float32, np.float64):
            peer_wall, peer_cpu, score = measure_call(partial(run_peer, case, oof, y, dtype))
            label = f"  {case.peer_solver} on {dtype.__name__}"
            wall_columns = f"{peer_wall:8.2f}{peer_wall / wall_seconds:7.2f}x"
            print(f"{label:44}{wall_columns}{peer_cpu:8.2f}{peer_cpu / cpu_seconds:7.2f}x{score:10.6f}", flush=True)


def measure_with_threads(case: Case, thread_count: int) -> np.ndarray:
    os.environ["LOKY_MAX_CPU_COUNT"] = str(thread_count)  # joblib reads it when blendr first counts the cores
    return measure_blendr(case, *make_members(*case.shape))


def compare_thread_counts(thread_counts: list[int]) -> None:
    """Print the speedups, and the serial share that explains each by Amdahl's law (the Karp-Flatt metric)."""
    print(f"{'':36}{'threads':>8}{'wall s':>8}{'CPU s':>8}{'speedup':>9}{'serial':>8}")
    for case in CASES:
        for thread_count in sorted({1, *(count for count in thread_counts if count <= get_cpu_count())}):
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                wall_seconds, cpu_seconds, _ = executor.submit(measure_with_threads, case, thread_count).result()
            row = f"{case.name:36}{thread_count:8}{wall_seconds:8.2f}{cpu_seconds:8.2f}"
            if thread_count == 1:
                serial_seconds = wall_seconds
            else:
                speedup = serial_seconds / wall_seconds
                row += f"{speedup:8.2f}x{(thread_count / speedup - 1) / (thread_count - 1):8.0%}"
            print(row, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", help="counts above the number of cores are skipped")
    thread_counts = parser.parse_args().threads
    compare_thread_counts(thread_counts) if thread_counts else compare_with_peer()
