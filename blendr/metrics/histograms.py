"""Histograms that replace a sort in the scans of rank metrics.

A score's bin is a nondecreasing function of its float64 value. Only the order within a bin is therefore unknown, and
each scan bounds the effect of that order on its metric.
"""

from collections.abc import Callable

import numpy as np

from blendr.arrays.jit import double_to_bits, jit_inline, jit_kernel
from blendr.arrays.prediction_view import PredictionView
from blendr.metrics.base import find_contenders
from blendr.typing import FloatArray, IntArray

MIN_BIN_COUNT = 2**11
MAX_BIN_COUNT = 2**16
ROWS_PER_BIN = 16  # with fewer, summing over the bins takes a large share of the time
REFINEMENT_FACTOR = 24  # of the bin count, in the second scan
SAMPLE_ROW_COUNT = 256  # rows from which the distribution of a candidate's scores is estimated
MAX_TAIL_WIDTH = 16  # in ranges of the sample; scores beyond it share the first or the last bin
MIN_KEY_SHIFT = 30  # keeps a bin wider than the rounding error of a key
Binning = tuple[float, float, float, float, int, int]  # (low, high, low pole, high pole, first key, key shift)


def scan_histograms(
    scan_kernel: Callable[..., FloatArray],
    view: PredictionView,
    base: FloatArray,
    steps: FloatArray,
    *arguments: object,
) -> tuple[FloatArray, FloatArray]:
    """Scan every candidate with coarse bins, and again with fine bins those that may be best.

    Parameters
    ----------
    scan_kernel : callable
        Receives the arguments of any scan kernel, then (base_ranges, member_ranges, max_bin_count, *arguments).
        Returns (score, error bound) with shape (candidate_count, 2), for a score whose optimum is 1.
    view, base, steps
        As in `Metric.scan`.
    *arguments
        Passed on unchanged.

    Returns
    -------
    errors, error_bounds : ndarray of shape (member_count,)
    """
    bin_count = int(np.clip(view.row_count // ROWS_PER_BIN, MIN_BIN_COUNT, MAX_BIN_COUNT))
    ranges = np.column_stack([base.min(axis=0), base.max(axis=0)]), view.value_ranges
    results = view.scan_steps(scan_kernel, steps, base, *ranges, bin_count, *arguments)
    errors, error_bounds = 1 - results[:, 0], results[:, 1]
    is_coarse = np.ones(len(view), dtype=bool)
    for batch_size in (2, len(view)):  # tight bounds on the best two exclude more of the others
        contenders = find_contenders(errors, error_bounds)
        coarse_contenders = contenders[is_coarse[contenders]]
        if len(contenders) == 1 or not len(coarse_contenders):
            break
        batch = coarse_contenders[np.argsort(errors[coarse_contenders], kind="stable")[:batch_size]]
        results = view.select_members(view.member_indices[batch]).scan_steps(
            scan_kernel, steps[batch], base, *ranges, REFINEMENT_FACTOR * bin_count, *arguments
        )
        errors[batch], error_bounds[batch], is_coarse[batch] = 1 - results[:, 0], results[:, 1], False
    return errors, error_bounds


@jit_inline
def _compute_sort_key(score: float, low_pole: float, high_pole: float) -> int:
    """Approximate the logit of `score` between the poles, which separates scores clustered near either of them."""
    key: int = double_to_bits(score - low_pole) - double_to_bits(high_pole - score)
    return key


@jit_inline
def find_bin(score: float, binning: Binning) -> np.uint32:
    """Return the index of the bin of `score`."""
    low, high, low_pole, high_pole, first_key, key_shift = binning
    key = _compute_sort_key(min(max(score, low), high), low_pole, high_pole)
    return np.uint32(np.uint64(key - first_key) >> np.uint64(key_shift))


@jit_kernel
def fit_binning(sample: FloatArray, low: float, high: float, max_bin_count: int) -> tuple[Binning, int]:
    """Return bins for scores from `low` to `high` that resolve those of `sample`, and the bin count."""
    sample_low, sample_high = high, low
    for score in sample:
        if low < score < high:  # a score on a bound says nothing about the scale of the others
            sample_low, sample_high = min(sample_low, score), max(sample_high, score)
    if sample_low < sample_high:
        tail_width = MAX_TAIL_WIDTH * (sample_high - sample_low)
        low, high = max(low, sample_low - tail_width), min(high, sample_high + tail_width)
    # Bins are logarithmic in the distance from the nearer pole, and so about linear beyond the sample.
    low_pole = low - max(sample_low - low, 1e-8 * abs(low), 1e-300)
    high_pole = high + max(high - sample_high, 1e-8 * abs(high), 1e-300)
    min_key, max_key = _compute_sort_key(low, low_pole, high_pole), _compute_sort_key(high, low_pole, high_pole)
    key_shift = MIN_KEY_SHIFT
    while (max_key >> key_shift) - (min_key >> key_shift) + 4 > max_bin_count:
        key_shift += 1
    bin_count = (max_key >> key_shift) - (min_key >> key_shift) + 4  # with a spare bin at each end, for rounding
    return (low, high, low_pole, high_pole, min_key - (1 << key_shift), key_shift), bin_count


@jit_kernel
def sample_scores(
    member: FloatArray, base: FloatArray, chunks: IntArray, base_weight: float, step: float, sample_count: int
) -> tuple[FloatArray, IntArray]:
    """Return a candidate's scores on about `sample_count` evenly spaced rows, and the offsets of those rows."""
    samples_per_chunk = sample_count // len(chunks) + 1
    scores, offsets = np.empty(samples_per_chunk * len(chunks)), np.empty(samples_per_chunk * len(chunks), np.int64)
    count = 0
    for start, offset, length, _ in chunks:
        for i in range(0, length, -(-length // samples_per_chunk)):  # ceiling division
            scores[count], offsets[count] = base_weight * base[offset + i] + step * member[start + i], offset + i
            count += 1
    return scores[:count], offsets[:count]


@jit_kernel
def fit_candidate_binning(
    member: FloatArray, base: FloatArray, chunks: IntArray, base_weight: float, step: float,
    member_range: FloatArray, base_range: FloatArray, max_bin_count: int,
) -> tuple[Binning, int]:  # fmt: skip
    """Return `fit_binning` for the scores `base_weight * base + step * member` of one output."""
    step_ends = step * member_range[0], step * member_range[1]  # descending if the step is negative
    low = base_weight * base_range[0] + min(step_ends[0], step_ends[1])
    high = base_weight * base_range[1] + max(step_ends[0], step_ends[1])
    sample, _ = sample_scores(member, base, chunks, base_weight, step, SAMPLE_ROW_COUNT)
    result: tuple[Binning, int] = fit_binning(sample, low, high, max_bin_count)
    return result
