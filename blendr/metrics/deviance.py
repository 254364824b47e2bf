"""Poisson and gamma deviance, for counts and positive amounts."""

from dataclasses import dataclass

import numpy as np
import scipy
from typing_extensions import override

from blendr.arrays.jit import compute_fast_log, jit_kernel
from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target, Task
from blendr.errors import InputError
from blendr.metrics.base import Metric, ScanResult
from blendr.metrics.losses import Loss
from blendr.metrics.rules import DecisionRule
from blendr.typing import FloatArray, IntArray

MIN_PREDICTION = 1e-15  # deviance is defined only for positive predictions
QUADRATIC_BELOW_FRACTION = 1e-3  # of the target's mean


def _compute_deviance(power: int, y_true: FloatArray, means: FloatArray) -> FloatArray:
    """Return the elementwise Tweedie deviance: Poisson for `power` 1, gamma for 2."""
    if power == 1:
        deviances: FloatArray = 2 * (scipy.special.xlogy(y_true, y_true / means) - y_true + means)
        return deviances
    return 2 * (np.log(means / y_true) + y_true / means - 1)


class ClipToPositive(DecisionRule):
    """Clip predictions to at least `MIN_PREDICTION`."""

    @override
    def __call__(self, predictions: FloatArray) -> FloatArray:
        return np.maximum(predictions, MIN_PREDICTION)


@dataclass
class DevianceLoss(Loss):
    """Deviance, continued as a quadratic near 0 so that a solver may try negative predictions."""

    power: int

    name = "deviance"

    @override
    def compute_elementwise(self, blend: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        y_true = self.target.y
        floor = np.maximum(QUADRATIC_BELOW_FRACTION * self.target.mean(y_true), MIN_PREDICTION)
        means = np.maximum(blend, floor)
        expected_hessian = 2 / means**self.power  # always positive, unlike the gamma deviance's exact Hessian
        extension = expected_hessian * ((blend - y_true) ** 2 - (means - y_true) ** 2) / 2
        losses = _compute_deviance(self.power, y_true, means) + extension
        return losses, expected_hessian * (blend - y_true), expected_hessian


class PoissonDeviance(Metric):
    """Mean Poisson deviance."""

    name = "poisson_deviance"
    power = 1

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        return float(target.mean(_compute_deviance(self.power, target.y, decisions)).mean())

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        return view.scan_steps(_scan_deviances, steps, base, *target.kernel_arrays, self.power) / base.size, 0.0

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        return ClipToPositive()

    @override
    def loss(self, target: Target, predictions: FloatArray | None = None) -> Loss:
        return DevianceLoss(target, self.power)

    @override
    def validate_target(self, target: Target) -> None:
        if target.y.min() < 0:
            raise InputError(f"{self.name} needs a target of 0 or more; got {target.y.min():g}. Use rmse.")


class GammaDeviance(PoissonDeviance):
    """Mean gamma deviance."""

    name = "gamma_deviance"
    power = 2

    @override
    def validate_target(self, target: Target) -> None:
        if target.y.min() <= 0:
            raise InputError(f"{self.name} needs a target above 0; got {target.y.min():g}. Use poisson_deviance.")


@jit_kernel
def _scan_deviances(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, y_true: FloatArray, weights: FloatArray, power: int,
) -> FloatArray:  # fmt: skip
    """Return each candidate's weighted sum of deviances."""
    deviance_sums = np.zeros(len(members))
    for start, offset, length, _ in chunks:
        row_weights = weights[offset : offset + length]
        for output in range(values.shape[1]):
            base_chunk, y_chunk = base[output, offset : offset + length], y_true[output, offset : offset + length]
            for candidate in range(len(members)):
                member_chunk = values[members[candidate], output, start : start + length]
                base_weight, step, chunk_sum = base_weights[candidate], steps[candidate], 0.0
                for i in range(length):
                    mean = max(base_weight * base_chunk[i] + step * member_chunk[i], MIN_PREDICTION)
                    ratio = max(y_chunk[i] / mean, 1e-300)  # a count of 0 has no logarithm
                    log_ratio = compute_fast_log(ratio)
                    half_deviance = y_chunk[i] * (log_ratio - 1) + mean if power == 1 else ratio - log_ratio - 1
                    chunk_sum += row_weights[i] * half_deviance
                deviance_sums[candidate] += 2 * chunk_sum
    return deviance_sums
