"""Column types as plain values, so that new rows are parsed like the rows that a model was trained on."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from blendr.errors import InputError, format_truncated_list
from blendr.tables.columns import convert_to_series, parse_numeric_column
from blendr.tables.dates import parse_dates
from blendr.tables.table_file import TableFile
from blendr.tables.type_inference import find_case_aliases, normalize_text, parse_numbers, replace_aliases


class ColumnType(TypedDict):
    """The type of one column, serializable as JSON.

    Attributes
    ----------
    kind : {"number", "date", "text", "native"}
        Booleans are numbers. "native" is a type that only Parquet and Feather hold, such as a list or a duration.
    dtype : str
        The pandas dtype of the training column.
    decimal_mark : {".", ",", None}
        How to read `1,234` and `1.234`; None if the training files did not show it.
    day_first : bool or None
        How to read `01/02/2024`; None if the training files did not show it.
    aliases : dict of str to str
        The training spelling of each category that the test table spells in another letter case.
    """

    kind: Literal["number", "date", "text", "native"]
    dtype: str
    decimal_mark: str | None
    day_first: bool | None
    aliases: dict[str, str]


TableSchema = dict[str, ColumnType]


def infer_schema(frame: pd.DataFrame, files: Sequence[TableFile]) -> TableSchema:
    """Return the type of each column of `frame`, which was read from `files`."""
    return {name: _infer_column_type(frame[name], files, name) for name in frame.columns}


def _infer_column_type(values: pd.Series, files: Sequence[TableFile], name: str) -> ColumnType:
    column_type = ColumnType(kind="text", dtype=str(values.dtype), decimal_mark=None, day_first=None, aliases={})
    text_files = [file for file in files if file.read_column(name).type == pa.string()]
    if values.dtype.kind in "biuf":
        column_type["kind"] = "number"
        column_type["decimal_mark"] = _infer_decimal_mark(text_files[0], name) if text_files else None
    elif values.dtype.kind == "M":
        column_type["kind"] = "date"
        column_type["day_first"] = _infer_day_first(text_files, name)
    elif not text_files:
        column_type["kind"] = "native"
    else:
        column_type["aliases"] = find_case_aliases([normalize_text(file.read_text(name)) for file in files])
    return column_type


def _infer_decimal_mark(file: TableFile, name: str) -> str | None:
    text = file.read_text(name)
    numbers = file.parse_numbers(name) if pc.any(pc.match_substring_regex(text, "[.,]")).as_py() else None
    if numbers is None:
        return None
    # The decimal mark is a point if ignoring commas, and reading points as decimal marks, gives the same numbers.
    point_numbers = parse_numbers(pc.replace_substring(text, ",", ""), name, ".")
    return "." if point_numbers is not None and np.array_equal(point_numbers, numbers, equal_nan=True) else ","


def _infer_day_first(files: Sequence[TableFile], name: str) -> bool | None:
    for file in files:
        parts = pc.extract_regex(file.read_text(name).unique(), r"^\s*(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]")
        for field in ("first", "second"):
            if (pc.max(pc.struct_field(parts, field).cast(pa.int8())).as_py() or 0) > 12:
                return field == "first"
    return None


def read_with_schema(file: TableFile, schema: Mapping[str, ColumnType]) -> pd.DataFrame:
    """Read the columns of `schema` from `file`, without inferring their types again.

    Raises
    ------
    InputError
        If a column is absent, or holds a value that is not of its type.
    """
    if missing_names := [name for name in schema if name not in file]:
        raise InputError(
            f"{file.path} lacks the column {format_truncated_list(missing_names)}. Give every column used in training."
        )
    columns = {name: _read_column(file, name, column_type) for name, column_type in schema.items()}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(file)))


def _read_column(file: TableFile, name: str, column_type: ColumnType) -> pd.Series:
    if column_type["kind"] == "native":
        return convert_to_series(file.read_column(name))
    if column_type["kind"] == "text":
        return replace_aliases(normalize_text(file.read_text(name)), column_type["aliases"]).to_pandas()
    if column_type["kind"] == "date":
        source_description = f"Column {name!r} of {file.path}"
        dates = parse_dates(file.read_text(name), source_description, column_type["day_first"])
        if dates is None:
            raise InputError(f"{source_description} must hold dates, as in training. Write them as 2024-01-31.")
        return dates
    numbers = parse_numeric_column(file, name, column_type["decimal_mark"])
    if numbers is None:
        raise InputError(f"{file.describe_non_numeric(name)} It held numbers in training. Correct or empty that cell.")
    return _cast_if_lossless(convert_to_series(numbers), np.dtype(column_type["dtype"]))


def _cast_if_lossless(values: pd.Series, dtype: np.dtype) -> pd.Series:
    """Cast `values` to `dtype`, or to float64 if that would lose fractions or missing values."""
    with np.errstate(invalid="ignore"):
        cast_values = values.to_numpy().astype(dtype)
    is_lossless = dtype.kind == "f" or np.array_equal(cast_values, values)
    return pd.Series(cast_values) if is_lossless else values.astype(np.float64)
