"""Steps that keep some of the columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blendr.errors import InputError
from blendr.features.base import ColumnNames, FittedStep, FoldStep, GlobalStep, resolve_columns
from blendr.features.fold_data import LabeledFoldData
from blendr.features.timeline import Timeline


@dataclass(frozen=True, eq=False)
class ColumnSelection:
    """Keeps the columns `names`."""

    names: list[str]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return the selected columns of `frame`."""
        return frame[self.names]


@dataclass(repr=False, eq=False)
class Columns(GlobalStep):
    """Keeps or drops named columns.

    Parameters
    ----------
    keep : str or sequence of str, optional
        By default, all columns.
    drop : str or sequence of str, optional
    """

    keep: ColumnNames = None
    drop: ColumnNames = None

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Resolve the column names."""
        dropped_names = resolve_columns(frame, self.drop)
        kept_names = resolve_columns(frame, self.keep, frame.columns)
        return ColumnSelection([name for name in kept_names if name not in dropped_names])


@dataclass(repr=False, eq=False)
class RandomColumns(GlobalStep):
    """Keeps a random subset of the columns.

    Parameters
    ----------
    share : float
        The fraction of the columns to keep, above 0 and up to 1.
    seed : int
    """

    share: float = 0.5
    seed: int = 0

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Draw the columns."""
        shuffled_names = np.random.default_rng(self.seed).permutation(frame.columns.to_numpy()).tolist()
        return _select_top_columns(frame, shuffled_names, self.share)


@dataclass(repr=False, eq=False)
class BestColumns(FoldStep):
    """Keeps the columns that are most important in a small forest.

    Parameters
    ----------
    share : float
        The fraction of the columns to keep, above 0 and up to 1.
    """

    share: float = 0.5

    def fit_transform(self, data: LabeledFoldData) -> tuple[FittedStep, pd.DataFrame]:
        """Select the columns."""
        selection = _select_top_columns(data.frame, data.preprocessor.rank_columns(), self.share)
        return selection, selection.transform(data.frame)


def _select_top_columns(frame: pd.DataFrame, ranked_names: Sequence[str], share: float) -> ColumnSelection:
    if not 0 < share <= 1:
        raise InputError(f"Cannot keep a share of {share} of the columns. Give a share above 0 and up to 1.")
    kept_names = set(ranked_names[: max(1, round(share * len(ranked_names)))])
    return ColumnSelection([name for name in frame.columns if name in kept_names])
