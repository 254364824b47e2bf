"""The gain to expect on test rows, whose predictions average the fold models."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.tree import DecisionTreeRegressor

import blendr
from blendr.errors import InputError
from blendr.store.fold_test import MAX_FOLD_COUNT, get_sample_indices, sample_fold_test

FOLD_COUNT = 3
MEMBER_COUNT = 4
ERROR_FUNCTIONS = {
    "rmse": metrics.root_mean_squared_error,
    "rmsle": metrics.root_mean_squared_log_error,
    "mae": metrics.mean_absolute_error,
    "logloss": metrics.log_loss,
    "auc": lambda y_true, predictions: 1 - metrics.roc_auc_score(y_true, predictions),
    "accuracy": lambda y_true, predictions: 1 - metrics.accuracy_score(y_true, predictions[:, 0] > 0.5),
}


def create_simulation(directory, kind, metric, train_row_count, test_row_count):
    """Return a workspace, its test labels, and (oof, per-fold test predictions) of members that differ by noise."""
    rng = np.random.default_rng(0)
    row_count = train_row_count + test_row_count
    signal = 1.5 * rng.normal(size=(row_count, 3 if kind == "multiclass" else 1))
    link = {"regression": lambda z: np.exp(3 + z / 6), "binary": expit, "multiclass": lambda z: softmax(z, axis=-1)}
    if kind == "regression":
        y = link[kind](signal[:, 0] + rng.normal(size=row_count))
    elif kind == "binary":
        y = (rng.random(row_count) < expit(signal[:, 0])).astype(int)
    else:
        y = (signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
    table = pd.DataFrame({"id": np.arange(row_count), "a": signal[:, 0], "y": y})
    data_directory = directory.parent / "data"
    data_directory.mkdir()
    table[:train_row_count].to_csv(data_directory / "train.csv", index=False)
    table[train_row_count:].drop(columns="y").to_csv(data_directory / "test.csv", index=False)
    workspace = blendr.init(data_directory, metric, folds=FOLD_COUNT)
    members = []
    for index in range(MEMBER_COUNT):
        noise = (0.8 + 0.1 * index) * rng.normal(size=(FOLD_COUNT, *signal.shape))
        predictions = link[kind](signal + noise)
        members.append((predictions[0, :train_row_count], predictions[:, train_row_count:]))
    return workspace, y[train_row_count:], members


def add_members(workspace, members, averaged_indices=()):
    for index, (oof, fold_tests) in enumerate(members):
        workspace.add(f"m{index}", oof, fold_tests.mean(axis=0) if index in averaged_indices else fold_tests)


@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        ("regression", "rmse"),
        ("regression", "rmsle"),
        ("regression", "mae"),
        ("binary", "logloss"),
        ("binary", "auc"),
        ("binary", "accuracy"),
        ("multiclass", "logloss"),
    ],
)
def test_interval_covers_the_test_gain_that_the_oof_gain_overstates(working_directory, kind, metric):
    workspace, y_test, members = create_simulation(working_directory, kind, metric, 12_000, 40_000)
    add_members(workspace, members)
    blend = workspace.blend(method="mean")
    compute_error = ERROR_FUNCTIONS[metric]
    test_gain = 100 * (1 - compute_error(y_test, blend.member.test) / compute_error(y_test, workspace.load("m0").test))
    assert blend.low < test_gain < blend.high
    assert blend.oof_gain > blend.high


def test_squared_error_falls_by_the_between_fold_variance(working_directory, cli):
    workspace, _, members = create_simulation(working_directory, "regression", "mse", 600, 300)
    add_members(workspace, members)
    output = cli("blend", "--method", "mean", "--json")
    fold_tests = np.array([fold_test for _, fold_test in members])
    blend_error = output["score"] - fold_tests.mean(axis=0).var(axis=0).mean()
    baseline_error = output["baseline"] - fold_tests[0].var(axis=0).mean()
    mean_oof = np.mean([oof for oof, _ in members], axis=0)
    assert output["score"] == pytest.approx(metrics.mean_squared_error(workspace.y, mean_oof))
    assert output["oof_gain"] == pytest.approx(100 * (1 - output["score"] / output["baseline"]))
    assert output["gain"] == pytest.approx(100 * (1 - blend_error / baseline_error))
    assert output["curve"][0]["gain"] == pytest.approx(0)
    assert output["curve"][-1]["gain"] == output["gain"]


def test_gain_is_the_oof_gain_if_the_best_member_has_no_per_fold_predictions(working_directory):
    workspace, _, members = create_simulation(working_directory, "regression", "rmse", 3000, 100)
    add_members(workspace, members, averaged_indices=[0])
    blend = workspace.blend(method="mean")
    assert blend.oof_gain is None
    assert blend.gain == pytest.approx(100 * (1 - blend.score / blend.baseline))


@pytest.mark.parametrize(("kind", "metric"), [("regression", "rmse"), ("binary", "logloss")])
def test_members_without_per_fold_predictions_are_imputed(working_directory, kind, metric):
    workspace, _, members = create_simulation(working_directory, kind, metric, 3000, 2000)
    add_members(workspace, members)
    complete = workspace.blend(method="mean")
    add_members(workspace, members, averaged_indices=[3])
    partial = workspace.blend(method="mean")
    assert partial.gain == pytest.approx(complete.gain, abs=0.3 * (complete.oof_gain - complete.gain))


@pytest.mark.parametrize(("kind", "metric"), [("regression", "rmse"), ("binary", "logloss"), ("multiclass", "logloss")])
def test_auto_lowers_the_test_error_with_per_fold_predictions_and_keeps_its_score(working_directory, kind, metric):
    workspace, y_test, members = create_simulation(working_directory, kind, metric, 1400, 10_000)
    # The noise of the second member is the same in every fold, so averaging removes none of it.
    stable_oof, stable_tests = members[1]
    members = [members[0], (stable_oof, stable_tests[[0] * FOLD_COUNT])]
    add_members(workspace, members, averaged_indices=[0, 1])
    uncorrected_blend = workspace.blend()
    add_members(workspace, members)
    corrected = workspace.blend()
    compute_error = ERROR_FUNCTIONS[metric]
    assert compute_error(y_test, corrected.member.test) < compute_error(y_test, uncorrected_blend.member.test)
    assert corrected.weights["m0"] > uncorrected_blend.weights["m0"]
    assert corrected.score == pytest.approx(uncorrected_blend.score)
    assert corrected.oof_gain == pytest.approx(uncorrected_blend.gain)


def test_auto_stays_bounded_with_duplicate_members_and_drifted_fold_models(working_directory):
    workspace, y_test, members = create_simulation(working_directory, "regression", "rmse", 600, 600)
    oof, fold_tests = members[1]
    average = fold_tests.mean(axis=0)
    add_members(workspace, [members[0], members[0], (oof, average + 30 * (fold_tests - average))])
    blend = workspace.blend("m0", "m1", "m2")
    compute_error = ERROR_FUNCTIONS["rmse"]
    assert compute_error(y_test, blend.member.test) < 1.1 * compute_error(y_test, workspace.load("m0").test)
    assert blend.gain < 1.2 * blend.oof_gain


def test_a_stored_blend_keeps_its_own_per_fold_predictions(working_directory):
    workspace, _, members = create_simulation(working_directory, "regression", "rmse", 300, 100)
    add_members(workspace, members)
    workspace.blend("m0", "m1", method="mean", name="first")
    workspace.blend("m2", "m3", method="mean", name="second")
    nested = workspace.blend("first", "second", method="mean")
    expected = np.mean([fold_test for _, fold_test in members], axis=0)
    np.testing.assert_allclose(nested.member.arrays["fold_test"], expected)


def test_report_states_both_gains_and_compares_methods_by_the_expected_one(working_directory):
    workspace, _, members = create_simulation(working_directory, "regression", "rmse", 300, 100)
    add_members(workspace, members)
    mean = workspace.blend(method="mean")
    workspace.remove(mean.name)
    blend = workspace.blend(method="boost")
    page = workspace.report(compare_methods=True).read_text(encoding="utf-8")
    assert f"{abs(blend.gain):.2f}% of the baseline's test error" in page
    assert f"The gain on OOF rows is {blend.oof_gain:+.2f}%" in page
    assert f"<td>{mean.gain:+.2f}</td>" in page


@pytest.mark.parametrize(
    ("kind", "metric", "convert"),
    [
        ("regression", "rmse", lambda folds: list(folds[..., 0])),
        ("regression", "rmse", lambda folds: folds[..., 0]),
        ("regression", "rmse", lambda folds: folds[..., 0].T),
        ("binary", "logloss", lambda folds: np.concatenate([1 - folds, folds], axis=2)),
        ("multiclass", "logloss", tuple),
        ("multiclass", "logloss", lambda folds: folds.transpose(1, 0, 2)),
        ("binary", "auc", lambda folds: [pd.DataFrame({"id": range(60, 100), "p": p[:, 0]})[::-1] for p in folds]),
    ],
)
def test_add_averages_and_keeps_per_fold_predictions(working_directory, kind, metric, convert):
    workspace, _, [(oof, fold_tests), *_] = create_simulation(working_directory, kind, metric, 60, 40)
    member = workspace.add("folds", oof, convert(fold_tests))
    np.testing.assert_allclose(member.test, fold_tests.mean(axis=0))
    np.testing.assert_allclose(workspace.load("folds").arrays["fold_test"], fold_tests)


def test_add_reads_class_columns_and_lists_of_rows_as_one_prediction(working_directory):
    workspace, _, [(oof, fold_tests), *_] = create_simulation(working_directory, "multiclass", "logloss", 60, 40)
    for test in (fold_tests[0], fold_tests[0].tolist()):
        member = workspace.add("single", oof, test)
        np.testing.assert_allclose(member.test, fold_tests[0])
        assert "fold_test" not in member.arrays
    with pytest.raises(InputError, match="40 rows"):
        workspace.add("short", oof, [fold_tests[0], fold_tests[1][:-1]])


def test_training_keeps_each_fold_models_predictions_except_for_a_refit(workspace):
    ws = workspace("regression", "rmse")
    columns = ["a", "b"]
    tree = DecisionTreeRegressor(max_depth=2)
    member = ws.train("tree", tree, features=lambda frame: frame[columns], seeds=[0, 1])
    expected = [tree.fit(ws.X.loc[rows, columns], ws.y[rows]).predict(ws.X_test[columns]) for rows, _ in ws.folds]
    np.testing.assert_allclose(member.arrays["fold_test"][..., 0], expected, rtol=1e-5)
    assert "fold_test" not in ws.train("refit", tree, refit=True).arrays


def test_sample_is_bounded_and_fixed():
    indices = get_sample_indices(1_000_000, 1)
    assert len(np.unique(indices)) == 4096
    assert indices[:3].tolist() == [133, 418, 635]  # stored members depend on these rows
    assert sample_fold_test(np.zeros((30, 5000, 100))).shape == (MAX_FOLD_COUNT, 256, 100)
