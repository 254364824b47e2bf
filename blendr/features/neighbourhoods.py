"""The mean target of a row's nearest neighbors, cross-fitted inside the fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from blendr.errors import InputError
from blendr.features.base import ColumnNames, FittedStep, FoldStep, assign_columns, resolve_columns
from blendr.features.fold_data import LabeledFoldData
from blendr.features.parsing import name_columns
from blendr.features.preprocessor import Preprocessor
from blendr.features.timeline import Timeline
from blendr.typing import FloatArray

CANDIDATE_COLUMN_COUNT = 7  # pairs are searched among these
SEARCH_ROW_COUNT = 4000
QUERY_BLOCK_ROW_COUNT = 20_000


class NeighborMeans:
    """A search tree over `points`, of shape (row_count, dimension_count), with their `targets` and `weights`."""

    def __init__(self, points: FloatArray, targets: FloatArray, weights: FloatArray) -> None:
        self.tree = KDTree(points, balanced_tree=False)
        self.targets = targets
        self.weights = weights

    def compute_means(self, points: FloatArray, neighbor_counts: Sequence[int]) -> FloatArray:
        """Return weighted target means of shape (len(neighbor_counts), row_count, component_count)."""
        means = np.empty((len(neighbor_counts), len(points), self.targets.shape[1]), dtype=np.float32)
        neighbor_ranks = range(1, min(max(neighbor_counts), self.tree.n) + 1)
        for start in range(0, len(points), QUERY_BLOCK_ROW_COUNT):
            block = slice(start, start + QUERY_BLOCK_ROW_COUNT)
            neighbor_indices = self.tree.query(points[block], neighbor_ranks)[1]
            targets, weights = self.targets[neighbor_indices], self.weights[neighbor_indices, None]
            for index, k in enumerate(neighbor_counts):
                means[index, block] = (targets[:, :k] * weights[:, :k]).sum(axis=1) / weights[:, :k].sum(axis=1)
        return means


@dataclass(frozen=True, eq=False)
class FittedNeighbourhoods:
    """Adds target means from each of `searches`, which are keyed by the indices of their scaled columns."""

    preprocessor: Preprocessor
    neighbor_counts: Sequence[int]
    searches: dict[tuple[int, ...], NeighborMeans]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the target means of each row's nearest training rows."""
        encoded = self.preprocessor.encoder.transform(frame)
        columns: dict[str, FloatArray] = {}
        for column_indices, search in self.searches.items():
            points = self.preprocessor.scale_columns(encoded, list(column_indices))
            columns |= self.name_means(column_indices, search.compute_means(points, self.neighbor_counts))
        return assign_columns(frame, columns)

    def name_means(self, column_indices: tuple[int, ...], means: FloatArray) -> dict[str, FloatArray]:
        """Return the output of `NeighborMeans.compute_means` as named columns."""
        label = " and ".join(self.preprocessor.number_names[index] for index in column_indices)
        columns: dict[str, FloatArray] = {}
        for k, matrix in zip(self.neighbor_counts, means, strict=True):
            columns |= name_columns(f"target of {k} near in {label}", matrix)
        return columns


@dataclass(repr=False, eq=False)
class Neighbourhoods(FoldStep):
    """Adds the mean target of the nearest other rows, measured on a few columns such as latitude and longitude.

    Parameters
    ----------
    columns : str or sequence of str, optional
        By default, the `best` pairs of important numbers that predict more together than alone.
    k : sequence of int
        The neighbor counts; each adds a column.
    best : int
    """

    columns: ColumnNames = None
    k: Sequence[int] = (4, 16, 48)
    best: int = 2

    def fit_transform(self, data: LabeledFoldData) -> tuple[FittedStep, pd.DataFrame]:
        """Build the search trees. A training row's neighbors come from the training side of its inner split."""
        targets, weights = data.labels.reduced_target, data.labels.target.weights
        fitted = FittedNeighbourhoods(data.preprocessor, self.k, {})
        columns: dict[str, FloatArray] = {}
        for column_indices in self._select_columns(data):
            points = _jitter_points(data, column_indices)
            means = np.zeros((len(self.k), *targets.shape), dtype=np.float32)
            for train_indices, validation_indices in data.labels.iterate_inner_splits():
                search = NeighborMeans(points[train_indices], targets[train_indices], weights[train_indices])
                means[:, validation_indices] = search.compute_means(points[validation_indices], self.k)
            fitted.searches[column_indices] = NeighborMeans(points, targets, weights)
            columns |= fitted.name_means(column_indices, means)
        return fitted, assign_columns(data.frame, columns)

    def _select_columns(self, data: LabeledFoldData) -> list[tuple[int, ...]]:
        names, number_names = resolve_columns(data.frame, self.columns), data.preprocessor.number_names
        for name in set(names) - set(number_names):
            raise InputError(f"The column {name!r} does not hold numbers that vary. Leave it out of Neighbourhoods.")
        return [tuple(map(number_names.index, names))] if names else _rank_pairs(data)[: self.best]


def _jitter_points(data: LabeledFoldData, column_indices: Sequence[int]) -> FloatArray:
    """Return the scaled columns plus a little noise, because a tree search is slow on equal points."""
    points = np.random.default_rng(0).normal(0, 1e-4, (len(data), len(column_indices)))
    points += data.scaled[:, list(column_indices)]
    return points


def _rank_pairs(data: LabeledFoldData) -> list[tuple[int, ...]]:
    """Return pairs of column indices, by how far the pair's k-NN error is below that of its better column."""
    row_indices = data.labels.sample_rows(SEARCH_ROW_COUNT)
    targets, neighbor_count = data.labels.reduced_target[row_indices], min(16, len(row_indices) - 1)

    def compute_error(*column_indices: int) -> float:
        points = _jitter_points(data, column_indices)[row_indices]
        neighbor_indices = KDTree(points).query(points, range(2, neighbor_count + 2))[1]  # the first is the row itself
        return float(np.mean((targets[neighbor_indices].mean(axis=1) - targets) ** 2))

    errors = {index: compute_error(index) for index in data.preprocessor.rank_numbers()[:CANDIDATE_COLUMN_COUNT]}
    gains = {pair: min(errors[pair[0]], errors[pair[1]]) - compute_error(*pair) for pair in combinations(errors, 2)}
    return [tuple(pair) for pair in sorted(gains, key=lambda pair: -gains[pair])]
