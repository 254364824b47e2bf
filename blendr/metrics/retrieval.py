"""Metrics of the `k` highest-scored rows of a query. `GroupedMetric` averages them over the queries.

Tied rows score their mean over all orders, so that the order of the rows in the table cannot leak into a score.
"""

import numpy as np
import pandas as pd
from typing_extensions import override

from blendr.arrays.jit import jit_kernel
from blendr.data.target import Target, TaskKind
from blendr.errors import InputError
from blendr.metrics.base import ResponseType, UnitOptimumMetric, divide_or_zero
from blendr.typing import AnyArray, FloatArray, IntArray

MAX_PAIRWISE_ROW_COUNT = 160  # up to this many rows, comparing all pairs is faster than sorting
VECTOR_LENGTH = 16  # loops over a multiple of this many rows have no scalar remainder
MAX_EXPONENTIAL_RELEVANCE = 100


class QueryMetric(UnitOptimumMetric):
    """A metric of the top `k` rows of one query. A query with no relevant row scores 0."""

    is_rank_based = True
    is_class_symmetric = False
    is_average_precision = False  # sum precisions instead of discounted gains
    k: int

    def compute_gains(self, relevances: FloatArray) -> FloatArray:
        """Return the gain of each row."""
        return relevances

    def compute_sums(self, scores: FloatArray, gains: FloatArray, offsets: IntArray) -> FloatArray:
        """Compute each query's unnormalized score. With `scores` equal to `gains`, that is the best possible one.

        Parameters
        ----------
        scores, gains : ndarray of shape (row_count,)
            Sorted by query.
        offsets : ndarray of shape (query_count + 1,)
            The first row of each query, then `row_count`.

        Returns
        -------
        ndarray of shape (query_count,)
        """
        sums: FloatArray = _sum_top_rows(scores, gains, offsets, self.k, self.is_average_precision)
        return sums

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        """Score all rows as one query."""
        gains, offsets = self.compute_gains(target.y[:, 0]), np.array([0, len(target)])
        sums, ideal_sums = (self.compute_sums(scores, gains, offsets) for scores in (decisions[:, 0], gains))
        return float(divide_or_zero(sums, ideal_sums)[0])

    @override
    def validate_target(self, target: Target) -> None:
        """Raise InputError unless there is one column of non-negative relevances."""
        if target.task.output_count > 1:
            raise InputError(f"{self.name} needs one target, the relevance; got {target.task.output_count} columns.")
        if target.y.min() < 0:
            raise InputError(f"{self.name} needs relevances of 0 or more; got {target.y.min():g}. Shift the target.")


class NDCG(QueryMetric):
    """Normalized discounted cumulative gain, as in `sklearn.metrics.ndcg_score`.

    Parameters
    ----------
    k : int
        The number of rows that count.
    is_exponential : bool
        Use the gain 2**relevance - 1, as LightGBM and XGBoost do, instead of the relevance.
    """

    kinds: tuple[TaskKind, ...] = ("regression", "binary")

    def __init__(self, k: int, is_exponential: bool = False) -> None:
        self.k = k
        self.is_exponential = is_exponential
        self.name = f"ndcg_exp@{k}" if is_exponential else f"ndcg@{k}"

    @override
    def compute_gains(self, relevances: FloatArray) -> FloatArray:
        """Return the gain of each row."""
        return np.exp2(relevances) - 1 if self.is_exponential else relevances

    @override
    def resolve_response_type(self, columns: list[AnyArray], has_class_columns: bool) -> ResponseType:
        """Treat two labels as classes, unless they are grades other than 0 and 1."""
        labels = pd.unique(columns[0])
        grades = np.asarray(pd.to_numeric(labels, errors="coerce"), dtype=np.float64)
        return "probabilities" if len(labels) == 2 and not (grades > 1).any() else "values"

    @override
    def validate_target(self, target: Target) -> None:
        """Also raise InputError for relevances whose exponential gain could overflow."""
        super().validate_target(target)
        if self.is_exponential and target.y.max() > MAX_EXPONENTIAL_RELEVANCE:
            raise InputError(
                f"{self.name} needs relevances of at most {MAX_EXPONENTIAL_RELEVANCE}; got {target.y.max():g}. "
                f"Use ndcg@{self.k}."
            )


class QueryMapAtK(QueryMetric):
    """Average precision of the top `k` rows: the precisions at relevant rows, over min(k, relevant row count)."""

    response_type = "probabilities"
    kinds = ("binary",)
    is_average_precision = True

    def __init__(self, k: int) -> None:
        self.k = k
        self.name = f"map@{k}"


@jit_kernel
def _select_top_rows(scores: FloatArray, top_indices: IntArray, kept_scores: FloatArray, kept_rows: IntArray) -> None:
    """Fill `top_indices` with the rows of the highest `scores`, in descending order. The other arrays are buffers.

    Unlike insertion or a heap, this rarely branches on the scores, which a CPU could not predict.
    """
    count = len(top_indices)
    # The minimum of the maxima of `count` disjoint strided runs is a lower bound on the top scores.
    run_length = len(scores) // count
    cutoff = 0.0
    for run in range(count):
        maximum = scores[run]
        for step in range(run_length):
            maximum = max(maximum, scores[np.uint64(run + step * count)])
        cutoff = maximum if run == 0 else min(cutoff, maximum)
    kept_count = 0
    for row in range(len(scores)):
        slot = np.uint64(kept_count)  # an unsigned index needs no check for wraparound
        kept_scores[slot], kept_rows[slot] = scores[row], row
        kept_count += scores[row] >= cutoff
    if kept_count > MAX_PAIRWISE_ROW_COUNT:
        top_indices[:] = kept_rows[np.argsort(-kept_scores[:kept_count])[:count]]
        return
    ranked_rows = kept_rows[kept_count : 2 * kept_count]
    ranked_rows[:] = -1
    padded_count = -(-kept_count // VECTOR_LENGTH) * VECTOR_LENGTH
    kept_scores[kept_count:padded_count] = cutoff  # never ranked above a kept row
    for i in range(kept_count):
        score, higher_count = kept_scores[i], 0.0
        for j in range(padded_count):
            higher_count += 1.0 if kept_scores[j] > score else 0.0
        rank = int(higher_count)
        while ranked_rows[rank] >= 0:  # taken by a tied row
            rank += 1
        ranked_rows[rank] = kept_rows[i]
    for rank in range(count):
        top_indices[rank] = ranked_rows[rank]


@jit_kernel
def _sum_top_rows(
    scores: FloatArray, gains: FloatArray, offsets: IntArray, k: int, is_average_precision: bool
) -> FloatArray:
    sums = np.zeros(len(offsets) - 1)
    index_buffer = np.empty(min(k, len(scores)), np.int64)
    max_size = np.diff(offsets).max()
    score_buffer, row_buffer = np.empty(max_size + VECTOR_LENGTH), np.empty(2 * max_size, np.int64)
    discounts = 1 / np.log2(np.arange(len(index_buffer)) + 2.0)
    for query in range(len(sums)):
        query_scores = scores[offsets[query] : offsets[query + 1]]
        query_gains = gains[offsets[query] : offsets[query + 1]]
        top_indices = index_buffer[: min(k, len(query_scores))]
        _select_top_rows(query_scores, top_indices, score_buffer, row_buffer)
        start, earlier_gain = 0, 0.0
        while start < len(top_indices):  # one run of tied scores at a time
            score, stop, tied_gain = query_scores[top_indices[start]], start + 1, query_gains[top_indices[start]]
            while stop < len(top_indices) and query_scores[top_indices[stop]] == score:
                tied_gain += query_gains[top_indices[stop]]
                stop += 1
            tied_count = stop - start
            if stop == len(top_indices):  # the last run may continue below the top rows
                tied_count, tied_gain = 0, 0.0
                for row in range(len(query_scores)):
                    tied_count += query_scores[row] == score
                    tied_gain += query_gains[row] if query_scores[row] == score else 0.0
            mean_gain = tied_gain / tied_count
            for position in range(start, stop):
                if is_average_precision:  # the expected precision, given that this position holds a relevant row
                    earlier_tied_hits = (position - start) * (tied_gain - 1) / max(tied_count - 1, 1)
                    sums[query] += mean_gain * (earlier_gain + earlier_tied_hits + 1) / (position + 1)
                else:
                    sums[query] += mean_gain * discounts[position]
            start, earlier_gain = stop, earlier_gain + tied_gain
    return sums
