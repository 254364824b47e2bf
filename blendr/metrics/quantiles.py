"""Metrics of predicted quantiles: the pinball loss and the Winkler interval score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target, Task
from blendr.errors import InputError
from blendr.metrics.base import Metric, ScanResult
from blendr.metrics.losses import AbsoluteLoss, ElementwiseTerms, Loss
from blendr.metrics.rules import DecisionRule
from blendr.typing import FloatArray, IntArray

SMOOTHING = 0.1  # less than for the absolute error, since smoothing moves the optimum of an extreme level outward


class SortQuantiles(DecisionRule):
    """Sort each row, so that quantiles never cross. This never increases the pinball loss."""

    @override
    def __call__(self, predictions: FloatArray) -> FloatArray:
        """Return the rows in ascending order."""
        return np.sort(predictions, axis=1)


@dataclass
class PinballLoss(AbsoluteLoss):
    """The smoothed absolute loss, tilted by each output's quantile level."""

    name = "pinball loss"

    @override
    def compute_elementwise(self, blend: FloatArray) -> ElementwiseTerms:
        """Return the losses, gradient and Hessian diagonal."""
        losses, gradient, hessian_diagonal = super().compute_elementwise(blend)
        tilts = 0.5 - np.array(self.target.task.quantile_levels)
        return losses + tilts * (blend - self.target.y), gradient + tilts, hessian_diagonal


class Pinball(Metric):
    """The pinball loss, averaged over the quantile `levels`."""

    _multiplier = 1.0

    def __init__(self, levels: Sequence[float]) -> None:
        self.levels = tuple(sorted(levels))
        self.output_names = tuple(f"{level:g}" for level in self.levels)
        self.name = f"pinball@{','.join(self.output_names)}"
        if not all(0 < level < 1 for level in levels) or len(set(levels)) < len(levels):
            raise InputError(f"The levels of {self.name} must be distinct and between 0 and 1, as in pinball@0.1,0.9.")

    @override
    def derive_target(self, labels: Target) -> Target:
        """Repeat the one target column for each level."""
        if labels.task.target_count != 1:
            raise InputError(f"{self.name} needs one target column; got {labels.task.target_count}. Name only one.")
        task = Task("regression", len(self.levels), quantile_levels=self.levels, output_names=self.output_names)
        return labels.with_values(np.repeat(labels.y, len(self.levels), axis=1), task)

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        """Return the mean loss over rows and levels."""
        residuals = decisions - target.y
        losses = np.maximum(residuals, 0) - np.array(target.task.quantile_levels) * residuals
        return self._multiplier * float(target.mean(losses).mean())

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        """Return the rule that sorts each row."""
        return SortQuantiles()

    @override
    def loss(self, target: Target, predictions: FloatArray | None = None) -> Loss:
        """Return the smoothed pinball loss."""
        errors = target.y.std(axis=0) if predictions is None else target.mean(np.abs(predictions - target.y))
        return PinballLoss(target, 0.5, np.where(errors > 0, errors / 2, 1.0), SMOOTHING)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        """Score every candidate without sorting: members do not cross, so neither do their convex combinations."""
        levels = np.array(target.task.quantile_levels)
        if len(levels) > 1 and (steps.min() < 0 or (base[:, 1:] < base[:, :-1]).any()):
            return None
        loss_sums = view.scan_steps(_scan_pinball, steps, base, *target.kernel_arrays, levels)
        return loss_sums * self._multiplier / base.size, 0.0


class Winkler(Pinball):
    """The width of a central interval, plus 2 / (1 - `coverage`) times the distance by which it misses the target."""

    def __init__(self, coverage: float) -> None:
        if not 0.5 <= coverage < 1:
            raise InputError(
                f"winkler takes the interval's coverage, from 0.5 to below 1; got {coverage:g}. "
                "For alpha = 0.1, write winkler@0.9."
            )
        alpha = round(1 - coverage, 12)
        super().__init__([alpha / 2, 1 - alpha / 2])
        self.name, self.output_names = f"winkler@{coverage:g}", ("lower", "upper")
        self._multiplier = 4 / alpha  # the score is 2 / alpha times the sum of the two pinball losses


@jit_kernel
def _scan_pinball(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, y_true: FloatArray, weights: FloatArray, levels: FloatArray,
) -> FloatArray:  # fmt: skip
    """Return each candidate's weighted sum of pinball losses."""
    loss_sums = np.zeros(len(members))
    for start, offset, length, _ in chunks:
        row_weights = weights[offset : offset + length]
        for output, level in enumerate(levels):
            base_chunk, y_chunk = base[output, offset : offset + length], y_true[output, offset : offset + length]
            for candidate in range(len(members)):
                member_chunk = values[members[candidate], output, start : start + length]
                chunk_sum = 0.0
                for i in range(length):
                    residual = base_weights[candidate] * base_chunk[i] + steps[candidate] * member_chunk[i] - y_chunk[i]
                    chunk_sum += row_weights[i] * (max(residual, 0.0) - level * residual)
                loss_sums[candidate] += chunk_sum
    return loss_sums
