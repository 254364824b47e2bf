"""One worker process on this machine: its handle in the parent, and the code that it runs."""

import os
import signal
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

import psutil
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from blendr.execution.base import SupportsNbytes
from blendr.execution.serialization import unload_user_modules
from blendr.execution.shared_input import SharedInput, receive_shared_input
from blendr.execution.worker_state import WORKER_STATE

T = TypeVar("T")

# The rounding of a multithreaded sum depends on the thread count.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
# By default, glibc and Arrow keep freed columns in their heaps, so that a worker never shrinks after a large fit.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(4 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


class WorkerProcess:
    """A process that starts with its first job. It has a pool of its own, so that a crash affects no other job.

    Parameters
    ----------
    devices : tuple of str
        The GPUs that it reserves. An empty string stands for whichever device the library selects.
    gpu_library : str or None
        The `Resources.gpu_library` of its jobs.
    """

    def __init__(self, devices: tuple[str, ...] = (), gpu_library: str | None = None) -> None:
        self.devices = devices
        self.gpu_library = gpu_library
        self.input_keys: set[str] = set()
        environment = SINGLE_THREAD_ENVIRONMENT | ALLOCATOR_ENVIRONMENT
        if len(devices) == 1 and devices[0]:
            environment["CUDA_VISIBLE_DEVICES"] = devices[0]
        receiver, self._parent_pipe = Pipe(duplex=False)
        self._sockets = socket.socketpair()
        arguments = receiver, self._sockets[1]
        self._pool = ProcessPoolExecutor(1, initializer=_initialize_worker, initargs=arguments, env=environment)
        for connection in self._sockets:
            weakref.finalize(self, connection.close)
        self._pid: int | None = None
        self._lock = threading.Lock()

    def get_resident_bytes(self) -> int:
        """Return the process's resident set size without mapped files, or 0 if it is not running."""
        if self._pid:
            with suppress(psutil.Error):
                memory = psutil.Process(self._pid).memory_info()
                return int(memory.rss - getattr(memory, "shared", 0))  # only Linux reports `shared`
        return 0

    def run(
        self, function: Callable[[], T], inputs: Mapping[str, SupportsNbytes], cache_bytes: int, working_directory: str
    ) -> T:
        """Call `function` in the process, sending only those `inputs` that it lacks."""
        if self._pid is None:
            with self._lock:  # `kill` must not run while the pool starts its process
                pid_future = self._pool.submit(os.getpid)
            self._pid = pid_future.result()
        missing_inputs = {key: value for key, value in inputs.items() if key not in self.input_keys}
        for key, value in list(missing_inputs.items()):
            if isinstance(value, SharedInput):
                self._send_shared_input(key, value)
                del missing_inputs[key]
        self.input_keys = set(inputs)  # if the job raises, only these are certain to be cached
        with self._lock:
            future = self._pool.submit(_run_job, function, missing_inputs, set(inputs), cache_bytes, working_directory)
        result: T
        result, self.input_keys = future.result()
        return result

    def _send_shared_input(self, input_key: str, shared_input: SharedInput) -> None:
        shared_input.send_descriptor(self._sockets[0])
        with self._lock:
            future = self._pool.submit(_add_shared_input, input_key, shared_input.header, shared_input.spans)
        future.result()

    def kill(self) -> None:
        """End the process and wait for its exit, which frees its memory on the host and on its devices."""
        with self._lock:
            self._pool.shutdown(kill_workers=True)


_input_socket: socket.socket  # in a worker, receives the descriptors of shared inputs


def _initialize_worker(parent_pipe: Connection, input_socket: socket.socket) -> None:
    global _input_socket
    _input_socket = input_socket

    def exit_with_parent() -> None:
        try:
            parent_pipe.recv()
        finally:
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    os.dup2(2, 1)  # a library's output must not mix with the results on stdout
    # loky would mistake the cache for a memory leak, and replace the process.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    # Linux's out-of-memory killer then selects a worker, so that the parent survives to retry or report.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _add_shared_input(input_key: str, header: bytes, spans: list[slice]) -> None:
    WORKER_STATE.add_input(input_key, receive_shared_input(_input_socket, header, spans))


def _run_job(
    function: Callable[[], T],
    missing_inputs: dict[str, SupportsNbytes],
    input_keys: set[str],
    cache_bytes: int,
    working_directory: str,
) -> tuple[T, set[str]]:
    """Return the result of `function`, and the keys of the inputs that remain cached."""
    os.chdir(working_directory)
    WORKER_STATE.max_bytes = cache_bytes
    WORKER_STATE.pinned_keys = input_keys
    for key, value in missing_inputs.items():
        WORKER_STATE.add_input(key, value)
    WORKER_STATE.evict_to_budget()
    with unload_user_modules():  # this process outlives edits of a module that a function imports in its body
        result = function()
    WORKER_STATE.evict_to_budget()
    return result, WORKER_STATE.input_keys
