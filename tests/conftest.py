import os

# Before numpy loads: thread pools that spin while idle would slow the other pytest workers down.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import json
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import blendr
from blendr.cli import main
from tests.helpers.workspaces import write_competition

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty current directory; `../data` is free for a competition's files."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def workspace(working_directory):
    """A factory of workspaces in the current directory."""

    def create_workspace(kind="binary", metric="auc", rows=300, labels=None, **options):
        write_competition(working_directory.parent / "data", kind, rows, labels=labels)
        return blendr.init(working_directory.parent / "data", metric, **options)

    return create_workspace


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process, which is much faster than `run_blendr`."""

    def run_command(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["blendr", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, captured.err
        if status:
            return captured.err
        return json.loads(captured.out) if "--json" in arguments else captured.out

    return run_command


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of real competitions and prediction files, named by BLENDR_DATA."""
    directory = Path(os.environ.get("BLENDR_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("set BLENDR_DATA to the test data's directory")
    return directory.resolve()
