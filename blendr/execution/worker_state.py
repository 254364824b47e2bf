"""What a worker keeps between jobs."""

import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar, cast

from blendr.execution.base import SupportsNbytes

T = TypeVar("T", bound=SupportsNbytes)

MAX_CACHE_BYTES = 1_500_000_000  # per worker
CACHE_MEMORY_FRACTION = 0.25  # of a worker's share of the memory
MIN_ENTRY_BYTES = 4_000_000  # `nbytes` omits the overhead of Python objects, which dominates a small entry


def compute_cache_budget(worker_memory_bytes: int) -> int:
    """Return the cache size in bytes for a worker that may use `worker_memory_bytes` in total."""
    return min(MAX_CACHE_BYTES, int(CACHE_MEMORY_FRACTION * worker_memory_bytes))


class _Key(NamedTuple):
    input_key: str
    derived_key: Hashable = None  # None for the input itself


class WorkerState:
    """A thread-safe LRU cache of job inputs and of values derived from them.

    Attributes
    ----------
    max_bytes : int
        The budget of all entries that are not pinned.
    pinned_keys : set of str
        The inputs that are never evicted.
    """

    def __init__(self) -> None:
        self.max_bytes = MAX_CACHE_BYTES
        self.pinned_keys: set[str] = set()
        self._entries: dict[_Key, SupportsNbytes] = {}  # least recently used first
        self._sizes: dict[_Key, int] = {}  # dropped on each use, because an entry may grow while it is used
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def input_keys(self) -> set[str]:
        """The keys of the inputs that are cached."""
        with self._lock:
            return {key.input_key for key in self._entries if key.derived_key is None}

    def add_input(self, input_key: str, value: SupportsNbytes) -> None:
        """Cache and pin an input."""
        with self._lock:
            self.pinned_keys.add(input_key)
            self._put(_Key(input_key), value)

    def get_input(self, input_key: str) -> SupportsNbytes:
        """Return an input of the running job."""
        with self._lock:
            value = self._entries[_Key(input_key)]
            self._put(_Key(input_key), value)
            return value

    def release_input(self, input_key: str) -> None:
        """Free an input and every value derived from it."""
        with self._lock:
            self.pinned_keys.discard(input_key)
            for key in [key for key in self._entries if key.input_key == input_key]:
                self._remove(key)

    def get_or_compute(self, input_key: str, derived_key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value cached as `derived_key` of an input, calling `compute` if there is none."""
        key = _Key(input_key, derived_key)
        with self._lock:
            value = cast("T | None", self._entries.get(key))
        if value is None:
            value = compute()
        with self._lock:
            self._put(key, value)
        return value

    def evict_to_budget(self) -> None:
        """Evict the least recently used entries until the rest fit in `max_bytes`."""
        with self._lock:
            pinned = {_Key(input_key) for input_key in self.pinned_keys}
            evictable_keys = [key for key in self._entries if key not in pinned]
            for key in evictable_keys:
                if key not in self._sizes:
                    self._sizes[key] = max(self._entries[key].nbytes, MIN_ENTRY_BYTES)
            total_bytes = sum(self._sizes[key] for key in evictable_keys)
            for key in evictable_keys:
                if total_bytes <= self.max_bytes:
                    break
                total_bytes -= self._sizes[key]
                self._remove(key)

    def _put(self, key: _Key, value: SupportsNbytes) -> None:
        self._remove(key)
        self._entries[key] = value

    def _remove(self, key: _Key) -> None:
        self._entries.pop(key, None)
        self._sizes.pop(key, None)


WORKER_STATE = WorkerState()  # of this process
