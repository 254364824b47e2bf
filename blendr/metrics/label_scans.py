"""Kernels that count each greedy candidate's predicted labels under the default decision rule."""

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import CHUNK_ROW_COUNT
from blendr.typing import FloatArray, IntArray

MAX_SPARSE_FRACTION = 0.3  # of a chunk's rows; for more, a vectorized loop over all rows is faster


@jit_kernel
def scan_binary_counts(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, y_true: FloatArray, weights: FloatArray,
) -> FloatArray:  # fmt: skip
    """Return (true positive weight, predicted positive weight), with shape (candidate_count, target_count, 2)."""
    counts = np.zeros((len(members), values.shape[1], 2))
    for start, offset, length, _ in chunks:
        row_weights = weights[offset : offset + length]
        for output in range(values.shape[1]):
            base_chunk, y_chunk = base[output, offset : offset + length], y_true[output, offset : offset + length]
            for candidate in range(len(members)):
                member_chunk = values[members[candidate], output, start : start + length]
                base_weight, step = base_weights[candidate], steps[candidate]
                true_positives = predicted = 0.0
                for i in range(length):
                    positive_weight = row_weights[i] * (base_weight * base_chunk[i] + step * member_chunk[i] > 0.5)
                    predicted += positive_weight
                    true_positives += positive_weight * y_chunk[i]
                counts[candidate, output, 0] += true_positives
                counts[candidate, output, 1] += predicted
    return counts


@jit_kernel
def scan_class_counts(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, codes: IntArray, weights: FloatArray, max_deficit: float,
) -> FloatArray:  # fmt: skip
    """Return (true positive weight, predicted weight), with shape (candidate_count, class_count, 2).

    A candidate is read only for the classes within `max_deficit` of a row's most probable class in `base`.
    """
    class_count = values.shape[1]
    counts = np.zeros((len(members), class_count, 2))  # (wrong, correct) until the end
    shared_counts = np.zeros((class_count, 2))  # of the rows whose label is the same for all candidates
    class_rows, class_row_counts = np.empty((class_count, CHUNK_ROW_COUNT), np.uint16), np.empty(class_count, np.int64)
    maxima, predicted_codes = np.empty(CHUNK_ROW_COUNT), np.zeros(CHUNK_ROW_COUNT, np.int32)
    for start, offset, length, _ in chunks:
        row_weights, true_codes = weights[offset : offset + length], codes[offset : offset + length]
        base_block = base[:, offset : offset + length]
        ambiguous_rows = _find_ambiguous_rows(base_block, max_deficit, class_rows, class_row_counts, predicted_codes)
        for row in range(length):
            if predicted_codes[row] >= 0:
                code = predicted_codes[row]
                shared_counts[code, int(code == true_codes[row])] += row_weights[row]
        for candidate in range(len(members)):
            base_weight, step = base_weights[candidate], steps[candidate]
            maxima[:length] = -1e300
            for output in range(class_count):
                member_chunk = values[members[candidate], output, start : start + length]
                base_chunk, code = base[output, offset : offset + length], np.int32(output)
                # Arithmetic replaces an unpredictable branch. A tie goes to the lower code.
                if class_row_counts[output] > MAX_SPARSE_FRACTION * length:
                    for i in range(length):
                        score = base_weight * base_chunk[i] + step * member_chunk[i]
                        predicted_codes[i] += np.int32(score > maxima[i]) * (code - predicted_codes[i])
                        maxima[i] = max(score, maxima[i])
                else:
                    for position in range(class_row_counts[output]):
                        index = class_rows[output, position]
                        score = base_weight * base_chunk[index] + step * member_chunk[index]
                        predicted_codes[index] += np.int32(score > maxima[index]) * (code - predicted_codes[index])
                        maxima[index] = max(score, maxima[index])
            candidate_counts = counts[candidate].reshape(-1)
            for index in ambiguous_rows:
                slot = 2 * predicted_codes[index] + (predicted_codes[index] == true_codes[index])
                candidate_counts[np.uint32(slot)] += row_weights[index]
    for candidate in range(len(members)):
        for output in range(class_count):
            wrong = counts[candidate, output, 0] + shared_counts[output, 0]
            correct = counts[candidate, output, 1] + shared_counts[output, 1]
            counts[candidate, output, 0], counts[candidate, output, 1] = correct, correct + wrong
    return counts


@jit_kernel
def _find_ambiguous_rows(
    base: FloatArray, max_deficit: float, class_rows: IntArray, class_row_counts: IntArray, fixed_codes: IntArray
) -> IntArray:
    """Return the rows of `base`, of shape (class_count, row_count), with several classes near the most probable.

    Writes the rows in which each class is one of those to `class_rows` and `class_row_counts`. Writes the most probable
    class of each other row to `fixed_codes`, and -1 for the returned rows.
    """
    class_count, row_count = base.shape
    ambiguous_rows, ambiguous_count = np.empty(row_count, np.uint16), 0
    class_row_counts[:] = 0
    for row in range(row_count):
        maximum = base[0, row]
        for output in range(class_count):
            maximum = max(maximum, base[output, row])
        near_count = code_sum = 0
        for output in range(class_count):
            is_near = base[output, row] >= maximum - max_deficit
            near_count += is_near
            code_sum += is_near * output
        fixed_codes[row] = code_sum if near_count == 1 else -1
        if near_count > 1:
            ambiguous_rows[ambiguous_count] = row
            ambiguous_count += 1
            for output in range(class_count):
                class_rows[output, class_row_counts[output]] = row
                class_row_counts[output] += base[output, row] >= maximum - max_deficit
    return ambiguous_rows[:ambiguous_count]
