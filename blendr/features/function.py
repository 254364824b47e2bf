"""The step that wraps a user's feature function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from blendr.errors import InputError, format_truncated_list
from blendr.features.alignment import check_row_order, convert_output, find_changed_columns, restore_row_order
from blendr.features.base import FittedStep, GlobalStep
from blendr.features.parameterized import format_value
from blendr.features.timeline import Timeline
from blendr.typing import BoolArray

PREFIX_QUANTILES = (0.3, 0.6)  # of the rows' times
SINGLE_ROW_PROBE_COUNT = 3


@dataclass(repr=False, eq=False)
class Function(GlobalStep):
    """Applies a function to the features of all rows.

    Parameters
    ----------
    function : callable
        Takes a DataFrame and returns a table with a row for each of its rows.
    look_ahead : bool
        With a time column, allow a row's features to depend on later rows.
    """

    function: Callable[[pd.DataFrame], object]
    look_ahead: bool = False

    @property
    def description(self) -> str:
        """The subject of this step's error messages."""
        return f"The feature function {format_value(self.function)}"

    def __call__(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return the function's output in the row order of `frame`, having checked that it reads no later rows."""
        output, is_order_verified = self.apply(frame)
        if not is_order_verified:
            check_row_order(self.try_apply, frame, output, self.description)
        if timeline is not None and not self.look_ahead:
            self._check_causality(frame, output, timeline)
        return output

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Run the function. If a row's output depends on other rows, store the rows of `frame` and their output."""
        output = self(frame, timeline)
        return RowWiseFunction(self) if self._is_row_wise(frame, output) else TableFunction(self, frame, output)

    def _is_row_wise(self, frame: pd.DataFrame, output: pd.DataFrame) -> bool:
        """Return whether a shuffled half of the rows, and single rows, get the same output as in the full table."""
        row_order = np.random.default_rng(0).permutation(len(frame))
        for row_indices in (*row_order[-SINGLE_ROW_PROBE_COUNT:, None], row_order[: len(frame) // 2]):
            subset_output = self.try_apply(frame.take(row_indices).reset_index(drop=True))
            if subset_output is None or not subset_output.columns.equals(output.columns):
                return False
            if find_changed_columns(output.take(row_indices), subset_output):
                return False
        return True

    def apply(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
        """Return the function's output in the row order of `frame`, and whether that order is certain."""
        argument = frame.copy()
        input_index = argument.index
        raw_output = self.function(argument)
        output = convert_output(raw_output, len(frame), self.description)
        if isinstance(raw_output, pd.DataFrame | pd.Series) and raw_output.index.is_(input_index):
            return _normalize_dtypes(output.reset_index(drop=True)), True
        output, is_order_verified = restore_row_order(output, frame, self.description)
        return _normalize_dtypes(output), is_order_verified

    def try_apply(self, frame: pd.DataFrame) -> pd.DataFrame | None:
        """Return the output for a test input, or None if the function accepts only the full table."""
        try:
            return self.apply(frame)[0]
        except Exception:  # it succeeded on the real input, so any failure is caused by the test input
            return None

    def _check_causality(self, frame: pd.DataFrame, output: pd.DataFrame, timeline: Timeline) -> None:
        """Raise InputError if removing the later rows changes the features of the earlier ones."""
        finite_times = timeline.times[np.isfinite(timeline.times)]
        for cutoff in np.unique(np.quantile(finite_times, PREFIX_QUANTILES, method="lower")):
            changed_names = self._find_future_columns(frame, output, timeline.times <= cutoff)
            if changed_names:
                raise InputError(
                    f"{self.description} looks into the future: {format_truncated_list(changed_names)} of earlier "
                    "rows changed when later rows were removed, which inflates the score. "
                    "Use earlier rows only (sort by time, then "
                    "shift, cumcount or expanding), Counts or Aggregates, or a transformer to scale and encode. If "
                    "later rows are known at prediction time, pass blendr.features.Function(function, look_ahead=True)."
                )

    def _find_future_columns(self, frame: pd.DataFrame, output: pd.DataFrame, prefix_mask: BoolArray) -> list[str]:
        """Return the output columns that change when only the rows of `prefix_mask` are given."""
        prefix, expected = frame[prefix_mask], output[prefix_mask]
        prefix_output = None if prefix_mask.all() else self.try_apply(prefix.reset_index(drop=True))
        changed_names = [] if prefix_output is None else find_changed_columns(expected, prefix_output)
        if not changed_names:
            return []
        # A column can also change because it is read from the index, or because it is random.
        indexed_output = self.try_apply(prefix)
        if indexed_output is not None:
            changed_names = find_changed_columns(expected.filter(changed_names), indexed_output)
        random_names = find_changed_columns(output, self.apply(frame)[0])
        return [name for name in changed_names if name not in random_names]


@dataclass(frozen=True, eq=False)
class RowWiseFunction:
    """A function whose output for a row depends on that row alone."""

    step: Function

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return the function's output for the rows of `frame`."""
        return self.step.apply(frame)[0]


@dataclass(frozen=True, eq=False)
class TableFunction:
    """A function that reads other rows, with the `original_rows` that it was fitted on and their `original_output`.

    Unlike other fitted steps, it lets the new rows of one batch affect each other.
    """

    step: Function
    original_rows: pd.DataFrame
    original_output: pd.DataFrame

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return the stored output for original rows, and run the function on the original rows plus the new ones."""
        if frame.equals(self.original_rows):
            return self.original_output
        original_count = len(self.original_rows)
        rows = pd.concat([self.original_rows, frame[self.original_rows.columns]], ignore_index=True)
        row_ids = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
        original_index_by_id = np.full(len(rows), -1)
        original_index_by_id[row_ids[:original_count]] = np.arange(original_count)
        output_indices = original_index_by_id[row_ids[original_count:]]
        new_mask = output_indices < 0
        output_indices[new_mask] = original_count + np.arange(new_mask.sum())
        output = self.original_output
        if new_mask.any():
            output = self._apply_with_new_rows(rows[np.append(np.ones(original_count, dtype=bool), new_mask)])
        return output.take(output_indices).reset_index(drop=True)

    def _apply_with_new_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        output = self.step.apply(rows.reset_index(drop=True))[0]
        if changed_names := find_changed_columns(self.original_output, output.iloc[: len(self.original_rows)]):
            raise InputError(
                f"{self.step.description} cannot describe new rows: they change {format_truncated_list(changed_names)} "
                "of the rows that the model was trained on. "
                "Compute such columns with Counts, Aggregates or a transformer."
            )
        return output[self.original_output.columns]


def _normalize_dtypes(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy in which each column has one hashable type; Arrow infers the type of an object column."""
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            frame[name] = column.cat.rename_categories(str)
        elif isinstance(column.dtype, pd.SparseDtype):
            frame[name] = column.sparse.to_dense()
        elif column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
            frame[name] = column.astype(str).where(column.notna())
    return pa.Table.from_pandas(frame).to_pandas()
