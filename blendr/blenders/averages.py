"""Methods that learn no weights: the best member, and the equal-weight combinations."""

from dataclasses import dataclass

import numpy as np

from blendr.arrays.prediction_view import PredictionView
from blendr.blenders.base import Blender, make_single_member_blend
from blendr.blenders.fits import FittedBlend, Weighted
from blendr.blenders.order import find_best_member
from blendr.errors import InputError
from blendr.pool.pool import Pool
from blendr.typing import FloatArray

TIE_BREAK_WEIGHT = 1e-6  # of the mean prediction, which decides a tied vote


class Best(Blender):
    """Select the best single member."""

    name = "best"
    is_thread_safe = True

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the blend that gives the best member all the weight."""
        return make_single_member_blend(pool, find_best_member(pool))


@dataclass(kw_only=True, eq=False, repr=False)
class Mean(Blender):
    """Average the members with equal weights.

    Parameters
    ----------
    space : {"raw", "logit", "log", "rank"}, optional
        The space in which to average. Defaults to the metric's.
    """

    space: str | None = None

    name = "mean"

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the equal-weight blend in `space`."""
        return Weighted(pool.with_space(self.space), _get_equal_weights(pool))


class Rank(Blender):
    """Average each prediction's quantile in its member's OOF distribution."""

    name = "rank"

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the equal-weight blend in the rank space."""
        return Weighted(pool.with_space("rank"), _get_equal_weights(pool))


class Median(Blender):
    """Take the median of the members, which is robust to outliers."""

    name = "median"

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the element-wise median blend."""
        return _MedianBlend(pool.with_space("raw"), _get_equal_weights(pool))


class Vote(Blender):
    """Take the majority vote of the members' most probable labels."""

    name = "vote"

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the voting blend; raise InputError unless the metric scores labels."""
        if pool.metric.response_type != "labels":
            raise InputError(f"A vote gives labels, but {pool.metric.name} does not score labels. Use mean or median.")
        return _VotingBlend(pool.with_space("raw"), _get_equal_weights(pool))


class _MedianBlend(FittedBlend):
    def combine(self, view: PredictionView) -> FloatArray:
        return view.reduce_members(_compute_median)


class _VotingBlend(FittedBlend):
    def combine(self, view: PredictionView) -> FloatArray:
        return view.reduce_members(self._count_votes)

    def _count_votes(self, batch: FloatArray) -> FloatArray:
        """Reduce (member, output, row) predictions to vote fractions, or to the modal rating for an ordinal task."""
        task = self.space.task
        mean: FloatArray = batch.mean(axis=0, dtype=np.float64)
        if task.kind == "ordinal":
            ratings = [
                _find_modal_rating(batch[:, index], mean[index], levels) for index, levels in enumerate(task.levels)
            ]
            return np.array(ratings)
        if task.kind == "binary":
            vote_mask = batch > 0.5
        else:
            predicted_classes = batch.argmax(axis=1)
            vote_mask = predicted_classes[:, None] == np.arange(task.output_count)[:, None]
        vote_fractions: FloatArray = vote_mask.mean(axis=0)
        return (1 - TIE_BREAK_WEIGHT) * vote_fractions + TIE_BREAK_WEIGHT * mean


def _get_equal_weights(pool: Pool) -> FloatArray:
    return np.full(len(pool), 1 / len(pool))


def _compute_median(batch: FloatArray) -> FloatArray:
    """Return the median over the first axis of a (member, output, row) array."""
    middle_indices = [(len(batch) - 1) // 2, len(batch) // 2]
    sorted_values = np.ascontiguousarray(np.moveaxis(batch, 0, -1))
    sorted_values.sort()  # a vectorized sort is faster than the selection in np.median
    median: FloatArray = sorted_values[..., middle_indices].mean(axis=-1, dtype=np.float64)
    return median


def _find_modal_rating(predictions: FloatArray, mean: FloatArray, levels: FloatArray) -> FloatArray:
    """Round (member, row) `predictions` to the nearest of `levels`, and return each row's most frequent level."""
    midpoints = (levels[1:] + levels[:-1]) / 2
    codes = np.searchsorted(midpoints, predictions)
    vote_counts = [
        (codes == code).sum(axis=0) - TIE_BREAK_WEIGHT * np.abs(mean - level) for code, level in enumerate(levels)
    ]
    ratings: FloatArray = levels[np.argmax(vote_counts, axis=0)]
    return ratings
