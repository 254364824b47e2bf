"""Stored results become stale when, and only when, the values that they were computed from change."""

import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import blendr
from blendr.features import Counts, TargetEncoding
from blendr.models import Linear
from blendr.training.config import MemberConfig
from blendr.training.fingerprint import compute_fingerprint
from tests.helpers.workspaces import add_members


@pytest.fixture
def ws(workspace):
    return add_members(workspace("regression", "rmse", folds=3, workers=1), 2)


def edit_table(stem, function=lambda table: table, **csv_options):
    path = Path("..", "data", f"{stem}.csv")
    function(pd.read_csv(path)).to_csv(path, index=False, **csv_options)


def drop_test_rows():
    for stem in ("test", "sample_submission"):
        edit_table(stem, lambda table: table[50:])


def get_stale_reasons(ws):
    return {info["name"]: info["stale"] for info in ws.list() if "stale" in info}


def test_resaving_with_pandas_and_adding_a_column_invalidates_nothing(ws):
    ws.blend(method="mean")
    expected = ws.submit().read_bytes()
    for stem in ("train", "test"):  # pandas also changes the last digits of floats, labels included
        edit_table(stem, lambda table: table.assign(c=table.b**2), lineterminator="\r\n")
    assert get_stale_reasons(ws) == {}
    assert ws.submit().read_bytes() == expected


def test_reissued_test_table_keeps_the_oof(ws):
    expected_score = ws.blend(method="mean").score
    drop_test_rows()
    assert set(get_stale_reasons(ws)) == {"m0", "m1", "blend_mean"}
    assert None not in [info["score"] for info in ws.list()]
    assert ws.blend(method="mean").score == expected_score
    for name in ("m0", None):
        with pytest.raises(blendr.StoreError, match="test predictions"):
            ws.submit(name)
    ws.add("m0", test=ws.X_test.a)
    assert "other test rows" in ws.blend(method="mean").left_out["m1"]
    np.testing.assert_allclose(pd.read_csv(ws.submit()).y, ws.X_test.a, atol=1e-6)


def test_imported_member_accepts_new_test_predictions_only_when_stale(ws):
    np.save("oof_other.npy", ws.load("m0").oof)
    np.save("test_other.npy", ws.load("m0").test)
    ws.import_("oof_other.npy", "test_other.npy")
    with pytest.raises(blendr.StoreError, match="--force"):
        ws.add("other", test=ws.X_test.a)
    edit_table("test", lambda table: table.assign(a=table.a + 1))
    with pytest.raises(blendr.StoreError, match="test column 'a'"):
        ws.submit("other")
    member = ws.add("other", test=ws.X_test.a)
    assert member.info["kind"] == "imported"
    np.testing.assert_array_equal(member.oof, ws.load("m0").oof)
    assert ws.submit("other").is_file()


def test_new_test_predictions_do_not_validate_an_oof_for_other_labels(ws):
    edit_table("train", lambda table: table.assign(y=table.y + 1))
    with pytest.raises(blendr.StoreError, match="other train rows or labels"):
        ws.add("m0", test=ws.X_test.a)


def test_changing_an_unused_column_does_not_refit(ws):
    created = ws.train("narrow", Linear(), features=["a"]).info["created"]
    path = Path("../data/test.csv")
    pd.read_csv(path, dtype=str).assign(b="0").to_csv(path, index=False)
    assert ws.train("narrow", Linear(), features=["a"]).info["created"] == created
    assert ws.submit("narrow").is_file()


def test_list_command_shows_the_reason(ws, cli):
    edit_table("train", lambda table: table.assign(y=table.y + 1))
    assert "Stale: 'm0' was made for other train rows or labels" in cli("list")
    assert [row["score"] for row in cli("list", "--json") if row["stale"]] == [None, None]


def test_list_of_unchanged_data_does_not_import_pandas(ws):
    code = "import sys, blendr; blendr.open().list(); print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_list_works_without_the_data_files(ws):
    shutil.rmtree("../data")
    assert "There is no file" in get_stale_reasons(ws)["m0"]


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda ws: ws.add("m0", ws.X.a, ws.X_test.a), "before 'm0' changed"),
        (lambda ws: ws.remove("m0", force=True), "before 'm0' was removed"),
        (lambda ws: blendr.init("../data", "mae", folds=3, force=True), "for the metric rmse"),
        (lambda ws: blendr.init("../data", "rmse", folds=4, force=True), "on other folds"),
    ],
)
def test_outdated_blend_is_submitted_only_by_name(ws, edit, message):
    ws.blend(method="mean")
    edit(ws)
    with pytest.raises(blendr.StoreError, match=message):
        blendr.open().submit()
    assert message in get_stale_reasons(blendr.open())["blend_mean"]
    assert blendr.open().submit("blend_mean").is_file()


def test_blend_with_a_member_rejected_later_is_not_the_default_submission(workspace):
    ws = workspace("regression", "rmse")
    valid_member = add_members(ws, 1).load("m0")
    ws.add("m0", valid_member.oof, np.random.default_rng(0).permutation(valid_member.test))
    ws.blend(method="mean")
    add_members(ws, names=["peer0", "peer1", "peer2"])  # only peers reveal shuffled test predictions
    with pytest.raises(blendr.StoreError, match="audit now rejects"):
        ws.submit()
    ws.blend("m0", "peer0", method="mean")
    assert ws.submit().is_file()


def test_training_never_overwrites_an_added_member(ws):
    expected_hash = ws.load("m0").info["hash"]
    Path("pipelines/own.py").write_text(
        "import blendr\nfor name in ('m0', 'next'):\n    blendr.open().train(name, blendr.models.Linear())\n"
    )
    assert "blendr remove m0" in ws.run("own").failed["pipelines/own.py"]
    assert ws.load("m0").info["hash"] == expected_hash
    assert "next" in ws.store


def test_feature_function_runs_once_per_call_unless_cached_explicitly(ws):
    def count_calls(table):
        with open("calls.txt", "a") as file:
            file.write(".")
        return table

    ws.sweep("plain", Linear(), alpha=[1, 2], features=count_calls)
    assert Path("calls.txt").read_text() == "."
    cached = joblib.Memory(".blendr/features", verbose=0).cache(count_calls)
    for name in ("first", "second"):
        ws.train(name, Linear(), features=cached)
    assert Path("calls.txt").read_text() == ".."


def test_model_fingerprint_covers_side_files_and_local_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    class CustomRidge(Ridge):
        def fit(self, X, y):
            import _penalty

            return super().fit(X, y, pd.read_csv(tmp_path / "weights.csv").weight * _penalty.SCALE)

    keys = set()
    for scale, weight in [(1, 1), (1, 2), (2, 2), (1, 1)]:
        (tmp_path / "_penalty.py").write_text(f"SCALE = {scale}")
        (tmp_path / "weights.csv").write_text(f"weight\n{weight}")
        keys.add(compute_fingerprint(CustomRidge()))
    assert len(keys) == 3


def test_member_is_verified_unless_its_features_reach_other_data(ws):
    labels = np.append(ws.y, np.zeros(len(ws.X_test)))
    label_by_index = dict(enumerate(labels.tolist()))
    member, file_name = ws.load("m0"), "../data/train.csv"
    isolated = [
        None,
        [Counts(), TargetEncoding("colour")],
        StandardScaler(),
        lambda table: table.assign(c=np.log1p(table.a.abs()), red=table.colour.map({"red": 1}).fillna(0)),
    ]
    exposed = [
        lambda table: table.assign(c=labels),
        lambda table: table.assign(c=table.index.map(label_by_index)),
        lambda table: table.assign(c=pd.Series(ws.y)),
        lambda table: table.assign(c=pd.Series(member.oof[:, 0])),
        lambda table: table.assign(c=pd.Series(blendr.open().y)),
        lambda table: table.assign(c=pd.read_csv(file_name).y),
        FunctionTransformer(lambda table: table.assign(c=labels[table.index])),
    ]
    flags = [ws.trainer.create_task(MemberConfig(Linear(), features)).is_verified for features in isolated + exposed]
    assert flags == [True] * len(isolated) + [False] * len(exposed)
    assert ws.train("plain", Linear()).info["verified"] is True


def test_member_of_the_first_release_can_be_confirmed_after_a_byte_change(tmp_path):
    ws = blendr.open(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format1", tmp_path / "old"))
    assert get_stale_reasons(ws) == {}
    assert ws.submit().is_file()
    path = ws.root / "data" / "train.csv"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(blendr.StoreError, match="data files changed"):
        ws.submit("own")
    ws.add("own", test=ws.load("own").test)
    assert ws.submit("own").is_file()
