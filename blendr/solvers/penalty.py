"""Ridge and lasso penalties on standardized weights, and their regularization paths.

`theta` holds the weights and then the intercepts, as in `derivatives.py`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from blendr.solvers.quadratic import solve_lasso_qp, solve_nonnegative_qp
from blendr.typing import FloatArray

MIN_RIDGE = 1e-300  # keeps the system solvable if an output has no labelled row


class PenaltyScales(NamedTuple):
    """The scales that make a penalty's strength independent of the data's units."""

    member_scales: FloatArray  # (member_count,): proportional to each member's standard deviation
    max_gradient: float  # a lasso of this strength sets all weights to 0


@dataclass(kw_only=True)
class Penalty:
    """A penalty on the weights, and a small ridge on the intercepts.

    Attributes
    ----------
    kind : {"ridge", "lasso"}
    allows_negative_weights : bool
    prior_weights : ndarray of shape (member_count,)
        The weights toward which a signed ridge shrinks.
    strength : float
    intercept_strength : float
    scales : PenaltyScales, optional
        By default, set from the first quadratic that is solved.
    """

    kind: str
    allows_negative_weights: bool
    prior_weights: FloatArray
    strength: float
    intercept_strength: float
    scales: PenaltyScales | None = None

    def evaluate(self, theta: FloatArray) -> float:
        """Return the penalty of `theta`."""
        assert self.scales is not None
        weights, intercepts = np.split(theta, [len(self.prior_weights)])
        deviations = (weights - self.prior_weights) * self.scales.member_scales
        if self.kind == "ridge":
            norm = deviations @ deviations / 2
        else:
            norm = self.scales.max_gradient * np.abs(deviations).sum()
        return float(self.strength * norm + self.intercept_strength * intercepts @ intercepts / 2)

    def get_ridge_diagonal(self, output_count: int) -> FloatArray:
        """Return what a ridge adds to the Hessian's diagonal, with shape (member_count + output_count,)."""
        assert self.scales is not None
        return np.append(
            self.strength * self.scales.member_scales**2, np.full(output_count, self.intercept_strength + MIN_RIDGE)
        )

    def solve(self, hessian: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the theta that minimizes x'Hx / 2 + g'x plus this penalty."""
        theta: FloatArray = self.solve_path(hessian, gradient, np.array([self.strength]))[0]
        return theta

    def solve_path(self, hessian: FloatArray, gradient: FloatArray, strengths: FloatArray) -> FloatArray:
        """Return the optimal theta for each of `strengths`, with shape (strength_count, parameter_count)."""
        member_count = len(self.prior_weights)
        weight_part, intercept_part = slice(member_count), slice(member_count, None)

        # Eliminate the intercepts (a Schur complement). The last column of `system` and `reduced` is the gradient.
        system = np.column_stack([hessian[:, weight_part], gradient])
        intercept_ridge = (self.intercept_strength + MIN_RIDGE) * np.eye(len(gradient) - member_count)
        elimination = np.linalg.solve(hessian[intercept_part, intercept_part] + intercept_ridge, system[intercept_part])
        reduced = system[weight_part] - hessian[weight_part, intercept_part] @ elimination

        if self.scales is None:
            self.scales = _compute_scales(reduced.diagonal(), hessian.diagonal()[weight_part], reduced[:, -1])
        member_scales = self.scales.member_scales
        scaled_hessian = reduced[:, :-1] / member_scales / member_scales[:, None]
        scaled_gradient = reduced[:, -1] / member_scales
        weights = self._solve_scaled_path(scaled_hessian, scaled_gradient, strengths) / member_scales
        intercepts = -(weights @ elimination[:, :-1].T + elimination[:, -1])
        return np.hstack([weights, intercepts])

    def _solve_scaled_path(self, hessian: FloatArray, gradient: FloatArray, strengths: FloatArray) -> FloatArray:
        assert self.scales is not None
        if self.kind != "ridge" or not self.allows_negative_weights or len(strengths) == 1:
            return np.array([self._solve_scaled(hessian, gradient, strength) for strength in strengths])
        # One eigendecomposition solves the ridge at every strength.
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
        right_sides = np.outer(strengths, self.prior_weights * self.scales.member_scales) - gradient
        coordinates = right_sides @ eigenvectors / (np.maximum(eigenvalues, 0) + strengths[:, None])
        return np.asarray(coordinates @ eigenvectors.T)

    def _solve_scaled(self, hessian: FloatArray, gradient: FloatArray, strength: float) -> FloatArray:
        assert self.scales is not None
        if self.kind == "lasso":
            l1_penalty = strength * self.scales.max_gradient
            if self.allows_negative_weights:
                return solve_lasso_qp(hessian, gradient, np.full(len(gradient), l1_penalty))
            return solve_nonnegative_qp(hessian, gradient + l1_penalty)
        ridge_hessian = hessian + strength * np.eye(len(gradient))
        if self.allows_negative_weights:
            return np.linalg.solve(ridge_hessian, strength * self.prior_weights * self.scales.member_scales - gradient)
        return solve_nonnegative_qp(ridge_hessian, gradient)


def _compute_scales(variances: FloatArray, second_moments: FloatArray, gradient: FloatArray) -> PenaltyScales:
    # A constant member gets a huge scale, which holds its weight at the prior.
    varying_mask = variances > 1e-6 * second_moments
    member_scales = np.sqrt(np.where(varying_mask, variances, 1e6 * second_moments.max() or 1))
    return PenaltyScales(member_scales, float(np.abs(gradient / member_scales).max()))
