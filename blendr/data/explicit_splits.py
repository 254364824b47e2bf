"""Convert a list of (train indices, validation indices) to folds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from blendr.data.folds import Folds, build_split_roles
from blendr.errors import InputError
from blendr.typing import AnyArray, IntArray

Split: TypeAlias = tuple[IntArray, IntArray]


def summarize_splits(unassigned: Folds, splits: Sequence[Split]) -> Folds:
    """Return the partition in which each row belongs to the first split that validates on it.

    `unassigned` gives the groups and times. The time order and gap of `splits` are kept, but not other omitted rows.
    """
    row_folds = np.full(len(unassigned.row_folds), -1, dtype=np.int32)
    for fold_id in reversed(range(len(splits))):
        row_folds[splits[fold_id][1]] = fold_id
    is_forward = all((row_folds[split[0]] < fold_id).all() for fold_id, split in enumerate(splits))
    if not (unassigned.is_time_ordered or (is_forward and len(splits) > 1)):
        return unassigned.with_row_folds(row_folds)
    time_ranks = _infer_time_ranks(row_folds, splits) if unassigned.time_ranks is None else unassigned.time_ranks
    gap = max(unassigned.gap, *(_measure_gap(time_ranks, split) for split in splits))
    return replace(unassigned, row_folds=row_folds, is_time_ordered=True, time_ranks=time_ranks, gap=gap)


def _infer_time_ranks(row_folds: IntArray, splits: Sequence[Split]) -> IntArray:
    """Rank the rows by position or, if they are not sorted by fold, by fold and then by their first use in training."""
    if (np.diff(row_folds) >= 0).all():
        return np.arange(len(row_folds))
    first_uses = np.full(len(row_folds), len(splits))
    for fold_id in reversed(range(len(splits))):
        first_uses[splits[fold_id][0]] = fold_id
    return np.argsort(np.lexsort((first_uses, row_folds)))


def _measure_gap(time_ranks: AnyArray, split: Split) -> int:
    """Count the times just before the validation rows that the split does not train on in full."""
    train_indices, validation_indices = split
    start_rank = time_ranks[validation_indices].min()
    omitted_mask = (time_ranks < start_rank) & (time_ranks >= time_ranks[train_indices].max())
    omitted_mask[train_indices] = False
    return int(start_rank - time_ranks[omitted_mask].min(initial=start_rank))


def validate_splits(splits: Sequence[Sequence[AnyArray]], row_count: int) -> list[Split]:
    """Return `splits` as pairs of index arrays, or raise `InputError` if one is not a valid split of the rows."""
    valid_splits, row_indices = [], np.arange(row_count)
    for number, split in enumerate(splits, start=1):
        try:
            train_indices, validation_indices = (row_indices[np.asarray(side)] for side in split)
        except (IndexError, ValueError) as error:
            raise InputError(
                f"Split {number} of folds must be two non-empty arrays of row indices below {row_count:,}: {error}."
            ) from error
        if not len(train_indices) or not len(validation_indices):
            raise InputError(f"Split {number} of folds has no training or no validation rows. Use fewer splits.")
        if np.isin(validation_indices, train_indices, kind="table").any():
            raise InputError(f"Split {number} of folds trains on some of its validation rows. Make the two disjoint.")
        valid_splits.append((train_indices, validation_indices))
    return valid_splits


def convert_splits(unassigned: Folds, splits: Sequence[Split]) -> Folds:
    """Return folds that yield exactly `splits`, except training rows that `unassigned`'s times and gap exclude."""
    if unassigned.time_ranks is not None:
        splits = _keep_past(unassigned.time_ranks, unassigned.gap, splits)
    summary = summarize_splits(unassigned, splits)
    row_count = len(summary.row_folds)
    roles = build_split_roles(row_count, splits)
    if np.array_equal(roles, build_split_roles(row_count, list(summary))):
        return summary
    # A split whose validation rows all occur in earlier splits has no fold of its own.
    row_folds = np.where(summary.oof_mask, np.searchsorted(summary.fold_ids, summary.row_folds), -1)
    return replace(summary, row_folds=row_folds.astype(np.int32), split_roles=roles)


def _keep_past(time_ranks: AnyArray, gap: int, splits: Sequence[Split]) -> list[Split]:
    """Keep only training rows before the gap. A split of the earliest rows has none, and is dropped."""
    past_splits = []
    for train_indices, validation_indices in splits:
        past_indices = train_indices[time_ranks[train_indices] < time_ranks[validation_indices].min() - gap]
        if len(past_indices):
            past_splits.append((past_indices, validation_indices))
    if len(past_splits) < max(1, len(splits) - 1):
        raise InputError(
            f"The splits of folds must follow the times; {len(splits) - len(past_splits)} have no training rows before "
            "their validation rows and the gap. Use TimeSeriesSplit or a fold count, or a smaller gap."
        )
    return past_splits
