"""Reading the rows to predict, and the predictions of members that blendr did not train."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from blendr.arrays import convert_to_pandas
from blendr.errors import InputError
from blendr.pool.inputs import MemberLoader, load_members
from blendr.pool.validation import InputSchema
from blendr.tables.ids import has_ids, match_ids, read_ids
from blendr.tables.table_file import TableFile
from blendr.typing import FloatArray

RowsLike: TypeAlias = pd.DataFrame | str | Path
ExternalPredictions: TypeAlias = pd.DataFrame | ArrayLike | str | Path


def open_rows(rows: RowsLike, column_names: Collection[str] | None = None, label: str = "rows") -> TableFile:
    """Return a file or a DataFrame as a table. Of a DataFrame, only `column_names` (by default, all) are converted."""
    if isinstance(rows, str | Path):
        return TableFile(Path(rows))
    frame = convert_to_pandas(rows)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{label} must be a DataFrame or the path of a table; got {type(rows).__name__}.")
    columns = [(str(name).strip(), column) for name, column in frame.items()]
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns += [(str(name), frame.index.get_level_values(name)) for name in index_names]
    if column_names is not None:
        folded_names = {name.casefold() for name in column_names}
        columns = [(name, column) for name, column in columns if name.casefold() in folded_names] or columns[:1]
    arrays = [_convert_to_arrow(pd.Series(column)) for _, column in columns]
    return TableFile(Path(label), pa.table(arrays, names=[name for name, _ in columns]))


def _convert_to_arrow(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # cells of several types, which are parsed like a CSV file's
        return pa.array(column.astype(str).where(column.notna()), pa.string(), from_pandas=True)


def align_external_predictions(
    name: str,
    predictions: ExternalPredictions,
    table: TableFile,
    index: pd.Index | None,
    id_columns: Sequence[str],
    schema: InputSchema,
) -> FloatArray:
    """Validate one member's predictions for the rows of `table`, and return them in that order.

    Parameters
    ----------
    name : str
        The member's name.
    predictions : DataFrame, array-like of shape (row_count[, output_count]), or path
        Matched by id if they have the `id_columns`, else by `index` if theirs is a permutation of it, else by position.
    table : TableFile
    index : pandas.Index or None
        The index of the rows, if they were given as a DataFrame.
    id_columns : sequence of str
    schema : InputSchema

    Returns
    -------
    ndarray of shape (row_count, output_count)
    """
    if isinstance(predictions, pd.Series) and set(predictions.index.names) == set(id_columns):
        predictions = predictions.to_frame()
    if isinstance(predictions, str | Path) or hasattr(predictions, "columns"):
        source = open_rows(predictions, label=f"members[{name!r}]")  # type: ignore[arg-type, unused-ignore]
        if isinstance(predictions, str | Path) or has_ids(source, id_columns):
            predictions, index = _read_by_id(source, table, id_columns), None
    view = load_members(
        MemberLoader([name], lambda _: predictions), schema.task, schema.metric, len(table), None, index
    )
    return np.asarray(view.get_member(0))


def _read_by_id(source: TableFile, table: TableFile, id_columns: Sequence[str]) -> pd.DataFrame:
    """Return the prediction columns of `source`; in the row order of `table`, if `source` has ids."""
    id_names = {source.resolve_column_name(name) for name in id_columns}
    columns = {name: source.read_numbers(name) for name in source.columns if name not in id_names}
    for name, values in columns.items():
        if values is None:
            raise InputError(f"{source.describe_non_numeric(name)} Keep only the id and the prediction columns.")
    frame = pd.DataFrame(columns)
    if not has_ids(source, id_columns):
        return frame
    row_indices = match_ids(read_ids(table, id_columns), read_ids(source, id_columns), source.path)
    return frame.take(row_indices).reset_index(drop=True)
