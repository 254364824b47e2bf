"""Validate a submission file. The checks are strict, because a competition's scorer is."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from blendr.competition.submission_layout import SubmissionLayout, SubmissionRows
from blendr.errors import format_truncated_list
from blendr.submissions.reading import read_outputs
from blendr.tables.formats import JSON_LINES_PATTERN
from blendr.tables.ids import join_id_parts
from blendr.tables.table_file import TableFile
from blendr.typing import BoolArray

ROW_SUM_TOLERANCE = 0.01
MAX_LISTED_ROW_COUNT = 5


def validate_submission(layout: SubmissionLayout, rows: SubmissionRows, table: TableFile) -> list[str]:
    """Return a sentence for each way in which `table` is not a valid submission for `rows`.

    Rows are numbered from 1, after the header.
    """
    messages = list(_check_format(layout, table))
    if not all(name in table for name in layout.columns):
        return messages
    key_messages = list(_check_keys(layout, rows, table))
    if key_messages and rows.output_indices is not None:
        return messages + key_messages  # in long format, a row's output is known only from its key
    if rows.output_indices is None:
        outputs = [table.read_text(name).to_pandas().rename(name) for name in layout.prediction_columns]
    else:
        outputs = read_outputs(layout, rows, table)
    check_values = _check_labels if layout.labels else _check_numbers
    return [*messages, *key_messages, *check_values(layout, outputs)]


def _format_rows(cells: pd.Series, mask: BoolArray) -> str:
    """List the selected `cells`, which are indexed by their row in the file."""
    selected = cells[mask].sort_index()
    first_cells = selected.head(MAX_LISTED_ROW_COUNT).fillna("")
    listing = ", ".join(f"{index + 1} ({format_truncated_list([cell])})" for index, cell in first_cells.items())
    if len(selected) == 1:
        return f"row {listing}"
    return f"{len(selected):,} rows: {listing}{', ...' if len(selected) > MAX_LISTED_ROW_COUNT else ''}"


def _check_format(layout: SubmissionLayout, table: TableFile) -> Iterator[str]:
    if re.search(rf"(\.xlsx|{JSON_LINES_PATTERN})$", table.path.name, re.I):
        yield "It is not a CSV file."
    header = table.first_row or table.columns
    if missing_columns := [name for name in layout.columns if name not in header]:
        yield f"It lacks the column {format_truncated_list(missing_columns)}."
    if extra_columns := [name for name in header if name not in layout.columns]:
        yield f"It has the column {format_truncated_list(extra_columns)}, which the sample does not."
    if table.dialect is not None:
        if len(header) > 1 and table.separator not in (",", layout.separator):
            yield f"Its cells are separated by {table.separator!r}, not by commas."
        if table.dialect.first_row_offset:
            yield "It has lines above the header."
        if table.dialect.first_row != header:
            yield "It has spaces around its column names."


def _check_keys(layout: SubmissionLayout, rows: SubmissionRows, table: TableFile) -> Iterator[str]:
    if not layout.key_columns:
        if len(table) != len(rows.row_indices):
            yield f"It has {len(table):,} rows, but the sample has {len(rows.row_indices):,}."
        return
    expected_keys = rows.get_keys(layout)
    keys = join_id_parts([table.read_text(name) for name in layout.key_columns], exact=True)
    if keys.equals(expected_keys):
        return
    cells = keys.to_pandas()
    is_unknown = ~pc.is_in(keys, expected_keys).to_numpy(zero_copy_only=False)
    if is_unknown.any():
        yield f"It has an id that the sample does not, or spells otherwise, in {_format_rows(cells, is_unknown)}."
    if (is_repeated := cells.duplicated().to_numpy() & ~is_unknown).any():
        yield f"It repeats an id in {_format_rows(cells, is_repeated)}."
    if missing_keys := expected_keys.filter(pc.invert(pc.is_in(expected_keys, keys))).to_pylist():
        yield f"It lacks {len(missing_keys):,} of the sample's ids: {format_truncated_list(missing_keys)}."


def _check_labels(layout: SubmissionLayout, outputs: list[pd.Series]) -> Iterator[str]:
    allowed_count = "one" if layout.max_label_count == 1 else f"up to {layout.max_label_count}"
    for cells, labels in zip(outputs, layout.labels, strict=True):
        label_pattern = "|".join(map(re.escape, labels))
        cell_pattern = re.compile(f"({label_pattern})( ({label_pattern})){{0,{layout.max_label_count - 1}}}")
        valid_cells = [cell for cell in cells.dropna().unique() if cell_pattern.fullmatch(cell)]
        if (is_invalid := ~cells.isin(valid_cells).to_numpy()).any():
            yield (
                f"Column {cells.name!r} needs {allowed_count} of the labels {format_truncated_list(labels)}, "
                f"but has other values in {_format_rows(cells, is_invalid)}."
            )


def _check_numbers(layout: SubmissionLayout, outputs: list[pd.Series]) -> Iterator[str]:
    row_sums = np.zeros(len(outputs[0]))
    for cells in outputs:
        values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        is_finite = np.isfinite(values)
        if not is_finite.all():
            yield f"Column {cells.name!r} has no finite number in {_format_rows(cells, ~is_finite)}."
        if layout.minimum is not None and (is_below := is_finite & (values < layout.minimum)).any():
            yield f"Column {cells.name!r} is below {layout.minimum:g} in {_format_rows(cells, is_below)}."
        if layout.maximum is not None and (is_above := is_finite & (values > layout.maximum)).any():
            yield f"Column {cells.name!r} is above {layout.maximum:g} in {_format_rows(cells, is_above)}."
        row_sums += values
    rounded_sums = pd.Series(row_sums, index=outputs[0].index).round(4)
    if layout.row_sum == "one" and (is_invalid := np.abs(row_sums - 1) > ROW_SUM_TOLERANCE).any():
        yield f"The classes do not sum to 1 in {_format_rows(rounded_sums, is_invalid)}."
    if layout.row_sum == "positive" and (is_invalid := row_sums == 0).any():
        yield f"The classes sum to 0 in {_format_rows(rounded_sums, is_invalid)}."
