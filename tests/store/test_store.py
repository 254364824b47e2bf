"""Tests of the store."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import blendr


@pytest.fixture
def ws(workspace):
    ws = workspace()
    ws.add("a", ws.X.a, ws.X_test.a, params={"depth": 3})
    ws.add("b", -ws.X.b.astype("float32"), -ws.X_test.b)
    return ws


def rewrite_metadata(path, **changes):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries["info.json"] = json.dumps(json.loads(entries["info.json"]) | changes)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def test_numpy_alone_reads_a_member_without_loss(ws):
    with np.load("oof/a.blendr.npz") as a, np.load("oof/b.blendr.npz") as b:
        assert (a["oof"][:, 0] == ws.X.a).all()
        assert b["oof"].dtype == np.float32
        assert json.loads(a["info.json"])["params"] == {"depth": 3}


def test_list_show_and_remove(cli, ws):
    assert [row["name"] for row in cli("list", "--json")] == ["a", "b"]
    assert "depth = 3" in cli("show", "a")
    assert len(cli("show", "a", "--json")["fold_scores"]) == 5
    assert "no script" in cli("show", "a", "--script", status=2)
    assert "no member 'c'" in cli("remove", "a", "c", status=2)
    assert ws.store.list_names() == ["a", "b"]
    ws.blend(method="mean", name="both")
    assert "--force" in cli("remove", "a", status=2)
    cli("remove", "a", "both")
    assert ws.store.list_names() == ["b"]


def test_the_script_of_a_member_trains_it_again(cli, ws):
    trained = ws.train("fit", blendr.models.Linear(), features=["a"]).oof
    script = cli("show", "fit", "--script")
    ws.remove("fit")
    exec(script, {})
    assert (ws.load("fit").oof == trained).all()


@pytest.mark.parametrize("name", ["../x", "a/b", "a\\b", "CON", "nul.x", "a:b", "", ".hidden", "x ", "a\n", "x" * 200])
def test_a_name_that_is_not_a_safe_file_name_is_rejected(ws, name):
    with pytest.raises(blendr.InputError, match="cannot name a member"):
        ws.add(name, ws.X.a)
    with pytest.raises(blendr.StoreError, match="no member"):
        ws.remove(name)


def test_names_that_differ_only_in_case_are_refused(ws):
    with pytest.raises(blendr.StoreError, match="letter case"):
        ws.add("A", ws.X.a)


def test_a_users_own_files_are_never_touched(cli, ws):
    user_paths = [Path("oof", name) for name in ("a.npz", "a.csv", "notes.txt", ".a.tmp")]
    for path in user_paths:
        path.write_text("mine")
    ws.add("a", ws.X.b)
    cli("remove", "a", "b")
    assert cli("list", "--json") == []
    assert all(path.read_text() == "mine" for path in user_paths)


def test_a_replaced_member_is_kept_only_while_a_blend_pins_it(ws):
    old = ws.load("a")
    ws.blend(method="mean", name="both")
    ws.add("a", ws.X.a * 2, ws.X_test.a * 2)
    assert (ws.store.load("a", content_hash=old.info["hash"]).oof == old.oof).all()
    ws.blend(method="mean", name="both")
    assert not list(Path("oof/.kept").glob("*.npz"))


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.99])
def test_a_truncated_member_is_reported_and_the_others_load(cli, ws, kept_fraction):
    content = Path("oof/a.blendr.npz").read_bytes()
    Path("oof/a.blendr.npz").write_bytes(content[: int(kept_fraction * len(content))])
    assert "a.blendr.npz is damaged" in cli("submit", "a", status=2)
    assert [row["name"] for row in cli("list", "--json")] == ["b"]
    assert [(finding.check, finding.members) for finding in ws.audit()] == [("damaged", ["a"])]
    assert list(ws.blend(method="mean").left_out) == ["a"]
    assert ws.add("a", ws.X.a).score == ws.load("a").score


def test_a_changed_byte_is_never_read_as_a_prediction(ws):
    content = bytearray(Path("oof/a.blendr.npz").read_bytes())
    content[content.index(ws.load("a").oof[100].tobytes())] ^= 1
    Path("oof/a.blendr.npz").write_bytes(content)
    with pytest.raises(blendr.StoreError, match="damaged"):
        ws.load("a")
    assert [finding.check for finding in ws.audit("a")] == ["damaged"]


def test_a_newer_format_is_neither_read_nor_replaced_nor_removed(ws):
    rewrite_metadata("oof/a.blendr.npz", format=2)
    for operation in (
        lambda: ws.load("a"),
        lambda: ws.add("a", ws.X.b, force=True),
        lambda: ws.remove("a", force=True),
    ):
        with pytest.raises(blendr.StoreError, match="Upgrade blendr"):
            operation()


def test_a_teammates_member_is_used_if_it_is_for_the_same_rows(ws, working_directory):
    teammate = blendr.init(working_directory.parent / "data", "auc", root=working_directory.parent / "mate")
    rewrite_metadata(
        shutil.copy("oof/a.blendr.npz", teammate.root / "oof" / "theirs.blendr.npz")
    )  # recompressed in transit
    assert teammate.blend(method="mean").weights["theirs"] == 1
    other = blendr.init(working_directory.parent / "data", "auc", root=working_directory.parent / "other", positive=0)
    shutil.copy("oof/a.blendr.npz", other.root / "oof")
    assert [(finding.check, finding.severity) for finding in other.audit()] == [("stale", "error")]


def test_a_workspace_of_the_first_release_opens(tmp_path):
    ws = blendr.open(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format1", tmp_path / "old"))
    stored = (ws.root / "submissions" / "001_both.csv").read_bytes()
    assert {info["name"]: info["kind"] for info in ws.list()} == {"own": "added", "mate": "imported", "both": "blend"}
    assert not [finding for finding in ws.audit() if finding.severity == "error"]
    assert ws.history()[0]["leaderboard"] == 0.5
    assert ws.submit("both").read_bytes() == stored == ws.rebuild(1, tmp_path / "again.csv").read_bytes()
