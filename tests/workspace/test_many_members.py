"""Globs, tags, `exclude` and `prune`."""

import numpy as np
import pytest

import blendr
from blendr.competition.membership import create_member
from tests.helpers.workspaces import add_members


@pytest.fixture
def ws(workspace):
    return add_members(workspace(), names=["lgbm_1", "lgbm_2", "knn"])


def save_as_trained(ws, name, inputs=(), factor=1.0):
    source = ws.load("knn")
    arrays = {"oof": source.oof * factor, "test": source.test}
    pins = {"pins": {input_name: ws.load(input_name).info["hash"] for input_name in inputs}} if inputs else {}
    ws.store.save(create_member(ws.competition, name, "trained", arrays, **pins))


def test_globs_and_tags_select_members(cli, ws):
    stored_bytes = ws.store.get_path("knn").read_bytes()
    cli("tag", "old", "knn", "lgbm_*")
    cli("tag", "old", "lgbm_2", "--remove")

    assert {row["name"] for row in cli("list", "lgbm*", "--json")} == {"lgbm_1", "lgbm_2"}
    assert {row["name"]: row["tags"] for row in ws.list("tag:old")} == {"lgbm_1": ["old"], "knn": ["old"]}
    assert set(ws.blend("tag:old", method="mean").weights.index) == {"lgbm_1", "knn"}
    assert ws.store.get_path("knn").read_bytes() == stored_bytes
    assert "Did you mean 'tag:old'" in cli("list", "tag:odl", status=2)
    assert "one word" in cli("tag", "a b", "knn", status=2)


def test_exclude_leaves_members_out(cli, ws):
    assert set(cli("blend", "--method", "mean", "--exclude", "*_1", "--json")["weights"]) == {"lgbm_2", "knn"}
    assert list(ws.blend("knn", "lgbm_1", method="mean", exclude="knn").weights.index) == ["lgbm_1"]
    assert "leaves no member" in cli("blend", "--exclude", "*", status=2)
    assert "Did you mean" in cli("blend", "--exclude", "lgbn_1", status=2)


def test_tags_are_set_on_creation_and_cause_no_refit(cli, workspace):
    ws = workspace(workers=1)
    member = ws.train("linear", blendr.models.Linear(), tags="fast")
    retrained = ws.train("linear", blendr.models.Linear(), tags=["plain"])
    ws.add("added", member.oof, tags="mine")
    np.save("oof_other.npy", member.oof**2)
    cli("import", "oof_other.npy", "--tag", "team")

    assert retrained.info["created"] == member.info["created"]
    tags = {row["name"]: row["tags"] for row in ws.list()}
    assert tags == {"linear": ["fast", "plain"], "added": ["mine"], "other": ["team"]}
    ws.remove("added")
    ws.add("added", member.oof)
    assert ws.list("added")[0]["tags"] == []


def test_a_glob_removes_all_or_nothing_and_needs_force_for_added_members(cli, ws):
    save_as_trained(ws, "lgbm_3")
    assert "--force" in cli("remove", "lgbm*", status=2)
    assert len(ws.list()) == 4
    assert cli("remove", "*_3", "--json") == ["lgbm_3"]
    assert ws.remove("lgbm*", force=True) == ["lgbm_1", "lgbm_2"]


def test_prune_previews_and_keeps_what_blends_need_at_any_level(cli, ws):
    assert "no blend" in cli("prune", "--yes", status=2)
    for name in ("old_input", "new_input", "unused"):
        save_as_trained(ws, name)
    save_as_trained(ws, "level2", inputs=["old_input"], factor=0.9)
    save_as_trained(ws, "unused_level2", inputs=["unused"])
    ws.blend("level2", "lgbm_1", method="mean")
    save_as_trained(ws, "level2", inputs=["new_input"], factor=0.8)  # the blend still pins the former version
    names = set(ws.store.list_names())

    assert "Would remove unused." in cli("prune")
    assert set(ws.store.list_names()) == names
    assert cli("prune", "--yes", "--json")["protected"] == ["knn", "lgbm_2"]
    assert names - set(ws.store.list_names()) == {"unused", "unused_level2"}
    assert ws.prune(yes=True, force=True).names == ["knn", "lgbm_2"]
    assert ws.check(ws.submit("blend_mean")) == []


def test_prune_refuses_while_a_file_is_unreadable(ws):
    ws.blend("knn", method="mean")
    ws.blend("lgbm_1", method="mean", name="other")
    ws.store.get_path("other").write_bytes(b"damaged")
    with pytest.raises(blendr.StoreError, match="Cannot tell"):
        ws.prune(yes=True, force=True)
