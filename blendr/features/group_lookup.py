"""Lookup tables with one entry per value of a key, or per value and time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from blendr.features.keys import KeyEncoder
from blendr.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class GroupHistory:
    """Index of the distinct (group code, time) pairs, sorted by code and then by time.

    Attributes
    ----------
    times : ndarray of shape (time_count,)
        The sorted distinct times.
    keys : ndarray of shape (entry_count,)
        Each pair as `code * time_count + time_index`.
    """

    times: FloatArray
    keys: IntArray

    @classmethod
    def build(cls, codes: IntArray, times: FloatArray) -> tuple["GroupHistory", IntArray, IntArray]:
        """Return the index, the row order by code and time, and the position in that order of each pair's last row."""
        distinct_times, time_indices = np.unique(times, return_inverse=True)
        row_keys = codes * len(distinct_times) + time_indices
        row_order = np.argsort(row_keys, kind="stable")
        keys, row_counts = np.unique(row_keys, return_counts=True)
        return cls(distinct_times, keys), row_order, np.cumsum(row_counts) - 1

    def find_previous_entries(self, codes: IntArray, times: FloatArray) -> IntArray:
        """Return the index of the latest entry of each row's group strictly before its time, or -1."""
        first_keys = codes * len(self.times)
        entry_indices = np.searchsorted(self.keys, first_keys + np.searchsorted(self.times, times)) - 1
        return np.where(self.keys[entry_indices] >= first_keys, entry_indices, -1)


@dataclass(frozen=True, eq=False)
class GroupLookup:
    """Statistics of the groups of `encoder`.

    `statistics` is indexed by group code or, if there is a `history`, by its entries. A row without an entry gets
    `default`.
    """

    encoder: KeyEncoder
    statistics: pd.DataFrame
    history: GroupHistory | None = None
    default: float = np.nan

    def look_up(self, codes: IntArray, times: FloatArray | None) -> dict[str, pd.Series]:
        """Return each statistic for rows with these group `codes` and `times`, both of shape (row_count,)."""
        labels = codes
        if self.history is not None:
            labels = self.history.find_previous_entries(codes, np.full(len(codes), np.inf) if times is None else times)
        rows = self.statistics.reindex(labels, fill_value=self.default).reset_index(drop=True)
        return {str(name): column for name, column in rows.items()}
