"""Everything that preprocessing learns from a fold's training rows."""

from functools import cached_property

import numpy as np
import pandas as pd

from blendr.errors import BlendrError
from blendr.features.encoding import CONSTANT_COLUMN, EncodedColumns, FrameEncoder
from blendr.features.scaling import (
    MeanCenterer,
    MedianImputer,
    OneHotEncoder,
    QuantileScaler,
    RobustScaler,
    stack_columns,
)
from blendr.features.training_labels import TrainingLabels
from blendr.typing import AnyArray, FloatArray

IMPORTANCE_ROW_COUNT = 5000
MIN_COLUMN_STD = 0.3  # keeps a rare indicator from dominating distances


class Preprocessor:
    """The encoders, medians, scales and importances of one fold, which `FoldData` applies to any rows.

    Each stage is fitted on first use, because most models need only some. A pickled preprocessor holds the stages
    that have been used, and none of the training rows.

    Parameters
    ----------
    frame : DataFrame
        The training rows.
    labels : TrainingLabels
        Their target and folds.
    """

    def __init__(self, frame: pd.DataFrame, labels: TrainingLabels) -> None:
        self.column_names: list[str] = list(frame.columns)
        self._training_set: tuple[pd.DataFrame, TrainingLabels] | None = frame, labels
        self._training_columns: EncodedColumns | None = None

    def __getstate__(self) -> dict[str, object]:
        """Return the fitted stages, without the training rows."""
        return vars(self) | {"_training_set": None, "_training_columns": None}

    def release_training_rows(self) -> None:
        """Free the training rows, as pickling does. No further stage can be fitted."""
        self._training_set = self._training_columns = None

    def _get_training_set(self) -> tuple[pd.DataFrame, TrainingLabels]:
        if self._training_set is None:
            raise BlendrError("A saved model reads a form of the features that it never used before it was saved.")
        return self._training_set

    @cached_property
    def encoder(self) -> FrameEncoder:
        """Converts every column to numbers or category codes."""
        encoder, self._training_columns = FrameEncoder.fit_transform(*self._get_training_set())
        return encoder

    def get_training_columns(self) -> EncodedColumns:
        """Return the encoded training rows, whose counts and target means are cross-fitted."""
        _ = self._get_training_set(), self.encoder
        assert self._training_columns is not None
        return self._training_columns

    def _sample_training_columns(self) -> EncodedColumns:
        return self.get_training_columns().select_rows(self._get_training_set()[1].sample_rows())

    @cached_property
    def one_hot_encoder(self) -> OneHotEncoder:
        """Adds a 0/1 column for each category of the low-cardinality columns."""
        return OneHotEncoder.fit(self.get_training_columns())

    @cached_property
    def imputer(self) -> MedianImputer:
        """Replaces missing numbers with medians, and adds missing indicators."""
        return MedianImputer.fit(self.get_training_columns(), self._get_training_set()[1].sample_rows())

    @cached_property
    def scalers(self) -> list[RobustScaler | MeanCenterer]:
        """One scaler for each imputed column."""
        columns = list(self.impute_columns(self._sample_training_columns()).values())
        number_count = len(self.number_names)
        return [
            *(RobustScaler.fit(values) for values in columns[:number_count]),
            *(MeanCenterer(values.mean()) for values in columns[number_count:]),
        ]

    @cached_property
    def quantile_scalers(self) -> list[QuantileScaler]:
        """One scaler for each number."""
        columns = self.impute_columns(self._sample_training_columns())
        return [QuantileScaler.fit(columns[name].astype(np.float32)) for name in self.number_names]

    @cached_property
    def feature_importances(self) -> FloatArray:
        """The importance of each imputed column in a small forest; shape (column_count,), with a sum of 1."""
        from sklearn.ensemble import ExtraTreesRegressor

        labels = self._get_training_set()[1]
        row_indices = labels.sample_rows(IMPORTANCE_ROW_COUNT)
        scaled = self.scale_columns(self.get_training_columns().select_rows(row_indices))
        forest = ExtraTreesRegressor(24, min_samples_leaf=15, max_features=0.5, random_state=0)
        forest.fit(scaled, labels.reduced_target[row_indices].squeeze(), labels.target.weights[row_indices])
        importances: FloatArray = forest.feature_importances_ + 1e-6
        importances /= importances.sum()
        return importances

    @cached_property
    def importance_scales(self) -> FloatArray:
        """The factor of each scaled column, of shape (column_count,), under which near rows have similar targets."""
        column_stds = np.maximum(self.scale_columns(self._sample_training_columns()).std(axis=0), MIN_COLUMN_STD)
        return np.asarray(np.sqrt(self.feature_importances) / column_stds, dtype=np.float32)

    @property
    def number_names(self) -> list[str]:
        """The names of the numeric columns, which come first in every matrix."""
        return list(self.encoder.number_sources) or [CONSTANT_COLUMN]

    @property
    def imputed_sources(self) -> dict[str, str | None]:
        """For each imputed column, in order, the input column that it is computed from."""
        sources = {name: self.encoder.number_sources.get(name) for name in self.number_names}
        indicator_sources = {f"{name} missing": sources[name] for name in self.imputer.incomplete_names}
        return {**sources, **indicator_sources, **self.one_hot_encoder.sources}

    def rank_columns(self) -> list[str]:
        """Return the names of the input columns, most important first."""
        totals = dict.fromkeys([None, *self.column_names], 0.0)
        for source, importance in zip(self.imputed_sources.values(), self.feature_importances, strict=True):
            totals[source] += importance
        return sorted(self.column_names, key=lambda name: -totals[name])

    def rank_numbers(self) -> list[int]:
        """Return the indices of the numeric columns, most important first."""
        return sorted(range(len(self.number_names)), key=lambda index: -self.feature_importances[index])

    def impute_columns(self, encoded: EncodedColumns) -> dict[str, AnyArray]:
        """Return the imputed numbers, the missing indicators and the one-hot columns, by name."""
        return self.imputer.transform(encoded) | self.one_hot_encoder.transform(encoded)

    def compute_ranks(self, encoded: EncodedColumns) -> FloatArray:
        """Return the imputed numbers as quantile levels among the training rows, as a float32 matrix."""
        columns = self.imputer.transform(encoded)
        scalers = zip(self.number_names, self.quantile_scalers, strict=True)
        return stack_columns([scaler.transform(columns[name].astype(np.float32)) for name, scaler in scalers])

    def scale_columns(self, encoded: EncodedColumns, column_indices: list[int] | None = None) -> FloatArray:
        """Return the scaled imputed columns, or those at `column_indices`, as a float32 matrix."""
        columns = list(self.impute_columns(encoded).values())
        indices = range(len(columns)) if column_indices is None else column_indices
        return stack_columns([self.scalers[index].transform(columns[index]).astype(np.float32) for index in indices])
