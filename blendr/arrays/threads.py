"""Threads for work that releases the GIL. numba's own parallel mode is unsafe after a fork."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from blendr.typing import IntArray

T = TypeVar("T")
MIN_PARALLEL_ELEMENT_COUNT = 300_000  # below this, dispatching to a thread costs more than it saves
KERNEL_THREAD_NAME, TASK_THREAD_NAME = "blendr-kernel", "blendr-task"

_locks: dict[tuple[int, Hashable], threading.Lock] = {}  # of the computations in progress, by cache and key
_current_batch: "ContextVar[_Batch]" = ContextVar("current_batch")


@cache
def get_cpu_count() -> int:
    """Return the number of CPU cores that this process may use."""
    return int(joblib.cpu_count())


@cache
def _get_executor(process_id: int, thread_name: str, thread_count: int) -> ThreadPoolExecutor:
    """Return one executor per process, because a forked child inherits the object but not its threads."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix=thread_name)


class _Batch:
    """The items of one map, which several threads process."""

    def __init__(self, function: Callable[[Any], Any], items: list[Any]) -> None:
        self.function, self.items = function, items
        self.pending_indices = deque(range(len(items)))
        self.running_count = 0
        self.results: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.children: list[_Batch] = []  # the maps that its items have started
        self.parent = _current_batch.get(None)
        # One condition guards the state of a whole tree of batches.
        self.condition: threading.Condition = self.parent.condition if self.parent else threading.Condition()
        self.context = copy_context()

    def process_items(self) -> None:
        """Process items until none is pending."""
        while self._process_next_item():
            pass

    def _process_next_item(self) -> bool:
        with self.condition:
            if not self.pending_indices:
                return False
            index = self.pending_indices.popleft()
            self.running_count += 1
        try:
            self.results[index] = self.context.copy().run(self._call_function, index)
        except BaseException as error:  # KeyboardInterrupt too must stop the other threads
            self.errors[index] = error
        with self.condition:
            if self.errors:
                self.pending_indices.clear()
            self.running_count -= 1
            self.condition.notify_all()
        return True

    def _call_function(self, index: int) -> object:
        _current_batch.set(self)
        return self.function(self.items[index])

    def _find_pending_batch(self) -> "_Batch | None":
        if self.pending_indices:
            return self
        return next(filter(None, (child._find_pending_batch() for child in self.children)), None)

    def process_until_done(self) -> None:
        """Process this batch's items, and then those of its descendants, until all have finished.

        The caller waits for the descendants in any case, so they cannot need a lock that it holds.
        """
        siblings = self.parent.children if self.parent else []
        with self.condition:
            siblings.append(self)
            self.condition.notify_all()
        try:
            while True:
                with self.condition:
                    self.condition.wait_for(lambda: self._find_pending_batch() or not self.running_count)
                    batch = self._find_pending_batch()
                if batch is None:
                    return
                batch._process_next_item()
        finally:
            with self.condition:
                self.pending_indices.clear()
                siblings.remove(self)


def _map_in_threads(function: Callable[[Any], T], items: Iterable[Any], thread_name: str, thread_count: int) -> list[T]:
    """Map with up to `thread_count` threads, the caller included, and raise the error of the first item that fails."""
    items = list(items)
    if min(thread_count, len(items)) <= 1:
        return [function(item) for item in items]
    batch = _Batch(function, items)
    executor = _get_executor(os.getpid(), thread_name, thread_count - 1)
    futures = [executor.submit(batch.process_items) for _ in range(min(thread_count, len(items)) - 1)]
    batch.process_until_done()
    for future in futures:
        future.cancel()
    if batch.errors:
        raise batch.errors[min(batch.errors)]
    return [batch.results.pop(index) for index in range(len(items))]


def map_parallel(function: Callable[[Any], T], items: Iterable[Any], element_count: float) -> list[T]:
    """Apply `function` to every item, and return the results in order.

    Parameters
    ----------
    function : callable
    items : iterable
    element_count : float
        The number of array elements that all calls together process. Small jobs run in the calling thread.

    Returns
    -------
    list
    """
    is_nested_call = threading.current_thread().name.startswith(KERNEL_THREAD_NAME)
    is_serial = element_count < MIN_PARALLEL_ELEMENT_COUNT or is_nested_call
    return _map_in_threads(function, items, KERNEL_THREAD_NAME, 1 if is_serial else get_cpu_count())


def map_tasks(function: Callable[[Any], T], items: Iterable[Any], thread_count: int) -> list[T]:
    """Apply `function`, which may itself call `map_parallel`, to every item, and return the results in order.

    Nested calls with the same `thread_count` share its threads, so that it bounds the memory of all of them.
    """
    return _map_in_threads(function, items, TASK_THREAD_NAME, thread_count)


def compute_once(results: dict[Hashable, Any], key: Hashable, compute: Callable[[], T]) -> T:
    """Return `results[key]`, which is set to `compute()` if absent. Concurrent callers wait for the first."""
    if key not in results:
        lock_key = id(results), key
        try:
            with _locks.setdefault(lock_key, threading.Lock()):
                if key not in results:
                    results[key] = compute()
        finally:
            _locks.pop(lock_key, None)
    result: T = results[key]
    return result


def map_partitions(function: Callable[[IntArray], T], count: int, element_count: float) -> list[T]:
    """Split `range(count)` into one contiguous index array per core, and apply `function` to each.

    A job with a small `element_count` gets a single partition.
    """
    partition_count = 1 if element_count < MIN_PARALLEL_ELEMENT_COUNT else max(1, min(get_cpu_count(), count))
    bounds = [count * index // partition_count for index in range(partition_count + 1)]
    partitions = (np.arange(start, stop) for start, stop in pairwise(bounds))
    return map_parallel(function, partitions, element_count)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # SciPy has its own BLAS, and a controller sees only loaded libraries

    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, since its idle threads would spin on the cores that this module's threads need."""
    limiter: AbstractContextManager[Any] = _get_threadpool_controller().limit(limits=1, user_api="blas")
    return limiter
