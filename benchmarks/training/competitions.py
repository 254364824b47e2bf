"""`init`, `run`, `blend` and `submit` with defaults on each competition, scored on its `solution.csv`.

python -m benchmarks.training.competitions [NAME...] [--directory KEEP]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import blendr
from benchmarks.common.contests import Contest, load_contests
from benchmarks.common.pools import load_pool


def run_command(directory: Path, *arguments: str) -> str:
    process = subprocess.run(
        [sys.executable, "-m", "blendr", *arguments], cwd=directory, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(f"blendr {' '.join(arguments)} failed in {directory}:\n{process.stderr}")
    return process.stdout


def run_contest(contest: Contest, directory: Path) -> tuple[float, float, float]:
    """The test errors of the blend and of the best single member, and the members' seconds of fitting in all."""
    if not (directory / "blendr.toml").exists():
        directory.mkdir(parents=True, exist_ok=True)
        run_command(directory, *contest.get_init_arguments())
    run_command(directory, "run")
    seconds = sum(info["seconds"] for info in blendr.open(directory).list() if info["kind"] == "trained")
    best = json.loads(run_command(directory, "blend", "--json"))["best_single"]["name"]
    run_command(directory, "submit", "--out", "blend.csv")
    run_command(directory, "submit", best, "--out", "single.csv")
    return contest.compute_error(directory / "blend.csv"), contest.compute_error(directory / "single.csv"), seconds


def compute_pool_errors(contest: Contest) -> tuple[float, float]:
    """The test errors of `auto` on the ready pool, and of the pool's best single member."""
    pool = load_pool(contest.directory / "pool.npz", contest.name)
    auto = blendr.blend(pool.oof, pool.y, metric=pool.metric, folds=pool.folds).predict(pool.test)
    return pool.compute_error(pool.y_test, auto), pool.compute_error(pool.y_test, pool.test[:, pool.find_best_member()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--directory", type=Path, help="keep the workspaces here, and reuse those already there")
    options, gains = parser.parse_args(), []
    print(
        "| competition | metric | fits, s | best single | blend | gain | pool's single | pool's auto | gain on that |"
    )
    print("| --- | --- | --- | --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as temporary:
        for contest in load_contests(options.names):
            blend, single, seconds = run_contest(contest, (options.directory or Path(temporary)) / contest.name)
            cells = [contest.name, contest.metric, f"{seconds:.0f}", f"{single:.5g}", f"{blend:.5g}"]
            cells += [f"{1 - blend / single:.1%}", "", "", ""]
            if (contest.directory / "pool.npz").exists():
                auto, pool_single = compute_pool_errors(contest)
                gains.append(1 - blend / auto)
                cells[-3:] = f"{pool_single:.5g}", f"{auto:.5g}", f"{gains[-1]:.1%}"
            print(f"| {' | '.join(cells)} |", flush=True)
    if gains:
        print(f"\nThe mean gain on `auto` over the pools is {np.mean(gains):.2%}.")


if __name__ == "__main__":
    main()
