"""Quadratic weighted kappa, and the cut points that turn a predicted value into a rating."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target, Task
from blendr.metrics.base import ScanResult, UnitOptimumMetric
from blendr.metrics.rules import DecisionRule, format_numbers, select_rule_by_cross_validation, subsample_rows
from blendr.typing import AnyArray, FloatArray, IntArray

INITIAL_KAPPA = 0.7
MIN_KAPPA = 0.02  # keeps the cut points distinct for uninformative predictions
SCALING_ITERATION_COUNT = 4
FREE_ITERATION_COUNT = 3
CUTS_PER_PASS = 4  # of the scan kernel, which is unrolled for this count


@dataclass
class CutPoints(DecisionRule):
    """Assign each prediction the code of its interval. `points` has one array of ascending cut points per target."""

    points: list[FloatArray]

    @override
    def __call__(self, predictions: FloatArray) -> IntArray:
        column_pairs = zip(self.points, predictions.T, strict=True)
        return np.column_stack([np.searchsorted(points, column) for points, column in column_pairs])

    def __str__(self) -> str:
        return f"ratings cut at {format_numbers(np.concatenate(self.points))}"


class QWK(UnitOptimumMetric):
    """Quadratic weighted kappa. As in scikit-learn, distance is counted in ranks among the distinct ratings."""

    name = "qwk"
    response_type = "labels"
    kinds = ("ordinal",)
    requires_fitted_rule = True

    @override
    def measure(self, target: Target, decisions: AnyArray) -> float:
        return float(_compute_kappa(target, target.codes.astype(np.float64), decisions.astype(np.float64)).mean())

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        return CutPoints([_compute_midpoints(levels) for levels in task.levels])

    @override
    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        default_rule = _fit_evenly_spaced_cuts(target, predictions)
        return select_rule_by_cross_validation(self.compute_error, target, predictions, default_rule, _fit_free_cuts)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        pass_count = max(len(levels) - 2 for levels in target.task.levels) // CUTS_PER_PASS + 1
        cuts = np.full((target.task.output_count, pass_count * CUTS_PER_PASS), np.finfo(np.float64).max)
        for output_cuts, levels in zip(cuts, target.task.levels, strict=True):
            output_cuts[: len(levels) - 1] = _compute_midpoints(levels)
        y_true, weights = np.ascontiguousarray(target.codes.T, dtype=np.float64), target.kernel_arrays[1]
        sums = view.scan_steps(_scan_rating_moments, steps, base, y_true, weights, cuts)
        means, mean_squares, mean_products = np.moveaxis(sums / len(target), -1, 0)
        second_moments = target.mean(y_true.T * y_true.T) + mean_squares
        chance_errors = second_moments - 2 * target.mean(y_true.T) * means
        return 1 - _convert_errors_to_kappa(second_moments - 2 * mean_products, chance_errors).mean(axis=1), 0.0


def _compute_midpoints(levels: FloatArray) -> FloatArray:
    return (levels[1:] + levels[:-1]) / 2


def _compute_kappa(target: Target, y_true: FloatArray, y_pred: FloatArray) -> FloatArray:
    """Return the kappa of each column of rating codes; 0 where it is undefined."""
    observed_error = target.mean((y_true - y_pred) ** 2)
    second_moments = target.mean(y_true * y_true) + target.mean(y_pred * y_pred)
    chance_error = second_moments - 2 * target.mean(y_true) * target.mean(y_pred)
    return _convert_errors_to_kappa(observed_error, chance_error)


def _convert_errors_to_kappa(observed_error: FloatArray, chance_error: FloatArray) -> FloatArray:
    return np.where(chance_error > 1e-12, 1 - observed_error / np.maximum(chance_error, 1e-12), 0)


def _score_cuts(target: Target, y_true: FloatArray, scores: FloatArray, cuts: FloatArray) -> float:
    y_pred = np.searchsorted(cuts, scores).astype(np.float64)
    return max(float(_compute_kappa(target, y_true, y_pred)), MIN_KAPPA)


def _fit_evenly_spaced_cuts(target: Target, predictions: FloatArray) -> CutPoints:
    """Scale the expected rating's distance from the mean by 1 / kappa, then round: this maximizes kappa."""
    target, predictions = subsample_rows(target, predictions)
    codes = target.codes.T.astype(np.float64)
    points = []
    for y_true, scores, levels in zip(codes, predictions.T, target.task.levels, strict=True):
        mean_code, mean_score = target.mean(y_true), target.mean(scores)
        covariance = target.mean((scores - mean_score) * (y_true - mean_code))
        if covariance <= 1e-12 * abs(mean_score):
            points.append(_compute_midpoints(levels))
            continue
        score_per_code = target.compute_variance(scores) / covariance
        centered_boundaries = np.arange(len(levels) - 1) + 0.5 - mean_code
        kappa = INITIAL_KAPPA
        for _ in range(SCALING_ITERATION_COUNT):
            cuts = mean_score + centered_boundaries * score_per_code * kappa
            kappa = _score_cuts(target, y_true, scores, cuts)
        points.append(cuts)
    return CutPoints(points)


def _fit_free_cuts(target: Target, predictions: FloatArray) -> DecisionRule:
    """Optimize each cut point separately: for a fixed kappa, the best one maximizes a sum over the sorted rows."""
    points = _fit_evenly_spaced_cuts(target, predictions).points
    codes = target.codes.T.astype(np.float64)
    for y_true, scores, cuts in zip(codes, predictions.T, points, strict=True):
        order, mean_code = np.argsort(scores), target.mean(y_true)
        # Candidate i puts i rows below the cut point, between padded_scores[i] and padded_scores[i + 1].
        padded_scores = np.concatenate([[scores.min() - 1], scores[order], [scores.max()]])
        splits_tie = np.concatenate([[False], padded_scores[1:-2] == padded_scores[2:-1], [False]])
        weight_below = np.append(0, np.cumsum(target.weights[order]))
        deviation_below = np.append(0, np.cumsum((target.weights * (y_true - mean_code))[order]))
        for _ in range(FREE_ITERATION_COUNT):
            kappa = _score_cuts(target, y_true, scores, cuts)
            for cut_index in range(len(cuts)):
                objective = kappa * (cut_index + 0.5 - mean_code) * weight_below - deviation_below
                best_index = np.where(splits_tie, -np.inf, objective).argmax()
                cuts[cut_index] = padded_scores[best_index : best_index + 2].mean()
    return CutPoints(points)


@jit_kernel
def _scan_rating_moments(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, y_true: FloatArray, weights: FloatArray, cuts: FloatArray,
) -> FloatArray:  # fmt: skip
    """Return the weighted sums of (code, code * code, code * true code): shape (candidate_count, output_count, 3)."""
    sums = np.zeros((len(members), values.shape[1], 3))
    for start, offset, length, _ in chunks:
        row_weights = weights[offset : offset + length]
        for output in range(values.shape[1]):
            base_chunk, y_chunk = base[output, offset : offset + length], y_true[output, offset : offset + length]
            for candidate in range(len(members)):
                member_chunk = values[members[candidate], output, start : start + length]
                base_weight, step = base_weights[candidate], steps[candidate]
                for first_cut in range(0, cuts.shape[1], CUTS_PER_PASS):
                    cut0, cut1, cut2, cut3 = cuts[output, first_cut : first_cut + CUTS_PER_PASS]
                    total = square_sum = product_sum = 0.0
                    for i in range(length):
                        score = base_weight * base_chunk[i] + step * member_chunk[i]
                        lower_count = (1.0 if score > cut0 else 0.0) + (1.0 if score > cut1 else 0.0)
                        count = lower_count + (1.0 if score > cut2 else 0.0) + (1.0 if score > cut3 else 0.0)
                        total += row_weights[i] * count
                        square_sum += row_weights[i] * count * count
                        product_sum += row_weights[i] * count * y_chunk[i]
                    sums[candidate, output, 0] += total
                    # These cuts raise a code from first_cut to first_cut + count.
                    sums[candidate, output, 1] += square_sum + 2 * first_cut * total
                    sums[candidate, output, 2] += product_sum
    return sums
