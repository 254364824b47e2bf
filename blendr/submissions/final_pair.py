"""Which two submissions to select: a Gaussian model of their private scores. docs/submissions.md states it."""

from dataclasses import dataclass

import numpy as np
import scipy

from blendr.typing import FloatArray

# Candidate factors by which train-test drift multiplies the variance of a CV difference; the model averages over them.
DRIFT_FACTORS = 4.0 ** np.arange(6)
DRIFT_PRIOR = DRIFT_FACTORS**-0.5
INDEPENDENT_NOISE_FRACTION = 0.05  # of the variance of the difference from the most similar submission
OFFSET_VARIANCE = 100.0  # of the common level of CV scores or of public scores, relative to the prior variance
JITTER = 1e-10


@dataclass(kw_only=True)
class Evidence:
    """What is known about the submissions. Greater scores are better.

    Attributes
    ----------
    cv_scores, public_scores : ndarray of shape (submission_count,)
        NaN where unknown.
    row_covariance : ndarray of shape (submission_count, submission_count)
        The covariance of the scores on a sample of rows, times the sample's size. Only differences matter.
    cv_row_count, public_row_count, private_row_count : float
        The number of rows behind each score.
    public_resolution : float
        The step to which `public_scores` are rounded.
    """

    cv_scores: FloatArray
    public_scores: FloatArray
    row_covariance: FloatArray
    cv_row_count: float
    public_row_count: float
    private_row_count: float
    public_resolution: float = 0.0


def select_pair(evidence: Evidence) -> tuple[tuple[int, int], FloatArray]:
    """Find the pair of submissions that maximizes the expected maximum of their private scores.

    Parameters
    ----------
    evidence : Evidence
        About two or more submissions.

    Returns
    -------
    pair : tuple of (int, int)
        Their indices, the one with the greater expected score first.
    expected_scores : ndarray of shape (submission_count,)
        Each submission's expected private score, up to a common constant.
    """
    posteriors = [_compute_posterior(evidence, drift_factor) for drift_factor in DRIFT_FACTORS]
    means, covariances, log_likelihoods = map(np.array, zip(*posteriors, strict=True))
    drift_probabilities = scipy.special.softmax(log_likelihoods + np.log(DRIFT_PRIOR))
    expected_scores = drift_probabilities @ means
    maxima = [compute_expected_maxima(mean, covariance) for mean, covariance in zip(means, covariances, strict=True)]
    pair_scores = np.tensordot(drift_probabilities, maxima, axes=1)
    # Sort best first, so that a tie between pairs goes to the submissions with the greater expected scores.
    order = np.argsort(-expected_scores, kind="stable")
    first_indices, second_indices = (order[ranks] for ranks in np.triu_indices(len(order), k=1))
    best_index = np.argmax(pair_scores[first_indices, second_indices])
    return (int(first_indices[best_index]), int(second_indices[best_index])), expected_scores


def compute_expected_maxima(mean: FloatArray, covariance: FloatArray) -> FloatArray:
    """Return E[max(X_i, X_j)] for each pair of components of a normal vector (Clark, 1961)."""
    standard_deviations = np.sqrt(np.maximum(_compute_difference_variances(covariance), 1e-100))
    differences = mean[:, None] - mean
    z_scores = differences / standard_deviations
    densities = np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(mean + differences * scipy.special.ndtr(z_scores) + standard_deviations * densities)


def _compute_difference_variances(covariance: FloatArray) -> FloatArray:
    variances = np.diag(covariance)
    return np.asarray(variances[:, None] + variances - 2 * covariance)


def _compute_posterior(evidence: Evidence, drift_factor: float) -> tuple[FloatArray, FloatArray, float]:
    """Return the mean and covariance of the private scores, and the log likelihood of the known scores."""
    identity = np.eye(len(evidence.cv_scores))
    # A score is not linear in the predictions, so part of its noise is shared with no other submission.
    difference_variances = _compute_difference_variances(evidence.row_covariance)
    nearest_variances = np.where(identity, np.inf, difference_variances).min(axis=1).clip(0)
    row_covariance = evidence.row_covariance + INDEPENDENT_NOISE_FRACTION * np.diag(nearest_variances)
    cv_noise = row_covariance * drift_factor / evidence.cv_row_count
    public_noise = row_covariance / evidence.public_row_count + identity * evidence.public_resolution**2 / 12
    private_noise = row_covariance / evidence.private_row_count

    scores = np.array([evidence.cv_scores, evidence.public_scores])
    known_mask = np.isfinite(scores)
    centered_scores = [row[mask] - row[mask].mean() for row, mask in zip(scores, known_mask, strict=True) if mask.any()]
    observations = np.concatenate(centered_scores)
    # The true scores are independent a priori, and vary as much as the known scores do.
    prior_variance = max(*(row.var() for row in centered_scores), np.median(np.diag(private_noise))) or 1.0
    prior = prior_variance * identity
    offset = prior_variance * (OFFSET_VARIANCE + JITTER * identity)
    joint_covariance = np.block([[prior + offset + cv_noise, prior], [prior, prior + offset + public_noise]])
    known_indices = np.flatnonzero(known_mask)
    factor = scipy.linalg.cho_factor(joint_covariance[np.ix_(known_indices, known_indices)])
    cross_covariance = np.hstack([prior, prior])[:, known_indices]

    dual_coefficients = scipy.linalg.cho_solve(factor, observations)
    covariance = prior - cross_covariance @ scipy.linalg.cho_solve(factor, cross_covariance.T) + private_noise
    log_likelihood = -0.5 * observations @ dual_coefficients - np.log(np.diag(factor[0])).sum()
    return cross_covariance @ dual_coefficients, covariance, float(log_likelihood)
