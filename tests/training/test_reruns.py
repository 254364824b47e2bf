"""`blendr run`: what is refitted, what is resumed, and what a failure affects."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import blendr
from tests.helpers.workspaces import restore_sigint_handler

SHARED = """
import time
from pathlib import Path
from sklearn.linear_model import Ridge

SCALE = 2

def record_call(name):
    with open(Path(r"{root}") / name, "a") as file:
        file.write(".")

def scaled(column):
    return column * SCALE

def features(table):
    return table.assign(c=scaled(table.a) ** 2, keep=table.colour.isin({{"red", "green", "pink"}}))

class SpyRidge(Ridge):
    def fit(self, X, y):
        record_call("fits")
        while len(Path(r"{root}", "fits").read_text()) > 2 and Path(r"{root}", "pause").exists():
            time.sleep(0.05)
        return super().fit(X, y)
"""
SCRIPT = "import blendr\nfrom _shared import SpyRidge, features\n\nws = blendr.open()\n"


@pytest.fixture
def scripts(workspace, working_directory):
    """Call with the text of each script, for a workspace that has only those."""

    def write_scripts(workers=None, **texts):
        workspace("regression", "rmse", workers=workers)
        shutil.rmtree("pipelines")
        Path("pipelines").mkdir()
        Path("pipelines/_shared.py").write_text(SHARED.format(root=working_directory))
        for name, text in texts.items():
            Path(f"pipelines/{name}.py").write_text(SCRIPT + text + "\n")

    return write_scripts


def count_checkpoints():
    return len(list(Path(".blendr/fits").glob("*/[!.]*.npz")))


def edit_file(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def count_calls(name):
    return len(Path(name).read_text()) if Path(name).exists() else 0


def run_pipelines(cli):
    return [member["name"] for member in cli("run", "--json")["members"] if member["status"] == "trained"]


def test_a_rerun_refits_exactly_what_changed(scripts, cli):
    scripts(
        a="ws.train('plain', SpyRidge())\nws.train('a', SpyRidge(1), features=features)",
        b="ws.train('b', SpyRidge(2), features=features)",
    )
    assert run_pipelines(cli) == ["plain", "a", "b"]
    assert count_calls("fits") == 15

    edit_file("pipelines/_shared.py", "def scaled", "# A comment moves every line.\nUNUSED = 1\ndef scaled")
    assert run_pipelines(cli) == []
    edit_file("pipelines/b.py", "SpyRidge(2)", "SpyRidge(3)")
    assert run_pipelines(cli) == ["b"]
    assert count_calls("fits") == 20
    edit_file("pipelines/_shared.py", "column * SCALE", "SCALE * column * 1")  # other code, equal values
    assert run_pipelines(cli) == []

    for old, new in [("SCALE = 2", "SCALE = 3"), ("SCALE * column", "SCALE + column")]:
        edit_file("pipelines/_shared.py", old, new)
        assert run_pipelines(cli) == ["a", "b"]
    edit_file("pipelines/_shared.py", "fit(X, y)", "fit(X, y + 0)")
    assert run_pipelines(cli) == ["plain", "a", "b"]

    table = pd.read_csv("../data/train.csv")
    table.assign(a=table.a + 1).to_csv("../data/train.csv", index=False)
    assert run_pipelines(cli) == ["plain", "a", "b"]
    blendr.init("../data", "rmse", folds=3, force=True)
    assert run_pipelines(cli) == ["plain", "a", "b"]
    Path("oof/a.blendr.npz").write_bytes(Path("oof/a.blendr.npz").read_bytes()[:500])
    assert run_pipelines(cli) == ["a"]

    fits = count_calls("fits")
    subprocess.run([sys.executable, "pipelines/a.py"], check=True, capture_output=True)
    assert count_calls("fits") == fits


def test_a_file_that_a_feature_function_reads_is_part_of_it(scripts, cli):
    scripts(
        a="ws.train('a', SpyRidge(), features=lambda table: table.assign(c=table.a ** int(open('power.csv').read())))"
    )
    for power, expected in [("2", ["a"]), ("2", []), ("3", ["a"])]:
        Path("power.csv").write_text(power)
        assert run_pipelines(cli) == expected


def test_failing_scripts_do_not_stop_the_rest(scripts, cli):
    scripts(
        a="1 / 0",
        b="ws.train('bad', SpyRidge(alpha=-1))\nws.train('good', SpyRidge())",
        c="raise SystemExit(3)",
        d="ws.train('good', SpyRidge(5))",
        e="print('chatter')\nws.train('last', SpyRidge())",
    )
    errors = cli("run", status=1)
    assert "pipelines/a.py, line 5: ZeroDivisionError" in errors
    assert "Error in pipelines/b.py: 'bad' failed in fold" in errors
    assert "pipelines/b.py has already trained another member named 'good'" in errors
    assert "pipelines/e.py" not in errors
    assert blendr.open().store.list_names() == ["good", "last"]
    assert cli("run", "e", "--json")["failed"] == {}
    assert "There is no script f" in cli("run", "f", status=2)


def test_a_script_that_reads_a_member_waits_for_it(scripts, cli):
    scripts(
        a="ws.train('a', SpyRidge())\nws.add('copy', ws.load('a').oof)\nassert ws.train('b', SpyRidge(2)).score > 0"
    )
    cli("run")
    assert blendr.open().load("copy").score == blendr.open().load("a").score


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_name, status", [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_stopped_run_resumes_at_the_fold_it_reached(scripts, cli, signal_name, status):
    scripts(workers=1, a="ws.train('a', SpyRidge())")
    Path("pause").touch()
    with subprocess.Popen(
        [sys.executable, "-m", "blendr", "run"], stderr=subprocess.PIPE, preexec_fn=restore_sigint_handler
    ) as process:
        # The third fit can start while the checkpoints of the first two are still being written.
        while (count_calls("fits") < 3 or count_checkpoints() < 2) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(getattr(signal, signal_name))
        stderr = process.communicate(timeout=60)[1]  # the pipe closes only when the worker has ended too
    assert process.returncode == status
    assert b"Traceback" not in stderr
    assert blendr.open().store.list_names() == []
    Path("pause").unlink()
    assert run_pipelines(cli) == ["a"]
    assert count_calls("fits") == 3 + 3
    resumed = blendr.open().load("a").info["hash"]
    cli("remove", "a")
    cli("run")
    assert blendr.open().load("a").info["hash"] == resumed
