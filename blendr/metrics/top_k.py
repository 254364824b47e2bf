"""Metrics of each row's K most probable classes, with one true class per row."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import CHUNK_ROW_COUNT, PredictionView
from blendr.data.target import Target, Task
from blendr.metrics.base import ScanResult, UnitOptimumMetric
from blendr.metrics.rules import DecisionRule
from blendr.typing import AnyArray, FloatArray, IntArray


@dataclass
class TopK(DecisionRule):
    """Select the codes of the `k` most probable classes, in descending order of probability."""

    k: int
    ties_to_last_class: bool = False

    @override
    def __call__(self, predictions: FloatArray) -> IntArray:
        if self.ties_to_last_class:
            return np.argsort(predictions, axis=1, kind="stable")[:, ::-1][:, : self.k]
        return np.argsort(-predictions, axis=1, kind="stable")[:, : self.k]

    def __str__(self) -> str:
        return f"the {self.k} likeliest classes"


class MapAtK(UnitOptimumMetric):
    """MAP@K: the mean of 1 / rank of the true class, or 0 if its rank exceeds `k`."""

    response_type = "labels"
    kinds = ("multiclass",)

    def __init__(self, k: int) -> None:
        self.k = k
        self.name = f"map@{k}"

    @override
    def measure(self, target: Target, decisions: AnyArray) -> float:
        reciprocal_ranks = 1 / np.arange(1, decisions.shape[1] + 1)
        return float(target.mean((decisions == target.codes) @ reciprocal_ranks))

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        return TopK(self.k)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        return _scan_top_k(view, target, base, steps, 1 / np.arange(1, self.k + 1), ties_to_last_class=False)


class TopKAccuracy(UnitOptimumMetric):
    """The fraction of rows whose true class is among the two most probable, as in scikit-learn's scorer."""

    name = "top_k_accuracy"
    response_type = "labels"
    kinds = ("multiclass",)

    @override
    def measure(self, target: Target, decisions: AnyArray) -> float:
        return float(target.mean((decisions == target.codes).any(axis=1)))

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        return TopK(2, ties_to_last_class=True)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        return _scan_top_k(view, target, base, steps, np.ones(2), ties_to_last_class=True)


def _scan_top_k(
    view: PredictionView, target: Target, base: FloatArray, steps: FloatArray, gains: FloatArray,
    ties_to_last_class: bool,
) -> ScanResult:  # fmt: skip
    """Scan the mean gain of the true class's rank. `gains` has one entry for each of the first ranks."""
    codes, rank_gains = np.ascontiguousarray(target.codes[:, 0]), np.append(gains, np.zeros(view.output_count))
    weights, tie_sign = target.kernel_arrays[1], -1 if ties_to_last_class else 1
    return 1 - view.scan_steps(_scan_rank_gains, steps, base, codes, weights, rank_gains, tie_sign) / len(target), 0.0


@jit_kernel
def _scan_rank_gains(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, codes: IntArray, weights: FloatArray, rank_gains: FloatArray, tie_sign: int,
) -> FloatArray:  # fmt: skip
    """Return each candidate's weighted sum of `rank_gains`. A tie goes to the lower `tie_sign * code`."""
    gain_sums = np.zeros(len(members))
    true_class_scores, ranks = np.empty(CHUNK_ROW_COUNT), np.empty(CHUNK_ROW_COUNT, np.uint64)
    for start, offset, length, _ in chunks:
        row_weights, true_codes = weights[offset : offset + length], codes[offset : offset + length]
        true_priorities = true_codes * float(tie_sign)
        for candidate in range(len(members)):
            member = values[members[candidate]]
            base_weight, step = base_weights[candidate], steps[candidate]
            for i in range(length):
                true_code = np.uint32(true_codes[i])
                base_score, member_score = (
                    base[true_code, np.uint64(offset + i)],
                    member[true_code, np.uint64(start + i)],
                )
                true_class_scores[i] = max(base_weight * base_score + step * member_score, 0.0)
                ranks[i] = 0
            for output in range(values.shape[1]):
                member_chunk, base_chunk = (
                    member[output, start : start + length],
                    base[output, offset : offset + length],
                )
                priority = float(output * tie_sign)
                for i in range(length):
                    score = max(base_weight * base_chunk[i] + step * member_chunk[i], 0.0)
                    wins_with_tie = (priority < true_priorities[i]) & (score >= true_class_scores[i])
                    wins_without_tie = (priority > true_priorities[i]) & (score > true_class_scores[i])
                    ranks[i] += np.uint64(wins_with_tie | wins_without_tie)
            chunk_sum = 0.0
            for i in range(length):
                chunk_sum += row_weights[i] * rank_gains[ranks[i]]
            gain_sums[candidate] += chunk_sum
    return gain_sums
