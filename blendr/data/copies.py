"""Find the rows of another table that copy a train row, and so would reveal its label."""

import numpy as np
import pandas as pd

from blendr.typing import AnyArray, BoolArray, FloatArray

MAX_DECIMAL_COUNT = 6  # later decimals depend on the file format and on the float type
MAX_COLLISION_RATE = 0.02  # among distinct train rows, for a subset of the columns to identify a row
MIN_SUBSET_SIZE = 2


def find_copied_rows(train: pd.DataFrame, other: pd.DataFrame) -> BoolArray:
    """Return the mask of the rows of `other` that have the features of a row of `train`.

    Numbers are compared at the precision of the less precise table. A row may differ in any one column, provided that
    the remaining columns identify a train row. Labels are not compared: that would make the result depend on them.

    Parameters
    ----------
    train, other : DataFrame
        Features, with the same columns.

    Returns
    -------
    ndarray of shape (other_row_count,)
    """
    # A row's key is the sum of its cells' hashes, so that leaving a column out is one subtraction.
    cell_hashes = [_hash_cells(train[name], other[name], seed) for seed, name in enumerate(train.columns)]
    row_keys = sum(cell_hashes[1:], cell_hashes[0])
    copied_mask, distinct_count = _match_keys(row_keys, len(train))
    for hashes in cell_hashes if len(cell_hashes) > MIN_SUBSET_SIZE else ():
        matched_mask, subset_distinct_count = _match_keys(row_keys - hashes, len(train))
        if subset_distinct_count >= (1 - MAX_COLLISION_RATE) * distinct_count:
            copied_mask |= matched_mask
    return copied_mask


def _match_keys(keys: AnyArray, train_count: int) -> tuple[BoolArray, int]:
    """Return which keys after the first `train_count` occur among those, and the number of distinct train keys."""
    codes = pd.factorize(keys)[0]  # in order of appearance
    distinct_count = int(codes[:train_count].max()) + 1
    return codes[train_count:] < distinct_count, distinct_count


def _hash_cells(train: pd.Series, other: pd.Series, seed: int) -> AnyArray:
    """Return a uint64 hash of each cell of `train`, then of `other`."""
    if train.dtype.kind in "biuf":
        parts = [column.to_numpy(float, na_value=np.nan) for column in (train, other)]
        values = pd.Series(np.concatenate(parts).round(min(map(_count_decimals, parts))))
    else:
        values = pd.concat([train, other], ignore_index=True)
    codes, distinct_values = pd.factorize(values.astype(str) if values.dtype == object else values)
    hashes = np.random.default_rng(seed).integers(2**64, size=len(distinct_values) + 1, dtype=np.uint64)
    return np.asarray(hashes[codes])  # the code of a missing value is -1


def _count_decimals(values: FloatArray) -> int:
    """Return the number of decimals that `values` were rounded to, up to `MAX_DECIMAL_COUNT`."""
    distinct_values = pd.unique(values[np.isfinite(values)])
    for decimal_count in range(MAX_DECIMAL_COUNT):
        if np.allclose(distinct_values.round(decimal_count), distinct_values, rtol=np.finfo(np.float32).eps, atol=0):
            return decimal_count
    return MAX_DECIMAL_COUNT
