"""The interface of an executor, and the resources by which it admits a job."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class SupportsNbytes(Protocol):
    """An object that reports its size in memory."""

    @property
    def nbytes(self) -> int:
        """The size in bytes."""


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What one job needs while it runs.

    Attributes
    ----------
    thread_count : int
    memory_bytes : int
        The estimated peak, excluding the job's inputs.
    gpu_library : str or None
        Names the code that uses a GPU, or None for a CPU job. Jobs with different names never share a process.
    requires_all_gpus : bool
        Whether the job selects devices by index, so that it needs all of them, with their original indices.
    """

    thread_count: int = 1
    memory_bytes: int = 0
    gpu_library: str | None = None
    requires_all_gpus: bool = False


class Executor(Protocol):
    """Runs jobs in other processes."""

    @property
    def worker_count(self) -> int:
        """The maximum number of concurrent jobs."""

    def get_concurrency(self, memory_bytes: int) -> int:
        """Return how many jobs that need `memory_bytes` each can run concurrently."""

    def get_thread_count(self, concurrent_job_count: int) -> int:
        """Return the number of threads for each of `concurrent_job_count` jobs."""

    def submit(
        self, function: Callable[[], T], inputs: Mapping[str, SupportsNbytes], resources: Resources
    ) -> Future[T]:
        """Queue a job.

        Parameters
        ----------
        function : callable
            Picklable. It reads its inputs with `WORKER_STATE.get_input`.
        inputs : mapping
            Large objects that a worker receives only once, each under a digest of its content.
        resources : Resources

        Returns
        -------
        Future
            Cancelling it discards the job, but does not interrupt it if it is running.
        """

    def abort(self, futures: Iterable[Future[Any]]) -> None:
        """Cancel the jobs of `futures`, and interrupt those that are running where that is possible."""
