"""The speed and the test error of a trained workspace's blend, without and with time limits.

OMP_NUM_THREADS=1 python -m benchmarks.prediction.time_limit WORKSPACES [NAME...] [--microseconds 100 30]

Each limit is per row, for a batch of 20,000 rows. `export` is given a CPU clock, so other processes do not matter.
`python -m benchmarks.competitors.autogluon_fit OUT NAME --latency` measures AutoGluon in the same way.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import blendr
from benchmarks.common.contests import Contest, load_contests
from benchmarks.common.latency import BATCH_ROW_COUNT, describe_latency
from benchmarks.prediction.workspaces import copy_workspace
from blendr.prediction.directory import read_manifest
from blendr.workspace import Workspace


def print_limited_blend(contest: Contest, workspace: Workspace, microseconds: float | None) -> None:
    """Export within `microseconds` per row, and print the result's scores and speed."""
    max_seconds = microseconds and microseconds * 1e-6 * BATCH_ROW_COUNT
    with patch("blendr.prediction.timing.perf_counter", time.process_time):
        directory = workspace.export(workspace.root / "predictor", max_seconds=max_seconds, rows=BATCH_ROW_COUNT)
    manifest, predictor = read_manifest(directory) or {}, blendr.load(directory)
    test = pd.read_csv(contest.directory / "test.csv")
    error = contest.compute_error(predictor.submit(test, workspace.root / "submission.csv"))
    score = manifest["time_limit"]["score"] if microseconds else workspace.load(manifest["name"]).score
    estimate = manifest["timing"]["seconds"] / BATCH_ROW_COUNT * 1e6
    print(f"{contest.name}, limit {microseconds}: cross-fitted {score:.6g}, test error {error:.6g}")
    print(f"  {describe_latency(predictor.predict, test)}; export estimated {estimate:.1f} µs per row")
    print(f"  {len(manifest['members'])} members: {', '.join(manifest['members'])}", flush=True)


def main() -> None:
    """Print each competition's blend at each limit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspaces", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--microseconds", type=float, nargs="+", default=[0, 100, 30], help="0 is no limit")
    options = parser.parse_args()
    for contest in load_contests(options.names):
        with tempfile.TemporaryDirectory() as directory:
            workspace = copy_workspace(options.workspaces / contest.name, Path(directory, "workspace"))
            for microseconds in options.microseconds:
                print_limited_blend(contest, workspace, microseconds or None)


if __name__ == "__main__":
    main()
