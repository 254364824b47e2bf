"""The best weights that are non-negative and sum to 1."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from blendr.blenders.base import Blender
from blendr.blenders.fits import FittedBlend, Weighted
from blendr.metrics.losses import SquaredLoss
from blendr.pool.pool import Pool
from blendr.solvers.gram import compute_output_center, compute_output_weights, compute_residual_gram
from blendr.solvers.newton import NewtonSolver
from blendr.solvers.quadratic import solve_simplex_qp, solve_simplex_step
from blendr.typing import FloatArray

APPROXIMATE_TOLERANCE = 1e-5
EXACT_TOLERANCE = 1e-9
MIN_WEIGHT = 1e-9
MAX_REWEIGHTING_COUNT = 50
BOOTSTRAP_COUNT = 50
MIN_BAGGED_WEIGHT = 0.005  # smaller weights would add members to predict with, and no accuracy


@dataclass(kw_only=True, eq=False, repr=False)
class Simplex(Blender):
    """Minimize the metric's surrogate loss over weights that are non-negative and sum to 1.

    Parameters
    ----------
    space : {"raw", "logit", "log", "rank"}, optional
        The space in which to average. Defaults to the metric's.
    """

    space: str | None = None

    name = "simplex"
    is_thread_safe = True

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the blend with the optimal weights."""
        pool = pool.with_space(self.space)
        return Weighted(pool, compute_simplex_weights(pool))


def compute_simplex_weights(pool: Pool, approximate: bool = False) -> FloatArray:
    """Return the optimal weights, with shape (member_count,). `approximate` stops at APPROXIMATE_TOLERANCE."""
    if len(pool) == 1:
        return np.ones(1)
    return pool.get_or_compute(("simplex", approximate), lambda: _solve_weights(pool.reduced_pool, approximate))


def compute_stable_weights(pool: Pool) -> FloatArray:
    """Return the approximate optimal weights or, if the rows are time-ordered, their mean over resampled periods."""
    if pool.layout.folds.is_time_ordered and len(pool.blocks) > 1 and len(pool) > 1:
        return pool.get_or_compute("bagged_simplex", lambda: _bag_weights(pool))
    return compute_simplex_weights(pool, approximate=True)


def _bag_weights(pool: Pool) -> FloatArray:
    """Average the optima of a Bayesian bootstrap of the blocks.

    Errors are correlated within a period, so the sample size is the number of periods. One optimum overfits so few.
    """
    weights = compute_simplex_weights(pool, approximate=True)
    pool = pool.reduced_pool
    center = compute_output_center(pool)
    loss = pool.create_loss(pool.linear_view.compute_weighted_sum(weights))
    approximation = NewtonSolver(pool, loss, np.append(weights, center)).approximate_loss()
    thetas = [
        solve_simplex_step(center, np.tensordot(shares, approximation.hessians, 1), shares @ approximation.gradients)
        for shares in np.random.default_rng(0).dirichlet(np.ones(len(pool.blocks)), BOOTSTRAP_COUNT)
    ]
    mean_weights: FloatArray = np.mean(thetas, axis=0)[: len(pool)]
    mean_weights[mean_weights < min(MIN_BAGGED_WEIGHT, mean_weights.mean())] = 0
    return mean_weights / float(mean_weights.sum())


def _solve_weights(pool: Pool, approximate: bool) -> FloatArray:
    full_pool = pool.full_pool
    if full_pool.get_or_compute("loss_type", lambda: type(full_pool.create_loss())) is SquaredLoss:
        return _solve_least_squares_weights(pool)
    center, member_count = compute_output_center(pool), len(pool)
    solve = partial(solve_simplex_step, center)
    if pool.full_target.task.is_classification:
        solver = NewtonSolver.from_mean_blend(pool, solve)
    else:
        weights = _solve_least_squares_weights(pool.with_space(None))
        loss = pool.create_loss(pool.linear_view.compute_weighted_sum(weights))
        solver = NewtonSolver(pool, loss, np.append(weights, center))
    # Each solution is the starting point for a less smoothed loss.
    while not approximate and (next_loss := solver.loss.reduce_smoothing()):
        solver = NewtonSolver(pool, next_loss, solver.minimize(solve, tolerance=APPROXIMATE_TOLERANCE))
    theta = solver.minimize(solve, tolerance=APPROXIMATE_TOLERANCE if approximate else EXACT_TOLERANCE)
    weights = np.where(theta[:member_count] > MIN_WEIGHT, theta[:member_count], 0)
    return weights / float(weights.sum())


def _solve_least_squares_weights(pool: Pool) -> FloatArray:
    """Solve exactly for one target. Several are reweighted iteratively, since a mean of RMSEs is not quadratic."""
    output_grams = compute_residual_gram(pool)
    squared_errors = np.einsum("kmm->km", output_grams).min(axis=1)
    weights: FloatArray = np.zeros(len(pool))
    for _ in range(MAX_REWEIGHTING_COUNT if pool.full_target.task.target_count > 1 else 1):
        previous_weights = weights
        gram = np.tensordot(compute_output_weights(pool, squared_errors), output_grams, 1)
        weights = solve_simplex_qp(gram, np.zeros(len(pool)))
        squared_errors = output_grams @ weights @ weights
        if np.abs(weights - previous_weights).max() < 1e-6:
            break
    return weights
