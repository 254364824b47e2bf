"""Rules that turn probabilities into labels: a threshold for two classes, a scale per class for more."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from typing_extensions import override

from blendr.data.target import Target
from blendr.metrics.rules import DecisionRule, format_numbers, subsample_rows
from blendr.typing import AnyArray, FloatArray, IntArray

CountScorer = Callable[[AnyArray, AnyArray, AnyArray], FloatArray]  # takes (true_positives, actual, predicted)
DecisionScorer = Callable[[Target, AnyArray], float]
CANDIDATE_THRESHOLD_COUNT = 400
SHARED_THRESHOLDS = np.linspace(0.05, 0.95, 19)
PRIOR_POWERS = (0, 0.25, 0.5, 0.75, 1)
SCALE_FACTORS = np.exp([0, -0.15, 0.15, -0.4, 0.4, -0.8, 0.8, -1.4, 1.4])  # smallest change first, so that it wins ties
SCALE_PASS_COUNT = 2


@dataclass
class Threshold(DecisionRule):
    """Predict the positive class above `thresholds`, of shape (target_count,)."""

    thresholds: FloatArray

    @override
    def __call__(self, predictions: FloatArray) -> IntArray:
        return (predictions > self.thresholds).astype(np.int32)

    def __str__(self) -> str:
        return f"positive above {format_numbers(self.thresholds)}"


@dataclass
class ClassScales(DecisionRule):
    """Predict the class with the highest probability after multiplying by `scales`, of shape (class_count,)."""

    scales: FloatArray

    @override
    def __call__(self, predictions: FloatArray) -> IntArray:
        class_codes: IntArray = (predictions * self.scales).argmax(axis=1)[:, None]
        return class_codes

    def __str__(self) -> str:
        return "likeliest class" + (
            "" if (self.scales == 1).all() else f", after scaling by {format_numbers(self.scales)}"
        )


def learn_threshold(from_counts: CountScorer, target: Target, predictions: FloatArray) -> DecisionRule:
    """Fit one threshold per column of `predictions`, of shape (row_count, target_count), to maximize `from_counts`."""
    column_pairs = zip(target.y.T, predictions.T, strict=True)
    thresholds = [_find_best_threshold(from_counts, y_true, target.weights, scores) for y_true, scores in column_pairs]
    return Threshold(np.array(thresholds))


def learn_shared_threshold(compute_error: DecisionScorer, target: Target, predictions: FloatArray) -> DecisionRule:
    """Select one threshold for all columns of `predictions` from a grid, to minimize `compute_error`."""
    target, predictions = subsample_rows(target, predictions)
    rules = [Threshold(np.full(target.task.output_count, threshold)) for threshold in SHARED_THRESHOLDS]
    return min(rules, key=lambda rule: compute_error(target, rule(predictions)))


def _find_best_threshold(
    from_counts: CountScorer, y_true: FloatArray, weights: FloatArray, scores: FloatArray
) -> float:
    order = np.argsort(scores)
    sorted_scores = scores[order]
    one_hot = np.column_stack([1 - y_true, y_true])
    cumulative_weights = np.cumsum(one_hot[order] * weights[order, None], axis=0)
    actual = cumulative_weights[-1]
    if not actual.all():
        return 0.5

    # Candidates are quantiles of the class-balanced distribution, so that a rare class gets half of them.
    quantiles = (np.arange(CANDIDATE_THRESHOLD_COUNT) + 0.5) / CANDIDATE_THRESHOLD_COUNT
    quantile_indices = np.searchsorted(cumulative_weights @ (0.5 / actual), quantiles)
    last_negative_indices = np.searchsorted(sorted_scores, sorted_scores[quantile_indices], side="right") - 1
    weights_below = cumulative_weights[last_negative_indices]
    true_positives = np.column_stack([weights_below[:, 0], actual[1] - weights_below[:, 1]])
    predicted_negatives = weights_below.sum(axis=1)
    predicted = np.column_stack([predicted_negatives, actual.sum() - predicted_negatives])
    curve = from_counts(true_positives, actual, predicted)

    # The maximum of the raw curve is mostly noise. Use that of the smoothed curve, unless it is clearly lower.
    minority_count = min(y_true.sum(), len(y_true) - y_true.sum())
    bandwidth = 0.3 * CANDIDATE_THRESHOLD_COUNT * minority_count ** (-1 / 3)
    smoothed_peak = scipy.ndimage.gaussian_filter1d(curve, bandwidth, mode="nearest").argmax()
    raw_peak = curve.argmax()
    tolerance = np.sqrt(max(1 - curve[raw_peak], 0) / minority_count) / 2
    peak = smoothed_peak if curve[smoothed_peak] >= curve[raw_peak] - tolerance else raw_peak
    index = last_negative_indices[peak]
    return float(sorted_scores[index : index + 2].mean())


def learn_prior_scales(measure: DecisionScorer, target: Target, predictions: FloatArray) -> ClassScales:
    """Divide by the power of each class's frequency that maximizes `measure`: one parameter for any class count."""
    target, predictions = subsample_rows(target, predictions)
    frequencies = np.maximum(target.mean(target.y), 1 / len(target))
    rules = [ClassScales((frequencies.max() / frequencies) ** power) for power in PRIOR_POWERS]
    return max(rules, key=lambda rule: measure(target, rule(predictions)))


def learn_scales(
    measure: DecisionScorer, from_counts: CountScorer, target: Target, predictions: FloatArray
) -> DecisionRule:
    """Fit a scale per class by coordinate ascent on `from_counts`, starting from the prior scales."""
    scales = learn_prior_scales(measure, target, predictions).scales
    target, predictions = subsample_rows(target, predictions)
    y_true, class_count = target.codes[:, 0], len(scales)
    actual = np.bincount(y_true, target.weights, class_count)
    for code in list(range(class_count)) * SCALE_PASS_COUNT:
        other_scores = predictions * np.where(np.arange(class_count) == code, 0, scales)
        best_other_codes, best_other_scores = other_scores.argmax(axis=1), other_scores.max(axis=1)
        factor_scores = []
        for factor in SCALE_FACTORS:
            class_scores = predictions[:, code] * (scales[code] * factor)
            y_pred = np.where(class_scores > best_other_scores, code, best_other_codes)
            true_positives = np.bincount(y_pred, target.weights * (y_pred == y_true), class_count)
            predicted = np.bincount(y_pred, target.weights, class_count)
            factor_scores.append(from_counts(true_positives, actual, predicted))
        scales[code] *= SCALE_FACTORS[np.argmax(factor_scores)]
    return ClassScales(scales)
