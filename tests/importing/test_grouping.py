"""Pairing of OOF files with test files, member names, and the files of a directory that are skipped."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import blendr
from blendr.importing.grouping import group_files
from blendr.importing.source_files import SourceFile
from blendr.store.names import validate_name
from tests.helpers.importing import TRAIN_ROW_COUNT, create_case, scale_predictions, write_file

FILE_NAMES_BY_MEMBER = {
    "lgb": ("oof_lgb.csv", "test_lgb.csv"),
    "xgb": ("xgb_oof.npy", "xgb_pred.npy"),
    "Cat": ("OOF_Cat.parquet", "PRED_cat.feather"),
    "nn": ("oof_nn.csv.gz", "sub_nn.csv.zip"),
    "exp07": ("exp07/oof.csv", "exp07/submission.csv"),
    "ridge": ("oof/ridge.csv", "test_preds/ridge.csv"),
    "knn_cv0.81": ("oof_knn_cv0.81.csv", "submission_knn_lb0.80.csv"),
    "et_20240131_1200": ("oof_et_20240131_1200.csv", "sub_et_20240131_1203.csv"),
    "svm": ("lone/oof_svm.csv", "lone/submission.csv"),
    "tabm": ("tabmOOF.csv", "tabmTest.csv"),
    "3": ("oof3.csv", "pred3.csv"),
    "gbm": ("gbm_oof_preds.npy", "gbm_test_preds.npy"),
    "ann_rf": ("ann/oof_rf.csv", "ann/test_rf.csv"),
    "bob_rf": ("bob/rf.valid.csv", "bob/rf.test.csv"),
    "_CON": ("oof_CON.csv", "test_CON.csv"),
}
NAMING_STYLES = [
    ("oof_{}", "test_{}"),
    ("{}_oof", "{}_pred"),
    ("OOF_{}", "PRED_{}"),
    ("oof-{}", "sub-{}"),
    ("{}/oof", "{}/submission"),
]
NAME_TOKENS = ["oof", "test", "sub", "pred", "fold1", "fold", "rep2", "0.5", "7", "CON", *"_-/ :éx"]

model_names = st.from_regex(r"[gjmnq]{1,3}\d{0,2}(_v\d)?", fullmatch=True)
arbitrary_paths = st.lists(st.sampled_from(NAME_TOKENS), max_size=6).map(lambda parts: Path(f"/d/{''.join(parts)}.csv"))


def test_files_pair_under_common_naming_conventions(cli, working_directory):
    case = create_case(working_directory)
    factors = {name: 1 / number for number, name in enumerate(FILE_NAMES_BY_MEMBER, start=1)}
    for name, (oof_file_name, test_file_name) in FILE_NAMES_BY_MEMBER.items():
        write_file(oof_file_name, scale_predictions(case.oof, factors[name]))
        write_file(test_file_name, scale_predictions(case.test, factors[name]))

    outcomes = cli("import", "in", "--json")

    assert {outcome["name"] for outcome in outcomes} == set(FILE_NAMES_BY_MEMBER)
    assert outcomes[0]["score"] == pytest.approx(roc_auc_score(case.train.y.astype(int), case.oof.pred))
    for name, factor in factors.items():
        case.assert_stored(name, case.oof.pred * factor, case.test.pred * factor)


@given(st.dictionaries(model_names, st.sampled_from(NAMING_STYLES), min_size=1, max_size=6), st.randoms())
def test_files_pair_under_any_mix_of_naming_styles(style_by_model, random):
    expected_paths = {
        name: {Path("/d", f"{template.format(name)}.csv") for template in style}
        for name, style in style_by_model.items()
    }
    sources = [SourceFile(path) for paths in expected_paths.values() for path in sorted(paths)]
    random.shuffle(sources)

    groups = group_files(sources)

    assert {group.name: {source.path for source in group.sources} for group in groups} == expected_paths


@given(st.sets(arbitrary_paths, max_size=8))
def test_every_file_is_in_exactly_one_group_with_a_valid_name(paths):
    groups = group_files(map(SourceFile, paths))

    assert sorted(source.path for group in groups for source in group.sources) == sorted(paths)
    for group in groups:
        assert validate_name(group.name) == group.name


@pytest.mark.parametrize(
    ("oof_file_name", "paths", "is_paired"),
    [
        ("oof_predictions.csv", ["in"], True),
        ("oof_run1.csv", ["in/oof_run1.csv", "in/test_run2.csv"], True),
        ("oof_run1.csv", ["in"], False),
    ],
)
def test_wide_tables_with_different_names_pair_by_their_columns(working_directory, oof_file_name, paths, is_paired):
    case = create_case(working_directory)
    write_file(oof_file_name, case.oof[["id"]].assign(ridge=case.oof.pred, forest=case.oof.pred / 2))
    write_file("test_run2.csv", case.test[["id"]].assign(forest=case.test.pred / 2, ridge=case.test.pred))

    case.ws.import_(paths)

    assert [info["has_test"] for info in case.ws.list()] == [is_paired, is_paired]
    if is_paired:
        case.assert_stored("ridge")


def test_test_probabilities_are_preferred_to_a_submission_of_labels(working_directory):
    case = create_case(working_directory)
    for name in ("a", "b"):
        write_file(f"oof_{name}.npy", case.oof)
        write_file(f"sub_{name}.csv", case.test.assign(pred=case.test.pred.round()))
    write_file("test_a.npy", case.test)

    _, outcome_b = case.ws.import_("in")

    case.assert_stored("a")
    assert case.ws.load("b").test is None
    assert "contains labels" in outcome_b.notes[-1]


def test_unrelated_files_in_a_directory_are_skipped(working_directory):
    case = create_case(working_directory)
    write_file("exp/oof.csv", case.oof)
    write_file("exp/submission.csv", case.test)
    write_file("exp/importance.csv", pd.DataFrame({"feature": ["a", "b"], "gain": [0.7, 0.3]}))
    write_file("exp/X_train.npy", np.random.default_rng(0).random((TRAIN_ROW_COUNT, 4)))
    write_file("exp/y_train.npy", case.ws.y)
    write_file("copy/train.csv", case.train)
    write_file("copy/sample_submission.csv", case.test)
    write_file("final_submission.csv", case.test)
    Path("in/exp/model.pkl").write_bytes(b"")
    Path("in/exp/log.txt").write_text("fold 0, started\n\ndone\n")
    Path("in/exp/metrics.jsonl").write_text('{"epoch": 1}\n{"epoch": [2]}\n')

    statuses = [outcome.status for outcome in case.ws.import_("..")]

    assert sorted(statuses) == ["imported"] + ["skipped"] * 9
    case.assert_stored("exp")


def test_workspace_without_test_rows_imports_only_the_oof(working_directory):
    case = create_case(working_directory)
    case.train.to_csv("train.csv", index=False)
    ws = blendr.init(".", "auc", target="y", root="train_only")
    write_file("oof_m_fold5.csv", case.oof)
    write_file("sub_m_fold5.csv", case.test)

    assert [outcome.status for outcome in ws.import_("in")] == ["skipped", "imported"]
    assert list(ws.load("m").arrays) == ["oof"]


def test_equal_row_counts_require_a_file_name_that_identifies_the_split(working_directory):
    pd.DataFrame({"y": [0, 1] * 10}).to_csv("train.csv", index=False)
    pd.DataFrame({"y": [0.5] * 20}).to_csv("sample_submission.csv", index=False)
    ws = blendr.init(".", "auc")
    values = np.linspace(0, 1, 20)

    with pytest.raises(blendr.InputError, match="'oof' or 'test' in its name"):
        ws.import_(write_file("m.npy", values))
    ws.import_(write_file("m_oof.npy", values), write_file("m_pred.npy", values[::-1]))

    np.testing.assert_array_equal(ws.load("m").oof[:, 0], values)
    np.testing.assert_array_equal(ws.load("m").test[:, 0], values[::-1])
