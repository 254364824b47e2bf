"""Quadratic approximations of the loss of a weighted sum of members plus an intercept, by block of rows.

`theta`, of shape (member_count + output_count,), holds the weights and then one intercept per output:
blend = weights @ (members - center) + intercept.
"""

from dataclasses import dataclass

import numpy as np

from blendr.pool.pool import Pool
from blendr.solvers.gram import compute_block_grams, compute_output_center, compute_output_weights
from blendr.typing import BoolArray, FloatArray


@dataclass
class QuadraticApproximation:
    """Each block's loss near some theta, as x'Hx / 2 + g'x plus a constant.

    Attributes
    ----------
    hessians : ndarray of shape (block_count, parameter_count, parameter_count)
    gradients : ndarray of shape (block_count, parameter_count)
    """

    hessians: FloatArray
    gradients: FloatArray

    def sum_blocks(self, block_mask: BoolArray | slice = slice(None)) -> tuple[FloatArray, FloatArray]:
        """Return H and g of the blocks in `block_mask` together."""
        return self.hessians[block_mask].sum(axis=0), self.gradients[block_mask].sum(axis=0)


def compute_linear_blend(pool: Pool, theta: FloatArray) -> FloatArray:
    """Return the blend for `theta`, in the pool's space, with shape (row_count, output_count)."""
    blend = pool.linear_view.compute_weighted_sum(theta[: len(pool)])
    blend += compute_intercept(pool, theta)
    return blend


def compute_intercept(pool: Pool, theta: FloatArray) -> FloatArray:
    """Return the intercept that applies to the uncentered members, with shape (output_count,)."""
    weight_sum = float(theta[: len(pool)].sum())
    return theta[len(pool) :] - weight_sum * compute_output_center(pool)


def sum_by_block(pool: Pool, values: FloatArray) -> FloatArray:
    """Sum `values`, of shape (row_count, ...), into shape (block_count, ...)."""
    block_sizes = pool.raw_view.row_ranges[:, 1] - pool.raw_view.row_ranges[:, 0]
    return np.array([block.sum(axis=0) for block in np.split(values, block_sizes.cumsum()[:-1])])


def compute_block_gradients(pool: Pool, row_gradient: FloatArray) -> FloatArray:
    """Return the gradients with respect to theta, with shape (block_count, parameter_count)."""
    intercept_gradients = sum_by_block(pool, row_gradient)
    centering_terms = intercept_gradients @ compute_output_center(pool)
    weight_gradients = pool.linear_view.compute_dot_products(row_gradient) - centering_terms[:, None]
    return np.hstack([weight_gradients, intercept_gradients])


def compute_block_hessians(pool: Pool, hessian_diagonal: FloatArray, is_softmax: bool) -> FloatArray:
    """Return the Hessians with respect to theta, with shape (block_count, parameter_count, parameter_count)."""
    view = pool.raw_view
    member_count, output_count = len(view), view.output_count
    center = compute_output_center(pool)[:, None, None]
    scale = float(np.sqrt(hessian_diagonal.max())) or 1.0
    row_scales = np.sqrt(hessian_diagonal.T) / scale
    if is_softmax:
        row_weights = hessian_diagonal.sum(axis=1, keepdims=True)
        probabilities = hessian_diagonal / row_weights

    def build_columns(batch: FloatArray, row_slice: slice) -> FloatArray:
        offsets = center.astype(batch.dtype)
        if is_softmax:  # its Hessian is diag(p) - p p': a covariance over the classes, so members are centered under p
            offsets = np.einsum("mkr,kr->mr", batch, probabilities[row_slice].T.astype(batch.dtype))
        batch_scales = row_scales[:, row_slice].astype(batch.dtype)
        columns = np.empty((output_count, member_count + 1, batch.shape[2]), batch.dtype)
        np.subtract(batch.swapaxes(0, 1), offsets, out=columns[:, :-1])
        columns[:, :-1] *= batch_scales[:, None]
        columns[:, -1] = batch_scales
        return columns

    hessians = scale**2 * _merge_output_grams(pool.linear_view.compute_gram_matrices(build_columns))
    if is_softmax:
        block_sizes = view.row_ranges[:, 1] - view.row_ranges[:, 0]
        scaled_blocks = np.split(probabilities * np.sqrt(row_weights), block_sizes.cumsum()[:-1])
        for hessian, scaled_probabilities in zip(hessians, scaled_blocks, strict=True):
            products = scaled_probabilities.T @ scaled_probabilities
            np.fill_diagonal(products, 0)
            # Each row of diag(p) - p p' sums to 0, which gives the diagonal without cancellation.
            hessian[member_count:, member_count:] = np.diag(products.sum(axis=1)) - products
    return hessians


def _merge_output_grams(grams: FloatArray) -> FloatArray:
    """Merge each output's Gram matrix of [members, 1] into one for shared weights and separate intercepts."""
    block_count, output_count = grams.shape[:2]
    member_count = grams.shape[2] - 1
    merged = np.zeros((block_count, member_count + output_count, member_count + output_count))
    merged[:, :member_count, :member_count] = grams[:, :, :-1, :-1].sum(axis=1)
    merged[:, member_count:, :member_count] = grams[:, :, -1, :-1]
    merged[:, :member_count, member_count:] = grams[:, :, -1, :-1].swapaxes(1, 2)
    merged[:, member_count:, member_count:] = grams[:, :, -1, -1, None] * np.eye(output_count)
    return merged


def compute_squared_loss_quadratic(pool: Pool) -> QuadraticApproximation:
    """Return the squared loss itself, from the cached Gram matrices."""
    grams = 2 * compute_block_grams(pool) * compute_output_weights(pool)[:, None, None]
    # A centered member is its residual plus the centered target.
    grams[:, :, :-2] += grams[:, :, [-2]]
    grams[..., :-2] += grams[..., [-2]]
    gradients = -np.hstack([grams[:, :, :-2, -2].sum(axis=1), grams[:, :, -1, -2]])
    column_indices = np.append(np.arange(len(pool)), -1)
    hessians = _merge_output_grams(grams[:, :, column_indices][..., column_indices])
    return QuadraticApproximation(hessians, gradients - hessians[:, :, len(pool) :] @ compute_output_center(pool))
