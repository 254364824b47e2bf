"""The interface of a metric: an exact score, and the properties that blenders may rely on."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target, Task, TaskKind
from blendr.metrics.losses import Loss, SquaredLoss
from blendr.metrics.rules import DecisionRule
from blendr.typing import AnyArray, FloatArray, IntArray

ResponseType = Literal["values", "probabilities", "labels"]
ScanResult = tuple[FloatArray, FloatArray | float]  # each candidate's error, and a bound on its approximation error
UNBOUNDED = 1e100  # the error bound of an estimate that has none; kernels cannot use infinity


class Metric:
    """Base class of all metrics. A subclass sets `name` and implements `measure`; the rest is optional.

    Members output *predictions*. A decision rule turns them into the *decisions* that `measure` scores.
    """

    name: str
    response_type: ResponseType = "values"  # what the decisions are
    kinds: tuple[TaskKind, ...] = ("regression",)  # the supported tasks
    greater_is_better = False
    perfect = 0.0  # the best possible score
    is_rank_based = False  # the score depends only on the order of the decisions
    is_shift_invariant = False  # adding a constant to the decisions does not change the score
    ignores_group_offsets = False  # adding a constant per metric group does not change the score
    is_class_symmetric = True  # swapping two classes does not change the score
    is_squared_error = False  # the error is a function of the mean squared errors: see `compute_error_from_mse`
    has_surrogate_loss = True  # a lower surrogate loss indicates a better score
    is_thread_safe = True  # `measure` may run in several threads at once
    requires_fitted_rule = False  # scores under the default rule are too poor to compare members by
    space = "raw"  # the space in which averaging suits the metric
    columns: Sequence[str] | None = None  # the entries of `Target.columns` that `measure` reads
    label_column_count = 1  # the columns that make up one target

    def __repr__(self) -> str:
        return self.name

    @property
    def base_metric(self) -> "Metric":
        """The metric without any average over groups."""
        return self

    def measure(self, target: Target, decisions: AnyArray) -> float:
        """Compute the exact score, in the metric's own units.

        Parameters
        ----------
        target : Target
            Ground truth and row weights.
        decisions : ndarray of shape (row_count, column_count)
            Output of a decision rule: values, probabilities or class codes.

        Returns
        -------
        float
        """
        raise NotImplementedError

    def score_decisions(self, target: Target, decisions: AnyArray) -> float:
        """Call `measure`. If labels are missing, score each target on its labelled rows, and average the scores."""
        if target.label_mask is None:
            return self.measure(target, decisions)
        scores = [
            self.measure(output, decisions[row_indices, index, None])
            for index, (row_indices, output) in enumerate(target.labelled_outputs)
            if output.weight_sum > 0
        ]
        return compute_defined_mean(scores)

    def score_predictions(self, target: Target, predictions: FloatArray) -> float:
        """Score `predictions` of shape (row_count, output_count) under the default decision rule."""
        clipped = self.clip_probabilities(target.task, np.asarray(predictions, dtype=np.float64))
        default_rule = self.get_default_rule(target.task)
        return self.score_decisions(target, default_rule(clipped))

    def requires_probabilities(self, task: Task) -> bool:
        """Return whether predictions for `task` must lie in [0, 1]."""
        return task.is_classification and not self.is_rank_based

    def clip_probabilities(self, task: Task, predictions: FloatArray) -> FloatArray:
        """Clip probabilities to [0, 1] and normalize each row's classes. Other predictions are returned unchanged."""
        if not self.requires_probabilities(task):
            return predictions
        if task.kind == "binary":
            return np.clip(predictions, 0, 1)
        clipped = np.maximum(predictions, 0)
        row_sums = clipped.sum(axis=1, keepdims=True)
        uniform = np.full_like(clipped, 1 / task.output_count)
        normalized: FloatArray = np.divide(clipped, row_sums, out=uniform, where=row_sums > 0)
        return normalized

    def score_to_error(self, score: float) -> float:
        """Convert a score to an error: its distance from the perfect score."""
        return self.perfect - score if self.greater_is_better else score - self.perfect

    def error_to_score(self, error: float) -> float:
        """Convert an error back to a score."""
        return self.perfect - error if self.greater_is_better else self.perfect + error

    def compute_error(self, target: Target, decisions: AnyArray) -> float:
        """Compute the exact error of `decisions`; lower is better for every metric."""
        return self.score_to_error(self.score_decisions(target, decisions))

    def compute_block_error(self, target: Target, decisions: AnyArray) -> float:
        """Compute the error on a small block of rows; NaN where it is undefined."""
        return self.compute_error(target, decisions)

    def resolve_response_type(self, columns: list[AnyArray], has_class_columns: bool) -> ResponseType:
        """Return the type of decisions for these raw target `columns`, where it depends on the data."""
        return self.response_type

    def derive_target(self, labels: Target) -> Target:
        """Convert the encoded label columns to a target with one column per output, where the two differ."""
        return labels

    def validate_target(self, target: Target) -> None:
        """Raise InputError for a target that this metric cannot score."""

    def get_default_rule(self, task: Task) -> DecisionRule:
        """Return the rule that needs no fitting: rounding, the most probable class, or the identity."""
        return DecisionRule()

    def has_learned_rule(self, refine: bool) -> bool:
        """Return whether `learn_rule` reads its predictions, which are expensive to compute."""
        return (refine or self.response_type == "labels") and type(self).learn_rule is not Metric.learn_rule

    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        """Fit the decision rule.

        Parameters
        ----------
        target : Target
            Ground truth and row weights.
        predictions : ndarray of shape (row_count, output_count)
            Blend output for the rows of `target`.
        refine : bool
            Also allow rules that change values or probabilities, such as clipping and calibration.

        Returns
        -------
        DecisionRule
        """
        return self.get_default_rule(target.task)

    def learn_trial_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        """Fit a rule under which to compare candidate blends. It need not be validated, so it can be cheaper."""
        return self.learn_rule(target, predictions, False)

    def balance_weights(self, target: Target) -> Target:
        """Return `target` reweighted so that the mean loss tracks the score. The score itself is unchanged."""
        return target

    def weight_training_rows(self, target: Target) -> Target:
        """Return `target` with row weights under which a model's standard loss approximates this metric."""
        return self.balance_weights(target)

    def transform_values(self, values: FloatArray) -> FloatArray:
        """Map values into the metric's `space`."""
        return values

    def loss(self, target: Target, predictions: FloatArray | None = None) -> Loss:
        """Return the smooth surrogate loss, in the metric's `space`. A typical blend's `predictions` set its scale."""
        return SquaredLoss(target, self.transform_values(target.y))

    def compute_error_from_mse(self, target: Target, squares: FloatArray) -> FloatArray:
        """Compute errors of shape (...) from mean squared errors of shape (..., output_count)."""
        errors: FloatArray = squares.mean(axis=-1)
        return errors

    def reduce_inputs(self, view: PredictionView, target: Target) -> tuple[PredictionView, Target] | None:
        """Return smaller inputs that give every convex blend the same score, or None if there are none."""
        return None

    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        """Score the candidate `(1 - step) * base + step * member` for every member, in one compiled pass.

        Parameters
        ----------
        view : PredictionView
            The members, on the rows of `target`.
        target : Target
            Ground truth and row weights.
        base : ndarray of shape (row_count, output_count)
            The current blend.
        steps : ndarray of shape (member_count,)
            Each member's step size.

        Returns
        -------
        tuple of (errors, error_bounds), or None
            `errors` has shape (member_count,). Greedy selection discards candidates by `error_bounds`, so they must
            hold for any data; 0 means exact up to float64 rounding. None if the metric has no kernel for this task.
        """
        return None


class UnitOptimumMetric(Metric):
    """A metric for which greater is better and the optimum is 1."""

    greater_is_better = True
    perfect = 1.0


def find_contenders(errors: FloatArray, error_bounds: FloatArray, best_count: int = 1) -> IntArray:
    """Return the indices of the candidates that can be among the `best_count` best, given their `error_bounds`."""
    cutoff = np.sort(errors + error_bounds)[:best_count][-1]
    return np.flatnonzero(errors - error_bounds <= cutoff)


def compute_defined_mean(scores: FloatArray | list[float]) -> float:
    """Average per-column scores, skipping those that are NaN because a class is absent."""
    defined_scores = [score for score in scores if not np.isnan(score)]
    return float(sum(defined_scores) / len(defined_scores)) if defined_scores else float("nan")


def divide_or_zero(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divide elementwise; 0 where `denominator` is not positive."""
    is_positive = denominator > 0
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), 0)


def compute_error_ratio(errors: FloatArray, baseline_errors: FloatArray) -> FloatArray:
    """Divide elementwise. As in scikit-learn, a baseline of 0 gives 0 for an error of 0, and otherwise 1."""
    return np.where(baseline_errors > 0, divide_or_zero(errors, baseline_errors), errors > 0)


def equalize_weights(target: Target, codes: IntArray) -> Target:
    """Scale the row weights so that each code in `codes`, of shape (row_count,), has the same total weight."""
    totals = np.bincount(codes, target.weights).astype(np.float64)
    return target.scale_weights(divide_or_zero(np.ones_like(totals), totals)[codes])
