"""Align a user's in-memory predictions with the competition's rows and classes."""

import numpy as np
import pandas as pd
import pyarrow as pa

from blendr.arrays import convert_to_pandas
from blendr.competition.competition import Competition
from blendr.competition.submission_columns import match_output_columns
from blendr.errors import InputError, format_truncated_list
from blendr.metrics.columns import match_columns
from blendr.metrics.predictions import reshape_to_outputs, validate_predictions
from blendr.tables.ids import join_id_parts, match_ids
from blendr.typing import AnyArray, FloatArray


def align_predictions(competition: Competition, predictions: object, test: bool, source_description: str) -> FloatArray:
    """Validate predictions, and put their rows and columns in the competition's order.

    Parameters
    ----------
    competition : Competition
    predictions : array-like, Series or DataFrame
        Matched by id if it has ids, and otherwise by position, which needs the exact row count.
    test : bool
        Whether the predictions are for the test rows, rather than out-of-fold.
    source_description : str
        The origin of `predictions`, for error messages.

    Returns
    -------
    ndarray of shape (row_count, output_count)
        NaN in train rows that belong to no validation fold.
    """
    ids = competition.test_ids if test else competition.ids
    if ids is None:
        raise InputError(f"{source_description}: this competition has no test rows. Leave the test predictions out.")
    required_mask = np.ones(len(ids), dtype=bool) if test else competition.folds.oof_mask
    values, row_ids = _split_values_and_ids(competition, predictions, ids, source_description)
    if row_ids is not None:
        values = values[match_ids(ids, row_ids, source_description, required_mask)]
    elif values.ndim and len(values) == required_mask.sum() < len(ids):
        values = values[np.cumsum(required_mask) - 1]
    if not values.ndim or len(values) != len(ids):
        raise InputError(
            f"{source_description} has shape {values.shape}, but there are {len(ids):,} rows. Give one row for each."
        )
    task = competition.target.task
    if values.ndim == 1 or values.shape[1] == 1:
        competition.require_positive(f"{source_description}, being one column,")
    values = np.array(reshape_to_outputs(values, task, source_description))
    validate_predictions(values[required_mask], task, competition.metric, source_description)
    values[~required_mask] = np.nan
    return values


def _split_values_and_ids(
    competition: Competition, predictions: object, ids: pa.Array, source_description: str
) -> tuple[AnyArray, pa.Array | None]:
    predictions = convert_to_pandas(predictions)
    if not isinstance(predictions, pd.DataFrame | pd.Series):
        return np.asarray(predictions), None
    frame, id_columns = pd.DataFrame(predictions), competition.settings.id_columns
    if id_columns and set(id_columns) <= set(frame.columns):
        frame = frame.set_index(id_columns)
    has_id_index = set(frame.index.names) == set(id_columns)
    levels = id_columns if has_id_index else range(frame.index.nlevels)
    row_ids: pa.Array | None = join_id_parts([frame.index.get_level_values(level) for level in levels])
    if not has_id_index:
        row_numbers = pd.RangeIndex(len(frame))
        is_complete_integer_index = frame.index.dtype.kind in "iu" and len(frame) == len(ids)
        if frame.index.equals(row_numbers):
            row_ids = None
        elif is_complete_integer_index and frame.index.sort_values().equals(row_numbers):
            frame, row_ids = frame.sort_index(), None  # row numbers, as after joining folds
    return _order_columns(competition, frame, source_description).to_numpy(), row_ids


def _order_columns(competition: Competition, frame: pd.DataFrame, source_description: str) -> pd.DataFrame:
    """Return the columns that are named after classes or targets, in the competition's order."""
    task = competition.target.task
    if frame.shape[1] == 1 or isinstance(frame.columns, pd.RangeIndex):
        return frame
    labels = list(task.classes[0]) if task.target_count == 1 and task.classes else competition.settings.targets
    frame = frame.rename(columns=str)
    matched = match_columns(list(frame.columns), labels) if len(labels) > 1 else None
    if task.output_names:
        labels, matched = list(task.output_names), match_output_columns(list(frame.columns), task)
    if matched is None:
        raise InputError(
            f"{source_description} has the columns {format_truncated_list(frame.columns)}. "
            f"Keep only the id and the predictions, named after {format_truncated_list(labels)}."
        )
    return frame[matched]
