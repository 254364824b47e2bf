"""Extend folds to extra training rows, so that no extra row reveals the label of a validation row."""

from dataclasses import replace

import numpy as np
import pandas as pd

from blendr.data.folds import Folds, Role
from blendr.typing import AnyArray


def extend_by_time(folds: Folds, times: pd.Series) -> Folds:
    """Assign each extra row to the fold of its time. `times` covers the rows of `folds`, then the extra rows."""
    row_count = len(folds.row_folds)
    joint_ranks = pd.factorize(times, sort=True)[0]
    train_ranks, extra_ranks = joint_ranks[:row_count], joint_ranks[row_count:]
    start_ranks = [train_ranks[folds.row_folds == fold_id].min() for fold_id in folds.fold_ids]
    extra_folds = np.append(-1, folds.fold_ids)[np.searchsorted(start_ranks, extra_ranks, side="right")]
    # The gap counts the train table's times, so other times get fractional ranks between them.
    knots = np.concatenate([[-2], np.unique(train_ranks), [joint_ranks.max() + 1]])
    time_ranks = np.interp(joint_ranks, knots, np.arange(len(knots)) - 1)
    split_roles = None
    if folds.split_roles is not None:
        # An extra row is trained on if its time lies within the split's training period.
        periods = np.array([(train_ranks[indices].min(), train_ranks[indices].max()) for indices, _ in folds])
        is_trained = (extra_ranks[:, None] >= periods[:, 0]) & (extra_ranks[:, None] <= periods[:, 1])
        split_roles = np.vstack([folds.split_roles, np.where(is_trained, Role.TRAIN, Role.UNUSED).astype(np.int8)])
    row_folds = np.append(folds.row_folds, extra_folds)
    return Folds(row_folds, is_time_ordered=True, time_ranks=time_ranks, gap=folds.gap, split_roles=split_roles)


def extend_by_key(folds: Folds, keys: AnyArray, *, is_group: bool) -> Folds:
    """Assign each extra row to the fold of the train rows with its key. If there are none, it is only trained on.

    Parameters
    ----------
    folds : Folds
        The folds of the train rows.
    keys : ndarray of shape (train_row_count + extra_row_count,)
        The key of each train row, then of each extra row.
    is_group : bool
        Whether `keys` are the group labels. Otherwise each extra row is its own group.

    Returns
    -------
    Folds
    """
    row_count, extra_count = len(folds.row_folds), len(keys) - len(folds.row_folds)
    key_ids = pd.factorize(keys)[0]
    matching_rows = np.full(key_ids.max() + 1, -1)
    matching_rows[key_ids[:row_count]] = np.arange(row_count)
    # An unmatched row has the index -1, which selects the appended training row.
    row_indices = np.append(np.arange(row_count), matching_rows[key_ids[row_count:]])
    extended = folds.append_training_rows(1).select_rows(row_indices)
    if folds.group_ids is None:
        return extended
    new_group_ids = folds.group_ids.max() + 1 + np.arange(extra_count)
    return replace(extended, group_ids=key_ids if is_group else np.append(folds.group_ids, new_group_ids))
