"""What the workspace's extra rows say about a row: their target means, counts, and a model's prediction."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.features.base import ColumnNames, FittedStep, GlobalStep, assign_columns, resolve_columns
from blendr.features.categories import CategoryEncoder
from blendr.features.parsing import is_number, name_columns
from blendr.features.timeline import Timeline
from blendr.features.training_labels import MAX_COMPONENT_COUNT, TrainingLabels
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    import lightgbm

MIN_DISTINCT_COUNT = 10  # a model learns the means of fewer values from the train rows
MAX_DISTINCT_FRACTION = 0.9
MAX_DEFAULT_COLUMN_COUNT = 40
MAX_MODEL_CATEGORY_COUNT = 100
MAX_MODEL_ROW_COUNT = 200_000
PARTITION_COUNT = 4
ROUND_COUNT = 100
MODEL_PARAMS = {
    "learning_rate": 0.12,
    "feature_fraction": 0.6,
    "lambda_l2": 2,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
    "num_threads": 1,  # this runs beside the workers, which use every core
}


@dataclass(repr=False, eq=False)
class ExtraStatistics(GlobalStep):
    """Adds the extra rows' mean target and count for each value, and the prediction of a LightGBM fitted on them.

    The rows are those of `blendr init --extra`. No label of the train table is read.

    Parameters
    ----------
    columns : str or sequence of str, optional
        The columns that get means and counts. By default, those with more than 10 distinct values that repeat.
    smoothing : float
        The row count at which a value's own mean and the overall mean have equal weight.
    predict : bool
        Add the LightGBM's prediction.
    """

    columns: ColumnNames = None
    smoothing: float = 10
    predict: bool = True

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Raise InputError: the trainer replaces this step with a `BoundExtraStatistics`, which has the rows."""
        raise InputError("ExtraStatistics needs a workspace's extra rows. Pass it to `ws.train` in `features`.")


@dataclass(repr=False, eq=False)
class BoundExtraStatistics(GlobalStep):
    """`step` with the features (`rows`) and the `target` of the extra rows.

    If `is_cross_fitted`, the extra rows are also trained on, so each is described by the other partitions only.
    """

    step: ExtraStatistics
    rows: pd.DataFrame
    target: Target
    is_cross_fitted: bool

    def fit(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> FittedStep:
        """Summarize the extra rows on the columns that `frame` has too."""
        rows = self.rows[[name for name in self.rows.columns if name in frame.columns]]
        encoders, codes = {}, {}
        for name in rows.columns:
            encoders[name], codes[name] = CategoryEncoder.fit_transform(rows[name])
        distinct_counts = {name: len(encoder.categories) for name, encoder in encoders.items()}
        max_count = MAX_DISTINCT_FRACTION * len(rows)
        repeating_names = [name for name, count in distinct_counts.items() if MIN_DISTINCT_COUNT < count < max_count]
        key_names = resolve_columns(rows, self.step.columns, repeating_names[:MAX_DEFAULT_COLUMN_COUNT])
        layout = _Layout(
            encoders,
            [name for name in rows.columns if is_number(rows[name])],
            [name for name in rows if not is_number(rows[name]) and distinct_counts[name] <= MAX_MODEL_CATEGORY_COUNT],
        )
        if rows.empty:
            return FittedExtraStatistics(layout, [_Summary({}, {}, [])], np.empty(0, np.uint64))
        row_keys = _hash_codes(codes, len(rows))
        masks = [np.ones(len(rows), dtype=bool)]
        if self.is_cross_fitted:
            masks += [row_keys % PARTITION_COUNT != index for index in range(PARTITION_COUNT)]
        matrix = layout.build_matrix(rows, codes)
        key_codes = {name: codes[name] for name in key_names}
        summaries = [self._summarize_rows(layout, key_codes, matrix, mask) for mask in masks]
        return FittedExtraStatistics(layout, summaries, np.unique(row_keys) if self.is_cross_fitted else row_keys[:0])

    def _summarize_rows(
        self, layout: "_Layout", key_codes: dict[str, IntArray], matrix: FloatArray, row_mask: BoolArray
    ) -> "_Summary":
        labels = TrainingLabels(self.target, Folds(np.zeros(len(self.target), dtype=np.int64)))
        components = labels.reduced_target
        means, counts = {}, {}
        for name, codes in key_codes.items():
            code_count = layout.encoders[name].code_count
            row_counts = np.bincount(codes[row_mask], minlength=code_count)
            sums = np.column_stack([np.bincount(codes[row_mask], y, code_count) for y in components[row_mask].T])
            means[name] = (sums / np.maximum(row_counts + self.step.smoothing, 1e-6)[:, None]).astype(np.float32)
            counts[name] = (row_counts / max(row_mask.mean(), 1e-6)).astype(np.float32)
        if not (self.step.predict and matrix.size):
            return _Summary(means, counts, [])
        has_logits = self.target.task.is_classification and self.target.y.shape[1] <= MAX_COMPONENT_COUNT
        sampled_indices = labels.sample_rows(MAX_MODEL_ROW_COUNT)
        row_indices = sampled_indices[row_mask[sampled_indices]] if row_mask.any() else sampled_indices
        outputs = (self.target.y if has_logits else components)[row_indices]
        objective = "cross_entropy" if has_logits else "l2"
        return _Summary(means, counts, [_fit_booster(layout, matrix[row_indices], y, objective) for y in outputs.T])


@dataclass(frozen=True, eq=False)
class _Layout:
    """An encoder for each column, and the columns that the LightGBM reads as numbers and as categories."""

    encoders: dict[str, CategoryEncoder]
    number_names: list[str]
    category_names: list[str]

    def build_matrix(self, frame: pd.DataFrame, codes: dict[str, IntArray]) -> FloatArray:
        columns = [frame[name].to_numpy(np.float32, na_value=np.nan) for name in self.number_names]
        columns += [codes[name].astype(np.float32) for name in self.category_names]
        return np.column_stack(columns) if columns else np.empty((len(frame), 0))


@dataclass(frozen=True, eq=False)
class _Summary:
    """By column, the target means and the row count of each code; and a booster for each output."""

    means: dict[str, FloatArray]
    counts: dict[str, FloatArray]
    boosters: list["lightgbm.Booster"]

    def describe_rows(self, codes: dict[str, IntArray], matrix: FloatArray) -> dict[str, FloatArray]:
        columns: dict[str, FloatArray] = {}
        for name, means in self.means.items():
            columns |= name_columns(f"extra target by {name}", means[codes[name]])
            columns[f"extra count of {name}"] = self.counts[name][codes[name]]
        for index, booster in enumerate(self.boosters):
            scores = booster.predict(matrix, raw_score=True, num_threads=1)
            columns[f"extra prediction {index}"] = np.asarray(scores, dtype=np.float32)
        return columns


@dataclass(frozen=True, eq=False)
class FittedExtraStatistics:
    """Describes a row by `summaries[0]`; one whose key is in `row_keys`, by the summary without its partition."""

    layout: _Layout
    summaries: list[_Summary]
    row_keys: AnyArray

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the statistics; an unseen value gets the overall mean and a count of 0."""
        codes = {name: encoder.transform(frame[name]) for name, encoder in self.layout.encoders.items()}
        matrix = self.layout.build_matrix(frame, codes)
        columns = self.summaries[0].describe_rows(codes, matrix)
        if len(self.row_keys):
            row_keys = _hash_codes(codes, len(frame))
            partition_ids = np.where(np.isin(row_keys, self.row_keys), row_keys % PARTITION_COUNT, PARTITION_COUNT)
            for partition_id, summary in enumerate(self.summaries[1:]):
                if len(row_indices := np.flatnonzero(partition_ids == partition_id)):
                    partition_codes = {name: column[row_indices] for name, column in codes.items()}
                    for name, values in summary.describe_rows(partition_codes, matrix[row_indices]).items():
                        columns[name][row_indices] = values
        return assign_columns(frame, columns)


def _hash_codes(codes: dict[str, IntArray], row_count: int) -> AnyArray:
    """Return a uint64 key of shape (row_count,), which is equal for rows with equal `codes`."""
    table = pd.DataFrame(codes, index=pd.RangeIndex(row_count), dtype=np.int64)
    return np.asarray(pd.util.hash_pandas_object(table, index=False))


def _fit_booster(layout: _Layout, matrix: FloatArray, y: FloatArray, objective: str) -> "lightgbm.Booster":
    import lightgbm

    category_indices = list(range(len(layout.number_names), matrix.shape[1]))
    dataset = lightgbm.Dataset(matrix, np.ascontiguousarray(y), categorical_feature=category_indices)
    leaf_count = int(np.clip(len(y) // 300, 4, 31))
    return lightgbm.train(MODEL_PARAMS | {"objective": objective, "num_leaves": leaf_count}, dataset, ROUND_COUNT)
