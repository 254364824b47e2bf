"""No row is predicted from its own copy, unless test rows repeat train rows as often."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import blendr
from blendr.data.duplicates import find_duplicate_groups
from blendr.data.target import Target, Task
from blendr.models import LightGBM, Neighbours


def make_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    return table.assign(y=table.a + rng.normal(size=row_count))


def create_workspace(train, test, **options):
    train.to_csv("train.csv", index=False)
    test.drop(columns=["y", "fold"], errors="ignore").to_csv("test.csv", index=False)
    return blendr.init(".", "rmse", target="y", workers=1, **options)


def make_standard_folds(row_count):
    fold_ids = np.empty(row_count, dtype=int)
    for fold_id, (_, validation_indices) in enumerate(KFold(5, shuffle=True, random_state=42).split(fold_ids)):
        fold_ids[validation_indices] = fold_id
    return fold_ids


def test_default_folds_keep_copies_together(working_directory):
    fold_ids = create_workspace(pd.concat([make_rows(200, 0)] * 2), make_rows(200, 1)).folds.row_folds
    assert np.array_equal(fold_ids[:200], fold_ids[200:])
    assert np.bincount(fold_ids).tolist() == [80] * 5


@pytest.mark.parametrize("case", ["test rows repeat as often", "few distinct values", "one copy"])
def test_harmless_duplicates_keep_the_standard_folds(working_directory, case):
    table = {
        "test rows repeat as often": make_rows(400, 0).sample(700, replace=True, random_state=0),
        "few distinct values": make_rows(700, 0).round(),
        "one copy": make_rows(700, 0).iloc[[0, *range(699)]],
    }[case]
    assert np.array_equal(create_workspace(table[:400], table[400:]).folds.row_folds, make_standard_folds(400))


def test_copies_straddle_folds_as_often_as_test_rows_repeat_train_rows():
    distinct_rows = make_rows(500, 0)
    train, test = pd.concat([distinct_rows] * 2), pd.concat([distinct_rows[:200], make_rows(800, 1)])
    target = Target(Task("regression"), train[["y"]].to_numpy())
    group_ids = find_duplicate_groups(pd.concat([train, test]).drop(columns="y"), target)
    assert np.mean(group_ids[:500] != group_ids[500:]) == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("model", [Neighbours(k=5), LightGBM(min_data_in_leaf=2)])
def test_score_is_honest_on_given_folds_that_split_copies(working_directory, model):
    train, test = pd.concat([make_rows(300, 0)] * 2).assign(fold=np.arange(600) // 200), make_rows(2000, 1)
    workspace = create_workspace(train, test, folds="fold")
    member = workspace.train("model", model)
    test_rmse = np.sqrt(np.mean((member.test[:, 0] - test.y) ** 2))
    assert np.array_equal(workspace.folds.row_folds, train.fold)
    assert member.score == pytest.approx(test_rmse, rel=0.1)
    assert test_rmse < 1.2  # early stopping on copies would overfit


def test_init_keeps_stored_standard_folds(working_directory):
    train, test = pd.concat([make_rows(200, 0)] * 2), make_rows(200, 1)
    create_workspace(train, test)
    stored_folds = pd.read_csv("folds.csv").assign(fold=make_standard_folds(400))
    stored_folds.to_csv("folds.csv", index=False, lineterminator="\n")
    assert np.array_equal(create_workspace(train, test).folds.row_folds, stored_folds.fold)
