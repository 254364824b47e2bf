"""Paired comparison of two members or blends."""

from dataclasses import dataclass

import numpy as np
import scipy

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.evaluation.intervals import BlockScorer
from blendr.metrics.base import Metric
from blendr.typing import AnyArray


@dataclass(kw_only=True)
class Comparison:
    """The result of comparing `a` with `b`.

    Attributes
    ----------
    difference, low, high : float
        `score_a - score_b`, and its 95% confidence interval.
    folds_won, folds : int
        Number of folds in which `a` is better, and of all folds.
    chance : float
        The probability that `a` beats `b` on `test_rows` new rows.
    rows : int
        Number of rows compared.
    """

    a: str
    b: str
    metric: str
    score_a: float
    score_b: float
    difference: float
    low: float
    high: float
    folds_won: int
    folds: int
    chance: float
    rows: int
    test_rows: int


def compare_decisions(
    metric: Metric, target: Target, folds: Folds, names: tuple[str, str], decisions: list[AnyArray], test_row_count: int
) -> Comparison:
    """Compare two arrays of `decisions`, each of shape (row_count, column_count), on the rows of `target`."""
    scorer = BlockScorer(metric, target, folds)
    decisions_a, decisions_b = decisions
    scores_a, scores_b = scorer.score_blocks(decisions_a), scorer.score_blocks(decisions_b)
    difference = scorer.compute_difference(scores_a, scores_b)

    folds_won = 0
    for _, validation_indices in folds:
        validation_target = target[validation_indices]
        error_a = metric.compute_block_error(validation_target, decisions_a[validation_indices])
        error_b = metric.compute_block_error(validation_target, decisions_b[validation_indices])
        folds_won += bool(error_a < error_b)

    # The variance of the estimated difference, plus the sampling variance of the test rows.
    standard_deviation = difference.standard_error * np.sqrt(1 + len(target) / test_row_count)
    advantage = scores_b.error - scores_a.error
    win_probability = (
        scipy.special.ndtr(advantage / standard_deviation) if standard_deviation > 0 else (1 + np.sign(advantage)) / 2
    )
    return Comparison(
        a=names[0],
        b=names[1],
        metric=metric.name,
        score_a=scores_a.score,
        score_b=scores_b.score,
        difference=difference.value,
        low=difference.low,
        high=difference.high,
        folds_won=folds_won,
        folds=len(folds),
        chance=float(win_probability),
        rows=len(target),
        test_rows=test_row_count,
    )
