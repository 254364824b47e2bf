"""Loading arrays, frames and dicts of predictions into one (member, output, row) array."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from blendr.arrays import threads
from blendr.arrays.jit import jit_kernel
from blendr.arrays.memory import check_memory
from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Task
from blendr.errors import InputError, format_truncated_list
from blendr.metrics.base import Metric
from blendr.metrics.columns import match_columns
from blendr.metrics.predictions import reshape_to_outputs, validate_predictions
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

MAX_FLOAT64_ELEMENTS = 2**24  # larger input is stored as float32, which halves memory and time
TILE_ROW_COUNT = 128

# An array of shape (row_count, member_count[, class_count]), a column per member, or one entry per member.
PredictionsLike: TypeAlias = "ArrayLike | pd.DataFrame | Mapping[Any, ArrayLike] | MemberLoader"
_MemberInput: TypeAlias = "ArrayLike | pd.Series | pd.DataFrame"


@dataclass
class MemberLoader:
    """Named members, each loaded only when it is copied, so that a store is never in memory twice.

    Attributes
    ----------
    names : list of str
        The members' names.
    load_member : callable
        Returns the predictions of a name, as an array, Series or DataFrame.
    has_names : bool
        False if the names are only positions.
    table : ndarray of shape (row_count, member_count, column_count), optional
        The input, if it was a single array.
    """

    names: list[str]
    load_member: Callable[[str], Any]
    has_names: bool = True
    table: AnyArray | None = None

    @classmethod
    def from_input(cls, predictions: PredictionsLike) -> "MemberLoader":
        """Create a loader for any supported layout of `predictions`."""
        if isinstance(predictions, MemberLoader):
            return predictions
        if scipy.sparse.issparse(predictions):
            raise InputError("The predictions must be dense; got a sparse matrix. Convert it with .toarray().")
        if isinstance(predictions, pd.DataFrame) and predictions.columns.nlevels == 2:
            predictions = {name: predictions[name] for name in predictions.columns.unique(0)}
        if isinstance(predictions, Mapping):
            loader = cls._from_keys(list(predictions), predictions.__getitem__)
        elif hasattr(predictions, "columns"):
            frame: pd.DataFrame = predictions  # or a Polars frame, which has the same interface
            loader = cls._from_keys(list(frame.columns), frame.__getitem__)
        elif isinstance(predictions, list | tuple) and predictions and hasattr(predictions[0], "shape"):
            loader = cls._from_keys(range(len(predictions)), predictions.__getitem__, has_names=False)
        else:
            loader = cls._from_array(np.asarray(predictions))
        if not loader.names:
            raise InputError("There are no members. Give the predictions of at least one.")
        return loader

    @classmethod
    def _from_keys(
        cls, keys: Sequence[object], load_item: Callable[[Any], ArrayLike], has_names: bool = True
    ) -> "MemberLoader":
        key_by_name = {str(key): key for key in keys}
        if len(key_by_name) < len(keys):
            raise InputError("Two members have the same name. Give each its own.")
        return cls(list(key_by_name), lambda name: load_item(key_by_name[name]), has_names)

    @classmethod
    def _from_array(cls, array: AnyArray) -> "MemberLoader":
        if array.ndim not in (1, 2, 3):
            raise InputError(f"The predictions have shape {array.shape}. Give rows x members [x classes].")
        table = np.expand_dims(array, tuple(range(array.ndim, 3)))
        names = [str(index) for index in range(table.shape[1])]
        return cls(names, lambda name: table[:, int(name)], has_names=False, table=table)

    @property
    def first_member(self) -> AnyArray | pd.Series | pd.DataFrame:
        """The predictions of the first member."""
        return self.load_member(self.names[0])

    def group_class_columns(self, task: Task) -> "MemberLoader":
        """Read a multiclass array of shape (row_count, member_count * class_count), as `StackingClassifier` passes it.

        The layout is accepted only where each member's columns sum to 1. Any other input is returned unchanged.
        """
        if self.table is None or task.kind != "multiclass" or self.table.dtype.kind != "f":
            return self
        row_count, column_count, depth = self.table.shape
        if depth != 1 or column_count % task.output_count:
            return self
        probabilities = self.table.reshape(row_count, column_count // task.output_count, task.output_count)
        is_normalized = np.allclose(probabilities.sum(axis=2), 1, atol=1e-3)
        return MemberLoader.from_input(probabilities) if is_normalized else self

    def reorder_members(self, names: list[str], has_names: bool, used_mask: BoolArray) -> "MemberLoader":
        """Return these members in the order of the fitted `names`. Those outside `used_mask` may be absent."""
        if not (self.has_names and has_names):
            if len(self.names) != len(names):
                raise InputError(
                    f"The blend has {len(names)} members, not {len(self.names)}. Reshape your data to rows x members, "
                    "with the members that it was fitted on."
                )
            return self
        required_names = [name for name, is_used in zip(names, used_mask, strict=True) if is_used] or self.names[:1]
        if missing_names := [name for name in required_names if name not in self.names]:
            raise InputError(
                f"The blend needs predictions from {format_truncated_list(missing_names)}. Add them under those names."
            )
        return MemberLoader(names, lambda name: self.load_member(name if name in required_names else required_names[0]))


def load_members(
    members: MemberLoader,
    task: Task,
    metric: Metric,
    row_count: int,
    row_indices: IntArray | None,
    index: pd.Index | None = None,
) -> PredictionView:
    """Validate the members' predictions, and copy them into one array.

    Parameters
    ----------
    members : MemberLoader
        The predictions.
    task, metric : Task, Metric
        Determine the required columns and range.
    row_count : int
        Number of rows that each member must have.
    row_indices : ndarray of shape (selected_row_count,) or None
        The rows to copy, in order. None copies all rows.
    index : pandas.Index, optional
        Series and frames are first aligned to it. Defaults to the first member's index.

    Returns
    -------
    PredictionView
    """
    if index is None:
        index = getattr(members.first_member, "index", None)

    def load_aligned(name: str) -> FloatArray:
        description = f"Member {name!r}"
        aligned = _align_rows(members.load_member(name), index, description)
        predictions = _align_class_columns(aligned, task, description)
        if predictions.ndim == 0 or len(predictions) != row_count:
            raise InputError(
                f"{description} has shape {predictions.shape}, but there are {row_count:,} rows. Give rows x members."
            )
        return reshape_to_outputs(predictions, task, description)

    def copy_member(member_index: int) -> None:
        predictions = first_member if member_index == 0 else load_aligned(members.names[member_index])
        if row_indices is not None:
            predictions = predictions.take(row_indices, axis=0)
        values[member_index] = predictions.T

    first_member = load_aligned(members.names[0])
    member_count = len(members.names)
    selected_row_count = row_count if row_indices is None else len(row_indices)
    dtype = select_dtype(first_member, member_count)
    shape = member_count, task.output_count, selected_row_count
    check_memory(math.prod(shape) * np.dtype(dtype).itemsize, f"The predictions of {member_count:,} members")
    values: FloatArray = np.empty(shape, dtype)
    table = None if task.quantile_levels else members.table  # quantiles must be sorted member by member
    expected_layout = first_member.dtype, task.output_count
    if table is not None and table.flags.c_contiguous and (table.dtype, table.shape[2]) == expected_layout:
        source_indices = np.arange(row_count) if row_indices is None else row_indices
        _copy_transposed(table.reshape(row_count, -1), source_indices, values.reshape(-1, selected_row_count))
    else:
        threads.map_parallel(copy_member, range(member_count), values.size)
    if task.kind == "multiclass":
        threads.map_parallel(_normalize_probabilities, values, values.size)

    view = PredictionView.from_array(values)
    for name, member_values, value_ranges in zip(members.names, values, view.value_ranges, strict=True):
        exceeds_unit_interval = value_ranges.min() < 0 or value_ranges.max() > 1
        if not np.isfinite(value_ranges).all() or (metric.requires_probabilities(task) and exceeds_unit_interval):
            validate_predictions(member_values.T, task, metric, f"Member {name!r}")
    return view


def _align_rows(predictions: _MemberInput, index: pd.Index | None, description: str) -> _MemberInput:
    """Reorder a Series or DataFrame whose index is a permutation of `index`. Return other input unchanged."""
    if not isinstance(predictions, pd.Series | pd.DataFrame) or not isinstance(index, pd.Index):
        return predictions
    if predictions.index.equals(index) or len(predictions) != len(index):
        return predictions
    if not (predictions.index.is_unique and index.is_unique):
        return predictions
    row_indices = predictions.index.get_indexer(index)
    if (row_indices < 0).any():
        return predictions
    if isinstance(predictions.index, pd.RangeIndex) and predictions.index.name is None:
        raise InputError(
            f"{description} has a default index, but y's index is shuffled, so the row alignment is ambiguous. "
            "Pass y.to_numpy() to match by position, or y.sort_index() to match by index."
        )
    return predictions.iloc[row_indices]


def _align_class_columns(predictions: ArrayLike, task: Task, description: str) -> AnyArray:
    """Return `predictions` as an array whose class columns follow `task.classes`."""
    values = np.asarray(predictions)
    if task.target_count != 1 or not task.classes:
        return values
    labels = [str(label) for label in task.classes[0]]
    columns = getattr(predictions, "columns", [])
    if len(columns) == len(labels) and not isinstance(columns, pd.RangeIndex):
        return values[:, _find_label_columns([str(name) for name in columns], labels, description)]
    if task.kind == "binary" and values.shape[1:] == (2,) and task.classes[0][0] > task.classes[0][1]:
        return values[:, ::-1]  # unnamed columns follow the sorted labels, as in scikit-learn
    return values


def _find_label_columns(columns: Sequence[str], labels: Sequence[str], description: str) -> list[int]:
    matched_columns = match_columns(columns, labels)
    if matched_columns is None:
        raise InputError(
            f"{description} has the columns {format_truncated_list(columns)}. "
            f"Name them {format_truncated_list(labels)}, or pass an array."
        )
    return [columns.index(name) for name in matched_columns]


def select_dtype(first_member: FloatArray, member_count: int) -> type:
    """Return float32 for float32 input, and for large input whose variation float32 can resolve; else float64."""
    if first_member.dtype == np.float32:
        return np.float32
    sample = first_member[:: max(1, len(first_member) // 1000)]
    sample = sample[np.isfinite(sample)]
    if not sample.size or first_member.size * member_count <= MAX_FLOAT64_ELEMENTS:
        return np.float64
    standard_deviation = sample.std()
    fits_float32 = standard_deviation > 1e-15 and np.abs(sample).max() < min(1e3 * standard_deviation, 1e15)
    return np.float32 if fits_float32 else np.float64


def _normalize_probabilities(probabilities: FloatArray) -> None:
    """Make each column of the (class, row) array sum to 1, in place."""
    sums = probabilities.sum(axis=0)
    if np.abs(sums - 1).max() > 1e-5 and probabilities.min() >= 0:
        np.divide(probabilities, sums, out=probabilities, where=sums > 0)


def _copy_transposed(table: FloatArray, row_indices: IntArray, out: FloatArray) -> None:
    """Write `table[row_indices].T` to `out`, in parallel."""
    threads.map_partitions(
        lambda partition: _transpose_tiles(table, row_indices, partition[0], partition[-1] + 1, out),
        len(row_indices),
        out.size,
    )


@jit_kernel
def _transpose_tiles(table: FloatArray, row_indices: IntArray, start: int, stop: int, out: FloatArray) -> None:
    """Transpose one tile of rows at a time, so that both arrays are accessed in whole cache lines."""
    tile = np.empty((TILE_ROW_COUNT, table.shape[1]), table.dtype)
    for tile_start in range(start, stop, TILE_ROW_COUNT):
        length = min(TILE_ROW_COUNT, stop - tile_start)
        for row in range(length):
            source_row, tile_row = table[row_indices[tile_start + row]], tile[row]
            for column in range(len(source_row)):
                tile_row[column] = source_row[column]
        for column in range(table.shape[1]):
            out_row = out[column, tile_start : tile_start + length]
            for row in range(length):
                out_row[row] = tile[row, column]
