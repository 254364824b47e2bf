"""Gram matrices of the residuals, by block. Once they are cached, squared error needs no pass over the rows."""

import numpy as np

from blendr.pool.pool import Pool
from blendr.typing import FloatArray


def compute_output_center(pool: Pool) -> FloatArray:
    """Return the offset of each output, with shape (output_count,). Subtracting it avoids cancellation errors."""
    if pool.full_target.task.is_classification:
        return np.zeros(pool.raw_view.output_count)
    full_pool = pool.full_pool
    center: FloatArray = full_pool.get_or_compute("output_center", lambda: full_pool.least_squares_target.mean(axis=0))
    return center


def compute_block_grams(pool: Pool) -> FloatArray:
    """Compute the weighted Gram matrices of the columns [each member - target, target - center, 1].

    Returns
    -------
    ndarray of shape (block_count, output_count, member_count + 2, member_count + 2)
    """
    full_pool = pool.full_pool
    all_grams = full_pool.get_or_compute("block_grams", lambda: _compute_all_block_grams(full_pool))
    column_indices = np.append(pool.raw_view.member_indices, [-2, -1])
    return all_grams[list(pool.blocks)].take(column_indices, axis=2).take(column_indices, axis=3)


def compute_residual_gram(pool: Pool) -> FloatArray:
    """Return the mean products of the members' residuals, with shape (output_count, member_count, member_count)."""
    gram: FloatArray = compute_block_grams(pool).sum(axis=0)
    weight_sums = gram[:, -1:, -1:]  # 0 for a target that has no label in these rows
    return gram[:, :-2, :-2] / np.where(weight_sums > 0, weight_sums, 1)


def compute_output_weights(pool: Pool, squared_errors: FloatArray | None = None) -> FloatArray:
    """Compute the metric's relative sensitivity to each output's mean squared error.

    Parameters
    ----------
    pool : Pool
        The rows and members.
    squared_errors : ndarray of shape (output_count,), optional
        The mean squared errors at which to differentiate. Defaults to each output's lowest among the members.

    Returns
    -------
    ndarray of shape (output_count,)
    """
    output_count = pool.raw_view.output_count
    if output_count == 1 or pool.full_target.task.target_count == 1:
        return np.ones(output_count)
    if squared_errors is None:
        squared_errors = np.einsum("kmm->km", compute_residual_gram(pool)).min(axis=1)
    if pool.full_target.label_mask is not None:  # a target without labels in these rows must not look exact
        squared_errors = np.where(squared_errors > 0, squared_errors, squared_errors.max())
    floored: FloatArray = np.maximum(squared_errors, 1e-12 * squared_errors.max() + 1e-300)
    if not pool.metric.is_squared_error:
        return float(floored.min()) / floored
    error = pool.metric.compute_error_from_mse(pool.target, floored)
    perturbed_errors = pool.metric.compute_error_from_mse(pool.target, floored * (1 + 1e-5 * np.eye(output_count)))
    derivatives = np.maximum(perturbed_errors - error, 0) / floored
    return derivatives / derivatives.max() if derivatives.any() else np.ones(output_count)


def _compute_all_block_grams(pool: Pool) -> FloatArray:
    view, target = pool.raw_view, pool.least_squares_target
    centered_target = (target - compute_output_center(pool)).T
    scale = float(np.abs(centered_target).max()) or 1.0  # keeps the squares within the range of float32
    row_scales = np.sqrt(pool.target.cell_weights.T) / scale
    target_by_output = target.T[:, None]

    def build_columns(batch: FloatArray, row_slice: slice) -> FloatArray:
        columns = np.empty((view.output_count, len(view) + 2, batch.shape[2]), batch.dtype)
        np.subtract(batch.swapaxes(0, 1), target_by_output[..., row_slice].astype(batch.dtype), out=columns[:, :-2])
        columns[:, -2] = centered_target[:, row_slice]
        columns[:, -1] = scale
        columns *= row_scales[:, None, row_slice].astype(batch.dtype)
        return columns

    column_scales = np.append(np.full(len(view) + 1, scale), 1.0)
    grams: FloatArray = pool.linear_view.compute_gram_matrices(build_columns) * np.outer(column_scales, column_scales)
    return grams
