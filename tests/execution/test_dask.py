"""Training on a real Dask scheduler and worker processes, all on 127.0.0.1."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import blendr
from blendr.execution.base import Resources
from blendr.models import LightGBM

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and two workers that start in a directory of their own."""
    (tmp_path / "elsewhere").mkdir()
    options = {"n_workers": 0, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"})
        )
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--resources", "GPU=1 MEMORY=1e9"]
        workers = [
            subprocess.Popen(command, cwd=tmp_path / "elsewhere", env=os.environ | {"OMP_NUM_THREADS": "1"})
            for _ in range(2)
        ]
        for worker in workers:
            stack.enter_context(worker)
            stack.callback(worker.kill)
        scheduler.wait_for_workers(2, timeout=120)
        yield scheduler.scheduler_address, workers


def test_a_cluster_gives_the_local_results_even_if_a_worker_is_killed(workspace, cluster, tmp_path):
    from blendr.execution.dask import get_dask_executor

    address, workers = cluster
    killed_pid, log_path = workers[0].pid, str(tmp_path / "log_path")

    class LoggingRidge(Ridge):
        def fit(self, X, y):
            from blendr.execution.worker_state import WORKER_STATE

            with open(log_path, "a") as file:
                print(os.getpid(), *(id(WORKER_STATE.get_input(key)) for key in WORKER_STATE.input_keys), file=file)
            if os.getpid() == killed_pid:
                os.kill(killed_pid, 9)
            while str(killed_pid) not in Path(log_path).read_text().split():
                time.sleep(0.05)
            return super().fit(X, y)

    local = workspace("regression", "rmse")
    remote = blendr.open()
    remote.settings.cluster = address
    assert np.allclose(remote.train("remote", LoggingRidge()).oof, local.train("local", Ridge()).oof, rtol=1e-12)
    assert workers[0].wait(timeout=60) != 0
    fits = [line.split() for line in Path(log_path).read_text().splitlines()]
    survivor_dataset_ids = [dataset_ids for pid, *dataset_ids in fits if int(pid) == workers[1].pid]
    assert survivor_dataset_ids == [survivor_dataset_ids[0][:1]] * 5  # every fold, from one copy of the data
    remote_member = remote.train("remote", LightGBM(num_leaves=7))
    assert len(list(Path(".blendr/models").glob(remote_member.info["key"].split("-")[0] + "*.fit"))) == 5
    assert remote.train("remote", LightGBM()).info["hash"] == local.train("local", LightGBM()).info["hash"]

    def count_cache_entries():
        from blendr.execution.worker_state import WORKER_STATE

        return len(WORKER_STATE)

    def get_reserved_gpu_count():
        state = distributed.get_worker().state
        return state.total_resources["GPU"] - state.available_resources["GPU"]

    executor = get_dask_executor(address)
    assert executor.submit(get_reserved_gpu_count, {}, Resources()).result(60) == 0
    gpu_resources = Resources(gpu_library="XGBoost", memory_bytes=10**12)  # more memory than any worker declares
    assert executor.submit(get_reserved_gpu_count, {}, gpu_resources).result(60) == 1

    with distributed.Client(address, set_as_default=False) as client:
        (count_before_release,) = client.run(count_cache_entries).values()
        executor.release_inputs()
        (count_after_release,) = client.run(count_cache_entries).values()
    assert count_before_release > 1
    assert count_after_release == 0
