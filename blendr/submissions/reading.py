"""Read the predictions in a submission file: the inverse of `build_submission_table`."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from blendr.competition.submission_layout import SubmissionLayout, SubmissionRows
from blendr.tables.ids import join_id_parts
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray, IntArray

MISSING_LABEL = -1


def read_outputs(layout: SubmissionLayout, rows: SubmissionRows, table: TableFile) -> list[pd.Series]:
    """Return each output's cells in the order of the predicted rows, indexed by their row in `table`.

    `table` must have exactly the keys of `rows`.
    """
    columns = {name: table.read_text(name).to_pandas().rename(name) for name in set(layout.prediction_columns)}
    key_indices = np.arange(len(table))
    if layout.key_columns:
        keys = join_id_parts([table.read_text(name) for name in layout.key_columns], exact=True)
        key_indices = pc.index_in(rows.get_keys(layout), keys).to_numpy()
    table_indices = np.empty((len(layout.prediction_columns), rows.row_indices.max() + 1), dtype=np.intp)
    table_indices[slice(None) if rows.output_indices is None else rows.output_indices, rows.row_indices] = key_indices
    return [columns[name].iloc[indices] for name, indices in zip(layout.prediction_columns, table_indices, strict=True)]


def read_decisions(layout: SubmissionLayout, rows: SubmissionRows, table: TableFile, output_count: int) -> AnyArray:
    """Read a submission that has passed `validate_submission`.

    Parameters
    ----------
    layout : SubmissionLayout
        The columns of a submission.
    rows : SubmissionRows
        The rows of a submission.
    table : TableFile
        The submission, in any row order.
    output_count : int
        The task's number of outputs, which is 1 for two classes even if the file has a column for each.

    Returns
    -------
    ndarray of shape (row_count, column_count)
        Values, probabilities or class indices. A cell with too few ranked labels is padded with `MISSING_LABEL`.
    """
    outputs = read_outputs(layout, rows, table)
    if layout.labels:
        label_columns = zip(outputs, layout.labels, strict=True)
        return np.hstack([_encode_labels(cells, labels, layout.max_label_count) for cells, labels in label_columns])
    values = np.column_stack([cells.to_numpy().astype(np.float64) for cells in outputs])
    return values[:, 1:] if (len(outputs), output_count) == (2, 1) else values


def _encode_labels(cells: pd.Series, labels: list[str], max_label_count: int) -> IntArray:
    """Return class indices of shape (row_count, max_label_count)."""
    index_by_label = {label: index for index, label in enumerate(labels)}
    cell_codes, distinct_cells = pd.factorize(cells)
    class_indices = np.full((len(distinct_cells), max_label_count), MISSING_LABEL)
    for cell_index, cell in enumerate(distinct_cells):
        words = [cell] if max_label_count == 1 else cell.split(" ")
        class_indices[cell_index, : len(words)] = [index_by_label[word] for word in words]
    return np.asarray(class_indices[cell_codes])
