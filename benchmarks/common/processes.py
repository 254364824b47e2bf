"""Timing a Python process, with its start-up."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Timing(NamedTuple):
    wall_seconds: float
    cpu_seconds: float


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_python(label: str, directory: Path, *arguments: str) -> Timing:
    """Run Python with `arguments` in `directory`, and print its wall and CPU time."""
    start_time, start_cpu_seconds = time.perf_counter(), _get_child_cpu_seconds()
    process = subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(f"{label} failed:\n{process.stderr}")
    timing = Timing(time.perf_counter() - start_time, _get_child_cpu_seconds() - start_cpu_seconds)
    print(f"{label:32}{timing.wall_seconds:7.2f} s wall{timing.cpu_seconds:7.2f} s CPU", flush=True)
    return timing


def print_speedup(label: str, reference: Timing, timing: Timing) -> None:
    """Print how many times as fast as `reference` `timing` is."""
    wall_ratio, cpu_ratio = reference.wall_seconds / timing.wall_seconds, reference.cpu_seconds / timing.cpu_seconds
    print(f"{label:32}{wall_ratio:7.2f} x wall{cpu_ratio:7.2f} x CPU", flush=True)
