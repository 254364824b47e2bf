"""Transformed predictions that are too large to keep a copy of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import numpy as np

from blendr.arrays import threads
from blendr.arrays.prediction_view import PredictionView
from blendr.typing import FloatArray, IntArray

T = TypeVar("T")
BATCH_ELEMENT_COUNT = 2**23


@dataclass(frozen=True, eq=False)
class StreamedView:
    """The linear operations of a `PredictionView`, on values that are transformed one batch of rows at a time.

    Attributes
    ----------
    source : PredictionView
        The untransformed selection.
    transform : callable
        Maps (member index, array of shape (output_count, row_count)) elementwise to an array of that shape.
    """

    source: PredictionView
    transform: Callable[[int, FloatArray], FloatArray]

    def map_batches(self, function: Callable[[PredictionView, slice], T]) -> list[T]:
        """Apply `function` to a transformed view of each batch of rows, and to its slice of the selected rows.

        The view is valid only during the call.
        """
        source = self.source
        batches = self._split_into_batches()

        def apply_to_batches(batch_indices: IntArray) -> list[T]:
            # One buffer for all batches: allocating each would fragment the heap, up to the size of a full copy.
            buffer = np.empty(source.values[..., 0].size * batches[:, 2].max(), source.values.dtype)
            results = []
            for start, offset, length, _ in batches[batch_indices].tolist():
                rows = slice(start, start + length)
                values = buffer[: source.values[..., rows].size].reshape(len(source.values), -1, length)
                for member in source.member_indices.tolist():  # the others stay unset
                    values[member] = self.transform(member, source.values[member, :, rows])
                view = PredictionView.from_array(values, None if source.features is None else source.features[rows])
                results.append(function(view.select_members(source.member_indices), slice(offset, offset + length)))
            return results

        return list(chain.from_iterable(threads.map_partitions(apply_to_batches, len(batches), source.element_count)))

    def compute_weighted_sum(self, weights: FloatArray) -> FloatArray:
        """See `PredictionView.compute_weighted_sum`."""
        is_used = weights != 0
        used_view = replace(self, source=self.source.select_members(self.source.member_indices[is_used]))
        return np.concatenate(used_view.map_batches(lambda view, _: view.compute_weighted_sum(weights[is_used])))

    def compute_dot_products(self, gradient: FloatArray) -> FloatArray:
        """See `PredictionView.compute_dot_products`."""
        batch_products = self.map_batches(lambda view, rows: view.compute_dot_products(gradient[rows])[0])
        dot_products = np.zeros((len(self.source.row_ranges), len(self.source)))
        np.add.at(dot_products, self._split_into_batches()[:, 3], batch_products)
        return dot_products

    def compute_gram_matrices(self, expand: Callable[[FloatArray, slice], FloatArray]) -> FloatArray:
        """See `PredictionView.compute_gram_matrices`."""

        def expand_transformed(block: FloatArray, rows: slice) -> FloatArray:
            for member, values in zip(self.source.member_indices.tolist(), block, strict=True):
                values[:] = self.transform(member, values)  # the block is a copy
            return expand(block, rows)

        return self.source.compute_gram_matrices(expand_transformed)

    def _split_into_batches(self) -> IntArray:
        row_element_count = len(self.source.values) * self.source.output_count
        return self.source.split_rows(max(BATCH_ELEMENT_COUNT // row_element_count, 1))
