"""Predictions that are saved per fold, in separate files, columns or array axes."""

import re

import numpy as np
import pytest

from tests.helpers.importing import TRAIN_ROW_COUNT, create_case, get_names, scale_predictions, shuffle_rows, write_file

FOLD_FACTORS = np.array([0.9, 1.0, 1.1])  # of each fold's test predictions; their mean is 1
FOLD_IDS = np.arange(TRAIN_ROW_COUNT) % len(FOLD_FACTORS)


@pytest.mark.parametrize("template", ["oof_m_fold{}.csv", "m/fold_{}/oof.csv", "oof_m_{}.csv", "m_f{}_valid.parquet"])
def test_oof_files_are_concatenated_and_test_files_averaged(working_directory, template):
    case = create_case(working_directory)
    test_template = re.sub("oof|valid", "test", template)
    for fold, factor in enumerate(FOLD_FACTORS):
        write_file(template.format(fold), case.oof[fold == FOLD_IDS])
        write_file(test_template.format(fold), shuffle_rows(scale_predictions(case.test, factor)))

    assert get_names(case.ws.import_("in")) == ["m"]

    case.assert_stored("m")
    arrays = case.ws.load("m").arrays
    np.testing.assert_array_equal(arrays["fold"], FOLD_IDS)
    np.testing.assert_allclose(arrays["fold_test"][..., 0], np.outer(FOLD_FACTORS, case.test.pred))
    assert [finding.check for finding in case.ws.audit()] == ["other_folds"]


@pytest.mark.parametrize("padding", [np.nan, 0])
def test_per_fold_columns_and_array_axes_are_merged(working_directory, padding):
    case = create_case(working_directory)
    fold_columns = {f"oof_fold{fold}": case.oof.pred.where(fold == FOLD_IDS, padding) for fold in set(FOLD_IDS)}
    write_file("oof_m.csv", case.oof[["id"]].assign(**fold_columns))
    write_file("test_m.npy", np.outer(FOLD_FACTORS, case.test.pred))

    case.ws.import_("in")

    case.assert_stored("m")


def test_per_fold_test_predictions_are_converted_like_their_mean(working_directory):
    case = create_case(working_directory, "regression", "rmse")
    fold_predictions = np.outer(FOLD_FACTORS, case.test.pred)
    write_file("oof_m.csv", scale_predictions(case.oof, 0.01))
    write_file("test_m.npy", fold_predictions * 0.01)

    case.ws.import_("in", scale=100)

    np.testing.assert_allclose(case.ws.load("m").arrays["fold_test"][..., 0], fold_predictions)


def test_seeds_are_not_stored_as_folds(working_directory):
    case = create_case(working_directory)
    case.write_pair(lambda table: table[["id"]].assign(seed_0=table.pred * 0.9, seed_1=table.pred * 1.1))

    case.ws.import_("in")

    assert "fold_test" not in case.ws.load("m").arrays


def test_first_block_of_time_ordered_folds_is_masked(working_directory):
    case = create_case(working_directory, time="a")
    oof_mask = case.ws.folds.oof_mask
    write_file("all_rows.npy", case.oof)
    write_file("by_position.npy", case.oof[oof_mask])
    write_file("by_id.csv", case.oof[oof_mask])

    case.ws.import_("in")

    for name in ("all_rows", "by_position", "by_id"):
        np.testing.assert_array_equal(case.ws.load(name).oof[:, 0], case.oof.pred.where(oof_mask))
