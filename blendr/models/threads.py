"""The number of threads that fitted models predict with. It changes their speed, but not their predictions."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from blendr.arrays.threads import get_cpu_count
from blendr.typing import FloatArray

_thread_limit: ContextVar[int | None] = ContextVar("prediction_thread_limit", default=None)


def get_prediction_thread_count() -> int:
    """Return the limit of `limit_prediction_threads`, or else the number of cores, at most `OMP_NUM_THREADS`."""
    openmp_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    default_count = resolve_thread_count(int(openmp_limit) if openmp_limit.isdecimal() else None, get_cpu_count())
    return _thread_limit.get() or min(default_count, get_cpu_count())


@contextmanager
def limit_prediction_threads(thread_count: int) -> Iterator[None]:
    """Make the predictions in this context use at most `thread_count` threads."""
    token = _thread_limit.set(thread_count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


def resolve_thread_count(requested_count: int | None, available_count: int) -> int:
    """Return `requested_count`, or `available_count` for a value that means "all cores": None, 0 or negative."""
    return requested_count if requested_count is not None and requested_count > 0 else available_count


def split_into_blocks(row_count: int, block_size: int) -> list[slice]:
    """Return consecutive slices of up to `block_size` rows."""
    return [slice(start, start + block_size) for start in range(0, row_count, block_size)]


def predict_in_blocks(predict: Callable[[slice], FloatArray], row_count: int, block_size: int) -> FloatArray:
    """Concatenate the results of `predict`, which should release the GIL, for blocks of rows in parallel."""
    blocks = split_into_blocks(row_count, block_size)
    thread_count = min(get_prediction_thread_count(), len(blocks))
    if thread_count == 1:
        return np.concatenate([predict(block) for block in blocks])
    with ThreadPoolExecutor(thread_count) as executor:
        return np.concatenate(list(executor.map(predict, blocks)))
