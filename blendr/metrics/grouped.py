"""Any metric, computed within each group of rows and averaged over the groups."""

from functools import partial

import numpy as np
import pandas as pd
from typing_extensions import override

from blendr.arrays import threads
from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target, Task
from blendr.metrics.base import Metric, ResponseType, ScanResult, equalize_weights
from blendr.metrics.custom import CustomMetric, compute_error_or_nan
from blendr.metrics.group_scorers import GroupScorer, RowMeanScorer, create_group_scorer
from blendr.metrics.losses import Loss
from blendr.metrics.retrieval import QueryMetric
from blendr.metrics.rule_search import learn_searched_rule, search_rule
from blendr.metrics.rules import DecisionRule, select_rule_by_cross_validation
from blendr.typing import AnyArray, FloatArray, IntArray

_IS_CENTERED = "is centered in groups"  # a key in the cache of a view
_INHERITED_ATTRIBUTES = (
    "name", "response_type", "kinds", "greater_is_better", "perfect", "is_rank_based", "is_class_symmetric",
    "has_surrogate_loss", "requires_fitted_rule", "space", "columns", "is_thread_safe",
)  # fmt: skip


class GroupedMetric(Metric):
    """The unweighted mean of `metric` over the groups `target.metric_group_ids` in which it is defined."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        for attribute in _INHERITED_ATTRIBUTES:
            setattr(self, attribute, getattr(metric, attribute))
        self.ignores_group_offsets = metric.is_rank_based or metric.is_shift_invariant

    @property
    @override
    def base_metric(self) -> Metric:
        """The metric of one group."""
        return self.metric

    def _get_scorer(self, target: Target) -> GroupScorer:
        if self not in target.cache:
            target.cache[self] = create_group_scorer(self.metric, target)
        scorer: GroupScorer = target.cache[self]
        return scorer

    @override
    def measure(self, target: Target, decisions: AnyArray) -> float:
        """Return the mean of the groups' scores."""
        return self._get_scorer(target).score(decisions)

    @override
    def compute_block_error(self, target: Target, decisions: AnyArray) -> float:
        if isinstance(self.metric, CustomMetric):
            return compute_error_or_nan(self, target, decisions)
        return self.compute_error(target, decisions)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        """Score every candidate with the groups' scorer."""
        scorer = self._get_scorer(target)
        if isinstance(scorer, RowMeanScorer):
            return self.metric.scan(view, _equalize_groups(target), base, steps)
        if not scorer.can_scan or self.space != "raw":
            return None
        default_rule = self.get_default_rule(target.task)
        base = np.asfortranarray(base, dtype=np.float64)

        def scan_candidates(positions: IntArray) -> list[float]:
            blend, errors = np.empty_like(base), []
            for position in positions.tolist():
                view.apply_step(position, steps[position], base, blend)
                decisions = default_rule(self.clip_probabilities(target.task, blend))
                errors.append(self.score_to_error(scorer.score(decisions)))
            return errors

        errors = np.concatenate(threads.map_partitions(scan_candidates, len(view), view.element_count))
        return None if np.isnan(errors).any() else (errors, 0.0)

    @override
    def balance_weights(self, target: Target) -> Target:
        """Give each group the same total weight."""
        if isinstance(self.metric, CustomMetric | QueryMetric):  # these would score other weights differently
            return target
        return _equalize_groups(self.metric.balance_weights(target))

    @override
    def weight_training_rows(self, target: Target) -> Target:
        """Delegate to the metric of one group. Extra rows belong to no real group, so groups are not balanced here."""
        return self.metric.weight_training_rows(target)

    @override
    def reduce_inputs(self, view: PredictionView, target: Target) -> tuple[PredictionView, Target] | None:
        """Center the members in each group, so that least squares ignores the group offsets as the metric does.

        The target stays as it is: its group means are orthogonal to the centered members.
        """
        if not self.ignores_group_offsets or _IS_CENTERED in view.cache:
            return None
        codes = pd.factorize(target.metric_group_ids)[0]
        group_weights = np.bincount(codes, target.weights)

        def center_member(_: int, values: FloatArray) -> FloatArray:
            means = np.array([np.bincount(codes, target.weights * column) / group_weights for column in values])
            centered: FloatArray = values - means[:, codes]
            return centered

        centered_view = view.transform_cached("centered in groups", center_member)
        centered_view.cache[_IS_CENTERED] = True
        return centered_view, target

    @override
    def has_learned_rule(self, refine: bool) -> bool:
        """Return whether the metric of one group has a learned rule."""
        return self.metric.has_learned_rule(refine)

    @override
    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        """Fit one rule for all groups, and validate it on the mean over groups."""
        default_rule = self.get_default_rule(target.task)
        if not self.has_learned_rule(refine):
            return default_rule
        if isinstance(self.metric, CustomMetric):
            return learn_searched_rule(self, target, predictions, default_rule)
        target = self.balance_weights(target)
        if self.response_type != "labels":
            learner = partial(self.metric.learn_rule, refine=True)
            return select_rule_by_cross_validation(self.compute_error, target, predictions, default_rule, learner)
        pooled_rule = self.metric.learn_rule(target, predictions, refine)
        if not target.task.is_classification:
            return pooled_rule
        # The best threshold for a mean over small groups is not the best one for the pooled rows.
        return learn_searched_rule(self, target, predictions, pooled_rule)

    @override
    def learn_trial_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        """Fit a rule to compare blends under. For a custom metric, skip the rule's cross-validation."""
        if isinstance(self.metric, CustomMetric) and self.has_learned_rule(refine):
            return search_rule(self, target, predictions)
        return super().learn_trial_rule(target, predictions, refine)

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        return self.metric.get_default_rule(task)

    @override
    def score_to_error(self, score: float) -> float:
        return self.metric.score_to_error(score)

    @override
    def error_to_score(self, error: float) -> float:
        return self.metric.error_to_score(error)

    @override
    def resolve_response_type(self, columns: list[AnyArray], has_class_columns: bool) -> ResponseType:
        return self.metric.resolve_response_type(columns, has_class_columns)

    @override
    def validate_target(self, target: Target) -> None:
        self.metric.validate_target(target)

    @override
    def transform_values(self, values: FloatArray) -> FloatArray:
        return self.metric.transform_values(values)

    @override
    def loss(self, target: Target, predictions: FloatArray | None = None) -> Loss:
        """Delegate to the metric of one group. The groups are balanced by the weights of `target`."""
        return self.metric.loss(target, predictions)


def _equalize_groups(target: Target) -> Target:
    return equalize_weights(target, pd.factorize(target.metric_group_ids)[0])
