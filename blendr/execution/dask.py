"""An executor that runs jobs on a Dask cluster, which needs no shared file system."""

import atexit
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from distributed import Client, Worker, WorkerPlugin

from blendr.errors import InputError
from blendr.execution.base import Resources, SupportsNbytes
from blendr.execution.worker_state import WORKER_STATE, compute_cache_budget

T = TypeVar("T")

CONNECT_TIMEOUT_SECONDS = 15  # for the scheduler, and again for the first worker


@dataclass
class _InputPlugin(WorkerPlugin):  # type: ignore[misc]
    """The scheduler sends a plugin once to every worker, even one that joins later or replaces a dead one."""

    input_key: str
    value: SupportsNbytes

    def setup(self, worker: Worker) -> None:
        WORKER_STATE.add_input(self.input_key, self.value)
        if memory_limit := worker.memory_manager.memory_limit:
            WORKER_STATE.max_bytes = compute_cache_budget(memory_limit)

    def teardown(self, worker: Worker) -> None:
        # Another client may be using the same input.
        others = [plugin for plugin in worker.plugins.values() if plugin is not self]
        if not any(isinstance(other, _InputPlugin) and other.input_key == self.input_key for other in others):
            WORKER_STATE.release_input(self.input_key)


class DaskExecutor:
    """An `Executor` over the cluster whose scheduler is at `address`.

    A job requests the Dask resources "GPU" and "MEMORY" if a worker declared them when this executor connected.
    Dask would wait forever for a resource that no worker has.
    """

    def __init__(self, address: str) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            self._client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
            self._declared_resources: list[dict[str, float]] = list(self._client.run(_get_worker_resources).values())
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot use the Dask cluster at {address}: {error}. "
                "Start its scheduler and a worker, or remove `cluster` from blendr.toml."
            ) from error
        self._plugin_names: dict[str, str] = {}  # by input key

    @property
    def worker_count(self) -> int:
        """The number of threads in the cluster."""
        return max(1, int(sum(self._client.nthreads().values())))

    def get_concurrency(self, memory_bytes: int) -> int:
        """Return `worker_count`, because each Dask worker has its own memory."""
        return self.worker_count

    def get_thread_count(self, concurrent_job_count: int) -> int:
        """Return 1, because a Dask task occupies one thread."""
        return 1

    def submit(
        self, function: Callable[[], T], inputs: Mapping[str, SupportsNbytes], resources: Resources
    ) -> Future[T]:
        """Queue a job; see `Executor.submit`."""
        for key in inputs.keys() - self._plugin_names.keys():
            self._plugin_names[key] = f"blendr-{uuid.uuid4().hex}"
            self._client.register_plugin(_InputPlugin(key, inputs[key]), name=self._plugin_names[key])
        executor = self._client.get_executor(pure=False, resources=self._translate_resources(resources) or None)
        future: Future[T] = executor.submit(_run_job, function)
        return future

    def abort(self, futures: Iterable[Future[Any]]) -> None:
        """Cancel the jobs of `futures`. Dask cannot interrupt one that is running."""
        for future in futures:
            future.cancel()

    def release_inputs(self) -> None:
        """Free the memory of all inputs on the workers."""
        while self._plugin_names and self._client.status == "running":
            self._client.unregister_worker_plugin(self._plugin_names.popitem()[1])

    def _translate_resources(self, resources: Resources) -> dict[str, float]:
        request: dict[str, float] = {}
        candidates = self._declared_resources
        gpu_candidates = [declared for declared in candidates if declared.get("GPU", 0) >= 1]
        if resources.gpu_library and gpu_candidates:
            request["GPU"] = 1
            candidates = gpu_candidates
        max_memory_bytes = max((declared.get("MEMORY", 0) for declared in candidates), default=0)
        if max_memory_bytes:
            request["MEMORY"] = min(resources.memory_bytes, max_memory_bytes)
        return request


def _get_worker_resources(dask_worker: Worker) -> dict[str, float]:
    return dict(dask_worker.state.total_resources)


def _run_job(function: Callable[[], T]) -> T:
    try:
        return function()
    finally:
        WORKER_STATE.evict_to_budget()


@cache
def get_dask_executor(address: str) -> DaskExecutor:
    """Return the executor for `address`, which is connected once and releases its inputs at exit."""
    executor = DaskExecutor(address)
    atexit.register(executor.release_inputs)
    return executor
