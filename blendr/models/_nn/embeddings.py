"""The network's input layer: scaled columns, and embeddings of numbers and categories from one lookup table.

A slot is `EMBEDDING_SIZE` inputs of the first layer. A category has one entry of the table for each slot of its column.
A number has one slot, and `KNOT_COUNT` entries, one per quantile, between which it is interpolated linearly.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.features.encoding import (
    MAX_ONE_HOT_CATEGORY_COUNT,
    MIN_CATEGORY_ROW_COUNT,
    EncodedColumns,
    encode_frequent_categories,
)
from blendr.features.fold_data import FoldData
from blendr.features.preprocessor import Preprocessor
from blendr.typing import BoolArray, FloatArray, IntArray

KNOT_COUNT = 64
EMBEDDING_SIZE = 4
MAX_EMBEDDED_CATEGORY_COUNT = 5000  # of one column


class NetworkInputs(NamedTuple):
    """`scaled` has shape (row_count, column_count); `positions`, in the table, (row_count, slot_count)."""

    scaled: FloatArray
    positions: FloatArray


@dataclass(frozen=True, eq=False)
class EmbeddingLayout:
    """Where each embedded column's entries lie in the table.

    Attributes
    ----------
    number_indices : list of int
        The numeric columns that are embedded. Their entries come first.
    category_entries : list of ndarray of shape (code_count, slot_count)
        For each categorical column, the entries of each code. Rare and unseen categories share a slot's first entry.
    high_cardinality_mask : ndarray of shape (table_size,)
        Whether an entry belongs to a column with many categories.
    """

    number_indices: list[int]
    category_entries: list[IntArray]
    high_cardinality_mask: BoolArray

    @classmethod
    def from_preprocessor(
        cls, preprocessor: Preprocessor, max_number_count: int, high_cardinality_slot_count: int
    ) -> Self:
        """Lay out the `max_number_count` most important numbers, and all categories."""
        number_indices = preprocessor.rank_numbers()[:max_number_count]
        category_entries, masks = [], [np.zeros(len(number_indices) * KNOT_COUNT, dtype=bool)]
        for codes in preprocessor.get_training_columns().full_categories.values():
            row_counts = np.bincount(codes, minlength=codes.max() + 2)  # the last code is that of unseen categories
            is_high_cardinality = np.count_nonzero(row_counts) > MAX_ONE_HOT_CATEGORY_COUNT
            min_row_count = MIN_CATEGORY_ROW_COUNT if is_high_cardinality else 1
            frequent_codes = encode_frequent_categories(row_counts, min_row_count, MAX_EMBEDDED_CATEGORY_COUNT)
            entry_count = frequent_codes.max() + 2
            slot_offsets = entry_count * np.arange(high_cardinality_slot_count if is_high_cardinality else 1)
            category_entries.append(sum(map(len, masks)) + 1 + frequent_codes[:, None] + slot_offsets)
            masks.append(np.full(entry_count * len(slot_offsets), is_high_cardinality))
        # Interpolation reads one entry past a position.
        return cls(number_indices, category_entries, np.concatenate([*masks, [False]]))

    @property
    def table_size(self) -> int:
        """The number of entries."""
        return len(self.high_cardinality_mask)

    @property
    def slot_count(self) -> int:
        """The number of slots of all columns."""
        return len(self.number_indices) + sum(entries.shape[1] for entries in self.category_entries)

    def list_input_sources(self, preprocessor: Preprocessor) -> list[str | None]:
        """Return, for each column of the result of `embed_rows`, the column of the frame that it is computed from."""
        scaled_sources = list(preprocessor.imputed_sources.values())
        slot_sources = [scaled_sources[index] for index in self.number_indices]
        for name, entries in zip(preprocessor.encoder.full_category_names, self.category_entries, strict=True):
            slot_sources += [name] * entries.shape[1]
        return scaled_sources + [source for source in slot_sources for _ in range(EMBEDDING_SIZE)]

    def encode(self, data: FoldData) -> NetworkInputs:
        """Return the network's inputs for any rows."""
        positions = data.build_matrix(partial(self._compute_positions, data.preprocessor))
        return NetworkInputs(np.ascontiguousarray(data.scaled), np.ascontiguousarray(positions))

    def _compute_positions(self, preprocessor: Preprocessor, encoded: EncodedColumns) -> FloatArray:
        number_offsets = np.arange(len(self.number_indices), dtype=np.float32) * KNOT_COUNT
        ranks = preprocessor.compute_ranks(encoded)[:, self.number_indices]
        number_positions = ranks * np.float32(KNOT_COUNT - 1.001) + number_offsets
        category_positions = [
            entries.astype(np.float32)[codes]
            for codes, entries in zip(encoded.full_categories.values(), self.category_entries, strict=True)
        ]
        return np.column_stack([number_positions, *category_positions])


@jit_kernel
def embed_rows(
    row_indices: IntArray, scaled: FloatArray, positions: FloatArray, input_scales: FloatArray, table: FloatArray
) -> FloatArray:
    """Return, for the rows at `row_indices`, `scaled` times `input_scales` and then the embeddings."""
    column_count = scaled.shape[1]
    output = np.empty((len(row_indices), column_count + positions.shape[1] * EMBEDDING_SIZE), dtype=np.float32)
    for i, row in enumerate(row_indices):
        for j in range(column_count):
            output[i, j] = scaled[row, j] * input_scales[j]
        for j in range(positions.shape[1]):
            entry = np.uint32(positions[row, j])
            fraction = positions[row, j] - np.float32(entry)
            for k in range(EMBEDDING_SIZE):
                difference = table[entry + 1, k] - table[entry, k]
                output[i, column_count + j * EMBEDDING_SIZE + k] = table[entry, k] + fraction * difference
    return output


@jit_kernel
def backpropagate_embedding(
    row_indices: IntArray,
    scaled: FloatArray,
    positions: FloatArray,
    output_gradient: FloatArray,
    scale_gradient: FloatArray,
    table_gradient: FloatArray,
) -> None:
    """Overwrite `scale_gradient` and `table_gradient`, given the gradient of the result of `embed_rows`."""
    column_count = scaled.shape[1]
    scale_gradient[:] = 0
    table_gradient[:] = 0
    for i, row in enumerate(row_indices):
        for j in range(column_count):
            scale_gradient[j] += scaled[row, j] * output_gradient[i, j]
        for j in range(positions.shape[1]):
            entry = np.uint32(positions[row, j])
            fraction = positions[row, j] - np.float32(entry)
            for k in range(EMBEDDING_SIZE):
                gradient = output_gradient[i, column_count + j * EMBEDDING_SIZE + k]
                table_gradient[entry, k] += gradient - fraction * gradient
                table_gradient[entry + 1, k] += fraction * gradient
