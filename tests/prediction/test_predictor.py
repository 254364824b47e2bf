"""A predictor reproduces the submission, in any batch and for any form of the same rows."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import blendr
from blendr.features import Counts, Pairs, TargetEncoding
from blendr.models import LightGBM, Linear, Neighbours, Tree
from blendr.prediction import predictor as predictor_module
from tests.helpers.workspaces import add_members, write_competition


@pytest.fixture(scope="module")
def regression_workspace(tmp_path_factory):
    """A workspace with a member for each option of `train`, and its test table."""
    directory = tmp_path_factory.mktemp("predictor")
    train, test = write_competition(directory / "data", "regression", rows=200)
    (directory / "work").mkdir()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory / "work")
        ws = blendr.init(directory / "data", "rmse", folds=2)
    ws.train("linear", Linear(), features=[Counts(), TargetEncoding(), Pairs()], transform=(np.log, np.exp))
    ws.train("boosted", LightGBM(n_estimators=10), boost_from="linear", seeds=2)
    ws.train("refit", Tree(max_depth=3), refit=True, extra=train[:20].assign(a=0.5))
    ws.train("pseudo", Neighbours(), pseudo_labels=0.5, folds=4)
    ws.train("own", Ridge(), features=[lambda table: pd.get_dummies(table, dtype=float), StandardScaler()])
    ws.blend(method="mean", name="mean")
    return ws, test.drop(columns="y")


@pytest.fixture(scope="module")
def exported(regression_workspace, tmp_path_factory):
    """The loaded predictor of the mean of all members, the test table and the submitted predictions."""
    ws, test = regression_workspace
    predictor = blendr.load(ws.export(tmp_path_factory.mktemp("exported"), "mean"))
    return predictor, test, pd.read_csv(ws.submit("mean")).y.to_numpy()


@pytest.mark.parametrize("name", ["linear", "boosted", "refit", "pseudo", "own"])
def test_a_member_reproduces_its_submission(regression_workspace, name):
    ws, test = regression_workspace
    np.testing.assert_allclose(ws.predict(test, name), pd.read_csv(ws.submit(name)).y, rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "rank", "median", "boost", Ridge()], ids=str)
def test_a_blend_of_a_blend_reproduces_its_submission(regression_workspace, method):
    ws, test = regression_workspace
    ws.blend("mean", "linear", "refit", method=method, name="outer")
    np.testing.assert_allclose(ws.predict(test, "outer"), pd.read_csv(ws.submit("outer")).y, rtol=1e-5)


def test_predictions_do_not_depend_on_the_batch(exported):
    predictor, test, expected = exported
    np.testing.assert_allclose(predictor.predict(test[::-1]), expected[::-1], rtol=1e-5)
    np.testing.assert_allclose(
        [predictor.predict(test[[*test][::-1]].iloc[[i]])[0] for i in range(3)], expected[:3], 1e-5
    )


def test_chunks_give_the_same_predictions(regression_workspace, monkeypatch):
    ws, test = regression_workspace
    expected = ws.predict(test, "boosted")
    monkeypatch.setattr(predictor_module, "MAX_CHUNK_ROW_COUNT", 40)
    np.testing.assert_allclose(ws.predict(test, "boosted"), expected, rtol=1e-5)


def test_other_dtypes_give_the_same_predictions(exported):
    predictor, test, expected = exported
    rows = test.astype({"a": str, "b": "Float64", "colour": "category"}).assign(unused=[[]] * len(test))
    np.testing.assert_allclose(predictor.predict(rows.set_index("id")), expected, rtol=1e-5)


def test_unseen_and_missing_values_affect_only_their_row(regression_workspace):
    ws, test = regression_workspace
    rows = test.copy()
    rows.loc[0, "colour"], rows.loc[1, "a"] = "purple", np.nan
    predictions = ws.predict(rows, "boosted")
    assert np.isfinite(predictions).all()
    np.testing.assert_allclose(predictions[2:], ws.load("boosted").test[2:, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows.drop(columns="b"), "lacks the column 'b'"),
        (lambda rows: rows.assign(a="high"), "'a' of rows holds 'high'"),
        (lambda rows: rows[:0], "is empty"),
        (lambda rows: rows.to_numpy(), "must be a DataFrame"),
    ],
)
def test_invalid_rows_are_named(exported, edit, message):
    predictor, test, _ = exported
    with pytest.raises(blendr.InputError, match=message):
        predictor.predict(edit(test))


def test_the_predictor_holds_only_the_members_in_use(regression_workspace, cli, tmp_path, monkeypatch):
    ws, _ = regression_workspace
    ws.blend(weights={"linear": 1, "refit": 0}, name="one")
    monkeypatch.chdir(ws.root)
    assert cli("export", "one", "--out", tmp_path / "predictor", "--json")["members"] == ["linear"]


@pytest.mark.parametrize(("kind", "metric"), [("multiclass", "logloss"), ("binary", "f1"), ("ordinal", "qwk")])
def test_external_members_are_matched_by_id_and_follow_the_decision_rule(workspace, cli, kind, metric):
    ws = add_members(workspace(kind, metric, folds=2), names=["bert"])
    ws.train("linear", Linear())
    ws.blend(method="mean")
    test = pd.read_csv("../data/test.csv")
    bert = pd.DataFrame(ws.load("bert").test, columns=ws.classes if kind == "multiclass" else ["p"])
    bert.assign(id=test.id)[::-1].to_csv("bert.csv", index=False)
    expected = pd.read_csv(ws.submit())

    cli("predict", "../data/test.csv", "--out", "new.csv", "--member", "bert=bert.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), expected, atol=1e-6)
    ws.get_predictor().submit(test, "by_position.csv", members={"bert": ws.load("bert").test})
    pd.testing.assert_frame_equal(pd.read_csv("by_position.csv"), expected, atol=1e-6)
    with pytest.raises(blendr.InputError, match="needs predictions from 'bert'"):
        ws.predict(test)


def test_time_ordered_features_are_reproduced(working_directory):
    data_directory = working_directory.parent / "data"
    for name, table in zip(("train", "test"), write_competition(data_directory, "regression"), strict=True):
        table = table.assign(day=table.id.str[1:].astype(int) // 5)
        table.drop(columns=["y"] if name == "test" else []).to_csv(data_directory / f"{name}.csv", index=False)
    ws = blendr.init(data_directory, "rmse", time="day", folds=2)
    ws.train("counts", Linear(), features=Counts(["colour"]))
    predictor = blendr.load(ws.export("predictor", "counts"))
    expected = pd.read_csv(ws.submit("counts")).y
    shutil.rmtree(".blendr")
    np.testing.assert_allclose(predictor.predict(table[::-1]), expected[::-1], rtol=1e-5)


@pytest.mark.parametrize("has_names", [True, False])
def test_a_saved_blend_predicts_without_its_oof(tmp_path, has_names):
    rng = np.random.default_rng(0)
    y = rng.normal(size=5000)
    members = np.column_stack([y, *(y + rng.normal(size=len(y)) for _ in range(3))])
    oof = pd.DataFrame(members, columns=list("abcd")) if has_names else members
    with pytest.warns(blendr.AuditWarning):  # the leaked member is left out
        blend = blendr.blend(oof, y, "rmse")
    directory = blend.save(tmp_path / "blend")
    np.testing.assert_array_equal(blendr.load(directory).predict(oof[:20]), blend.predict(oof[:20]))
    content = next(directory.glob("*.pkl")).read_bytes()
    assert [value for value in members[0] if value.tobytes() in content] == []
