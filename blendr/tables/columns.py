"""Read a column of one or more tables as a Series of one inferred type."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from blendr.errors import InputError
from blendr.tables.dates import AmbiguousDateError, parse_dates
from blendr.tables.table_file import TableFile
from blendr.tables.type_inference import (
    PROBE_ROW_COUNT,
    coerce_mostly_numeric,
    coerce_numbers,
    find_case_aliases,
    is_numeric_type,
    normalize_text,
    parse_booleans,
    replace_aliases,
)

MIN_NUMERIC_FRACTION = 0.95  # of the first rows, for a text feature to be reported as a likely mistake


def read_concatenated_column(files: Sequence[TableFile], name: str, *, is_feature: bool = False) -> pd.Series:
    """Concatenate a column of several files: as numbers, booleans or dates if all of it parses so, else as text.

    A model tolerates missing values, so if `is_feature`, a rare non-numeric cell among numbers is NaN,
    and dates that are valid both day first and month first stay text, with a warning.
    """
    source_description = f"Column {name!r} of {files[0].path}"
    columns = [file.read_column(name) for file in files]
    if len({column.type for column in columns}) == 1 and columns[0].type != pa.string():
        return convert_to_series(_concatenate_columns(columns))
    numbers = [parse_numeric_column(file, name) for file in files]
    if all(part is not None for part in numbers):
        return pd.Series(np.concatenate([convert_to_series(part).to_numpy() for part in numbers]))
    texts = [file.read_text(name) for file in files]
    try:
        dates = _parse_concatenated_dates(texts, numbers, source_description)
    except AmbiguousDateError as error:
        if not is_feature:
            raise
        warnings.warn(f"{error} Until then, the column is read as text.", stacklevel=2)
        dates = None
    if dates is not None:
        return dates
    return (
        _read_text_feature(files, name, texts)
        if is_feature
        else normalize_text(_concatenate_columns(texts)).to_pandas()
    )


def parse_numeric_column(file: TableFile, name: str, decimal_mark: str | None = None) -> pa.ChunkedArray | None:
    """Return column `name` as numbers or booleans, or None if it holds anything else."""
    column = file.read_column(name)
    if is_numeric_type(column.type):
        return column
    numbers = file.parse_numbers(name, decimal_mark)
    return parse_booleans(file.read_text(name)) if numbers is None else numbers


def _read_text_feature(files: Sequence[TableFile], name: str, texts: list[pa.ChunkedArray]) -> pd.Series:
    texts = [normalize_text(text) for text in texts]
    aliases = find_case_aliases(texts) if len(texts) > 1 else {}
    values = coerce_mostly_numeric(replace_aliases(_concatenate_columns(texts), aliases).to_pandas())
    if values.dtype.kind == "f":
        return values
    numeric_fraction = coerce_numbers(values[:PROBE_ROW_COUNT].dropna()).notna().mean()
    if numeric_fraction >= MIN_NUMERIC_FRACTION:
        file = next(file for file in files if file.read_numbers(name) is None)
        warnings.warn(f"{file.describe_non_numeric(name)} The whole column is read as text.", stacklevel=2)
    return values


def _parse_concatenated_dates(
    texts: list[pa.ChunkedArray], numbers: list[pa.ChunkedArray | None], source_description: str
) -> pd.Series | None:
    """Parse the files together, which may determine the order of day and month, or else each in its own format."""
    dates = parse_dates(_concatenate_columns(texts), source_description)
    if dates is not None or len(texts) == 1:
        return dates
    dates_by_file = [parse_dates(text, source_description) for text in texts]
    if all(part is not None for part in dates_by_file):
        return pd.concat(dates_by_file, ignore_index=True)
    pairs = zip(dates_by_file, numbers, strict=True)
    if all((file_dates is None) != (file_numbers is None) for file_dates, file_numbers in pairs):
        raise InputError(
            f"{source_description} holds dates in one file and numbers in another. Write them all as 2024-01-31."
        )
    return None


def _concatenate_columns(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], columns[0].type)


def convert_to_series(column: pa.ChunkedArray) -> pd.Series:
    """Convert to a NumPy-backed dtype; decimals, and booleans with nulls, become floats."""
    if pa.types.is_decimal(column.type) or (column.type == pa.bool_() and column.null_count):
        column = column.cast(pa.float64())
    elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"), safe=False)
    return column.to_pandas().rename(None)
