"""Nearest neighbors."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from blendr.errors import InputError
from blendr.features.fold_data import FoldData
from blendr.models.base import Model, Params
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel
from blendr.models.threads import predict_in_blocks, split_into_blocks
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray, IntArray

if TYPE_CHECKING:
    from optuna import Trial

MAX_EXACT_SEARCH_ROW_COUNT = 50_000
TREE_COMPONENT_COUNT = 6
TREE_BLOCK_ROW_COUNT = 2048
MAX_BLOCK_ELEMENT_COUNT = 10**7
TIE_BREAK_STEP = 1e-13  # of a squared distance: above float64 rounding, and below float32 resolution
PRIOR_VOTE_COUNT = 0.5  # gives a positive probability to a class that no neighbor has


@dataclass(repr=False, eq=False)
class Neighbours(Model):
    """The mean target of the nearest training rows, weighted by inverse distance, with columns scaled by importance.

    Above 50,000 training rows, distances are measured on the first six principal components.

    Parameters
    ----------
    k : int, default 20
        The number of neighbors.
    max_rows : int or None, default 100,000
        With more training rows, keep a random sample of this size.
    """

    k: int = 20
    max_rows: int | None = field(default=100_000, kw_only=True)

    def check(self) -> None:
        """Refuse `k` below 1."""
        if self.k < 1:
            raise InputError(f"Neighbours needs k >= 1; got {self.k}.")

    def space(self, trial: "Trial") -> Params:
        """Suggest the number of neighbors."""
        return {"k": trial.suggest_int("k", 2, 200, log=True)}

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Index the training rows."""
        points, neighbor_count = data.features.importance_scaled, min(self.k, len(data))
        search: ExactSearch | TreeSearch
        if len(data) <= MAX_EXACT_SEARCH_ROW_COUNT:
            search = ExactSearch(points, neighbor_count)
        else:
            source = data.features.source
            sample = source.select_rows(source.labels.sample_rows()).importance_scaled
            components = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -TREE_COMPONENT_COUNT:]
            search = TreeSearch(points, neighbor_count, components)
        prior_vote_count = PRIOR_VOTE_COUNT if data.target.task.is_classification else 0
        return FittedNeighbours(
            search=search,
            y=data.target.y,
            weights=data.target.weights,
            target_mean=data.target_mean,
            prior_fraction=prior_vote_count / (self.k + prior_vote_count),
        )


class ExactSearch:
    """Compares a query with all of `points`, of shape (row_count, column_count). Ties go to the earliest rows."""

    def __init__(self, points: FloatArray, neighbor_count: int) -> None:
        from sklearn.neighbors import NearestNeighbors

        # scikit-learn breaks ties differently for different batch sizes, so one more coordinate separates tied rows.
        tie_breakers = np.sqrt(TIE_BREAK_STEP * np.arange(len(points))).astype(points.dtype)
        self.neighbor_count = neighbor_count
        self.index = NearestNeighbors(n_neighbors=neighbor_count, algorithm="brute")
        self.index.fit(np.column_stack([points, tie_breakers]))

    def find_neighbors(self, queries: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return (distances, row indices), both of shape (query_count, neighbor_count), nearest first."""
        distances, indices = self.index.kneighbors(np.pad(queries, [(0, 0), (0, 1)]))
        return np.sqrt(np.maximum(distances**2 - TIE_BREAK_STEP * indices, 0)), indices


class TreeSearch:
    """Searches a k-d tree of `points` projected on `components`, of shape (column_count, component_count)."""

    def __init__(self, points: FloatArray, neighbor_count: int, components: FloatArray) -> None:
        from sklearn.neighbors import KDTree

        self.neighbor_count = neighbor_count
        self.components = components.astype(np.float64)
        self.tree = KDTree(points @ self.components, leaf_size=30)

    def find_neighbors(self, queries: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return (distances, row indices), both of shape (query_count, neighbor_count), nearest first."""
        distances, indices = self.tree.query(queries @ self.components, self.neighbor_count)
        return distances, indices


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedNeighbours:
    """The indexed training rows.

    Attributes
    ----------
    search : ExactSearch or TreeSearch
    y : ndarray of shape (train_row_count, output_count)
    weights : ndarray of shape (train_row_count,)
    target_mean : ndarray of shape (output_count,)
    prior_fraction : float
        The weight of `target_mean` in each prediction.
    """

    search: ExactSearch | TreeSearch
    y: FloatArray
    weights: FloatArray
    target_mean: FloatArray
    prior_fraction: float

    def predict(self, data: FoldData) -> FloatArray:
        """Return predictions of shape (row_count, output_count)."""
        queries = data.importance_scaled

        def average_neighbors(block: slice) -> FloatArray:
            distances, indices = self.search.find_neighbors(queries[block])
            votes = self.weights[indices] / (distances + 0.05 * distances[:, -1:] + 1e-6)
            votes /= votes.sum(axis=1, keepdims=True)
            return np.asarray(np.einsum("rk,rko->ro", votes, self.y[indices]))

        block_size = max(1, MAX_BLOCK_ELEMENT_COUNT // (self.search.neighbor_count * self.y.shape[1]))
        if isinstance(self.search, TreeSearch):
            means = predict_in_blocks(average_neighbors, len(queries), min(block_size, TREE_BLOCK_ROW_COUNT))
        else:  # the exact search has threads of its own
            means = np.vstack([average_neighbors(block) for block in split_into_blocks(len(queries), block_size)])
        return (1 - self.prior_fraction) * means + self.prior_fraction * self.target_mean
