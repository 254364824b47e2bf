"""Scoring every group of a target at once, with what depends only on the labels computed in advance."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from typing_extensions import override

from blendr.data.target import Target
from blendr.metrics.absolute import MAE, MAPE, SMAPE
from blendr.metrics.base import Metric, compute_error_ratio, divide_or_zero
from blendr.metrics.correlation import Pearson, Spearman
from blendr.metrics.deviance import GammaDeviance, PoissonDeviance
from blendr.metrics.group_moments import compute_rank_moments, compute_score_moments
from blendr.metrics.labels import LabelMetric
from blendr.metrics.probability import Brier, LogLoss
from blendr.metrics.ranking import AUC, Gini
from blendr.metrics.retrieval import QueryMetric
from blendr.metrics.squared import MSE, MSLE, R2, RMSE, RMSLE
from blendr.metrics.top_k import MapAtK, TopKAccuracy
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

MIN_RANK_VARIANCE = 1e-20  # below this, the variance is the rounding error of constant scores


class GroupScorer:
    """Scores each group by a call of `metric.measure`. Subclasses score all groups in one pass.

    Parameters
    ----------
    metric : Metric
        The metric of one group.
    target : Target
        The rows, with their `metric_group_ids`. Rows of weight 0 are ignored.
    """

    can_scan = False  # fast enough to score every candidate of a greedy round

    def __init__(self, metric: Metric, target: Target) -> None:
        assert target.metric_group_ids is not None
        weighted_indices = np.flatnonzero(target.weights)
        # Codes in order of appearance keep already contiguous groups in input order, which saves a gather per score.
        codes = pd.factorize(target.metric_group_ids[weighted_indices])[0]
        is_sorted = len(codes) == len(target) and bool((np.diff(codes) >= 0).all())
        self._order = None if is_sorted else weighted_indices[np.argsort(codes, kind="stable")]
        self.metric = metric
        self.target = target[slice(None) if self._order is None else self._order]
        self.sizes = np.bincount(codes)
        self.offsets = np.append(0, self.sizes.cumsum())

    @cached_property
    def weights(self) -> FloatArray:
        """Row weights that sum to 1 in each group."""
        return self.target.weights / np.repeat(self.sum_groups(self.target.weights), self.sizes)

    def sum_groups(self, values: FloatArray) -> FloatArray:
        """Sum the sorted rows of `values` by group."""
        return np.add.reduceat(values, self.offsets[:-1], axis=0)

    def center_groups(self, values: FloatArray) -> FloatArray:
        """Subtract the group means from sorted `values` of shape (row_count,). A constant group becomes exactly 0."""
        shifted: FloatArray = values - np.repeat(values[self.offsets[:-1]], self.sizes)
        return shifted - np.repeat(self.sum_groups(self.weights * shifted), self.sizes)

    def score(self, decisions: AnyArray) -> float:
        """Average the scores of the groups in which the metric is defined.

        Parameters
        ----------
        decisions : ndarray of shape (row_count, column_count)
            In the row order of the constructor's `target`.

        Returns
        -------
        float
            NaN if the metric is defined in no group.
        """
        if not len(self.sizes) or not np.isfinite(decisions.sum()):  # the kernels require finite input
            return float("nan")
        return self._score_sorted(decisions if self._order is None else decisions.take(self._order, axis=0))

    def _score_sorted(self, decisions: AnyArray) -> float:
        scores = np.array([self.metric.measure(target, decisions[rows]) for rows, target in self._groups])
        return _average_defined(scores[:, None], ~np.isnan(scores[:, None]))

    @cached_property
    def _groups(self) -> list[tuple[slice, Target]]:
        slices = [slice(start, stop) for start, stop in pairwise(self.offsets.tolist())]
        return [(rows, self.target[rows]) for rows in slices]


class RowMeanScorer(GroupScorer):
    """For a mean over rows, whose mean over groups is a weighted mean over all rows."""

    @cached_property
    def _weighted_target(self) -> Target:
        return self.target.with_weights(self.weights)

    @override
    def _score_sorted(self, decisions: AnyArray) -> float:
        return self.metric.measure(self._weighted_target, decisions)


class _SquaredErrorScorer(GroupScorer):
    can_scan = True

    @cached_property
    def _y_true(self) -> FloatArray:
        return self.metric.transform_values(self.target.y)

    @cached_property
    def _variances(self) -> FloatArray:
        columns = [self.sum_groups(self.weights * self.center_groups(column) ** 2) for column in self._y_true.T]
        return np.column_stack(columns)

    @override
    def _score_sorted(self, decisions: AnyArray) -> float:
        squares = self.metric.transform_values(decisions) - self._y_true
        squares *= squares
        squares *= self.weights[:, None]
        mean_squares = self.sum_groups(squares)
        if isinstance(self.metric, R2):
            return float(1 - compute_error_ratio(mean_squares, self._variances).mean())
        return float(self.metric.compute_error_from_mse(self.target, mean_squares).mean())


class _ConfusionScorer(GroupScorer):
    can_scan = True
    metric: LabelMetric

    def _count_classes(self, codes: IntArray, weights: FloatArray) -> FloatArray:
        class_count = len(self.target.task.classes[0])
        counts = np.bincount(self._first_slots + codes, weights, len(self.sizes) * class_count)
        return np.asarray(counts, dtype=np.float64).reshape(-1, class_count)

    @cached_property
    def _first_slots(self) -> IntArray:
        return np.repeat(np.arange(len(self.sizes)) * len(self.target.task.classes[0]), self.sizes)

    @cached_property
    def _actual(self) -> FloatArray:
        return self._count_classes(self.target.codes[:, 0], self.target.weights)

    @override
    def _score_sorted(self, decisions: AnyArray) -> float:
        y_pred, weights = decisions[:, 0], self.target.weights
        true_positives = self._count_classes(y_pred, weights * (y_pred == self.target.codes[:, 0]))
        predicted = self._count_classes(y_pred, weights)
        return float(self.metric.score_from_counts(true_positives, self._actual, predicted).mean())


class _CovarianceScorer(GroupScorer):
    """For Pearson, Spearman, AUC and Gini. They are undefined in a group whose target is constant."""

    can_scan = True

    @cached_property
    def _target_moments(self) -> tuple[FloatArray, FloatArray]:
        """Weighted deviations (output_count, row_count), and variances (group_count, output_count)."""
        columns = [self._rank_groups(column) if type(self.metric) is Spearman else column for column in self.target.y.T]
        centered = np.array([self.center_groups(column) for column in columns])
        return centered * self.weights, self.sum_groups((centered * centered * self.weights).T)

    def _rank_groups(self, values: FloatArray) -> FloatArray:
        """Return mid-ranks in [0, 1], plus a constant in each group."""
        value_codes = pd.factorize(values, sort=True)[0]
        keys = np.repeat(np.arange(len(self.sizes)), self.sizes) * (value_codes.max() + 1) + value_codes
        tie_ids = np.unique(keys, return_inverse=True)[1]
        tie_weights = np.bincount(tie_ids, self.weights)
        ranks: FloatArray = (np.cumsum(tie_weights) - tie_weights / 2)[tie_ids]
        return ranks

    @override
    def _score_sorted(self, decisions: AnyArray) -> float:
        deviations, target_variances = self._target_moments
        moments = []
        for column, column_deviations in zip(decisions.T, deviations, strict=True):
            arguments = np.ascontiguousarray(column, dtype=np.float64), self.weights, column_deviations, self.offsets
            if self.metric.is_rank_based:
                moments.append(compute_rank_moments(*arguments))
            else:
                moments.append(compute_score_moments(*arguments))
        covariances, variances = np.stack(moments, axis=-1)
        if isinstance(self.metric, AUC):  # AUC = 1/2 + cov(label, rank) / var(label)
            slopes = divide_or_zero(covariances, target_variances)
            scores = 2 * slopes if isinstance(self.metric, Gini) else 0.5 + slopes
        else:
            if self.metric.is_rank_based:
                variances[variances < MIN_RANK_VARIANCE] = 0
            scores = divide_or_zero(covariances, np.sqrt(variances) * np.sqrt(target_variances))
        return _average_defined(scores, target_variances > 0)


class _QueryScorer(GroupScorer):
    """For NDCG and MAP. Weights have no meaning within a query, so each query counts with its mean row weight."""

    can_scan = True
    metric: QueryMetric

    @cached_property
    def _gains(self) -> FloatArray:
        return np.ascontiguousarray(self.metric.compute_gains(self.target.y[:, 0]))

    @cached_property
    def _query_factors(self) -> FloatArray:
        query_weights = self.sum_groups(self.target.weights) / self.sizes
        ideal_sums = self.metric.compute_sums(self._gains, self._gains, self.offsets)
        return divide_or_zero(query_weights / query_weights.sum(), ideal_sums)

    @override
    def _score_sorted(self, decisions: AnyArray) -> float:
        scores = np.ascontiguousarray(decisions[:, 0], dtype=np.float64)
        return float((self.metric.compute_sums(scores, self._gains, self.offsets) * self._query_factors).sum())


# Keyed by exact type, because a subclass may change the formula.
_ROW_MEAN_TYPES = (MSE, MSLE, MAE, MAPE, SMAPE, LogLoss, Brier, PoissonDeviance, GammaDeviance, MapAtK, TopKAccuracy)
_SCORER_BY_METRIC_TYPE: dict[type[Metric], type[GroupScorer]] = {
    **dict.fromkeys(_ROW_MEAN_TYPES, RowMeanScorer),
    **dict.fromkeys((RMSE, RMSLE, R2), _SquaredErrorScorer),
    **dict.fromkeys((Pearson, Spearman, AUC, Gini), _CovarianceScorer),
}


def create_group_scorer(metric: Metric, target: Target) -> GroupScorer:
    """Return the fastest scorer of `metric` for the groups of `target`."""
    if isinstance(metric, QueryMetric):
        return _QueryScorer(metric, target)
    if isinstance(metric, LabelMetric) and target.task.target_count == 1:
        return _ConfusionScorer(metric, target)
    return _SCORER_BY_METRIC_TYPE.get(type(metric), GroupScorer)(metric, target)


def _average_defined(scores: FloatArray, is_defined: BoolArray) -> float:
    """Average `scores`, of shape (group_count, output_count), over the defined outputs and then over the groups."""
    defined_counts = is_defined.sum(axis=1)
    group_scores = scores.sum(axis=1, where=is_defined)[defined_counts > 0] / defined_counts[defined_counts > 0]
    return float(group_scores.mean()) if len(group_scores) else float("nan")
