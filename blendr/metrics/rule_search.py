"""Fitting a decision rule to a black-box metric: offsets and a scale, by coordinate search."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
from typing_extensions import override

from blendr.data.target import Target
from blendr.metrics.base import Metric
from blendr.metrics.calibration import Calibration
from blendr.metrics.rules import (
    LENIENT_Z_SCORE,
    DecisionRule,
    RuleLearner,
    format_numbers,
    select_rule_by_cross_validation,
    subsample_rows,
)
from blendr.metrics.thresholds import ClassScales, Threshold, learn_prior_scales
from blendr.typing import FloatArray

STEP_SIZES = (0.5, 0.15)  # one pass over the directions each; in logits, or in standard deviations of the residuals
MAX_DOUBLING_COUNT = 5
SLOPE_STEP = 0.4  # the change in the logarithm of the scale, per unit of step
MAX_SEPARATE_OFFSET_COUNT = 12  # with more outputs, all offsets share one search direction
PRIOR_POWERS = (0.5, 1)
MIN_RELATIVE_IMPROVEMENT = 1e-7  # a smaller change is rounding error, as under a metric of ranks


@dataclass
class Affine(DecisionRule):
    """Multiply by `scale`, add `offsets` and clip to `minimums`. Both arrays have shape (target_count,)."""

    scale: float
    offsets: FloatArray
    minimums: FloatArray

    @override
    def __call__(self, predictions: FloatArray) -> FloatArray:
        """Return the transformed values."""
        return np.maximum(self.scale * predictions + self.offsets, self.minimums)

    def __str__(self) -> str:
        return f"scaled by {self.scale:.3g}, then shifted by {format_numbers(self.offsets)}"


RuleFactory = Callable[[FloatArray], DecisionRule]  # takes an offset per output, then the log scale


def learn_searched_rule(
    metric: Metric, target: Target, predictions: FloatArray, default_rule: DecisionRule
) -> DecisionRule:
    """Return the result of `search_rule` if it beats `default_rule` in cross-validation, else `default_rule`."""
    learners: list[RuleLearner] = [partial(search_rule, metric)]
    if metric.response_type == "labels" and target.task.kind == "multiclass":
        # A scale per class overfits a step function, so it must also beat the one-parameter prior scales.
        prior_learner = partial(learn_prior_scales, lambda rows, labels: -metric.compute_block_error(rows, labels))
        learners.insert(0, prior_learner)
    return select_rule_by_cross_validation(
        metric.compute_block_error, target, predictions, default_rule, *learners,
        is_additive=False, min_z_score=LENIENT_Z_SCORE,
    )  # fmt: skip


def search_rule(metric: Metric, target: Target, predictions: FloatArray) -> DecisionRule:
    """Minimize the exact error over a few parameters, with about seven calls of the metric for each.

    Parameters
    ----------
    metric : Metric
    target : Target
    predictions : ndarray of shape (row_count, output_count)

    Returns
    -------
    DecisionRule
        An affine map of values or of logits, or thresholds or class scales for a metric of labels.
        The metric's default rule if no parameter lowers the error.
    """
    target, predictions = subsample_rows(target, predictions)
    create_rule = _get_rule_factory(metric, target, predictions)

    def compute_error(parameters: FloatArray) -> float:
        error = metric.compute_block_error(target, create_rule(parameters)(predictions))
        return error if np.isfinite(error) else np.inf

    starts = _list_starts(target)
    errors = [compute_error(start) for start in starts]
    parameters, error = starts[np.argmin(errors)], min(errors)
    for step_size in STEP_SIZES:
        for direction in _list_directions(metric, target):
            parameters, error = _search_line(compute_error, parameters, error, step_size * direction)
    return create_rule(parameters) if _is_improvement(error, errors[0]) else metric.get_default_rule(target.task)


def prefers_equal_priors(metric: Metric, target: Target, probabilities: FloatArray) -> bool:
    """Return whether shifting `probabilities` fully to equal priors beats shifting them partly or not at all."""
    create_rule = _get_rule_factory(metric, target, probabilities)
    rules = [create_rule(start) for start in _list_starts(target)]
    *other_errors, balanced_error = (metric.compute_block_error(target, rule(probabilities)) for rule in rules)
    return _is_improvement(balanced_error, min(other_errors))


def _is_improvement(new_error: float, old_error: float) -> bool:
    return bool(new_error + MIN_RELATIVE_IMPROVEMENT * abs(new_error) < old_error)


def _compute_prior_offsets(target: Target) -> FloatArray:
    """Return the logit offsets that make all classes equally frequent."""
    frequencies = np.clip(target.mean(target.y), 1 / (len(target) + 1), 1 - 1 / (len(target) + 1))
    if target.task.kind == "multiclass":
        return np.asarray(np.log(frequencies.max() / frequencies))
    return np.asarray(-scipy.special.logit(frequencies))


def _list_starts(target: Target) -> list[FloatArray]:
    """Return the identity, then shifts toward equal priors: near the identity, a rare class may never be predicted."""
    starts: list[FloatArray] = [np.zeros(target.task.output_count + 1)]
    if target.task.is_classification:
        starts += [np.append(power * _compute_prior_offsets(target), 0) for power in PRIOR_POWERS]
    return starts


def _list_directions(metric: Metric, target: Target) -> list[FloatArray]:
    output_count = target.task.output_count
    axes = np.eye(output_count + 1)
    if output_count <= MAX_SEPARATE_OFFSET_COUNT:
        directions = list(axes[:-1])
    elif target.task.kind == "multiclass":
        directions = [np.append(_compute_prior_offsets(target) / 2, 0)]
    else:
        directions = [axes[:-1].sum(axis=0)]
    return directions if metric.response_type == "labels" else [*directions, SLOPE_STEP * axes[-1]]


def _get_rule_factory(metric: Metric, target: Target, predictions: FloatArray) -> RuleFactory:
    is_multiclass = target.task.kind == "multiclass"
    if metric.response_type == "labels" and is_multiclass:
        return lambda parameters: ClassScales(np.exp(parameters[:-1]))
    if metric.response_type == "labels":
        return lambda parameters: Threshold(scipy.special.expit(-parameters[:-1]))

    def create_calibration(parameters: FloatArray) -> DecisionRule:
        # Scaling after the shift keeps the decision boundary, so the parameters are nearly independent.
        slope = float(np.exp(parameters[-1]))
        return Calibration(is_multiclass, slope, slope * parameters[:-1])

    if target.task.is_classification:
        return create_calibration
    means = target.mean(predictions)
    residual_scales = np.sqrt(target.mean((predictions - target.y) ** 2))
    # Clip from below for a non-negative target, since the metric may take a logarithm or a square root.
    minimums = np.where(target.y.min(axis=0) >= 0, np.minimum(target.y.min(axis=0), predictions.min(axis=0)), -np.inf)
    # Small steps of the scale must move the predictions about as far as steps of the offset do.
    prediction_std = np.sqrt(target.compute_variance(predictions)).mean()
    scale_unit = min(1.0, float(residual_scales.mean() / (SLOPE_STEP * prediction_std))) if prediction_std > 0 else 0.0

    def create_affine(parameters: FloatArray) -> DecisionRule:
        scale = float(np.exp(scale_unit * parameters[-1]))
        return Affine(scale, (1 - scale) * means + parameters[:-1] * residual_scales, minimums)

    return create_affine


def _search_line(
    compute_error: Callable[[FloatArray], float], origin: FloatArray, origin_error: float, step: FloatArray
) -> tuple[FloatArray, float]:
    """Bracket a minimum along `step` by doubling, then try the vertex of the parabola through the bracket."""
    errors = {0.0: origin_error}  # by multiple of `step`

    def evaluate(multiple: float) -> float:
        errors[multiple] = compute_error(origin + multiple * step)
        return errors[multiple]

    best = 0.0
    for sign in (1.0, -1.0):
        if _is_improvement(evaluate(sign), origin_error):
            best = sign
            break
    for _ in range(MAX_DOUBLING_COUNT if best else 0):
        if not _is_improvement(evaluate(2 * best), errors[best]):
            break
        best *= 2
    multiples = sorted(errors)
    bracket_start = max(multiples.index(best) - 1, 0)
    bracket = multiples[bracket_start : bracket_start + 3]
    bracket_errors = np.array([errors[multiple] for multiple in bracket])
    if bracket[1] == best and len(bracket) == 3 and _is_improvement(errors[best], bracket_errors.max()):
        slopes = np.diff(bracket_errors) / np.diff(bracket)
        if np.isfinite(slopes).all() and slopes[1] > slopes[0]:
            # A parabola's derivative is linear, and equals each chord's slope at the chord's midpoint.
            midpoints = (np.array(bracket[:-1]) + bracket[1:]) / 2
            vertex = float(np.interp(0, slopes, midpoints))
            best = vertex if _is_improvement(evaluate(vertex), errors[best]) else best
    return origin + best * step, errors[best]
