"""The memory that is available to this process, within the limits of its container."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

MIN_CHECKED_BYTES = 50_000_000  # a smaller allocation is not worth reading the limits for
BYTES_PER_GIB = 2**30


class _CgroupFiles(NamedTuple):
    mount_directory: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, str]  # in memory.stat


# By the controller list of a line in /proc/self/cgroup, which is empty for cgroup v2.
_CGROUP_FILES = {
    "": _CgroupFiles("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _CgroupFiles(
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def get_available_bytes(root: Path = Path("/")) -> int:
    """Return the bytes that can be allocated without swapping, or exceeding a cgroup limit found under `root`."""
    return max(0, min([int(psutil.virtual_memory().available), *_iterate_cgroup_headroom(root)]))


def get_free_swap_bytes() -> int:
    """Return the bytes of unused swap space."""
    return int(psutil.swap_memory().free)


def check_memory(byte_count: int, description: str) -> None:
    """Raise MemoryError if `byte_count` exceeds the free memory and swap space.

    Linux would grant the allocation, and kill the process without a message once it is written to.
    """
    if byte_count >= MIN_CHECKED_BYTES and byte_count > (free_bytes := get_available_bytes() + get_free_swap_bytes()):
        raise MemoryError(
            f"{description} need {byte_count / BYTES_PER_GIB:.2f} GiB, but {free_bytes / BYTES_PER_GIB:.2f} GiB "
            "is free. Use fewer members, or free some memory."
        )


def _iterate_cgroup_headroom(root: Path) -> Iterator[int]:
    """Yield the bytes left under the limit of this process's cgroup, and under that of each ancestor."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if files := _CGROUP_FILES.get(controllers):
            cgroup = PurePosixPath(path.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                # A container mounts only part of the hierarchy, and cgroup v2 writes "max" for no limit.
                with suppress(OSError, ValueError):
                    yield _read_headroom(root / files.mount_directory / ancestor, files)


def _read_headroom(directory: Path, files: _CgroupFiles) -> int:
    limit_bytes = int((directory / files.limit_file).read_text())
    usage_bytes = int((directory / files.usage_file).read_text())
    statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    reclaimable_bytes = sum(int(statistics.get(key, 0)) for key in files.page_cache_keys)
    return limit_bytes - usage_bytes + reclaimable_bytes
