"""Paired confidence intervals for any metric, from the covariation of two errors over blocks of rows."""

from dataclasses import dataclass, field

import numpy as np
import scipy

from blendr.arrays import threads
from blendr.data.folds import Folds
from blendr.data.metric_groups import divides_groups
from blendr.data.target import Target
from blendr.metrics.base import Metric
from blendr.metrics.blocks import assign_blocks
from blendr.typing import AnyArray, FloatArray, IntArray

BLOCK_COUNT = 40
TIME_BLOCK_COUNT = 20  # longer blocks, since errors are autocorrelated
MAX_REDUCTION_FRACTION = 0.9

# Blocks that meet all of these limits are scored separately; others are jackknifed.
MIN_BLOCK_ROW_COUNT = 250
MIN_BLOCK_CLASS_COUNT = 10
MAX_GROUP_COUNT_RATIO = 2  # largest / smallest number of metric groups in a block
MAX_BLOCK_SIZE_RATIO = 1.5


@dataclass
class BlockScores:
    """A score, and its replicates for paired intervals."""

    score: float
    error: float
    replicates: FloatArray  # (block_count,): the error on each block or, for the jackknife, without it
    refit_noise: FloatArray | float = 0.0  # the part of each replicate that is due to the variance of the folds' fits
    # Each split's estimate of the error that averaging the fold models removes on test rows; empty if unknown.
    reductions: FloatArray = field(default_factory=lambda: np.empty(0))

    @property
    def expected_error(self) -> float:
        """The error to expect on test rows."""
        reductions = self.reductions[np.isfinite(self.reductions)]
        reduction = float(reductions.mean()) if len(reductions) else 0.0
        # A noisy estimate must not change the error's sign.
        return self.error - min(reduction, MAX_REDUCTION_FRACTION * abs(self.error))


@dataclass
class Interval:
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float
    standard_error: float


def describe_gain(low: float, high: float) -> str:
    """Describe the confidence interval of a gain in words."""
    return "a real gain" if low > 0 else "worse than the baseline" if high < 0 else "within noise"


class BlockScorer:
    """Scores decisions on one set of rows, in blocks that keep groups whole and times contiguous."""

    def __init__(self, metric: Metric, target: Target, folds: Folds) -> None:
        self.metric = metric
        self.target = target
        self._row_major_target = target.with_values(np.ascontiguousarray(target.y))
        self._row_blocks = assign_blocks(target, TIME_BLOCK_COUNT if folds.is_time_ordered else BLOCK_COUNT, folds)
        block_sizes = np.bincount(self._row_blocks)
        self._block_count = len(block_sizes)
        row_order = np.argsort(self._row_blocks.astype(np.uint8), kind="stable")  # 8 bits allow a radix sort
        block_indices: list[IntArray] = np.split(row_order, block_sizes.cumsum()[:-1])
        # Scoring each block separately costs one pass in total; the jackknife costs one pass per block.
        self.uses_block_scores = self._can_score_separately(block_indices)
        self._blocks = [(indices, target[indices]) for indices in block_indices] if self.uses_block_scores else []

    def _can_score_separately(self, block_indices: list[IntArray]) -> bool:
        group_ids = self.target.metric_group_ids
        # A function of other columns may compare rows across blocks, as a trend over weeks does.
        if self.metric.columns or divides_groups(self._row_blocks, group_ids):
            return False
        if group_ids is not None:
            group_counts = [len(np.unique(group_ids[indices])) for indices in block_indices]
            return max(group_counts) <= MAX_GROUP_COUNT_RATIO * min(group_counts)
        block_sizes = [len(indices) for indices in block_indices]
        has_large_blocks = min(block_sizes) >= max(MIN_BLOCK_ROW_COUNT, max(block_sizes) / MAX_BLOCK_SIZE_RATIO)
        return has_large_blocks and all(map(self._has_enough_of_each_class, block_indices))

    def _has_enough_of_each_class(self, row_indices: IntArray) -> bool:
        if not self.target.task.is_classification:
            return True
        positive_counts = self.target.y[row_indices].sum(axis=0)
        negative_counts = len(row_indices) - positive_counts
        return bool(min(positive_counts.min(), negative_counts.min()) >= MIN_BLOCK_CLASS_COUNT)

    def score_blocks(self, decisions: AnyArray) -> BlockScores:
        """Score `decisions`, of shape (row_count, column_count), overall and for each block."""
        decisions = np.ascontiguousarray(decisions)  # selecting rows is several times faster in C order

        def compute_replicate(block: int) -> float:
            if self.uses_block_scores:
                row_indices, target = self._blocks[block]
                return self.metric.compute_block_error(target, decisions[row_indices])
            row_indices = np.flatnonzero(self._row_blocks != block)
            if not row_indices.size:
                return np.nan
            return self.metric.compute_block_error(self._row_major_target[row_indices], decisions[row_indices])

        score = self.metric.score_decisions(self.target, decisions)
        workload = decisions.size if self.metric.is_thread_safe else 0  # 0 runs serially
        replicates = threads.map_parallel(compute_replicate, range(self._block_count), workload)
        return BlockScores(score, self.metric.score_to_error(score), np.array(replicates))

    def compute_gain(self, new: BlockScores, old: BlockScores) -> Interval:
        """Return the percentage of the expected error of `old` that `new` removes."""
        new_error, old_error = new.expected_error, old.expected_error
        if old_error == 0:
            return self._build_interval(0.0 if new_error == 0 else -np.inf, 0.0)
        # The delta method: the ratio of the errors varies as (new - ratio * old) / old_error.
        ratio = new_error / old_error
        scale = 100 / abs(old_error)
        return self._build_interval(
            scale * (old_error - new_error),
            scale * (new.replicates - ratio * old.replicates),
            scale * (new.refit_noise - ratio * old.refit_noise),
            extra_variance=_estimate_variance_of_mean(scale * (new.reductions - ratio * old.reductions)),
        )

    def compute_oof_gain(self, new: BlockScores, old: BlockScores) -> float:
        """Return the gain on the scored rows themselves, where no fold models are averaged."""
        new, old = (
            BlockScores(side.score, self.metric.score_to_error(side.score), side.replicates) for side in (new, old)
        )
        return self.compute_gain(new, old).value

    def compute_difference(self, first: BlockScores, second: BlockScores) -> Interval:
        """Return the first score minus the second, in the metric's units."""
        return self._build_interval(first.score - second.score, first.replicates - second.replicates)

    def _build_interval(self, value: float, *noise_terms: FloatArray | float, extra_variance: float = 0.0) -> Interval:
        """Return a t interval. `noise_terms`, each of shape (block_count,), and `extra_variance` are independent."""
        replicates = np.array([np.broadcast_to(term, self._block_count) for term in noise_terms])
        replicates = replicates[:, np.isfinite(replicates).all(axis=0)]
        block_count = replicates.shape[1]
        if block_count < 2:
            return Interval(value, -np.inf, np.inf, np.inf)
        variance = replicates.var(axis=1, ddof=1).sum() / block_count
        if not self.uses_block_scores:
            variance *= (block_count - 1) ** 2  # the jackknife's inflation factor
        standard_error = float(np.sqrt(variance + extra_variance))
        half_width = float(scipy.special.stdtrit(block_count - 1, 0.975)) * standard_error
        return Interval(value, value - half_width, value + half_width, standard_error)


def _estimate_variance_of_mean(estimates: FloatArray) -> float:
    finite = estimates[np.isfinite(estimates)]
    return float(finite.var(ddof=1) / len(finite)) if len(finite) > 1 else 0.0
