"""The increase in validation loss when some members are removed and the weights are refitted."""

from typing import NamedTuple

import numpy as np

from blendr.blenders.linear import Linear
from blendr.blenders.simplex import compute_simplex_weights
from blendr.metrics.losses import SquaredLoss
from blendr.pool.pool import Pool
from blendr.solvers.derivatives import compute_linear_blend
from blendr.solvers.gram import compute_output_center, compute_output_weights
from blendr.solvers.newton import NewtonSolver
from blendr.solvers.quadratic import solve_simplex_step
from blendr.typing import BoolArray, FloatArray

Quadratic = tuple[FloatArray, FloatArray]  # H and g of x'Hx / 2 + g'x


class _Split(NamedTuple):
    train_loss: Quadratic
    validation_loss: Quadratic
    full_theta: FloatArray  # fitted to the training rows, with all members


class MemberAblation:
    """Refits under a quadratic approximation of each block's surrogate loss, which need no pass over the rows.

    The approximation is exact for squared error.

    Parameters
    ----------
    pool : Pool
        The rows and members.
    signed : bool
        Refit the ridge stack if true, and otherwise the simplex blend.
    """

    def __init__(self, pool: Pool, signed: bool) -> None:
        self._ridge_diagonal: FloatArray | None = None
        if signed:
            fit = Linear().learn(pool)
            pool, theta = pool.with_space(fit.space.name), fit.theta
            self._ridge_diagonal = fit.penalty.get_ridge_diagonal(pool.raw_view.output_count)
        else:
            theta = np.append(compute_simplex_weights(pool, approximate=True), compute_output_center(pool))
        self._center = compute_output_center(pool)
        blend = compute_linear_blend(pool, theta)
        loss = pool.create_loss(blend)
        approximation = NewtonSolver(pool, loss, theta).approximate_loss()

        self._splits = []
        for train_pool, validation_pool in pool.iterate_splits():
            train_loss = approximation.sum_blocks(np.isin(pool.blocks, train_pool.blocks))
            validation_loss = approximation.sum_blocks(np.isin(pool.blocks, validation_pool.blocks))
            full_theta = self._refit(train_loss, np.ones(len(pool), dtype=bool))
            self._splits.append(_Split(train_loss, validation_loss, full_theta))

        element_losses = loss.compute_elementwise(blend)[0]
        if type(loss) is SquaredLoss:  # weighted by output, as in the approximation
            element_losses = element_losses * compute_output_weights(pool)
        validation_mask = np.isin(pool.row_indices, pool.validation_pool.row_indices)
        in_sample_loss = float((validation_mask @ (pool.target.cell_weights * element_losses)).sum())
        optimism = sum(_compute_loss_change(split.validation_loss, theta, split.full_theta) for split in self._splits)
        self._validation_loss = in_sample_loss + optimism

    def compute_loss_increase(self, removed_mask: BoolArray) -> float:
        """Return the percentage by which the validation loss rises without the members in `removed_mask`."""
        if removed_mask.all() or not self._validation_loss:
            return float("nan")
        increase = 0.0
        for split in self._splits:
            removed_weights = split.full_theta[: len(removed_mask)][removed_mask]
            if removed_weights.any():
                theta = self._refit(split.train_loss, ~removed_mask)
                increase += _compute_loss_change(split.validation_loss, split.full_theta, theta)
        return 100 * increase / self._validation_loss

    def _refit(self, loss: Quadratic, member_mask: BoolArray) -> FloatArray:
        """Return the theta that minimizes `loss` with zero weights outside `member_mask`."""
        hessian, gradient = loss
        theta = np.zeros(len(gradient))
        indices = np.flatnonzero(np.append(member_mask, np.ones(len(self._center), dtype=bool)))
        hessian, gradient = hessian.take(indices, axis=0).take(indices, axis=1), gradient[indices]
        if self._ridge_diagonal is None:
            theta[indices] = solve_simplex_step(self._center, hessian, gradient)
        else:
            theta[indices] = -np.linalg.solve(hessian + np.diag(self._ridge_diagonal[indices]), gradient)
        return theta


def _compute_loss_change(loss: Quadratic, old_theta: FloatArray, new_theta: FloatArray) -> float:
    hessian, gradient = loss
    midpoint_gradient = hessian @ (new_theta + old_theta) / 2 + gradient
    return float(midpoint_gradient @ (new_theta - old_theta))
