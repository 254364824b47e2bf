"""Metrics that are functions of mean squared error. A Gram matrix scores their blends with no pass over rows."""

import numpy as np
from typing_extensions import override

from blendr.data.target import Target, Task
from blendr.errors import InputError
from blendr.metrics.base import UnitOptimumMetric, compute_error_ratio
from blendr.metrics.rules import DecisionRule
from blendr.metrics.values import ValueMetric
from blendr.typing import FloatArray


class MSE(ValueMetric):
    """Mean squared error."""

    name = "mse"
    is_squared_error = True

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        residuals = self.transform_values(decisions) - self.transform_values(target.y)
        error = float(self.compute_error_from_mse(target, target.mean(residuals * residuals)))
        return self.error_to_score(error)


class RMSE(MSE):
    """Root mean squared error; with several targets, the mean of their roots."""

    name = "rmse"

    @override
    def compute_error_from_mse(self, target: Target, squares: FloatArray) -> FloatArray:
        errors: FloatArray = np.sqrt(np.maximum(squares, 0)).mean(axis=-1)
        return errors


def to_log(values: FloatArray) -> FloatArray:
    """Apply log1p, treating negative values as 0."""
    return np.log1p(np.maximum(values, 0))


def from_log(log_values: FloatArray) -> FloatArray:
    """Invert `to_log`, treating negative logarithms as 0."""
    return np.expm1(np.maximum(log_values, 0))


class ClipToNonnegative(DecisionRule):
    """Replace negative predictions with 0."""

    @override
    def __call__(self, predictions: FloatArray) -> FloatArray:
        return np.maximum(predictions, 0)


class MSLE(MSE):
    """Mean squared error of log1p."""

    name = "msle"
    space = "log"

    @override
    def transform_values(self, values: FloatArray) -> FloatArray:
        return to_log(values)

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        return ClipToNonnegative()

    @override
    def validate_target(self, target: Target) -> None:
        if target.y.min() < 0:
            raise InputError(f"{self.name} needs a target of 0 or more; got {target.y.min():g}. Use rmse.")


class RMSLE(MSLE, RMSE):
    """Root mean squared error of log1p."""

    name = "rmsle"


class R2(UnitOptimumMetric, MSE):
    """Coefficient of determination."""

    name = "r2"

    @override
    def compute_error_from_mse(self, target: Target, squares: FloatArray) -> FloatArray:
        errors: FloatArray = compute_error_ratio(squares, target.compute_variance(target.y)).mean(axis=-1)
        return errors
