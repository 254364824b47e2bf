"""A smoothed absolute error for boosting, whose Newton steps need no median of each leaf's residuals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from blendr.features.sklearn_input import get_normalized_weights
from blendr.models.context import FitContext
from blendr.models.fitted import FitFunction, FittedModel, RescaledModel
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray, IntArray

# In units of the residual scale.
QUADRATIC_WIDTH = 0.05  # beyond it, the loss is the absolute error
MIN_STEP = 2  # the Newton step of a single row is its residual, but at least this

MIN_SCALE = 1e-6  # of a standardized target
MIN_ROW_COUNT = 50_000  # on fewer rows it saves little time, and is no more accurate than the exact loss
MAX_TIED_FRACTION = 1 / 3
SCALE_ROW_COUNT = 2048


def can_use_smooth_loss(data: TrainingData) -> bool:
    """Return whether the table is large, and no target value is so frequent that the typical residual could be 0."""
    if len(data) < MIN_ROW_COUNT or data.features.init_score is not None:
        return False
    value_indices = np.unique(data.target.y[:, 0], return_inverse=True)[1]
    value_weights = np.bincount(value_indices, data.target.weights)
    return bool(value_weights.max() <= MAX_TIED_FRACTION * value_weights.sum())


def fit_on_robustly_scaled_target(fit: FitFunction, data: TrainingData, context: FitContext) -> FittedModel:
    """Call `fit` with a target whose median is 0 and whose median absolute deviation is 1."""
    y, weights = data.target.y[:, 0], data.target.weights
    median = np.quantile(y, [0.5], weights=weights, method="inverted_cdf")
    scale = np.quantile(np.abs(y - median), [0.5], weights=weights, method="inverted_cdf")
    scaled_data = replace(data, target=data.target.with_values((data.target.y - median) / scale))
    return RescaledModel(fit(scaled_data, context), median, scale)


@dataclass(frozen=True, eq=False)
class SmoothAbsoluteObjective:
    """A narrow Huber loss, whose scale follows the residuals from round to round.

    The Hessian is that of iteratively reweighted least squares, so that leaves with large residuals take large steps.

    Attributes
    ----------
    y : ndarray of shape (row_count,)
    weights : ndarray of shape (row_count,) or None
    sample_indices : ndarray of shape (sample_row_count,)
        The rows that the scale is estimated from, drawn in proportion to their weights.
    """

    y: FloatArray
    weights: FloatArray | None
    sample_indices: IntArray

    @classmethod
    def from_data(cls, data: TrainingData) -> Self:
        """Return the objective for the rows of `data`."""
        cumulative_weights = np.cumsum(data.target.weights)
        sample_points = np.random.default_rng(0).uniform(0, cumulative_weights[-1], SCALE_ROW_COUNT)
        sample_indices = np.searchsorted(cumulative_weights, sample_points)
        return cls(data.target.y[:, 0].astype(np.float32), get_normalized_weights(data.target), sample_indices)

    def __call__(self, margins: FloatArray, dataset: object) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and the Hessian at `margins`, each of shape (row_count,)."""
        residuals = margins.ravel() - self.y
        absolute_residuals = np.abs(residuals)
        median, upper_quantile = np.quantile(absolute_residuals[self.sample_indices], [0.5, 0.95])
        scale = float(max(median, upper_quantile / 10, MIN_SCALE))  # also if most rows are fitted exactly
        gradient = np.clip(residuals / QUADRATIC_WIDTH, -scale, scale)
        hessian = scale / np.maximum(absolute_residuals, MIN_STEP * scale)
        if self.weights is None:
            return gradient, hessian
        return gradient * self.weights, hessian * self.weights
