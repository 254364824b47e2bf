"""blendr among other tools: Polars, shells, pipes and Jupyter."""

import os
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pytest

import blendr
from blendr.models import Linear
from tests.helpers.workspaces import add_members, run_blendr, write_competition


@pytest.mark.parametrize("frame, series", [(pl.from_pandas, pl.Series), (np.asarray, np.asarray)])
def test_a_blend_is_the_same_from_polars_and_numpy(frame, series):
    rng = np.random.default_rng(0)
    y, group, weight = rng.choice(["no", "yes"], 400), rng.integers(40, size=400), rng.uniform(1, 2, 400)
    oof = pd.DataFrame({name: (y == "yes") + rng.normal(size=400) for name in "abc"})
    features = pd.DataFrame({"x": rng.normal(size=400)})

    def compute_blend(frame, series):
        result = blendr.blend(
            frame(oof), series(y), "auc", "boost", sample_weight=series(weight), groups=series(group),
            features=frame(features), rounds=3,
        )  # fmt: skip
        return result.score, *result.predict(frame(oof), frame(features))

    assert compute_blend(frame, series) == pytest.approx(compute_blend(pd.DataFrame, pd.Series))


def test_a_workspace_takes_polars_wherever_it_takes_pandas(workspace):
    ws = workspace("regression", "rmse")
    extra = pd.read_csv("../data/train.csv")[:20].assign(a=0.5)
    weights = np.linspace(1, 2, len(ws.y))
    expected = ws.train(
        "pandas", Linear(), features=lambda X: X.assign(c=X.a * X.b), extra=extra, sample_weight=weights
    )
    result = ws.train(
        "polars", Linear(), features=lambda X: pl.from_pandas(X).with_columns(c=pl.col("a") * pl.col("b")),
        extra=pl.from_pandas(extra), sample_weight=pl.Series(weights),
    )  # fmt: skip
    assert np.array_equal(result.oof, expected.oof)
    reversed_rows = pl.read_csv("../data/train.csv").select("id", pred=pl.Series(result.oof[:, 0])).reverse()
    assert ws.add("added", reversed_rows).score == result.score


@pytest.mark.parametrize("typed, offered", [("sub", ["submit"]), ("show l", ["lgbm", "linear"])])
def test_the_shell_completes_verbs_and_members(workspace, typed, offered):
    add_members(workspace(), names=["lgbm", "linear", "net"])
    variables = {
        "_BLENDR_COMPLETE": "complete_bash",
        "COMP_WORDS": f"blendr {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert run_blendr(env=os.environ | variables).stdout.split() == offered


def test_colour_needs_a_terminal_and_respects_no_color(working_directory):
    environment = {key: value for key, value in os.environ.items() if "COLOR" not in key} | {"TERM": "xterm"}
    piped, terminal, no_color = (
        run_blendr("list", env=environment | variables).stderr
        for variables in ({}, {"FORCE_COLOR": "1"}, {"FORCE_COLOR": "1", "NO_COLOR": "1"})
    )
    assert "\x1b[31m" in terminal
    assert "\x1b" not in piped + no_color


def test_a_reader_that_stops_early_gets_no_traceback(workspace):
    add_members(workspace())
    command = [sys.executable, "-m", "blendr", "list"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


CELLS = [
    "import blendr\nws = blendr.init('../data', 'logloss')",
    "POWER = 2\ndef squares(X):\n    return X.assign(c=X.a ** POWER)",
    "first = ws.train('linear', blendr.models.Linear(), features=squares)",
    "POWER = 3\nsecond = ws.train('linear', blendr.models.Linear(), features=squares)",
    "assert first.score != second.score\nws.train('near', blendr.models.Neighbours())\nblend = ws.blend()\nblend",
    "blend.plot()",
    "ws = blendr.init('../data', 'logloss')\nws.submit(out='submission.csv')",
]


def test_a_notebook_does_the_whole_job(working_directory):
    write_competition(working_directory.parent / "data", "multiclass")
    before = sorted(path.name for path in (working_directory.parent / "data").iterdir())
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    nbclient.execute(notebook, cwd=working_directory)
    (output,) = notebook.cells[2].outputs
    assert output.text.split()[:2] == ["linear", "logloss"]
    assert output.text.count("\n") == 1
    assert "<table" in notebook.cells[4].outputs[-1].data["text/html"]
    assert blendr.open().check("submission.csv") == []
    assert sorted(path.name for path in (working_directory.parent / "data").iterdir()) == before
