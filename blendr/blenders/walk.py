"""The state of a greedy search, which moves a blend toward one member per step, and fast scoring of those steps."""

import numpy as np

from blendr.arrays import threads
from blendr.metrics.base import ScanResult, find_contenders
from blendr.pool.pool import Pool
from blendr.solvers.gram import compute_residual_gram
from blendr.typing import FloatArray, IntArray


class GreedyState:
    """The current blend of a greedy search. A step of size s replaces it with (1 - s) * blend + s * member.

    Attributes
    ----------
    pool : Pool
        The rows and members. A member is identified by its index in the pool's view.
    weights : ndarray of shape (member_count,)
        The current weights; initially zero.
    """

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.weights = np.zeros(len(pool))

    def compute_step_errors(self, view_indices: IntArray, step_sizes: FloatArray, best_count: int = 1) -> FloatArray:
        """Return the error after each candidate step.

        Errors may be approximate, but the `best_count` lowest belong to the best steps, in their exact order.
        `view_indices`, `step_sizes` and the result have shape (step_count,).
        """
        raise NotImplementedError

    def compute_error(self) -> float:
        """Return the exact error of the current blend."""
        raise NotImplementedError

    def apply_step(self, view_index: int, step_size: float) -> None:
        """Apply one step. `weights` becomes a new array, so callers may keep the previous one."""
        self.weights = self.weights * (1 - step_size)
        self.weights[view_index] += step_size


class GramGreedyState(GreedyState):
    """Scores steps under a squared-error metric from the residuals' Gram matrices, without reading the rows."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._gram = compute_residual_gram(pool)  # (output, member, member)
        # Both (member, output): each member's residual times itself, and times the blend's residual.
        self._member_squares = np.einsum("kmm->mk", self._gram)
        self._cross_products = np.zeros_like(self._member_squares)

    def apply_step(self, view_index: int, step_size: float) -> None:
        """Apply one step, and update the cross products."""
        super().apply_step(view_index, step_size)
        self._cross_products = (1 - step_size) * self._cross_products + step_size * self._gram[:, view_index].T

    def compute_step_errors(self, view_indices: IntArray, step_sizes: FloatArray, best_count: int = 1) -> FloatArray:
        """Return the error after each candidate step, to the precision of the Gram matrices."""
        member_weight = step_sizes[:, None]
        blend_weight = 1 - member_weight
        squared_errors = (
            blend_weight**2 * (self.weights @ self._cross_products)
            + 2 * blend_weight * member_weight * self._cross_products[view_indices]
            + member_weight**2 * self._member_squares[view_indices]
        )
        return self.pool.metric.compute_error_from_mse(self.pool.target, squared_errors)

    def compute_error(self) -> float:
        """Return the error of the current blend."""
        return float(self.pool.metric.compute_error_from_mse(self.pool.target, self.weights @ self._cross_products))


class RowGreedyState(GreedyState):
    """Scores steps under any metric, with the metric's scan if it has one."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._blend = np.zeros((pool.raw_view.row_count, pool.raw_view.output_count), order="F")
        self._next_blend = np.empty_like(self._blend)
        # An element-wise inverse transform does not change a ranking.
        is_space_invariant = pool.metric.is_rank_based and pool.full_target.task.kind != "multiclass"
        is_complete = pool.full_target.label_mask is None  # the kernels have one weight per row
        self._can_use_metric_scan = is_complete and (pool.space_name == pool.metric.space or is_space_invariant)

    def apply_step(self, view_index: int, step_size: float) -> None:
        """Apply one step, and update the blend's predictions."""
        super().apply_step(view_index, step_size)
        self.pool.view.apply_step(view_index, step_size, self._blend, self._next_blend)
        self._blend, self._next_blend = self._next_blend, self._blend

    def compute_step_errors(self, view_indices: IntArray, step_sizes: FloatArray, best_count: int = 1) -> FloatArray:
        """Scan all steps, then score exactly those that the scan's error bounds cannot exclude."""
        estimates = self._estimate_errors(view_indices, step_sizes)
        if estimates is None:
            return self._compute_exact_errors(view_indices, step_sizes)
        errors, error_bounds = estimates[0], np.full(len(view_indices), estimates[1], dtype=np.float64)
        batch_size = 2
        while len(contenders := find_contenders(errors, error_bounds, best_count)) > 1:
            inexact_steps = contenders[error_bounds[contenders] > 0]
            if not len(inexact_steps):
                break
            # The most promising steps come first, since their exact errors exclude the most contenders.
            batch = inexact_steps[np.argsort(errors[inexact_steps], kind="stable")[:batch_size]]
            errors[batch], error_bounds[batch] = self._compute_exact_errors(view_indices[batch], step_sizes[batch]), 0
            batch_size *= 2
        return errors

    def compute_error(self) -> float:
        """Return the exact error of the current blend."""
        return self.pool.compute_error(self._blend)

    def _estimate_errors(self, view_indices: IntArray, step_sizes: FloatArray) -> ScanResult | None:
        if not self._can_use_metric_scan:
            return None
        pool = self.pool
        view = pool.view.select_members(pool.raw_view.member_indices[view_indices])
        return pool.metric.scan(view, pool.target, self._blend, step_sizes)

    def _compute_exact_errors(self, view_indices: IntArray, step_sizes: FloatArray) -> FloatArray:
        workload = 10 * self._blend.size if self.pool.metric.is_thread_safe else 0  # 0 runs serially
        steps = zip(view_indices, step_sizes, strict=True)
        return np.array(threads.map_parallel(lambda step: self._compute_exact_error(*step), steps, workload))

    def _compute_exact_error(self, view_index: int, step_size: float) -> float:
        blend = np.empty_like(self._blend)
        self.pool.view.apply_step(view_index, step_size, self._blend, blend)
        return self.pool.compute_error(blend)


def create_greedy_state(pool: Pool, convex: bool = True) -> GreedyState:
    """Create an empty greedy state, whose first step must have size 1.

    Parameters
    ----------
    pool : Pool
        The rows and members.
    convex : bool, default True
        Whether all step sizes are in [0, 1], so that no blend needs clipping and the metric may use reduced inputs.
    """
    metric = pool.metric
    may_be_clipped = not convex and (pool.full_target.task.is_classification or metric.space != "raw")
    if metric.is_squared_error and pool.space_name == metric.space and not may_be_clipped:
        return GramGreedyState(pool)
    # Centering the members in each group helps only least squares, and its rounding can reorder rows.
    return RowGreedyState(pool.reduced_pool if convex and not metric.ignores_group_offsets else pool)


def member_errors(pool: Pool) -> FloatArray:
    """Return each member's error, with shape (member_count,): approximate, but lowest for the exactly best member."""
    pool = pool.with_space(None)
    return pool.get_or_compute(
        "errors", lambda: create_greedy_state(pool).compute_step_errors(np.arange(len(pool)), np.ones(len(pool)))
    )
