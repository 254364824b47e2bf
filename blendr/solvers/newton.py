"""Newton's method for a weighted sum of members plus an intercept, under any smooth loss.

`derivatives.py` defines `theta`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from blendr.metrics.losses import Loss, SoftmaxLoss, SquaredLoss
from blendr.pool.pool import Pool
from blendr.solvers.derivatives import (
    QuadraticApproximation,
    compute_block_gradients,
    compute_block_hessians,
    compute_linear_blend,
    compute_squared_loss_quadratic,
    sum_by_block,
)
from blendr.typing import FloatArray

# Given H and g, returns the feasible theta that minimizes x'Hx / 2 + g'x plus the penalty.
QuadraticSolver = Callable[[FloatArray, FloatArray], FloatArray]
PenaltyFunction = Callable[[FloatArray], float]

MAX_ITERATION_COUNT = 100
LINE_SEARCH_STEP_SIZES = 0.5 ** np.arange(30)
SUFFICIENT_DECREASE_FRACTION = 0.1  # of the predicted decrease: the Armijo condition
HESSIAN_REUSE_RATIO = 0.1  # the Hessian is reused while the predicted decrease shrinks by this factor
MAX_SHARED_START_ERROR = 0.01  # relative error of the shared approximation's loss, beyond which it is not used


class _Point(NamedTuple):
    """The loss at `theta`. The other arrays have shape (row_count, output_count)."""

    theta: FloatArray
    blend: FloatArray
    loss_value: float
    row_gradient: FloatArray
    hessian_diagonal: FloatArray


@dataclass
class NewtonSolver:
    """Minimizes `loss` with exact gradients, reusing the costly Hessian while convergence is fast.

    Each call of `minimize` continues from the last solution, with its derivatives.

    Attributes
    ----------
    pool : Pool
        The rows and members.
    loss : Loss
        A smooth loss on the pool's rows.
    theta : ndarray of shape (parameter_count,)
        The starting point, and then the last solution.
    hessians : ndarray of shape (block_count, parameter_count, parameter_count), optional
        Hessians from a nearby theta, to start with.
    """

    pool: Pool
    loss: Loss
    theta: FloatArray
    hessians: FloatArray | None = None

    def __post_init__(self) -> None:
        self._point: _Point | None = None
        self._gradients: FloatArray | None = None

    @classmethod
    def from_mean_blend(cls, pool: Pool, solve: QuadraticSolver) -> "NewtonSolver":
        """Start a classification problem one Newton step from the mean of all members, or else at equal weights.

        That step needs no pass over the rows, because all selections of rows and members share its derivatives. The
        mean reads no labels, and each block's derivatives read only its own, so no fit sees its validation rows.
        """
        loss = pool.create_loss()
        constant, approximation = _select_shared_approximation(pool)
        hessian, gradient = approximation.sum_blocks()
        theta = solve(hessian, gradient)
        solver = cls(pool, loss, theta, approximation.hessians)
        predicted_loss = constant + (theta @ hessian / 2 + gradient) @ theta
        if abs(solver._get_point().loss_value - predicted_loss) <= MAX_SHARED_START_ERROR * predicted_loss:
            return solver
        return cls(pool, loss, _get_equal_theta(pool))

    def approximate_loss(self) -> QuadraticApproximation:
        """Return the second-order approximation of the loss at `theta`."""
        if type(self.loss) is SquaredLoss:
            return self.pool.get_or_compute("squared_loss_quadratic", lambda: compute_squared_loss_quadratic(self.pool))
        point = self._get_point()
        if self._gradients is None:
            self._gradients = compute_block_gradients(self.pool, point.row_gradient)
        if self.hessians is None:
            is_softmax = isinstance(self.loss, SoftmaxLoss)
            self.hessians = compute_block_hessians(self.pool, point.hessian_diagonal, is_softmax)
        return QuadraticApproximation(self.hessians, self._gradients - self.hessians @ self.theta)

    def minimize(
        self, solve: QuadraticSolver, penalty: PenaltyFunction = lambda _: 0.0, tolerance: float = 0.0
    ) -> FloatArray:
        """Minimize the loss plus `penalty`.

        Parameters
        ----------
        solve : callable
            Minimizes a quadratic plus `penalty`, under any constraints.
        penalty : callable, optional
            The penalty of a theta.
        tolerance : float, default 0
            Stop once the predicted decrease is at most this fraction of the objective.

        Returns
        -------
        ndarray of shape (parameter_count,)
        """
        if type(self.loss) is SquaredLoss:
            self.theta = solve(*self.approximate_loss().sum_blocks())
            return self.theta
        previous_decrease = np.inf
        for _ in range(MAX_ITERATION_COUNT):
            hessian, gradient = self.approximate_loss().sum_blocks()
            direction = solve(hessian, gradient) - self.theta
            objective = self._get_point().loss_value + penalty(self.theta)
            penalty_decrease = penalty(self.theta) - penalty(self.theta + direction)
            predicted_decrease = penalty_decrease - float((gradient + hessian @ self.theta) @ direction)
            if predicted_decrease <= tolerance * abs(objective):
                break
            step_size = self._search_line(direction, penalty, objective, predicted_decrease)
            if step_size == 0:
                break
            if step_size < 1 or predicted_decrease > HESSIAN_REUSE_RATIO * previous_decrease:
                self.hessians = None
            previous_decrease = predicted_decrease
        return self.theta

    def _get_point(self) -> _Point:
        if self._point is None:
            blend = compute_linear_blend(self.pool, self.theta)
            self._point = _Point(self.theta, blend, *self.loss(blend))
        return self._point

    def _search_line(
        self, direction: FloatArray, penalty: PenaltyFunction, objective: float, predicted_decrease: float
    ) -> float:
        """Take the longest step along `direction` that decreases the objective enough; return its size, or 0."""
        blend_step = compute_linear_blend(self.pool, direction)
        for step_size in LINE_SEARCH_STEP_SIZES:
            blend = self._get_point().blend + blend_step
            point = _Point(self.theta + step_size * direction, blend, *self.loss(blend))
            required_objective = objective - SUFFICIENT_DECREASE_FRACTION * step_size * predicted_decrease
            if point.loss_value + penalty(point.theta) <= required_objective:
                self.theta, self._point, self._gradients = point.theta, point, None
                return float(step_size)
            blend_step /= 2
        return 0.0


def _get_equal_theta(pool: Pool) -> FloatArray:
    return np.append(np.full(len(pool), 1 / len(pool)), np.zeros(pool.raw_view.output_count))


def _select_shared_approximation(pool: Pool) -> tuple[float, QuadraticApproximation]:
    """Return the constant and the approximation around the mean of all members, on the selected rows and members."""
    full_pool = pool.full_pool
    constants, approximation = full_pool.get_or_compute("mean_approximation", lambda: _approximate_at_mean(full_pool))
    # Unselected members have a weight of 0, so their rows and columns drop out.
    intercept_indices = len(full_pool) + np.arange(pool.raw_view.output_count)
    blocks, indices = list(pool.blocks), np.append(pool.raw_view.member_indices, intercept_indices)
    hessians = approximation.hessians[blocks].take(indices, axis=1).take(indices, axis=2)
    gradients = approximation.gradients[blocks].take(indices, axis=1)
    return float(constants[blocks].sum()), QuadraticApproximation(hessians, gradients)


def _approximate_at_mean(pool: Pool) -> tuple[FloatArray, QuadraticApproximation]:
    """Return each block's approximation at equal weights, with its constant terms of shape (block_count,)."""
    solver = NewtonSolver(pool, pool.create_loss(), _get_equal_theta(pool))
    approximation, theta = solver.approximate_loss(), solver.theta
    block_losses = sum_by_block(pool, solver.loss.compute_row_losses(solver._get_point().blend))
    return block_losses - (theta @ approximation.hessians / 2 + approximation.gradients) @ theta, approximation
