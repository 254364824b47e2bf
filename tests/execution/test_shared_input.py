"""Workers map one copy of a large input."""

import errno
import gc
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.execution import shared_input
from blendr.execution.base import Resources
from blendr.execution.local import LocalExecutor
from blendr.execution.shared_input import share_input
from blendr.training.dataset import Dataset

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="reads the memory maps of Linux")

VALUE_COUNT = 2_000_000


@pytest.fixture(scope="module")
def executor():
    executor = LocalExecutor(1)
    yield executor
    executor.shut_down()


def apply_in_worker(executor, input_key, value, function):
    def run_job():
        from blendr.execution.worker_state import WORKER_STATE

        return function(WORKER_STATE.get_input(input_key))

    return executor.submit(run_job, {input_key: value}, Resources()).result(120)


def test_worker_maps_a_deleted_file_and_its_writes_stay_private(executor):
    def overwrite_array(array):
        import psutil

        total, address = array.sum(), array.ctypes.data
        array[:] = 0
        for region in psutil.Process().memory_maps(grouped=False):
            start, stop = (int(bound, 16) for bound in region.addr.split("-"))
            if start <= address < stop:
                return total, region.path

    values = np.arange(VALUE_COUNT)
    first_total, first_path = apply_in_worker(executor, "first", values, overwrite_array)
    second_total, second_path = apply_in_worker(executor, "second", values, overwrite_array)
    assert first_total == second_total == values.sum()
    assert first_path == second_path
    assert first_path.startswith(tempfile.gettempdir())
    assert not Path(first_path).exists()


def test_every_column_type_arrives_unchanged(executor, monkeypatch):
    monkeypatch.setattr(shared_input, "MIN_SHARED_BYTES", 0)
    frame = pd.DataFrame(
        {
            "float": np.array([0.5, np.nan, 2], dtype=np.float32),
            "nullable": pd.array([1, None, 3], dtype="Int64"),
            "text": pd.array(["a", None, "é"], dtype="string[pyarrow]"),
            "category": pd.Categorical(["x", "y", None]),
            "date": pd.date_range("2024-01-01", periods=3, tz="UTC"),
            "object": [[1], "b", None],
        }
    )
    dataset = Dataset(frame, Target(Task("regression", 1), np.ones((3, 1))), Folds(np.arange(3)), 3)
    pd.testing.assert_frame_equal(apply_in_worker(executor, "table", dataset, lambda value: value.frame), frame)


def test_file_is_closed_when_its_value_is_freed():
    gc.collect()
    descriptor_count = psutil.Process().num_fds()
    values = np.zeros(VALUE_COUNT)
    share_input(values)
    assert psutil.Process().num_fds() == descriptor_count + 1
    del values
    assert psutil.Process().num_fds() == descriptor_count


def test_input_is_copied_if_the_temporary_directory_is_full(executor, monkeypatch):
    def raise_disk_full(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    assert apply_in_worker(executor, "copied", np.ones(VALUE_COUNT), np.sum) == VALUE_COUNT
