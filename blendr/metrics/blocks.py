"""Dividing scored rows into blocks, and comparing decisions block by block."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.typing import AnyArray, FloatArray, IntArray

ErrorFunction = Callable[[Target, AnyArray], float]
MIN_GROUP_COUNT = 8  # with fewer metric groups, blocks split them: a standard error needs enough blocks


def _create_group_folds(target: Target) -> Folds | None:
    group_ids = target.metric_group_ids
    if group_ids is None or len(pd.unique(group_ids)) < MIN_GROUP_COUNT:
        return None
    return Folds(np.zeros(len(target), np.int32), group_ids=group_ids)


def assign_blocks(target: Target, block_count: int, folds: Folds | None = None) -> IntArray:
    """Divide the rows into at most `block_count` blocks, numbered from 0.

    Parameters
    ----------
    target : Target
        Its metric groups stay whole, unless the groups or times of `folds` divide them.
    block_count : int
    folds : Folds, optional
        The folds of the same rows. Their groups stay whole, and each block is contiguous in time.

    Returns
    -------
    ndarray of shape (row_count,)
    """
    if folds is None or (folds.unit_ids is None and not folds.is_time_ordered):
        folds = _create_group_folds(target) or folds
    if folds is None:
        return np.random.default_rng(0).permutation(len(target)) % block_count
    return np.unique(folds.partition_rows(block_count), return_inverse=True)[1]


def sample_rows(target: Target, row_count: int) -> IntArray:
    """Return the ascending indices of a deterministic sample of about `row_count` rows, with whole metric groups."""
    generator = np.random.default_rng(0)
    if len(target) <= row_count:
        return np.arange(len(target))
    if _create_group_folds(target) is None:
        return np.sort(generator.choice(len(target), row_count, replace=False))
    codes = pd.factorize(target.metric_group_ids)[0]
    order = generator.permutation(codes.max() + 1)
    group_count = max(int(np.searchsorted(np.bincount(codes)[order].cumsum(), row_count)) + 1, 2 * MIN_GROUP_COUNT)
    return np.flatnonzero(np.isin(codes, order[:group_count]))


def compute_block_errors(
    compute_error: ErrorFunction, target: Target, candidates: Sequence[AnyArray], block_ids: IntArray, is_additive: bool
) -> FloatArray:
    """Compute errors whose mean and standard error over the blocks are those of each candidate's error.

    Parameters
    ----------
    compute_error : callable
        Maps (target, decisions) to an error, or to NaN where it is undefined.
    target : Target
    candidates : sequence of ndarray of shape (row_count, column_count)
        Decisions to compare.
    block_ids : ndarray of shape (row_count,)
    is_additive : bool
        Whether a block can be scored alone. If not, the result holds jackknife pseudo-values, which suit a metric
        that needs every class or many periods.

    Returns
    -------
    ndarray of shape (candidate_count, block_count)
    """
    columns = []
    for block_id in range(block_ids.max() + 1):
        row_indices = np.flatnonzero(block_ids == block_id if is_additive else block_ids != block_id)
        block_target = target[row_indices]
        columns.append([compute_error(block_target, decisions[row_indices]) for decisions in candidates])
    errors = np.array(columns).T
    if is_additive:
        return errors
    full_errors = np.array([[compute_error(target, decisions)] for decisions in candidates])
    errors = np.where(np.isfinite(errors), errors, full_errors)
    with np.errstate(invalid="ignore"):  # an infinite error gives NaN
        pseudo_values: FloatArray = full_errors + (len(columns) - 1) * (errors.mean(axis=1, keepdims=True) - errors)
    return pseudo_values
