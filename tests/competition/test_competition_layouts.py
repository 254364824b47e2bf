"""Layouts of a competition's files and of its sample submission."""

import json
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blendr
from blendr.competition.submission_layout import SubmissionLayout, create_submission_rows
from blendr.submissions.table import build_submission_table
from blendr.submissions.validation import validate_submission
from blendr.tables.table_file import TableFile


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tables():
    """(train, test) of 60 and 30 rows. Only train has the target y; (week, shop) identifies a row."""
    ids = np.arange(90)
    table = pd.DataFrame({"id": ids, "week": ids // 3, "shop": ids % 3, "x": np.random.default_rng(0).normal(size=90)})
    return table[:60].assign(y=table.x[:60] + 1), table[60:]


def write_tables(**tables_by_stem):
    Path("input").mkdir(exist_ok=True)
    for stem, table in tables_by_stem.items():
        table.to_csv(f"input/{stem}.csv", index=False)


def submit_column_x(workspace):
    workspace.add("model", workspace.X.x, workspace.X_test.x)
    return pd.read_csv(workspace.submit("model"))


@pytest.mark.parametrize("has_sample", [True, False])
def test_titanic_submission_has_passenger_id(tables, has_sample):
    train, test = (table.rename(columns={"id": "PassengerId"}) for table in tables)
    write_tables(train=train, test=test)
    if has_sample:
        write_tables(gender_submission=test[["PassengerId"]].assign(y=0))
    workspace = blendr.init("input", "rmse")
    assert (workspace.settings.sample is not None) == has_sample
    assert submit_column_x(workspace).PassengerId.tolist() == test.PassengerId.tolist()


@pytest.mark.parametrize("prediction_column", ["y", "Predicted"])
@pytest.mark.parametrize("test_placeholder", [{}, {"y": np.nan}])
def test_other_sample_columns_are_copied(tables, prediction_column, test_placeholder):
    train, test = tables
    sample = test[["id", "week"]].assign(**{prediction_column: 0}, Usage="Public", source="web")
    write_tables(train=train, test=test.assign(**test_placeholder), sample_submission=sample[::-1])
    submission = submit_column_x(blendr.init("input", "rmse", target="y" if test_placeholder else ()))
    expected = sample.assign(**{prediction_column: test.x})[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(submission, expected)


def test_sample_target_that_is_not_predicted_is_refused(tables):
    train, test = tables
    write_tables(train=train.assign(z=train.x), test=test, sample_submission=test[["id"]].assign(y=0, z=0))
    with pytest.raises(blendr.InputError, match="'z'"):
        blendr.init("input", "rmse", target="y")


def test_sample_without_prediction_column_is_refused(tables):
    write_tables(train=tables[0], test=tables[1], sample_submission=tables[1][["id"]])
    with pytest.raises(blendr.InputError, match="one column for each target"):
        blendr.init("input", "rmse")


def test_composite_key_matches_sample_folds_and_added_frames(tables):
    train, test = (table.drop(columns="id") for table in tables)
    write_tables(train=train, test=test, sample_submission=test[["week", "shop"]].assign(y=0)[::-1])
    train[["shop", "week"]].assign(cv_fold=train.week % 4, pred=0.5)[::-1].to_csv("oof.csv", index=False)
    workspace = blendr.init("input", "rmse", folds="oof.csv")
    assert workspace.folds.row_folds.tolist() == (train.week % 4).tolist()
    assert list(workspace.X) == ["week", "shop", "x"]
    member = workspace.add("model", *(table[["shop", "week", "x"]][::-1] for table in (train, test)))
    assert member.score == pytest.approx(1)
    np.testing.assert_allclose(pd.read_csv(workspace.submit("model")).y, test.x[::-1])
    predictions = train.x + np.random.default_rng(1).normal(size=len(train))
    train[["shop", "week"]].assign(pred=predictions)[::-1].to_csv("oof_other.csv", index=False)
    workspace.import_("oof_other.csv")
    np.testing.assert_allclose(workspace.load("other").oof.ravel(), predictions)


def create_long_table(wide_table, id_template):
    """Return the shuffled long form of `wide_table`, keyed by (id, name) or by `id_template`."""
    table = wide_table.melt("id", var_name="name").sample(frac=1, random_state=0, ignore_index=True)
    if id_template is None:
        return table
    keys = [id_template.format(id=row_id, name=name) for row_id, name in zip(table.id, table.name, strict=True)]
    return pd.DataFrame({"row_id": keys, "value": table.value})


@pytest.mark.parametrize("id_template", [None, "{id}_{name}", "{name}-{id}"])
@pytest.mark.parametrize("metric", ["rmse", "logloss"])
def test_long_sample_has_row_per_id_and_output(tables, metric, id_template):
    train, test = tables
    train = train.assign(z=train.x, w=-train.x) if metric == "rmse" else train.assign(y=["a", "b", "c"] * 20)
    output_names = ["y", "z", "w"] if metric == "rmse" else ["a", "b", "c"]
    predictions = np.random.default_rng(0).dirichlet(np.ones(3), 90)
    wide_table = pd.DataFrame(predictions[60:], columns=output_names).assign(id=test.id.to_numpy())
    expected = create_long_table(wide_table, id_template)
    write_tables(train=train, test=test, sample_submission=expected.assign(value=0))
    workspace = blendr.init("input", metric)
    workspace.add("model", predictions[:60], predictions[60:])
    pd.testing.assert_frame_equal(pd.read_csv(workspace.submit("model")), expected)
    expected.assign(value=expected.value.mask(expected.index == 4)).to_csv("invalid.csv", index=False)
    assert "row 5" in workspace.check("invalid.csv")[0]


def test_serialized_layout_writes_and_checks_submission_for_new_ids(tables):
    train, test = (table.drop(columns="id") for table in tables)
    sample = test[["week", "shop"]].assign(Usage="Public").merge(pd.DataFrame({"name": ["y", "z"]}), how="cross")
    write_tables(train=train.assign(z=train.x), test=test, sample_submission=sample.assign(value=0))
    stored = json.dumps(asdict(blendr.init("input", "rmse").competition.submission_layout))
    layout = SubmissionLayout(**json.loads(stored))
    rows = create_submission_rows(layout, TableFile(Path("new.csv"), b"shop,week\n007,99\n"))
    content = build_submission_table(layout, rows, np.array([[1.5, 2.5]])).to_csv(index=False, lineterminator="\n")
    assert content == "week,shop,Usage,name,value\n99,007,Public,y,1.5\n99,007,Public,z,2.5\n"
    assert validate_submission(layout, rows, TableFile(Path("submission.csv"), content.encode())) == []


def test_zip_is_extracted_unless_init_fails(tables):
    with zipfile.ZipFile("download.zip", "w") as archive:
        archive.writestr("contest/train.csv", tables[0].to_csv(index=False))
        archive.writestr("contest/test.csv", tables[1].to_csv(index=False))
    with pytest.raises(blendr.InputError, match="colour"):
        blendr.init("download.zip", "rmse", group="colour")
    assert list(Path().iterdir()) == [Path("download.zip")]
    blendr.init("download.zip", "rmse")
    assert submit_column_x(blendr.init("download.zip", "rmse")).id.tolist() == tables[1].id.tolist()
    Path("data/train.csv").write_text("edited")
    with pytest.raises(blendr.InputError, match="differs"):
        blendr.init("download.zip", "rmse", force=True)
    assert Path("data/train.csv").read_text() == "edited"


def test_labels_file_is_joined_by_id(tables):
    train, test = tables
    write_tables(train_features=train.drop(columns="y"), train_labels=train[["id", "y"]][::-1], test_features=test)
    np.testing.assert_allclose(blendr.init("input", "rmse").y, train.y)
    write_tables(train_labels=train[["id", "y"]][1:])
    with pytest.raises(blendr.InputError, match=r"train_labels\.csv lacks 1 ids"):
        blendr.init("input", "rmse", force=True)


def test_train_feature_missing_from_test_table_is_named(tables):
    train, test = tables
    write_tables(train=train, test=test.rename(columns={"shop": "shpo"}).assign(week="NA"))
    with pytest.warns(UserWarning, match="'shop'.*'shpo'.*no values for the feature 'week'"):
        blendr.init("input", "rmse", target="y")


def test_boolean_labels_are_two_classes_in_any_letter_case(tables):
    train, test = tables
    sample = test[["id"]].assign(y="False")
    write_tables(train=train.assign(y=["TRUE", "FALSE", "true"] * 20), test=test, sample_submission=sample)
    workspace = blendr.init("input", "accuracy")
    workspace.add("model", workspace.y, np.arange(30) % 2)
    assert pd.read_csv(workspace.submit("model"), dtype=str).y.tolist() == ["False", "True"] * 15


@pytest.mark.parametrize(
    ("metric", "value", "is_valid"), [("logloss", 2, True), ("logloss", 0, False), ("brier", 0.5, False)]
)
def test_check_accepts_class_rows_that_kaggle_rescales(tables, metric, value, is_valid):
    train, test = tables
    sample = test[["id"]].assign(a=value, b=value, c=value)
    write_tables(train=train.assign(y=["a", "b", "c"] * 20), test=test, sample_submission=sample)
    assert (blendr.init("input", metric).check("input/sample_submission.csv") == []) == is_valid
