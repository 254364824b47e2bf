"""Combining the predictions of splits that validate on the same rows."""

from collections.abc import Sequence

import numpy as np

from blendr.data.folds import Folds, assemble_oof_predictions
from blendr.metrics.base import Metric
from blendr.metrics.squared import from_log, to_log
from blendr.store.fold_test import average_predictions
from blendr.typing import FloatArray


def average_oof_predictions(folds: Folds, split_predictions: Sequence[FloatArray], metric: Metric) -> FloatArray:
    """Return each row's mean prediction over the splits that validate on it, taken in the space of `metric`.

    Parameters
    ----------
    folds : Folds
    split_predictions : sequence of ndarray of shape (validation_row_count, output_count)
        One array per split.
    metric : Metric

    Returns
    -------
    ndarray of shape (row_count, output_count)
        NaN in rows that no split validates on.
    """
    row_count, is_log = len(folds.row_folds), metric.space == "log"
    results = zip((validation_indices for _, validation_indices in folds), split_predictions, strict=True)
    if folds.split_roles is None:
        return assemble_oof_predictions(row_count, results)
    sums, counts = np.zeros((row_count, split_predictions[0].shape[1])), np.zeros((row_count, 1))
    for validation_indices, predictions in results:
        sums[validation_indices] += to_log(predictions) if is_log else predictions
        counts[validation_indices] += 1
    means: FloatArray = sums / np.where(counts > 0, counts, np.nan)
    return from_log(means) if is_log else means


def average_over_repeats(folds: Folds, split_predictions: Sequence[FloatArray], metric: Metric) -> list[FloatArray]:
    """Return one array of test predictions per fold, averaged over the repeats as the OOF predictions are."""
    fold_count = len(folds) // folds.repeat_count
    return [average_predictions(split_predictions[fold::fold_count], metric) for fold in range(fold_count)]
