"""Detection of ground-truth columns by their values, under any name, scale or encoding."""

import numpy as np
import pandas as pd

from blendr.data.target import Target
from blendr.typing import AnyArray, FloatArray, IntArray

SAMPLE_ROW_COUNT = 2000  # enough to reject almost every column without a pass over all rows

_MIN_VALID_ROW_COUNT = 10
_MIN_MATCHING_FRACTION = 0.7


class TargetDetector:
    """Compares table columns with each of the competition's targets.

    Every method takes a column's `values` and their train `row_indices`, both of shape (table_row_count,).
    """

    def __init__(self, target: Target) -> None:
        self._task = target.task
        # Shape (target_count, train_row_count): class codes for classification, values otherwise.
        self._targets: AnyArray = (target.codes if target.task.is_classification else target.y).T

    def is_derived_from_target(self, values: FloatArray, row_indices: IntArray) -> bool:
        """Return whether the column is a function of one target: a copy, or rescaled, recoded, binned or one-hot."""
        valid_mask = ~np.isnan(values)
        if _MIN_VALID_ROW_COUNT <= np.count_nonzero(valid_mask) < len(values):
            values, row_indices = values[valid_mask], row_indices[valid_mask]
        step = max(1, len(row_indices) // SAMPLE_ROW_COUNT)
        for y in self._targets:
            matches_sample = self._is_function_of(values[::step], y[row_indices[::step]])
            if matches_sample and self._is_function_of(values, y[row_indices]):
                return bool(values.min() < values.max())  # a constant is a function of anything
        return False

    def is_mostly_target(self, values: FloatArray, row_indices: IntArray) -> bool:
        """Return whether the column equals a target in most rows.

        Accurate hard predictions do too, so this identifies the ground truth only together with the column's name.
        """
        for y in self._targets[:, row_indices]:
            if self._task.kind == "regression":
                # A model can predict the zeros of a zero-inflated target exactly, so the median does not count.
                informative_mask = y != np.median(y)
                match_mask = np.isclose(values[informative_mask], y[informative_mask], rtol=1e-5)
            else:
                class_modes = pd.Series(values).groupby(y).transform(lambda group: group.mode().min()).to_numpy()
                if len(np.unique(class_modes)) != len(np.unique(y)):
                    continue
                match_mask = values == class_modes
            if np.count_nonzero(match_mask) > _MIN_MATCHING_FRACTION * len(match_mask):
                return True
        return False

    def is_permuted_target(self, values: FloatArray, row_indices: IntArray) -> bool:
        """Return whether the column has the value frequencies of a target, regardless of row order."""
        if np.isnan(values).any():
            return False
        frequencies = _compute_sorted_frequencies(values)
        for y in self._targets[:, row_indices]:
            if np.array_equal(frequencies, _compute_sorted_frequencies(y)):
                # Any two columns of distinct values have equal frequencies, so then the values must match too.
                has_ties = len(frequencies) < len(y)
                return has_ties or np.allclose(np.sort(values), np.sort(y), rtol=1e-5)
        return False

    def _is_function_of(self, values: FloatArray, y: AnyArray) -> bool:
        """Return whether equal `y` implies equal `values`. For a numeric target, the function must be monotonic."""
        order = np.argsort(y, kind="stable")
        with np.errstate(invalid="ignore"):  # infinite predictions are rejected later
            increments = np.diff(values[order])
            tie_mask = np.diff(y[order]) == 0
        if increments[tie_mask].any():
            return False
        return self._task.is_classification or bool((increments >= 0).all() or (increments <= 0).all())


def _compute_sorted_frequencies(values: AnyArray) -> IntArray:
    codes, _ = pd.factorize(values.astype(np.float32))
    return np.sort(np.bincount(codes))
