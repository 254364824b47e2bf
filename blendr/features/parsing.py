"""Numeric, date and duration columns as floats."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from blendr.tables.dates import convert_to_timestamps
from blendr.typing import FloatArray

NumericKind: TypeAlias = Literal["number", "date", "duration"]

DATE_PARTS = ("year", "month", "day", "day_of_week", "day_of_year", "hour")
NUMERIC_OBJECT_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def is_number(column: pd.Series) -> bool:
    """Return whether the dtype of `column` is boolean, integer or float."""
    return column.dtype.kind in "biuf"


def infer_numeric_kind(column: pd.Series) -> NumericKind | None:
    """Return how `column` converts to numbers, or None for categories and text."""
    object_type = pd.api.types.infer_dtype(column) if column.dtype == object else None
    if is_number(column) or object_type in NUMERIC_OBJECT_TYPES:
        return "number"
    if column.dtype.kind == "M" or object_type in ("date", "datetime"):
        return "date"
    return "duration" if column.dtype.kind == "m" else None


def convert_to_numbers(column: pd.Series, kind: NumericKind) -> dict[str, FloatArray]:
    """Return the values of `column` by name; for dates, the days and the calendar parts. Infinity becomes NaN."""
    name = str(column.name)
    if kind == "date":
        dates = column if column.dtype.kind == "M" else convert_to_timestamps(column)
        days = (dates.dt.tz_localize(None) - pd.Timestamp(2020, 1, 1)) / pd.Timedelta(days=1)
        parts = {name: days} | {f"{name} {part}": getattr(dates.dt, part) for part in DATE_PARTS}
        return {part_name: part.to_numpy(float, na_value=np.nan) for part_name, part in parts.items()}
    if kind == "duration":
        column = pd.to_timedelta(column).dt.total_seconds()
    values = column.to_numpy(np.float32 if column.dtype == np.float32 else float, na_value=np.nan)  # floats are views
    if column.dtype.kind in "biu":
        return {name: values}
    overflow_mask = np.abs(values) >= np.finfo(np.float32).max
    return {name: np.where(overflow_mask, np.nan, values) if overflow_mask.any() else values}


def name_columns(prefix: str, matrix: FloatArray) -> dict[str, FloatArray]:
    """Return the columns of `matrix`, of shape (row_count, column_count), named `prefix 0`, `prefix 1`, ..."""
    return {f"{prefix} {index}": column for index, column in enumerate(matrix.T)}
