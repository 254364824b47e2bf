"""The features from which trees correct a linear blend: the blend, and how the members deviate from it."""

import numpy as np

from blendr.arrays import threads
from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import PredictionView
from blendr.typing import FloatArray, IntArray

BLEND, DEVIATION, MEAN, MINIMUM, MAXIMUM, OUTPUT_INDEX, FIRST_MEMBER = range(7)  # the indices of the features
CHUNK_ROW_COUNT = 2048
MAX_FLOAT32 = float(np.finfo(np.float32).max)


def compute_disagreement(
    view: PredictionView, storage_indices: IntArray, blend: FloatArray, top_members: IntArray, scale: float
) -> FloatArray:
    """Compute the blend, statistics of the members minus the blend, the output's index, and each top member minus it.

    Parameters
    ----------
    view : PredictionView
        The members' predictions, in the blend's space.
    storage_indices : ndarray of shape (row_count,)
        The rows, as ascending indices into `view.values`.
    blend : ndarray of shape (row_count, output_count)
    top_members : ndarray of shape (top_member_count,)
        Selected members, as indices into `view.values`.
    scale : float
        The unit of the features.

    Returns
    -------
    ndarray of shape (FIRST_MEMBER + top_member_count, output_count, row_count)
        Float32.
    """
    blend_by_output = np.ascontiguousarray(blend.T)
    features = np.empty((FIRST_MEMBER + len(top_members), *blend_by_output.shape), np.float32)
    features[BLEND] = blend_by_output / scale
    features[OUTPUT_INDEX] = np.arange(view.output_count)[:, None]
    member_features = np.full(len(view.values), -1)
    member_features[top_members] = np.arange(FIRST_MEMBER, len(features))
    chunk_starts = np.arange(0, len(blend), CHUNK_ROW_COUNT)
    arguments = view.values, view.member_indices, member_features, storage_indices, blend_by_output, 1 / scale

    def fill_chunks(chunk_indices: IntArray) -> None:
        _fill_differences(*arguments, chunk_starts[chunk_indices], features)

    threads.map_partitions(fill_chunks, len(chunk_starts), blend.size * len(view))
    return features


@jit_kernel
def _fill_differences(
    values: FloatArray, members: IntArray, member_features: IntArray, storage_indices: IntArray, blend: FloatArray,
    inverse_scale: float, chunk_starts: IntArray, features: FloatArray,
) -> None:  # fmt: skip
    """Fill the features that depend on the members. `member_features` is each one's own feature index, or -1."""
    typed_inverse_scale = values.dtype.type(inverse_scale)
    buffer, chunk_blend = np.empty(CHUNK_ROW_COUNT, values.dtype), np.empty(CHUNK_ROW_COUNT, values.dtype)
    for start in chunk_starts:
        rows = slice(start, start + CHUNK_ROW_COUNT)
        indices = storage_indices[rows]
        row_count = len(indices)
        first_index = storage_indices[start]
        is_contiguous = storage_indices[start + row_count - 1] - first_index == row_count - 1
        for output in range(len(blend)):
            sums, squares = features[MEAN, output, rows], features[DEVIATION, output, rows]
            minima, maxima = features[MINIMUM, output, rows], features[MAXIMUM, output, rows]
            for row in range(row_count):
                chunk_blend[row] = blend[output, start + row]
                sums[row], squares[row], minima[row], maxima[row] = 0.0, 0.0, MAX_FLOAT32, -MAX_FLOAT32
            for member in members:
                member_values = values[member, output]
                if is_contiguous:
                    chunk = member_values[first_index : first_index + row_count]
                else:
                    chunk = buffer
                    for row in range(row_count):
                        chunk[row] = member_values[np.uint64(indices[row])]  # unsigned, to skip the wraparound check
                for row in range(row_count):
                    difference = np.float32((chunk[row] - chunk_blend[row]) * typed_inverse_scale)
                    sums[row] += difference
                    squares[row] += difference * difference
                    minima[row], maxima[row] = min(minima[row], difference), max(maxima[row], difference)
                if member_features[member] >= 0:
                    differences = features[member_features[member], output, rows]
                    for row in range(row_count):
                        differences[row] = (chunk[row] - chunk_blend[row]) * typed_inverse_scale
            for row in range(row_count):  # the sums become the mean and the standard deviation
                sums[row] /= len(members)
                squares[row] = np.sqrt(max(squares[row] / len(members) - sums[row] * sums[row], 0.0))
