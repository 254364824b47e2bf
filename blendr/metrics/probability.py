"""Metrics of probabilities."""

import numpy as np
from typing_extensions import override

from blendr.arrays.jit import compute_fast_log, jit_kernel
from blendr.arrays.prediction_view import CHUNK_ROW_COUNT, PredictionView
from blendr.data.target import Target, Task
from blendr.metrics.base import Metric, ScanResult
from blendr.metrics.calibration import fit_calibration
from blendr.metrics.losses import PROBABILITY_EPSILON, Loss, ProbabilityLogLoss
from blendr.metrics.rules import DecisionRule, select_rule_by_cross_validation
from blendr.typing import FloatArray, IntArray

LIKELIHOODS_PER_LOGARITHM = 16  # a product of this many clipped probabilities fits in float64


class ProbabilityMetric(Metric):
    """A metric of probabilities, whose optional decision rule is calibration."""

    response_type = "probabilities"
    kinds = ("binary", "multiclass")

    @override
    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        return (
            select_rule_by_cross_validation(self.compute_error, target, predictions, DecisionRule(), fit_calibration)
            if refine
            else DecisionRule()
        )


class Brier(ProbabilityMetric):
    """Brier score, summed over the classes of a multiclass target, as in scikit-learn."""

    name = "brier"
    is_squared_error = True

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        error = float(self.compute_error_from_mse(target, target.mean((decisions - target.y) ** 2)))
        return self.error_to_score(error)

    @override
    def compute_error_from_mse(self, target: Target, squares: FloatArray) -> FloatArray:
        errors: FloatArray = squares.sum(axis=-1) / target.task.target_count
        return errors


class LogLoss(ProbabilityMetric):
    """Cross-entropy of clipped probabilities."""

    name = "logloss"

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        if target.task.kind == "multiclass":
            likelihoods = np.take_along_axis(decisions, target.codes, axis=1)
        else:
            likelihoods = np.abs(1 - target.y - np.clip(decisions, 0, 1))
        log_likelihoods = np.log(np.clip(likelihoods, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON))
        return float(-target.mean(log_likelihoods).mean())

    @override
    def loss(self, target: Target, predictions: FloatArray | None = None) -> Loss:
        return ProbabilityLogLoss(target)

    @override
    def reduce_inputs(self, view: PredictionView, target: Target) -> tuple[PredictionView, Target] | None:
        """Keep only the probability of each row's true class, as a binary task whose labels are all 1."""
        if target.task.kind != "multiclass":
            return None
        flat_indices = target.codes[:, 0].astype(np.intp) * len(target) + np.arange(len(target))
        likelihoods = view.transform_cached("true class", lambda _, values: values.take(flat_indices)[None])
        return likelihoods, target.with_values(np.ones((len(target), 1)), Task("binary"))

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        if target.task.kind == "multiclass":
            codes, weights = np.ascontiguousarray(target.codes[:, 0]), target.kernel_arrays[1]
            return view.scan_steps(_scan_class_log_loss, steps, base, codes, weights) / len(target), 0.0
        segment_count = LIKELIHOODS_PER_LOGARITHM if target.sample_weight is None else 1
        return view.scan_steps(_scan_log_loss, steps, base, *target.kernel_arrays, segment_count) / base.size, 0.0


@jit_kernel
def _scan_log_loss(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, y_true: FloatArray, weights: FloatArray, segment_count: int,
) -> FloatArray:  # fmt: skip
    """Return each candidate's weighted sum of log losses.

    A chunk has `segment_count` segments, and one row from each shares a logarithm. More than one needs equal weights.
    """
    loss_sums, products = np.zeros(len(members)), np.empty(CHUNK_ROW_COUNT)
    for start, offset, length, _ in chunks:
        width = -(-length // segment_count)  # ceiling division
        row_weights = weights[offset : offset + width]
        for output in range(values.shape[1]):
            base_chunk, y_chunk = base[output, offset : offset + length], y_true[output, offset : offset + length]
            for candidate in range(len(members)):
                member_chunk = values[members[candidate], output, start : start + length]
                base_weight, step = base_weights[candidate], steps[candidate]
                products[:width] = 1
                for first_row in range(0, length, width):
                    rows = slice(first_row, first_row + width)
                    member_segment, base_segment, y_segment = member_chunk[rows], base_chunk[rows], y_chunk[rows]
                    for i in range(len(member_segment)):
                        probability = base_weight * base_segment[i] + step * member_segment[i]
                        likelihood = probability if y_segment[i] > 0 else 1 - probability
                        products[i] *= min(max(likelihood, PROBABILITY_EPSILON), 1 - PROBABILITY_EPSILON)
                log_likelihood = 0.0
                for i in range(width):
                    log_likelihood += row_weights[i] * compute_fast_log(products[i])
                loss_sums[candidate] -= log_likelihood
    return loss_sums


@jit_kernel
def _scan_class_log_loss(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, codes: IntArray, weights: FloatArray,
) -> FloatArray:  # fmt: skip
    """Return each candidate's weighted sum of multiclass log losses, after clipping and normalizing each row."""
    loss_sums, class_count = np.zeros(len(members)), values.shape[1]
    row_sums, true_class_scores = np.empty(CHUNK_ROW_COUNT), np.empty(CHUNK_ROW_COUNT)
    for start, offset, length, _ in chunks:
        row_weights, true_codes = weights[offset : offset + length], codes[offset : offset + length]
        for candidate in range(len(members)):
            base_weight, step = base_weights[candidate], steps[candidate]
            row_sums[:length], true_class_scores[:length] = 0, 0
            for output in range(class_count):
                member_chunk = values[members[candidate], output, start : start + length]
                base_chunk = base[output, offset : offset + length]
                for i in range(length):
                    score = max(base_weight * base_chunk[i] + step * member_chunk[i], 0.0)
                    row_sums[i] += score
                    true_class_scores[i] += score * (true_codes[i] == output)
            log_likelihood = 0.0
            for i in range(length):
                likelihood = true_class_scores[i] / max(row_sums[i], 1e-300) if row_sums[i] > 0 else 1 / class_count
                clipped = min(max(likelihood, PROBABILITY_EPSILON), 1 - PROBABILITY_EPSILON)
                log_likelihood += row_weights[i] * compute_fast_log(clipped)
            loss_sums[candidate] -= log_likelihood
    return loss_sums
