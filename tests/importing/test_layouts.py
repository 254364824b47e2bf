"""Row and column layouts of prediction tables, each compared with the predictions that it was written from."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import logit

import blendr
from tests.helpers.importing import (
    TEST_ROW_COUNT,
    TRAIN_ROW_COUNT,
    create_case,
    get_names,
    scale_predictions,
    shuffle_rows,
    write_file,
)
from tests.helpers.workspaces import write_competition

METRIC_BY_KIND = {"binary": "auc", "regression": "rmse"}


def convert_to_unnamed_table(table):
    return pd.DataFrame(table.pred.to_numpy())


def drop_ids(table):
    return table[["pred"]]


def repeat_for_two_seeds(table):
    return pd.concat([scale_predictions(table, 0.9).assign(seed=0), scale_predictions(table, 1.1).assign(seed=1)])


# Name: (transform of an `id, pred` table, options of `to_csv`).
LAYOUTS = {
    "shuffled": (shuffle_rows, {}),
    "shuffled with index": (shuffle_rows, {"index": True}),
    "float ids in the last column": (lambda table: shuffle_rows(table).astype(float)[["pred", "id"]], {}),
    "renamed id column": (lambda table: shuffle_rows(table).rename(columns={"id": "PassengerId"}), {}),
    "decimal commas": (pd.DataFrame.copy, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}),
    "named as the target": (lambda table: table.rename(columns={"pred": "y"}), {}),
    "no ids": (drop_ids, {}),
    "row numbers": (lambda table: drop_ids(shuffle_rows(table)), {"index": True}),
    "one-based row numbers": (lambda table: shuffle_rows(drop_ids(table).assign(rowIndex=table.index + 1)), {}),
    "column named 0": (convert_to_unnamed_table, {}),
    "column named 0 with index": (convert_to_unnamed_table, {"index": True}),
    "no header": (drop_ids, {"header": False}),
    "ids and no header": (shuffle_rows, {"header": False}),
    "savetxt": (lambda table: table.astype(float), {"header": False, "sep": " ", "float_format": "%.18e"}),
    "both classes": (lambda table: table[["id"]].assign(p1=table.pred, p0=1 - table.pred), {}),
    "both classes, unlabeled": (lambda table: table[["id"]].assign(left=table.pred, right=1 - table.pred), {}),
    "negative class": (lambda table: table[["id"]].assign(class_0=1 - table.pred), {}),
    "with label and standard deviation": (
        lambda table: table.assign(pred_label=table.pred.round(), pred_std=table.pred / 9, z=table.pred / 3),
        {},
    ),
    "with rank and logit": (
        lambda table: table.assign(pred_rank=table.pred.rank(pct=True), pred_logit=logit(table.pred)),
        {},
    ),
    "seeds in rows": (repeat_for_two_seeds, {}),
    "seeds in columns": (lambda table: table[["id"]].assign(seed_0=table.pred * 0.9, seed_1=table.pred * 1.1), {}),
    "repeats in columns": (
        lambda table: table[["id"]].assign(pred_rep0=table.pred * 0.9, pred_rep1=table.pred * 1.1),
        {},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_same_predictions(working_directory, layout):
    case = create_case(working_directory)
    transform, csv_options = LAYOUTS[layout]
    case.write_pair(transform, **csv_options)

    case.ws.import_("in/*.csv")

    case.assert_stored("m")


def test_wide_long_and_npz_tables_give_one_member_per_model(working_directory):
    case = create_case(working_directory)
    train_columns = {"y": case.train.y, "a": case.train.a}
    for split, table, extra_columns in (("oof", case.oof, train_columns), ("test", case.test, {})):
        wide = table[["id"]].assign(**extra_columns, one_pred=table.pred, two=table.pred / 2, age=table.id / 7)
        long = pd.concat([table.assign(model="three"), scale_predictions(table, 0.5).assign(model="four")])
        write_file(f"{split}_wide.csv", wide)
        write_file(f"{split}_long.csv", long)
    oof, test = np.outer([1, 0.5], case.oof.pred), np.outer([1, 0.5], case.test.pred)
    metadata = {"names": ["five", "six"], "y": case.ws.y, "fold": case.ws.folds.row_folds, "note": [1, 2, 3]}
    np.savez("in/pool.npz", **metadata, oof=oof, test=test)
    np.savez("in/seven.npz", ids=case.oof.id[::-1], oof=case.oof.pred[::-1], test_pred=case.test.pred)

    assert len(case.ws.import_("in")) == 7
    for name in ("one", "three", "five", "seven"):
        case.assert_stored(name)
    for name in ("two", "four", "six"):
        case.assert_stored(name, case.oof.pred / 2, case.test.pred / 2)


@pytest.mark.parametrize("kind", METRIC_BY_KIND)
def test_ground_truth_with_some_rows_changed_is_not_imported(working_directory, kind):
    case = create_case(working_directory, kind, METRIC_BY_KIND[kind])
    y = case.train.y.astype(float)
    relabeled = y.where(y.index < TRAIN_ROW_COUNT - 9, 0.5)
    rescaled_with_missing_values = y.where(y.index > 5) / 2
    write_file("oof_m.csv", case.oof[["id"]].assign(lgb=case.oof.pred, y=relabeled, z=rescaled_with_missing_values))

    assert get_names(case.ws.import_("in")) == ["m"]
    np.testing.assert_allclose(case.ws.load("m").oof[:, 0], case.oof.pred)


@pytest.mark.parametrize("kind", METRIC_BY_KIND)
def test_prediction_column_is_found_among_any_other_columns(working_directory, kind):
    case = create_case(working_directory, kind, METRIC_BY_KIND[kind])
    y, predictions = case.train.y.astype(float), case.oof.pred
    unrelated_columns = {
        "index": case.oof.index,
        "kfold": case.ws.folds.row_folds,
        "a": case.train.a,
        "colour": case.train.colour,
        "residual": y - predictions,
        "path": case.oof.id.map("img/{}.png".format),
        "rounded": predictions.round(),
    }
    target_encodings = [y, y / 100, np.log1p(y), 1 - y, y.astype("float32")]

    @settings(suppress_health_check=list(HealthCheck))
    @given(
        names=st.permutations(["pred", "oof", "y", "target", "score", "xgb"]),
        unrelated_names=st.sets(st.sampled_from(list(unrelated_columns))),
        random=st.randoms(),
    )
    def check_selection(names, unrelated_names, random):
        columns = {"id": case.oof.id, names[0]: predictions}
        columns |= {name: unrelated_columns[name] for name in sorted(unrelated_names)}
        columns |= {name: random.choice(target_encodings) for name in names[1 : random.randint(1, 3)]}
        column_order = random.sample(list(columns), len(columns))
        path = write_file("oof_m.csv", shuffle_rows(pd.DataFrame(columns))[column_order])

        assert len(case.ws.import_(path, force=True)) == 1
        np.testing.assert_allclose(case.ws.load("m").oof[:, 0], predictions)

    check_selection()


@pytest.fixture
def multiclass_case(working_directory):
    """Return a case with the classes 1 to 12, and OOF and test probabilities."""
    case = create_case(working_directory, "multiclass", "logloss", labels=list(range(1, 13)))
    rng = np.random.default_rng(0)
    return case, rng.dirichlet(np.ones(12), TRAIN_ROW_COUNT), rng.dirichlet(np.ones(12), TEST_ROW_COUNT)


def test_class_columns_match_by_label_or_index_in_any_order(multiclass_case):
    case, oof, test = multiclass_case
    one_hot_target = pd.get_dummies(case.train.y, prefix="y", dtype=int)
    for split, values, ids, target in (("oof", oof, case.oof.id, one_hot_target), ("test", test, case.test.id, None)):
        labeled = pd.DataFrame(values, columns=range(1, 13))
        prefixed_in_text_order = labeled.add_prefix("class_").sort_index(axis=1)
        write_file(f"{split}_prefixed.csv", shuffle_rows(pd.concat([target, prefixed_in_text_order, ids], axis=1)))
        write_file(f"{split}_reversed.csv", labeled.iloc[:, ::-1])
        write_file(f"{split}_indexed.csv", pd.DataFrame(values).add_prefix("pred_"))
    write_file("oof_array.npy", oof)
    write_file("test_array.npy", np.array([test] * 5))

    names = get_names(case.ws.import_("in"))

    assert names == ["array", "indexed", "prefixed", "reversed"]
    for name in names:
        case.assert_stored(name, oof, test)


def test_multiclass_logits_are_converted_with_softmax(multiclass_case):
    case, oof, _ = multiclass_case
    case.ws.import_(write_file("logits.npy", np.log(oof) + 3), space="logit")
    np.testing.assert_allclose(case.ws.load("logits").oof, oof)


def test_class_labels_are_one_hot_encoded(multiclass_case):
    case, oof, _ = multiclass_case
    case.ws.import_(write_file("hard.csv", case.oof.assign(pred=oof.argmax(axis=1) + 1)))
    np.testing.assert_array_equal(case.ws.load("hard").oof, np.eye(12)[oof.argmax(axis=1)])


def test_unlabeled_class_columns_require_the_column_option(multiclass_case):
    case, oof, _ = multiclass_case
    columns = list("abcdefghijkl")
    path = write_file("letters.csv", pd.DataFrame(oof, columns=columns))

    with pytest.raises(blendr.InputError, match="--column"):
        case.ws.import_(path)
    case.ws.import_(path, column=columns[::-1])

    np.testing.assert_allclose(case.ws.load("letters").oof, oof[:, ::-1])


def test_several_targets_match_by_name(working_directory):
    data_directory = working_directory.parent / "data"
    train, test = write_competition(data_directory, "regression")
    train = train.assign(z=train.y * train.a)
    train.to_csv(data_directory / "train.csv", index=False)
    test[["id"]].assign(y=0, z=0).to_csv(data_directory / "sample_submission.csv", index=False)
    ws = blendr.init(data_directory, "rmse")
    write_file("oof.csv", train[["id", "y", "z"]].assign(pred_z=train.a, pred_y=np.exp(train.a / 2)))
    write_file("submission.csv", test[["id"]].assign(z=test.a, y=np.exp(test.a / 2)))

    ws.import_("in", name="m")

    np.testing.assert_allclose(ws.load("m").oof, np.column_stack([np.exp(train.a / 2), train.a]))
    np.testing.assert_allclose(ws.load("m").test, np.column_stack([np.exp(test.a / 2), test.a]))


def test_rows_match_by_a_composite_key(working_directory):
    table = pd.DataFrame({"store": np.repeat([1, 2, 3], 20), "day": np.tile(np.arange(20), 3)})
    table["y"], table["pred"] = np.random.default_rng(0).normal(size=(2, len(table)))
    table.drop(columns="pred").to_csv("train.csv", index=False)
    ws = blendr.init(".", "rmse", id=["store", "day"], target="y")

    ws.import_(write_file("oof_m.csv", shuffle_rows(table)), space="raw")

    np.testing.assert_allclose(ws.load("m").oof[:, 0], table.pred)
