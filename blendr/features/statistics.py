"""Steps that describe a row by the rows that share its value. They read no labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blendr.errors import InputError, format_suggestion
from blendr.features.base import ColumnNames, FittedStep, GlobalStep, assign_columns, resolve_columns
from blendr.features.group_lookup import GroupHistory, GroupLookup
from blendr.features.keys import Key, KeyEncoder, KeyNames, format_key, resolve_keys
from blendr.features.parsing import is_number
from blendr.features.timeline import Timeline
from blendr.typing import IntArray

MAX_DEFAULT_COLUMN_COUNT = 6  # for each of `by` and `of`
EXPANDING_STATISTICS = ("mean", "std", "var", "sum", "min", "max", "median", "count", "skew", "kurt")
# Cumulative forms of the statistics that `expanding` lacks, as functions of (values, group codes).
CUMULATIVE_STATISTICS: dict[str, Callable[[pd.Series, IntArray], pd.Series]] = {
    "size": lambda values, codes: values.groupby(codes).cumcount() + 1,
    "last": lambda values, codes: values.groupby(codes).ffill(),
    "first": lambda values, codes: values.where(values.notna().groupby(codes).cumsum() == 1).groupby(codes).ffill(),
    "nunique": lambda values, codes: (values.groupby([codes, values]).cumcount() == 0).groupby(codes).cumsum(),
}


@dataclass(frozen=True, eq=False)
class FittedGroupStatistics:
    """Adds the columns of each lookup table."""

    lookups: list[GroupLookup]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the statistics of each row's groups."""
        times = None if timeline is None else timeline.times
        columns: dict[str, pd.Series] = {}
        for lookup in self.lookups:
            columns |= lookup.look_up(lookup.encoder.transform(frame), times)
        return assign_columns(frame, columns)


@dataclass(repr=False, eq=False)
class Counts(GlobalStep):
    """Adds how many rows share each value; with a time column, how many earlier rows.

    Parameters
    ----------
    columns : str or sequence, optional
        Column names, or tuples of names to count together. By default, every column with at least 10 distinct values
        and many repeats.
    """

    columns: KeyNames = None

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Count the rows of each value."""
        lookups = []
        for key in resolve_keys(frame, list(frame.columns) if self.columns is None else self.columns):
            encoder, codes = KeyEncoder.fit_transform(frame, key)
            if self.columns is not None or _has_repeated_values(codes, timeline):
                lookups.append(_count_rows(encoder, codes, timeline))
        return FittedGroupStatistics(lookups)


def _has_repeated_values(codes: IntArray, timeline: Timeline | None) -> bool:
    # The first block is a fraction of the rows, so its values repeat less often.
    codes, max_fraction = (codes, 0.5) if timeline is None else (codes[timeline.warmup_mask], 0.9)
    code_count = int(np.count_nonzero(np.bincount(codes)[1:])) + 1
    return 10 < code_count < max_fraction * len(codes)


def _count_rows(encoder: KeyEncoder, codes: IntArray, timeline: Timeline | None) -> GroupLookup:
    name = format_key(encoder.key)
    if timeline is None:
        counts = pd.Series(codes).value_counts().astype(np.float32)
        return GroupLookup(encoder, counts.to_frame(f"count of {name}"), default=1)  # a row counts itself
    history, row_order, last_positions = GroupHistory.build(codes, timeline.times)
    sorted_codes = codes[row_order]
    running_counts = last_positions + 1 - np.searchsorted(sorted_codes, sorted_codes[last_positions])
    return GroupLookup(encoder, pd.DataFrame({f"count of {name}": running_counts}, dtype=np.float32), history, 0)


@dataclass(repr=False, eq=False)
class Aggregates(GlobalStep):
    """Adds statistics of columns within groups; with a time column, of each group's earlier rows.

    Parameters
    ----------
    by : str or sequence, optional
        Columns, numeric ones too, or tuples of columns, whose values define groups. By default, up to six categorical
        columns.
    of : str or sequence of str, optional
        Columns to aggregate. By default, the six numeric columns with the most distinct values.
    statistics : sequence of str
        Names of pandas aggregations.
    """

    by: KeyNames = None
    of: ColumnNames = None
    statistics: Sequence[str] = ("mean", "std")

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Compute the statistics of each group."""
        sample, max_fraction = (frame, 0.1) if timeline is None else (frame[timeline.warmup_mask], 0.5)
        distinct_counts = sample.nunique().sort_values(ascending=False, kind="stable")
        numeric_names = [name for name in distinct_counts.index if is_number(frame[name])]
        repeating_names = distinct_counts.index[distinct_counts < max_fraction * len(sample)]
        categorical_names = [name for name in repeating_names if name not in numeric_names]
        values = frame[resolve_columns(frame, self.of, numeric_names[:MAX_DEFAULT_COLUMN_COUNT])]
        keys = resolve_keys(frame, categorical_names[:MAX_DEFAULT_COLUMN_COUNT] if self.by is None else self.by)
        return FittedGroupStatistics([self._aggregate_groups(frame, key, values, timeline) for key in keys])

    def _aggregate_groups(
        self, frame: pd.DataFrame, key: Key, values: pd.DataFrame, timeline: Timeline | None
    ) -> GroupLookup:
        encoder, codes = KeyEncoder.fit_transform(frame, key)
        outputs = {
            f"{statistic} of {name} by {format_key(key)}": (statistic, name)
            for statistic in self.statistics
            for name in values.columns
        }
        if timeline is None:
            groups = values.groupby(codes)
            columns = {output: groups[name].agg(statistic) for output, (statistic, name) in outputs.items()}
            statistics = pd.DataFrame(columns)
            if columns and not statistics.index.equals(groups.size().index):
                raise InputError(
                    f"Aggregates needs statistics with one value per group; got {list(self.statistics)}. "
                    "Compute a cumulative sum, a rank or a shift in a feature function."
                )
            return GroupLookup(encoder, statistics)
        history, row_order, last_positions = GroupHistory.build(codes, timeline.times)
        sorted_values, sorted_codes = values.take(row_order).reset_index(drop=True), codes[row_order]
        columns = {
            output: _accumulate(sorted_values[name], sorted_codes, statistic).take(last_positions)
            for output, (statistic, name) in outputs.items()
        }
        return GroupLookup(encoder, pd.DataFrame(columns).reset_index(drop=True), history)


def _accumulate(values: pd.Series, codes: IntArray, statistic: str) -> pd.Series:
    """Return, for each row, `statistic` of its group's rows up to and including it. `codes` is sorted."""
    if statistic in CUMULATIVE_STATISTICS:
        return CUMULATIVE_STATISTICS[statistic](values, codes)
    if statistic not in EXPANDING_STATISTICS:
        suggestion = format_suggestion(str(statistic), [*EXPANDING_STATISTICS, *CUMULATIVE_STATISTICS])
        raise InputError(f"With a time column, Aggregates cannot compute the statistic {statistic!r}. {suggestion}")
    if statistic == "count":
        return values.notna().groupby(codes).cumsum()
    if not is_number(values):
        raise InputError(f"The statistic {statistic!r} needs numbers; the column {values.name!r} is {values.dtype}.")
    return values.astype(float).groupby(codes).expanding().agg(statistic).reset_index(drop=True)
