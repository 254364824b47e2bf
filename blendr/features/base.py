"""The interfaces of feature steps, and helpers that select and assign columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

import pandas as pd

from blendr.errors import InputError, format_suggestion
from blendr.features.fold_data import LabeledFoldData
from blendr.features.parameterized import Parameterized
from blendr.features.timeline import Timeline
from blendr.typing import AnyArray

ColumnNames: TypeAlias = str | Sequence[str] | None


class FittedStep(Protocol):
    """What a step has learned. It is picklable, and a row's output does not depend on the other rows of its batch."""

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return the step's output for the rows of `frame`, which has a default index."""


class GlobalStep(Parameterized):
    """A step that reads no labels, so it is fitted once, on the train and test rows together."""

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Learn the step's state.

        Parameters
        ----------
        frame : DataFrame
            The rows to learn from, with a default index.
        timeline : Timeline, optional
            The time of each row. With it, a row's output depends on earlier rows only.

        Returns
        -------
        FittedStep
        """
        raise NotImplementedError

    def __call__(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return the step's output for the rows that it is fitted on."""
        return self.fit(frame, timeline).transform(frame, timeline)


class FoldStep(Parameterized):
    """A step that may read labels, so it is fitted in each fold, on the training rows."""

    def fit_transform(self, data: LabeledFoldData) -> tuple[FittedStep, pd.DataFrame]:
        """Learn the step's state from the training rows, and compute its output for them.

        Parameters
        ----------
        data : LabeledFoldData
            The fold's training rows.

        Returns
        -------
        fitted_step : FittedStep
            Transforms other rows.
        output : DataFrame
            Cross-fitted where it depends on labels, so it can differ from `fitted_step.transform(data.frame)`.
        """
        raise NotImplementedError


Step: TypeAlias = GlobalStep | FoldStep


def resolve_columns(frame: pd.DataFrame, names: ColumnNames, default: Iterable[str] = ()) -> list[str]:
    """Return `names` as a list, or `default` if it is None. Raise InputError if `frame` lacks one of them."""
    if names is None:
        names = list(default)
    resolved_names = [names] if isinstance(names, str) else list(names)
    for name in resolved_names:
        if name not in frame.columns:
            raise InputError(f"The features have no column {name!r}. {format_suggestion(str(name), frame.columns)}")
    return resolved_names


def assign_columns(frame: pd.DataFrame, columns: Mapping[str, pd.Series | AnyArray]) -> pd.DataFrame:
    """Return `frame` with `columns` appended, in place of any columns of the same names."""
    remaining = frame.drop(columns=[name for name in columns if name in frame.columns])
    return pd.concat([remaining, pd.DataFrame(columns, index=frame.index, copy=False)], axis=1)
