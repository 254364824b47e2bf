"""Optional decision rules of regression metrics: clipping, and rounding to observed values."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from blendr.data.target import Target
from blendr.metrics.base import Metric
from blendr.metrics.rules import DecisionRule, RuleLearner, format_numbers, select_rule_by_cross_validation
from blendr.typing import FloatArray


@dataclass
class Clip(DecisionRule):
    """Clip predictions to [`low`, `high`], each of shape (target_count,)."""

    low: FloatArray
    high: FloatArray

    @override
    def __call__(self, predictions: FloatArray) -> FloatArray:
        return np.clip(predictions, self.low, self.high)

    def __str__(self) -> str:
        return f"clipped to the target's range, {format_numbers(self.low)} to {format_numbers(self.high)}"


@dataclass
class Snap(DecisionRule):
    """Round each prediction to the nearest of `observed_values`, which has one ascending array per target."""

    observed_values: list[FloatArray]

    @override
    def __call__(self, predictions: FloatArray) -> FloatArray:
        columns = []
        for values, column in zip(self.observed_values, predictions.T, strict=True):
            midpoints = (values[1:] + values[:-1]) / 2
            columns.append(values[np.searchsorted(midpoints, column)])
        return np.column_stack(columns)

    def __str__(self) -> str:
        return "snapped to the nearest value seen in training"


def learn_clip(target: Target, predictions: FloatArray) -> DecisionRule:
    """Return the rule that clips to each target's range."""
    return Clip(target.y.min(axis=0), target.y.max(axis=0))


def learn_snap(target: Target, predictions: FloatArray) -> DecisionRule:
    """Return the rule that rounds to each target's observed values."""
    return Snap([np.unique(column) for column in target.y.T])


class ValueMetric(Metric):
    """A regression metric whose `refinements` are applied where cross-validation favors them."""

    refinements: tuple[RuleLearner, ...] = (learn_clip,)

    @override
    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        default_rule = self.get_default_rule(target.task)
        if not refine:
            return default_rule
        return select_rule_by_cross_validation(self.compute_error, target, predictions, default_rule, *self.refinements)
