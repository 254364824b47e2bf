"""Test predictions that contradict their OOF: rescaled, shifted, ranked, or with unfilled or outlier rows.

Let r be a member's residual after regression on its peers, and w its least-squares weight. The member changes the
blend's test error by w**2 * (E[r**2] on test rows - 2 * E[r**2] on OOF rows). So whatever its weight, it does harm
once r is twice as large on test rows. Averaging the folds' fits makes a sound member's r smaller there.
"""

import numpy as np

from blendr.audit.moments import Moments, compute_lower_median, compute_products
from blendr.typing import BoolArray, FloatArray, IntArray

BREAK_EVEN_RATIO = 2.0
SAMPLING_MARGIN = 30.0  # divided by the square root of the effective row count
MIN_SPARE_ROW_COUNT = 20  # with fewer rows, the peers reproduce any member
MIN_HARM = 0.001  # fraction of the blend's squared error
MIN_ASSUMED_WEIGHT = 0.5  # a convex blend can give this much to a member that least squares ignores
COPY_DISTANCE = 0.05  # relative to the median squared distance between members
VERIFIED_TOLERANCE = 4.0  # blendr computed both OOF and test, so a difference is likely sound extrapolation
TIME_TOLERANCE = 2.0  # some models follow a trend and others cannot


def find_mismatched_members(
    moments: Moments, indices: IntArray, is_verified: BoolArray, is_time_ordered: bool
) -> dict[int, float]:
    """Return, for each mismatched member among `indices`, the test-to-OOF ratio of its residual's mean square."""
    if len(indices) < 2 or moments.row_count < 2 * len(indices) + MIN_SPARE_ROW_COUNT:
        return {}
    tolerances = np.where(is_verified, VERIFIED_TOLERANCE, 1) * (TIME_TOLERANCE if is_time_ordered else 1)
    comparison = _Comparison(moments, indices, tolerances)

    # One faulty member also distorts the residuals of its peers, so remove one at a time.
    accepted = comparison.drop_copies(indices)
    while len(accepted) > 1:
        residuals, _, severities = comparison.evaluate(accepted, accepted)
        worst = int(severities.argmax())
        if severities[worst] <= 1:
            break
        accepted = accepted[accepted != comparison.attribute(residuals[:, worst], accepted, accepted[worst])]

    removed = np.setdiff1d(indices, accepted)
    _, ratios, severities = comparison.evaluate(removed, accepted)
    return {int(removed[column]): float(ratios[column]) for column in np.flatnonzero(severities > 1)}


class _Comparison:
    """Compares residuals on test and OOF rows, allowing for the drift that the members have in common."""

    def __init__(self, moments: Moments, indices: IntArray, tolerances: FloatArray) -> None:
        self.moments, self.tolerances = moments, tolerances
        self.test_products = moments.test_covariance + moments.mean_shifts @ moments.mean_shifts.T
        test_deviations = np.sqrt(moments.test_covariance.diagonal().clip(0))
        self.marginal_changes = (moments.mean_shifts**2).sum(axis=1) + (test_deviations - 1) ** 2
        oof_distances = _compute_squared_distances(moments.oof_covariance)
        test_distances = _compute_squared_distances(self.test_products)
        self.distances = oof_distances + test_distances
        self.distance_changes = test_distances - oof_distances

        effective_fraction = moments.effective_row_count / moments.row_count
        effective_row_count = effective_fraction * min(moments.row_count, moments.test_row_count)
        self.sampling_margin = SAMPLING_MARGIN / np.sqrt(effective_row_count)
        self.common_change = compute_lower_median(self.marginal_changes[indices])
        self.drift_factor = max(1, compute_lower_median(self.test_products.diagonal()[indices]))
        if len(indices) > 2:
            first, second = indices[np.array(np.triu_indices(len(indices), 1))]
            distance_ratios = test_distances[first, second] / (oof_distances[first, second] + 1e-9)
            self.drift_factor = max(self.drift_factor, np.quantile(distance_ratios, 0.25, method="lower"))

    def drop_copies(self, indices: IntArray) -> IntArray:
        """Keep the first of members that are nearly equal on OOF and test rows, which would explain each other."""
        distances = self.distances[np.ix_(indices, indices)]
        typical_distance = compute_lower_median(distances[np.triu_indices(len(indices), 1)])
        has_earlier_copy = np.tril(distances < COPY_DISTANCE * typical_distance, -1).any(axis=1)
        return np.compress(~has_earlier_copy, indices)

    def evaluate(self, indices: IntArray, peer_indices: IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the members' residuals, test-to-OOF ratios and severities. A severity above 1 is a mismatch."""
        covariance = self.moments.oof_covariance
        residuals, errors = self.moments.compute_residuals(indices, peer_indices)
        oof_squares = compute_products(covariance, residuals, residuals).clip(1e-9)
        test_squares = compute_products(self.test_products, residuals, residuals)

        weights = compute_products(covariance, residuals, errors) / oof_squares
        squared_weights = (weights**2).clip(MIN_ASSUMED_WEIGHT**2, 1)
        harmless_squares = MIN_HARM * compute_products(covariance, errors, errors).clip(1e-6) / squared_weights
        # The regression is fitted on the OOF rows, which shrinks their residuals and inflates those of test rows.
        row_count = self.moments.row_count
        overfit_factor = (row_count / (row_count - len(peer_indices) - 1)) ** 2
        max_ratio = (BREAK_EVEN_RATIO + self.sampling_margin) * self.drift_factor * overfit_factor
        max_squares = max_ratio * oof_squares + BREAK_EVEN_RATIO * self.common_change + harmless_squares
        return residuals, test_squares / oof_squares, test_squares / (max_squares * self.tolerances[indices])

    def attribute(self, residual: FloatArray, indices: IntArray, owner_index: int) -> int:
        """Return the member that causes a residual's excess, which may be a peer of the residual's owner.

        It is the one that has moved most from the others and from its own OOF distribution.
        """
        changes = self.distance_changes[np.ix_(indices, indices)]
        np.fill_diagonal(changes, self.marginal_changes[indices])
        scores = residual[indices] ** 2 * np.median(changes, axis=1) / self.tolerances[indices]
        excess = residual @ (self.test_products - self.moments.oof_covariance) @ residual
        return int(indices[scores.argmax()]) if scores.max() > 0.02 * excess else owner_index


def _compute_squared_distances(products: FloatArray) -> FloatArray:
    return products.diagonal()[:, None] + products.diagonal() - 2 * products
