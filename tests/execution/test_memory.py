"""Container limits, and the worker's cache budget."""

import numpy as np
import pytest

from blendr.arrays.memory import get_available_bytes
from blendr.execution.worker_state import MIN_ENTRY_BYTES, WorkerState

CGROUP_V1_FILES = {
    "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/abc\n0::/\n",  # the container's own cgroup is mounted at the root
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "700\n",
    "sys/fs/cgroup/memory/memory.stat": "total_rss 500\ntotal_inactive_file 150\ntotal_active_file 50\n",
}
CGROUP_V2_FILES = {
    "proc/self/cgroup": "0::/job/step\n",  # only the parent has a limit
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": "1000\n",
    "sys/fs/cgroup/job/memory.current": "700\n",
    "sys/fs/cgroup/job/memory.stat": "anon 500\ninactive_file 150\nactive_file 50\n",
}


@pytest.mark.parametrize("files", [CGROUP_V1_FILES, CGROUP_V2_FILES], ids=["v1", "v2"])
def test_available_memory_is_the_cgroup_limit_minus_unreclaimable_usage(tmp_path, files):
    assert get_available_bytes(tmp_path) > 1000
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert get_available_bytes(tmp_path) == 500


def test_the_cache_evicts_the_least_recently_used_entry_but_no_pinned_input():
    state = WorkerState()
    state.max_bytes = 2 * MIN_ENTRY_BYTES
    state.add_input("dataset", np.empty(10 * MIN_ENTRY_BYTES, np.uint8))
    computed_keys = []
    for key in "abacab":
        state.get_or_compute("dataset", key, lambda key=key: computed_keys.append(key) or np.empty(1))
        state.evict_to_budget()
    assert computed_keys == list("abcb")
    assert state.input_keys == {"dataset"}

    state.pinned_keys = set()
    state.evict_to_budget()
    assert state.input_keys == set()
