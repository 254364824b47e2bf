"""Metrics of predicted labels, each a function of the confusion counts."""

import numpy as np
from typing_extensions import override

from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target, Task, TaskKind
from blendr.metrics.base import ScanResult, UnitOptimumMetric, divide_or_zero
from blendr.metrics.label_scans import scan_binary_counts, scan_class_counts
from blendr.metrics.rules import DecisionRule, select_rule_by_cross_validation
from blendr.metrics.thresholds import (
    ClassScales,
    Threshold,
    learn_prior_scales,
    learn_scales,
    learn_shared_threshold,
    learn_threshold,
)
from blendr.typing import AnyArray, FloatArray


class LabelMetric(UnitOptimumMetric):
    """A metric of confusion counts. Several targets score the mean over targets."""

    response_type = "labels"
    kinds: tuple[TaskKind, ...] = ("binary", "multiclass")
    requires_fitted_rule = True

    def score_from_counts(self, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray) -> FloatArray:
        """Compute the score from weighted confusion counts.

        Parameters
        ----------
        true_positives, actual, predicted : ndarray of shape (..., class_count)
            The weight of each class's correct predictions, of its rows, and of all predictions of it.

        Returns
        -------
        ndarray of shape (...)
        """
        raise NotImplementedError

    @override
    def measure(self, target: Target, decisions: AnyArray) -> float:
        class_count = len(target.task.classes[0])
        scores = []
        for y_true, y_pred in zip(target.codes.T, decisions.T, strict=True):
            pair_weights = np.bincount(y_true * class_count + y_pred, target.sample_weight, class_count**2)
            confusion = pair_weights.reshape(class_count, class_count).astype(np.float64)
            scores.append(self.score_from_counts(confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)))
        return float(np.mean(scores))

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        if task.kind == "multiclass":
            return ClassScales(np.ones(task.output_count))
        return Threshold(np.full(task.output_count, 0.5))

    @override
    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        if not self.requires_fitted_rule:
            return select_rule_by_cross_validation(
                self.compute_error, target, predictions, self.get_default_rule(target.task), self._fit_rule
            )
        if target.task.kind == "multiclass":
            default_rule = learn_prior_scales(self.measure, target, predictions)
            return select_rule_by_cross_validation(
                self.compute_error, target, predictions, default_rule, self._fit_rule
            )
        return self._fit_rule(target, predictions)

    def _fit_rule(self, target: Target, predictions: FloatArray) -> DecisionRule:
        if target.task.kind == "multiclass":
            return learn_scales(self.measure, self.score_from_counts, target, predictions)
        sign = 1 if self.greater_is_better else -1
        return learn_threshold(lambda *counts: sign * self.score_from_counts(*counts), target, predictions)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        y_true, weights = target.kernel_arrays
        row_count = len(target)
        actual = target.mean(target.y) * row_count
        if target.task.kind == "multiclass":
            codes, value_range = np.ascontiguousarray(target.codes[:, 0]), np.ptp(view.value_ranges)
            # A class cannot become the most probable if the base has it behind by more than this, under any step.
            max_deficit = np.abs(steps).max() * value_range / max(1 - steps.max(), 1e-9) + 1e-12
            counts = view.scan_steps(scan_class_counts, steps, base, codes, weights, max_deficit)
            scores = self.score_from_counts(counts[..., 0], actual, counts[..., 1])
        else:
            counts = view.scan_steps(scan_binary_counts, steps, base, y_true, weights)
            true_positives, predicted = counts[..., 0], counts[..., 1]
            true_negatives = row_count - actual - predicted + true_positives
            target_scores = self.score_from_counts(
                np.stack([true_negatives, true_positives], axis=-1),
                np.stack([row_count - actual, actual], axis=-1),
                np.stack([row_count - predicted, predicted], axis=-1),
            )
            scores = target_scores.mean(axis=-1)
        return np.vectorize(self.score_to_error)(scores), 0.0


class ColumnAccuracy(LabelMetric):
    """The fraction of correct labels: with several targets, 1 minus the Hamming loss."""

    name = "column_accuracy"
    requires_fitted_rule = False

    @override
    def score_from_counts(self, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray) -> FloatArray:
        scores: FloatArray = true_positives.sum(axis=-1) / actual.sum(axis=-1)
        return scores


class Accuracy(ColumnAccuracy):
    """The fraction of rows in which every label is correct, as in scikit-learn."""

    name = "accuracy"

    @override
    def measure(self, target: Target, decisions: AnyArray) -> float:
        if not target.task.is_multilabel:
            return super().measure(target, decisions)
        return float(target.mean((decisions == target.codes).all(axis=1)))

    @override
    def _fit_rule(self, target: Target, predictions: FloatArray) -> DecisionRule:
        if target.task.is_multilabel:
            return learn_shared_threshold(self.compute_error, target, predictions)
        return super()._fit_rule(target, predictions)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        return None if target.task.is_multilabel else super().scan(view, target, base, steps)


class BalancedAccuracy(LabelMetric):
    """The mean recall of the classes that occur."""

    name = "balanced_accuracy"

    @override
    def score_from_counts(self, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray) -> FloatArray:
        scores: FloatArray = divide_or_zero(true_positives, actual).sum(axis=-1) / (actual > 0).sum(axis=-1)
        return scores


class MCC(LabelMetric):
    """Matthews correlation coefficient; 0 if the labels or the predictions are constant."""

    name = "mcc"

    @override
    def score_from_counts(self, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray) -> FloatArray:
        weight_sum = actual.sum(axis=-1, keepdims=True)
        actual_fractions, predicted_fractions = actual / weight_sum, predicted / weight_sum
        accuracy = (true_positives / weight_sum).sum(axis=-1)
        covariance = accuracy - (actual_fractions * predicted_fractions).sum(axis=-1)
        variance_product = (1 - (predicted_fractions**2).sum(axis=-1)) * (1 - (actual_fractions**2).sum(axis=-1))
        return divide_or_zero(covariance, np.sqrt(np.where(variance_product > 1e-14, variance_product, 0)))


class PositiveLikelihoodRatio(LabelMetric):
    """True positive rate over false positive rate; 1 where that is undefined, as in scikit-learn's scorer."""

    name = "positive_likelihood_ratio"
    kinds = ("binary",)
    is_class_symmetric = False
    perfect = float("inf")

    @override
    def score_from_counts(self, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray) -> FloatArray:
        recalls = divide_or_zero(true_positives, actual)
        return _compute_likelihood_ratio(recalls[..., 1], 1 - recalls[..., 0], actual)

    @override
    def score_to_error(self, score: float) -> float:
        """Map the unbounded score to (0, 1]."""
        return 1 / (1 + score)

    @override
    def error_to_score(self, error: float) -> float:
        return 1 / error - 1


class NegativeLikelihoodRatio(LabelMetric):
    """False negative rate over true negative rate; 1 where that is undefined, as in scikit-learn's scorer."""

    name = "negative_likelihood_ratio"
    kinds = ("binary",)
    is_class_symmetric = False
    greater_is_better = False
    perfect = 0.0

    @override
    def score_from_counts(self, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray) -> FloatArray:
        recalls = divide_or_zero(true_positives, actual)
        return _compute_likelihood_ratio(1 - recalls[..., 1], recalls[..., 0], actual)


def _compute_likelihood_ratio(
    rate_in_positives: FloatArray, rate_in_negatives: FloatArray, actual: FloatArray
) -> FloatArray:
    # The tolerance absorbs the rounding of weighted counts.
    is_defined = (rate_in_negatives > 1e-7) & (actual > 0).all(axis=-1)
    return np.where(is_defined, divide_or_zero(rate_in_positives, rate_in_negatives), 1)
