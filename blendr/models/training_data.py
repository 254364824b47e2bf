"""The rows that a model learns from."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy import special

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.features.fold_data import FoldRows
from blendr.typing import FloatArray, IntArray

LossName: TypeAlias = Literal["binary", "multiclass", "squared", "absolute"]

PROBABILITY_EPSILON = 1e-4


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The training rows of one fit.

    Attributes
    ----------
    features : FoldRows
        The rows in every form, such as `features.scaled`, of shape (row_count, column_count).
    target : Target
        `target.y` has shape (row_count, output_count); `target.weights` has shape (row_count,).
    folds : Folds
        The rows' groups or times, which `split_validation` respects.
    prefers_median : bool
        Whether the metric is minimized by the median of a regression target, not by its mean.
    """

    features: FoldRows
    target: Target
    folds: Folds
    prefers_median: bool = False

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.target)

    @property
    def loss_name(self) -> LossName:
        """The loss that suits the task and the metric."""
        task = self.target.task
        if task.is_classification:
            return "multiclass" if task.kind == "multiclass" else "binary"
        return "absolute" if self.prefers_median else "squared"

    @property
    def output_count(self) -> int:
        """The number of columns of the predictions."""
        return int(self.target.y.shape[1])

    @property
    def target_mean(self) -> FloatArray:
        """The weighted mean of the target, of shape (output_count,)."""
        return self.target.mean(self.target.y)

    def select_rows(self, row_indices: IntArray) -> "TrainingData":
        """Return the rows at `row_indices`, which may repeat."""
        features, folds = self.features.select_rows(row_indices), self.folds.select_rows(row_indices)
        return replace(self, features=features, target=self.target[row_indices], folds=folds)

    def subsample(self, max_row_count: int | None, seed: int) -> "TrainingData":
        """Return up to `max_row_count` rows, drawn at random; all rows for None."""
        if max_row_count is None or len(self) <= max_row_count:
            return self
        return self.select_rows(np.sort(np.random.default_rng(seed).choice(len(self), max_row_count, replace=False)))

    def select_output(self, output_index: int) -> "TrainingData":
        """Return the data of one of several targets."""
        features, target = self.features.select_output(output_index), self.target.select_output(output_index)
        return replace(self, features=features, target=target)

    def split_validation(self, partition_count: int, seed: int) -> tuple["TrainingData", "TrainingData"]:
        """Return (training rows, validation rows), for early stopping or calibration.

        The validation rows are one of `partition_count` partitions: whole groups, or the latest times.
        """
        partition_ids = self.folds.partition_rows(partition_count, seed)
        if partition_ids.min() == partition_ids.max():  # a single group or time is split by row position
            partition_ids = np.arange(len(self)) * partition_count // len(self)
        validation_mask = partition_ids == partition_ids.max()
        other_label_mask = (self.target.y != self.target.y[validation_mask.argmin()]).any(axis=1)
        if not other_label_mask[~validation_mask].any() and validation_mask.sum() > 1:
            validation_mask[other_label_mask.argmax()] = False  # libraries refuse to learn from a single class
        train_mask = self.folds.exclude_gap(~validation_mask, validation_mask)
        if not train_mask.any() or (self.target.y[train_mask] == self.target.y[train_mask.argmax()]).all():
            train_mask = ~validation_mask  # the time gap leaves too little to learn from
        return self.select_rows(np.flatnonzero(train_mask)), self.select_rows(np.flatnonzero(validation_mask))


def convert_to_predictions(scores: FloatArray, loss_name: LossName) -> FloatArray:
    """Return the predictions for raw `scores` of shape (row_count, output_count), which for classes are logits."""
    if loss_name == "multiclass":
        return np.asarray(special.softmax(scores, axis=1))
    return special.expit(scores) if loss_name == "binary" else scores


def convert_to_scores(predictions: FloatArray, loss_name: LossName) -> FloatArray:
    """Return the inverse of `convert_to_predictions`, with probabilities clipped away from 0 and 1."""
    if loss_name in ("squared", "absolute"):
        return predictions
    probabilities = np.clip(predictions, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
    return np.log(probabilities) if loss_name == "multiclass" else special.logit(probabilities)
