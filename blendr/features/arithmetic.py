"""Steps that do arithmetic on numeric columns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from blendr.errors import InputError, format_suggestion
from blendr.features.base import ColumnNames, FittedStep, FoldStep, GlobalStep, assign_columns, resolve_columns
from blendr.features.fold_data import LabeledFoldData
from blendr.features.parsing import is_number
from blendr.features.ranks import RankLookup
from blendr.features.timeline import Timeline
from blendr.typing import FloatArray

MAGNITUDE_FUNCTIONS: dict[str, Callable[[FloatArray], FloatArray]] = {"log": np.log1p, "sqrt": np.sqrt}
TRANSFORM_NAMES = (*MAGNITUDE_FUNCTIONS, "rank")
OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


def resolve_numeric_columns(frame: pd.DataFrame, names: ColumnNames, default: Iterable[str]) -> list[str]:
    """Return `resolve_columns` without repeats. Raise InputError if one of the columns is not numeric."""
    resolved_names = resolve_columns(frame, names, default)
    for name in resolved_names:
        if not is_number(frame[name]):
            raise InputError(f"The column {name!r} does not hold numbers. Leave it out of this step.")
    return list(dict.fromkeys(resolved_names))


def read_floats(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, FloatArray]:
    """Return the columns `names` as float64, with NaN for missing values."""
    return {name: frame[name].to_numpy(float, na_value=np.nan) for name in names}


@dataclass(frozen=True, eq=False)
class FittedMagnitudeTransform:
    """Applies `MAGNITUDE_FUNCTIONS[how]` to the absolute values of the columns `names`, and keeps their signs."""

    how: str
    names: list[str]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the columns replaced."""
        function, columns = MAGNITUDE_FUNCTIONS[self.how], read_floats(frame, self.names)
        return assign_columns(frame, {name: np.sign(x) * function(np.abs(x)) for name, x in columns.items()})


@dataclass(frozen=True, eq=False)
class FittedRankTransform:
    """Replaces each column of `lookups` with its percentile ranks."""

    lookups: dict[str, RankLookup]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the columns replaced."""
        times, columns = None if timeline is None else timeline.times, read_floats(frame, self.lookups)
        return assign_columns(frame, {name: self.lookups[name].compute_ranks(x, times) for name, x in columns.items()})


@dataclass(repr=False, eq=False)
class Transform(GlobalStep):
    """Replaces numeric columns with a monotonic transform of them.

    Parameters
    ----------
    how : {"log", "sqrt", "rank"}
        The first two keep signs. With a time column, a rank is among earlier rows.
    columns : str or sequence of str, optional
        By default, all numeric columns.
    """

    how: str = "log"
    columns: ColumnNames = None

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Resolve the columns, and for ranks store their values."""
        if self.how not in TRANSFORM_NAMES:
            raise InputError(f"There is no transform {self.how!r}. {format_suggestion(self.how, TRANSFORM_NAMES)}")
        names = resolve_numeric_columns(frame, self.columns, [name for name in frame if is_number(frame[name])])
        if self.how != "rank":
            return FittedMagnitudeTransform(self.how, names)
        times = None if timeline is None else timeline.times
        return FittedRankTransform({name: RankLookup.fit(x, times) for name, x in read_floats(frame, names).items()})


@dataclass(frozen=True, eq=False)
class FittedPairs:
    """Adds the result of each of `operations` for every pair of the columns `names`."""

    names: list[str]
    operations: str

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the new columns."""
        columns = read_floats(frame, self.names)
        with np.errstate(all="ignore"):  # infinity counts as missing later
            results = {
                f"{left} {symbol} {right}": OPERATIONS[symbol](columns[left], columns[right])
                for left, right in combinations(self.names, 2)
                for symbol in self.operations
            }
        return assign_columns(frame, results)


@dataclass(repr=False, eq=False)
class Pairs(FoldStep):
    """Adds sums, differences, products or ratios of every pair of numeric columns.

    Parameters
    ----------
    columns : sequence of str, optional
        By default, the `best` most important numeric columns.
    operations : str
        Any of the characters `+-*/`.
    best : int
    """

    columns: ColumnNames = None
    operations: str = "-/"
    best: int = 5

    def fit_transform(self, data: LabeledFoldData) -> tuple[FittedStep, pd.DataFrame]:
        """Select the columns."""
        for symbol in set(self.operations) - set(OPERATIONS):
            raise InputError(f"There is no operation {symbol!r} for pairs. {format_suggestion(symbol, OPERATIONS)}")
        ranked_names = [] if self.columns else data.preprocessor.rank_columns()
        default_names = [name for name in ranked_names if is_number(data.frame[name])][: self.best]
        fitted = FittedPairs(resolve_numeric_columns(data.frame, self.columns, default_names), self.operations)
        return fitted, fitted.transform(data.frame)
