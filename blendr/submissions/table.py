"""Fill a submission's rows with predictions, and encode them as the content of its file."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

from blendr.competition.submission_layout import SubmissionLayout, SubmissionRows
from blendr.errors import StoreError
from blendr.typing import AnyArray


def build_submission_table(layout: SubmissionLayout, rows: SubmissionRows, decisions: AnyArray) -> pd.DataFrame:
    """Build the table of a submission.

    Parameters
    ----------
    layout : SubmissionLayout
    rows : SubmissionRows
    decisions : ndarray of shape (row_count, column_count)
        What the metric scores, in the order of the predicted rows. Labels are class indices.

    Returns
    -------
    DataFrame with the columns `layout.columns`
    """
    if len(decisions) != rows.row_indices.max() + 1 or not np.isfinite(decisions).all():
        raise StoreError("The stored test predictions do not cover the test rows. Make the member again.")
    outputs = _format_outputs(layout, decisions)
    columns = {name: cells.to_numpy(zero_copy_only=False) for name, cells in rows.cells.items()}
    if rows.output_indices is None:
        for name, output in zip(layout.prediction_columns, outputs, strict=True):
            columns[name] = output[rows.row_indices]
    else:
        columns[layout.prediction_columns[0]] = np.stack(outputs)[rows.output_indices, rows.row_indices]
    return pd.DataFrame({name: columns[name] for name in layout.columns})


def format_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as CSV in UTF-8, with the same line endings on every platform."""
    return str(table.to_csv(index=False, lineterminator="\n")).encode()


def compress_for_path(content: bytes, path: Path) -> bytes:
    """Compress `content` if `path` ends in .gz. The result has no timestamp, so equal content gives equal bytes."""
    return gzip.compress(content, compresslevel=6, mtime=0) if path.suffix.lower() == ".gz" else content


def _format_outputs(layout: SubmissionLayout, decisions: AnyArray) -> list[AnyArray]:
    """Return the cells of each output, each of shape (row_count,)."""
    if not layout.labels:
        has_both_classes = len(layout.prediction_columns) > decisions.shape[1]
        return [1 - decisions[:, 0], decisions[:, 0]] if has_both_classes else list(decisions.T)
    labels_by_output = [np.array(labels, dtype=object) for labels in layout.labels]
    class_indices = decisions.astype(np.intp)
    if class_indices.shape[1] > len(labels_by_output):  # several ranked labels share a cell
        return [np.array([" ".join(labels) for labels in labels_by_output[0][class_indices]], dtype=object)]
    return [labels[indices] for labels, indices in zip(labels_by_output, class_indices.T, strict=True)]
