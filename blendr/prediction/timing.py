"""Estimating the time that a predictor, or one of its nodes, takes for a given number of rows."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from time import perf_counter
from typing import TypeVar

import numpy as np
import pandas as pd

from blendr.prediction.graph import Chunk, Node, create_placeholder_predictions
from blendr.prediction.predictor import Predictor

T = TypeVar("T")
OperationSeconds = dict[Hashable, float]  # by the key of `Chunk.get_or_compute`, which nodes may share

BATCH_GROWTH_FACTOR = 8
MIN_OVERHEAD_MULTIPLE = 3  # a batch gives the time per row once it takes this many times as long as a single row
MIN_BATCH_SECONDS = 0.02


def _sum_seconds(seconds: OperationSeconds) -> float:
    return sum(seconds.values())


@dataclass(eq=False)
class _TimedChunk(Chunk):
    """Records the time of each result, excluding the results that it reads."""

    seconds: OperationSeconds = field(default_factory=dict)

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        start_time, recorded_seconds = perf_counter(), _sum_seconds(self.seconds)
        result = super().get_or_compute(key, compute)
        nested_seconds = _sum_seconds(self.seconds) - recorded_seconds
        self.seconds.setdefault(key, perf_counter() - start_time - nested_seconds)
        return result


@dataclass(frozen=True, eq=False)
class PredictionTimer:
    """Times predictions on samples of `features`, and extrapolates to `row_count` rows.

    External members have `output_count` columns, and count as taking no time.
    """

    features: pd.DataFrame
    output_count: int
    row_count: int

    def time_predictor(self, predictor: Predictor) -> float:
        """Return the seconds that `predictor.predict` takes for a DataFrame."""

        def time_batch(rows: pd.DataFrame) -> OperationSeconds:
            members = create_placeholder_predictions(predictor.root, len(rows), self.output_count)
            table = rows if len(rows.columns) else rows.assign(row=0)  # without columns, it would count as empty
            start_time = perf_counter()
            predictor.predict(table, members)
            return {predictor.root: perf_counter() - start_time}

        return self._extrapolate(time_batch, predictor)[predictor.root]

    def time_node(self, predictor: Predictor, node: Node) -> OperationSeconds:
        """Return the seconds of each operation that `node` needs, if it is computed without the other nodes."""

        def time_batch(rows: pd.DataFrame) -> OperationSeconds:
            chunk = predictor.create_chunk(rows, create_placeholder_predictions(node, len(rows), self.output_count))
            timed_chunk = _TimedChunk(chunk.features, chunk.timeline, chunk.external_predictions)
            timed_chunk.evaluate_node(node)
            return timed_chunk.seconds

        return self._extrapolate(time_batch, predictor)

    def _extrapolate(
        self, time_batch: Callable[[pd.DataFrame], OperationSeconds], predictor: Predictor
    ) -> OperationSeconds:
        """Estimate a time per chunk from one row, and a time per row from the first batch that is large enough."""
        chunk_size = predictor.get_chunk_size(self.row_count)
        # A function that reads other rows may reject repeated ones.
        max_batch_size = min(chunk_size, len(self.features) if predictor.requires_whole_batch else self.row_count)

        def time_rows(batch_size: int, min_seconds: float) -> OperationSeconds:
            rows = self.features.take(np.arange(batch_size) % len(self.features)).reset_index(drop=True)
            seconds = time_batch(rows)
            if _sum_seconds(seconds) < min_seconds:
                return seconds
            return min(seconds, time_batch(rows), key=_sum_seconds)  # the first call may compile code

        overhead = seconds = time_rows(1, 0)
        min_seconds = max(MIN_OVERHEAD_MULTIPLE * _sum_seconds(overhead), MIN_BATCH_SECONDS)
        batch_size = 1
        while batch_size < max_batch_size and _sum_seconds(seconds) < min_seconds:
            batch_size = min(batch_size * BATCH_GROWTH_FACTOR, max_batch_size)
            seconds = time_rows(batch_size, min_seconds)
        chunk_count = math.ceil(self.row_count / chunk_size)
        scale = (self.row_count - chunk_count) / max(batch_size - 1, 1)
        return {key: chunk_count * overhead[key] + scale * max(seconds[key] - overhead[key], 0) for key in overhead}
