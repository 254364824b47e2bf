"""Submissions of files, arrays and averages, which have no CV score."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blendr
from tests.helpers.workspaces import add_members


def write_submission(path, values, seed=0):
    """Write `values` for the test rows in their order, with the rows shuffled."""
    table = pd.read_csv("../data/sample_submission.csv", index_col="id")
    table = pd.DataFrame(np.reshape(values, table.shape), table.index, table.columns)
    table.sample(frac=1, random_state=seed).to_csv(path)
    return table


def read_values(path):
    return pd.read_csv(path, index_col="id").to_numpy()


def test_files_and_members_are_averaged_by_id_with_no_score(cli, workspace):
    ws = add_members(workspace(), count=1)
    first, second = np.random.default_rng(0).random((2, 150, 1))
    write_submission("a.csv", first)
    write_submission("b.csv.gz", second, seed=1)

    entry = cli("submit", "a.csv", "b.csv.gz", "m0", "--weights", "2,1,1", "--json")

    np.testing.assert_allclose(read_values(entry["file"]), (2 * first + second + ws.load("m0").test) / 4)
    assert entry["score"] is None
    assert entry["weights"] == {"a.csv": 0.5, "b.csv.gz": 0.25, "m0": 0.25}


def test_ranks_ignore_each_files_scale(cli, workspace):
    workspace()
    first, second = np.random.default_rng(0).random((2, 150))
    ranks = write_submission("a.csv", first).rank() + write_submission("b.csv", 1000 * second).rank()
    entry = cli("submit", "a.csv", "b.csv", "--rank", "--json")
    np.testing.assert_allclose(read_values(entry["file"]), (ranks / 2 - 0.5) / 150)


def test_rmsle_averages_logarithms(workspace):
    ws = workspace("regression", "rmsle")
    write_submission("a.csv", np.full(150, 0.0))
    write_submission("b.csv", np.full(150, 8.0))
    np.testing.assert_allclose(read_values(ws.submit({"a.csv": 1, "b.csv": 1})), 2)
    with pytest.raises(blendr.InputError, match="rank needs"):
        ws.submit({"a.csv": 1, "b.csv": 1}, rank=True)


@pytest.mark.parametrize(
    ("metric", "cells", "weights", "expected"),
    [
        ("accuracy", [3, 2, 2], [1, 1, 1], 2),
        ("accuracy", [3, 2, 2], [3, 1, 1], 3),
        ("accuracy", [3, 2, 1], [1, 1, 1], 3),
        ("map@3", ["1 2 3", "2 4", "2 1 4"], [1, 1, 1], "2 1 4"),
    ],
)
def test_labels_are_voted_on(workspace, metric, cells, weights, expected):
    ws = workspace("ordinal", metric)
    for index, cell in enumerate(cells):
        write_submission(f"{index}.csv", [cell] * 150)
    path = ws.submit({f"{index}.csv": weight for index, weight in enumerate(weights)})
    assert set(read_values(path)[:, 0]) == {expected}


def test_a_file_keeps_its_bytes_and_is_recorded_by_its_path(cli, workspace):
    ws = workspace()
    write_submission("public.csv", np.linspace(0, 1, 150))
    assert "no CV score" in cli("submit", "public.csv")
    assert ws.record("public.csv", 0.8)["name"] == "public"
    assert ws.rebuild(1, "again.csv").read_bytes() == Path("public.csv").read_bytes()


def test_an_array_or_frame_is_written_in_the_samples_order(workspace):
    ws = workspace("multiclass", "logloss")
    values = np.random.default_rng(0).dirichlet(np.ones(3), 150)
    reversed_table = write_submission("unused.csv", values).iloc[::-1, ::-1]
    for source in (values, reversed_table, reversed_table.reset_index()):
        np.testing.assert_allclose(read_values(ws.submit(source)), values)
    assert {entry["kind"] for entry in ws.history()} == {"array"}


def test_probabilities_take_no_negative_weight(workspace):
    ws = add_members(workspace(metric="logloss"), count=2)
    with pytest.raises(blendr.InputError, match="negative weight"):
        ws.submit({"m0": 2, "m1": -1})


def test_an_array_of_labels_is_checked(workspace):
    ws = workspace("ordinal", "qwk")
    labels = np.arange(150) % 4 + 1
    np.testing.assert_array_equal(read_values(ws.submit(labels.astype(float)))[:, 0], labels)
    with pytest.raises(blendr.InputError, match="got '0'"):
        ws.submit(labels - 1)
    with pytest.raises(blendr.InputError, match="row order"):
        ws.submit(pd.Series(labels)[::-1])


def test_an_invalid_source_writes_nothing(cli, workspace):
    ws = workspace("regression", "rmsle")
    write_submission("good.csv", np.ones(150))[1:].to_csv("short.csv")
    assert "lacks 1 of the sample's ids" in cli("submit", "good.csv", "short.csv", status=2)
    assert "no file" in cli("submit", "absent.csv", status=2)
    assert "each of the 2 sources" in cli("submit", "good.csv", "short.csv", "--weights", "1", status=2)
    for source in (np.ones(149), np.full(150, np.nan), -np.ones(150), {"good.csv": 0}, {"good.csv": "a"}, {}):
        with pytest.raises(blendr.BlendrError):
            ws.submit(source)
    assert ws.history() == []
