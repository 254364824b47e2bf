"""The labels of a fold's training rows, and the inner splits that keep a row's own label out of its features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.features.sklearn_input import get_normalized_weights
from blendr.typing import FloatArray, IntArray

MAX_SAMPLE_ROW_COUNT = 20_000  # enough to estimate a median or a scale
MAX_COMPONENT_COUNT = 6
PARTITION_COUNT = 8
DEFAULT_SMOOTHING = 10


@dataclass(frozen=True, eq=False)
class TrainingLabels:
    """The `target` and `folds` of the rows that a step or a preprocessor is fitted on."""

    target: Target
    folds: Folds

    def __len__(self) -> int:
        """Return the number of training rows."""
        return len(self.target)

    @cached_property
    def reduced_target(self) -> FloatArray:
        """The centered and scaled target, of shape (row_count, component_count), with at most six components."""
        y = self.target.y - self.target.mean(self.target.y)
        if y.shape[1] > MAX_COMPONENT_COUNT:
            y = y @ np.linalg.eigh(y.T @ y)[1][:, -MAX_COMPONENT_COUNT:]
        return y / (y.std() or 1)

    def sample_rows(self, max_row_count: int = MAX_SAMPLE_ROW_COUNT) -> IntArray:
        """Return the sorted indices of a reproducible sample of up to `max_row_count` rows."""
        if len(self) <= max_row_count:
            return np.arange(len(self))
        return np.sort(np.random.default_rng(0).choice(len(self), max_row_count, replace=False))

    @cached_property
    def partition_ids(self) -> IntArray:
        """The inner partition of each row, of shape (row_count,). It keeps groups whole, and increases with time."""
        return self.folds.partition_rows(PARTITION_COUNT)

    def iterate_inner_splits(self, split_count: int = PARTITION_COUNT) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield (train indices, validation indices), which keep groups whole and never train on later times.

        With a time column, the earliest rows have nothing to train on and are in no split.
        """
        inner_folds = self.folds.with_row_folds(self.partition_ids * split_count // PARTITION_COUNT)
        return (split for split in inner_folds if len(split[0]))

    def encode_target_mean(
        self, codes: IntArray, code_count: int, smoothing: float = DEFAULT_SMOOTHING
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the mean of `reduced_target` for each category.

        Parameters
        ----------
        codes : ndarray of shape (row_count,)
            The category of each training row, below `code_count`.
        code_count : int
            The number of categories.
        smoothing : float
            The weight, in rows, of the overall mean.

        Returns
        -------
        category_means : ndarray of shape (code_count, component_count)
            From all training rows: the lookup table for other rows.
        row_means : ndarray of shape (row_count, component_count)
            For each training row, from the training side of its inner split.
        """
        weights = get_normalized_weights(self.target)
        cell_indices = self.partition_ids * code_count + codes

        def sum_other_partitions(values: FloatArray | None) -> FloatArray:
            # The extra partition is empty, so its result sums all training rows: the lookup table for unseen rows.
            sums = np.bincount(cell_indices, values, (PARTITION_COUNT + 1) * code_count).reshape(-1, code_count)
            totals = sums.cumsum(axis=0) if self.folds.is_time_ordered else sums.sum(axis=0)
            other_sums = totals - sums
            if self.folds.gap:
                for train_indices, validation_indices in self.folds.with_row_folds(self.partition_ids):
                    train_values = None if values is None else values[train_indices]
                    partition_id = self.partition_ids[validation_indices[0]]
                    other_sums[partition_id] = np.bincount(codes[train_indices], train_values, code_count)
            return np.asarray(other_sums).ravel()

        weight_sums = np.maximum(sum_other_partitions(weights) + smoothing, 1e-6)
        means = np.empty((len(weight_sums), self.reduced_target.shape[1]), dtype=np.float32)
        for index, component in enumerate(self.reduced_target.T):
            means[:, index] = sum_other_partitions(component if weights is None else component * weights) / weight_sums
        return means[-code_count:].copy(), means[cell_indices]
