"""Fitting and applying a sequence of steps."""

from collections.abc import Sequence

import pandas as pd

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.features.base import FittedStep, FoldStep, Step
from blendr.features.fold_data import LabeledFoldData
from blendr.features.timeline import Timeline


def fit_steps(
    steps: Sequence[Step], frame: pd.DataFrame, target: Target, folds: Folds, timeline: Timeline | None = None
) -> tuple[list[FittedStep], pd.DataFrame]:
    """Fit `steps` in order, inside one fold.

    Parameters
    ----------
    steps : sequence of GlobalStep or FoldStep
    frame : DataFrame
        The training rows, then the rows to predict. Only a `GlobalStep` is fitted on the latter too.
    target : Target
        The labels of the training rows.
    folds : Folds
        The groups or times of the training rows.
    timeline : Timeline, optional
        The time of each row of `frame`.

    Returns
    -------
    fitted_steps : list of FittedStep
    output : DataFrame
        The output of the last step for the rows of `frame`; cross-fitted for the training rows.
    """
    fitted_steps = []
    for step in steps:
        if isinstance(step, FoldStep):
            fitted_step, parts = _fit_fold_step(step, frame, target, folds)
            del frame  # the step's input is freed before its output is copied
            frame = pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
            del parts
        else:
            fitted_step = step.fit(frame, timeline)
            frame = fitted_step.transform(frame, timeline)
        fitted_steps.append(fitted_step)
    return fitted_steps, frame


def _fit_fold_step(
    step: FoldStep, frame: pd.DataFrame, target: Target, folds: Folds
) -> tuple[FittedStep, list[pd.DataFrame]]:
    """Return the fitted step, and its outputs for the training rows and for the other rows, if there are any."""
    data = LabeledFoldData(frame.iloc[: len(target)], target, folds)
    fitted_step, train_output = step.fit_transform(data)
    if len(frame) == len(target):
        return fitted_step, [train_output]
    other_output = fitted_step.transform(frame.iloc[len(target) :].reset_index(drop=True))
    data.preprocessor.release_training_rows()  # the fitted step may refer to the preprocessor
    return fitted_step, [train_output, other_output]


def apply_fitted_steps(
    fitted_steps: Sequence[FittedStep], frame: pd.DataFrame, timeline: Timeline | None = None
) -> pd.DataFrame:
    """Return the rows of `frame`, whose times are in `timeline`, after `fitted_steps`."""
    frame = frame.reset_index(drop=True)
    for fitted_step in fitted_steps:
        frame = fitted_step.transform(frame, timeline)
    return frame
