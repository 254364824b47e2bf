"""The fold of every train row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray


class Role(IntEnum):
    """The use that a split makes of a row."""

    UNUSED = 0
    TRAIN = 1
    VALIDATION = 2


@dataclass(frozen=True, eq=False)
class Folds:
    """A partition of the rows into folds. Iterating yields (train indices, validation indices) for each split.

    Attributes
    ----------
    row_folds : ndarray of shape (row_count,)
        The fold of each row. Rows of fold -1 are only trained on.
    is_time_ordered : bool
        Whether each fold is predicted from earlier folds only.
    group_ids : ndarray of shape (row_count,) or None
        Rows with equal ids are never on both sides of a split.
    time_ranks : ndarray of shape (row_count,) or None
        The rank of each row's time among the distinct times of the train table. Extra rows may have fractional ranks.
    gap : int
        The number of distinct times left out between the training rows and the validation rows of any split.
    period_ids : ndarray of shape (row_count,) or None
        Ascending ids of runs of times that no metric group crosses.
    split_roles : ndarray of shape (row_count, split_count) or None
        Each row's `Role` in each split; None if the fields above determine exactly one split per fold.
        If set, `row_folds` is the first split that validates on each row. Blends are cross-fitted on `row_folds`.
    """

    row_folds: IntArray
    is_time_ordered: bool = False
    group_ids: IntArray | None = None
    time_ranks: AnyArray | None = None
    gap: int = 0
    period_ids: IntArray | None = None
    split_roles: IntArray | None = None

    @cached_property
    def fold_ids(self) -> IntArray:
        """The ascending ids of the folds that have rows, without -1."""
        return np.flatnonzero(np.bincount(self.row_folds + 1)[1:])

    def __len__(self) -> int:
        return len(self.fold_ids) if self.split_roles is None else int(self.split_roles.shape[1])

    def __iter__(self) -> Iterator[tuple[IntArray, IntArray]]:
        if self.split_roles is not None:
            for roles in self.split_roles.T:
                yield np.flatnonzero(roles == Role.TRAIN), np.flatnonzero(roles == Role.VALIDATION)
            return
        for fold_id in self.fold_ids:
            validation_mask = self.row_folds == fold_id
            train_mask = self.row_folds < fold_id if self.is_time_ordered else ~validation_mask
            yield np.flatnonzero(self.exclude_gap(train_mask, validation_mask)), np.flatnonzero(validation_mask)

    @cached_property
    def repeat_count(self) -> int:
        """The mean number of splits that validate on a predicted row, rounded."""
        if self.split_roles is None:
            return 1
        return round(int(np.count_nonzero(self.split_roles == Role.VALIDATION)) / int(self.oof_mask.sum()))

    @property
    def oof_mask(self) -> BoolArray:
        """The mask of the rows that get an out-of-fold prediction."""
        return self.row_folds >= 0

    @property
    def unit_ids(self) -> AnyArray | None:
        """Equal for rows that inner splits keep together: the period ids, the time ranks or the group ids."""
        if self.period_ids is not None:
            return self.period_ids
        return self.group_ids if self.time_ranks is None else self.time_ranks

    def exclude_gap(self, train_mask: BoolArray, validation_mask: BoolArray) -> BoolArray:
        """Return `train_mask` without the rows in the `gap` before the earliest row of `validation_mask`."""
        if not self.gap or self.time_ranks is None:
            return train_mask
        last_train_rank = self.time_ranks[validation_mask].min() - self.gap - 1
        return np.asarray(train_mask & (self.time_ranks <= last_train_rank))

    def split_blocks_at_gaps(self, block_ids: IntArray) -> IntArray:
        """Refine time-ordered `block_ids`, of shape (row_count,), so that the gap before each starts a new block."""
        if not self.gap or self.time_ranks is None:
            return block_ids
        start_ranks = np.array([self.time_ranks[block_ids == block_id].min() for block_id in np.unique(block_ids)])
        return block_ids + np.searchsorted(start_ranks - self.gap - 1, self.time_ranks)

    def with_row_folds(self, row_folds: IntArray) -> "Folds":
        """Return other folds of the same rows, with the same groups, times and gap."""
        return replace(self, row_folds=row_folds, split_roles=None)

    def select_rows(self, row_indices: IntArray | BoolArray) -> "Folds":
        """Return the folds of the rows `row_indices`."""
        return replace(
            self,
            row_folds=self.row_folds[row_indices],
            group_ids=None if self.group_ids is None else self.group_ids[row_indices],
            time_ranks=None if self.time_ranks is None else self.time_ranks[row_indices],
            period_ids=None if self.period_ids is None else self.period_ids[row_indices],
            split_roles=None if self.split_roles is None else self.split_roles[row_indices],
        )

    def append_training_rows(self, row_count: int) -> "Folds":
        """Add rows that are only trained on. Each is its own group, and earlier than every other row."""
        new_ids = -1 - np.arange(row_count)
        split_roles = self.split_roles
        if split_roles is not None:
            split_roles = np.pad(split_roles, ((0, row_count), (0, 0)), constant_values=Role.TRAIN)
        return replace(
            self,
            row_folds=np.append(self.row_folds, np.full(row_count, -1)),
            group_ids=None if self.group_ids is None else np.append(self.group_ids, new_ids),
            time_ranks=None if self.time_ranks is None else np.append(self.time_ranks, new_ids),
            period_ids=None if self.period_ids is None else np.append(self.period_ids, new_ids),
            split_roles=split_roles,
        )

    def partition_rows(self, partition_count: int, seed: int = 0) -> IntArray:
        """Divide the rows into partitions of about equal size, keeping rows with equal `unit_ids` together.

        Parameters
        ----------
        partition_count : int
            The maximum number of partitions.
        seed : int
            The seed of the shuffle. Time-ordered rows are not shuffled.

        Returns
        -------
        ndarray of shape (row_count,)
            The partition of each row, below `partition_count`. It increases with time if `is_time_ordered`.
        """
        row_count, generator = len(self.row_folds), np.random.default_rng(seed)
        if self.unit_ids is None:
            is_ordered = self.is_time_ordered
            order = np.argsort(self.row_folds, kind="stable") if is_ordered else generator.permutation(row_count)
            positions = np.empty(row_count, dtype=np.int64)
            positions[order] = np.arange(row_count)
            return positions * partition_count // row_count
        _, unit_indices, unit_sizes = np.unique(self.unit_ids, return_inverse=True, return_counts=True)
        if not self.is_time_ordered:
            order = generator.permutation(len(unit_sizes))
            unit_indices, unit_sizes = np.argsort(order)[unit_indices], unit_sizes[order]
        if len(unit_sizes) <= partition_count:
            return unit_indices
        unit_centers = np.cumsum(unit_sizes) - unit_sizes / 2
        unit_partitions: IntArray = (unit_centers * partition_count / row_count).astype(np.int64)
        return unit_partitions[unit_indices]


def build_split_roles(row_count: int, splits: Sequence[tuple[IntArray, IntArray]]) -> IntArray:
    """Return each row's `Role` in each of `splits`, with shape (row_count, split_count)."""
    roles = np.full((row_count, len(splits)), Role.UNUSED, dtype=np.int8)
    for index, (train_indices, validation_indices) in enumerate(splits):
        roles[train_indices, index] = Role.TRAIN
        roles[validation_indices, index] = Role.VALIDATION
    return roles


def assemble_oof_predictions(row_count: int, fold_results: Iterable[tuple[IntArray | slice, AnyArray]]) -> FloatArray:
    """Scatter each fold's predictions into one out-of-fold array.

    Parameters
    ----------
    row_count : int
        The number of rows in the result.
    fold_results : iterable of (validation_indices, predictions)
        One pair per fold; `predictions` has shape (fold_row_count, output_count).

    Returns
    -------
    ndarray of shape (row_count, output_count)
        NaN in rows that belong to no validation fold.
    """
    oof = np.empty(0)
    for validation_indices, predictions in fold_results:
        if not oof.size:
            oof = np.full((row_count, *predictions.shape[1:]), np.nan)
        oof[validation_indices] = predictions
    return oof
