"""Quantiles from any model: by its library's quantile objective, or else from its validation residuals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blendr.data.target import Task
from blendr.features.fold_data import FoldData
from blendr.models.context import FitContext
from blendr.models.fitted import FitFunction, FittedModel, ModelWrapper, fit_per_target
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray

VALIDATION_PARTITION_COUNT = 4  # one partition gives the residuals
MIN_SCALE_ROW_COUNT = 100  # fewer residuals get one common scale
MAX_SCALE_ROW_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class SortedModel(ModelWrapper):
    """Separately fitted quantiles, sorted so that they do not cross."""

    def predict(self, data: FoldData) -> FloatArray:
        """Return each row's quantiles in ascending order."""
        return np.sort(self.model.predict(data), axis=1)


@dataclass(frozen=True, eq=False)
class ResidualQuantileModel(ModelWrapper):
    """The point prediction of `model`, plus the row's scale times the quantiles of the scaled residuals.

    Attributes
    ----------
    model : FittedModel
    scale_model : scikit-learn regressor or None
        Predicts the absolute residual from the features and the point prediction. None stands for a scale of 1.
    residual_quantiles : ndarray of shape (level_count,)
    """

    scale_model: Any
    residual_quantiles: FloatArray

    def predict(self, data: FoldData) -> FloatArray:
        """Return an array of shape (row_count, level_count)."""
        centers = self.model.predict(data.select_output(0))
        if self.scale_model is None:
            return centers + self.residual_quantiles
        scales: FloatArray = self.scale_model.predict(_build_scale_features(data, centers))
        return centers + scales[:, None] * self.residual_quantiles


def fit_per_level(create_fit: Callable[[float], FitFunction], data: TrainingData, context: FitContext) -> FittedModel:
    """Fit one model per quantile level, with the function that `create_fit` returns for the level."""

    def fit_level(level_data: TrainingData, level_context: FitContext) -> FittedModel:
        return create_fit(level_data.target.task.quantile_levels[0])(_as_regression(level_data), level_context)

    return SortedModel(fit_per_target(fit_level, data, context))


def fit_residual_quantiles(fit: FitFunction, data: TrainingData, context: FitContext) -> FittedModel:
    """Call `fit` for a point prediction, and again without a validation split to learn the residuals' distribution."""
    # Imported here, since most tasks never need them.
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.model_selection import cross_val_predict

    levels = data.target.task.quantile_levels
    data = _as_regression(data.select_output(0))
    train_data, validation_data = data.split_validation(VALIDATION_PARTITION_COUNT, context.seed)
    validation_data = validation_data.subsample(MAX_SCALE_ROW_COUNT, context.seed)
    centers = fit(train_data, context.with_time_fraction(0.4)).predict(validation_data.features)
    residuals, weights = (validation_data.target.y - centers)[:, 0], validation_data.target.weights

    scale_model = None
    if np.count_nonzero(residuals) >= MIN_SCALE_ROW_COUNT:
        scale_model = HistGradientBoostingRegressor(
            loss="poisson",
            max_iter=20,
            max_depth=3,
            min_samples_leaf=max(20, len(residuals) // 50),
            early_stopping=False,
            random_state=context.seed,
        )
        features = _build_scale_features(validation_data.features, centers)
        # The floor keeps scales positive where a model is exact, as on the zeros of a zero-inflated target.
        magnitudes = np.abs(residuals) + 0.01 * np.abs(residuals).mean()
        scale_model.fit(features, magnitudes)
        residuals = residuals / cross_val_predict(scale_model, features, magnitudes, cv=3)
    quantiles = np.quantile(residuals, levels, weights=weights, method="inverted_cdf")
    return ResidualQuantileModel(fit(data, context), scale_model, quantiles)


def _as_regression(data: TrainingData) -> TrainingData:
    return replace(data, target=data.target.with_values(data.target.y, Task("regression")))


def _build_scale_features(data: FoldData, centers: FloatArray) -> FloatArray:
    return np.hstack([data.scaled, centers])
