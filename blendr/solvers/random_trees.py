"""Gradient boosting of small, extremely randomized trees, at the cost of one histogram pass per tree.

A tree first draws SPLIT_COUNT candidate splits, each a random feature at a random quantile. A row's outcomes form the
bits of its *cell*. The tree is then grown best-first on the cells' sums, and stored as one value per cell.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from blendr.arrays import threads
from blendr.arrays.jit import jit_kernel
from blendr.typing import FloatArray, IntArray

SPLIT_COUNT = 10
CELL_COUNT = 2**SPLIT_COUNT
CHUNK_ROW_COUNT = 2048
TREES_PER_EVALUATION = 4  # between evaluations of the loss, its gradient is extrapolated with the Hessian
GRADIENT, HESSIAN, COUNT = range(3)  # the columns of a histogram


@dataclass(frozen=True)
class TreeParameters:
    """The regularization of every tree."""

    learning_rate: float
    max_leaf_count: int
    min_leaf_row_count: int
    l2_penalty: float


@dataclass(frozen=True)
class RandomTrees:
    """A fitted sum of trees.

    Attributes
    ----------
    split_features, thresholds : ndarray of shape (tree_count, SPLIT_COUNT)
    cell_values : ndarray of shape (tree_count, CELL_COUNT)
    """

    split_features: IntArray
    thresholds: FloatArray
    cell_values: FloatArray

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the sum of the trees, of shape (row_count,), for `features` of shape (row_count, feature_count)."""
        columns = np.ascontiguousarray(features.T)
        predictions = np.zeros(len(features))

        def predict_chunk(start: int) -> None:
            out = predictions[start : start + 16 * CHUNK_ROW_COUNT]
            _add_trees(columns, start, self.split_features, self.thresholds, self.cell_values, out)

        threads.map_parallel(predict_chunk, range(0, len(features), 16 * CHUNK_ROW_COUNT), features.size)
        return predictions


def fit_random_trees(
    features: FloatArray,
    initial_scores: FloatArray,
    compute_derivatives: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
    tree_count: int,
    parameters: TreeParameters,
    seed: int,
) -> RandomTrees:
    """Fit trees whose sum, added to `initial_scores`, reduces a loss.

    Parameters
    ----------
    features : ndarray of shape (row_count, feature_count)
        Finite values.
    initial_scores : ndarray of shape (row_count,)
    compute_derivatives : callable
        Maps scores to the loss's gradient and Hessian diagonal, all of shape (row_count,). The gradient is overwritten.
    tree_count : int
    parameters : TreeParameters
    seed : int

    Returns
    -------
    RandomTrees
    """
    columns = np.ascontiguousarray(features.T)
    generator = np.random.default_rng(seed)
    is_varying = columns.min(axis=1) < columns.max(axis=1)
    candidate_features = np.flatnonzero(is_varying) if is_varying.any() else np.zeros(1, np.int64)
    split_features = generator.choice(candidate_features, (tree_count, SPLIT_COUNT))
    thresholds = columns[split_features, generator.integers(len(features), size=split_features.shape)]

    scores, cells = initial_scores.copy(), np.empty(len(features), np.uint16)
    cell_values = np.empty((tree_count, CELL_COUNT))
    for tree in range(tree_count):
        if tree % TREES_PER_EVALUATION == 0:
            gradient, hessian_diagonal = compute_derivatives(scores)
        histogram = _build_histogram(columns, split_features[tree], thresholds[tree], gradient, hessian_diagonal, cells)
        newton_steps = _grow_tree(
            histogram, parameters.max_leaf_count, parameters.min_leaf_row_count, parameters.l2_penalty
        )
        cell_values[tree] = parameters.learning_rate * newton_steps
        _apply_tree(cell_values[tree], cells, hessian_diagonal, scores, gradient)
    return RandomTrees(split_features, thresholds, cell_values)


@jit_kernel
def _assign_cells(
    columns: FloatArray, start: int, split_features: IntArray, thresholds: FloatArray, cells: IntArray
) -> None:
    """Write the cells of the rows from `start` to `cells`."""
    cells[:] = 0
    for split in range(SPLIT_COUNT):
        column, threshold = columns[split_features[split], start : start + len(cells)], thresholds[split]
        bit = np.uint16(1 << split)
        for row in range(len(cells)):
            cells[row] |= bit if column[row] > threshold else np.uint16(0)


@jit_kernel
def _apply_tree(
    cell_values: FloatArray, cells: IntArray, hessian_diagonal: FloatArray, scores: FloatArray, gradient: FloatArray
) -> None:
    for row in range(len(cells)):
        step = cell_values[cells[row]]
        scores[row] += step
        gradient[row] += hessian_diagonal[row] * step


@jit_kernel
def _add_trees(
    columns: FloatArray,
    start: int,
    split_features: IntArray,
    thresholds: FloatArray,
    cell_values: FloatArray,
    out: FloatArray,
) -> None:
    """Add the predictions for the rows from `start` to `out`."""
    for offset in range(0, len(out), CHUNK_ROW_COUNT):
        out_chunk = out[offset : offset + CHUNK_ROW_COUNT]
        cells = np.empty(len(out_chunk), np.uint16)
        for tree in range(len(cell_values)):
            _assign_cells(columns, start + offset, split_features[tree], thresholds[tree], cells)
            for row in range(len(cells)):
                out_chunk[row] += cell_values[tree, cells[row]]


@jit_kernel
def _build_histogram(
    columns: FloatArray,
    split_features: IntArray,
    thresholds: FloatArray,
    gradient: FloatArray,
    hessian_diagonal: FloatArray,
    cells: IntArray,
) -> FloatArray:
    """Write each row's cell to `cells`, and return the cells' sums, with shape (CELL_COUNT, 3)."""
    histogram = np.zeros((CELL_COUNT, 3))
    for start in range(0, len(cells), CHUNK_ROW_COUNT):
        rows = slice(start, start + CHUNK_ROW_COUNT)
        chunk_cells, chunk_gradient, chunk_hessian = cells[rows], gradient[rows], hessian_diagonal[rows]
        _assign_cells(columns, start, split_features, thresholds, chunk_cells)
        for row in range(len(chunk_cells)):
            cell = chunk_cells[row]
            histogram[cell, GRADIENT] += chunk_gradient[row]
            histogram[cell, HESSIAN] += chunk_hessian[row]
            histogram[cell, COUNT] += 1
    return histogram


@jit_kernel
def _grow_tree(histogram: FloatArray, max_leaf_count: int, min_leaf_row_count: int, l2_penalty: float) -> FloatArray:
    """Split the leaf with the highest gain until none is left, and return the Newton step of each cell's leaf."""
    cell_leaves = np.zeros(CELL_COUNT, np.int64)
    gains, splits, steps = np.zeros(max_leaf_count), np.zeros(max_leaf_count, np.int64), np.zeros(max_leaf_count)
    gains[0], splits[0], steps[0] = _find_split(histogram, cell_leaves, 0, min_leaf_row_count, l2_penalty)
    for new_leaf in range(1, max_leaf_count):
        parent = gains.argmax()
        if gains[parent] <= 0:
            break
        for cell in range(CELL_COUNT):
            if cell_leaves[cell] == parent and cell >> splits[parent] & 1:
                cell_leaves[cell] = new_leaf
        for leaf in (parent, new_leaf):
            gains[leaf], splits[leaf], steps[leaf] = _find_split(
                histogram, cell_leaves, leaf, min_leaf_row_count, l2_penalty
            )
    return steps[cell_leaves]


@jit_kernel
def _find_split(
    histogram: FloatArray, cell_leaves: IntArray, leaf: int, min_leaf_row_count: int, l2_penalty: float
) -> tuple[float, int, float]:
    """Return the gain of the best split of `leaf` (0 if there is none), that split, and the leaf's Newton step."""
    sums = np.zeros((SPLIT_COUNT, 2, 3))  # of each split's two sides
    for cell in range(CELL_COUNT):
        if cell_leaves[cell] == leaf and histogram[cell, COUNT] > 0:
            for split in range(SPLIT_COUNT):
                for column in range(3):
                    sums[split, cell >> split & 1, column] += histogram[cell, column]
    gradient_sum = sums[0, 0, GRADIENT] + sums[0, 1, GRADIENT]
    step = -gradient_sum / (sums[0, 0, HESSIAN] + sums[0, 1, HESSIAN] + l2_penalty)

    best_gain, best_split = 0.0, 0
    for split in range(SPLIT_COUNT):
        left, right = sums[split, 0], sums[split, 1]
        if min(left[COUNT], right[COUNT]) >= min_leaf_row_count:
            left_decrease = left[GRADIENT] ** 2 / (left[HESSIAN] + l2_penalty)
            right_decrease = right[GRADIENT] ** 2 / (right[HESSIAN] + l2_penalty)
            gain = left_decrease + right_decrease + gradient_sum * step
            if gain > best_gain:
                best_gain, best_split = gain, split
    return best_gain, best_split, step
