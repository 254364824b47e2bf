"""Admission by threads, memory and GPU, with real worker processes, simulated memory and stand-in devices."""

import os
import time
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import psutil
import pytest
from filelock import FileLock

from blendr.errors import BlendrError
from blendr.execution import local
from blendr.execution.base import Resources
from blendr.execution.local import LocalExecutor

GIGABYTE = 10**9
TIMEOUT_SECONDS = 120


@pytest.fixture
def executor(monkeypatch):
    monkeypatch.setattr(local, "get_available_bytes", lambda: 10 * GIGABYTE)
    monkeypatch.setattr(local, "get_free_swap_bytes", lambda: 0)
    monkeypatch.setattr(local, "get_cpu_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    executor = LocalExecutor(2)
    yield executor
    executor.shut_down()


def make_job(body):
    """Wrap `body` in a closure, which is pickled by value, so that a worker need not import this module."""

    def run_job():
        start_time = time.monotonic()
        value = body()
        return {"value": value, "pid": os.getpid(), "start": start_time, "end": time.monotonic()}

    return run_job


def make_path_waiter(path):
    def wait_for_path():
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not path.exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait_for_path


def run_all(executor, bodies, resources):
    futures = [executor.submit(make_job(body), {}, resources) for body in bodies]
    return [future.result(TIMEOUT_SECONDS) for future in futures]


def has_overlap(runs):
    return any(
        first["start"] < second["end"] and second["start"] < first["end"] for first, second in combinations(runs, 2)
    )


def test_reused_worker_runs_in_the_callers_current_directory(executor, tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        (run,) = run_all(executor, [os.getcwd], Resources())
        assert run["value"] == str(tmp_path / name)


def test_jobs_overlap_only_if_their_threads_and_memory_fit(executor, tmp_path):
    flag = tmp_path / "flag"
    run_all(executor, [make_path_waiter(flag), flag.touch], Resources(memory_bytes=4 * GIGABYTE))  # needs overlap
    sleeps = [partial(time.sleep, 0.1)] * 3
    assert not has_overlap(run_all(executor, sleeps, Resources(memory_bytes=6 * GIGABYTE)))
    assert not has_overlap(run_all(executor, sleeps, Resources(thread_count=2)))
    assert not has_overlap(
        run_all(executor, sleeps, Resources(memory_bytes=50 * GIGABYTE))
    )  # tried despite its estimate
    assert executor.get_concurrency(GIGABYTE) == 2
    assert executor.get_concurrency(6 * GIGABYTE) == 1


@pytest.mark.parametrize(
    ("available_gigabytes", "job_gigabytes", "expected"), [(4, 1, 3), (24, 1, 8), (4, 2, 1), (24, 2, 2), (128, 3, 8)]
)
def test_large_jobs_share_a_fraction_of_the_memory(monkeypatch, available_gigabytes, job_gigabytes, expected):
    monkeypatch.setattr(local, "get_available_bytes", lambda: available_gigabytes * GIGABYTE)
    assert LocalExecutor(8).get_concurrency(job_gigabytes * GIGABYTE) == expected


def test_gpu_jobs_take_turns_and_another_library_gets_a_freed_device(executor, tmp_path):
    def make_gpu_job():
        def use_gpu():
            # Like device memory, the lock is held until the process exits, and a second process fails to get it.
            devices = os.environ["CUDA_VISIBLE_DEVICES"]
            if not hasattr(os, "device_locks"):
                os.device_locks = [FileLock(tmp_path / device, timeout=0) for device in devices.split(",")]
            for lock in os.device_locks:
                lock.acquire()
            time.sleep(0.05)
            return devices

        return make_job(use_gpu)

    requests = [
        *[Resources(gpu_library="first")] * 4,
        *[Resources(gpu_library="second")] * 2,
        Resources(gpu_library="second", requires_all_gpus=True),
    ]
    futures = [executor.submit(make_gpu_job(), {}, resources) for resources in requests]
    runs = [future.result(TIMEOUT_SECONDS) for future in futures]

    assert {run["value"] for run in runs[:4]} == {"4", "7"}
    assert runs[-1]["value"] == "4,7"
    for device in "47":
        assert not has_overlap([run for run in runs if device in run["value"]])
    first_pids = {run["pid"] for run in runs[:4]}
    assert len(first_pids) == 2
    assert first_pids.isdisjoint(run["pid"] for run in runs[4:])


def test_a_job_that_waits_for_a_gpu_does_not_delay_cpu_jobs(executor, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    flag = tmp_path / "flag"
    gpu_jobs = [executor.submit(make_job(make_path_waiter(flag)), {}, Resources(gpu_library="a")) for _ in range(2)]
    executor.submit(flag.touch, {}, Resources())
    assert not has_overlap([future.result(TIMEOUT_SECONDS) for future in gpu_jobs])


def test_memory_pressure_kills_the_newest_job_and_retries_it_alone(executor, tmp_path, monkeypatch):
    pid_path, retry_flag = tmp_path / "pid", tmp_path / "retry"

    def get_available_bytes():
        pid = pid_path.read_text() if pid_path.exists() else ""
        if pid and psutil.pid_exists(int(pid)):
            return 0
        if pid:
            retry_flag.touch()
        return 10 * GIGABYTE

    def exhaust_memory_once():
        if not pid_path.exists():
            pid_path.write_text(str(os.getpid()))
            time.sleep(TIMEOUT_SECONDS)

    monkeypatch.setattr(local, "get_available_bytes", get_available_bytes)
    oldest, retried = run_all(executor, [make_path_waiter(retry_flag), exhaust_memory_once], Resources())
    assert retried["start"] > oldest["end"]
    assert retried["pid"] != int(pid_path.read_text())


@pytest.mark.parametrize(
    ("body", "message"), [(partial(np.empty, 2**58), "ran out of memory"), (partial(os._exit, 1), "process died")]
)
def test_a_job_that_fails_even_alone_gives_one_error_and_later_jobs_run(executor, body, message):
    with pytest.raises(BlendrError, match=f"{message}.*max_rows"):
        run_all(executor, [body], Resources())
    assert run_all(executor, [Path.cwd], Resources())[0]["pid"] != os.getpid()


def test_abort_interrupts_only_the_given_jobs(executor, tmp_path):
    flag = tmp_path / "flag"
    kept = executor.submit(make_job(make_path_waiter(flag)), {}, Resources())
    aborted = [executor.submit(partial(time.sleep, 1000), {}, Resources()) for _ in range(2)]
    last = executor.submit(flag.touch, {}, Resources())
    time.sleep(0.05)
    executor.abort(aborted)
    last.result(TIMEOUT_SECONDS)
    assert kept.result(TIMEOUT_SECONDS)["value"] is None
    assert all(future.cancelled() for future in aborted)
