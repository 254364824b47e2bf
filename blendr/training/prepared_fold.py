"""A fold's rows after its feature steps, which models with the same features share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blendr.errors import InputError
from blendr.features.base import FittedStep, Step
from blendr.features.chain import fit_steps
from blendr.features.fold_data import LabeledFoldData
from blendr.training.dataset import Dataset
from blendr.training.target_transform import TargetTransform, apply_transform
from blendr.typing import IntArray


@dataclass(frozen=True, eq=False)
class PreparedFold:
    """The fitted `steps`, and their output in `data`: the training rows, then the rows to predict.

    `row_indices` holds the index in the dataset of each row of `data`.
    """

    steps: list[FittedStep]
    data: LabeledFoldData
    row_indices: IntArray

    @property
    def nbytes(self) -> int:
        """The estimated size in memory."""
        return self.data.nbytes


def prepare_fold(
    dataset: Dataset,
    steps: Sequence[Step],
    target_transform: tuple[TargetTransform, TargetTransform] | None,
    train_indices: IntArray,
    predict_indices: IntArray,
) -> PreparedFold:
    """Fit `steps` on the rows at `train_indices` with a positive weight, and apply them to `predict_indices` too."""
    train_indices = train_indices[dataset.target.weights[train_indices] > 0]
    if not len(train_indices):
        raise InputError("Every training row of a fold has the weight 0. Give some of them a weight.")
    target, folds = dataset.target[train_indices], dataset.folds.select_rows(train_indices)
    target = target.recompute_derived_values()
    row_indices = np.append(train_indices, predict_indices)
    timeline = dataset.timeline and dataset.timeline.select_rows(row_indices)
    np.random.seed(0)  # for a user's code that takes no seed
    if target_transform:
        target = target.with_values(apply_transform(target_transform[0], target.y, _take_rows(dataset, train_indices)))
    step_target = target.select_output(0) if target.task.quantile_levels else target  # its columns are equal
    # No variable here refers to the input rows, so they are freed after the first step.
    fitted_steps, frame = fit_steps(steps, _take_rows(dataset, row_indices), step_target, folds, timeline)
    if dataset.inputs:
        frame = dataset.inputs.append_to_fold(LabeledFoldData(frame, target, folds), row_indices)
    return PreparedFold(fitted_steps, LabeledFoldData(frame, target, folds), row_indices)


def _take_rows(dataset: Dataset, row_indices: IntArray) -> pd.DataFrame:
    return dataset.frame.take(row_indices).reset_index(drop=True)
