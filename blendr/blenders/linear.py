"""A level-2 linear model: signed weights and an intercept, with a penalty chosen along a path."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from blendr.blenders.base import Blender
from blendr.blenders.fits import Weighted
from blendr.blenders.simplex import compute_simplex_weights, compute_stable_weights
from blendr.errors import InputError, format_suggestion
from blendr.pool.pool import Pool
from blendr.solvers.derivatives import QuadraticApproximation, compute_intercept
from blendr.solvers.fold_variance import compute_fold_covariance, subtract_fold_covariance
from blendr.solvers.gram import compute_output_center
from blendr.solvers.newton import NewtonSolver
from blendr.solvers.penalty import Penalty, PenaltyScales
from blendr.typing import FloatArray

CANDIDATE_STRENGTHS = {"ridge": np.logspace(2, -6, 17), "lasso": np.logspace(0, -5, 11)}
MIN_QUADRATIC_ROW_COUNT = 100_000  # from here, the loss is quadratic within the sampling error of the weights
INTERCEPT_STRENGTH = 0.1  # in rows; keeps the intercept of a class that has no rows finite


@dataclass(kw_only=True, eq=False, repr=False)
class Linear(Blender):
    """Fit a regularized linear or logistic regression to the members. Cross-validation selects the strength.

    Parameters
    ----------
    penalty : {"ridge", "lasso"}, default "ridge"
        The penalty on the standardized weights.
    negative : bool, default True
        Allow negative weights.
    towards : {"zero", "simplex"}, default "zero"
        The weights to shrink toward. "simplex" requires a ridge with `negative=True`.
    space : {"raw", "logit", "log", "rank"}, optional
        The space of the regression. Defaults to "logit" for classification, and otherwise to the metric's.
    """

    penalty: str = "ridge"
    negative: bool = True
    towards: str = "zero"
    space: str | None = None

    name = "linear"
    is_thread_safe = True
    allows_negative_weights = True

    @property
    def requires_folds(self) -> bool:
        """True, because the strength is selected on validation rows."""
        return True

    def check_options(self) -> None:
        """Raise InputError for an unknown `penalty` or `towards`, or an unsupported combination."""
        super().check_options()
        for option, choices in (("penalty", tuple(CANDIDATE_STRENGTHS)), ("towards", ("zero", "simplex"))):
            value = getattr(self, option)
            if value not in choices:
                raise InputError(f"The linear method has no {option}={value!r}. {format_suggestion(value, choices)}")
        if self.towards == "simplex" and (self.penalty != "ridge" or not self.negative):
            raise InputError(
                "towards='simplex' requires a ridge with signed weights; "
                f"got penalty={self.penalty!r} and negative={self.negative}. Leave one option out."
            )

    def learn(self, pool: Pool) -> "LinearBlend":
        """Select the strength, and return the regression fitted with it."""
        pool = pool.with_space(self.space or ("logit" if pool.full_target.task.is_classification else None))
        if pool.space_name == "rank" and not pool.metric.is_rank_based:
            raise InputError(
                f"A linear model of ranks gives only an order, which {pool.metric.name} cannot score. Leave space out."
            )
        return pool.get_or_compute(self.cache_key, lambda: self._fit_regression(pool))

    def learn_for_averaged(self, pool: Pool) -> "LinearBlend":
        """Fit to the loss of predictions that average the fold models. `pool.fold_test` must be set."""
        assert pool.fold_test is not None
        fold_count = pool.fold_test.fold_count
        oof_fit = self.learn(pool)
        pool = pool.with_space(oof_fit.space.name)
        weights = oof_fit.theta[: len(pool)]
        covariance = compute_fold_covariance(pool, weights, oof_fit.intercept)
        loss = pool.create_loss(pool.linear_view.compute_weighted_sum(weights) + oof_fit.intercept)
        approximation = NewtonSolver(pool, loss, oof_fit.theta).approximate_loss()

        def correct_hessian(hessian: FloatArray) -> FloatArray:
            return subtract_fold_covariance(hessian, covariance, fold_count)

        penalty = self._select_penalty(pool, approximation, oof_fit.penalty.scales, correct_hessian)
        hessian, gradient = approximation.sum_blocks()
        return LinearBlend(pool, penalty.solve(correct_hessian(hessian), gradient), penalty)

    def _fit_regression(self, pool: Pool) -> "LinearBlend":
        # A weakly penalized fit gives each block's quadratic approximation, so the path needs no pass over the rows.
        weak_ridge = Penalty(
            kind="ridge",
            allows_negative_weights=self.negative,
            prior_weights=np.zeros(len(pool)),
            strength=1 / pool.raw_view.row_count,
            intercept_strength=_get_intercept_strength(pool),
        )
        solver = _create_solver(pool, weak_ridge)
        path_tolerance, tolerance = _get_tolerances(pool)
        solver.minimize(weak_ridge.solve, weak_ridge.evaluate, path_tolerance)
        penalty = self._select_penalty(pool, solver.approximate_loss(), weak_ridge.scales)
        solver.minimize(penalty.solve, penalty.evaluate, tolerance)
        # The last step is below the tolerance, so it is taken without another pass over the rows.
        return LinearBlend(pool, penalty.solve(*solver.approximate_loss().sum_blocks()), penalty)

    def _create_penalty(self, pool: Pool, scales: PenaltyScales | None) -> Penalty:
        """Return the configured penalty for the rows of `pool`, with strength 1."""
        prior_weights: FloatArray = np.zeros(len(pool))
        if self.towards == "simplex":
            prior_weights = compute_stable_weights(pool.with_space(None))
        return Penalty(
            kind=self.penalty,
            allows_negative_weights=self.negative,
            prior_weights=prior_weights,
            strength=1,
            intercept_strength=_get_intercept_strength(pool),
            scales=scales,
        )

    def _select_penalty(
        self,
        pool: Pool,
        approximation: QuadraticApproximation,
        scales: PenaltyScales | None,
        correct_hessian: Callable[[FloatArray], FloatArray] | None = None,
    ) -> Penalty:
        """Return the penalty whose strength has the lowest cross-validated loss under `approximation`."""
        strengths = CANDIDATE_STRENGTHS[self.penalty]
        losses = np.zeros(len(strengths))
        for train_pool, validation_pool in pool.iterate_splits():
            train_hessian, train_gradient = approximation.sum_blocks(np.isin(pool.blocks, train_pool.blocks))
            hessian, gradient = approximation.sum_blocks(np.isin(pool.blocks, validation_pool.blocks))
            if correct_hessian is not None:
                corrected_hessian = correct_hessian(train_hessian)
                weight_ratio = validation_pool.weight_sum / train_pool.weight_sum
                hessian = hessian - (train_hessian - corrected_hessian) * weight_ratio
                train_hessian = corrected_hessian
            thetas = self._create_penalty(train_pool, scales).solve_path(train_hessian, train_gradient, strengths)
            losses += ((thetas @ hessian / 2 + gradient) * thetas).sum(axis=1)
        best_index = losses.argmin() if losses.any() else len(strengths) // 2
        return replace(self._create_penalty(pool, scales), strength=float(strengths[best_index]))


class LinearBlend(Weighted):
    """A fitted regression, with the solver's `theta` and the selected `penalty`."""

    def __init__(self, pool: Pool, theta: FloatArray, penalty: Penalty) -> None:
        description = f"{penalty.kind} {penalty.strength:.2g}"
        weights, intercept = theta[: len(pool)], compute_intercept(pool, theta)
        if pool.full_target.label_mask is not None and (unlabelled_mask := ~pool.target.cell_weights.any(axis=0)).any():
            # These rows do not determine such a target's intercept, so its blend keeps the members' mean.
            mean_shifts = pool.linear_view.compute_weighted_sum(1 / len(pool) - weights).mean(axis=0)
            intercept = np.where(unlabelled_mask, mean_shifts, intercept)
        super().__init__(pool, weights, intercept, penalty=description)
        self.theta = theta
        self.penalty = penalty


def _get_tolerances(pool: Pool) -> tuple[float, float]:
    """Return the relative decreases of the loss below which to select the penalty, and to take the last step."""
    row_count = pool.raw_view.row_count
    sampling_error = max(len(pool), 2) / row_count  # of a fit, relative to its loss
    path_tolerance = min(0.1 * sampling_error, 1e-4)
    if row_count >= MIN_QUADRATIC_ROW_COUNT:
        return path_tolerance, sampling_error
    return path_tolerance, min(0.2 / row_count, 1e-5)


def _create_solver(pool: Pool, penalty: Penalty) -> NewtonSolver:
    if pool.full_target.task.is_classification:
        return NewtonSolver.from_mean_blend(pool, penalty.solve)
    weights = compute_simplex_weights(pool.with_space(None), approximate=True)
    loss = pool.create_loss(pool.linear_view.compute_weighted_sum(weights))
    return NewtonSolver(pool, loss, np.append(weights, compute_output_center(pool)))


def _get_intercept_strength(pool: Pool) -> float:
    return INTERCEPT_STRENGTH * pool.weight_sum / pool.raw_view.row_count if pool.space.name == "logit" else 0.0
