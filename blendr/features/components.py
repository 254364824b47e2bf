"""Principal components of the most important numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from blendr.features.base import FittedStep, FoldStep, assign_columns
from blendr.features.fold_data import LabeledFoldData
from blendr.features.parsing import name_columns
from blendr.features.preprocessor import Preprocessor
from blendr.features.timeline import Timeline
from blendr.typing import FloatArray

MIN_VARIANCE = 1e-8


@dataclass(frozen=True, eq=False)
class FittedComponents:
    """Projects the scaled columns at `column_indices` on `axes`, of shape (column_count, component_count)."""

    preprocessor: Preprocessor
    column_indices: list[int]
    axes: FloatArray

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the components."""
        scaled = self.preprocessor.scale_columns(self.preprocessor.encoder.transform(frame), self.column_indices)
        # The rounding of a float32 product depends on the batch size, which could move a row across a tree's split.
        components = (scaled.astype(np.float64) @ self.axes).astype(np.float32)
        return assign_columns(frame, name_columns("component", components))


@dataclass(repr=False, eq=False)
class Components(FoldStep):
    """Adds principal components, which bring out small differences between correlated numbers.

    Parameters
    ----------
    best : int
        How many of the most important numeric columns to use.
    """

    best: int = 16

    def fit_transform(self, data: LabeledFoldData) -> tuple[FittedStep, pd.DataFrame]:
        """Compute the principal axes."""
        column_indices = data.preprocessor.rank_numbers()[: self.best]
        scaled = data.preprocessor.scale_columns(data.encoded, column_indices)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scaled[data.labels.sample_rows()].T)))
        axes = axes[:, variances > MIN_VARIANCE].astype(np.float32)
        output = assign_columns(data.frame, name_columns("component", scaled @ axes))
        return FittedComponents(data.preprocessor, column_indices, axes), output
