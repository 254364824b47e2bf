"""Percentile ranks among stored values."""

from dataclasses import dataclass

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class RankLookup:
    """The non-missing values of one column.

    Attributes
    ----------
    sorted_values : ndarray of shape (value_count,)
    times : ndarray of shape (value_count,), optional
        The time of each value. With it, a row is ranked only among strictly earlier values.
    """

    sorted_values: FloatArray
    times: FloatArray | None

    @classmethod
    def fit(cls, values: FloatArray, times: FloatArray | None) -> "RankLookup":
        """Store `values` and their `times`, both of shape (row_count,)."""
        value_order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        return cls(values[value_order], None if times is None else times[value_order])

    def compute_ranks(self, values: FloatArray, times: FloatArray | None) -> FloatArray:
        """Return percentile ranks of shape (row_count,). Ties get their mean rank; NaN if there is nothing to rank."""
        lower = np.searchsorted(self.sorted_values, values, side="left")
        upper = np.searchsorted(self.sorted_values, values, side="right")
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.times is None:
                ranks = (lower + upper + 1) / 2 / len(self.sorted_values)
            else:
                time_order = np.argsort(self.times)
                past_counts = np.searchsorted(self.times[time_order], np.inf if times is None else times)
                past_counts = np.full(len(values), past_counts)
                rank_sums = _count_past_values(time_order, np.argsort(past_counts), past_counts, lower, upper)
                ranks = rank_sums / 2 / past_counts
        return np.where(np.isnan(values), np.nan, ranks)


@jit_kernel
def _count_past_values(
    time_order: IntArray, query_order: IntArray, past_counts: IntArray, lower: IntArray, upper: IntArray
) -> IntArray:
    """Count, among the first `past_counts` entries of `time_order`, those below `lower` plus those below `upper`.

    Queries are answered in time order from a Fenwick tree, in O(log n) each.
    """
    tree = np.zeros(len(time_order) + 1, dtype=np.int64)
    counts = np.zeros(len(query_order), dtype=np.int64)
    inserted_count = 0
    for query in query_order:
        while inserted_count < past_counts[query]:
            node = time_order[inserted_count] + 1
            while node < len(tree):
                tree[node] += 1
                node += node & -node
            inserted_count += 1
        for bound in (lower[query], upper[query]):
            node = bound
            while node > 0:
                counts[query] += tree[node]
                node -= node & -node
    return counts
