"""The covariance of submissions' scores, inferred from the distances between their predictions."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.evaluation.intervals import BlockScorer
from blendr.metrics.base import Metric
from blendr.metrics.correlation import compute_mid_ranks
from blendr.typing import AnyArray, FloatArray

MAX_ELEMENT_COUNT = 100_000  # of each submission's decisions, for distances


def compute_distances(metric: Metric, task: Task, decisions: Sequence[AnyArray]) -> FloatArray:
    """Return squared distances to which the variance of a score difference is about proportional.

    Parameters
    ----------
    metric : Metric
        Determines whether ranks, labels, probabilities or values are compared.
    task : Task
        The outputs and classes.
    decisions : sequence of ndarray of shape (row_count, column_count)
        What the metric scores, for each submission.

    Returns
    -------
    ndarray of shape (submission_count, submission_count)
        The mean over a sample of the rows.
    """
    row_count, column_count = decisions[0].shape
    row_indices = np.random.default_rng(0).permutation(row_count)[: max(MAX_ELEMENT_COUNT // column_count, 1000)]
    samples = np.array([_transform_decisions(metric, task, values[row_indices]) for values in decisions])
    is_nominal = metric.response_type == "labels" and task.kind != "ordinal"
    distances = [(samples != sample if is_nominal else (samples - sample) ** 2).mean(axis=(1, 2)) for sample in samples]
    return np.array(distances)


def _transform_decisions(metric: Metric, task: Task, decisions: AnyArray) -> FloatArray:
    values = decisions.astype(np.float64)
    if metric.response_type == "labels":
        return values
    if metric.is_rank_based:
        return compute_mid_ranks(values, np.ones(len(values)))
    if metric.requires_probabilities(task):  # the transform that stabilizes the variance of a proportion
        return np.asarray(np.arcsin(np.sqrt(metric.clip_probabilities(task, values))))
    return metric.transform_values(values)


def estimate_noise_scale(metric: Metric, target: Target, folds: Folds, oof_decisions: Sequence[AnyArray]) -> float:
    """Return the variance of a score difference, times the row count, per unit of `compute_distances`.

    It is the median over the pairs of `oof_decisions` that differ, each of shape (row_count, column_count); NaN if
    there is no such pair.
    """
    scorer = BlockScorer(metric, target, folds)
    scores = [scorer.score_blocks(decisions) for decisions in oof_decisions]
    distances = compute_distances(metric, target.task, oof_decisions)
    ratios = [
        len(target) * scorer.compute_difference(scores[first], scores[second]).standard_error ** 2 / distance
        for first, second in combinations(range(len(scores)), 2)
        if (distance := distances[first, second])
    ]
    finite_ratios = [ratio for ratio in ratios if 0 < ratio < np.inf]
    return float(np.median(finite_ratios)) if finite_ratios else np.nan


def convert_to_covariance(difference_variances: FloatArray) -> FloatArray:
    """Return the covariance of each score minus the mean score, given the variance of each pair's difference."""
    centering = np.eye(len(difference_variances)) - 1 / len(difference_variances)
    return np.asarray(-0.5 * centering @ difference_variances @ centering)
