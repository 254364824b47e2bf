"""One greedy round under grouped metrics, on 500,000 rows x 100 members, beside a loop over a reference implementation.

The reference calls SciPy, scikit-learn or NumPy once per group, on rows that were split in advance. It is timed on
REFERENCE_CANDIDATE_COUNT candidates and scaled to 100. Both sides report CPU time, summed over threads.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import stats
from sklearn import metrics as sk

import blendr
from benchmarks.common.synthetic import make_members
from blendr.blenders.walk import create_greedy_state
from blendr.pool.validation import build_pool

ROW_COUNT, MEMBER_COUNT = 500_000, 100
REFERENCE_CANDIDATE_COUNT = 2
INITIAL_MEMBER_COUNT = 5
STEP_SIZE = 1 / (INITIAL_MEMBER_COUNT + 1)
Reference = Callable[[np.ndarray, np.ndarray], float]


def compute_average_precision_at_12(y: np.ndarray, scores: np.ndarray) -> float:
    """Return Kaggle's AP@12 of one query."""
    is_relevant = y[np.argsort(-scores)[:12]]
    precisions = is_relevant.cumsum() / np.arange(1, len(is_relevant) + 1)
    return precisions @ is_relevant / max(min(12, y.sum()), 1)


# (metric, kind of target, rows per group, reference)
CASES: list[tuple[str, str, int, Reference]] = [
    ("spearman", "regression", 1000, lambda y, scores: stats.spearmanr(y, scores).statistic),
    ("spearman", "regression", 5000, lambda y, scores: stats.spearmanr(y, scores).statistic),
    ("pearson", "regression", 1000, lambda y, scores: stats.pearsonr(y, scores).statistic),
    ("rmse", "regression", 1000, sk.root_mean_squared_error),
    ("mae", "regression", 1000, sk.mean_absolute_error),
    ("auc", "binary", 1000, sk.roc_auc_score),
    ("logloss", "binary", 1000, sk.log_loss),
    ("f1", "binary", 1000, lambda y, scores: sk.f1_score(y, scores > 0.5)),
    ("ndcg@10", "ordinal", 100, lambda y, scores: sk.ndcg_score([y], [scores], k=10)),
    ("map@12", "binary", 100, compute_average_precision_at_12),
]


def measure_cpu_seconds(function: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """Return the CPU time of one call, and its result."""
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def score_reference(reference: Reference, oof: np.ndarray, y: np.ndarray, group_count: int) -> np.ndarray:
    """Return the mean over groups for each of the first candidates of a round."""
    base = oof[:, :INITIAL_MEMBER_COUNT].mean(axis=1, dtype=np.float64)
    scores = []
    for member in range(REFERENCE_CANDIDATE_COUNT):
        blend = (1 - STEP_SIZE) * base + STEP_SIZE * oof[:, member].astype(np.float64)
        scores.append(np.mean(list(map(reference, y.reshape(group_count, -1), blend.reshape(group_count, -1)))))
    return np.array(scores)


def main() -> None:
    """Print one line per case."""
    print(f"{'metric':10}{'group size':>11}{'round s':>9}{'reference s':>13}{'ratio':>7}{'difference':>12}")
    members_by_kind = {kind: make_members(kind, ROW_COUNT, MEMBER_COUNT) for kind in {case[1] for case in CASES}}
    for metric, kind, group_size, reference in CASES:
        oof, y = members_by_kind[kind]
        groups = np.arange(ROW_COUNT) // group_size
        _, pool = build_pool(blendr.HillClimb(metric=metric), oof, y, None, None, None, metric_group=groups)
        state = create_greedy_state(pool)
        for member in range(INITIAL_MEMBER_COUNT):
            state.apply_step(member, 1 / (member + 1))
        run_round = partial(state.compute_step_errors, np.arange(MEMBER_COUNT), np.full(MEMBER_COUNT, STEP_SIZE))
        run_round()  # compiles the kernels, and prepares the groups
        seconds, errors = measure_cpu_seconds(run_round)
        reference_seconds, scores = measure_cpu_seconds(partial(score_reference, reference, oof, y, groups[-1] + 1))
        reference_seconds *= MEMBER_COUNT / REFERENCE_CANDIDATE_COUNT
        difference = max(abs(pool.metric.score_to_error(score) - errors[index]) for index, score in enumerate(scores))
        ratio = reference_seconds / seconds
        print(f"{metric:10}{group_size:11}{seconds:9.2f}{reference_seconds:13.1f}{ratio:7.0f}{difference:12.0e}")


if __name__ == "__main__":
    main()
