"""Root mean squared percentage error."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.metrics.absolute import scan_error_sums
from blendr.metrics.base import ScanResult, divide_or_zero
from blendr.metrics.losses import ElementwiseTerms, Loss
from blendr.metrics.values import ValueMetric
from blendr.typing import FloatArray


@dataclass
class RelativeSquaredLoss(Loss):
    """Squared residuals times `scale`, of shape (row_count, output_count)."""

    scale: FloatArray

    name = "squared relative error"

    @override
    def compute_elementwise(self, blend: FloatArray) -> ElementwiseTerms:
        """Return the losses, gradient and Hessian diagonal."""
        residuals = blend - self.target.y
        scaled_residuals = self.scale * residuals
        return scaled_residuals * residuals, 2 * scaled_residuals, 2 * self.scale


class RMSPE(ValueMetric):
    """Root mean squared percentage error, as a fraction. Rows whose target is 0 are not scored."""

    name = "rmspe"

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        """Return the mean over targets; NaN if a target is 0 in every row."""
        relative_errors = divide_or_zero(decisions - target.y, np.abs(target.y))
        with np.errstate(invalid="ignore"):
            return float(np.sqrt(target.mean(relative_errors**2) / target.mean(target.y != 0)).mean())

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        """Scan the squared errors under weights of 1 / y**2."""
        y_true, weights = target.kernel_arrays
        scored_weights = (y_true != 0) @ weights
        if not scored_weights.all():
            return None
        error_sums = view.scan_steps(
            scan_error_sums, steps, base, y_true, weights * _compute_inverse_squares(y_true), True
        )
        return np.sqrt(error_sums / scored_weights).mean(axis=1), 0.0

    @override
    def loss(self, target: Target, predictions: FloatArray | None = None) -> Loss:
        """Return the squared relative error."""
        return RelativeSquaredLoss(target, _compute_inverse_squares(target.y))

    @override
    def weight_training_rows(self, target: Target) -> Target:
        """Weight rows by 1 / y**2, which turns a model's squared error into this metric."""
        return target.scale_weights(_compute_inverse_squares(target.y).mean(axis=1))

    @override
    def validate_target(self, target: Target) -> None:
        """Raise InputError if a target has no row to score."""
        if not target.mean(target.y != 0).all():
            raise InputError("rmspe divides by the target, which is 0 in every row. Use rmse.")


def _compute_inverse_squares(values: FloatArray) -> FloatArray:
    return divide_or_zero(np.ones_like(values), values * values)
