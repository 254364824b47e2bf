"""Leaks that show in what a member adds to its peers.

Let r be a member's residual after regression on its peers, and e the target's residual on the same peers. A leak
and a better model both correlate r with e. They differ in the signatures that `_Contributions.diagnose` lists.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from blendr.audit.moments import Moments, compute_lower_median, compute_products
from blendr.typing import BoolArray, FloatArray, IntArray

MIN_GAIN = 0.01  # fraction of the peers' squared error; a smaller leak does less harm than a wrong exclusion
LARGE_GAIN = 0.25
MIN_Z_SCORE = 4.0
MIN_PEER_COUNT_WITHOUT_TEST = 3  # by their OOF alone, two members that share an error look like a leak and its peer
TIME_MARGIN = 0.5  # added to the maximum weight, because models fitted on earlier rows only are underfitted
TIME_NOISE_FRACTION = 0.5  # of the rise in slope on test rows; a trend can cause the rest
GROUP_WEIGHT_RATIO = 1.25  # the highest sound ratio of the weight between groups to the weight within them
MAX_REDUNDANT_WEIGHT = 0.8  # 0.5 is expected beside an equally accurate predictor
MAX_REDUNDANT_VARIANCE = 0.2  # var(r) as a fraction of the member's variance
MAX_CALIBRATION_SLOPE = 1.5  # a higher one is a different unit, not regularization
AVERAGED_VARIANCE_RATIO = 0.75  # a lower test-to-OOF ratio of var(r) shows that folds were averaged
MIN_EXCUSING_VARIANCE_RATIO = 0.85
MAX_DRIFT = 0.3  # in standard deviations; beyond it, slopes on test rows say nothing about a leak
SHARED_LEAK_CORRELATION = 0.9
ADMITTED_FRACTION = 0.25


class Signature(Enum):
    """Why a contribution is a leak. Each value completes a finding's message."""

    ENCODED = "its test predictions lack the label's share of its OOF, as after target encoding on all train rows"
    OVERWEIGHTED = "its OOF follows the labels more closely than a held-out fit can, as an in-sample fit does"
    REDUNDANT = "it is no better than the other members yet outweighs them, as a regularized in-sample fit does"
    GROUPED = "its OOF follows the mean label of each group or timestamp, as on folds that ignore them"
    VANISHING = "what its OOF adds to the other members is absent from its test predictions"
    INHERITED = "what it adds to the other members is the leak of another member"


@dataclass(frozen=True)
class Contribution:
    """`gain` is the fraction of the peers' squared OOF error that the member removes. `signature` marks a leak."""

    gain: float
    is_far_better: bool  # whether the member alone has a far lower error than its peers' blend
    signature: Signature | None


def evaluate_contributions(
    moments: Moments, indices: IntArray, trusted_indices: IntArray, is_time_ordered: bool
) -> dict[int, Contribution]:
    """Evaluate each member in `indices` against the trusted members and the others that show no leak.

    Members are admitted in order of increasing gain. A leak has a large gain, so it is tested last, against nearly
    all sound members, and neither its copies nor stacks of it can mask it.
    """
    admitted, remaining = trusted_indices, indices
    while remaining.size:
        contributions = _Contributions(moments, remaining, admitted, is_time_ordered)
        # A signature with a negative weight can be the contrast with an admitted leak, which the next loop exposes.
        columns = np.flatnonzero(
            (contributions.weights < 0) | [signature is None for signature in contributions.diagnose()]
        )
        if not columns.size:
            break
        gains = contributions.gains[columns]
        max_gain = max(np.quantile(gains, ADMITTED_FRACTION, method="lower"), MIN_GAIN / 4)
        admitted = np.append(admitted, remaining[columns[gains <= max_gain]])
        remaining = np.setdiff1d(remaining, admitted)

    # Peers that were admitted later can expose a leak that real signal diluted.
    while True:
        contributions = _Contributions(moments, indices, admitted, is_time_ordered)
        signatures = contributions.diagnose()
        is_exposed = np.isin(indices, admitted) & [signature is not None for signature in signatures]
        if not is_exposed.any():
            break
        worst = np.where(is_exposed, contributions.gains * np.sign(contributions.weights), -np.inf).argmax()
        admitted = admitted[admitted != indices[worst]]
    is_far_better = (contributions.peer_counts > 0) & (contributions.error_ratios < 1 - LARGE_GAIN)
    return {
        int(index): Contribution(float(contributions.gains[column]), bool(is_far_better[column]), signatures[column])
        for column, index in enumerate(indices)
    }


def _get_max_weights(peer_counts: IntArray, gains: FloatArray, is_classification: bool) -> FloatArray:
    """Return the highest sound weights. Among few peers, extrapolating from an underfitted one gives a small gain."""
    max_weights = np.maximum(1.05 + 1.3 / peer_counts, 1.1)
    if is_classification:  # extrapolation also sharpens underconfident probabilities
        max_weights[gains > 0.1] = max_weights[gains > 0.1].clip(1.3)
    return np.where(gains > LARGE_GAIN, 1.2 + 0.5 / peer_counts, max_weights)


class _Contributions:
    """Statistics of r and e for each member in `indices`, as arrays of shape (len(indices),)."""

    def __init__(self, moments: Moments, indices: IntArray, peer_indices: IntArray, is_time_ordered: bool) -> None:
        self.moments, self.indices, self.is_time_ordered = moments, indices, is_time_ordered
        self.peer_counts = len(peer_indices) - np.isin(indices, peer_indices)
        self.has_test = moments.has_test[indices]
        self.residuals, self.errors = moments.compute_residuals(indices, peer_indices)
        self.variances, self.error_variances, self.covariances = self._compute_products(moments.oof_covariance)
        self.gains = (self.covariances**2 / (self.variances * self.error_variances)).clip(max=1)
        self.blend_variances = (1 - self.error_variances).clip(1e-9)
        # The member's squared error alone, relative to that of its peers' blend.
        self.error_ratios = (1 - moments.oof_covariance[indices, -1] ** 2) / self.error_variances

        # A weight of 1 means the member alone, on the target's scale.
        target_scale, member_scales = moments.scales[-1], moments.scales[indices]
        min_slopes = np.minimum(member_scales / target_scale, np.sqrt(self.blend_variances))
        self.slopes = np.maximum(moments.oof_covariance[indices, -1], min_slopes)
        self.weights = self.covariances / self.variances / self.slopes
        self.max_weights = _get_max_weights(self.peer_counts.clip(1), self.gains, moments.is_classification)
        self.max_weights += TIME_MARGIN * is_time_ordered
        self.row_count = max(min(moments.effective_row_count - len(peer_indices), moments.group_count), 1)

    def _compute_products(self, covariance: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return var(r), var(e) and cov(r, e)."""
        return (
            compute_products(covariance, self.residuals, self.residuals).clip(1e-7),
            compute_products(covariance, self.errors, self.errors).clip(1e-7),
            compute_products(covariance, self.residuals, self.errors),
        )

    def diagnose(self) -> list[Signature | None]:
        """Return each member's first leak signature, or None."""
        degrees_of_freedom = self.moments.effective_row_count - self.peer_counts
        is_material = (self.gains > MIN_GAIN) & (self.gains * degrees_of_freedom > MIN_Z_SCORE**2)
        is_material &= self.peer_counts >= np.where(self.has_test, 1, MIN_PEER_COUNT_WITHOUT_TEST)
        if not is_material.any():
            return [None] * len(self.indices)

        variance_ratios, slope_drops, drift = self._compare_test_rows()
        # A leak adds `gain` of var(r) on OOF rows only. A member that keeps that share on test rows is sound.
        ratio_error = np.sqrt(2 / self.moments.effective_row_count + 2 / max(self.moments.test_row_count, 1))
        highest_ratios = variance_ratios + 2 * ratio_error
        is_retained = self.has_test & (highest_ratios > 1 - 0.4 * self.gains)
        # The smaller the gain, the less that ratio proves, and the lower the weight that it excuses.
        is_excused = (self.gains > LARGE_GAIN) | (np.abs(self.weights) < 1.25 + 5 * self.gains)
        is_sound = is_retained & is_excused
        # A deep in-sample fit keeps much of var(r) on test rows, as noise, so a high weight needs nearly all of it.
        is_weight_excused = is_sound & (highest_ratios > MIN_EXCUSING_VARIANCE_RATIO)
        masks = {
            Signature.ENCODED: self._is_encoded(slope_drops, drift),
            Signature.OVERWEIGHTED: self._is_overweighted(self.weights, self.gains, self.max_weights)
            & ~is_weight_excused,
            Signature.REDUNDANT: self._is_redundant(variance_ratios) & ~is_retained,
            Signature.GROUPED: self._is_grouped() & ~is_sound,
            Signature.VANISHING: self._is_vanishing(highest_ratios, slope_drops) & ~is_sound,
        }
        is_leak = is_material & np.logical_or.reduce(list(masks.values()))
        masks[Signature.INHERITED] = self._is_inherited(is_leak) & ~is_retained
        return [
            next((signature for signature, mask in masks.items() if mask[column] and is_material[column]), None)
            for column in range(len(self.indices))
        ]

    def _compare_test_rows(self) -> tuple[FloatArray, FloatArray, float]:
        """Return the test-to-OOF ratio of var(r), the drop in r's slope on the peers' blend, and the common drift."""
        moments = self.moments
        if not self.has_test.any():
            return np.ones(len(self.indices)), np.zeros(len(self.indices)), 0
        tested_indices = np.flatnonzero(moments.has_test)
        test_variances = moments.test_covariance.diagonal()[tested_indices].clip(1e-9)
        shifts = np.linalg.norm(moments.mean_shifts[tested_indices], axis=1)
        drift = compute_lower_median(shifts + np.abs(np.log(test_variances)) / 2)
        # The target's test moments are 0, so there e stands for minus the peers' blend.
        variances, blend_variances, covariances = self._compute_products(moments.test_covariance)
        narrowing = min(1, float(np.median(test_variances)))
        slope_drops = covariances / blend_variances
        if drift < MAX_DRIFT:  # a rescaled peer must not pass for retained signal
            variances -= slope_drops * covariances
        return variances / self.variances / narrowing, slope_drops, drift

    def _is_encoded(self, slope_drops: FloatArray, drift: float) -> BoolArray:
        """Test for a share of the row's own label, which carries that share of the peers' signal on OOF rows only."""
        label_shares = self.covariances / self.error_variances
        inverse_count = 1 / self.row_count + 1 / max(self.moments.test_row_count, 1)
        standard_errors = np.sqrt(self.variances / self.blend_variances * inverse_count)
        min_drops = np.maximum((0.4 + 4 * drift) * np.abs(label_shares), MIN_Z_SCORE * standard_errors)
        return np.asarray(self.has_test & (drift < MAX_DRIFT) & (slope_drops * np.sign(label_shares) > min_drops))

    def _is_overweighted(self, weights: FloatArray, gains: FloatArray, max_weights: FloatArray | float) -> BoolArray:
        """Test for a regularized in-sample fit, whose weight exceeds 1. A held-out fit is at best calibrated."""
        relative_errors = np.sqrt((1 - gains) / (gains * self.row_count + 1e-9))
        return np.asarray(np.abs(weights) * (1 - relative_errors) > max_weights)

    def _is_redundant(self, variance_ratios: FloatArray) -> BoolArray:
        """Test for a high weight on a member that resembles its peers, is no better, and shows no fold averaging."""
        is_candidate = self.has_test & (self.error_ratios > 1) & (self.variances < MAX_REDUNDANT_VARIANCE)
        is_candidate &= variance_ratios > AVERAGED_VARIANCE_RATIO
        # Regularization shrinks the member's signal, and calibrating it would hide how much its labels are shrunk.
        calibration_slopes = self.slopes * self.moments.scales[-1] / self.moments.scales[self.indices]
        weights = self.weights * calibration_slopes.clip(1, MAX_CALIBRATION_SLOPE)
        return np.asarray(is_candidate & self._is_overweighted(weights, self.gains, MAX_REDUNDANT_WEIGHT))

    def _is_grouped(self) -> BoolArray:
        """Test for folds that split groups, which are in-sample for a group's mean but not within the group."""
        if self.moments.group_covariance is None:
            return np.zeros(len(self.indices), dtype=bool)
        variances, error_variances, covariances = self._compute_products(self.moments.group_covariance)
        gains = (covariances**2 / (variances * error_variances)).clip(max=1)
        # An underfitted member has a high weight within groups too, so that weight is the reference for a large gain.
        within_weights = (self.covariances - covariances) / (self.variances - variances).clip(1e-7) / self.slopes
        max_weights = np.minimum(GROUP_WEIGHT_RATIO * np.abs(within_weights).clip(1), self.max_weights)
        # Timestamps share their errors under a trend, so there a small gain between them proves nothing.
        max_weights = np.where(gains > LARGE_GAIN, max_weights, np.inf if self.is_time_ordered else self.max_weights)
        return self._is_overweighted(covariances / variances / self.slopes, gains, max_weights)

    def _is_vanishing(self, variance_ratios: FloatArray, slope_drops: FloatArray) -> BoolArray:
        """Test whether r shrinks on test rows by more than averaging the folds explains."""
        # Averaging removes only noise, which leaves at least `weight` of a sound member's var(r).
        # It also removes the peers' noise from r, which shows as a rise of the slope.
        peer_noise_ratios = (-slope_drops).clip(0) * self.blend_variances / self.variances
        if self.is_time_ordered:
            peer_noise_ratios *= TIME_NOISE_FRACTION
        min_ratios = np.maximum(0.7 * np.abs(self.weights).clip(max=1) - peer_noise_ratios, self.gains / 1.5)
        # The smaller the gain, the larger the part of r that can be the peers' noise.
        min_ratios *= (self.gains / LARGE_GAIN).clip(max=1) ** 2
        # A member that the blend subtracts is the sound side of a contrast with a leak.
        return np.asarray(self.has_test & (self.weights > 0) & (variance_ratios < min_ratios))

    def _is_inherited(self, is_leak: BoolArray) -> BoolArray:
        """Test for a stack of a leak, which can have a weight of 1 but keeps the residual and most of the gain."""
        covariances = self.residuals.T @ self.moments.oof_covariance @ self.residuals[:, is_leak]
        correlations = covariances / np.sqrt(np.outer(self.variances, self.variances[is_leak]))
        has_same_gain = self.gains[:, None] > SHARED_LEAK_CORRELATION**2 * self.gains[is_leak]
        return np.asarray(((np.abs(correlations) > SHARED_LEAK_CORRELATION) & has_same_gain).any(axis=1))
