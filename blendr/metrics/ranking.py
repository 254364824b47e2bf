"""Metrics of how well positives are ranked above negatives. By default, each class is scored against the rest."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from typing_extensions import override

from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import CHUNK_ROW_COUNT, PredictionView
from blendr.data.target import Target, TaskKind
from blendr.metrics.base import (
    UNBOUNDED,
    ResponseType,
    ScanResult,
    UnitOptimumMetric,
    compute_defined_mean,
    divide_or_zero,
)
from blendr.metrics.correlation import compute_mid_ranks, get_ranked_target, scan_rank_covariances
from blendr.metrics.histograms import find_bin, fit_candidate_binning, scan_histograms
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

Region = tuple[float, float]  # the part of the ROC plane that counts: (maximum FPR, minimum TPR)
WHOLE_CURVE: Region = (1.0, 0.0)


class AUC(UnitOptimumMetric):
    """Area under the ROC curve."""

    name = "auc"
    response_type = "probabilities"
    kinds: tuple[TaskKind, ...] = ("binary", "multiclass")
    is_rank_based = True
    _is_precision_recall = False  # integrate the precision-recall curve instead of the ROC curve
    _region = WHOLE_CURVE

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        return compute_defined_mean(self._compute_column_areas(target, decisions))

    def _compute_column_areas(self, target: Target, scores: FloatArray) -> list[float]:
        return [
            _compute_area(y_true > 0, column, target.sample_weight, self._is_precision_recall, self._region)
            for y_true, column in zip(target.y.T, scores.T, strict=True)
        ]

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        return self._scan_weighted_mean(view, target, base, steps, np.ones(view.output_count))

    def _scan_weighted_mean(
        self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray, output_weights: FloatArray
    ) -> ScanResult:
        if AUC not in target.cache:
            target.cache[AUC] = np.ascontiguousarray(target.y.T > 0).view(np.uint8)
        weights = None if target.sample_weight is None else target.kernel_arrays[1]
        count_type = np.dtype(np.uint16 if weights is None else np.float64)  # small counters stay in the CPU cache
        return scan_histograms(
            _scan_areas, view, base, steps, target.cache[AUC], weights, count_type, output_weights,
            self._is_precision_recall, self._region,
        )  # fmt: skip


class AveragedAUC(AUC):
    """AUC under scikit-learn's other averages.

    Parameters
    ----------
    is_one_vs_one : bool
        Score each pair of classes of a multiclass target, instead of each class against the rest.
    is_weighted : bool
        Weight each class, pair or label by the total weight of its rows.
    """

    def __init__(self, is_one_vs_one: bool, is_weighted: bool) -> None:
        self.is_one_vs_one = is_one_vs_one
        self.is_weighted = is_weighted
        self.name = "roc_auc" + ("_ovo" if is_one_vs_one else "_ovr") + ("_weighted" if is_weighted else "")

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        prevalences = target.mean(target.y)
        if self.is_one_vs_one and target.task.kind == "multiclass":
            pairs = [list(pair) for pair in combinations(range(target.task.output_count), 2)]
            areas = np.array([_compute_pair_area(target, decisions, pair) for pair in pairs])
            prevalences = prevalences[pairs].sum(axis=1)
        else:
            areas = np.array(self._compute_column_areas(target, decisions))
        is_defined = ~np.isnan(areas)
        if self.is_weighted and is_defined.any():
            return float(np.average(areas[is_defined], weights=prevalences[is_defined]))
        return compute_defined_mean(areas)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        if self.is_one_vs_one and target.task.kind == "multiclass":
            return None
        output_weights = target.mean(target.y) if self.is_weighted else np.ones(view.output_count)
        return self._scan_weighted_mean(view, target, base, steps, output_weights)


class Gini(AUC):
    """2 * AUC - 1."""

    name = "gini"

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        return 2 * super().measure(target, decisions) - 1

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        scanned = super().scan(view, target, base, steps)
        return None if scanned is None else (2 * scanned[0], 2 * scanned[1])


class NormalizedGini(Gini):
    """Gini that also takes a numeric target: the predicted order's Gini coefficient divided by the true order's."""

    name = "normalized_gini"
    kinds = ("regression", "binary", "multiclass")

    @override
    def resolve_response_type(self, columns: list[AnyArray], has_class_columns: bool) -> ResponseType:
        labels = pd.unique(columns[0])
        is_numeric = not pd.isna(pd.to_numeric(labels, errors="coerce")).any()
        return "values" if is_numeric and len(labels) > 2 and not has_class_columns else "probabilities"

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        if target.task.is_classification:
            return super().measure(target, decisions)
        # A Gini coefficient is proportional to the covariance of the target with the ranks that order it.
        covariances = _compute_covariances(target, compute_mid_ranks(decisions, target.weights))
        return float(divide_or_zero(covariances, _compute_covariances(target, get_ranked_target(target).y)).mean())

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        if target.task.is_classification:
            return super().scan(view, target, base, steps)
        max_covariances = _compute_covariances(target, get_ranked_target(target).y)
        return scan_rank_covariances(view, target, base, steps, max_covariances)


class AveragePrecision(AUC):
    """Area under the precision-recall curve, without interpolation."""

    name = "average_precision"
    is_class_symmetric = False
    _is_precision_recall = True


def _compute_covariances(target: Target, values: FloatArray) -> FloatArray:
    return target.mean((target.y - target.mean(target.y)) * values)


def _compute_pair_area(target: Target, scores: FloatArray, pair: list[int]) -> float:
    """Return the mean AUC of the two class codes in `pair`, on the rows of those classes."""
    codes = target.codes[:, 0]
    rows = np.flatnonzero((codes == pair[0]) | (codes == pair[1]))
    weights = None if target.sample_weight is None else target.sample_weight[rows]
    return sum(_compute_area(codes[rows] == code, scores[rows, code], weights, False) for code in pair) / 2


def _compute_area(
    is_positive: BoolArray,
    scores: FloatArray,
    weights: FloatArray | None,
    is_precision_recall: bool,
    region: Region = WHOLE_CURVE,
) -> float:
    """Return the exact area for arrays of shape (row_count,); NaN if a class is absent or a score is NaN."""
    if np.isnan(scores).any():  # the compiled merge would not terminate
        return float("nan")
    if weights is None and not is_precision_recall and region == WHOLE_CURVE:
        return _compute_unweighted_auc(scores.compress(~is_positive), scores.compress(is_positive))
    negatives = _sort_class_scores(~is_positive, scores, weights)
    positives = _sort_class_scores(is_positive, scores, weights)
    area, error_bound = _integrate_curve(_merge_sorted_scores(*negatives, *positives), is_precision_recall, region, 0.0)
    return area if error_bound >= 0 else float("nan")


def _compute_unweighted_auc(negative_scores: FloatArray, positive_scores: FloatArray) -> float:
    """Sort both arrays in place, and return the AUC; NaN if one is empty."""
    negative_scores.sort()
    positive_scores.sort()
    pair_count = len(negative_scores) * len(positive_scores)
    return _count_concordant_pairs(negative_scores, positive_scores) / pair_count if pair_count else float("nan")


@jit_kernel
def _count_concordant_pairs(negative_scores: FloatArray, positive_scores: FloatArray) -> float:
    """Count the pairs of ascending scores in which the positive is greater. A tie counts as half."""
    negative_count, positive_count = len(negative_scores), len(positive_scores)
    i = j = doubled_count = 0
    while i < negative_count and j < positive_count:
        negative, positive = negative_scores[np.uint64(i)], positive_scores[np.uint64(j)]
        if negative == positive:
            first_i, first_j = i, j
            while i < negative_count and negative_scores[i] == negative:
                i += 1
            while j < positive_count and positive_scores[j] == negative:
                j += 1
            doubled_count += (j - first_j) * (first_i + i)
        else:  # without a branch, whose outcome would be random
            is_positive_next = int(positive < negative)
            doubled_count += 2 * i * is_positive_next
            i += 1 - is_positive_next
            j += is_positive_next
    return doubled_count / 2 + negative_count * (positive_count - j)


def _sort_class_scores(
    mask: BoolArray, scores: FloatArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the ascending scores of the rows in `mask`, and their weights, as float64."""
    class_scores = scores.compress(mask)
    if weights is None:
        class_scores.sort()  # much faster than argsort
        return np.asarray(class_scores, dtype=np.float64), np.ones(len(class_scores))
    order = np.argsort(class_scores)
    class_weights = weights.compress(mask)
    return np.asarray(class_scores[order], dtype=np.float64), np.asarray(class_weights[order], dtype=np.float64)


@jit_kernel
def _merge_sorted_scores(
    negative_scores: FloatArray, negative_weights: FloatArray, positive_scores: FloatArray, positive_weights: FloatArray
) -> FloatArray:
    """Return (negative weight, positive weight) at each distinct score, ascending: shape (score_count, 2)."""
    negative_count, positive_count = len(negative_scores), len(positive_scores)
    counts = np.zeros((negative_count + positive_count, 2))
    i = j = score_count = 0
    while i < negative_count or j < positive_count:
        is_negative_next = j == positive_count or (i < negative_count and negative_scores[i] < positive_scores[j])
        score = negative_scores[i] if is_negative_next else positive_scores[j]
        while i < negative_count and negative_scores[i] <= score:
            counts[score_count, 0] += negative_weights[i]
            i += 1
        while j < positive_count and positive_scores[j] <= score:
            counts[score_count, 1] += positive_weights[j]
            j += 1
        score_count += 1
    return counts[:score_count]


@jit_kernel
def _integrate_curve(
    counts: FloatArray, is_precision_recall: bool, region: Region, min_weight: float
) -> tuple[float, float]:
    """Return the area if rows in one bin are tied, and the most by which their order could change it.

    `counts` holds the class weights, with shape (bin_count, 2), and no row has less than `min_weight`.
    The bound is -1 if a class is absent.
    """
    negative_sum = positive_sum = concordant_weight = tied_weight = 0.0
    for index in range(len(counts)):
        negatives, positives = float(counts[index, 0]), float(counts[index, 1])
        concordant_weight += positives * negative_sum
        tied_weight += positives * negatives
        negative_sum += negatives
        positive_sum += positives
    pair_weight = negative_sum * positive_sum
    if pair_weight == 0:
        return 0.5, -1.0
    if is_precision_recall:
        area, error_bound = _integrate_precision(counts, min_weight)
    elif region[0] < 1 or region[1] > 0:
        area, error_bound = _integrate_region(counts, negative_sum, positive_sum, region)
    else:
        area, error_bound = (concordant_weight + tied_weight / 2) / pair_weight, tied_weight / 2 / pair_weight
    return area, error_bound


@jit_kernel
def _integrate_precision(counts: FloatArray, min_weight: float) -> tuple[float, float]:
    """Return the average precision, and its error bound."""
    negative_sum = positive_sum = area = min_area = max_area = 0.0
    for index in range(len(counts) - 1, -1, -1):
        negatives, positives = float(counts[index, 0]), float(counts[index, 1])
        if positives > 0:
            # A positive row's precision is lowest if it directly follows all negatives of its bin.
            min_true_positives = max(positive_sum + min_weight, 1e-300)
            positive_sum += positives
            min_area += positives * min_true_positives / (min_true_positives + negative_sum + negatives)
            max_area += positives * positive_sum / (positive_sum + negative_sum)
            area += positives * positive_sum / (positive_sum + negative_sum + negatives)
        negative_sum += negatives
    return area / positive_sum, max(area - min_area, max_area - area, 0.0) / positive_sum


@jit_kernel
def _integrate_region(
    counts: FloatArray, negative_sum: float, positive_sum: float, region: Region
) -> tuple[float, float]:
    """Return the area under the ROC curve within `region`, and its error bound. The curve is linear within a bin."""
    max_fpr, min_tpr = region
    area, error_bound, fpr, height = 0.0, 0.0, 0.0, -min_tpr
    for index in range(len(counts) - 1, -1, -1):
        width, rise = counts[index, 0] / negative_sum, counts[index, 1] / positive_sum
        kept_width = min(width, max_fpr - fpr)
        end_height = height + rise * kept_width / width if width > 0 else height
        if height >= 0:
            area += kept_width * (height + end_height) / 2
        elif end_height > 0:  # a triangle, where the curve crosses `min_tpr`
            area += kept_width * end_height * end_height / (end_height - height) / 2
        fpr, height = fpr + width, height + rise
        if height > 0:
            error_bound += width * rise / 2
        if fpr >= max_fpr:
            break
    return area, error_bound


@jit_kernel
def _scan_areas(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, base_ranges: FloatArray, member_ranges: FloatArray, max_bin_count: int, labels: IntArray,
    weights: FloatArray | None, count_type: np.dtype[Any], output_weights: FloatArray, is_precision_recall: bool,
    region: Region,
) -> FloatArray:  # fmt: skip
    """Return (area, error bound), with shape (candidate_count, 2)."""
    results = np.zeros((len(members), 2))
    histogram, slots = np.empty(2 * max_bin_count, count_type), np.empty(CHUNK_ROW_COUNT, np.uint32)
    min_weight = 1.0 if weights is None else weights.min()
    for candidate in range(len(members)):
        base_weight, step, defined_weight = base_weights[candidate], steps[candidate], 0.0
        for output in range(values.shape[1]):
            member, member_range = values[members[candidate], output], member_ranges[members[candidate], output]
            binning, bin_count = fit_candidate_binning(
                member, base[output], chunks, base_weight, step, member_range, base_ranges[output], max_bin_count
            )
            histogram[: 2 * bin_count] = 0
            for start, offset, length, _ in chunks:
                member_chunk = member[start : start + length]
                base_chunk, label_chunk = (
                    base[output, offset : offset + length],
                    labels[output, offset : offset + length],
                )
                for i in range(length):
                    bin_index = find_bin(base_weight * base_chunk[i] + step * member_chunk[i], binning)
                    slots[i] = 2 * bin_index + label_chunk[i]
                if weights is None:
                    for i in range(length):
                        histogram[slots[i]] += 1
                else:
                    row_weights = weights[offset : offset + length]
                    for i in range(length):
                        histogram[slots[i]] += row_weights[i]
            counts = histogram[: 2 * bin_count].reshape(-1, 2)
            area, error_bound = _integrate_curve(counts, is_precision_recall, region, min_weight)
            if weights is None and counts.sum() != labels.shape[1]:  # a counter overflowed on tied scores
                error_bound = UNBOUNDED
            if error_bound >= 0:
                results[candidate, 0] += output_weights[output] * area
                results[candidate, 1] += output_weights[output] * error_bound
                defined_weight += output_weights[output]
        for column in range(2):
            results[candidate, column] /= max(defined_weight, 1e-300)
    return results
