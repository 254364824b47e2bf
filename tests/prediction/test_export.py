"""An exported predictor stands alone, and an export that fails leaves the old one."""

import errno
import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import blendr
from blendr.models import Linear
from tests.helpers.workspaces import write_competition

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "code-competitions.md"
SCRIPT = """
import pandas as pd
import blendr
from _scaling import FACTOR

def add_price(table):
    import _lazy

    prices = pd.read_csv("../prices.csv").set_index("colour").price
    return table.assign(price=_lazy.square(table.colour.map(prices) * table.a) * FACTOR)

blendr.open().train("own", blendr.models.Linear(), features=add_price)
blendr.open().train("lgbm", blendr.models.LightGBM(n_estimators=10), features="encoded")
"""


def test_the_manual_page_runs_offline_in_a_fresh_environment(workspace, cli, tmp_path, monkeypatch):
    ws = workspace(folds=2)
    for path in Path("pipelines").glob("[!_]*.py"):
        path.unlink()
    Path("pipelines/own.py").write_text(SCRIPT)
    Path("pipelines/_scaling.py").write_text("FACTOR = 2")
    Path("pipelines/_lazy.py").write_text("def square(values):\n    return values**2")
    Path("../prices.csv").write_text("colour,price\nred,1\ngreen,2\nblue,5\n")
    train_code, install_code, predict_code = re.findall(r"```\w+\n(.*?)```", MANUAL_PAGE.read_text("utf-8"), re.S)[:3]
    for line in train_code.splitlines():
        cli(*shlex.split(line, comments=True)[1:])
    expected = pd.read_csv(ws.submit()).y

    notebook_directory = tmp_path / "scoring" / "notebook"
    shutil.copytree("predictor", notebook_directory / "predictor")
    hidden_test = pd.concat([pd.read_csv("../data/test.csv")] * 10, ignore_index=True)
    hidden_test.assign(id=hidden_test.index).to_csv(notebook_directory / "test.csv", index=False)
    monkeypatch.chdir(notebook_directory)
    for directory in (ws.root, tmp_path / "data"):
        directory.rename(f"{directory}.moved")  # deleting it would break the workers that started in it
    (tmp_path / "prices.csv").unlink()

    # The new environment sees this one's libraries, but not the `.pth` file of an editable blendr.
    venv.create(tmp_path / "venv", symlinks=True)
    site_packages = next((tmp_path / "venv").glob("lib/*/site-packages"))
    (site_packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    python = tmp_path / "venv" / "bin" / "python"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(f"{python} -m {install_code.strip()} --no-compile", shell=True, check=True, env=environment)
    check = f"assert blendr.__file__.startswith({str(site_packages)!r})"
    subprocess.run([python, "-W", "error::UserWarning", "-c", predict_code + check], check=True, env=environment)
    submission = pd.read_csv("submission.csv")
    assert submission.id.tolist() == hidden_test.index.tolist()
    np.testing.assert_allclose(submission.y, np.tile(expected, 10), atol=1e-6)


@pytest.fixture
def two_members(workspace):
    """A workspace with the members `old` and `new`, and `old` exported to `predictor`."""
    ws = workspace(folds=2)
    ws.train("old", Linear())
    ws.train("new", Linear(alpha=1000))
    ws.export("predictor", "old")
    return ws


def test_a_full_disk_leaves_the_old_predictor(two_members, monkeypatch):
    for successful_write_count in range(4):
        outcomes = iter(range(successful_write_count, -1, -1))

        def sync_or_fail(descriptor, outcomes=outcomes):
            if not next(outcomes):
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(blendr.StoreError, match="No space"):
            patch.setattr(os, "fsync", sync_or_fail)
            two_members.export("predictor", "new")
        assert blendr.load("predictor").root.name == "old"


def test_a_kill_leaves_the_old_predictor_and_the_next_export_cleans_up(two_members):
    code = """
import os, signal, blendr
replace = os.replace
os.replace = lambda old, new: os.kill(os.getpid(), signal.SIGKILL) if "manifest" in str(new) else replace(old, new)
blendr.open().export("predictor", "new")
"""
    Path("predictor/notes.txt").write_text("kept")
    names = set(os.listdir("predictor"))
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert blendr.load("predictor").root.name == "old"
    assert blendr.load(two_members.export("predictor", "new")).root.name == "new"
    assert [Path(name).suffix for name in names ^ set(os.listdir("predictor"))] == [".pkl", ".pkl"]


def test_other_directories_and_damaged_predictors_are_refused(two_members):
    with pytest.raises(blendr.InputError, match="is not a predictor"):
        two_members.export("pipelines", "old")
    with pytest.raises(blendr.InputError, match="has no predictor's manifest"):
        blendr.load("oof")
    next(Path("predictor").glob("*.pkl")).write_bytes(b"truncated")
    with pytest.raises(blendr.StoreError, match="damaged"):
        blendr.load("predictor")


def test_other_versions_are_listed(two_members):
    path = Path("predictor/manifest.json")
    manifest = json.loads(path.read_text())
    manifest["versions"] |= {"numpy": "1.0", "python": "3.1.0"}
    path.write_text(json.dumps(manifest))
    with pytest.warns(UserWarning, match=rf"numpy 1.0 \(installed: {np.__version__}\)"):
        blendr.load("predictor")
    path.write_text(json.dumps(manifest | {"has_bytecode": True}))
    with pytest.raises(blendr.InputError, match=r"bytecode.*python 3\.1\.0"):
        blendr.load("predictor")


def test_a_function_that_reads_other_rows_is_refused(workspace):
    ws = workspace(folds=2)
    ws.train("centered", Linear(), features=lambda table: table.assign(c=table.a - table.a.mean()))
    with pytest.raises(blendr.InputError, match="computes 'c' from all rows"):
        ws.export("predictor", "centered", allow_batch_dependence=True)
    member = ws.train("lagged", Linear(), features=lambda table: table.assign(lag=table.a.shift()))
    with pytest.raises(blendr.InputError, match="'lag' from other rows of the same batch"):
        ws.export("predictor", "lagged")
    assert not Path("predictor").exists()
    predictor = blendr.load(ws.export("predictor", "lagged", allow_batch_dependence=True))
    np.testing.assert_allclose(predictor.predict("../data/test.csv"), member.test[:, 0], atol=1e-6)


def test_a_function_that_reads_an_absolute_path_predicts_but_is_not_exported(workspace, tmp_path):
    ws = workspace(folds=2)
    path = tmp_path / "offset.txt"
    path.write_text("3")
    member = ws.train("own", Linear(), features=lambda table: table.assign(c=(table.a + int(path.read_text())) ** 2))
    np.testing.assert_allclose(ws.predict("../data/test.csv", "own"), member.test[:, 0], atol=1e-6)
    with pytest.raises(blendr.InputError, match=r"reads .*offset\.txt"):
        ws.export("predictor", "own")


def test_a_cached_function_is_exported_without_its_cache(workspace):
    ws = workspace(folds=2)

    @joblib.Memory(ws.root / ".blendr/features", verbose=0).cache
    def add_square(table):
        return table.assign(square=table.a**2)

    ws.train("cached", Linear(), features=add_square)
    ws.export("predictor", "cached")
    shutil.rmtree(".blendr")
    _, new_rows = write_competition(ws.root / "other", seed=1)
    assert len(blendr.load("predictor").predict(new_rows)) == len(new_rows)
    assert not Path(".blendr").exists()
