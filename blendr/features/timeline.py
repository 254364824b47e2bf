"""The time of each row, for steps that must read only earlier rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from blendr.tables.dates import convert_to_timestamps
from blendr.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Timeline:
    """The time of each row of a frame.

    Attributes
    ----------
    times : ndarray of shape (row_count,)
        Infinity for a row without a time, which is later than every other row.
    warmup_end : float
        The last time of the first block, which is never predicted. Steps select their default columns from that block.
    """

    times: FloatArray
    warmup_end: float

    @property
    def warmup_mask(self) -> BoolArray:
        """Mask of the rows in the first block."""
        return self.times <= self.warmup_end

    def select_rows(self, row_indices: IntArray) -> "Timeline":
        """Return the timeline of the rows at `row_indices`."""
        return Timeline(self.times[row_indices], self.warmup_end)


@dataclass(frozen=True)
class TimeColumn:
    """The `name` of a competition's time column, whether it holds dates, and the `warmup_end` of its timelines."""

    name: str
    is_date: bool
    warmup_end: float

    def create_timeline(self, frame: pd.DataFrame) -> Timeline:
        """Return the timeline of the rows of `frame`. Without the column, they come after all known rows."""
        if self.name not in frame.columns:
            return Timeline(np.full(len(frame), np.inf), self.warmup_end)
        return Timeline(convert_times(frame[self.name], self.is_date), self.warmup_end)


def convert_times(column: pd.Series, is_date: bool) -> FloatArray:
    """Return times as floats of shape (row_count,): seconds for dates, and infinity for missing values."""
    if is_date:
        dates = convert_to_timestamps(column)
        column = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return np.asarray(pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.inf))
