"""The growth curve: the cross-validated score by number of members."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

from blendr.arrays import threads
from blendr.blenders.base import Blender
from blendr.evaluation.cross_validation import BlendEvaluation, evaluate_blender, get_task_thread_count
from blendr.evaluation.intervals import BlockScorer, BlockScores
from blendr.pool.pool import Pool

SIZES = (*range(2, 13), 15, 20, 25, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1000)
LARGE_POOL_SIZES = (2, 3, 5, 10, 20, 50, 100, 200, 500)  # fewer, since each size is cross-validated separately
LARGE_POOL_ELEMENTS = 1_500_000
MAX_SIZE_FRACTION = 0.8  # of a large pool: a point nearer to the last one costs the most, and shows the least


def compute_growth_curve(
    blender: Blender,
    pool: Pool,
    scorer: BlockScorer,
    baseline: tuple[BlockScores, float],
    full_evaluation: BlendEvaluation,
    progress: Callable[[str], None],
    deadline: float,
) -> pd.DataFrame:
    """Cross-validate the blend at increasing numbers of members.

    Parameters
    ----------
    blender, pool, scorer : Blender, Pool, BlockScorer
        As for `evaluate_blender`.
    baseline : tuple of (BlockScores, float)
        The scores and the in-sample score of the best single member: the first point, from which gain is measured.
    full_evaluation : BlendEvaluation
        The evaluation at the largest size.
    progress : callable
        Receives a status message before each size.
    deadline : float
        The `time.monotonic()` after which the remaining intermediate sizes are skipped.

    Returns
    -------
    DataFrame
        One row per size. `enough` marks the sizes that are not significantly worse than the best.
    """
    max_size = min(len(pool), blender.size or len(pool))
    points = {1: baseline}  # without the predictions, to save memory

    def add_point(size: int) -> None:
        if time.monotonic() <= deadline:
            progress(f"growth curve, size {size} of {max_size}")
            evaluation = evaluate_blender(blender, pool, scorer, size)
            points[size] = evaluation.block_scores, evaluation.fit_score

    if pool.raw_view.element_count > LARGE_POOL_ELEMENTS:
        sizes = [size for size in LARGE_POOL_SIZES if size <= MAX_SIZE_FRACTION * max_size]
    else:
        sizes = [size for size in SIZES if size < max_size]
    threads.map_tasks(add_point, sizes, get_task_thread_count(blender, pool))
    points = dict(sorted(points.items()))
    points[max_size] = full_evaluation.block_scores, full_evaluation.fit_score

    all_scores = [scores for scores, _ in points.values()]
    best_scores = min(all_scores, key=lambda scores: float(np.nan_to_num(scores.expected_error, nan=np.inf)))
    rows = []
    for size, (scores, fit_score) in points.items():
        gain = scorer.compute_gain(scores, baseline[0])
        is_worse_than_best = scorer.compute_gain(scores, best_scores).high < 0
        rows.append((size, scores.score, gain.value, gain.low, gain.high, fit_score, not is_worse_than_best))
    return pd.DataFrame(rows, columns=["size", "score", "gain", "low", "high", "fit_score", "enough"])
