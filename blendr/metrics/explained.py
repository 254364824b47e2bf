"""Scores of the form 1 - error / error of a constant prediction. R² is in `squared.py`."""

import numpy as np
from typing_extensions import override

from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target
from blendr.metrics.absolute import MAE, compute_weighted_median, scan_absolute_errors
from blendr.metrics.base import ScanResult, UnitOptimumMetric, compute_error_ratio
from blendr.metrics.correlation import scan_moments
from blendr.metrics.probability import Brier, LogLoss
from blendr.typing import FloatArray


class ExplainedVariance(UnitOptimumMetric):
    """R² that ignores a constant offset of the predictions."""

    name = "explained_variance"
    is_shift_invariant = True

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        ratios = compute_error_ratio(target.compute_variance(target.y - decisions), target.compute_variance(target.y))
        return float(1 - ratios.mean())

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        covariances, variances, target_variances = scan_moments(view, target, base, steps)
        if not target_variances.all():  # the score then depends on whether the residual variance is exactly 0
            return None
        return (1 + (variances - 2 * covariances) / target_variances).mean(axis=1), 0.0


class D2AbsoluteError(UnitOptimumMetric, MAE):
    """1 minus the ratio of the absolute error to that of the target's median."""

    name = "d2_absolute_error"

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        errors = target.mean(np.abs(decisions - target.y))
        return float(1 - compute_error_ratio(errors, self._get_baseline_errors(target)).mean())

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        errors = scan_absolute_errors(view, target, base, steps)
        return compute_error_ratio(errors, self._get_baseline_errors(target)).mean(axis=1), 0.0

    def _get_baseline_errors(self, target: Target) -> FloatArray:
        if D2AbsoluteError not in target.cache:
            medians = np.array([compute_weighted_median(column, target.weights) for column in target.y.T])
            target.cache[D2AbsoluteError] = target.mean(np.abs(medians - target.y))
        baseline_errors: FloatArray = target.cache[D2AbsoluteError]
        return baseline_errors


class D2Brier(UnitOptimumMetric, Brier):
    """1 minus the ratio of the Brier score to that of the class frequencies."""

    name = "d2_brier"

    @override
    def compute_error_from_mse(self, target: Target, squares: FloatArray) -> FloatArray:
        return compute_error_ratio(squares.sum(axis=-1), target.compute_variance(target.y).sum())


class D2LogLoss(UnitOptimumMetric, LogLoss):
    """1 minus the ratio of the log loss to that of the class frequencies."""

    name = "d2_log_loss"

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        return 1 - super().measure(target, decisions) / self._compute_baseline_loss(target)

    @override
    def reduce_inputs(self, view: PredictionView, target: Target) -> tuple[PredictionView, Target] | None:
        return None  # the baseline needs the class frequencies

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        scanned = super().scan(view, target, base, steps)
        if scanned is None:
            return None
        baseline_loss = self._compute_baseline_loss(target)
        errors, error_bounds = scanned
        return errors / baseline_loss, error_bounds / baseline_loss

    def _compute_baseline_loss(self, target: Target) -> float:
        return super().measure(target, np.broadcast_to(target.mean(target.y), target.y.shape))
