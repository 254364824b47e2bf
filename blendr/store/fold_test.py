"""The `fold_test` array of a member: each fold model's predictions on a fixed sample of the test rows."""

from collections.abc import Sequence

import numpy as np

from blendr.metrics.base import Metric
from blendr.metrics.squared import from_log, to_log
from blendr.typing import FloatArray, IntArray

# The store format depends on these limits: members are comparable only if they sampled the same rows.
MAX_SAMPLE_ELEMENT_COUNT = 4096  # rows x outputs, per fold
MIN_SAMPLE_ROW_COUNT = 256
MAX_FOLD_COUNT = 10


def get_sample_indices(test_row_count: int, output_count: int) -> IntArray:
    """Return the ascending indices of the test rows that `fold_test` covers."""
    sample_row_count = max(MAX_SAMPLE_ELEMENT_COUNT // output_count, MIN_SAMPLE_ROW_COUNT)
    if test_row_count <= sample_row_count:
        return np.arange(test_row_count)
    # One row per stratum, at a varying offset: a fixed stride could alias with periodic rows.
    edges = np.arange(sample_row_count + 1) * test_row_count // sample_row_count
    offsets = np.random.RandomState(0).random_sample(sample_row_count)  # NumPy never changes this stream
    return edges[:-1] + (offsets * np.diff(edges)).astype(np.int64)


def sample_fold_test(fold_predictions: Sequence[FloatArray] | FloatArray) -> FloatArray | None:
    """Build the `fold_test` array from full per-fold test predictions.

    Parameters
    ----------
    fold_predictions : sequence of ndarray of shape (test_row_count, output_count)
        One array per fold, in fold order, with the row order, column order and units of the member's `test`.

    Returns
    -------
    ndarray of shape (fold_count, sample_row_count, output_count) or None
        The first `MAX_FOLD_COUNT` folds. None for fewer than two folds, which have no between-fold variance.
    """
    if len(fold_predictions) < 2:
        return None
    sample_indices = get_sample_indices(*fold_predictions[0].shape)
    return np.stack([predictions[sample_indices] for predictions in fold_predictions[:MAX_FOLD_COUNT]])


def average_predictions(predictions: Sequence[FloatArray] | FloatArray, metric: Metric) -> FloatArray:
    """Return the mean of equally shaped prediction arrays, taken in the space of `metric`."""
    if len(predictions) > 1 and metric.space == "log":
        return from_log(np.mean([to_log(part) for part in predictions], axis=0))
    return np.asarray(np.mean(predictions, axis=0))
