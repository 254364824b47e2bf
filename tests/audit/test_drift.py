"""Drift between the train and test features."""

import numpy as np
import pandas as pd
import pytest

import blendr
from blendr.audit.drift import compare_features
from blendr.data.folds import Folds
from tests.helpers.workspaces import add_members

ROW_COUNT = 1500
RANDOM_FOLDS = Folds(np.arange(ROW_COUNT) % 5)


def create_tables(seed=0):
    rng = np.random.default_rng(seed)
    total_row_count = 2 * ROW_COUNT
    table = pd.DataFrame(rng.normal(size=(total_row_count, 4)), columns=list("abcd"))
    table["b"] = table["a"] + 0.3 * table["b"]
    table["count"] = rng.poisson(2, total_row_count)
    table["color"] = rng.choice(["red", "green", "blue"], total_row_count)
    return table[:ROW_COUNT].copy(), table[ROW_COUNT:].reset_index(drop=True)


def find_named_columns(train, test, folds=RANDOM_FOLDS):
    messages = " ".join(finding.message for finding in compare_features(train, test, folds))
    return {name for name in train.columns if repr(name) in messages}


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("c", lambda column: 2 * column, {"c"}),
        ("c", lambda column: column + 100, {"c"}),
        ("c", lambda column: column.mask(column.index % 3 == 0), {"c"}),
        ("c", lambda column: np.nan, {"c"}),
        ("c", lambda column: column - column.min() + 4, {"c"}),
        ("count", lambda column: 2 * column, {"count"}),
        ("color", lambda column: column.str.upper(), {"color"}),
        ("b", lambda column: column[::-1].to_numpy(), {"a", "b"}),
    ],
)
def test_a_changed_column_is_named(name, change, expected):
    train, test = create_tables()
    test[name] = change(test[name])
    assert find_named_columns(train, test) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_ids_and_times_raise_no_alarm(seed, is_shuffled):
    train, test = create_tables(seed)
    for table, row_numbers in ((train, np.arange(ROW_COUNT)), (test, ROW_COUNT + np.arange(ROW_COUNT))):
        row_numbers = np.random.default_rng(seed).permutation(row_numbers) if is_shuffled else row_numbers
        table["row"] = row_numbers
        table["key"] = [f"k{number}" for number in row_numbers]
        table["month"] = row_numbers // 500
        table["day"] = row_numbers // 40
        table["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(row_numbers, "h")
    assert compare_features(train, test, RANDOM_FOLDS) == []


def test_a_column_that_differs_between_groups_is_expected_to_differ_in_test():
    train, test = create_tables()
    group_ids = np.arange(ROW_COUNT) % 25
    train["size"], test["size"] = np.random.default_rng(0).normal(size=(2, 25))[:, group_ids]
    test["c"] *= 2
    assert find_named_columns(train, test, Folds(group_ids % 5, group_ids=group_ids)) == {"c"}


def test_only_the_audit_looks_for_drift(cli, workspace, monkeypatch):
    workspace(rows=1000)
    test = pd.read_csv("../data/test.csv")
    test.assign(b=2 * test["b"]).to_csv("../data/test.csv", index=False)

    (finding,) = cli("audit", "--json")

    assert finding["check"] == "drift"
    assert "by 'b' (AUC" in finding["message"]
    monkeypatch.delattr("blendr.audit.drift.compare_features")
    ws = add_members(blendr.open(), count=2)
    assert ws.submit(ws.blend(method="mean")).is_file()
