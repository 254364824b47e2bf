"""The residuals of a small booster on a fold's training rows, and how much of them a grouping of the rows explains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from blendr.arrays.jit import jit_kernel
from blendr.features.fold_data import LabeledFoldData
from blendr.features.training_labels import PARTITION_COUNT
from blendr.typing import FloatArray, IntArray

MAX_ROW_COUNT = 400_000
MAX_BOOSTER_CELL_COUNT = 2_000_000  # rows times columns of one fit
MAX_OUTPUT_COUNT = 3
BOOSTER_ROUND_COUNT = 60
BOOSTER_PARAMS = {
    "learning_rate": 0.2,
    "max_bin": 63,
    "feature_fraction": 0.8,
    "lambda_l2": 5,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
ROWS_PER_LEAF = 300  # sets the leaf count, so that a small table is not overfitted
SMOOTHING = 20  # in rows
SUBTRACTION_SMOOTHING = 5  # lower, or the supersets of a selected key would pass on its remaining effect
OUTLIER_LEVEL = 0.995
HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio


class Grouping(NamedTuple):
    """The group of each row: `codes` of shape (row_count,), below `code_count`."""

    codes: IntArray
    code_count: int

    def intersect_groups(self, other: "Grouping") -> "Grouping":
        """Return the intersections of both groupings' groups. If they outnumber the rows, some share a code."""
        code_count = min(self.code_count * other.code_count, 2 * len(self.codes))
        return Grouping(
            _combine_codes(self.codes, other.codes, self.code_count, other.code_count, code_count), code_count
        )


class HeldOutGain(NamedTuple):
    """The `fraction` of the squared residuals that is explained, and its `z_score` against chance."""

    fraction: float
    z_score: float


@dataclass(frozen=True, eq=False)
class Residuals:
    """The cross-fitted residuals of the training rows at `row_indices`, sorted by inner partition.

    Attributes
    ----------
    row_indices : ndarray of shape (row_count,)
    partition_bounds : ndarray of shape (partition_count + 1,)
    gradients, hessians : ndarray of shape (output_count, row_count)
        Of the weighted log loss or squared error. The gradients are negated, and the hessians have a mean of 1.
    column_importances : dict of str to float
        The booster's gain from each column of the frame.
    """

    row_indices: IntArray
    partition_bounds: IntArray
    gradients: FloatArray
    hessians: FloatArray
    column_importances: dict[str, float]

    @classmethod
    def from_fold(cls, data: LabeledFoldData) -> Self:
        """Fit a booster on each inner split of `data`, for the outputs with the largest variance."""
        labels, target = data.labels, data.labels.target
        is_sampled = np.zeros(len(labels), dtype=bool)
        is_sampled[labels.sample_rows(MAX_ROW_COUNT)] = True
        y = target.y[:, np.argsort(-target.y.var(axis=0), kind="stable")[:MAX_OUTPUT_COUNT]]
        margins, importances = np.full(y.shape, np.nan), np.zeros(data.ordinal_encoded.shape[1])
        for train_indices, validation_indices in labels.iterate_inner_splits(4 if labels.folds.is_time_ordered else 2):
            predict_indices = validation_indices[is_sampled[validation_indices]]
            for index in range(y.shape[1] if len(predict_indices) else 0):
                margins[predict_indices, index], gains = _fit_booster(data, y[:, index], train_indices, predict_indices)
                importances += gains / (gains.sum() or 1)

        row_indices = np.flatnonzero(~np.isnan(margins[:, 0]))
        row_indices = row_indices[np.argsort(labels.partition_ids[row_indices], kind="stable")]
        bounds = np.searchsorted(labels.partition_ids[row_indices], np.arange(PARTITION_COUNT + 1))
        gradients, hessians = _differentiate_loss(
            y[row_indices], margins[row_indices], target.weights[row_indices], target.task.is_classification
        )
        return cls(row_indices, bounds, gradients, hessians, _sum_by_source(data, importances))

    def measure_gain(self, grouping: Grouping) -> HeldOutGain:
        """Predict each partition's residuals by the group means of the earlier partitions, and score the result."""
        outputs = zip(self.gradients, self.hessians, strict=True)
        sums = [_sum_predictions(*grouping, self.partition_bounds, *output) for output in outputs]
        covariance, variance, covariance_variance, total = np.sum(sums, axis=0)
        if covariance <= 0:
            return HeldOutGain(0.0, 0.0)
        return HeldOutGain(covariance**2 / variance / total, covariance / np.sqrt(covariance_variance))

    def subtract_group_means(self, grouping: Grouping) -> Self:
        """Return what `grouping` leaves unexplained, so that later candidates are credited only with what they add."""
        codes, remainders = grouping.codes, self.gradients.copy()
        for gradients, hessians in zip(remainders, self.hessians, strict=True):
            means = np.bincount(codes, gradients) / (np.bincount(codes, hessians) + SUBTRACTION_SMOOTHING)
            gradients -= hessians * means[codes]
        return replace(self, gradients=remainders)


def _fit_booster(
    data: LabeledFoldData, y: FloatArray, train_indices: IntArray, predict_indices: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the margins of the rows at `predict_indices`, and the gain from each column of `ordinal_encoded`."""
    import lightgbm

    matrix, target = data.ordinal_encoded, data.labels.target
    train_indices = train_indices[:: len(train_indices) * matrix.shape[1] // MAX_BOOSTER_CELL_COUNT + 1]
    params = BOOSTER_PARAMS | {
        "objective": "binary" if target.task.is_classification else "l2",
        "num_leaves": int(np.clip(len(train_indices) // ROWS_PER_LEAF, 4, 48)),
    }
    weights = target.weights[train_indices]
    dataset = lightgbm.Dataset(matrix[train_indices], y[train_indices], weight=weights / weights.mean())
    booster = lightgbm.train(params, dataset, BOOSTER_ROUND_COUNT)
    margins = booster.predict(matrix[predict_indices], raw_score=True, num_threads=1)
    return np.asarray(margins), booster.feature_importance("gain")


def _differentiate_loss(
    y: FloatArray, margins: FloatArray, weights: FloatArray, is_classification: bool
) -> tuple[FloatArray, FloatArray]:
    """Return `Residuals.gradients` and `Residuals.hessians` for `margins` of shape (row_count, output_count)."""
    if not len(y):
        return np.empty(y.T.shape, dtype=np.float32), np.empty(y.T.shape, dtype=np.float32)
    if is_classification:
        probabilities = special.expit(margins)
        gradients, hessians = y - probabilities, np.maximum(probabilities * (1 - probabilities), 1e-4)
    else:
        limits = np.quantile(np.abs(y - margins), OUTLIER_LEVEL, axis=0)
        gradients, hessians = np.clip(y - margins, -limits, limits), np.ones(y.shape)
    gradients, hessians = gradients.T * weights, hessians.T * weights
    hessians /= hessians.mean(axis=1, keepdims=True)
    gradients -= hessians * gradients.mean(axis=1, keepdims=True)  # any grouping would explain a bias
    gradients /= np.maximum(gradients.std(axis=1, keepdims=True), np.finfo(float).tiny)
    return np.ascontiguousarray(gradients, np.float32), np.ascontiguousarray(hessians, np.float32)


def _sum_by_source(data: LabeledFoldData, importances: Sequence[float] | FloatArray) -> dict[str, float]:
    encoder = data.preprocessor.encoder
    sources = [*map(encoder.number_sources.get, data.preprocessor.number_names), *encoder.category_counts]
    totals = dict.fromkeys(encoder.column_encoders, 0.0)
    for source, importance in zip(sources, importances, strict=True):
        if source is not None:
            totals[source] += importance
    return totals


@jit_kernel
def _combine_codes(first: IntArray, second: IntArray, first_count: int, second_count: int, code_count: int) -> IntArray:
    codes = np.empty(len(first), dtype=np.int32)
    is_hashed = first_count * second_count > code_count
    for row in range(len(first)):
        code = np.uint64(first[row]) * np.uint64(second_count) + np.uint64(second[row])
        if is_hashed:  # mixed twice, since one multiplication makes codes collide at regular intervals
            code *= np.uint64(HASH_MULTIPLIER)
            code ^= code >> np.uint64(32)
            code = (code * np.uint64(HASH_MULTIPLIER) >> np.uint64(32)) * np.uint64(code_count) >> np.uint64(32)
        codes[row] = code
    return codes


@jit_kernel
def _sum_predictions(
    codes: IntArray, code_count: int, partition_bounds: IntArray, gradients: FloatArray, hessians: FloatArray
) -> tuple[float, float, float, float]:
    """Return the sums of p * g, p * p * h, (p * g)**2 and g * g, where p predicts a row's residual."""
    group_sums = np.zeros((code_count, 2), dtype=np.float32)
    covariance = variance = covariance_variance = total = 0.0
    for partition in range(len(partition_bounds) - 1):
        start, stop = partition_bounds[partition], partition_bounds[partition + 1]
        for row in range(start, stop):
            prediction = group_sums[codes[row], 0] / (group_sums[codes[row], 1] + np.float32(SMOOTHING))
            product = prediction * gradients[row]
            covariance += product
            variance += prediction * prediction * hessians[row]
            covariance_variance += product * product
            total += gradients[row] * gradients[row]
        for row in range(start, stop):
            group_sums[codes[row], 0] += gradients[row]
            group_sums[codes[row], 1] += hessians[row]
    return covariance, variance, covariance_variance, total
