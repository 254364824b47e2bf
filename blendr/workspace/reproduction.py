"""Testing whether a refitted or cached model reproduces stored predictions."""

import numpy as np

from blendr.typing import AnyArray, IntArray

MAX_SAMPLE_ROW_COUNT = 512
# Float32 models round differently in batches of other sizes.
RANGE_TOLERANCE = 1e-3  # of each output's range; a Gaussian process of release 0.1.0 has rounding errors of 1e-4
RELATIVE_TOLERANCE = 1e-6


def sample_row_indices(row_count: int) -> IntArray:
    """Return evenly spaced indices of at most `MAX_SAMPLE_ROW_COUNT` rows."""
    return np.linspace(0, row_count - 1, min(row_count, MAX_SAMPLE_ROW_COUNT)).astype(np.int64)


def is_reproduced(predictions: AnyArray, stored: AnyArray) -> bool:
    """Return whether `predictions` equal `stored` up to rounding. Both have shape (row_count, output_count)."""
    if predictions.shape != stored.shape:
        return False
    tolerance = RANGE_TOLERANCE * np.ptp(stored, axis=0) + RELATIVE_TOLERANCE * np.abs(stored)
    return bool((np.abs(predictions - stored) <= tolerance).all())
