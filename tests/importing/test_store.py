"""Imports into a store that has members already, and imports from another workspace's store."""

import numpy as np
import pandas as pd
import pytest

import blendr
from tests.helpers.importing import create_case, scale_predictions, write_file
from tests.helpers.workspaces import write_competition


def test_import_does_not_replace_an_added_member(cli, working_directory):
    case = create_case(working_directory)
    case.ws.add("m", case.oof)
    assert "--force" in cli("import", write_file("oof_m.csv", scale_predictions(case.oof, 0.5)), status=2)


def test_reimport_may_add_test_predictions_but_changes_values_only_with_force(cli, working_directory):
    case = create_case(working_directory)
    oof_path = write_file("first.csv", case.oof)
    cli("import", oof_path, "--name", "m")
    cli("import", oof_path, write_file("second.csv", case.test), "--name", "m")
    changed_path = write_file("oof_m.csv", scale_predictions(case.oof, 0.5))

    assert "--force" in cli("import", changed_path, status=2)
    case.assert_stored("m")

    cli("import", changed_path, "--force")
    assert case.ws.load("m").test is None


def test_reimport_replaces_predictions_for_an_earlier_test_table(working_directory):
    case = create_case(working_directory)
    case.ws.import_(write_file("oof_m.csv", case.oof), write_file("test_m.csv", case.test))
    for name in ("test.csv", "sample_submission.csv"):
        path = working_directory.parent / "data" / name
        pd.read_csv(path)[:100].to_csv(path, index=False)
    write_file("test_m.csv", case.test[:100])

    ws = blendr.open()
    ws.import_("in")

    np.testing.assert_allclose(ws.load("m").test[:, 0], case.test.pred[:100])


def test_member_without_test_predictions_is_blended_but_not_submitted(cli, working_directory):
    case = create_case(working_directory)
    case.ws.import_(write_file("oof_only.csv", case.oof))
    assert cli("blend", "--method", "mean", "--json")["weights"] == {"only": 1}
    assert "because it uses 'only'" in cli("submit", status=2)

    case.ws.import_(write_file("oof_m.csv", case.oof), write_file("test_m.csv", case.test))
    assert cli("blend", "--method", "mean", "--json")["weights"] == {"m": 1}


@pytest.fixture
def two_workspaces(working_directory):
    """Return the current workspace and `../bob`, which have different folds and each a member named `lgbm`."""
    write_competition(working_directory.parent / "data")
    local = blendr.init("../data", "auc", folds=5)
    other = blendr.init("../data", "auc", root="../bob", folds=4)
    for ws, feature in ((local, "a"), (other, "b")):
        ws.add("lgbm", ws.X.a + ws.X[feature] / 9, ws.X_test.a + ws.X_test[feature] / 9)
    return local, other


@pytest.mark.parametrize("path", ["../bob", "../bob/oof"])
def test_members_of_another_workspace_are_prefixed_with_its_name(cli, two_workspaces, path):
    local, other = two_workspaces
    other.submit(other.blend(method="mean"))
    expected_info = local.load("lgbm").info

    for _ in range(2):  # the import is idempotent
        outcomes = [(outcome["status"], outcome["name"]) for outcome in cli("import", path, "--json")]
        assert outcomes == [("skipped", None), ("imported", "bob_lgbm")]

    assert local.load("lgbm").info == expected_info
    np.testing.assert_array_equal(local.load("bob_lgbm").test, other.load("lgbm").test)
    assert ("other_folds", ["bob_lgbm"]) in [(finding.check, finding.members) for finding in local.audit()]


def test_member_file_rejects_conversion_options(cli, two_workspaces):
    assert "imported unchanged" in cli("import", "../bob/oof/lgbm.blendr.npz", "--scale", 2, status=2)


def test_workspace_does_not_import_its_own_store(cli, two_workspaces):
    assert "has no CSV" in cli("import", "oof", status=2)


def test_member_for_other_train_rows_is_refused(cli, working_directory):
    write_competition(working_directory / "data", seed=0)
    local = blendr.init("data", "auc")
    write_competition(working_directory.parent / "bob" / "data", seed=1)
    other = blendr.init("../bob/data", "auc", root="../bob")
    other.add("lgbm", other.X.a, other.X_test.a)

    assert "other train rows or labels" in cli("import", "../bob", status=2)
    assert local.list() == []
