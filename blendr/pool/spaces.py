"""The spaces in which members can be averaged. A space is fitted to the predictions alone, never to the labels."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import scipy

from blendr.arrays import threads
from blendr.arrays.jit import compute_fast_log, compute_fast_log32, jit_kernel
from blendr.arrays.prediction_view import PredictionView
from blendr.arrays.streamed_view import StreamedView
from blendr.data.target import Task
from blendr.errors import InputError, format_suggestion
from blendr.metrics.base import Metric
from blendr.metrics.squared import to_log
from blendr.typing import FloatArray

T = TypeVar("T")
MAX_COPY_BYTES = 640_000_000  # larger predictions are transformed again in each pass, to save memory
MIN_PROBABILITY = 1e-12
PROBABILITY_RANGE_TOLERANCE = 1e-3
KNOT_COUNT = 4096  # of a piecewise linear distribution function
SEARCH_CHUNK_SIZE = 256


class Space:
    """The identity transform, and the base class of the other spaces.

    Parameters
    ----------
    view : PredictionView
        The OOF predictions of all members, to which the space is fitted.
    task : Task
        The task.
    metric : Metric
        The metric that scores the blend.
    """

    name = "raw"

    def __init__(self, view: PredictionView, task: Task, metric: Metric) -> None:
        self.task = task
        self.metric = metric

    def transform(self, member_index: int, values: FloatArray) -> FloatArray:
        """Transform one member's predictions, of shape (output_count, row_count), into this space."""
        return values

    def inverse_transform(self, blend: FloatArray) -> FloatArray:
        """Transform a blend, of shape (row_count, output_count), from this space into predictions."""
        return blend

    def transform_view(self, view: PredictionView) -> PredictionView:
        """Return `view` with every member transformed into this space."""
        return view if self.name == "raw" else view.transform_cached(self, self.transform)

    def stream_view(self, view: PredictionView) -> PredictionView | StreamedView:
        """Like `transform_view`, but without a copy if `view` stores more than MAX_COPY_BYTES."""
        is_streamed = self.name != "raw" and view.values.nbytes > MAX_COPY_BYTES
        return StreamedView(view, self.transform) if is_streamed else self.transform_view(view)

    def map_batches(self, view: PredictionView, function: Callable[[PredictionView, slice], T]) -> list[T]:
        """Apply `function` to each transformed batch of rows and its slice. Unless streamed, there is one batch."""
        transformed = self.stream_view(view)
        if isinstance(transformed, StreamedView):
            return transformed.map_batches(function)
        return [function(transformed, slice(0, view.row_count))]


class _ProbabilityFloors(NamedTuple):
    """The lowest values that a member's p and 1 - p are clipped to."""

    probability: float
    complement: float


class _Standardization(NamedTuple):
    """The location and scale of a member that gives margins or ranks, which only a ranking metric accepts."""

    mean: float
    scale: float


class LogitSpace(Space):
    """Logits for two classes; for more, log probabilities, whose inverse is the softmax."""

    name = "logit"

    def __init__(self, view: PredictionView, task: Task, metric: Metric) -> None:
        if not task.is_classification:
            raise InputError(f"The logit space is for probabilities, but {metric.name} scores values. Use raw or log.")
        super().__init__(view, task, metric)
        self._member_parameters = threads.map_parallel(
            lambda index: _fit_logit_parameters(view.values[index], view.value_ranges[index]),
            range(len(view.values)),
            view.element_count,
        )

    def transform(self, member_index: int, values: FloatArray) -> FloatArray:
        """Return the logits or log probabilities; standardize a member that does not give probabilities."""
        parameters = self._member_parameters[member_index]
        if isinstance(parameters, _Standardization):
            return (values - parameters.mean) / parameters.scale
        is_odds = self.task.kind == "binary" and self.name == "logit"
        transformed = np.empty(values.shape, values.dtype)
        _fill_logarithms(np.ascontiguousarray(values), *parameters, is_odds, transformed)
        return transformed

    def inverse_transform(self, blend: FloatArray) -> FloatArray:
        """Return the probabilities."""
        if self.task.kind == "multiclass":
            return np.asarray(scipy.special.softmax(blend, axis=1))
        return np.asarray(scipy.special.expit(blend))


class LogProbabilitySpace(LogitSpace):
    """Logarithms of the positive class's probability, whose average is the geometric mean."""

    name = "log"

    def inverse_transform(self, blend: FloatArray) -> FloatArray:
        """Return the exponential, capped to avoid overflow."""
        return np.exp(np.minimum(blend, 50))


class LogSpace(Space):
    """log(1 + value), for non-negative values."""

    name = "log"

    def __init__(self, view: PredictionView, task: Task, metric: Metric) -> None:
        if metric.space != "log" and view.value_ranges.min() < 0:
            raise InputError(
                f"The log space needs predictions of 0 or more; got {view.value_ranges.min():.4g}. Use raw."
            )
        super().__init__(view, task, metric)

    def transform(self, member_index: int, values: FloatArray) -> FloatArray:
        """Return log(1 + values)."""
        return to_log(values)

    def inverse_transform(self, blend: FloatArray) -> FloatArray:
        """Return exp(blend) - 1, capped to avoid overflow."""
        return np.expm1(np.minimum(blend, 700))


class RankSpace(Space):
    """Quantiles in each member's OOF distribution, so that no test row depends on the other test rows."""

    name = "rank"

    def __init__(self, view: PredictionView, task: Task, metric: Metric) -> None:
        super().__init__(view, task, metric)
        # For each member and output, the knots of the distribution function as (values, ranks).
        self._knots = threads.map_parallel(
            lambda member_values: [_fit_distribution(values) for values in member_values],
            view.values,
            view.element_count,
        )
        self._rank_grid = np.linspace(0, 1, KNOT_COUNT)
        quantiles = [
            [np.interp(self._rank_grid, ranks, values) for values, ranks in member_knots]
            for member_knots in self._knots
        ]
        self._mean_quantiles = np.mean(quantiles, axis=0)  # (output_count, KNOT_COUNT)

    def transform(self, member_index: int, values: FloatArray) -> FloatArray:
        """Return the ranks, in [0, 1]."""
        ranks = np.empty(values.shape)
        for output_values, knots, output_ranks in zip(values, self._knots[member_index], ranks, strict=True):
            _interpolate_ranks(np.ascontiguousarray(output_values), *knots, output_ranks)
        return ranks

    def inverse_transform(self, blend: FloatArray) -> FloatArray:
        """Map ranks through the members' mean quantile function, unless the metric depends only on the order."""
        if self.metric.is_rank_based:
            return blend
        outputs = zip(blend.T, self._mean_quantiles, strict=True)
        return np.array([np.interp(ranks, self._rank_grid, quantiles) for ranks, quantiles in outputs]).T


def create_space(name: str, view: PredictionView, task: Task, metric: Metric) -> Space:
    """Fit the space `name` (raw, logit, log or rank) to the OOF predictions of all members."""
    log_space = {"binary": LogProbabilitySpace, "multiclass": LogitSpace}.get(task.kind, LogSpace)
    space_by_name: dict[str, type[Space]] = {"raw": Space, "logit": LogitSpace, "log": log_space, "rank": RankSpace}
    if name not in space_by_name:
        raise InputError(f"Unknown space {name!r}. {format_suggestion(name, space_by_name)}")
    return space_by_name[name](view, task, metric)


def _fit_logit_parameters(values: FloatArray, value_ranges: FloatArray) -> _ProbabilityFloors | _Standardization:
    minimum, maximum = float(value_ranges.min()), float(value_ranges.max())
    if minimum < -PROBABILITY_RANGE_TOLERANCE or maximum > 1 + PROBABILITY_RANGE_TOLERANCE:
        return _Standardization(float(values.mean()), float(values.std()) / 2 or 1.0)
    # A forest's exact 0 means "less than one vote", so it is clipped to half of the smallest positive value.
    if minimum <= 0:
        minimum = min(float(values.min(where=values > 0, initial=1)), 0.05)
    if maximum >= 1:
        maximum = max(float(values.max(where=values < 1, initial=0)), 0.95)
    return _ProbabilityFloors(max(minimum / 2, MIN_PROBABILITY), max((1 - maximum) / 2, MIN_PROBABILITY))


@jit_kernel
def _fill_logarithms(
    probabilities: FloatArray, min_probability: float, min_complement: float, is_odds: bool, out: FloatArray
) -> None:
    """Write the logarithms of the clipped probabilities, or of their odds, to `out`."""
    float_type = probabilities.dtype.type
    for output in range(len(out)):
        source, results = probabilities[output], out[output]
        for row in range(len(results)):
            complement = max(float_type(1) - source[row], float_type(min_complement)) if is_odds else float_type(1)
            results[row] = max(source[row], float_type(min_probability)) / complement
        if out.itemsize == 4:
            for row in range(len(results)):
                results[row] = compute_fast_log32(np.float32(results[row]))
        else:
            for row in range(len(results)):
                results[row] = compute_fast_log(np.float64(results[row]))


def _fit_distribution(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return ascending distinct knot values, and their mid-ranks in [0, 1]."""
    sorted_values = np.sort(values)
    row_count = len(sorted_values)
    if row_count <= 8 * KNOT_COUNT:
        knot_values = np.unique(sorted_values)
    else:
        knot_values = np.unique(sorted_values[np.linspace(0, row_count - 1, KNOT_COUNT).astype(int)])
    lower_ranks = np.searchsorted(sorted_values, knot_values, side="left")
    upper_ranks = np.searchsorted(sorted_values, knot_values, side="right")
    return knot_values.astype(np.float64), (lower_ranks + upper_ranks) / (2 * row_count)


@jit_kernel
def _interpolate_ranks(values: FloatArray, knot_values: FloatArray, knot_ranks: FloatArray, out: FloatArray) -> None:
    """Write `np.interp(values, knot_values, knot_ranks)` to `out`, several times faster on unsorted values."""
    indices, last_index = np.empty(SEARCH_CHUNK_SIZE, np.uint64), len(knot_values) - 1
    for start in range(0, len(values), SEARCH_CHUNK_SIZE):
        chunk = values[start : start + SEARCH_CHUNK_SIZE]
        # The binary searches advance together and without branches, so that the CPU overlaps them.
        indices[:] = 0
        candidate_count = len(knot_values)
        while candidate_count > 1:
            half = np.uint64(candidate_count // 2)
            for row in range(len(chunk)):
                indices[row] += half * np.uint64(knot_values[indices[row] + half] <= chunk[row])
            candidate_count -= candidate_count // 2
        for row in range(len(chunk)):
            index = np.int64(indices[row])
            rank = knot_ranks[index]
            if index < last_index and chunk[row] > knot_values[index]:
                fraction = (chunk[row] - knot_values[index]) / (knot_values[index + 1] - knot_values[index])
                rank += fraction * (knot_ranks[index + 1] - rank)
            out[start + row] = rank
