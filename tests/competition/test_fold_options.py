"""Splitters, gaps and repeats in `init`, and members with more folds than the workspace."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as selection
from sklearn.dummy import DummyRegressor

import blendr
from blendr.models import LightGBM

ROW_COUNT = 120
GROUPS = np.arange(ROW_COUNT) % 24
WEEKS = np.random.default_rng(0).permutation(ROW_COUNT) // 4
Y = np.random.default_rng(1).normal(size=ROW_COUNT)
LABELS = (Y > 0).astype(int)


@pytest.fixture
def init(working_directory):
    def create_workspace(y=Y, x=None, metric="rmse", **options):
        x = np.random.default_rng(2).normal(size=ROW_COUNT) if x is None else x
        train = pd.DataFrame({"id": range(ROW_COUNT), "x": x, "y": y})
        train = train.assign(
            **{name: {"g": GROUPS, "week": WEEKS}[name] for name in map(options.get, ("group", "time")) if name}
        )
        train.to_csv("train.csv", index=False)
        train.drop(columns="y").assign(id=train.id + 1000, x=np.arange(ROW_COUNT) + 9.5).to_csv("test.csv", index=False)
        blendr.init(".", metric, workers=1, **options)
        return blendr.open(options.get("root", "."))

    return create_workspace


def list_splits(splits):
    return [(sorted(train_indices), sorted(validation_indices)) for train_indices, validation_indices in splits]


def compute_mean_oof(splits):
    """Return the OOF of a model that predicts its training mean."""
    predictions = np.full((len(splits), ROW_COUNT), np.nan)
    for index, (train_indices, validation_indices) in enumerate(splits):
        predictions[index, validation_indices] = Y[train_indices].mean()
    return pd.DataFrame(predictions).mean().to_numpy()


@pytest.mark.parametrize(
    ("splitter", "group"),
    [
        (selection.KFold(3), None),
        (selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0), None),
        (selection.ShuffleSplit(4, test_size=0.3, train_size=0.5, random_state=0), None),
        (selection.ShuffleSplit(1, test_size=0.3, random_state=0), None),
        (selection.TimeSeriesSplit(3), None),
        (selection.TimeSeriesSplit(3, gap=5), None),
        (selection.TimeSeriesSplit(3, gap=5, max_train_size=20), None),
        (selection.PredefinedSplit(GROUPS % 4 - 1), None),
        (selection.LeaveOneOut(), None),
        (selection.StratifiedGroupKFold(3), "g"),
        (selection.GroupShuffleSplit(3, test_size=0.4, random_state=0), "g"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_workspace_keeps_the_splits_of_any_splitter(init, splitter, group):
    workspace = init(LABELS, metric="auc", folds=splitter, group=group)
    expected_splits = list_splits(splitter.split(Y, LABELS, GROUPS if group else None))
    assert list_splits(workspace.folds) == expected_splits
    assert len(workspace.folds) == len(expected_splits)
    teammate = init(LABELS, metric="auc", folds="folds.csv", group=group, root="teammate")
    assert list_splits(teammate.folds) == expected_splits
    assert teammate.competition.fingerprint["folds"] == workspace.competition.fingerprint["folds"]


def test_repeats_are_those_of_scikit_learn(init):
    splitter = selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=42)
    assert list_splits(init(folds=3, repeats=2).folds) == list_splits(splitter.split(Y))


@pytest.mark.parametrize(
    "options",
    [
        {"folds": 2, "repeats": 2},
        {"folds": selection.ShuffleSplit(3, test_size=0.4, random_state=0)},
        {"folds": selection.TimeSeriesSplit(3, gap=3, max_train_size=20)},
        {"folds": 3, "time": "week", "gap": 2},
    ],
)
def test_a_member_averages_the_splits_that_validate_on_a_row_and_blends(init, options):
    workspace = init(**options)
    member = workspace.train("mean", DummyRegressor())
    np.testing.assert_allclose(member.oof[:, 0], compute_mean_oof(list(workspace.folds)), atol=1e-6)
    workspace.add("good", Y + np.random.default_rng(3).normal(size=ROW_COUNT), np.zeros(ROW_COUNT))
    assert workspace.blend().score < 1.2


@pytest.mark.parametrize("folds", [3, selection.TimeSeriesSplit(3), selection.KFold(4)], ids=repr)
def test_the_gap_counts_distinct_times(init, folds):
    splits = list(init(folds=folds, time="week", gap=2).folds)
    assert [WEEKS[validation].min() - WEEKS[train].max() for train, validation in splits] == [3, 3, 3]


def test_another_gap_needs_force(cli, init):
    init(time="week", gap=2)
    arguments = ("init", ".", "--metric", "rmse", "--time", "week", "--gap")
    assert "gap of 2" in cli(*arguments, 2)
    assert "--force" in cli(*arguments, 1, status=2)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gap": 1}, "gap needs a time column"),
        ({"gap": -1, "time": "week"}, "gap must be"),
        ({"gap": 9, "time": "week"}, "no training rows"),
        ({"repeats": 0}, "repeats must be"),
        ({"repeats": 2, "time": "week"}, "repeats needs"),
        ({"repeats": 2, "folds": selection.KFold()}, "repeats needs"),
        ({"folds": selection.GroupKFold()}, "groups"),
        ({"folds": selection.RepeatedKFold(), "group": "g"}, "groups have rows"),
        ({"folds": selection.KFold(shuffle=True, random_state=0), "time": "week"}, "follow the times"),
        ({"folds": selection.LeavePOut(5)}, "at most 1,000"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "trains on some of its validation rows"),
        ({"folds": [([0, 1], [999])]}, "row indices below 120"),
    ],
)
def test_invalid_fold_options_name_the_cause(init, options, cause):
    with pytest.raises(blendr.InputError, match=cause):
        init(**options)


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({}, np.arange(ROW_COUNT)),
        ({"group": "g"}, GROUPS),
        ({"group": "g", "repeats": 2}, GROUPS),
        (
            {"x": np.arange(ROW_COUNT) // 2 / 99, "y": Y[np.arange(ROW_COUNT) // 2], "repeats": 2},
            np.arange(ROW_COUNT) // 2,
        ),
        ({"time": "week", "gap": 2}, WEEKS),
    ],
    ids=["rows", "groups", "repeated groups", "repeated duplicates", "times"],
)
def test_refined_folds_keep_groups_duplicates_and_the_gap(init, options, keys):
    competition = init(folds=3, **options).competition
    folds = competition.get_member_folds(7)
    assert len(folds) == 7 * options.get("repeats", 1)
    np.testing.assert_array_equal(folds.oof_mask, competition.folds.oof_mask)
    for train_indices, validation_indices in folds:
        assert not set(keys[train_indices]) & set(keys[validation_indices])
        if "time" in options:
            assert keys[validation_indices].min() - keys[train_indices].max() == 3
        else:
            assert len(train_indices) + len(validation_indices) == ROW_COUNT


def test_a_member_with_more_folds_is_trained_on_them_and_verified(init):
    workspace = init(folds=3)
    member = workspace.train("mean", DummyRegressor(), folds=6)
    expected_oof = compute_mean_oof(list(workspace.competition.get_member_folds(6)))
    np.testing.assert_allclose(member.oof[:, 0], expected_oof, atol=1e-6)
    assert len(np.unique(member.oof)) == 6
    assert member.info["verified"]
    assert len(np.unique(workspace.train("mean", DummyRegressor()).oof)) == 3
    for fold_count, cause in ((2, "at least the workspace's 3"), (999, "too large")):
        with pytest.raises(blendr.InputError, match=cause):
            workspace.train("other", DummyRegressor(), folds=fold_count)


def test_extra_rows_that_copy_train_rows_stay_out_of_every_repeat(init):
    workspace = init(folds=3, repeats=2)
    member = workspace.train("mean", DummyRegressor(), extra=workspace.X.assign(y=Y))
    np.testing.assert_allclose(member.oof[:, 0], compute_mean_oof(list(workspace.folds)), atol=1e-6)


def test_boosting_and_tuning_use_the_members_folds(init):
    workspace = init(folds=2)
    base = workspace.train("base", DummyRegressor())
    boosted = workspace.train("boosted", LightGBM(num_boost_round=1, learning_rate=1e-9), boost_from=base, folds=4)
    expected_oof = compute_mean_oof(list(workspace.competition.get_member_folds(4)))
    np.testing.assert_allclose(boosted.oof[:, 0], expected_oof, atol=1e-5)
    (tuned,) = workspace.tune("tuned", DummyRegressor(), space=lambda trial: {}, trials=1, folds=4)
    np.testing.assert_allclose(tuned.oof[:, 0], expected_oof, atol=1e-6)


def test_the_audit_rejects_a_member_from_before_the_gap(init):
    init(time="week").train("mean", DummyRegressor())
    findings = init(time="week", gap=2, force=True).audit()
    assert any("ignore the gap of 2" in finding.message for finding in findings)
