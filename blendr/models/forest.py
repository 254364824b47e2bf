"""A scikit-learn tree or forest, reduced to what prediction needs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.models.input_forms import InputRows
from blendr.models.threads import predict_in_blocks
from blendr.typing import AnyArray, FloatArray, IntArray

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

FOREST_CLASS_NAMES = {
    family + task for family in ("DecisionTree", "RandomForest", "ExtraTrees") for task in ("Classifier", "Regressor")
}
# A reference to a node is its index among the splits, or the bitwise complement of its index among the leaves.
SPLIT_DTYPE = np.dtype([("column", np.int32), ("threshold", np.float32), ("left", np.int32), ("right", np.int32)])
BLOCK_ROW_COUNT = 8192


@dataclass(frozen=True, eq=False)
class CompactForest:
    """Predicts as the forest that it was built from, for rows without missing values.

    Attributes
    ----------
    roots : ndarray of shape (tree_count,)
        A reference to each tree's root.
    splits : ndarray of shape (split_count,) and dtype `SPLIT_DTYPE`
    leaf_values : ndarray of shape (leaf_count, output_count)
    feature_importances_ : ndarray of shape (column_count,)
    """

    roots: IntArray
    splits: AnyArray
    leaf_values: FloatArray
    feature_importances_: FloatArray

    def predict(self, rows: InputRows) -> FloatArray:
        """Return the mean of the trees' values or class probabilities, of shape (row_count, output_count)."""
        matrix = np.asarray(rows)

        def predict_block(block: slice) -> FloatArray:
            block_matrix = np.ascontiguousarray(matrix[block], dtype=np.float32)
            return np.asarray(_average_trees(block_matrix, self.roots, self.splits, self.leaf_values))

        return predict_in_blocks(predict_block, len(matrix), BLOCK_ROW_COUNT)

    predict_proba = predict


def is_sklearn_forest(estimator: object) -> bool:
    """Return whether `estimator` is one of scikit-learn's trees or forests, and not a subclass."""
    estimator_class = type(estimator)
    return estimator_class.__module__.startswith("sklearn.") and estimator_class.__name__ in FOREST_CLASS_NAMES


def compact_forest(forest: "BaseEstimator") -> CompactForest:
    """Convert a fitted estimator for which `is_sklearn_forest` holds."""
    value_dtype = np.float32 if hasattr(forest, "classes_") else np.float64  # a regression target can have any offset
    roots, all_splits, all_leaf_values = [], [], []
    split_count = leaf_count = 0
    for estimator in getattr(forest, "estimators_", [forest]):
        tree = estimator.tree_
        leaf_mask = tree.children_left < 0
        split_mask = ~leaf_mask
        references = np.where(leaf_mask, ~(leaf_count + leaf_mask.cumsum() - 1), split_count + split_mask.cumsum() - 1)
        splits = np.empty(split_mask.sum(), SPLIT_DTYPE)
        splits["column"] = tree.feature[split_mask]
        splits["threshold"] = _round_down_to_float32(tree.threshold[split_mask])
        splits["left"] = references[tree.children_left[split_mask]]
        splits["right"] = references[tree.children_right[split_mask]]
        leaf_values = tree.value.reshape(tree.node_count, -1)[leaf_mask].astype(value_dtype)
        roots.append(references[0])
        all_splits.append(splits)
        all_leaf_values.append(leaf_values)
        split_count += len(splits)
        leaf_count += len(leaf_values)
    return CompactForest(
        np.array(roots, np.int32),
        np.concatenate(all_splits),
        np.concatenate(all_leaf_values),
        forest.feature_importances_,
    )


def _round_down_to_float32(thresholds: FloatArray) -> FloatArray:
    """Return thresholds with the same result in `value <= threshold` for every float32 value."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)


@jit_kernel
def _average_trees(matrix: FloatArray, roots: IntArray, splits: AnyArray, leaf_values: FloatArray) -> FloatArray:
    totals = np.zeros((len(matrix), leaf_values.shape[1]))
    for root in roots:  # the outer loop, so that a tree stays in the CPU cache
        for row in range(len(matrix)):
            node = root
            while node >= 0:
                split = splits[node]
                node = split["left"] if matrix[row, split["column"]] <= split["threshold"] else split["right"]
            for output in range(leaf_values.shape[1]):
                totals[row, output] += leaf_values[~node, output]
    return totals / len(roots)
