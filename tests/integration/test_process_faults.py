"""Real processes that crowd each other, are killed, or cannot write. BLENDR_KILLS sets the number of kills."""

import ctypes
import hashlib
import itertools
import multiprocessing
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import blendr

COMMANDS = ("train", "import", "blend", "submit")


@pytest.fixture(scope="module")
def processes():
    """Children start from a server that has imported everything once."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    modules = ("importing", "workspace.blend", "workspace.submit", "training.session", "training.trainer", "models")
    context.set_forkserver_preload(
        ["pytest", "filelock", "sklearn.linear_model", *(f"blendr.{name}" for name in modules)]
    )
    return context


@pytest.fixture
def ws(workspace):
    ws = workspace("regression", "rmse", workers=1, folds=2)
    for name in ("a", "b"):
        add_constant_member(ws, name, 1)
    ws.submit(ws.blend(method="mean", name="mix"))
    return ws


def add_constant_member(ws, name, level):
    """Add a member whose value identifies the write."""
    ws.add(name, np.full(300, float(level)), np.full(150, float(level)))


def run_command(ws, command, step):
    if command == "train":
        ws.train("a", Ridge(alpha=step), features=["a", "b"])
    elif command == "import":
        path = ws.root.parent / "theirs" / "b.npz"
        path.parent.mkdir(exist_ok=True)
        np.savez(path, oof=np.full(300, 1 + 1 / step), test=np.full(150, 1 + 1 / step))
        ws.import_(path, force=True)
    elif command == "blend":
        ws.blend(name="mix", weights={"a": 1 / step, "b": 1 - 1 / step})
    else:
        ws.submit("mix", ws.root / "out.csv" if step % 2 else None)


def assert_consistent(ws):
    metadata, errors = ws.store.read_all_metadata()
    assert not errors
    assert {"a", "b", "mix"} <= set(metadata)
    for name, info in metadata.items():
        member = ws.load(name)
        content = b"".join(member.arrays[key].tobytes() for key in sorted(member.arrays) if key != "fold_test")
        assert hashlib.sha256(content).hexdigest().startswith(info["hash"])
    for name, pinned in metadata["mix"]["pins"].items():
        assert ws.store.load(name, content_hash=pinned).info["hash"] == pinned
    history = ws.history()
    assert [entry["number"] for entry in history] == list(range(1, len(history) + 1))
    ledger_hashes = {entry["sha256"] for entry in history}
    for path in (*ws.root.glob("out.csv"), *ws.root.glob("submissions/*.csv")):
        assert hashlib.sha256(path.read_bytes()).hexdigest() in ledger_hashes
    rebuilt = ws.rebuild(len(history), ws.root.parent / "again.csv")
    assert hashlib.sha256(rebuilt.read_bytes()).hexdigest() == history[-1]["sha256"]


def write_repeatedly(root, writer_index, barrier):
    ws = blendr.open(root)
    barrier.wait()
    for step in range(3):
        add_constant_member(ws, f"own_{writer_index}_{step}", writer_index)
        add_constant_member(ws, "a", writer_index)
        ws.submit("a")


def test_eight_writers_at_once_lose_nothing(ws, processes):
    barrier = processes.Barrier(8)
    writers = [
        processes.Process(target=write_repeatedly, args=(ws.root, writer_index, barrier)) for writer_index in range(8)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 8
    assert len(ws.list()) == 3 + 24
    assert len(ws.history()) == 1 + 24
    assert_consistent(ws)


def run_command_forever(root, command, first_step, sender):
    ws = blendr.open(root)
    for step in itertools.count(first_step):
        start_time = time.perf_counter()
        run_command(ws, command, step)
        sender.send(time.perf_counter() - start_time)


def test_a_kill_at_any_moment_loses_nothing_and_blocks_nothing(ws, processes):
    ws.remove("a", force=True)  # training replaces only a trained member
    run_command(ws, "train", 1)
    rng = np.random.default_rng(0)
    for kill_index in range(int(os.environ.get("BLENDR_KILLS", "8"))):
        receiver, sender = processes.Pipe(duplex=False)
        child = processes.Process(
            target=run_command_forever, args=(ws.root, COMMANDS[kill_index % 4], 2 + 1000 * kill_index, sender)
        )
        child.start()
        sender.close()
        # Two completed runs show that the last kill left no lock; the second one's duration scales the delay.
        receiver.recv()
        time.sleep(receiver.recv() * rng.uniform(0, 2))
        child.kill()
        child.join()
        assert_consistent(ws)
    for command in COMMANDS:
        run_command(ws, command, 4)
    assert not [path for directory in ("oof", "submissions/ledger") for path in Path(directory).glob(".*draft")]


def fill_the_disk(root):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))  # Python ignores the signal, so writes fail part-way


def make_read_only(root):
    for path in (root, *root.rglob("*")):
        path.chmod(0o555)
    if os.geteuid() == 0:  # root obeys permissions only once it gives up its capabilities
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0


def try_to_write(root, break_writes):
    ws = blendr.open(root)
    np.savez(root.parent / "new.npz", oof=np.ones(300))
    break_writes(root)
    for attempt in (
        lambda: add_constant_member(ws, "a", 5),
        lambda: ws.import_(root.parent / "new.npz"),
        lambda: ws.train("c", Ridge()),
        *(lambda command=command: run_command(ws, command, 3) for command in ("blend", "submit")),
    ):
        with pytest.raises(blendr.BlendrError, match="Cannot write"):
            attempt()
    assert len(ws.list()) == 3
    assert len(ws.history()) == 1
    assert ws.audit("a")[0].severity == "note"
    os._exit(0)  # without waiting for the idle training workers


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and capabilities")
@pytest.mark.parametrize("break_writes", [fill_the_disk, make_read_only])
def test_a_workspace_that_cannot_be_written_says_so_and_stays_readable(ws, processes, break_writes):
    before = {name: ws.store.get_path(name).read_bytes() for name in ws.store.list_names()}
    child = processes.Process(target=try_to_write, args=(ws.root, break_writes))
    child.start()
    child.join(120)
    child.kill()
    for path in (ws.root, *ws.root.rglob("*")):
        path.chmod(0o755)
    assert child.exitcode == 0
    assert all(ws.store.get_path(name).read_bytes() == content for name, content in before.items())
    assert not list(ws.root.rglob("*draft"))
    assert_consistent(ws)
