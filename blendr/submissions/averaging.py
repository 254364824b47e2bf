"""Combine submissions by fixed weights, with no OOF predictions to fit or score them on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from blendr.data.target import Task
from blendr.errors import InputError
from blendr.metrics.base import Metric
from blendr.metrics.squared import from_log, to_log
from blendr.submissions.reading import MISSING_LABEL
from blendr.typing import AnyArray, FloatArray, IntArray

TIE_BREAK = 1e-9  # the fraction of a vote by which each submission outweighs the next


def average_decisions(
    decisions: Sequence[AnyArray], weights: FloatArray, metric: Metric, task: Task, rank: bool
) -> AnyArray:
    """Return the weighted mean of values, probabilities or ranks, or the weighted vote of labels.

    Parameters
    ----------
    decisions : sequence of ndarray of shape (row_count, column_count)
        What the metric scores, for each submission.
    weights : ndarray of shape (submission_count,)
        They sum to 1.
    metric : Metric
        Determines the space of the mean.
    task : Task
        The outputs and classes.
    rank : bool
        Average each column's ranks, scaled to lie between 0 and 1.

    Returns
    -------
    ndarray of shape (row_count, column_count)
    """
    if rank and not metric.is_rank_based:
        raise InputError(f"rank needs a metric of order alone, such as auc; got {metric.name}. Leave it out.")
    if weights.min() < 0 and (metric.response_type == "labels" or metric.requires_probabilities(task)):
        raise InputError(f"A negative weight can give invalid probabilities or votes under {metric.name}. Remove it.")
    if metric.response_type == "labels":
        return _vote(decisions, weights, task.target_count)
    if rank:
        decisions = [(pd.DataFrame(values).rank().to_numpy() - 0.5) / len(values) for values in decisions]
    if metric.space == "log":
        return from_log(np.tensordot(weights, [to_log(values) for values in decisions], axes=1))
    normalized = [metric.clip_probabilities(task, values) for values in decisions]
    return metric.clip_probabilities(task, np.tensordot(weights, normalized, axes=1))


def _vote(decisions: Sequence[IntArray], weights: FloatArray, target_count: int) -> IntArray:
    """Return each target's labels with the most votes. The k-th ranked label gets 1/k of a vote."""
    row_count, column_count = decisions[0].shape
    label_count = column_count // target_count
    class_count = max(label_count, *(int(class_indices.max()) + 1 for class_indices in decisions))
    votes = np.zeros((row_count, target_count, class_count))
    for submission_index, class_indices in enumerate(decisions):
        weight = weights[submission_index] * (1 - TIE_BREAK * submission_index)
        for column_index, column in enumerate(class_indices.T.astype(np.intp)):
            target_index, label_rank = divmod(column_index, label_count)
            row_indices = np.flatnonzero(column != MISSING_LABEL)
            votes[row_indices, target_index, column[row_indices]] += weight / (label_rank + 1)
    return np.argsort(-votes, axis=2, kind="stable")[:, :, :label_count].reshape(row_count, column_count)
