"""Installations that differ from a developer's: read-only directories, and other versions of optional libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import blendr
from blendr.submissions.kaggle import create_client

KERNEL_MODULE = """
from blendr.arrays.jit import jit_kernel

@jit_kernel
def add_one(value):
    return value + 1

print(add_one(1))
"""


def test_kernel_runs_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL_MODULE)
    # A file in place of a directory blocks every user; permissions would not block root.
    blocking_file = tmp_path / "__pycache__"
    blocking_file.touch()
    environment = os.environ | dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocking_file))
    command = [sys.executable, tmp_path / "kernels.py"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.stdout == "2\n", process.stderr


@pytest.mark.parametrize("statement", ["raise SystemExit(1)", "raise OSError('Could not find kaggle.json')"])
def test_kaggle_client_that_fails_on_import_gives_an_input_error(statement, tmp_path, monkeypatch):
    (tmp_path / "kaggle.py").write_text(statement)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "kaggle", raising=False)
    with pytest.raises(blendr.InputError, match="could not sign in"):
        create_client()


def test_no_text_advises_installing_an_extra_from_pypi():
    root = Path(__file__).parents[2]
    patterns = ["README.md", "docs/**/*.md", "blendr/**/*.py", "pipelines/**/*.py"]
    paths = [path for pattern in patterns for path in root.glob(pattern)]
    assert [path.name for path in paths if "blendr[" in path.read_text(encoding="utf-8")] == []
