"""Validating the arguments of a fit, building their pool, and reading new rows in the same format."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blendr.arrays import convert_to_pandas
from blendr.arrays.prediction_view import PredictionView
from blendr.data.folds import Folds
from blendr.data.metric_groups import warn_about_divided_groups
from blendr.data.splitting import make_folds
from blendr.data.target import Target, Task
from blendr.errors import InputError, format_truncated_list
from blendr.metrics import get_metric
from blendr.metrics.base import Metric
from blendr.metrics.context import attach_columns, resolve_metric
from blendr.metrics.encoding import encode_target
from blendr.pool.inputs import MemberLoader, PredictionsLike, load_members
from blendr.pool.pool import Pool, RowLayout
from blendr.typing import AnyArray, BoolArray, FloatArray


class MetricOptions(Protocol):
    """The options of a blender that select the metric and the positive class."""

    metric: Any
    greater_is_better: bool | None
    positive: Hashable | None


@dataclass
class InputSchema:
    """What a fitted blender needs to read new rows and format its output."""

    metric: Metric
    task: Task
    names: list[str]
    has_names: bool
    feature_levels: dict[Hashable, pd.Index | None] | None = None  # each feature's categories; None if numeric

    def load_predictions(
        self, test: PredictionsLike, used_mask: BoolArray, features: pd.DataFrame | None
    ) -> PredictionView:
        """Load `test` in the fitted order of members. Members outside `used_mask` may be absent."""
        members = MemberLoader.from_input(test).group_class_columns(self.task)
        members = members.reorder_members(self.names, self.has_names, used_mask)
        view = load_members(members, self.task, self.metric, len(members.first_member), None)
        if (features is None) != (self.feature_levels is None):
            raise InputError("Pass features to both the fit and predict, or to neither.")
        return view if features is None else replace(view, features=self.encode_features(features, view.row_count))

    def encode_features(self, features: pd.DataFrame, row_count: int) -> FloatArray:
        """Return a (row_count, feature_count) matrix. Categories become their frequency rank in the first call."""
        frame = pd.DataFrame(convert_to_pandas(features))
        if self.feature_levels is None:
            self.feature_levels = {
                name: None if column.dtype.kind in "biufM" else column.value_counts().index
                for name, column in frame.items()
            }
        if len(frame) != row_count or not set(self.feature_levels) <= set(frame.columns):
            raise InputError(
                f"The features need {row_count:,} rows and the columns {format_truncated_list(self.feature_levels)}; "
                f"got {len(frame):,} rows and {format_truncated_list(frame.columns)}."
            )
        matrix = np.empty((row_count, len(self.feature_levels)), np.float32)
        for column_index, (name, categories) in enumerate(self.feature_levels.items()):
            column = frame[name]
            if column.dtype.kind == "M":
                column = (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds()
            if categories is None:
                matrix[:, column_index] = pd.to_numeric(column, errors="coerce").astype(float)
            else:
                matrix[:, column_index] = categories.get_indexer(column)
        return matrix

    def format_output(self, decisions: AnyArray) -> AnyArray:
        """Decode class codes to the original labels, and flatten a single column to shape (row_count,)."""
        is_labels = self.metric.response_type == "labels"
        output = self.task.decode_labels(decisions) if is_labels else np.ascontiguousarray(decisions)
        return output[:, 0] if output.shape[1] == 1 else output


def build_pool(
    options: MetricOptions,
    oof: PredictionsLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    fold_options: dict[str, Any] | None,
    features: pd.DataFrame | None,
    columns: pd.DataFrame | None = None,
    metric_group: ArrayLike | str | None = None,
) -> tuple[InputSchema, Pool]:
    """Validate the arguments of `Blender.fit`, and build their pool.

    `fold_options` holds the keyword arguments of `make_folds`, or is None if no validation rows are needed.
    """
    metric = resolve_metric(get_metric(options.metric, options.greater_is_better), y, columns, metric_group)
    members = MemberLoader.from_input(oof)
    if not hasattr(y, "shape") and y is not None:
        y = np.asarray(y)
    has_one_target = getattr(y, "shape", ())[1:2] <= (1,)
    has_class_columns = np.shape(members.first_member)[1:2] > (1,) and has_one_target
    target = encode_target(y, metric, sample_weight, options.positive, has_class_columns)
    target = attach_columns(target, metric, columns, metric_group)
    task = target.task
    members = members.group_class_columns(task)
    is_class_order_irrelevant = has_class_columns and metric.is_class_symmetric and metric.response_type == "labels"
    if not task.is_positive_class_known and not is_class_order_irrelevant:
        raise InputError(
            f"Which of {format_truncated_list(task.classes[0])} is the positive class? Say so with positive=."
        )
    folds = None if fold_options is None else _make_folds_of_weighted_rows(target, fold_options)
    if folds is not None:
        warn_about_divided_groups(target, folds)
    return build_pool_from_target(members, target, metric, folds, getattr(y, "index", None), features)


def _make_folds_of_weighted_rows(target: Target, fold_options: dict[str, Any]) -> Folds:
    """Split the rows of positive weight only, so that rows of weight 0 do not move others between folds."""
    weighted_indices = np.flatnonzero(target.weights)
    if len(weighted_indices) == len(target) or not isinstance(fold_options["folds"], int | None):
        return make_folds(target, **fold_options)
    weighted_options: dict[str, Any] = {
        name: np.asarray(value)[weighted_indices] if np.ndim(value) else value for name, value in fold_options.items()
    }
    weighted_folds = make_folds(target[weighted_indices], **weighted_options)
    row_indices = np.full(len(target), -1)  # -1 selects the appended row, which is in no fold
    row_indices[weighted_indices] = np.arange(len(weighted_indices))
    return weighted_folds.append_training_rows(1).select_rows(row_indices)


def build_pool_from_target(
    members: MemberLoader,
    target: Target,
    metric: Metric,
    folds: Folds | None,
    index: pd.Index | None = None,
    features: pd.DataFrame | None = None,
) -> tuple[InputSchema, Pool]:
    """Build the pool of an encoded target, without rows of weight 0 and rows that have no OOF prediction."""
    row_mask = target.weights > 0
    if folds is not None:
        row_mask &= folds.oof_mask
    row_indices = np.flatnonzero(row_mask)
    if len(row_indices) < 2:
        raise InputError("Fewer than two rows have a prediction and a weight. Check the folds and row weights.")
    if folds is None:
        layout = RowLayout.from_single_block(row_indices, len(target))
    else:
        layout = RowLayout.from_folds(folds, row_indices)
    schema = InputSchema(metric, target.task, members.names, members.has_names)
    feature_matrix = None if features is None else schema.encode_features(features, len(target))
    return schema, Pool.from_members(members, metric.balance_weights(target), metric, layout, index, feature_matrix)
