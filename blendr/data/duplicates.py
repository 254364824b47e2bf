"""Duplicate train rows, which inflate OOF scores when a row is predicted from its own copy."""

from dataclasses import replace

import numpy as np
import pandas as pd

from blendr.data.folds import Folds
from blendr.data.splitting import FOLD_SEED, make_folds
from blendr.data.target import Target
from blendr.typing import BoolArray, IntArray

MIN_EXCESS_FRACTION = 0.01  # of the rows; for a binary target, of twice the rarer class
MIN_Z_SCORE = 3
MIN_GROUP_COUNT = 30  # fewer distinct rows than this are categories, not duplicates


def find_duplicate_groups(features: pd.DataFrame, target: Target) -> IntArray | None:
    """Find the train rows that must share a fold for validation rows to be as new to a model as test rows are.

    Parameters
    ----------
    features : DataFrame
        The train rows, then the test rows.
    target : Target
        The labels of the train rows.

    Returns
    -------
    ndarray of shape (train_row_count,) or None
        A group id from 0 for each row. None if test rows repeat train rows about as often as train rows do.
    """
    train_count, test_count = len(target), len(features) - len(target)
    is_binary = target.task.kind == "binary"
    positive_rate = float(target.y.mean())
    min_excess = MIN_EXCESS_FRACTION * (2 * min(positive_rate, 1 - positive_rate) if is_binary else 1)
    keys = _identify_rows(features, train_count, min_excess) if test_count else None
    if keys is None:
        return None
    train_keys = keys[:train_count]
    sizes, test_match_counts = (np.bincount(part, minlength=len(keys)) for part in (train_keys, keys[train_count:]))
    repeated_mask = sizes[train_keys] > 1
    train_rate, test_rate = repeated_mask.mean(), test_match_counts[sizes > 0].sum() / test_count
    pooled_rate = (train_rate * train_count + test_rate * test_count) / len(keys)
    # Repeated train rows come in pairs, which doubles the variance of their rate.
    standard_error = np.sqrt(pooled_rate * (1 - pooled_rate) * (2 / train_count + 1 / test_count))
    if train_rate - test_rate <= max(min_excess, MIN_Z_SCORE * standard_error):
        return None
    copy_rate = (repeated_mask & _has_uniform_labels(train_keys, target)).mean()
    if copy_rate <= min_excess or np.count_nonzero(sizes) < MIN_GROUP_COUNT:
        return None
    # The groups that test rows repeat most may span several folds, up to the rate among test rows.
    matched_keys = np.flatnonzero((sizes > 1) & (test_match_counts > 0))
    matched_keys = matched_keys[np.argsort(-test_match_counts[matched_keys], kind="stable")]
    free_keys = matched_keys[np.cumsum(sizes[matched_keys]) <= test_rate * train_count]
    group_keys = np.where(np.isin(train_keys, free_keys), -1 - np.arange(train_count), train_keys)
    return np.asarray(pd.factorize(group_keys)[0])


def _identify_rows(features: pd.DataFrame, train_count: int, min_repeated_rate: float) -> IntArray | None:
    """Return an id from 0 that equal rows share, or None as soon as too few train rows can be repeats."""
    candidate_indices, keys = np.arange(len(features)), np.zeros(len(features), dtype=np.int64)
    # Floats separate rows fastest, so that most tables need only one or two columns.
    for name in sorted(features.columns, key=lambda name: features[name].dtype.kind != "f"):
        column = features[name].take(candidate_indices)
        codes = pd.factorize(column.astype(str) if column.dtype == object else column)[0]
        keys = pd.factorize(keys * (len(features) + 1) + codes + 1)[0]
        shared_mask = np.bincount(keys)[keys] > 1
        candidate_indices, keys = candidate_indices[shared_mask], keys[shared_mask]
        if np.searchsorted(candidate_indices, train_count) <= min_repeated_rate * train_count:
            return None
    row_keys = -1 - np.arange(len(features))
    row_keys[candidate_indices] = keys
    return np.asarray(pd.factorize(row_keys)[0])


def _has_uniform_labels(keys: IntArray, target: Target) -> BoolArray:
    """Return the mask of the rows whose group has a single label."""
    _, first_indices, group_ids = np.unique(keys, return_index=True, return_inverse=True)
    differs = (target.y != target.y[first_indices[group_ids]]).any(axis=1)
    return np.asarray(np.bincount(group_ids, differs)[group_ids] == 0)


def make_duplicate_folds(target: Target, group_ids: IntArray, fold_count: int, repeats: int) -> Folds:
    """Return the standard folds of one row per group, with the other rows of each group in its fold."""
    first_indices = np.unique(group_ids, return_index=True)[1]
    return make_folds(target[first_indices], fold_count, repeats=repeats).select_rows(group_ids)


def regroup_folds(folds: Folds, group_ids: IntArray) -> Folds:
    """Return `folds` with each group moved to the fold of one of its predicted rows, chosen at random."""
    row_order = np.random.default_rng(FOLD_SEED).permutation(len(group_ids))
    row_order = row_order[np.argsort(~folds.oof_mask[row_order], kind="stable")]
    chosen_indices = row_order[np.unique(group_ids[row_order], return_index=True)[1]]
    regrouped = replace(folds.select_rows(chosen_indices[group_ids]), group_ids=group_ids)
    has_empty_split = any(not len(side) for split in regrouped for side in split)
    return folds if has_empty_split or len(regrouped) != len(folds) else regrouped
