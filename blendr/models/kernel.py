"""The kernel of `GaussianProcess`, and the optimization of its hyperparameters."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from blendr.models._nn.adam import Adam
from blendr.models.context import FitContext
from blendr.typing import FloatArray, IntArray

BATCH_SIZE = 400
MIN_NOISE_VARIANCE = 3e-3  # keeps the kernel matrix positive definite in float32
MAX_SQUARED_DISTANCE = 900  # keeps the kernel above the subnormal range, which is slow
LEARNING_RATE = 0.15


@dataclass(frozen=True)
class Kernel:
    """The Matérn 3/2 kernel if `is_smooth`, and otherwise the Laplace kernel."""

    is_smooth: bool

    def evaluate(self, distances: FloatArray) -> FloatArray:
        """Return the kernel's value for each of `distances`."""
        values = np.exp(-distances)
        if self.is_smooth:
            values += values * distances
        return values

    def compute_decay_rates(self, distances: FloatArray) -> FloatArray:
        """Return minus the kernel's derivative, divided by the distance."""
        values = np.exp(-distances)
        return values if self.is_smooth else values / (distances + np.float32(0.01))


def compute_distances(points: FloatArray, references: FloatArray) -> FloatArray:
    """Return float32 Euclidean distances of shape (point_count, reference_count), computed in the points' dtype."""
    center = references.mean(axis=0)  # reduces the cancellation between points far from the origin
    points, references = points - center, references.astype(points.dtype) - center
    squared_distances = points @ (-2 * references.T)
    squared_distances += (points * points).sum(axis=1)[:, None]
    squared_distances += (references * references).sum(axis=1)
    distances = squared_distances.astype(np.float32, copy=False)
    np.clip(distances, 0, MAX_SQUARED_DISTANCE, out=distances)
    return np.asarray(np.sqrt(distances, out=distances))


def compute_cholesky_factor(kernel_matrix: FloatArray, noise_variance: FloatArray | float) -> FloatArray:
    """Return the lower factor of `kernel_matrix` plus noise, with more noise if rounding makes that necessary."""
    np.fill_diagonal(kernel_matrix, 1 + noise_variance)
    factor, error_code = linalg.lapack.spotrf(kernel_matrix.T, lower=True)
    return compute_cholesky_factor(kernel_matrix, 4 * noise_variance) if error_code else np.asarray(factor)


def optimize_hyperparameters(
    kernel: Kernel,
    points: FloatArray,
    y: FloatArray,
    initial_scales: FloatArray,
    context: FitContext,
    *,
    step_count: int,
    rotate: bool,
) -> tuple[FloatArray, float]:
    """Minimize the leave-one-out squared error of minibatches.

    The marginal likelihood would be misled by 0/1 targets and heavy tails.

    Parameters
    ----------
    kernel : Kernel
    points : ndarray of shape (row_count, column_count)
    y : ndarray of shape (row_count, output_count)
        Centered and scaled.
    initial_scales : ndarray of shape (column_count,)
        The inverse length scale of each column. Weight decay regularizes the learned scale toward it.
    context : FitContext
    step_count : int
    rotate : bool
        Whether to learn mixtures of the columns too.

    Returns
    -------
    projection : ndarray of shape (column_count, column_count)
        The linear map under which distances are measured.
    noise_variance : float
    """
    rng, column_count = context.create_rng(), points.shape[1]
    optimizer = Adam(
        [np.zeros(column_count), np.zeros((column_count, column_count)), np.log([0.1])],
        learning_rates=[LEARNING_RATE, LEARNING_RATE * rotate / np.sqrt(column_count), LEARNING_RATE],
        weight_decays=[0.15, 0.3, 0],
    )
    log_scales, mixing, log_noise = optimizer.parameters
    log_scale_gradient, mixing_gradient, log_noise_gradient = optimizer.gradients

    def compute_projection() -> tuple[FloatArray, FloatArray]:
        scales = (initial_scales * np.exp(log_scales))[:, None]
        return scales, scales * (np.eye(column_count, dtype=np.float32) + mixing)

    for step in range(step_count):
        if context.deadline.has_passed():
            break
        scales, projection = compute_projection()
        noise_variance = np.exp(log_noise[0])
        # Alternate between a uniform sample, for global structure, and a neighborhood, for local structure.
        batch_indices, projected = _sample_batch(points, projection, rng, is_local=step % 2 == 1)
        projected_gradient, noise_gradient = _compute_gradients(kernel, projected, y[batch_indices], noise_variance)
        projection_gradient = 2 * points[batch_indices].T @ projected_gradient
        log_scale_gradient[:] = (projection_gradient * projection).sum(axis=1)
        mixing_gradient[:] = scales * projection_gradient
        log_noise_gradient[:] = noise_variance * noise_gradient
        optimizer.step(min(1, 2 - 2 * step / step_count))
    return compute_projection()[1], float(np.exp(log_noise[0]) + MIN_NOISE_VARIANCE)


def _sample_batch(
    points: FloatArray, projection: FloatArray, rng: np.random.Generator, *, is_local: bool
) -> tuple[IntArray, FloatArray]:
    """Return the indices and the projected points of the random candidates that are nearest to the first one."""
    candidate_count = min(len(points), 8 * BATCH_SIZE if is_local else BATCH_SIZE)
    candidate_indices = rng.choice(len(points), candidate_count, replace=False)
    projected = points[candidate_indices] @ projection
    nearest_indices = np.argsort(((projected - projected[0]) ** 2).sum(axis=1))[:BATCH_SIZE]
    return candidate_indices[nearest_indices], projected[nearest_indices]


def _compute_gradients(
    kernel: Kernel, points: FloatArray, y: FloatArray, noise_variance: float
) -> tuple[FloatArray, float]:
    """Return half the gradient of the leave-one-out error in `points`, and its derivative in `noise_variance`."""
    distances = compute_distances(points, points)
    factor = compute_cholesky_factor(kernel.evaluate(distances), noise_variance + MIN_NOISE_VARIANCE)
    inverse_factor = linalg.lapack.strtri(factor, lower=True)[0]
    precision = inverse_factor.T @ inverse_factor
    dual_coefficients = precision @ y
    residuals = dual_coefficients / precision.diagonal()[:, None]  # of predicting each row from the others
    scaled_residuals = residuals / precision.diagonal()[:, None]

    cross_term = precision @ scaled_residuals @ dual_coefficients.T
    diagonal_term = 2 * (precision * (residuals * scaled_residuals).sum(axis=1)) @ precision
    kernel_gradient = diagonal_term - cross_term - cross_term.T
    noise_gradient = kernel_gradient.trace()
    np.fill_diagonal(kernel_gradient, 0)
    pair_weights = kernel_gradient * kernel.compute_decay_rates(distances)
    return pair_weights @ points - pair_weights.sum(axis=1)[:, None] * points, noise_gradient
