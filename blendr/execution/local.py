"""An executor that runs jobs on this machine, as its cores, memory and GPUs allow."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import BrokenExecutor, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from multiprocessing.util import Finalize
from typing import Any, TypeVar

from blendr.arrays.memory import get_available_bytes, get_free_swap_bytes
from blendr.arrays.threads import get_cpu_count
from blendr.errors import BlendrError
from blendr.execution.base import Resources, SupportsNbytes
from blendr.execution.devices import list_gpu_devices
from blendr.execution.shared_input import share_input
from blendr.execution.worker_process import WorkerProcess
from blendr.execution.worker_state import compute_cache_budget

T = TypeVar("T")

POLL_INTERVAL_SECONDS = 0.2
PROCESS_BYTES = 300_000_000  # of a worker that has imported its libraries
MIN_AVAILABLE_BYTES = 100_000_000  # below this, the system is about to thrash
# Large jobs gain little from running side by side, because their libraries use the spare cores as threads. Together
# they get a fraction of the memory, or a minimum that leaves an 8 GB machine room for the parent and the table.
LARGE_JOB_BYTES = 1_500_000_000
LARGE_JOBS_MEMORY_FRACTION = 0.25
MIN_LARGE_JOBS_BYTES = 5_500_000_000


@dataclass(eq=False)
class _Job:
    function: Callable[[], Any]
    inputs: Mapping[str, SupportsNbytes]
    resources: Resources
    memory_bytes: int  # the estimate in `resources`, raised if a similar job runs out of memory
    working_directory: str = field(default_factory=os.getcwd)  # the caller's, for relative paths in user code
    future: Future[Any] = field(default_factory=Future)
    is_exclusive: bool = False  # True for a retry, which runs with no other worker alive
    was_preempted: bool = False  # killed by this executor to free memory
    expected_resident_bytes: int = 0  # of its worker, at the job's peak
    peak_resident_bytes: int = 0


class LocalExecutor:
    """An `Executor` over at most `worker_count` concurrent processes.

    Jobs start in submission order, each when its threads and its estimated memory are free. A GPU runs one job at a
    time, in a process that is pinned to it; jobs that wait for a GPU do not delay the others.

    Estimates can be too low. If memory is about to run out, idle workers are killed, and then the newest job. A job
    that runs out of memory, or whose process dies, is retried once with no other worker alive.
    """

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self._queue: list[_Job] = []
        self._running: dict[_Job, WorkerProcess] = {}  # oldest first
        self._idle_workers: list[WorkerProcess] = []  # most recently used last
        self._condition = threading.Condition()
        self._is_dispatching = False
        # In a multiprocessing child, Python joins idle workers before their pools would end them.
        Finalize(None, self.shut_down, exitpriority=100)

    def get_concurrency(self, memory_bytes: int) -> int:
        """Return how many jobs that need `memory_bytes` each can run concurrently."""
        usable_bytes = self._get_usable_bytes()
        if memory_bytes > LARGE_JOB_BYTES:
            usable_bytes = min(usable_bytes, max(MIN_LARGE_JOBS_BYTES, int(LARGE_JOBS_MEMORY_FRACTION * usable_bytes)))
        return max(1, min(self.worker_count, usable_bytes // (memory_bytes + PROCESS_BYTES)))

    def get_thread_count(self, concurrent_job_count: int) -> int:
        """Return the number of threads for each of `concurrent_job_count` jobs."""
        thread_count = max(1, get_cpu_count() // concurrent_job_count)
        # An explicit thread count overrides this variable in every library, so it is applied here.
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(thread_count, int(limit)) if limit.isdecimal() and int(limit) else thread_count

    def submit(
        self, function: Callable[[], T], inputs: Mapping[str, SupportsNbytes], resources: Resources
    ) -> Future[T]:
        """Queue a job; see `Executor.submit`."""
        shared_inputs = {key: share_input(value) for key, value in inputs.items()}
        job = _Job(function, shared_inputs, resources, resources.memory_bytes)
        with self._condition:
            self._queue.append(job)
            self._condition.notify()
            if not self._is_dispatching:
                self._is_dispatching = True
                threading.Thread(target=self._dispatch_jobs, daemon=True).start()
        return job.future

    def abort(self, futures: Iterable[Future[Any]]) -> None:
        """Cancel the jobs of `futures`, and kill the workers that are running them."""
        with self._condition:
            cancelled_futures = {future for future in futures if future.cancel()}
            for job in [job for job in self._running if job.future in cancelled_futures]:
                self._running.pop(job).kill()
            self._condition.notify()

    def shut_down(self) -> None:
        """Abort every job and kill every worker. Later jobs start new workers."""
        with self._condition:
            self.abort([job.future for job in (*self._queue, *self._running)])
            self._kill_idle_workers(self._idle_workers)

    @cached_property
    def _devices(self) -> tuple[str, ...]:
        """The GPUs to pin workers to, or one unpinned device if fewer than two are listed (as for OpenCL or MPS)."""
        devices = list_gpu_devices()
        return devices if len(devices) > 1 else ("",)

    def _get_usable_bytes(self) -> int:
        """Return the memory that would be available if no worker were alive."""
        with self._condition:
            workers = [*self._idle_workers, *self._running.values()]
        return get_available_bytes() + sum(worker.get_resident_bytes() for worker in workers)

    def _dispatch_jobs(self) -> None:
        with self._condition:
            try:
                while self._queue or self._running:
                    self._relieve_memory_pressure()
                    self._admit_jobs()
                    self._condition.wait(POLL_INTERVAL_SECONDS)
            except Exception as error:  # such as a limit on threads or open files: callers must not wait forever
                for job in (*self._queue, *self._running):
                    _fail_future(job.future, error)
                self._queue.clear()
            finally:
                self._is_dispatching = False

    def _relieve_memory_pressure(self) -> None:
        for job, worker in self._running.items():
            job.peak_resident_bytes = max(job.peak_resident_bytes, worker.get_resident_bytes())
        if not self._running or get_available_bytes() >= MIN_AVAILABLE_BYTES:
            return
        if self._idle_workers:
            self._kill_idle_workers(self._idle_workers)
        elif len(self._running) > 1 or get_free_swap_bytes() < MIN_AVAILABLE_BYTES:
            newest_job = next(reversed(self._running))
            newest_job.was_preempted = True
            self._running[newest_job].kill()

    def _admit_jobs(self) -> None:
        self._queue = [job for job in self._queue if not job.future.cancelled()]
        for job in list(self._queue):
            devices = self._find_free_devices(job.resources)
            if devices is None:
                continue
            if not self._has_free_threads(job):
                return
            worker = self._find_idle_worker(job, devices)
            if job.is_exclusive or not self._has_free_memory(job, worker):
                if self._running:
                    return
                # Nothing else is running, so the job gets all the memory, whatever its estimate.
                self._kill_idle_workers(idle for idle in self._idle_workers if job.is_exclusive or idle is not worker)
            self._start_job(job, devices)

    def _find_free_devices(self, resources: Resources) -> tuple[str, ...] | None:
        """Return the devices to reserve: () for a CPU job, or None if the required GPUs are busy."""
        if resources.gpu_library is None:
            return ()
        busy_devices = {device for worker in self._running.values() for device in worker.devices}
        if resources.requires_all_gpus:
            return None if busy_devices else self._devices
        free_devices = [(device,) for device in self._devices if device not in busy_devices]
        reusable_devices = [idle.devices for idle in self._idle_workers if idle.gpu_library == resources.gpu_library]
        return max(free_devices, key=reusable_devices.__contains__, default=None)

    def _has_free_threads(self, job: _Job) -> bool:
        if not self._running:
            return True
        if len(self._running) >= self.worker_count or any(running.is_exclusive for running in self._running):
            return False
        used_thread_count = sum(running.resources.thread_count for running in self._running)
        return used_thread_count + job.resources.thread_count <= max(get_cpu_count(), self.worker_count)

    def _has_free_memory(self, job: _Job, worker: WorkerProcess | None) -> bool:
        reserved_bytes = sum(
            max(0, running.expected_resident_bytes - running_worker.get_resident_bytes())
            for running, running_worker in self._running.items()
        )
        return reserved_bytes + _estimate_growth_bytes(job, worker) + MIN_AVAILABLE_BYTES <= get_available_bytes()

    def _find_idle_worker(self, job: _Job, devices: tuple[str, ...]) -> WorkerProcess | None:
        for worker in reversed(self._idle_workers):
            if worker.devices == devices and worker.gpu_library == job.resources.gpu_library:
                return worker
        return None

    def _kill_idle_workers(self, workers: Iterable[WorkerProcess]) -> None:
        for worker in list(workers):
            self._idle_workers.remove(worker)
            worker.kill()

    def _start_job(self, job: _Job, devices: tuple[str, ...]) -> None:
        worker = self._find_idle_worker(job, devices)
        job.expected_resident_bytes = _estimate_growth_bytes(job, worker)
        if worker is None:
            # A library keeps the device memory that it has allocated until its process exits.
            self._kill_idle_workers(idle for idle in self._idle_workers if set(idle.devices) & set(devices))
            worker = WorkerProcess(devices, job.resources.gpu_library)
        else:
            self._idle_workers.remove(worker)
            job.expected_resident_bytes += worker.get_resident_bytes()
        threading.Thread(target=self._run_job, args=(job, worker), daemon=True).start()
        self._queue.remove(job)
        self._running[job] = worker

    def _run_job(self, job: _Job, worker: WorkerProcess) -> None:
        """Run in a thread of its own, which blocks until the job ends."""
        try:
            budget_bytes = compute_cache_budget(self._get_usable_bytes() // self.worker_count)
            # The job counts against the budget, so that a cache never adds to the peak of a large job.
            cache_bytes = 0 if job.is_exclusive else max(0, budget_bytes - job.memory_bytes)
            result = worker.run(_MemoryErrorUnwrapper(job.function), job.inputs, cache_bytes, job.working_directory)
        except BaseException as error:  # a job may raise SystemExit
            self._handle_error(job, worker, error)
        else:
            self._release_worker(job, is_reusable=True)
            with suppress(InvalidStateError):  # cancelled
                job.future.set_result(result)

    def _handle_error(self, job: _Job, worker: WorkerProcess, error: BaseException) -> None:
        with self._condition:
            is_out_of_memory = job.was_preempted or isinstance(error, MemoryError)
            if not is_out_of_memory and not isinstance(error, BrokenExecutor):
                # After an error, a GPU's context may be unusable, and an input may not have arrived.
                worker.input_keys.clear()
                self._release_worker(job, is_reusable=not worker.devices)
            else:
                self._release_worker(job, is_reusable=False)
                if not job.is_exclusive:
                    self._requeue_job(job)
                    return
                error = _create_memory_error(error, is_certain=is_out_of_memory)
        _fail_future(job.future, error)

    def _release_worker(self, job: _Job, *, is_reusable: bool) -> None:
        with self._condition:
            worker = self._running.pop(job, None)  # None after `abort`
            if worker is not None and is_reusable and not job.was_preempted:
                self._idle_workers.append(worker)
            elif worker is not None:
                worker.kill()
            self._condition.notify()

    def _requeue_job(self, job: _Job) -> None:
        if job.future.cancelled():
            return
        for queued in self._queue:
            if queued.resources == job.resources:  # the true peak is above the one that was observed
                queued.memory_bytes = max(queued.memory_bytes, 2 * job.peak_resident_bytes)
        job.is_exclusive, job.was_preempted = True, False
        self._queue.insert(0, job)


@dataclass
class _MemoryErrorUnwrapper:
    """Raises a MemoryError that the job has wrapped, because pickling drops the cause of an exception."""

    function: Callable[[], Any]

    def __call__(self) -> object:
        try:
            return self.function()
        except Exception as error:
            if isinstance(error.__cause__, MemoryError):
                raise MemoryError(str(error.__cause__)) from None
            raise


def _estimate_growth_bytes(job: _Job, worker: WorkerProcess | None) -> int:
    """Return the memory that `job` adds to `worker`, or needs in a new process if that is None."""
    cached_keys = worker.input_keys if worker else set()
    input_bytes = sum(value.nbytes for key, value in job.inputs.items() if key not in cached_keys)
    return job.memory_bytes + input_bytes + (0 if worker else PROCESS_BYTES)


def _create_memory_error(cause: BaseException, *, is_certain: bool) -> BlendrError:
    summary = "it ran out of memory" if is_certain else "its worker process died, from a crash or a lack of memory"
    error = BlendrError(
        f"{summary}, even with no other fit running and {get_available_bytes() / 1e9:.1f} GB available. "
        "To use less memory, set the model's max_rows, or use fewer features."
    )
    error.__cause__ = cause
    return error


def _fail_future(future: Future[Any], error: BaseException) -> None:
    with suppress(InvalidStateError):  # cancelled
        future.set_exception(error)


@cache
def get_local_executor(worker_count: int) -> LocalExecutor:
    """Return an executor that lives as long as this program, because a worker takes seconds to import libraries."""
    return LocalExecutor(worker_count)
