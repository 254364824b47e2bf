"""Blending stored members, from the command line and from Python."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

import blendr
from tests.helpers.workspaces import add_members, write_competition


@pytest.mark.parametrize(
    ("kind", "metric"),
    [("binary", "auc"), ("binary", "f1"), ("multiclass", "logloss"), ("regression", "rmsle"), ("ordinal", "qwk")],
)
def test_the_workspace_blends_and_submits_what_the_arrays_would(workspace, cli, kind, metric):
    ws = add_members(workspace(kind, metric))
    output = cli("blend", "--json")
    oof, test = (
        {name: getattr(ws.load(name), array_name) for name in output["weights"]} for array_name in ("oof", "test")
    )
    result = blendr.blend(oof, ws.y, metric)
    assert (output["method"], output["score"]) == ("auto", pytest.approx(result.score))
    assert output["curve"][-1]["score"] == output["score"] == ws.load(output["name"]).score
    assert output["best_single"]["score"] == pytest.approx(ws.load(output["best_single"]["name"]).score)
    cli("submit", "--out", "s.csv")
    assert pd.read_csv("s.csv", index_col="id").to_numpy().squeeze() == pytest.approx(result.predict(test))


def test_the_terminal_shows_weights_growth_and_the_verdict(workspace, cli):
    add_members(workspace(rows=2000))
    output = cli("blend", "--method", "hill")
    assert all(part in output for part in ("m0", "95% interval", "cross-fitted", "of the baseline's error", "--size"))


def test_fixed_weights_and_globs_choose_the_members(workspace, cli):
    ws = add_members(workspace(), names=["a1", "a2", "b"])
    assert set(cli("blend", "a*", "--json")["weights"]) == {"a1", "a2"}
    cli("blend", "--weights", "a1=0.7,b=0.3", "--name", "mine")
    assert ws.load("mine").test == pytest.approx(0.7 * ws.load("a1").test + 0.3 * ws.load("b").test)


def test_a_stored_blend_joins_only_when_named(workspace):
    ws = add_members(workspace("regression", "rmse", time="a"))
    first = ws.blend(method="simplex", name="second_level")
    assert "second_level" not in ws.blend("*").weights
    third = ws.blend("second_level", "m0", method="mean")
    assert third.weights.to_dict() == {"second_level": 0.5, "m0": 0.5}
    assert np.isnan(third.oof).sum() > np.isnan(first.oof).sum()


def test_broken_members_are_left_out_unless_named(workspace):
    ws = add_members(workspace(rows=2000))
    ws.add("flipped", 1 - ws.load("m0").oof, 1 - ws.load("m0").test)
    ws.add("no_test", ws.load("m1").oof)
    ws.store.get_path("m3").write_bytes(b"cut")
    result = ws.blend(method="mean")
    assert set(result.left_out) == {"flipped", "no_test", "m3"}
    assert list(result.weights.index) == ["m0", "m1", "m2"]
    named = ws.blend("flipped", "no_test", "m0", method="mean")
    assert len(named.weights) == 3
    with pytest.raises(blendr.StoreError, match="no_test"):
        ws.submit(named)
    with pytest.raises(blendr.StoreError, match="m3"):
        ws.blend("m0", "m3")


def test_changed_data_is_noticed_before_blending(workspace, working_directory, cli):
    add_members(workspace())
    write_competition(working_directory.parent / "data", seed=1)
    assert "other train rows or labels" in cli("blend", status=2)


def test_a_blend_is_unchanged_by_retraining_its_members(workspace):
    ws = add_members(workspace())
    ws.blend(method="mean")
    before, split = ws.submit().read_bytes(), ws.diversity().split
    ws.add("m0", ws.load("m1").oof, ws.load("m1").test)
    assert ws.submit("blend_mean").read_bytes() == before
    assert ws.diversity().split == split


def test_boost_reads_workspace_features_and_optuna_resumes(workspace, cli):
    ws = add_members(workspace(), count=2)
    assert ws.blend(method="boost").pool.raw_view.features.shape == (300, 3)
    assert ws.blend(method=LogisticRegression()).member.test.shape == (150, 1)
    first, resumed = (cli("blend", "--method", "optuna", "--trials", trials, "--json") for trials in (2, 3))
    assert resumed["fit_score"] >= first["fit_score"]
    assert (ws.root / ".blendr" / "blend.journal").read_text().count('"datetime_complete"') == 6 * 3


def test_method_all_prints_one_row_per_method(workspace, cli):
    add_members(workspace(rows=60, folds=2), count=2)
    rows = cli("blend", "--method", "all", "--json")
    assert len(rows) == 11
    assert {"method", "score", "size", "seconds"} <= set(rows[0])


def test_a_custom_metric_in_the_settings_is_used(workspace, working_directory, cli):
    (working_directory / "mine.py").write_text(
        "from sklearn.metrics import log_loss\ndef loss(y, p):\n    return log_loss(y, p)\n"
    )
    ws = add_members(workspace(metric="mine.py:loss", greater_is_better=False), count=2)
    mean = (ws.load("m0").oof + ws.load("m1").oof) / 2
    assert cli("blend", "--method", "mean", "--json")["score"] == pytest.approx(sk.log_loss(ws.y, mean))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["zz*"], "matches 'zz*'"),
        (["--weights", "m0:1"], "a=0.7"),
        (["--weights", "m9=1"], "m9"),
        (["--method", "vote"], "labels"),
        (["--name", "m0"], "already the name"),
        (["--name", "../x"], "cannot name"),
        (["--size", "0"], "1 or more"),
        (["--method", "hill", "--weights", "m0=1"], "no option 'weights'"),
    ],
)
def test_an_invalid_argument_gives_one_error_message(workspace, cli, arguments, expected_message):
    add_members(workspace())
    assert expected_message in cli("blend", *arguments, status=2)


def test_an_empty_store_error_states_the_fix(workspace, cli):
    workspace()
    assert "blendr run" in cli("blend", status=2)
