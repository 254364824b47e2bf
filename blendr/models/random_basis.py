"""Ridge regression on random Fourier features."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from blendr.features.fold_data import FoldData
from blendr.models.base import Model, Params
from blendr.models.calibration import calibrate_model
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel
from blendr.models.threads import split_into_blocks
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray

if TYPE_CHECKING:
    from optuna import Trial

PENALTIES = np.logspace(-4, 2, 7)
BLOCK_ROW_COUNT = 4000
VALIDATION_PARTITION_COUNT = 6  # one partition selects the penalty


@dataclass(repr=False, eq=False)
class RandomBasis(Model):
    """Ridge regression on random Fourier features of the importance-scaled columns.

    A validation split selects the penalty, and calibrates probabilities.

    Parameters
    ----------
    count : int, default 800
        The number of Fourier features.
    scale : float, default 1
        Their typical frequency.
    max_rows : int or None, default 200,000
        With more training rows, fit a random sample of this size.
    """

    count: int = 800
    scale: float = 1.0
    max_rows: int | None = field(default=200_000, kw_only=True)

    library = "scipy"

    def space(self, trial: "Trial") -> Params:
        """Suggest the frequency."""
        return {"scale": trial.suggest_float("scale", 0.3, 8, log=True)}

    def estimate_memory_bytes(self, row_count: int, column_count: int, output_count: int) -> int:
        """Add the Gram matrices and one block of features."""
        basis_bytes = self.count * (40 * self.count + 12 * min(row_count, BLOCK_ROW_COUNT))
        return super().estimate_memory_bytes(row_count, column_count, output_count) + basis_bytes

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Draw the basis, select the penalty, and solve for the coefficients on all rows."""
        basis = self._draw_basis(len(data.features.preprocessor.importance_scales), context.create_rng())
        train_data, validation_data = data.split_validation(VALIDATION_PARTITION_COUNT, context.seed)
        target_mean, mean_weight = data.target_mean, data.target.weight_sum / len(data)

        train_gram, train_moments = _build_normal_equations(basis, train_data, target_mean, mean_weight)
        penalty, validation_scores = _select_penalty(basis, train_gram, train_moments, validation_data, target_mean)
        validation_gram, validation_moments = _build_normal_equations(basis, validation_data, target_mean, mean_weight)
        gram = train_gram + validation_gram + penalty * np.eye(self.count)
        coefficients = np.linalg.solve(gram, train_moments + validation_moments).astype(np.float32)

        if not data.target.task.is_classification:
            return FittedRandomBasis(basis, coefficients, target_mean)
        model = FittedRandomBasis(basis, coefficients, np.zeros(data.output_count, np.float32))
        return calibrate_model(model, validation_data.target, validation_scores)

    def _draw_basis(self, column_count: int, rng: np.random.Generator) -> "FourierBasis":
        # A range of frequencies, with the high ones damped, suits both smooth and rough targets.
        bandwidths = np.exp(rng.normal(0, 0.7, self.count))
        frequencies = rng.normal(size=(column_count, self.count)) * bandwidths * self.scale
        phases = rng.uniform(0, 2 * np.pi, self.count)
        amplitudes = 1 / np.sqrt(self.count * (1 + bandwidths**2))
        return FourierBasis(frequencies.astype(np.float32), phases.astype(np.float32), amplitudes.astype(np.float32))


@dataclass(frozen=True, eq=False)
class FourierBasis:
    """Cosines with `frequencies` of shape (column_count, basis_size); `phases` and `amplitudes` are (basis_size,)."""

    frequencies: FloatArray
    phases: FloatArray
    amplitudes: FloatArray

    def iterate_blocks(self, data: FoldData) -> Iterator[tuple[slice, FloatArray]]:
        """Yield a slice of the rows and their features, of shape (block_row_count, basis_size)."""
        points = data.importance_scaled
        for block in split_into_blocks(len(points), BLOCK_ROW_COUNT):
            yield block, np.cos(points[block] @ self.frequencies + self.phases) * self.amplitudes

    def evaluate(self, data: FoldData, coefficients: FloatArray) -> FloatArray:
        """Return the features times `coefficients`, of shape (basis_size, output_count)."""
        return np.vstack([features @ coefficients for _, features in self.iterate_blocks(data)])


@dataclass(frozen=True, eq=False)
class FittedRandomBasis:
    """`coefficients` has shape (basis_size, output_count), and `intercept` (output_count,)."""

    basis: FourierBasis
    coefficients: FloatArray
    intercept: FloatArray

    def predict(self, data: FoldData) -> FloatArray:
        """Return values or uncalibrated scores of shape (row_count, output_count)."""
        return self.intercept + self.basis.evaluate(data, self.coefficients)


def _build_normal_equations(
    basis: FourierBasis, data: TrainingData, target_mean: FloatArray, mean_weight: float
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted Gram matrix of the features, and their products with the centered target."""
    root_weights = np.sqrt(data.target.weights / mean_weight).astype(np.float32)[:, None]
    weighted_y = (data.target.y - target_mean).astype(np.float32) * root_weights
    basis_size = len(basis.phases)
    gram, moments = np.zeros((basis_size, basis_size)), np.zeros((basis_size, data.output_count))
    for block, features in basis.iterate_blocks(data.features):
        features *= root_weights[block]
        gram += features.T @ features
        moments += features.T @ weighted_y[block]
    return gram, moments


def _select_penalty(
    basis: FourierBasis, gram: FloatArray, moments: FloatArray, validation_data: TrainingData, target_mean: FloatArray
) -> tuple[float, FloatArray]:
    """Return the penalty with the lowest validation error, and its centered validation predictions."""
    eigenvalues, eigenvectors = linalg.eigh(gram.astype(np.float32))
    rotated_moments = eigenvectors.T @ moments
    solutions = [eigenvectors @ (rotated_moments / (np.abs(eigenvalues[:, None]) + penalty)) for penalty in PENALTIES]
    all_scores = basis.evaluate(validation_data.features, np.hstack(solutions).astype(np.float32))
    scores_by_penalty, target = np.hsplit(all_scores, len(PENALTIES)), validation_data.target
    errors = [target.mean((target_mean + scores - target.y) ** 2).sum() for scores in scores_by_penalty]
    best_index = int(np.argmin(errors))
    return float(PENALTIES[best_index]), scores_by_penalty[best_index]
