"""Second moments of the members on all OOF and test rows, and the least-squares residuals that follow from them.

Every check that compares a member with its peers works on these small matrices, so the rows are read once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from blendr.arrays import threads
from blendr.data.target import Target
from blendr.typing import BoolArray, FloatArray, IntArray

CHUNK_ELEMENT_COUNT = 2**19
MAX_BATCH_COUNT = 32  # fixed, so that the sums do not depend on the number of cores
RIDGE = 1e-8  # on unit variances; keeps duplicate members solvable
MAX_MAGNITUDE = 1e100  # squares of larger values overflow
MIN_MEAN_GROUP_SIZE = 2


@dataclass(frozen=True)
class Moments:
    """Moments of variables scaled to unit OOF variance. The members come first and the target last.

    Attributes
    ----------
    scales : ndarray of shape (member_count + 1,)
        The OOF standard deviations, pooled over outputs.
    output_scales : ndarray of shape (output_count,)
        The divisors that put the outputs on one scale.
    oof_covariance, test_covariance : ndarray of shape (member_count + 1, member_count + 1)
        `test_covariance` is 0 for the target and for members without test predictions.
    mean_shifts : ndarray of shape (member_count + 1, output_count)
        Test mean minus OOF mean, scaled so that a row's squared norm is the mean over outputs.
    group_covariance : ndarray of shape (member_count + 1, member_count + 1) or None
        The covariance of the OOF means within groups or timestamps.
    has_test : ndarray of shape (member_count,)
    row_count : int
    effective_row_count : float
        The OOF row count, reduced for a heavy-tailed target or a rare class.
    group_count : int
        The number of independent units: groups, timestamps or rows.
    test_row_count : int
    is_classification : bool
    """

    scales: FloatArray
    output_scales: FloatArray
    oof_covariance: FloatArray
    test_covariance: FloatArray
    mean_shifts: FloatArray
    group_covariance: FloatArray | None
    has_test: BoolArray
    row_count: int
    effective_row_count: float
    group_count: int
    test_row_count: int
    is_classification: bool

    def compute_residuals(self, indices: IntArray, peer_indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Regress each member in `indices`, and the target, on the peers other than that member.

        Returns
        -------
        member_residuals, target_residuals : ndarray of shape (member_count + 1, len(indices))
            Each column holds the coefficients of one residual on all variables.
        """
        covariance = self.oof_covariance
        peer_count = len(peer_indices)
        precision = np.linalg.inv(covariance[np.ix_(peer_indices, peer_indices)] + RIDGE * np.eye(peer_count))
        response_indices = np.append(indices, len(covariance) - 1)
        residuals = np.eye(len(covariance))[:, response_indices]
        residuals[peer_indices] -= precision @ covariance[np.ix_(peer_indices, response_indices)]
        member_residuals = residuals[:, :-1]
        target_residuals = np.repeat(residuals[:, -1:], len(indices), axis=1)

        # A column of the precision matrix, divided by its diagonal entry, is a leave-one-out residual.
        shared_indices, columns, peer_columns = np.intersect1d(indices, peer_indices, return_indices=True)
        member_residuals[:, columns] = 0
        member_residuals[np.ix_(peer_indices, columns)] = (precision / precision.diagonal())[:, peer_columns]
        target_residuals[:, columns] -= member_residuals[:, columns] * residuals[shared_indices, -1]
        return member_residuals, target_residuals


def compute_products(matrix: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `left[:, j] @ matrix @ right[:, j]` for each column j."""
    products: FloatArray = np.einsum("ij,ij->j", left, matrix @ right)
    return products


def compute_gains(moments: Moments, indices: IntArray, peer_indices: IntArray) -> FloatArray:
    """Return the fraction of the peers' squared OOF error that each member in `indices` removes."""
    covariance = moments.oof_covariance
    residuals, errors = moments.compute_residuals(indices, peer_indices)
    variances = compute_products(covariance, residuals, residuals) * compute_products(covariance, errors, errors)
    return np.asarray(compute_products(covariance, residuals, errors) ** 2 / variances.clip(1e-15))


def compute_lower_median(values: FloatArray) -> float:
    """Return the median, or the lower of the two middle values."""
    return float(np.sort(values)[(len(values) - 1) // 2])


def compute_moments(
    oof: Sequence[FloatArray],
    test: Sequence[FloatArray | None],
    target: Target,
    transform: Callable[[FloatArray], FloatArray] = np.asarray,
    group_ids: IntArray | None = None,
) -> Moments:
    """Compute the moments of the transformed values. Each array has shape (row_count, output_count) and is finite."""
    y = transform(target.y)
    output_scales = np.ones(y.shape[1]) if target.task.is_classification else y.std(axis=0)
    output_scales[output_scales == 0] = 1
    reader = _ChunkReader(transform, output_scales)

    oof_variables = [*oof, target.y]
    oof_means, oof_covariance = reader.compute_covariance(oof_variables)
    scales = np.sqrt(oof_covariance.diagonal())
    scales = np.where(scales > 0, scales, 1)
    scale_products = np.outer(scales, scales)

    test_variables = [values for values in test if values is not None]
    has_test = np.array([values is not None for values in test], dtype=bool)
    test_covariance, mean_shifts = np.zeros_like(oof_covariance), np.zeros_like(oof_means)
    if test_variables:
        tested_indices = np.flatnonzero(has_test)
        test_means, test_covariance[np.ix_(tested_indices, tested_indices)] = reader.compute_covariance(test_variables)
        mean_shifts[tested_indices] = test_means - oof_means[tested_indices]

    group_count, group_covariance = len(y), None
    if group_ids is not None:
        group_indices = np.unique(group_ids, return_inverse=True)[1]
        group_count = int(group_indices.max()) + 1
        if group_count * MIN_MEAN_GROUP_SIZE <= len(y):
            group_covariance = reader.compute_group_covariance(oof_variables, oof_means, group_indices)

    squared_deviations = ((y - y.mean(axis=0)) / output_scales) ** 2
    kurtosis = np.mean(squared_deviations**2) / max(np.mean(squared_deviations) ** 2, 1e-300)
    return Moments(
        scales=scales,
        output_scales=output_scales,
        oof_covariance=oof_covariance / scale_products,
        test_covariance=test_covariance / scale_products,
        mean_shifts=mean_shifts / scales[:, None] / np.sqrt(y.shape[1]),
        group_covariance=None if group_covariance is None else group_covariance / scale_products,
        has_test=has_test,
        row_count=len(y),
        effective_row_count=min(len(y), 3 * y.size / max(kurtosis, 1)),
        group_count=group_count,
        test_row_count=len(test_variables[0]) if test_variables else 0,
        is_classification=target.task.is_classification,
    )


@dataclass(frozen=True)
class _ChunkReader:
    """Reads transformed predictions as float64, a cache-sized chunk at a time."""

    transform: Callable[[FloatArray], FloatArray]
    output_scales: FloatArray

    def convert(self, values: FloatArray) -> FloatArray:
        """Return the transformed and scaled values, which may overwrite `values`."""
        values = self.transform(values)
        np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=values)
        if (self.output_scales != 1).any():
            values *= 1 / self.output_scales
        return values

    def compute_covariance(self, variables: Sequence[FloatArray]) -> tuple[FloatArray, FloatArray]:
        """Return the means, of shape (variable_count, output_count), and the covariance averaged over outputs."""
        row_count, output_count = variables[0].shape
        # Subtracting the first row avoids cancellation, and makes a constant exactly 0.
        origins = self.convert(np.array([values[:1] for values in variables], np.float64))
        chunk_row_count = max(CHUNK_ELEMENT_COUNT // len(variables), 2048) // output_count + 1

        def sum_chunks(starts: IntArray) -> tuple[FloatArray, FloatArray]:
            sums, products = np.zeros((len(variables), output_count)), np.zeros((len(variables), len(variables)))
            for start in starts:
                rows = slice(start, start + chunk_row_count)
                chunk = self.convert(np.array([values[rows] for values in variables], np.float64))
                chunk -= origins
                sums += np.ones(chunk.shape[1]) @ chunk
                flat_chunk = chunk.reshape(len(variables), -1)
                products += flat_chunk @ flat_chunk.T
            return sums, products

        chunk_starts = np.arange(0, row_count, chunk_row_count)
        batches = np.array_split(chunk_starts, min(MAX_BATCH_COUNT, len(chunk_starts)))
        batch_sums = threads.map_parallel(sum_chunks, batches, len(variables) * variables[0].size)
        sums, products = (sum(terms[1:], terms[0]) for terms in zip(*batch_sums, strict=True))
        offsets = sums / row_count
        return origins[:, 0] + offsets, (products / row_count - offsets @ offsets.T) / output_count

    def compute_group_covariance(
        self, variables: Sequence[FloatArray], means: FloatArray, group_indices: IntArray
    ) -> FloatArray:
        """Return the covariance of the group means, weighted by group size."""
        root_sizes = np.sqrt(np.bincount(group_indices))
        products = np.zeros((len(variables), len(variables)))
        for output_index, output_scale in enumerate(self.output_scales):
            scaled_sums = np.empty((len(variables), len(root_sizes)))
            for index, values in enumerate(variables):
                column = self.transform(values[:, output_index].astype(np.float64)) / output_scale
                scaled_sums[index] = np.bincount(group_indices, column - means[index, output_index]) / root_sizes
            products += scaled_sums @ scaled_sums.T
        return products / variables[0].size
