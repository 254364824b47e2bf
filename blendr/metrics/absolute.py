"""Metrics of absolute error."""

import numpy as np
from typing_extensions import override

from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import CHUNK_ROW_COUNT, PredictionView
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.metrics.base import UNBOUNDED, ScanResult
from blendr.metrics.histograms import sample_scores
from blendr.metrics.losses import AbsoluteLoss, Loss
from blendr.metrics.values import ValueMetric, learn_clip, learn_snap
from blendr.typing import FloatArray, IntArray

MEDIAN_SAMPLE_COUNT = 512
MEDIAN_WINDOW = (0.4, 0.6)  # quantiles of a sample's errors, between which the median's scan has bins
MEDIAN_BIN_COUNT = 4096
OUTER_SLOT_COUNT = 16  # counters on each side of the window, so that consecutive rows do not wait for the same one


class MAE(ValueMetric):
    """Mean absolute error."""

    name = "mae"
    refinements = (learn_clip, learn_snap)

    def _compute_scale(self, target: Target, decisions: FloatArray) -> FloatArray | float:
        """Return the factor by which each residual is multiplied."""
        return 1.0

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        scaled_errors = np.abs(decisions - target.y) * self._compute_scale(target, decisions)
        return float(target.mean(scaled_errors).mean())

    @override
    def loss(self, target: Target, predictions: FloatArray | None = None) -> Loss:
        if predictions is None:
            predictions = target.y + target.y.std(axis=0)
        scale = self._compute_scale(target, predictions)
        mean_errors = target.average_labelled(np.abs(predictions - target.y) * scale)
        return AbsoluteLoss(target, scale, np.where(mean_errors > 0, mean_errors, 1.0))

    @override
    def weight_training_rows(self, target: Target) -> Target:
        """Weight each row by the scale of its residual: a relative error weights small values more."""
        scale = self._compute_scale(target, target.y + target.y.std(axis=0))
        return target.with_weights(target.weights * np.mean(scale, axis=1)) if np.ndim(scale) else target

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        return scan_absolute_errors(view, target, base, steps).mean(axis=1), 0.0


class MAPE(MAE):
    """Mean absolute percentage error: a fraction, as in scikit-learn, not a percentage."""

    name = "mape"

    @override
    def _compute_scale(self, target: Target, decisions: FloatArray) -> FloatArray | float:
        return 1 / np.abs(target.y)

    @override
    def validate_target(self, target: Target) -> None:
        if zero_count := np.count_nonzero(target.y == 0):
            raise InputError(f"mape divides by the target, which is 0 in {zero_count:,} rows. Use smape or mae.")

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        y_true, weights = target.kernel_arrays
        error_sums = view.scan_steps(scan_error_sums, steps, base, y_true, weights / np.abs(y_true), False)
        return error_sums.mean(axis=1) / len(target), 0.0


class SMAPE(MAE):
    """Symmetric MAPE: a fraction from 0 to 2. A row whose target and prediction are both 0 counts as 0."""

    name = "smape"

    @override
    def _compute_scale(self, target: Target, decisions: FloatArray) -> FloatArray | float:
        magnitude_sums = np.abs(target.y) + np.abs(decisions)
        return 2 / np.where(magnitude_sums > 0, magnitude_sums, np.inf)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        return view.scan_steps(_scan_symmetric_errors, steps, base, *target.kernel_arrays) / base.size, 0.0


class MedAE(MAE):
    """Median absolute error."""

    name = "medae"

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        errors = np.abs(decisions - target.y)
        if target.sample_weight is None:
            return float(np.median(errors, axis=0).mean())
        return float(np.mean([compute_weighted_median(column, target.sample_weight) for column in errors.T]))

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        errors, error_bounds = view.scan_steps(_scan_median_errors, steps, base, *target.kernel_arrays).T
        return errors, error_bounds


class MaxError(ValueMetric):
    """The largest absolute error of any row with a positive weight."""

    name = "max_error"
    has_surrogate_loss = False

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        errors = np.abs(decisions - target.y)
        return float(errors.max(axis=0, where=target.weights[:, None] > 0, initial=0).mean())


def compute_weighted_median(values: FloatArray, weights: FloatArray) -> float:
    """Average the lower and upper weighted medians of shape (row_count,) arrays; integer weights act as repeats."""
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order])
    half_weight = cumulative_weights[-1] / 2
    median_indices = np.searchsorted(cumulative_weights, half_weight * np.array([1 - 1e-13, 1 + 1e-13]))
    return float(values[order[median_indices]].mean())


def scan_absolute_errors(view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> FloatArray:
    """Return the mean absolute errors of the candidates of `Metric.scan`: shape (member_count, output_count)."""
    y_true, weights = target.kernel_arrays
    cell_weights = None if target.sample_weight is None else np.tile(weights, (len(y_true), 1))
    return view.scan_steps(scan_error_sums, steps, base, y_true, cell_weights, False) / len(target)


@jit_kernel
def scan_error_sums(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, y_true: FloatArray, cell_weights: FloatArray | None, is_squared: bool,
) -> FloatArray:  # fmt: skip
    """Return the weighted sums of absolute errors, with shape (candidate_count, output_count).

    `is_squared` sums their squares instead, and requires `cell_weights`.
    """
    error_sums = np.zeros((len(members), values.shape[1]))
    for start, offset, length, _ in chunks:
        for output in range(values.shape[1]):
            base_chunk, y_chunk = base[output, offset : offset + length], y_true[output, offset : offset + length]
            for candidate in range(len(members)):
                member_chunk = values[members[candidate], output, start : start + length]
                base_weight, step, chunk_sum = base_weights[candidate], steps[candidate], 0.0
                if cell_weights is None:
                    for i in range(length):
                        chunk_sum += abs(base_weight * base_chunk[i] + step * member_chunk[i] - y_chunk[i])
                else:
                    weights = cell_weights[output, offset : offset + length]
                    for i in range(length):
                        error = abs(base_weight * base_chunk[i] + step * member_chunk[i] - y_chunk[i])
                        chunk_sum += weights[i] * error * (error if is_squared else 1.0)
                error_sums[candidate, output] += chunk_sum
    return error_sums


@jit_kernel
def _scan_symmetric_errors(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, y_true: FloatArray, weights: FloatArray,
) -> FloatArray:  # fmt: skip
    """Return each candidate's weighted sum of symmetric relative errors."""
    error_sums = np.zeros(len(members))
    for start, offset, length, _ in chunks:
        row_weights = weights[offset : offset + length]
        for output in range(values.shape[1]):
            base_chunk, y_chunk = base[output, offset : offset + length], y_true[output, offset : offset + length]
            for candidate in range(len(members)):
                member_chunk = values[members[candidate], output, start : start + length]
                base_weight, step, chunk_sum = base_weights[candidate], steps[candidate], 0.0
                for i in range(length):
                    prediction = base_weight * base_chunk[i] + step * member_chunk[i]
                    magnitude_sum = max(abs(prediction) + abs(y_chunk[i]), 1e-300)
                    chunk_sum += row_weights[i] * abs(prediction - y_chunk[i]) / magnitude_sum
                error_sums[candidate] += 2 * chunk_sum
    return error_sums


@jit_kernel
def _scan_median_errors(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, y_true: FloatArray, weights: FloatArray,
) -> FloatArray:  # fmt: skip
    """Return (median absolute error, error bound), with shape (candidate_count, 2), from a histogram of the errors."""
    results = np.zeros((len(members), 2))
    # The slots for errors below the window come first, then the bins, then the slots for errors above it.
    histogram, slots = np.empty(MEDIAN_BIN_COUNT + 2 * OUTER_SLOT_COUNT), np.empty(CHUNK_ROW_COUNT, np.uint32)
    min_slots = np.arange(CHUNK_ROW_COUNT).astype(np.int32) % np.int32(OUTER_SLOT_COUNT)
    max_slots = min_slots + np.int32(MEDIAN_BIN_COUNT + OUTER_SLOT_COUNT)
    for candidate in range(len(members)):
        base_weight, step = base_weights[candidate], steps[candidate]
        for output in range(values.shape[1]):
            member = values[members[candidate], output]
            scores, offsets = sample_scores(member, base[output], chunks, base_weight, step, MEDIAN_SAMPLE_COUNT)
            low, high = _find_median_window(np.abs(scores - y_true[output][offsets]), weights[offsets])
            bins_per_unit = MEDIAN_BIN_COUNT / (high - low)
            histogram[:] = 0
            for start, offset, length, _ in chunks:
                member_chunk, row_weights = member[start : start + length], weights[offset : offset + length]
                base_chunk, y_chunk = base[output, offset : offset + length], y_true[output, offset : offset + length]
                for i in range(length):
                    error = abs(base_weight * base_chunk[i] + step * member_chunk[i] - y_chunk[i])
                    position = min(max((error - low) * bins_per_unit + OUTER_SLOT_COUNT, 0.0), 2.0 * MEDIAN_BIN_COUNT)
                    slots[i] = min(max(np.int32(position), min_slots[i]), max_slots[i])
                for i in range(length):
                    histogram[slots[i]] += row_weights[i]
            first_bin = _find_quantile_index(histogram, 0.5 - 1e-9) - OUTER_SLOT_COUNT
            last_bin = _find_quantile_index(histogram, 0.5 + 1e-9) - OUTER_SLOT_COUNT
            is_bracketed = first_bin >= 0 and last_bin < MEDIAN_BIN_COUNT
            results[candidate, 0] += low + (first_bin + last_bin + 1) / 2 / bins_per_unit
            results[candidate, 1] += (last_bin - first_bin + 1) / 2 / bins_per_unit if is_bracketed else UNBOUNDED
    results /= values.shape[1]
    return results


@jit_kernel
def _find_median_window(errors: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Return a nonempty range that is likely to hold the median of the errors that `errors` is a sample of."""
    order = np.argsort(errors)
    low = errors[order[_find_quantile_index(weights[order], MEDIAN_WINDOW[0])]]
    high = errors[order[_find_quantile_index(weights[order], MEDIAN_WINDOW[1])]]
    margin = 1e-3 * high + 1e-100  # for a median on a tie at either end
    return low - margin, high + margin


@jit_kernel
def _find_quantile_index(weights: FloatArray, quantile: float) -> int:
    """Return the first index at which the cumulative weight reaches the fraction `quantile` of the total."""
    remaining_weight = quantile * weights.sum()
    for index in range(len(weights)):
        remaining_weight -= weights[index]
        if remaining_weight <= 0:
            return index
    return len(weights) - 1
