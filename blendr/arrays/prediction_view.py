"""A zero-copy view of selected members' predictions on selected rows."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from blendr.arrays import threads
from blendr.arrays.jit import jit_inline, jit_kernel
from blendr.arrays.memory import check_memory
from blendr.typing import AnyArray, FloatArray, IntArray

CHUNK_ROW_COUNT = 8192  # rows that a kernel keeps in the CPU cache while it visits every member
BLOCK_ELEMENT_COUNT = 2**17  # elements that numpy code receives at a time, for the same reason
MAX_FLOAT64_ELEMENT_COUNT = 2**22  # up to this size, products are summed in float64 whatever the input's dtype
MAX_BATCHES_PER_RANGE = 8


@dataclass(frozen=True, eq=False)
class PredictionView:
    """Selected members and rows of one array of predictions.

    In the methods' shapes, member_count and row_count are those of the selection.

    Attributes
    ----------
    values : ndarray of shape (total_member_count, output_count, total_row_count)
        Rows are the last axis, so that every pass reads contiguous memory.
    member_indices : ndarray of shape (member_count,)
        Indices of the selected members.
    row_ranges : ndarray of shape (range_count, 2)
        (start, stop) of each range of selected rows.
    features : ndarray of shape (total_row_count, feature_count) or None
        The competition's feature columns, for blenders that use them.
    cache : dict
        Cache shared by all views of `values`.
    """

    values: FloatArray
    member_indices: IntArray
    row_ranges: IntArray
    features: FloatArray | None = None
    cache: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def from_array(cls, values: FloatArray, features: FloatArray | None = None) -> "PredictionView":
        """Create a view of every member and row of `values`."""
        return cls(values, np.arange(len(values)), np.array([[0, values.shape[2]]]), features)

    def __len__(self) -> int:
        return len(self.member_indices)

    @cached_property
    def row_count(self) -> int:
        """The number of selected rows."""
        return int((self.row_ranges[:, 1] - self.row_ranges[:, 0]).sum())

    @property
    def output_count(self) -> int:
        """The number of prediction columns per member."""
        return int(self.values.shape[1])

    @property
    def element_count(self) -> int:
        """The number of selected array elements."""
        return len(self) * self.output_count * self.row_count

    @cached_property
    def chunks(self) -> IntArray:
        """The selected rows in cache-sized chunks, as the kernels iterate over them: see `split_rows`."""
        return self.split_rows(CHUNK_ROW_COUNT)

    def split_rows(self, max_length: int) -> IntArray:
        """Return one row per chunk: (start in `values`, offset in the selection, length, index of its row range)."""
        chunks, offset = [], 0
        for range_index, (range_start, range_stop) in enumerate(self.row_ranges.tolist()):
            for start in range(range_start, range_stop, max_length):
                length = min(max_length, range_stop - start)
                chunks.append((start, offset, length, range_index))
                offset += length
        return np.array(chunks, dtype=np.int64).reshape(-1, 4)

    def select_members(self, members: IntArray) -> "PredictionView":
        """Select `members`, given as indices into `values`."""
        return replace(self, member_indices=np.asarray(members, dtype=np.int64))

    def transform_cached(self, key: Hashable, transform: Callable[[int, FloatArray], FloatArray]) -> "PredictionView":
        """Return the same selection of transformed values. The first call transforms all members.

        Parameters
        ----------
        key : hashable
            Identifies `transform` in the cache.
        transform : callable
            Maps (member index, array of shape (output_count, total_row_count)) to an array of shape
            (new_output_count, total_row_count).

        Returns
        -------
        PredictionView
        """

        def transform_members() -> tuple[FloatArray, dict[Hashable, Any]]:
            first_member = transform(0, self.values[0])
            check_memory(len(self.values) * first_member.size * self.values.itemsize, "The transformed predictions")
            transformed = np.empty((len(self.values), *first_member.shape), self.values.dtype)
            transformed[0] = first_member

            def transform_member(member: int) -> None:
                transformed[member] = transform(member, self.values[member])

            threads.map_parallel(transform_member, range(1, len(self.values)), transformed.size)
            return transformed, {}

        transformed, nested_cache = threads.compute_once(self.cache, key, transform_members)
        return replace(self, values=transformed, cache=nested_cache)

    def select_output(self, index: int) -> "PredictionView":
        """Return the same selection with only the output column `index`."""
        return self.transform_cached(("output", index), lambda _, values: values[index : index + 1])

    @property
    def value_ranges(self) -> FloatArray:
        """(minimum, maximum) over all rows, selected or not, with shape (total_member_count, output_count, 2)."""

        def compute_ranges() -> FloatArray:
            ranges = threads.map_parallel(
                lambda member: (member.min(axis=1), member.max(axis=1)), self.values, self.values.size
            )
            return np.ascontiguousarray(np.swapaxes(ranges, 1, 2), dtype=np.float64)

        return threads.compute_once(self.cache, "value_ranges", compute_ranges)

    def take_selected_rows(self, array: AnyArray) -> AnyArray:
        """Return the selected rows of `array`, of shape (total_row_count, ...)."""
        return np.concatenate([array[start:stop] for start, stop in self.row_ranges])

    def get_member(self, position: int) -> FloatArray:
        """Copy the member at `position` in the selection, as float64 of shape (row_count, output_count)."""
        values = self.values[self.member_indices[position]]
        return np.concatenate([values[:, start:stop] for start, stop in self.row_ranges], axis=1, dtype=np.float64).T

    def compute_weighted_sum(self, weights: FloatArray) -> FloatArray:
        """Compute the weighted sum of the members.

        Parameters
        ----------
        weights : ndarray of shape (member_count,)

        Returns
        -------
        ndarray of shape (row_count, output_count)
        """
        nonzero_positions = np.flatnonzero(weights)
        members = self.member_indices[nonzero_positions]
        nonzero_weights = np.asarray(weights, dtype=np.float64)[nonzero_positions]
        weighted_sum = np.zeros((self.output_count, self.row_count))

        def accumulate_chunks(chunk_indices: IntArray) -> None:
            _accumulate_weighted_sum(self.values, self.chunks[chunk_indices], members, nonzero_weights, weighted_sum)

        threads.map_partitions(accumulate_chunks, len(self.chunks), weighted_sum.size * len(members))
        return weighted_sum.T

    def apply_step(self, position: int, step: float, blend: FloatArray, out: FloatArray) -> None:
        """Write `(1 - step) * blend + step * member` to `out`.

        The member is the one at `position` in the selection. Both arrays have shape (row_count, output_count).
        """
        # Given only `step`, the compiler would form `blend + step * (member - blend)`, which loses small values.
        _interpolate(self.values[self.member_indices[position]], self.chunks, 1.0 - step, step, blend.T, out.T)

    def compute_dot_products(self, gradient: FloatArray) -> FloatArray:
        """Compute each member's dot product with `gradient`, separately for each row range.

        Parameters
        ----------
        gradient : ndarray of shape (row_count, output_count)

        Returns
        -------
        ndarray of shape (range_count, member_count)
        """
        gradient_columns = np.ascontiguousarray(gradient.T)

        def multiply_members(groups: IntArray) -> FloatArray:
            # Whole groups of four, so that the rounding does not depend on the number of cores.
            members = self.member_indices[4 * groups[0] : 4 * groups[-1] + 4]
            range_count = len(self.row_ranges)
            return np.asarray(
                _accumulate_dot_products(self.values, self.chunks, members, gradient_columns, range_count)
            )

        group_count = math.ceil(len(self) / 4)
        return np.concatenate(threads.map_partitions(multiply_members, group_count, self.element_count), axis=1)

    def scan_steps(
        self, scan_kernel: Callable[..., FloatArray], steps: FloatArray, base: FloatArray, *arguments: object
    ) -> FloatArray:
        """Run a metric's kernel on the candidate `(1 - step) * base + step * member` of every member.

        Parameters
        ----------
        scan_kernel : callable
            Receives (values, chunks, members, 1 - steps, steps, base, *arguments) for some of the members,
            with `base` transposed. Both it and the steps are float64, so that a kernel scores the exact candidate.
        steps : ndarray of shape (member_count,)
        base : ndarray of shape (row_count, output_count)
        *arguments
            Passed on unchanged.

        Returns
        -------
        ndarray of shape (member_count, ...)
        """
        base_weights, steps = 1.0 - steps, steps.astype(np.float64)
        base_columns = np.ascontiguousarray(base.T, dtype=np.float64)

        def scan_members(positions: IntArray) -> FloatArray:
            candidates = self.member_indices[positions], base_weights[positions], steps[positions]
            return scan_kernel(self.values, self.chunks, *candidates, base_columns, *arguments)

        return np.concatenate(threads.map_partitions(scan_members, len(self), self.element_count))

    def _copy_block(self, start: int, length: int) -> FloatArray:
        return self.values[self.member_indices, :, start : start + length]

    def _split_into_blocks(self) -> IntArray:
        block_row_count = max(BLOCK_ELEMENT_COUNT // (len(self) * self.output_count), 1024 // self.output_count, 16)
        return self.split_rows(block_row_count)

    def reduce_members(self, combine: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Reduce over the members, one block of rows at a time.

        Parameters
        ----------
        combine : callable
            Maps shape (member_count, output_count, block_row_count) to shape (column_count, block_row_count).

        Returns
        -------
        ndarray of shape (row_count, column_count)
        """

        def combine_block(block: IntArray) -> FloatArray:
            start, _, length, _ = block
            return combine(self._copy_block(start, length))

        results = threads.map_parallel(combine_block, self._split_into_blocks(), self.element_count)
        return np.concatenate(results, axis=1, dtype=np.float64).T

    def compute_gram_matrices(self, expand: Callable[[FloatArray, slice], FloatArray]) -> FloatArray:
        """Compute, for each row range, the Gram matrix of columns that are built from the predictions.

        Parameters
        ----------
        expand : callable
            Maps a block of shape (member_count, output_count, block_row_count), and its slice of the selected rows,
            to an array of shape (..., column_count, sample_count).

        Returns
        -------
        ndarray of shape (range_count, ..., column_count, column_count)
        """
        blocks = self._split_into_blocks()
        dtype = np.float64 if self.values.size <= MAX_FLOAT64_ELEMENT_COUNT else self.values.dtype

        def compute_batch_gram(batch: IntArray) -> FloatArray:
            gram: Any = 0.0
            for start, offset, length, _ in batch:
                block = self._copy_block(start, length).astype(dtype, copy=False)
                design = expand(block, slice(offset, offset + length))
                gram += (design @ design.swapaxes(-1, -2)).astype(np.float64, copy=False)
            return np.asarray(gram)

        # Batches depend on the data alone, so that the sums do not depend on the number of cores.
        batches, batch_range_indices = [], []
        for range_index in range(len(self.row_ranges)):
            range_blocks = blocks[blocks[:, 3] == range_index]
            batch_count = min(MAX_BATCHES_PER_RANGE, len(range_blocks))
            batches += np.array_split(range_blocks, batch_count)
            batch_range_indices += [range_index] * batch_count
        batch_grams = threads.map_parallel(compute_batch_gram, batches, self.element_count)
        range_grams = np.zeros((len(self.row_ranges), *batch_grams[0].shape))
        for range_index, batch_gram in zip(batch_range_indices, batch_grams, strict=True):
            range_grams[range_index] += batch_gram
        return range_grams


@jit_inline
def _get_four_members(values: FloatArray, members: IntArray, output: int, rows: slice) -> tuple[FloatArray, ...]:
    first_pair = values[members[0], output, rows], values[members[1], output, rows]
    return first_pair[0], first_pair[1], values[members[2], output, rows], values[members[3], output, rows]


@jit_kernel
def _accumulate_weighted_sum(
    values: FloatArray, chunks: IntArray, members: IntArray, weights: FloatArray, out: FloatArray
) -> None:
    for start, offset, length, _ in chunks:
        for output in range(values.shape[1]):
            out_chunk = out[output, offset : offset + length]
            rows = slice(start, start + length)
            # Four members at a time quarter the loads and stores of `out`, and keep more memory requests in flight.
            grouped_count = len(members) - len(members) % 4
            for position in range(0, grouped_count, 4):
                member0, member1, member2, member3 = _get_four_members(values, members[position:], output, rows)
                weight0, weight1, weight2, weight3 = weights[position : position + 4]
                for i in range(length):
                    first_pair = weight0 * member0[i] + weight1 * member1[i]
                    out_chunk[i] += first_pair + weight2 * member2[i] + weight3 * member3[i]
            for position in range(grouped_count, len(members)):
                member_chunk, weight = values[members[position], output, rows], weights[position]
                for i in range(length):
                    out_chunk[i] += weight * member_chunk[i]


@jit_kernel
def _interpolate(
    member: FloatArray, chunks: IntArray, blend_weight: float, step: float, blend: FloatArray, out: FloatArray
) -> None:
    for start, offset, length, _ in chunks:
        for output in range(len(member)):
            member_chunk, blend_chunk = member[output, start : start + length], blend[output, offset : offset + length]
            out_chunk = out[output, offset : offset + length]
            for i in range(length):
                out_chunk[i] = blend_weight * blend_chunk[i] + step * member_chunk[i]


@jit_kernel
def _accumulate_dot_products(
    values: FloatArray, chunks: IntArray, members: IntArray, gradient: FloatArray, range_count: int
) -> FloatArray:
    dot_products = np.zeros((range_count, len(members)))
    for start, offset, length, range_index in chunks:
        for output in range(values.shape[1]):
            gradient_chunk = gradient[output, offset : offset + length]
            rows = slice(start, start + length)
            grouped_count = len(members) - len(members) % 4
            for position in range(0, grouped_count, 4):
                member0, member1, member2, member3 = _get_four_members(values, members[position:], output, rows)
                sum0 = sum1 = sum2 = sum3 = 0.0
                for i in range(length):
                    sum0 += gradient_chunk[i] * member0[i]
                    sum1 += gradient_chunk[i] * member1[i]
                    sum2 += gradient_chunk[i] * member2[i]
                    sum3 += gradient_chunk[i] * member3[i]
                for index, chunk_sum in enumerate((sum0, sum1, sum2, sum3)):
                    dot_products[range_index, position + index] += chunk_sum
            for position in range(grouped_count, len(members)):
                member_chunk, chunk_sum = values[members[position], output, rows], 0.0
                for i in range(length):
                    chunk_sum += gradient_chunk[i] * member_chunk[i]
                dot_products[range_index, position] += chunk_sum
    return dot_products
