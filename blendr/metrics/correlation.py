"""Correlations between the target and the predictions. A constant prediction scores 0."""

import numpy as np
from typing_extensions import override

from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import CHUNK_ROW_COUNT, PredictionView
from blendr.data.target import Target
from blendr.metrics.base import ScanResult, UnitOptimumMetric, divide_or_zero
from blendr.metrics.histograms import find_bin, fit_candidate_binning, scan_histograms
from blendr.typing import FloatArray, IntArray


class Pearson(UnitOptimumMetric):
    """Pearson's correlation coefficient."""

    name = "pearson"
    is_shift_invariant = True

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        y_true, y_pred = _center_columns(target, target.y), _center_columns(target, decisions)
        covariances = target.mean(y_true * y_pred)
        std_products = np.sqrt(target.mean(y_true * y_true)) * np.sqrt(target.mean(y_pred * y_pred))
        return float((covariances / np.where(std_products > 0, std_products, 1)).mean())

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        covariances, variances, target_variances = scan_moments(view, target, base, steps)
        return 1 - divide_or_zero(covariances, np.sqrt(variances) * np.sqrt(target_variances)).mean(axis=1), 0.0


class Spearman(Pearson):
    """Spearman's rank correlation coefficient."""

    name = "spearman"
    is_rank_based = True

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        return super().measure(get_ranked_target(target), compute_mid_ranks(decisions, target.weights))

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        return scan_rank_covariances(view, get_ranked_target(target), base, steps, None)


def get_ranked_target(target: Target) -> Target:
    """Return `target` with its values replaced by their mid-ranks."""
    if "ranked" not in target.cache:
        target.cache["ranked"] = target.with_values(compute_mid_ranks(target.y, target.weights))
    ranked_target: Target = target.cache["ranked"]
    return ranked_target


def _get_deviations(target: Target) -> tuple[FloatArray, FloatArray]:
    """Return the weighted deviations from the mean, with shape (output_count, row_count), and the variances."""
    if "deviations" not in target.cache:
        centered = _center_columns(target, target.y)
        deviations = np.ascontiguousarray(centered.T * target.kernel_arrays[1])
        target.cache["deviations"] = deviations, target.mean(centered * centered)
    result: tuple[FloatArray, FloatArray] = target.cache["deviations"]
    return result


def scan_moments(
    view: PredictionView, target: Target, base: FloatArray, steps: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute the second moments of the candidates of `Metric.scan`.

    Returns
    -------
    covariances, variances : ndarray of shape (member_count, output_count)
        Each candidate's covariance with the target, and its variance.
    target_variances : ndarray of shape (output_count,)
    """
    deviations, target_variances = _get_deviations(target)
    sums = view.scan_steps(_scan_moments, steps, base, deviations, target.kernel_arrays[1])
    means, mean_squares, covariances = np.moveaxis(sums / len(target), -1, 0)
    return covariances, np.maximum(mean_squares - means * means, 0), target_variances


def scan_rank_covariances(
    view: PredictionView, target: Target, base: FloatArray, steps: FloatArray, divisors: FloatArray | None
) -> ScanResult:
    """Scan 1 minus the covariance of `target` with each candidate's mid-ranks, as `Metric.scan` does.

    Each output's covariance is divided by its entry of `divisors`. If that is None, it becomes a correlation.
    """
    deviations, variances = _get_deviations(target)
    is_correlation = divisors is None
    factors = divide_or_zero(np.ones_like(variances), np.sqrt(variances) if divisors is None else divisors)
    weights = target.kernel_arrays[1]
    return scan_histograms(
        _scan_rank_covariances, view, base, steps, deviations, weights, variances, factors, is_correlation
    )


def _center_columns(target: Target, values: FloatArray) -> FloatArray:
    shifted = values - values[0]  # makes a constant column exactly 0
    centered: FloatArray = shifted - target.mean(shifted)
    return centered


def compute_mid_ranks(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Rank each column. Ties share their mean rank, and integer weights act as repeated rows.

    Parameters
    ----------
    values : ndarray of shape (row_count, column_count)
    weights : ndarray of shape (row_count,)

    Returns
    -------
    ndarray of shape (row_count, column_count)
        Ranks scaled to [0, 1].
    """
    ranks = np.empty(values.shape)
    for column_index, column in enumerate(values.T):
        order = np.argsort(column)
        ranks[order, column_index] = _rank_sorted_values(column[order].astype(np.float64), weights[order])
    relative_ranks: FloatArray = ranks / weights.sum()
    return relative_ranks


@jit_kernel
def _rank_sorted_values(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weight below each of the ascending `values`, plus half of the weight that ties with it."""
    ranks = np.empty(len(values))
    tie_start, lower_weight, tie_weight = 0, 0.0, 0.0
    for index in range(len(values)):
        tie_weight += weights[index]
        if index + 1 == len(values) or values[index + 1] != values[index]:
            for tie_index in range(tie_start, index + 1):
                ranks[tie_index] = lower_weight + tie_weight / 2
            tie_start, lower_weight, tie_weight = index + 1, lower_weight + tie_weight, 0.0
    return ranks


@jit_kernel
def _scan_moments(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, deviations: FloatArray, weights: FloatArray,
) -> FloatArray:  # fmt: skip
    """Return the weighted sums of (x, x * x, x * target's deviation), with shape (candidate_count, output_count, 3).

    x is the candidate minus its first row, which avoids cancellation and makes the variance of a constant exactly 0.
    """
    sums = np.zeros((len(members), values.shape[1], 3))
    for start, offset, length, _ in chunks:
        row_weights = weights[offset : offset + length]
        for output in range(values.shape[1]):
            base_chunk = base[output, offset : offset + length] - base[output, 0]
            deviation_chunk = deviations[output, offset : offset + length]
            for candidate in range(len(members)):
                member = values[members[candidate], output]
                member_chunk, member_origin = member[start : start + length], np.float64(member[chunks[0, 0]])
                base_weight, step = base_weights[candidate], steps[candidate]
                total = square_sum = product_sum = 0.0
                for i in range(length):
                    shifted = base_weight * base_chunk[i] + step * (member_chunk[i] - member_origin)
                    total += row_weights[i] * shifted
                    square_sum += row_weights[i] * shifted * shifted
                    product_sum += deviation_chunk[i] * shifted
                sums[candidate, output, 0] += total
                sums[candidate, output, 1] += square_sum
                sums[candidate, output, 2] += product_sum
    return sums


@jit_kernel
def _scan_rank_covariances(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, base_ranges: FloatArray, member_ranges: FloatArray, max_bin_count: int, deviations: FloatArray,
    weights: FloatArray, target_variances: FloatArray, factors: FloatArray, is_correlation: bool,
) -> FloatArray:  # fmt: skip
    """Return (score, error bound), with shape (candidate_count, 2)."""
    results, min_weight = np.zeros((len(members), 2)), weights.min()
    bins, slots = np.empty((max_bin_count, 2)), np.empty(CHUNK_ROW_COUNT, np.uint32)
    for candidate in range(len(members)):
        base_weight, step = base_weights[candidate], steps[candidate]
        for output in range(values.shape[1]):
            member, member_range = values[members[candidate], output], member_ranges[members[candidate], output]
            binning, bin_count = fit_candidate_binning(
                member, base[output], chunks, base_weight, step, member_range, base_ranges[output], max_bin_count
            )
            bins[:bin_count] = 0
            for start, offset, length, _ in chunks:
                member_chunk, base_chunk = member[start : start + length], base[output, offset : offset + length]
                for i in range(length):
                    slots[i] = find_bin(base_weight * base_chunk[i] + step * member_chunk[i], binning)
                row_weights, row_deviations = weights[offset:], deviations[output, offset:]
                for i in range(length):
                    slot, weight, deviation = slots[i], row_weights[i], row_deviations[i]
                    bins[slot, 0] += weight
                    bins[slot, 1] += deviation
            score, error_bound = _bound_rank_covariance(
                bins[:bin_count], len(weights), min_weight, target_variances[output], is_correlation
            )
            results[candidate, 0] += factors[output] * score
            results[candidate, 1] += factors[output] * error_bound
    results /= values.shape[1]
    return results


@jit_kernel
def _bound_rank_covariance(
    bins: FloatArray, weight_sum: float, min_weight: float, target_variance: float, is_correlation: bool
) -> tuple[float, float]:
    """Return the covariance of target and ranks if rows in one bin are tied, and a bound on its error.

    `bins` holds each bin's sums of weights and of weighted target deviations. If `is_correlation`, the covariance is
    divided by the ranks' standard deviation.
    """
    covariance = variance = hidden_variance = explained_variance = 0.0
    lower_rank = -weight_sum / 2
    for index in range(len(bins)):
        weight, deviation = bins[index, 0], bins[index, 1]
        rank = lower_rank + weight / 2
        covariance += deviation * rank
        variance += weight * rank * rank
        hidden_variance += weight * (weight - min_weight) * (weight + min_weight) / 12  # of ranks in a bin, at most
        explained_variance += deviation * deviation / max(weight, 1e-300)
        lower_rank += weight
    covariance, variance = covariance / weight_sum**2, variance / weight_sum**3
    hidden_variance = max(hidden_variance / weight_sum**3, 0.0)
    # The Cauchy-Schwarz inequality bounds the covariance within the bins.
    error_bound = np.sqrt(hidden_variance * max(target_variance - explained_variance / weight_sum, 0.0))
    if not is_correlation:
        return covariance, error_bound
    if variance < 1e-20:  # all rows are in one bin
        return 0.0, np.sqrt(target_variance)
    min_deviation, max_deviation = np.sqrt(variance), np.sqrt(variance + hidden_variance)
    scale_error = abs(covariance) * (1 / min_deviation - 1 / max_deviation)
    return covariance / min_deviation, error_bound / min_deviation + scale_error
