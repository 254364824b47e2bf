"""Convert a user's file or array to decisions (what the metric scores), and decisions to CSV bytes."""

from pathlib import Path

import numpy as np
import pandas as pd

from blendr.arrays import convert_to_pandas
from blendr.competition.alignment import align_predictions
from blendr.competition.competition import Competition
from blendr.errors import InputError, StoreError, format_truncated_list
from blendr.metrics.encoding import normalize_label
from blendr.submissions.reading import read_decisions
from blendr.submissions.table import build_submission_table, format_csv
from blendr.submissions.validation import validate_submission
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray, IntArray

ARRAY_DESCRIPTION = "The array to submit"


def build_csv(competition: Competition, decisions: AnyArray, name: str) -> bytes:
    """Return the validated submission of `decisions`, of shape (test_row_count, column_count)."""
    layout, rows = competition.submission_layout, competition.submission_rows
    content = format_csv(build_submission_table(layout, rows, decisions))
    if problems := validate_submission(layout, rows, TableFile(Path(f"{name}.csv"), content)):
        raise StoreError(f"The submission of {name!r} was not written. {' '.join(problems)} Check its inputs.")
    return content


def read_valid_decisions(competition: Competition, table: TableFile) -> AnyArray:
    """Return the decisions in a submission file; raise InputError if it does not pass `blendr check`."""
    layout, rows = competition.submission_layout, competition.submission_rows
    if problems := validate_submission(layout, rows, table):
        raise InputError(f"{table.path} is not a valid submission. {' '.join(problems)} Correct it first.")
    return read_decisions(layout, rows, table, competition.target.task.output_count)


def convert_to_decisions(competition: Competition, predictions: object) -> AnyArray:
    """Return decisions from a DataFrame with a submission's columns, or from what `Blend.predict` returns."""
    layout = competition.submission_layout
    predictions = convert_to_pandas(predictions)
    if isinstance(predictions, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(predictions)
        missing_key_columns = set(layout.key_columns) - set(frame.columns)
        has_keys_in_index = set(frame.index.names) <= missing_key_columns
        frame = frame.reset_index(drop=not has_keys_in_index)
        if layout.key_columns and set(map(str, frame.columns)) == set(layout.columns):
            return read_valid_decisions(competition, TableFile(Path("DataFrame.csv"), format_csv(frame)))
        if layout.labels and not predictions.index.equals(pd.RangeIndex(len(predictions))):
            raise InputError(
                f"{ARRAY_DESCRIPTION} has an index of its own, so its row order is unknown. "
                f"Give a DataFrame with the columns {format_truncated_list(layout.columns)}."
            )
    if layout.labels:
        return _encode_labels(competition, np.asarray(predictions))
    return align_predictions(competition, predictions, True, ARRAY_DESCRIPTION).astype(np.float64)


def _encode_labels(competition: Competition, labels: AnyArray) -> IntArray:
    """Return the class indices of `labels`, of shape (test_row_count[, column_count])."""
    layout = competition.submission_layout
    columns = labels[:, None] if labels.ndim == 1 else labels
    test_row_count = int(competition.submission_rows.row_indices.max()) + 1
    expected_shape = test_row_count, len(layout.labels) * layout.max_label_count
    if columns.shape != expected_shape:
        raise InputError(f"{ARRAY_DESCRIPTION} must hold labels, in the shape {expected_shape}; got {labels.shape}.")
    class_indices = np.empty(expected_shape, dtype=np.intp)
    for column_index, column in enumerate(columns.T):
        classes = layout.labels[column_index // layout.max_label_count]
        index_by_label = {normalize_label(label): index for index, label in enumerate(classes)}
        index_by_label |= {label: index for index, label in enumerate(classes)}  # labels may differ only in case
        cells, cell_codes = np.unique(column.astype(str), return_inverse=True)
        indices = np.array([index_by_label.get(cell, index_by_label.get(normalize_label(cell), -1)) for cell in cells])
        if (indices < 0).any():
            raise InputError(
                f"{ARRAY_DESCRIPTION} must hold the labels {format_truncated_list(classes)}; "
                f"got {format_truncated_list(cells[indices < 0])}. Convert probabilities or class indices to labels."
            )
        class_indices[:, column_index] = indices[cell_codes]
    return class_indices
