"""`init --extra`: matching the file to the train table, and using it as rows and as features without a leak."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

import blendr
from blendr.features import ExtraStatistics, Transform
from blendr.models import Linear, Tree
from blendr.training.config import MemberConfig
from blendr.training.recipe_parser import parse_recipe
from tests.helpers.workspaces import write_competition

DATA_DIRECTORY = Path("../data")
pytestmark = pytest.mark.usefixtures("working_directory")


def write_tables(kind="binary", labels=None, **columns):
    """Write a competition whose tables have `columns` too. Return its train table, and independent extra rows."""
    write_competition(DATA_DIRECTORY, kind, labels=labels)
    for name in ("test", "train"):
        table = pd.read_csv(DATA_DIRECTORY / f"{name}.csv").assign(**columns)
        table.to_csv(DATA_DIRECTORY / f"{name}.csv", index=False)
    extra = write_competition(Path("other"), kind, 200, seed=1, labels=labels)[0]
    return table, extra.drop(columns="id").assign(**columns)


def init_with_extra(extra, metric="auc", **options):
    """Return the workspace, and the text of the warnings of `init`."""
    extra.to_csv("extra.csv", index=False)
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        ws = blendr.init(DATA_DIRECTORY, metric, extra="extra.csv", **options)
    return ws, " ".join(str(record.message) for record in records)


def get_shop(table):
    return (table.a * 8).round().astype(int)


def compute_features(ws, **options):
    task = ws.trainer.create_task(MemberConfig(Linear(), ExtraStatistics(), **options))
    return task.datasets[task.spec.dataset_key].frame


def test_names_categories_and_labels_match_in_another_spelling():
    _, extra = write_tables(**{"shop number": get_shop})
    respelled = extra.assign(colour=extra.colour.str.upper(), y=extra.y.map({0: "No", 1: "Yes"}))
    ws, notes = init_with_extra(respelled.rename(columns={"shop number": "Shop_Number", "y": "Y"}).iloc[:, ::-1])
    assert notes == ""
    pd.testing.assert_frame_equal(ws.extra.astype({"y": int})[extra.columns], extra, check_dtype=False)


def test_unmatched_columns_and_dropped_rows_are_reported():
    _, extra = write_tables("multiclass")
    extra.loc[:2, "y"] = [None, "fox", None]
    messy = pd.concat([extra, extra[-4:]]).drop(columns="b").assign(note="x", colour=lambda table: table.colour.str[0])
    ws, notes = init_with_extra(messy, "logloss")
    assert list(ws.extra.columns) == ["a", "y"]
    assert ws.extra.y.tolist() == extra.y[3:].tolist()
    for text in (
        "lacks the column 'b'",
        "'colour' holds other",
        "'note'",
        "'fox'",
        "label are dropped: 3",
        "dropped: 4",
    ):
        assert text in notes


def test_text_among_numbers_is_reported_and_missing():
    _, extra = write_tables()
    ws, notes = init_with_extra(extra.assign(b=extra.b.astype(object).mask(extra.index == 3, "about 2")))
    assert np.flatnonzero(ws.extra.b.isna()).tolist() == [3]
    assert "'about 2'" in notes


@pytest.mark.parametrize(
    ("kind", "metric", "change", "message"),
    [
        ("binary", "auc", lambda table: table.drop(columns="y"), "lacks the column 'y'"),
        ("binary", "auc", lambda table: table.assign(y=table.y + 1), "holds '2', but"),
        ("binary", "auc", lambda table: table.assign(y=None), "no row with a value"),
        ("binary", "auc", lambda table: table[["y"]].assign(z=1), "none of the columns"),
        ("regression", "rmse", lambda table: table.assign(y="high"), "'high'"),
        ("regression", "rmsle", lambda table: table.assign(y=-2), "extra.csv: rmsle needs"),
    ],
)
def test_unusable_file_is_refused_before_anything_is_written(kind, metric, change, message):
    with pytest.raises(blendr.InputError, match=message):
        init_with_extra(change(write_tables(kind)[1]), metric)
    assert not Path("folds.csv").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.assign(a=table.a.astype(np.float32), y=1 - table.y),
        lambda table: table.drop(columns="a"),
        lambda table: table.round(3),
        lambda table: table.assign(b=table.b * 100),
    ],
)
def test_copies_of_train_rows_are_dropped(change):
    train, extra = write_tables()
    ws, notes = init_with_extra(change(pd.concat([train, extra])))
    assert len(ws.extra) > 0.95 * len(extra)  # rounded values also match by chance
    assert np.isclose(ws.extra.b.to_numpy()[:, None], change(extra).b).any(axis=1).all()
    assert "train row are dropped" in notes


def test_train_file_gives_no_extra_rows():
    ws, _ = init_with_extra(write_tables()[0])
    assert ws.extra is None
    with pytest.raises(blendr.InputError, match=r"extra=True needs extra rows.*none that is usable"):
        ws.train("rows", Linear(), extra=True)


def test_statistics_need_extra_rows_and_unchanged_values(workspace):
    with pytest.raises(blendr.InputError, match="ExtraStatistics needs extra rows"):
        workspace().train("features", Linear(), features=ExtraStatistics())
    with pytest.raises(blendr.InputError, match="Put it before"):
        blendr.open().train("features", Linear(), features=[Transform(), ExtraStatistics()])


def test_extra_rows_are_trained_on():
    train, extra = write_tables("regression")
    ws, _ = init_with_extra(extra, "rmse")
    member = ws.train("mean", DummyRegressor(), extra=True)
    train_indices, validation_indices = next(iter(ws.folds))
    np.testing.assert_allclose(member.oof[validation_indices], np.append(train.y[train_indices], extra.y).mean())


def test_statistics_equal_those_of_pandas():
    train, extra = write_tables("regression", shop=get_shop)
    features = compute_features(init_with_extra(extra, "rmse")[0])[: len(train)]
    groups = ((extra.y - extra.y.mean()) / extra.y.std(ddof=0)).groupby(extra.shop)
    expected_means = train.shop.map(groups.sum() / (groups.size() + 10)).fillna(0)
    np.testing.assert_allclose(features["extra target by shop 0"], expected_means, atol=1e-6)
    np.testing.assert_array_equal(features["extra count of shop"], train.shop.map(groups.size()).fillna(0))
    assert np.corrcoef(features["extra prediction 0"], train.y)[0, 1] > 0.7


def test_statistics_of_a_random_target_say_nothing_about_train_rows_or_extra_rows():
    rng = np.random.default_rng(0)
    train, extra = write_tables("regression", shop=get_shop, y=lambda table: rng.normal(size=len(table)))
    pd.read_csv(DATA_DIRECTORY / "test.csv").drop(columns="y").to_csv(DATA_DIRECTORY / "test.csv", index=False)
    features = compute_features(init_with_extra(pd.concat([train, extra]), "rmse")[0], extra=True)
    for name in ("extra target by shop 0", "extra prediction 0"):
        assert abs(np.corrcoef(features[name][:300], train.y)[0, 1]) < 0.2
        assert abs(np.corrcoef(features[name][300:500], extra.y)[0, 1]) < 0.2


@pytest.mark.parametrize("option", ["time", "group"])
def test_statistics_ignore_extra_rows_that_a_fold_may_not_train_on(option):
    _, extra = write_tables("regression", shop=get_shop, day=lambda table: np.arange(len(table)) // 3)
    extra["day"] = np.where(extra.index < 150, -1, 60)
    features = compute_features(init_with_extra(extra, "rmse", **{option: "day"})[0])
    expected_counts = features.shop.map(extra.shop[:150].value_counts()).fillna(0)
    np.testing.assert_array_equal(features["extra count of shop"], expected_counts)


def test_member_is_verified_follows_the_file_and_exports_without_it():
    _, extra = write_tables("multiclass", shop=get_shop)
    ws, _ = init_with_extra(extra, "logloss")
    first = ws.train("both", Tree(max_depth=4), features=ExtraStatistics(), extra=True)
    assert first.info["verified"]
    assert repr(parse_recipe(first.info["recipe"])) == first.info["recipe"]
    extra[:150].to_csv("extra.csv", index=False)
    second = ws.train("both", Tree(max_depth=4), features=ExtraStatistics(), extra=True)
    assert second.info["key"] != first.info["key"]
    shutil.rmtree(".blendr")
    blendr.open().export("predictor", "both")
    Path("extra.csv").unlink()
    predictor, rows = blendr.load("predictor"), pd.read_csv(DATA_DIRECTORY / "test.csv")
    np.testing.assert_allclose(predictor.predict(rows), second.test, atol=1e-6)
    np.testing.assert_allclose(predictor.predict(rows[3:4]), second.test[3:4], atol=1e-6)


def test_command_reports_the_usable_rows(cli):
    write_tables()[1].to_csv("original.csv", index=False)
    assert cli("init", DATA_DIRECTORY, "--metric", "auc", "--extra", "original.csv", "--json")["extra"] == "200 rows"
    assert blendr.open().settings.extra == "original.csv"
