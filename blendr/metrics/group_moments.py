"""Kernels for the covariance of a target with scores, or with their ranks, within each group.

Rows are sorted by group, and `offsets` holds each group's first row and then the row count. `weights` sum to 1 in each
group. `deviations` are the target's deviations from its group mean, times `weights`. Each kernel returns
(covariance, variance of the scores or ranks), with shape (2, group_count).
"""

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.metrics.histograms import find_bin, fit_binning
from blendr.typing import FloatArray, IntArray

MAX_PAIRWISE_ROW_COUNT = 48  # up to this size, comparing all pairs is faster than sorting
BINS_PER_ROW = 5
SAMPLE_ROW_COUNT = 64  # from which a group's bins are fitted
MAX_INSERTION_ROW_COUNT = 64  # a bin with more rows is not left to the insertion sort


@jit_kernel
def compute_score_moments(
    scores: FloatArray, weights: FloatArray, deviations: FloatArray, offsets: IntArray
) -> FloatArray:
    """Return each group's covariance of the target with `scores`, and the variance of `scores`."""
    moments = np.empty((2, len(offsets) - 1))
    for group in range(len(offsets) - 1):
        rows = slice(offsets[group], offsets[group + 1])
        group_scores, group_weights, group_deviations = scores[rows], weights[rows], deviations[rows]
        origin = group_scores[0]  # avoids cancellation, and makes the variance of a constant exactly 0
        mean = mean_square = covariance = 0.0
        for i in range(len(group_scores)):
            shifted = group_scores[i] - origin
            mean += group_weights[i] * shifted
            mean_square += group_weights[i] * shifted * shifted
            covariance += group_deviations[i] * shifted
        moments[0, group], moments[1, group] = covariance, max(mean_square - mean * mean, 0.0)
    return moments


@jit_kernel
def compute_rank_moments(
    scores: FloatArray, weights: FloatArray, deviations: FloatArray, offsets: IntArray
) -> FloatArray:
    """Return each group's covariance of the target with the mid-ranks in [0, 1] of `scores`, and their variance."""
    moments = np.empty((2, len(offsets) - 1))
    for group in range(len(offsets) - 1):
        rows = slice(offsets[group], offsets[group + 1])
        group_scores, group_weights, group_deviations = scores[rows], weights[rows], deviations[rows]
        if len(group_scores) <= MAX_PAIRWISE_ROW_COUNT:
            moments[0, group], moments[1, group] = _compare_pairs(group_scores, group_weights, group_deviations)
        else:
            moments[0, group], moments[1, group] = _sum_sorted_rows(group_scores, group_weights, group_deviations)
    return moments


@jit_kernel
def _compare_pairs(scores: FloatArray, weights: FloatArray, deviations: FloatArray) -> tuple[float, float]:
    covariance = variance = 0.0
    for i in range(len(scores)):
        score, balance = scores[i], 0.0
        for j in range(len(scores)):
            balance += (weights[j] if scores[j] < score else 0.0) - (weights[j] if scores[j] > score else 0.0)
        centered_rank = balance / 2
        covariance += deviations[i] * centered_rank
        variance += weights[i] * centered_rank * centered_rank
    return covariance, variance


@jit_kernel
def _sum_sorted_rows(scores: FloatArray, weights: FloatArray, deviations: FloatArray) -> tuple[float, float]:
    order = _sort_by_bins(scores)
    covariance = variance = tie_weight = tie_deviation = 0.0
    lower_rank = -0.5
    for position in range(len(order)):
        row = order[position]
        tie_weight += weights[row]
        tie_deviation += deviations[row]
        if position + 1 == len(order) or scores[order[position + 1]] > scores[row]:
            centered_rank = lower_rank + tie_weight / 2
            covariance += tie_deviation * centered_rank
            variance += tie_weight * centered_rank * centered_rank
            lower_rank += tie_weight
            tie_weight = tie_deviation = 0.0
    return covariance, variance


@jit_kernel
def _sort_by_bins(scores: FloatArray) -> IntArray:
    """Return the indices that sort `scores`, by a counting sort of their bins and then an insertion sort."""
    row_count = len(scores)
    low = high = scores[0]
    for i in range(row_count):
        low, high = min(low, scores[i]), max(high, scores[i])
    sample = scores[:: row_count // SAMPLE_ROW_COUNT + 1].copy()
    binning, bin_count = fit_binning(sample, low, high, BINS_PER_ROW * row_count)
    slots, order = np.empty(row_count, np.uint32), np.empty(row_count, np.uint32)
    for i in range(row_count):
        slots[i] = find_bin(scores[i], binning)
    starts = np.zeros(bin_count + 1, np.uint32)
    for i in range(row_count):
        starts[slots[i]] += 1
    max_size, position = starts.max(), 0
    for index in range(bin_count + 1):
        position += starts[index]
        starts[index] = position  # the bin's end, which the next loop moves to its start
    for i in range(row_count):
        starts[slots[i]] -= 1
        order[starts[slots[i]]] = i
    for index in range(bin_count if max_size > MAX_INSERTION_ROW_COUNT else 0):
        if starts[index + 1] - starts[index] > MAX_INSERTION_ROW_COUNT:
            bin_rows = order[starts[index] : starts[index + 1]].copy()
            for i, source in enumerate(np.argsort(scores[bin_rows])):
                order[starts[index] + i] = bin_rows[source]
    for i in range(1, row_count):
        row, position = order[i], i
        while position > 0 and scores[order[np.uint32(position - 1)]] > scores[row]:
            order[np.uint32(position)] = order[np.uint32(position - 1)]
            position -= 1
        order[np.uint32(position)] = row
    return order
