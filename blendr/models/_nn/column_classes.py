"""Feature columns as targets: each is a few classes, with a softmax loss."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.features.encoding import MAX_ONE_HOT_CATEGORY_COUNT
from blendr.features.fold_data import LabeledFoldData
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

MAX_COLUMN_COUNT = 32
BIN_COUNT = 12  # of a number with more distinct values
MIN_RELATIVE_SCORE = -30  # keeps gradients above the subnormal range, which is slow


@dataclass(frozen=True, eq=False)
class ColumnClasses:
    """The class of each row of a fold in each of the columns `names`.

    Attributes
    ----------
    names : list of str
    codes : ndarray of shape (row_count, column_count)
    bounds : ndarray of shape (column_count + 1,)
        The index of each column's first class among the classes of all columns, and then their count.
    """

    names: list[str]
    codes: AnyArray
    bounds: IntArray

    @classmethod
    def from_fold(cls, data: LabeledFoldData) -> Self:
        """Select the numbers and the columns with few categories, in order of decreasing importance."""
        encoded, training_columns = data.encode_rows(np.arange(len(data))), data.preprocessor.get_training_columns()
        category_names = [name for name, codes in training_columns.categories.items() if _has_few_categories(codes)]
        names = [name for name in data.preprocessor.rank_columns() if name in encoded.numbers or name in category_names]
        names = names[:MAX_COLUMN_COUNT]
        codes, class_counts = np.empty((len(data), len(names)), dtype=np.int8), []
        sample_indices = data.labels.sample_rows()
        for index, name in enumerate(names):
            if name in encoded.numbers:
                edges = _compute_bin_edges(encoded.numbers[name][sample_indices])
                codes[:, index] = np.searchsorted(edges, encoded.numbers[name])
                class_counts.append(len(edges) + 1)
            else:
                codes[:, index] = np.maximum(encoded.categories[name], 0)  # a pseudo-labelled row can be unseen
                class_counts.append(data.preprocessor.encoder.category_counts[name])
        return cls(names, codes, np.cumsum([0, *class_counts]))

    def differentiate_loss(self, scores: FloatArray, row_indices: IntArray, mask: BoolArray, scale: float) -> None:
        """Replace `scores` with `scale` times the gradient of the log loss, summed over the cells in `mask`.

        `scores` has shape (len(row_indices), class_count), and `mask` (len(row_indices), column_count).
        """
        _differentiate_loss(scores, self.codes[row_indices], mask, self.bounds, np.float32(scale))


def _has_few_categories(codes: IntArray) -> bool:
    return bool(codes.min() >= 0 and codes.max() < MAX_ONE_HOT_CATEGORY_COUNT)


def _compute_bin_edges(sample: FloatArray) -> FloatArray:
    """Return the upper bound of every bin but the last. NaN sorts last, here and in `searchsorted`."""
    edges = np.unique(sample)[:-1]
    if len(edges) < BIN_COUNT:
        return edges
    return np.unique(np.sort(sample)[np.arange(1, BIN_COUNT) * len(sample) // BIN_COUNT])


@jit_kernel
def _differentiate_loss(scores: FloatArray, codes: AnyArray, mask: BoolArray, bounds: IntArray, scale: float) -> None:
    for i in range(len(scores)):
        for column in range(len(bounds) - 1):
            start, stop = bounds[column], bounds[column + 1]
            if not mask[i, column]:
                for j in range(start, stop):
                    scores[i, j] = 0
                continue
            max_score, total = scores[i, start], np.float32(0)
            for j in range(start, stop):
                max_score = max(max_score, scores[i, j])
            for j in range(start, stop):
                scores[i, j] = np.exp(max(scores[i, j] - max_score, np.float32(MIN_RELATIVE_SCORE)))
                total += scores[i, j]
            for j in range(start, stop):
                scores[i, j] *= scale / total
            scores[i, start + codes[i, column]] -= scale
