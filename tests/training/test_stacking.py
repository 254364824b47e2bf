"""Members that are trained on other members' predictions."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LinearRegression

import blendr
from blendr.errors import BlendrError
from blendr.models import Linear, Neighbours
from tests.helpers.workspaces import add_members, write_competition


@pytest.fixture
def ws(working_directory):
    write_competition(Path(), "regression")
    return blendr.init(".", "rmse", folds=3)


def get_listed(ws, key):
    return {info["name"]: info[key] for info in ws.list() if key in info}


def create_random_workspace(directory, seed, row_count=500, feature_count=25):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count + 300, feature_count + 1))).add_prefix("x")
    table = table.rename(columns={"x0": "y"}).rename_axis("id")
    directory.mkdir()
    table[:row_count].to_csv(directory / "train.csv")
    table[row_count:].drop(columns="y").to_csv(directory / "test.csv")
    return blendr.init(directory, "rmse", root=directory, id="id", target="y", folds=4)


def test_predictions_equal_a_loop_over_the_folds(ws):
    add_members(ws, 3)
    member = ws.train("stack", LinearRegression(), inputs=["m0", ws.load("m1"), "m[2]"])

    inputs = [ws.load(name) for name in ("m0", "m1", "m2")]
    oof, test = np.hstack([source.oof for source in inputs]), np.hstack([source.test for source in inputs])
    test_predictions = []
    for train_indices, validation_indices in ws.folds:
        model = LinearRegression().fit(oof[train_indices], ws.y[train_indices])
        assert member.oof[validation_indices, 0] == pytest.approx(model.predict(oof[validation_indices]), abs=1e-4)
        test_predictions.append(model.predict(test))
    assert member.test[:, 0] == pytest.approx(np.mean(test_predictions, axis=0), abs=1e-4)
    assert member.info["pins"] == {source.name: source.info["hash"] for source in inputs}
    assert not member.info["verified"]


def test_features_add_the_original_columns(ws):
    ws.train("only_b", Linear(), features=["b"])
    without_features = ws.train("without", Linear(), inputs="only_b")
    with_features = ws.train("with", Linear(), inputs="only_b", features="raw")

    assert with_features.score < 0.7 * without_features.score
    assert with_features.info["verified"]


def test_changed_input_makes_descendants_stale_until_they_are_refitted(ws):
    def train_levels():
        return ws.train("second", Linear(), inputs="first"), ws.train("third", Linear(), inputs="second")

    ws.train("first", Linear())
    old_second, _ = train_levels()
    assert get_listed(ws, "level") == {"second": 2, "third": 3}

    ws.train("first", Neighbours())
    assert get_listed(ws, "stale").keys() == {"second", "third"}

    new_second, _ = train_levels()
    assert new_second.info["hash"] != old_second.info["hash"]
    assert get_listed(ws, "stale") == {}


def test_run_waits_for_inputs_and_a_rerun_trains_nothing(ws):
    Path("stack.py").write_text(
        "import blendr\nfrom blendr.models import Linear, Neighbours\nws = blendr.open()\n"
        "ws.train('linear', Linear())\nws.train('knn', Neighbours())\n"
        "ws.train('l2', Linear(), inputs='*')\nws.sweep('l2', Linear(), inputs='*', alpha=[5, 50])\n"
        "ws.train('l3', Linear(), inputs='l2*')\n"
    )
    assert ws.run("stack.py").failed == {}
    pins = get_listed(ws, "pins")
    assert list(pins["l2_alpha=5"]) == ["knn", "linear"]
    assert list(pins["l3"]) == ["l2", "l2_alpha=5", "l2_alpha=50"]

    assert {member["status"] for member in ws.run("stack.py").members} == {"up to date"}


def test_folds_follow_the_inputs_and_fewer_make_the_member_unverified(ws):
    ws.train("first", Linear(), folds=6)

    assert ws.train("default", Linear(), inputs="first", features="raw").info["fold_count"] == 6
    assert ws.load("default").info["verified"]
    assert not ws.train("fewer", Linear(), inputs="first", features="raw", folds=3).info["verified"]


def test_invalid_inputs_are_refused(ws):
    add_members(ws, 1)
    ws.add("oof_only", ws.load("m0").oof + 0.1)
    ws.train("second", Linear(), inputs="m0")
    ws.train("third", Linear(), inputs="second")
    for inputs, message in [
        ("third", "is built on it"),
        ("t*", "matches only"),
        ("oof_only", "no test predictions"),
        ([], "empty list"),
        (np.zeros(300), "ws.add"),
    ]:
        with pytest.raises(BlendrError, match=message):
            ws.train("second", Linear(), inputs=inputs)
    with pytest.raises(BlendrError, match="extra"):
        ws.train("second", Linear(), inputs="m0", extra="train.csv")


def test_first_time_fold_is_the_mean_of_the_inputs(working_directory):
    write_competition(Path(), "regression")
    for name, start in (("train.csv", 0), ("test.csv", 1000)):
        table = pd.read_csv(name)
        table.assign(day=start + table.index).to_csv(name, index=False)
    ws = blendr.init(".", "rmse", time="day", folds=3)
    inputs = [ws.train("linear", Linear()), ws.train("knn", Neighbours())]
    member = ws.tune("stack", Linear(), inputs=inputs, trials=1, keep=1)[0]

    _, first_indices = next(iter(ws.folds))
    assert member.oof[first_indices] == pytest.approx(np.mean([source.oof[first_indices] for source in inputs], axis=0))
    assert np.array_equal(np.isnan(member.oof), np.isnan(inputs[0].oof))
    assert np.isfinite(member.test).all()


def test_table_without_features_can_be_stacked(working_directory):
    train, test = write_competition(Path(), "multiclass")
    train[["id", "y"]].to_csv("train.csv", index=False)
    test[["id"]].to_csv("test.csv", index=False)
    ws = blendr.init(".", "logloss", folds=3)
    probabilities = [softmax(np.outer(2 * table.a - table.b, [-0.1, 0, 0.1]), axis=1) for table in (train, test)]
    ws.add("weak", *probabilities)

    assert ws.train("stack", Linear(), inputs="weak").score < 0.8 * ws.load("weak").score


def test_three_levels_score_chance_on_a_random_target(working_directory):
    """Without alignment, a linear model on its inputs' own columns removes 14% of the error."""
    error_ratios = []
    for seed in range(3):
        ws = create_random_workspace(working_directory / str(seed), seed)
        ws.train("l1_linear", Linear())
        ws.train("l1_knn", Neighbours())
        ws.train("l2_inputs", Linear(), inputs="l1*")
        ws.train("l2_features", Linear(), inputs="l1*", features="raw")
        ws.train("l3_top", Linear(), inputs="l2*")
        ws.train("l3_all", Linear(), inputs=["l1*", "l2*"], features="raw")
        ws.train("l3_mixed", Linear(), inputs=["l1*", "l2*"])
        scores = get_listed(ws, "score") | {"blend": ws.blend().score}
        error_ratios.append(pd.Series(scores) / ws.y.std())

    mean_ratios = pd.DataFrame(error_ratios).mean()
    assert mean_ratios[mean_ratios < 0.99].to_dict() == {}


def test_glob_skips_an_input_with_an_audit_error_and_a_named_one_passes_it_on(ws):
    add_members(ws, 3)
    ws.add("m_leak", ws.y, ws.load("m0").test)
    by_glob = ws.train("by_glob", Linear(), inputs="m*")
    ws.train("by_name", Linear(), inputs=["m*", "m_leak"])
    ws.train("third", Linear(), inputs="by_name")

    assert list(by_glob.info["pins"]) == ["m0", "m1", "m2"]
    assert "m_leak" in ws.audit("third")[0].message
    assert ws.blend().left_out.keys() == {"m_leak", "by_name", "third"}


def test_no_default_gives_a_stacked_member_a_negative_weight(working_directory):
    ws = create_random_workspace(working_directory / "random", seed=0, feature_count=15)
    for name in ws.X:  # a linear stack of these is an exact linear function of them in each fold
        ws.add(name, ws.X[name].to_numpy(), ws.X_test[name].to_numpy())
    ws.train("stack", Linear(), inputs=list(ws.X))
    chance_error = ws.y.std()

    assert ws.blend([*ws.X, "stack"], method="linear").score < 0.98 * chance_error
    blend = ws.blend([*ws.X, "stack"])
    assert blend.fold_weights["stack"].min() >= 0
    assert blend.score > 0.99 * chance_error
    assert "stack" in ws.blend(method="linear").left_out


def test_exported_stack_reproduces_its_test_predictions_after_an_input_is_replaced(ws):
    add_members(ws, 1)
    ws.train("first", Linear())
    ws.train("second", Linear(), inputs=["first", "m0"], features=["a", "colour"])
    third = ws.train("third", Linear(), inputs=["first", "second"])
    ws.train("first", Neighbours())
    shutil.rmtree(".blendr/models")

    blendr.open().export("predictor", "third")
    predictions = blendr.load("predictor").predict("test.csv", members={"m0": ws.load("m0").test})
    assert predictions == pytest.approx(third.test[:, 0], abs=1e-4)
