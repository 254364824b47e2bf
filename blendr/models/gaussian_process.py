"""The posterior mean of a Gaussian process: kernel ridge regression with learned length scales and noise."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import linalg

from blendr.features.fold_data import FoldData
from blendr.features.preprocessor import Preprocessor
from blendr.features.sklearn_input import get_normalized_weights
from blendr.models.base import Model, Params
from blendr.models.calibration import calibrate_model
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel, RescaledModel
from blendr.models.kernel import (
    MIN_NOISE_VARIANCE,
    Kernel,
    compute_cholesky_factor,
    compute_distances,
    optimize_hyperparameters,
)
from blendr.models.threads import split_into_blocks
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray, IntArray

if TYPE_CHECKING:
    from optuna import Trial

MAX_COLUMN_COUNT = 128
MAX_RANKED_COLUMN_COUNT = 16
RANK_SCALE = 3.5  # gives uniform ranks a standard deviation of about 1
CHILD_ROW_FRACTION = 0.56  # above a half, so that neighboring regions overlap
THRESHOLD_MARGIN = 1e-5  # keeps rounding from deciding the region of the rows at the median
BLOCK_ROW_COUNT = 250


@dataclass(repr=False, eq=False)
class GaussianProcess(Model):
    """Kernel ridge regression that learns a length scale for each column, and the noise variance.

    Parameters
    ----------
    smooth : bool, default False
        Whether to use the Matérn 3/2 kernel in place of the Laplace kernel.
    rotate : bool, default False
        Whether to learn linear mixtures of the columns too.
    steps : int, default 60
        The gradient steps on these hyperparameters.
    region : int, default 3,200
        The maximum number of rows of one exact solution. More rows are split into overlapping regions.
    max_rows : int or None, default 30,000
        With more training rows, keep a random sample of this size.
    """

    smooth: bool = False
    rotate: bool = False
    steps: int = 60
    region: int = 3200
    max_rows: int | None = field(default=30_000, kw_only=True)

    library = "scipy"

    def space(self, trial: "Trial") -> Params:
        """Suggest `smooth` and `rotate`."""
        return {name: trial.suggest_categorical(name, [False, True]) for name in ("smooth", "rotate")}

    def estimate_memory_bytes(self, row_count: int, column_count: int, output_count: int) -> int:
        """Add the distances, the kernel matrix and its factor for one region."""
        kernel_bytes = 16 * min(row_count, self.region) ** 2
        return super().estimate_memory_bytes(row_count, column_count, output_count) + kernel_bytes

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Optimize the hyperparameters, and solve each region."""
        kernel, preprocessor = Kernel(self.smooth), data.features.preprocessor
        columns = KernelColumns.from_preprocessor(preprocessor)
        points = columns.extract(data.features)
        is_classification, target_mean = data.target.task.is_classification, data.target_mean
        centered_y = data.target.y - target_mean
        target_scale = centered_y.std() if is_classification else np.maximum(centered_y.std(axis=0), 1e-300)
        y = (centered_y / target_scale).astype(np.float32)

        importances = preprocessor.feature_importances[np.append(columns.scaled_indices, columns.ranked_indices)]
        initial_scales = (0.2 * np.sqrt(importances) + 0.02) * (3 if self.smooth else 1)
        projection, noise_variance = optimize_hyperparameters(
            kernel, points, y, initial_scales.astype(np.float32), context, step_count=self.steps, rotate=self.rotate
        )
        weights = get_normalized_weights(data.target)
        noise_variances = np.full(len(y), noise_variance) if weights is None else noise_variance / weights
        solver = _RegionSolver(
            kernel=kernel,
            points=points @ projection,
            y=y,
            noise_variances=np.maximum(noise_variances, MIN_NOISE_VARIANCE),
            max_row_count=self.region,
            rng=context.create_rng(),
        )
        model = FittedGaussianProcess(columns, projection, solver.solve(np.arange(len(y))))
        if not is_classification:
            return RescaledModel(model, target_mean, target_scale)
        offset = target_mean / target_scale if data.loss_name == "multiclass" else np.zeros(data.output_count)
        held_out_target = data.target[np.concatenate(solver.held_out_indices)]
        held_out_scores = np.vstack(solver.held_out_scores) + offset
        return calibrate_model(RescaledModel(model, offset, np.ones_like(offset)), held_out_target, held_out_scores)


@dataclass(frozen=True, eq=False)
class KernelColumns:
    """The indices of the most important columns of `FoldData.scaled`, and of `FoldData.ranks`.

    Ranks spread out the dense parts of a column's range. The length scales weigh them against the values.
    """

    scaled_indices: IntArray
    ranked_indices: IntArray

    @classmethod
    def from_preprocessor(cls, preprocessor: Preprocessor) -> Self:
        """Select the columns."""
        scaled_indices = np.argsort(-preprocessor.feature_importances, kind="stable")[:MAX_COLUMN_COUNT]
        number_indices = scaled_indices[scaled_indices < len(preprocessor.number_names)]
        return cls(scaled_indices, number_indices[:MAX_RANKED_COLUMN_COUNT])

    def extract(self, data: FoldData) -> FloatArray:
        """Return these columns, of shape (row_count, column_count)."""
        centered_ranks = RANK_SCALE * (data.ranks[:, self.ranked_indices] - 0.5)
        return np.hstack([data.scaled[:, self.scaled_indices], centered_ranks])


@dataclass(frozen=True, eq=False)
class Region:
    """The solution for `points` (row_count, column_count): `dual_coefficients` of shape (row_count, output_count)."""

    kernel: Kernel
    points: FloatArray
    dual_coefficients: FloatArray

    def predict(self, points: FloatArray) -> FloatArray:
        """Return the posterior mean at projected `points`."""
        predictions = np.empty((len(points), self.dual_coefficients.shape[1]))
        for block in split_into_blocks(len(points), BLOCK_ROW_COUNT):
            kernel_values = self.kernel.evaluate(compute_distances(points[block], self.points))
            # The terms nearly cancel, so a float32 sum would depend on the row's position in the batch.
            predictions[block] = kernel_values @ self.dual_coefficients.astype(np.float64)
        return predictions


@dataclass(frozen=True, eq=False)
class RegionSplit:
    """Sends the points whose product with `direction` exceeds `threshold` to `upper`, and the others to `lower`."""

    direction: FloatArray
    threshold: float
    lower: "Region | RegionSplit"
    upper: "Region | RegionSplit"

    def predict(self, points: FloatArray) -> FloatArray:
        """Return the posterior mean at projected `points`, each from its own region."""
        upper_mask = points @ self.direction > self.threshold
        upper_predictions = self.upper.predict(points[upper_mask])
        predictions = np.empty((len(points), upper_predictions.shape[1]))
        predictions[upper_mask] = upper_predictions
        predictions[~upper_mask] = self.lower.predict(points[~upper_mask])
        return predictions


@dataclass(frozen=True, eq=False)
class FittedGaussianProcess:
    """The regions, and the `projection` of shape (column_count, column_count) under which they measure distances."""

    columns: KernelColumns
    projection: FloatArray
    regions: Region | RegionSplit

    def predict(self, data: FoldData) -> FloatArray:
        """Return the posterior mean of the centered and scaled target, of shape (row_count, output_count)."""
        # In float32, the batch size would change the rounding enough to move small distances and region boundaries.
        return self.regions.predict(self.columns.extract(data).astype(np.float64) @ self.projection)


@dataclass(eq=False, kw_only=True)
class _RegionSolver:
    """Splits the projected training `points` into regions and solves each. It also collects held-out scores."""

    kernel: Kernel
    points: FloatArray
    y: FloatArray
    noise_variances: FloatArray
    max_row_count: int
    rng: np.random.Generator
    held_out_indices: list[IntArray] = field(default_factory=list)
    held_out_scores: list[FloatArray] = field(default_factory=list)

    def solve(self, row_indices: IntArray) -> Region | RegionSplit:
        """Split the rows at the median of their first principal component, until a region is small enough."""
        if len(row_indices) <= self.max_row_count:
            return self._solve_region(self.rng.permutation(row_indices))
        points = self.points[row_indices]
        direction = np.linalg.eigh(np.atleast_2d(np.cov(points.T))).eigenvectors[:, -1]
        coordinates = points @ direction
        sorted_indices = row_indices[np.argsort(coordinates, kind="stable")]
        child_row_count = int(CHILD_ROW_FRACTION * len(row_indices))
        upper = self.solve(sorted_indices[-child_row_count:])
        lower = self.solve(sorted_indices[:child_row_count])
        return RegionSplit(direction, float(np.median(coordinates)) + THRESHOLD_MARGIN, lower, upper)

    def _solve_region(self, row_indices: IntArray) -> Region:
        points, y = self.points[row_indices], self.y[row_indices]
        kernel_matrix = self.kernel.evaluate(compute_distances(points, points))
        factor = compute_cholesky_factor(kernel_matrix, self.noise_variances[row_indices])
        innovations = linalg.solve_triangular(factor, y, lower=True, check_finite=False)
        dual_coefficients = linalg.solve_triangular(factor, innovations, lower=True, trans="T", check_finite=False)
        # The factor also gives each row's prediction from the rows before it: held-out scores at no cost.
        sequential_scores = y - factor.diagonal()[:, None] * innovations
        second_half = slice(len(row_indices) // 2, None)
        self.held_out_indices.append(row_indices[second_half])
        self.held_out_scores.append(sequential_scores[second_half])
        return Region(self.kernel, points, dual_coefficients)
