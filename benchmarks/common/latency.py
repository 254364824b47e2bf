"""Timing any predictor in CPU seconds, so that blendr and its peers are measured alike."""

import time
from collections.abc import Callable
from statistics import median

import pandas as pd

BATCH_ROW_COUNT = 20_000
SINGLE_ROW_REPEAT_COUNT = 7


def describe_latency(predict: Callable[[pd.DataFrame], object], test: pd.DataFrame) -> str:
    """Return the time per row of one batch that is sampled from `test`, and the median time for a single row."""

    def time_rows(rows: pd.DataFrame) -> float:
        start_time = time.process_time()
        predict(rows)
        return time.process_time() - start_time

    predict(test.iloc[:100])  # loads whatever is loaded on first use
    batch = test.sample(BATCH_ROW_COUNT, replace=True, random_state=0).reset_index(drop=True)
    row_seconds = time_rows(batch) / BATCH_ROW_COUNT
    single_seconds = median(time_rows(test.iloc[[index]]) for index in range(SINGLE_ROW_REPEAT_COUNT))
    return f"{row_seconds * 1e6:.1f} µs per row, {single_seconds * 1e3:.0f} ms for a single row"
