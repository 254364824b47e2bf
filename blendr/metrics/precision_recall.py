"""Precision, recall, F1 and the Jaccard index, under each of scikit-learn's averages."""

from typing import Literal, get_args

from typing_extensions import override

from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.metrics.base import ScanResult, divide_or_zero
from blendr.metrics.labels import Accuracy, LabelMetric
from blendr.metrics.rules import DecisionRule
from blendr.metrics.thresholds import learn_shared_threshold
from blendr.typing import AnyArray, FloatArray

Statistic = Literal["f1", "precision", "recall", "jaccard"]
Average = Literal["macro", "micro", "weighted", "samples"]
STATISTICS: tuple[Statistic, ...] = get_args(Statistic)
AVERAGES: tuple[Average, ...] = get_args(Average)


def _compute_statistic(
    statistic: Statistic, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray
) -> FloatArray:
    """Compute `statistic` elementwise from confusion counts; 0 where it is undefined."""
    match statistic:
        case "f1":
            return divide_or_zero(2 * true_positives, actual + predicted)
        case "precision":
            return divide_or_zero(true_positives, predicted)
        case "recall":
            return divide_or_zero(true_positives, actual)
        case "jaccard":
            return divide_or_zero(true_positives, actual + predicted - true_positives)


class PositiveClassMetric(LabelMetric):
    """A statistic of the positive class of a binary target.

    Parameters
    ----------
    statistic : {"f1", "precision", "recall", "jaccard"}
    """

    kinds = ("binary",)
    is_class_symmetric = False

    def __init__(self, statistic: Statistic) -> None:
        self.statistic = statistic
        self.name = statistic

    @override
    def score_from_counts(self, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray) -> FloatArray:
        return _compute_statistic(self.statistic, true_positives, actual, predicted)[..., 1]


class AveragedMetric(LabelMetric):
    """A statistic averaged over the classes of one target, or over the positive classes of several.

    Parameters
    ----------
    statistic : {"f1", "precision", "recall", "jaccard"}
    average : {"macro", "micro", "weighted", "samples"}
        As in `sklearn.metrics.f1_score`.
    """

    def __init__(self, statistic: Statistic, average: Average) -> None:
        self.statistic = statistic
        self.average = average
        self.name = "macro_f1" if (statistic, average) == ("f1", "macro") else f"{statistic}_{average}"

    @override
    def validate_target(self, target: Target) -> None:
        if self.average == "samples" and not target.task.is_multilabel:
            raise InputError(f"{self.name} needs several binary targets; got one target. Use {self.statistic}_macro.")

    @override
    def score_from_counts(self, true_positives: FloatArray, actual: FloatArray, predicted: FloatArray) -> FloatArray:
        if self.average == "micro":
            totals = (counts.sum(axis=-1) for counts in (true_positives, actual, predicted))
            return _compute_statistic(self.statistic, *totals)
        class_scores = _compute_statistic(self.statistic, true_positives, actual, predicted)
        if self.average == "weighted":
            return divide_or_zero((class_scores * actual).sum(axis=-1), actual.sum(axis=-1))
        scores: FloatArray = class_scores.sum(axis=-1) / (actual + predicted > 0).sum(axis=-1)
        return scores

    @override
    def measure(self, target: Target, decisions: AnyArray) -> float:
        if not target.task.is_multilabel:
            return super().measure(target, decisions)
        indicators = (target.y * decisions, target.y, decisions)
        if self.average == "samples":
            row_counts = (indicator.sum(axis=1) for indicator in indicators)
            return float(target.mean(_compute_statistic(self.statistic, *row_counts)))
        label_counts = [target.weights @ indicator for indicator in indicators]
        if self.average == "macro":  # unlike an absent class, a label with no positive row counts, as 0
            return float(_compute_statistic(self.statistic, *label_counts).mean())
        return float(self.score_from_counts(*label_counts))

    @override
    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        if not target.task.is_multilabel:
            if self.average == "micro":  # monotonic in accuracy
                return Accuracy().learn_rule(target, predictions, refine)
            return super().learn_rule(target, predictions, refine)
        if self.average in ("macro", "weighted"):  # a sum over labels, so each threshold is independent
            return PositiveClassMetric(self.statistic).learn_rule(target, predictions, refine)
        return learn_shared_threshold(self.compute_error, target, predictions)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        if not target.task.is_multilabel:
            return super().scan(view, target, base, steps)
        if self.average == "macro":
            return PositiveClassMetric(self.statistic).scan(view, target, base, steps)
        return None
