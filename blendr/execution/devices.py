"""The GPUs of this machine, listed without initializing CUDA in this process."""

import os
import subprocess
import sys
from functools import cache

QUERY_TIMEOUT_SECONDS = 30
PROBE_TIMEOUT_SECONDS = 120


def list_gpu_devices() -> tuple[str, ...]:
    """Return a value of CUDA_VISIBLE_DEVICES for each NVIDIA GPU that this process may use."""
    listing = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listing is None:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        try:
            listing = subprocess.check_output(command, text=True, timeout=QUERY_TIMEOUT_SECONDS)
        except (OSError, subprocess.SubprocessError):  # no NVIDIA driver
            return ()
    return tuple(listing.replace(",", " ").split())


def can_use_gpu(probe: str) -> bool:
    """Return whether this machine has a GPU, and the Python source `probe` runs on it without an error."""
    devices = _list_gpu_devices_once(os.environ.get("CUDA_VISIBLE_DEVICES"))
    return bool(devices) and _run_probe(probe, devices[0])


@cache
def _list_gpu_devices_once(visible_devices: str | None) -> tuple[str, ...]:
    """Cache `list_gpu_devices` for each value of CUDA_VISIBLE_DEVICES, in which -1 hides all GPUs."""
    return () if visible_devices == "-1" else list_gpu_devices()


@cache
def _run_probe(probe: str, device: str) -> bool:
    # A subprocess, because a process keeps the device memory of its CUDA context until it exits.
    command = [sys.executable, "-P", "-c", probe]  # -P: no file of the working directory shadows the library
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": device}
    try:
        subprocess.run(command, env=environment, capture_output=True, check=True, timeout=PROBE_TIMEOUT_SECONDS)
    except subprocess.SubprocessError:
        return False
    return True
