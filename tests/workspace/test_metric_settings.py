"""Workspaces whose metric reads other columns, averages over groups, or weights the training rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

import blendr
from tests.helpers.workspaces import add_members, write_competition

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks the train column")
METRIC_SOURCE = """import numpy as np
def priced_error(y_true, y_pred, columns):
    return np.average(np.abs(y_true - y_pred), weights=columns["price"] * columns["shop"].str.len())
"""


def write_with_train_only_columns(working_directory, kind):
    train, _ = write_competition(working_directory.parent / "data", kind)
    train = train.assign(price=np.arange(len(train)) + 1, shop=[f"s{row % 15}" for row in range(len(train))])
    train.to_csv(working_directory.parent / "data" / "train.csv", index=False)
    return train


def test_a_function_reads_columns_that_the_test_table_lacks(cli, working_directory):
    train = write_with_train_only_columns(working_directory, "regression")
    Path("mine.py").write_text(METRIC_SOURCE)
    columns = ["--metric-column", "price", "--metric-column", "shop"]
    cli("init", "../data", "--metric", "mine.py:priced_error", "--minimize", "--folds", 2, *columns)

    ws = add_members(blendr.open(), 2)
    blend = ws.blend()
    cli("submit")

    weights = train["price"] * train["shop"].str.len()
    assert ws.load("m0").score == pytest.approx(
        np.average(np.abs(train["y"] - ws.load("m0").oof[:, 0]), weights=weights)
    )
    assert blend.score == pytest.approx(np.average(np.abs(train["y"] - blend.oof), weights=weights))


def test_a_metric_column_without_test_values_is_not_a_feature(working_directory):
    write_with_train_only_columns(working_directory, "regression")
    pd.read_csv("../data/test.csv").assign(price=np.nan, shop="s1").to_csv("../data/test.csv", index=False)
    Path("mine.py").write_text(METRIC_SOURCE)

    ws = blendr.init("../data", "mine.py:priced_error", greater_is_better=False, metric_column=["price", "shop"])

    assert list(ws.X) == ["a", "b", "colour", "shop"]


def test_scores_follow_an_edit_of_the_metric_group(cli, working_directory):
    train = write_with_train_only_columns(working_directory, "binary").astype({"y": int})
    ws = add_members(blendr.init("../data", "auc", metric_group="shop"), 2)
    train["prediction"] = ws.load("m0").oof[:, 0]
    expected = np.mean([roc_auc_score(rows["y"], rows["prediction"]) for _, rows in train.groupby("shop")])

    assert (pd.Series(ws.folds.row_folds).groupby(train["shop"]).nunique() == 1).all()
    assert ws.load("m0").score == pytest.approx(expected)

    Path("blendr.toml").write_text(Path("blendr.toml").read_text().replace('metric_group = "shop"', ""))
    scores = {row["name"]: row["score"] for row in blendr.open().list()}
    assert scores["m0"] == pytest.approx(roc_auc_score(train["y"], train["prediction"]))


@pytest.mark.parametrize("metric", ["ndcg@5", "map@5"])
def test_a_ranking_contest_submits_one_score_a_row(cli, working_directory, metric):
    write_with_train_only_columns(working_directory, "binary")
    ws = add_members(blendr.init("../data", metric, metric_group="shop"), 2)

    assert ws.blend().score > 0.8
    cli("submit", "--out", "ranking.csv")
    assert pd.read_csv("ranking.csv")["y"].nunique() == len(ws.X_test)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metric", "auc", "--metric-group", "shoop"], "shoop"),
        (["--metric", "auc", "--metric-column", "price"], "reads no columns"),
        (["--metric", "ndcg@5", "--target", "y"], "--metric-group"),
    ],
)
def test_invalid_metric_options_create_no_workspace(cli, working_directory, options, message):
    write_with_train_only_columns(working_directory, "binary")
    assert message in cli("init", "../data", *options, status=2)
    assert not Path("blendr.toml").exists()


def test_members_under_rmspe_are_fitted_with_inverse_squared_weights(workspace):
    ws = workspace("regression", "rmspe", folds=2)
    member = ws.train("ols", LinearRegression())

    features, y = pd.get_dummies(ws.X, dtype=float), np.asarray(ws.y)
    train, validation = next(iter(ws.folds))
    oracle = LinearRegression().fit(features.iloc[train], y[train], sample_weight=y[train] ** -2)
    assert member.oof[validation, 0] == pytest.approx(oracle.predict(features.iloc[validation]), abs=0.02)


def test_members_under_balanced_log_loss_are_fitted_with_equal_class_weights(workspace):
    ws = workspace("binary", "balanced_logloss", labels=[0, 0, 0, 0, 1], folds=2)
    probabilities = ws.train("logistic", LogisticRegression()).oof[:, 0]

    weights = compute_sample_weight("balanced", ws.y)
    assert np.average(probabilities, weights=weights) == pytest.approx(0.5, abs=0.04)
