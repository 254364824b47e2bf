"""Time and peak memory of every command and workspace call on a synthetic store, and of blends of one large array.

python -m benchmarks.blending.scale ROWS MEMBERS [COMMAND...]     # as in: 500000 100 "blend --method hill" report
python -m benchmarks.blending.scale ROWS MEMBERS --calls
python -m benchmarks.blending.scale ROWS MEMBERS --api [METHOD...]   # by default, every method
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import blendr
from benchmarks.common.synthetic import make_members
from blendr.blenders import METHODS

COMMANDS = [
    "--help", "init . --metric auc --force", "list", "show m0", "audit", "blend", "submit --out s.csv", "check s.csv",
    "record 0.8", "history", "compare m0 m1", "diversity", "report", "import team", "remove team",
]  # fmt: skip
CALLS = [
    "ws = blendr.init('.', 'auc')", "ws.y, list(ws.folds)", "ws.list()", "member = ws.load('m0')",
    "ws.add('again', member.oof, member.test)", "ws.remove('again')", "ws.audit()", "blend = ws.blend()",
    "blend.plot(), blend.plot_weights(), blend.plot_correlations()", "ws.submit(out='s.csv')", "ws.check('s.csv')",
    "ws.record(1, 0.8), ws.history(), ws.rebuild(1)", "ws.compare('m0', 'm1')", "ws.diversity().members",
    "ws.report()", "ws.import_('team')",
]  # fmt: skip
SHORT_SEARCH_OPTIONS = {"hill": {"rounds": 5}, "boost": {"rounds": 5}, "optuna": {"trials": 3}}  # same memory
KIB_PER_GIB = 2**20


def fill_workspace(directory: Path, row_count: int, member_count: int) -> None:
    oof, y = make_members("binary", row_count, member_count)
    pd.DataFrame({"id": range(row_count), "y": y}).to_csv(directory / "train.csv", index=False)
    sample = pd.DataFrame({"id": range(row_count, row_count + row_count // 2), "y": 0.5})
    sample.to_csv(directory / "sample_submission.csv", index=False)
    (directory / "team").mkdir()
    pd.DataFrame({"id": range(row_count), "pred": oof[:, 0]}).to_csv(directory / "team" / "oof_team.csv", index=False)
    sample.assign(y=oof[: row_count // 2, 0]).to_csv(directory / "team" / "test_team.csv", index=False)
    ws = blendr.init(directory, "auc", root=directory)
    for index in range(member_count):
        column = np.ascontiguousarray(oof[:, index])
        ws.add(f"m{index}", column, column[: row_count // 2])


def print_usage(label: str, started: float, usage: resource.struct_rusage | None = None) -> None:
    """Without a child's `usage`, the CPU time and the peak are this process's so far."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    times = f"{time.perf_counter() - started:7.2f} s {usage.ru_utime + usage.ru_stime:7.2f} CPU s"
    print(f"{label:64}{times} {usage.ru_maxrss / KIB_PER_GIB:6.2f} GiB", flush=True)


def time_commands(commands: list[str]) -> None:
    for command in commands:
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-m", "blendr", *command.split()], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        print_usage(command, started, usage)


def time_calls() -> None:
    namespace = {"blendr": blendr}
    for call in CALLS:
        started = time.perf_counter()
        exec(call, namespace)
        print_usage(call, started)


def time_method(row_count: int, member_count: int, method: str) -> None:
    oof, y = make_members("binary", row_count, member_count)
    metric = "accuracy" if method == "vote" else "auc"
    started = time.perf_counter()
    curve = blendr.blend(oof, y, metric, method, **SHORT_SEARCH_OPTIONS.get(method, {})).curve
    print_usage(f"{method}, with {len(curve)} points of its curve", started)


def time_methods(row_count: int, member_count: int, methods: list[str]) -> None:
    """Run each method in a process of its own. Its peak includes the caller's array."""
    for method in methods or METHODS:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            executor.submit(time_method, row_count, member_count, method).result()


if __name__ == "__main__":
    row_count, member_count, arguments = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    if arguments[:1] == ["--fill"]:
        fill_workspace(Path(arguments[1]), row_count, member_count)
        sys.exit()
    print(
        f"{row_count:,} x {member_count}: OOF predictions of {row_count * member_count * 4 / 2**30:.2f} GiB",
        flush=True,
    )
    if arguments[:1] == ["--api"]:
        time_methods(row_count, member_count, arguments[1:])
        sys.exit()
    with tempfile.TemporaryDirectory() as directory:
        # In a separate process, because a child's peak memory starts from its parent's.
        subprocess.run(
            [sys.executable, "-m", __spec__.name, str(row_count), str(member_count), "--fill", directory], check=True
        )
        with chdir(directory):
            time_calls() if arguments == ["--calls"] else time_commands(arguments or COMMANDS)
