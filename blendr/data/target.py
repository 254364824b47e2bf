"""The ground truth that predictions are scored against, in one layout for every task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from blendr.data.survival import EVENT_COLUMN, TIME_COLUMN, compute_risk_scores
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

TaskKind = Literal["regression", "ordinal", "binary", "multiclass"]
METRIC_GROUP_COLUMN = "<metric group>"  # the entry of `Target.columns` that holds the group codes


@dataclass(frozen=True, eq=False)
class Task:
    """What is predicted.

    Attributes
    ----------
    kind : {"regression", "ordinal", "binary", "multiclass"}
    target_count : int
        Number of target columns. Each quantile level counts as one, and a survival time with its event as one.
    classes : tuple of ndarray of shape (class_count,)
        Each target's original labels, in the order of their codes. Of two, the second is positive.
    is_positive_class_known : bool
        False if the labels do not show which class is positive, and the user named none.
    quantile_levels : tuple of float
        Ascending. If there are any, each output predicts that quantile of one repeated target column.
    output_names : tuple of str
        The names of outputs that are not named after a target column or a class.
    """

    kind: TaskKind
    target_count: int = 1
    classes: tuple[AnyArray, ...] = ()
    is_positive_class_known: bool = True
    quantile_levels: tuple[float, ...] = ()
    output_names: tuple[str, ...] = ()

    @property
    def is_classification(self) -> bool:
        """Whether members predict probabilities. Ordinal members predict a value on the ratings' scale."""
        return self.kind in ("binary", "multiclass")

    @property
    def is_multilabel(self) -> bool:
        """Whether there are several binary targets."""
        return self.kind == "binary" and self.target_count > 1

    @property
    def output_count(self) -> int:
        """The number of prediction columns: one per class of a multiclass target, otherwise one per target."""
        return len(self.classes[0]) if self.kind == "multiclass" else self.target_count

    @cached_property
    def levels(self) -> tuple[FloatArray, ...]:
        """Each ordinal target's ratings, as ascending numbers."""
        return tuple(labels.astype(np.float64) for labels in self.classes)

    def decode_labels(self, codes: AnyArray) -> AnyArray:
        """Decode class codes of shape (row_count, target_count) or (row_count, top_k) into labels."""
        indices = codes.astype(np.intp)
        if self.target_count == 1:
            return self.classes[0][indices]
        return np.column_stack([labels[indices[:, column]] for column, labels in enumerate(self.classes)])


@dataclass(frozen=True, eq=False)
class Target:
    """Encoded ground truth with its row weights and other columns.

    Derive a new target only through the methods of an existing one, so that no field is dropped.

    Attributes
    ----------
    task : Task
    y : ndarray of shape (row_count, output_count)
        Values, 0 or 1 for each binary target, or one-hot classes.
    sample_weight : ndarray of shape (row_count,) or None
        None if all rows have equal weight.
    columns : mapping of str to ndarray of shape (row_count,)
        Other columns that a metric reads, such as a group or a period.
    label_mask : ndarray of shape (row_count, output_count) or None
        False where a label is missing; None if none is. `y` holds a finite placeholder for each.
    """

    task: Task
    y: FloatArray
    sample_weight: FloatArray | None = None
    columns: Mapping[str, AnyArray] = field(default_factory=dict)
    label_mask: BoolArray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: IntArray | BoolArray | slice) -> "Target":
        return self.take_rows(lambda values: values[rows])

    def take_rows(self, take: Callable[[AnyArray], AnyArray]) -> "Target":
        """Return the rows that `take` selects from each per-row array."""
        sample_weight = None if self.sample_weight is None else take(self.sample_weight)
        columns = {name: take(values) for name, values in self.columns.items()}
        label_mask = None if self.label_mask is None else take(self.label_mask)
        return replace(self, y=take(self.y), sample_weight=sample_weight, columns=columns, label_mask=label_mask)

    def select_output(self, index: int) -> "Target":
        """Return one of several targets, as a task of its own."""
        output = slice(index, index + 1)
        task = Task(self.task.kind, 1, self.task.classes[output], quantile_levels=self.task.quantile_levels[output])
        label_mask = None if self.label_mask is None else self.label_mask[:, [index]]
        return replace(self, task=task, y=self.y[:, [index]], label_mask=label_mask)

    @cached_property
    def labelled_outputs(self) -> list[tuple[IntArray, "Target"]]:
        """For each of several targets, the indices of its labelled rows and its complete target on those rows."""
        label_mask = np.ones(self.y.shape, dtype=bool) if self.label_mask is None else self.label_mask
        outputs: list[tuple[IntArray, Target]] = []
        for index, row_indices in enumerate(map(np.flatnonzero, label_mask.T)):
            outputs.append((row_indices, replace(self.select_output(index), label_mask=None)[row_indices]))
        return outputs

    def with_label_mask(self, label_mask: BoolArray) -> "Target":
        """Return the same rows, in which the labels outside `label_mask` are missing."""
        return replace(self, label_mask=label_mask).recompute_derived_values()

    def recompute_derived_values(self) -> "Target":
        """Recompute from these rows alone the values that depend on other rows: risk scores and placeholders."""
        if TIME_COLUMN in self.columns:
            scores = compute_risk_scores(self.columns[TIME_COLUMN], self.columns[EVENT_COLUMN], self.weights)
            return self.with_values(scores)
        if self.label_mask is None:
            return self
        default = 0.5 if self.task.is_classification else 0.0
        means = [output.y.mean() if len(output) else default for _, output in self.labelled_outputs]
        return self.with_values(np.where(self.label_mask, self.y, means))

    def with_values(self, y: FloatArray, task: Task | None = None) -> "Target":
        """Return the same rows with other values `y`, optionally of another `task`."""
        return replace(self, y=y, task=task or self.task)

    def with_weights(self, sample_weight: FloatArray | None) -> "Target":
        """Return the same rows with other weights."""
        return replace(self, sample_weight=sample_weight)

    def scale_weights(self, factors: FloatArray) -> "Target":
        """Multiply the row weights by `factors`, of shape (row_count,), and rescale them to a mean of 1."""
        if np.ptp(factors) <= 1e-12 * factors.max():  # unweighted rows are faster to score
            return self
        weights = self.weights * factors
        return self.with_weights(weights / weights.mean())

    def with_columns(self, columns: Mapping[str, AnyArray]) -> "Target":
        """Return the same rows with `columns` added, each of shape (row_count,)."""
        return replace(self, columns={**self.columns, **columns})

    def append_rows(
        self, y: FloatArray, sample_weight: FloatArray | None = None, columns: Mapping[str, AnyArray] | None = None
    ) -> "Target":
        """Return this target followed by new rows.

        Parameters
        ----------
        y : ndarray of shape (new_row_count, output_count)
            NaN where a label is missing.
        sample_weight : ndarray of shape (new_row_count,), optional
            By default, the mean weight of the existing rows.
        columns : mapping of str to ndarray of shape (new_row_count,), optional
            The new rows have missing values in any of this target's columns that is absent here,
            and form one new metric group.

        Returns
        -------
        Target
        """
        if sample_weight is None and self.sample_weight is not None:
            sample_weight = np.full(len(y), self.sample_weight.mean())
        all_weights = None if sample_weight is None else np.append(self.weights, sample_weight)
        all_columns = {}
        for name, values in self.columns.items():
            if columns is not None and name in columns:
                all_columns[name] = np.append(values, columns[name])
            elif name == METRIC_GROUP_COLUMN:
                all_columns[name] = np.append(values, np.full(len(y), values.max() + 1))
            else:
                all_columns[name] = pd.Series(values).reindex(range(len(self) + len(y))).to_numpy()
        labels = np.vstack([self.labels, y])
        appended = replace(self, y=labels, sample_weight=all_weights, columns=all_columns, label_mask=None)
        return appended.with_label_mask(~np.isnan(labels)) if np.isnan(labels).any() else appended

    @property
    def labels(self) -> FloatArray:
        """`y`, with NaN where a label is missing."""
        return self.y if self.label_mask is None else np.where(self.label_mask, self.y, np.nan)

    @property
    def metric_group_ids(self) -> IntArray | None:
        """The code of the group in which each row is scored; None unless the metric is averaged over groups."""
        return self.columns.get(METRIC_GROUP_COLUMN)

    @cached_property
    def cache(self) -> dict[object, Any]:
        """What metrics have precomputed for these rows. A derived target starts with an empty cache."""
        return {}

    @cached_property
    def codes(self) -> IntArray:
        """Class codes, of shape (row_count, target_count)."""
        if self.task.kind == "multiclass":
            class_codes = np.arange(self.y.shape[1], dtype=np.float64)
            return (self.y @ class_codes).astype(np.int32)[:, None]
        if self.task.kind == "ordinal":
            column_pairs = zip(self.task.levels, self.y.T, strict=True)
            return np.column_stack([np.searchsorted(levels, ratings) for levels, ratings in column_pairs])
        return self.y.astype(np.int32)

    @cached_property
    def weights(self) -> FloatArray:
        """Row weights, of shape (row_count,); ones if none were given."""
        return np.ones(len(self)) if self.sample_weight is None else self.sample_weight

    @cached_property
    def cell_weights(self) -> FloatArray:
        """Weights that broadcast to `y`: 0 where a label is missing, and with a sum of `weight_sum` in each column."""
        if self.label_mask is None:
            return self.weights[:, None]
        weights = self.weights[:, None] * self.label_mask
        column_sums = weights.sum(axis=0)
        return weights * (self.weight_sum / np.where(column_sums > 0, column_sums, 1))

    @cached_property
    def weight_sum(self) -> float:
        """The sum of the row weights."""
        return float(len(self) if self.sample_weight is None else self.sample_weight.sum())

    def mean(self, values: AnyArray) -> FloatArray:
        """Return the weighted mean over rows of `values`, of shape (row_count,) or (row_count, column_count)."""
        return self.weights @ values / self.weight_sum

    def average_labelled(self, values: FloatArray) -> FloatArray:
        """Return each output's weighted mean over its labelled rows, of `values` with the shape of `y`."""
        if self.label_mask is None:
            return self.mean(values)
        return np.asarray((self.cell_weights * values).sum(axis=0) / self.weight_sum)

    def compute_variance(self, values: FloatArray) -> FloatArray:
        """Return the weighted variance over rows of `values`, of shape (row_count,) or (row_count, column_count)."""
        return self.average_labelled((values - self.average_labelled(values)) ** 2)

    @cached_property
    def kernel_arrays(self) -> tuple[FloatArray, FloatArray]:
        """Inputs for the scan kernels: `y` with shape (output_count, row_count), and weights with a mean of 1."""
        normalized_weights = np.multiply(self.weights, len(self) / self.weight_sum, dtype=np.float64)
        return np.ascontiguousarray(self.y.T, dtype=np.float64), normalized_weights
