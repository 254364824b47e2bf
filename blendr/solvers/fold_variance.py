"""Removing the members' between-fold variance from a quadratic model of the OOF loss.

An OOF prediction comes from one fold model, and a test prediction averages all of them. The loss on test rows is
therefore the OOF loss minus `w' S w`, where `S` is the between-fold covariance of the members' test predictions.
"""

import numpy as np
from scipy.linalg import eigh

from blendr.pool.pool import Pool
from blendr.typing import FloatArray

RELATIVE_JITTER = 1e-9  # keeps the Hessian of duplicate members positive definite


def compute_fold_covariance(pool: Pool, weights: FloatArray, intercept: FloatArray | float) -> FloatArray:
    """Return `S` for the selected members, in the pool's space: (output_count, member_count, member_count).

    On logits, each row counts by the log loss's second derivative at the blend given by `weights` and `intercept`.
    """
    assert pool.fold_test is not None
    view = pool.space.transform_view(pool.fold_test.view.select_members(pool.raw_view.member_indices))
    values = view.values[view.member_indices].reshape(len(pool), view.output_count, -1, pool.fold_test.sample_row_count)
    fold_values = values[:, :, 1:]
    deviations = fold_values - fold_values.mean(axis=2, keepdims=True, dtype=np.float64)
    if pool.space.name == "logit":
        logits = pool.fold_test.split_by_fold(view.compute_weighted_sum(weights) + intercept)[0]
        probabilities = pool.space.inverse_transform(logits).T
        row_weights: FloatArray = probabilities * (1 - probabilities)
        mean_weight = np.maximum(row_weights.mean(axis=1, keepdims=True), 1e-300)
        if pool.full_target.task.kind == "multiclass":  # the softmax's Hessian is diag(p) - p p'
            deviations -= np.einsum("mokr,or->mkr", deviations, probabilities)[:, None]
            row_weights = probabilities
        deviations *= np.sqrt(row_weights / mean_weight)[:, None]
    by_output = deviations.swapaxes(0, 1).reshape(view.output_count, len(pool), -1)
    covariance: FloatArray = by_output @ by_output.swapaxes(1, 2) / by_output.shape[2]
    return covariance


def subtract_fold_covariance(hessian: FloatArray, covariance: FloatArray, fold_count: int) -> FloatArray:
    """Return the Hessian of the loss of fold-averaged predictions.

    Parameters
    ----------
    hessian : ndarray of shape (member_count + output_count, member_count + output_count)
        Of the OOF loss, with respect to the weights and then the intercepts.
    covariance : ndarray of shape (output_count, member_count, member_count)
        From `compute_fold_covariance`.
    fold_count : int
        Number of fold models that a test prediction averages.
    """
    member_count = covariance.shape[1]
    # The intercepts' diagonal is each output's total second derivative.
    intercept_hessian = hessian[member_count:, member_count:]
    correction = np.tensordot(intercept_hessian.diagonal(), covariance, 1)
    cross = hessian[:member_count, member_count:]
    centered = hessian[:member_count, :member_count] - cross @ np.linalg.pinv(intercept_hessian, 1e-6) @ cross.T
    jitter = RELATIVE_JITTER * np.trace(hessian[:member_count, :member_count]) + 1e-300
    eigenvalues, eigenvectors = np.linalg.eigh(centered)
    centered = (eigenvectors * np.maximum(eigenvalues, jitter)) @ eigenvectors.T
    # The two matrices come from different rows. Averaging K models removes at most (K - 1) / K of the variance in any
    # direction, and enforcing that keeps the result positive definite despite sampling error or drift.
    fractions, directions = eigh(correction, centered)
    loadings = centered @ directions
    corrected = hessian.copy()
    corrected[:member_count, :member_count] -= (loadings * np.clip(fractions, 0, 1 - 1 / fold_count)) @ loadings.T
    return corrected
