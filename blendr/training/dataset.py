"""The rows that a worker holds: the train rows, then any extra rows, then the test rows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blendr.arrays import convert_to_pandas
from blendr.competition.competition import Competition
from blendr.data.extension import extend_by_key, extend_by_time
from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.errors import InputError, format_truncated_list
from blendr.features.parsing import is_number
from blendr.features.timeline import Timeline
from blendr.metrics.encoding import normalize_label
from blendr.tables.columns import read_concatenated_column
from blendr.tables.dates import convert_to_timestamps
from blendr.tables.table_file import TableFile
from blendr.training.input_columns import InputColumns
from blendr.typing import AnyArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Dataset:
    """The features of all rows in `frame`, with the `target` and `folds` of the train and extra rows."""

    frame: pd.DataFrame
    target: Target
    folds: Folds
    train_row_count: int
    timeline: Timeline | None = None
    inputs: InputColumns | None = None

    def get_split(self, fold: int | None) -> tuple[IntArray, IntArray]:
        """Return the training and validation indices of the fold at index `fold`; None trains on all rows."""
        if fold is None:
            return np.arange(len(self.target)), np.arange(0)
        train_indices, validation_indices = next(islice(self.folds, fold, None))
        return train_indices, validation_indices[validation_indices < self.train_row_count]

    @property
    def test_indices(self) -> IntArray:
        """The indices of the test rows in `frame`."""
        return np.arange(len(self.target), len(self.frame))

    @cached_property
    def nbytes(self) -> int:
        """The size of `frame`, the inputs and the labels in memory."""
        frames = [self.frame, self.inputs.frame] if self.inputs else [self.frame]
        return sum(int(frame.memory_usage(deep=True).sum()) for frame in frames) + self.target.y.nbytes


def read_extra(competition: Competition, extra: object) -> pd.DataFrame | None:
    """Return the `extra` option of `train`, True, a table or its path, as a validated DataFrame."""
    settings = competition.settings
    if extra is None:
        return None
    if extra is True:
        return competition.require_extra("extra=True")
    if isinstance(extra, str | Path):
        file = TableFile(competition.root / extra)
        columns = {name: read_concatenated_column([file], name, is_feature=True) for name in file.columns}
        label_names = [name for name in (*settings.targets, settings.group) if name and name in columns]
        extra = pd.DataFrame(columns | {name: file.read_text(name).to_pandas() for name in label_names})
    if not isinstance(extra := convert_to_pandas(extra), pd.DataFrame):
        raise InputError(f"extra is a {type(extra).__name__}. Give True, a DataFrame or the path of a table.")
    if missing_names := [name for name in (*settings.targets, settings.time) if name and name not in extra.columns]:
        raise InputError(
            f"The extra rows lack the column {format_truncated_list(missing_names)}. Name it as in the train table."
        )
    if not set(competition.feature_names) & set(extra.columns):
        raise InputError(
            f"The extra rows have none of the columns {format_truncated_list(competition.feature_names)}. "
            "Rename theirs."
        )
    return extra.reset_index(drop=True)


def concatenate_rows(competition: Competition, extra: pd.DataFrame | None) -> pd.DataFrame:
    """Return the features of the train, extra and test rows, with the dtypes of the train table."""
    if extra is None:
        return competition.all_features.copy(deep=False)  # steps return new frames, so datasets can share the columns
    train, test = competition.features, competition.test_features
    rows = pd.concat([train, cast_to_dtypes(train, extra.reindex(columns=train.columns)), test], ignore_index=True)
    # Booleans with missing values are concatenated as objects, which models would read as text.
    return rows.astype({name: float for name in train if train[name].dtype == bool and rows[name].dtype != bool})


def cast_to_dtypes(train: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `train` from `other`, as the same kind of values."""

    def cast_column(reference: pd.Series, column: pd.Series) -> pd.Series:
        if column.dtype == reference.dtype:
            return column
        if reference.dtype == bool and column.isin([0, 1]).all():
            return column.astype(bool)
        if is_number(reference):
            return pd.to_numeric(column, errors="coerce")
        if reference.dtype.kind == "M":
            return convert_to_timestamps(column).dt.tz_convert(reference.dt.tz)
        return column.astype(str).where(column.notna())

    return pd.DataFrame({name: cast_column(train[name], other[name]) for name in train})


def build_target_and_folds(
    competition: Competition, extra: pd.DataFrame | None, sample_weight: ArrayLike | None, fold_count: int | None
) -> tuple[Target, Folds]:
    """Return the target and folds of the train and extra rows, weighted by `sample_weight` and by the metric."""
    # Balancing comes first, since it would cancel weights that are constant within each metric group.
    target, folds = competition.metric.balance_weights(competition.target), competition.get_member_folds(fold_count)
    if sample_weight is not None:
        target = target.with_weights(target.weights * _validate_sample_weight(sample_weight, len(target)))
    if extra is not None:
        extra_labels = Target(
            Task("regression", len(competition.settings.targets)), _encode_extra_target(competition, extra)
        )
        extra_target = competition.metric.base_metric.derive_target(extra_labels)
        target = target.append_rows(extra_target.y, columns=extra_target.columns)
        folds = _assign_extra_row_folds(competition, folds, extra)
    return competition.metric.weight_training_rows(target), folds


def _validate_sample_weight(sample_weight: ArrayLike, row_count: int) -> FloatArray:
    """Return `sample_weight` as a float64 array of shape (row_count,)."""
    weights = np.asarray(pd.to_numeric(np.ravel(sample_weight), errors="coerce"), dtype=np.float64)
    if len(weights) != row_count:
        raise InputError(f"sample_weight must have {row_count:,} values, one per train row; got {len(weights):,}.")
    invalid_indices = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if invalid_indices.size:
        index = invalid_indices[0]
        raise InputError(f"sample_weight must be finite and >= 0; got {weights[index]} at index {index}.")
    if not weights.any():
        raise InputError("sample_weight must contain a positive value; got only zeros.")
    return weights


def _encode_extra_target(competition: Competition, extra: pd.DataFrame) -> FloatArray:
    """Return the target of `extra`, with a column per target or class, and NaN where a label is missing."""
    task = competition.target.task
    columns = []
    for index, name in enumerate(competition.settings.targets):
        if task.is_classification:
            values = _encode_labels(extra[name], task.classes[index])
        else:
            values = pd.to_numeric(extra[name], errors="coerce")
        column = values.to_numpy(float, na_value=np.nan)
        invalid_mask = ~np.isfinite(column)
        if competition.target.label_mask is not None:
            invalid_mask &= extra[name].notna().to_numpy()
        if invalid_mask.any():
            invalid_values = format_truncated_list(extra[name][invalid_mask].unique())
            raise InputError(
                f"In {invalid_mask.sum():,} extra rows, {name!r} is {invalid_values}, "
                "which is not a valid value of the train table's target. Correct or drop those rows."
            )
        columns.append(column)
    return np.eye(task.output_count)[columns[0].astype(int)] if task.kind == "multiclass" else np.column_stack(columns)


def _encode_labels(labels: pd.Series, classes: AnyArray) -> pd.Series:
    """Return each label's index in `classes`, by its exact text or else its normalized text; missing if it has none."""
    codes = {normalize_label(label): code for code, label in enumerate(classes)}
    codes |= {str(label): code for code, label in enumerate(classes)}
    return labels.map(lambda label: codes.get(str(label), codes.get(normalize_label(label))))


def _assign_extra_row_folds(competition: Competition, folds: Folds, extra: pd.DataFrame) -> Folds:
    """Assign each extra row to the fold of its time, its group or its duplicate train row, to prevent leakage."""
    settings = competition.settings
    if competition.times is not None:
        times = competition.times.to_frame(settings.time)
        return extend_by_time(folds, pd.concat([times, cast_to_dtypes(times, extra)])[settings.time])
    if settings.group in extra.columns:
        groups = np.append(competition.read_labels(str(settings.group)), extra[settings.group].astype(str))
        return extend_by_key(folds, groups, is_group=True)
    shared_names = [name for name in competition.feature_names if name in extra.columns]
    rows = concatenate_rows(competition, extra)[shared_names].iloc[: len(competition.ids) + len(extra)]
    return extend_by_key(folds, pd.util.hash_pandas_object(rows, index=False).to_numpy(), is_group=False)
