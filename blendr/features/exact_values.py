"""Steps that expose what a number's magnitude hides: its exact value, its decimal digits and its roundings."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from blendr.features.arithmetic import read_floats, resolve_numeric_columns
from blendr.features.base import ColumnNames, FittedStep, GlobalStep, assign_columns
from blendr.features.parsing import is_number
from blendr.features.timeline import Timeline
from blendr.typing import FloatArray

PartKind: TypeAlias = Literal["digit", "rounding"]

MAX_DEFAULT_COLUMN_COUNT = 30
MIN_MEAN_REPEAT_COUNT = 4  # rows per distinct value, for a number to be a category by default
MIN_DISTINCT_COUNT = 30  # for digits and roundings by default; a model separates fewer values by itself
MAX_DECIMAL_COUNT = 6
MAX_DIGIT_COUNT = 4
SAMPLE_ROW_COUNT = 20_000
GRID_FRACTION = 0.95  # of a column's values have its decimal count; the others may be imputed
FLOAT32_TOLERANCE = 2e-7


@dataclass(frozen=True, eq=False)
class FittedNumbersAsCategories:
    """Repeats the columns `names` as categories."""

    names: list[str]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the categorical columns."""
        columns = read_floats(frame, self.names)
        categories = {f"{name} as category": pd.Series(x, frame.index, dtype="category") for name, x in columns.items()}
        return assign_columns(frame, categories)


@dataclass(repr=False, eq=False)
class NumbersAsCategories(GlobalStep):
    """Adds a categorical copy of numeric columns, so that a model can learn an effect for each exact value.

    Parameters
    ----------
    columns : str or sequence of str, optional
        By default, up to 30 columns with at least `min_values` distinct values, which occur in 4 rows on average.
    min_values : int
    """

    columns: ColumnNames = None
    min_values: int = 3

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Select the columns."""
        known_rows = _select_known_rows(frame, timeline)
        max_values = len(known_rows) // MIN_MEAN_REPEAT_COUNT
        default_names = _select_numbers(known_rows, self.min_values, max_values) if self.columns is None else []
        return FittedNumbersAsCategories(resolve_numeric_columns(frame, self.columns, default_names))


class DecimalPart(NamedTuple):
    """The digit of `column` at `10**exponent`, or its value rounded to that. Values are multiples of `10**unit`."""

    kind: PartKind
    column: str
    exponent: int
    unit: int

    @property
    def name(self) -> str:
        """The name of the output column."""
        return f"{self.column} {'digit at' if self.kind == 'digit' else 'rounded to'} {10.0**self.exponent:g}"

    def compute_values(self, values: FloatArray) -> FloatArray:
        """Return the part of each of `values`."""
        with np.errstate(invalid="ignore", over="ignore"):  # infinity counts as missing later
            multiples = np.rint(values * 10.0**-self.unit)  # whole numbers, so that 0.29 is not read as 0.2899...
            quotients = multiples / 10.0 ** (self.exponent - self.unit)
            if self.kind == "digit":
                return np.asarray(np.floor(np.abs(quotients)) % 10, dtype=np.float32)
            return np.asarray(np.floor(quotients + 0.5) * 10.0**self.exponent)


@dataclass(frozen=True, eq=False)
class FittedDecimalParts:
    """Adds a column for each of `parts`."""

    parts: list[DecimalPart]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the parts."""
        columns = read_floats(frame, {part.column for part in self.parts})
        return assign_columns(frame, {part.name: part.compute_values(columns[part.column]) for part in self.parts})


@dataclass(repr=False, eq=False)
class Digits(GlobalStep):
    """Adds the last decimal digits of numbers: up to four, and never the leading one.

    Parameters
    ----------
    columns : str or sequence of str, optional
        By default, up to 30 columns with at least 30 distinct values and at most six decimals.
    """

    columns: ColumnNames = None

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Find the digits of each column."""
        return FittedDecimalParts(find_decimal_parts("digit", _select_known_rows(frame, timeline), self.columns))


@dataclass(repr=False, eq=False)
class Roundings(GlobalStep):
    """Adds numbers rounded to two and to three significant digits of their range, as keys for later steps.

    Parameters
    ----------
    columns : str or sequence of str, optional
        By default, up to 30 columns with at least 30 distinct values.
    """

    columns: ColumnNames = None

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Find the roundings of each column."""
        return FittedDecimalParts(find_decimal_parts("rounding", _select_known_rows(frame, timeline), self.columns))


def find_decimal_parts(kind: PartKind, frame: pd.DataFrame, names: ColumnNames = None) -> list[DecimalPart]:
    """Return the digits or the roundings, coarsest first, of the columns `names`; see `Digits` and `Roundings`."""
    sample = frame.iloc[:: len(frame) // SAMPLE_ROW_COUNT + 1]
    default_names = _select_numbers(sample, MIN_DISTINCT_COUNT, len(sample)) if names is None else []
    parts = []
    for name, column in read_floats(sample, resolve_numeric_columns(frame, names, default_names)).items():
        values = column[np.isfinite(column)]
        if not len(values) or values.min() == values.max():
            continue
        extent = np.ptp(np.quantile(values, [0.01, 0.99])) or np.ptp(values)
        leading_exponent = int(np.floor(np.log10(extent)))
        unit = _find_unit_exponent(values)
        if unit is None:
            if kind == "digit" and names is None:
                continue
            unit = leading_exponent - MAX_DECIMAL_COUNT
        if kind == "digit":
            exponents = range(unit, min(unit + MAX_DIGIT_COUNT, leading_exponent))
        else:
            exponents = range(max(unit + 1, leading_exponent - 2), leading_exponent)
        candidates = [DecimalPart(kind, name, exponent, unit) for exponent in reversed(exponents)]
        parts += [part for part in candidates if np.ptp(part.compute_values(values))]
    return parts


def _find_unit_exponent(values: FloatArray) -> int | None:
    """Return the exponent of the last decimal of `values`, or None if they have too many decimals."""
    distinct_values = np.unique(values)
    for decimal_count in range(MAX_DECIMAL_COUNT + 1):
        multiples = distinct_values * 10.0**decimal_count
        tolerances = np.minimum(FLOAT32_TOLERANCE * np.abs(multiples), 0.1)
        if np.mean(np.abs(multiples - np.rint(multiples)) <= tolerances) >= GRID_FRACTION:
            return -decimal_count
    return None


def _select_known_rows(frame: pd.DataFrame, timeline: Timeline | None) -> pd.DataFrame:
    return frame if timeline is None else frame[timeline.warmup_mask]


def _select_numbers(frame: pd.DataFrame, min_distinct_count: int, max_distinct_count: int) -> list[str]:
    """Return the numeric columns within the limits; of too many, those with the most distinct values."""
    counts = {name: frame[name].nunique() for name in frame.columns if is_number(frame[name])}
    names = [name for name, count in counts.items() if min_distinct_count <= count <= max_distinct_count]
    kept_names = sorted(names, key=lambda name: -counts[name])[:MAX_DEFAULT_COLUMN_COUNT]
    return [name for name in names if name in kept_names]
