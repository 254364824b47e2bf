"""Harrell's concordance index, for right-censored survival times."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from blendr.arrays.jit import jit_kernel
from blendr.arrays.prediction_view import PredictionView
from blendr.data.survival import EVENT_COLUMN, TIME_COLUMN
from blendr.data.target import Target, Task
from blendr.errors import InputError
from blendr.metrics.base import ScanResult, UnitOptimumMetric
from blendr.metrics.histograms import find_bin, fit_candidate_binning, scan_histograms
from blendr.typing import BoolArray, FloatArray, IntArray


class ConcordanceIndex(UnitOptimumMetric):
    """The fraction of comparable pairs in which the row with the earlier event has the higher predicted risk.

    A pair is comparable if one row's event precedes the other row's time, or coincides with its censoring.
    Equal risks count as one half, and a pair's weight is the product of its rows' weights.
    """

    name = "concordance"
    is_rank_based = True
    label_column_count = 2

    @override
    def derive_target(self, labels: Target) -> Target:
        """Replace a time column and an event column, in either order, with one risk score."""
        is_indicator = [bool(np.isin(column, (0, 1)).all()) for column in labels.y.T]
        if len(is_indicator) != 2 or not any(is_indicator):
            raise InputError(
                f"{self.name} needs two target columns: a time, and an event that is 1, or 0 if the row is censored; "
                f"got {len(is_indicator)}, of which {sum(is_indicator)} hold only 0 and 1. Name both as targets."
            )
        times, events = labels.y.T if is_indicator[1] else labels.y.T[::-1]
        target = labels.with_values(np.zeros((len(labels), 1)), Task("regression", output_names=("risk",)))
        return target.with_columns({TIME_COLUMN: times.copy(), EVENT_COLUMN: events == 1}).recompute_derived_values()

    @override
    def validate_target(self, target: Target) -> None:
        """Raise InputError if `target` has no comparable pair."""
        if np.isnan(self.measure(target, target.y)):
            raise InputError(f"{self.name} needs an event that precedes another row's time. Check the event column.")

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        """Return the concordance index; NaN if no pair is comparable."""
        rows = _sort_by_time(target)
        distinct_risks, risk_codes = np.unique(decisions[:, 0], return_inverse=True)
        concordant, _, comparable = _count_pairs(
            risk_codes.take(rows.order), len(distinct_risks), rows.times, rows.event_mask, rows.weights
        )
        return concordant / comparable if comparable > 0 else float("nan")

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        """Score every candidate on binned risks, which need no sort."""
        rows = _sort_by_time(target)
        errors, error_bounds = scan_histograms(
            _scan_concordance, view, base, steps, rows.order, rows.times, rows.event_mask, rows.weights
        )
        return None if error_bounds.min() < 0 else (errors, error_bounds)


@dataclass(frozen=True, eq=False)
class _SortedRows:
    """The rows in descending order of time. At each time, the censored rows precede the events."""

    order: IntArray
    times: FloatArray
    event_mask: BoolArray
    weights: FloatArray


def _sort_by_time(target: Target) -> _SortedRows:
    if _SortedRows not in target.cache:
        times, event_mask = target.columns[TIME_COLUMN], target.columns[EVENT_COLUMN]
        order = np.lexsort((event_mask, -times))
        target.cache[_SortedRows] = _SortedRows(order, times[order], event_mask[order], target.weights[order])
    rows: _SortedRows = target.cache[_SortedRows]
    return rows


@jit_kernel
def _scan_concordance(
    values: FloatArray, chunks: IntArray, members: IntArray, base_weights: FloatArray, steps: FloatArray,
    base: FloatArray, base_ranges: FloatArray, member_ranges: FloatArray, max_bin_count: int, order: IntArray,
    times: FloatArray, event_mask: BoolArray, weights: FloatArray,
) -> FloatArray:  # fmt: skip
    """Return (index, error bound), with shape (candidate_count, 2). The bound is -1 if no pair is comparable."""
    results, codes = np.full((len(members), 2), -1.0), np.empty(len(order), np.uint32)
    for candidate in range(len(members)):
        base_weight, step = base_weights[candidate], steps[candidate]
        member, member_range = values[members[candidate], 0], member_ranges[members[candidate], 0]
        binning, bin_count = fit_candidate_binning(
            member, base[0], chunks, base_weight, step, member_range, base_ranges[0], max_bin_count
        )
        for start, offset, length, _ in chunks:
            member_chunk, base_chunk = member[start : start + length], base[0, offset : offset + length]
            code_chunk = codes[offset : offset + length]
            for i in range(length):
                code_chunk[i] = find_bin(base_weight * base_chunk[i] + step * member_chunk[i], binning)
        concordant, tied, comparable = _count_pairs(codes[order], bin_count, times, event_mask, weights)
        if comparable > 0:
            results[candidate, 0], results[candidate, 1] = concordant / comparable, tied / 2 / comparable
    return results


@jit_kernel
def _count_pairs(
    codes: IntArray, code_count: int, times: FloatArray, event_mask: BoolArray, weights: FloatArray
) -> tuple[float, float, float]:
    """Return the weights of the concordant, tied and comparable pairs, with a Fenwick tree over the risk codes.

    The concordant weight includes half of the tied weight.
    """
    tree, code_weights = np.zeros(code_count + 1), np.zeros(code_count)
    concordant = tied = comparable = inserted_weight = 0.0
    inserted_count = 0
    for row in range(len(codes)):
        if not event_mask[row]:
            continue
        # Insert the rows that outlive this event: all preceding ones, except events at the same time.
        while times[inserted_count] > times[row] or not event_mask[inserted_count]:
            weight, node = weights[inserted_count], np.int64(codes[inserted_count]) + 1
            code_weights[node - 1] += weight
            inserted_weight += weight
            inserted_count += 1
            while node <= code_count:
                tree[node] += weight
                node += node & -node
        node = np.int64(codes[row])
        tied += weights[row] * code_weights[node]
        lower_weight = code_weights[node] / 2
        while node > 0:
            lower_weight += tree[node]
            node &= node - 1
        concordant += weights[row] * lower_weight
        comparable += weights[row] * inserted_weight
    return concordant, tied, comparable
