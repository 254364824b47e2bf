"""The audit of a workspace finds planted faults, keeps unusual members, and is printed where members enter."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import blendr
from blendr.audit.stored import is_verified
from blendr.competition.membership import create_member
from blendr.models import Linear

ROW_COUNT = 2000
# What every model sees, what only a better one sees, and noise.
SHARED_SIGNAL, PRIVATE_SIGNAL, NOISE = np.random.default_rng(0).normal(size=(3, 2 * ROW_COUNT, 3))


def make_predictions(kind, seed, private_weight=0):
    """Return the OOF and test predictions of a sound member."""
    scores = 1.5 * SHARED_SIGNAL + private_weight * PRIVATE_SIGNAL
    scores += np.random.default_rng(seed).normal(0, 0.3, scores.shape)
    predictions = {
        "binary": special.expit(scores[:, :1]),
        "multiclass": special.softmax(scores, axis=1),
        "regression": 50 + 9 * scores[:, :1],
    }
    return predictions[kind][:ROW_COUNT], predictions[kind][ROW_COUNT:]


def create_workspace(root, kind, **options):
    scores = (1.5 * SHARED_SIGNAL + 2 * PRIVATE_SIGNAL + 0.5 * NOISE)[:ROW_COUNT]
    targets = {"binary": (scores[:, 0] > 0) * 1, "multiclass": scores.argmax(axis=1)}
    train = pd.DataFrame({"id": range(ROW_COUNT), "g": np.arange(ROW_COUNT) // 10})
    train.assign(y=targets.get(kind, 50 + 9 * scores[:, 0])).to_csv(root / "train.csv", index=False)
    pd.DataFrame({"id": range(ROW_COUNT, 2 * ROW_COUNT), "g": 0}).to_csv(root / "test.csv", index=False)
    ws = blendr.init(root, "rmse" if kind == "regression" else "logloss", root=root, **options)
    for seed in range(4):
        ws.add(f"m{seed}", *make_predictions(kind, seed))
    return ws


@pytest.fixture(scope="module", params=["binary", "multiclass", "regression"])
def ws(request, tmp_path_factory):
    return create_workspace(tmp_path_factory.mktemp("audit"), request.param)


def audit_member(ws, oof, test, **arrays):
    """Store the member `x`, check that no other is blamed, and return (check, severity) of each finding."""
    ws.store.save(create_member(ws.competition, "x", "added", {"oof": oof, "test": test, **arrays}))
    findings = ws.audit()
    assert all("x" in finding.members for finding in findings)
    assert all(finding.members == ["x"] for finding in findings if finding.severity == "error")
    return [(finding.check, finding.severity) for finding in findings]


def shuffle_rows(values):
    return np.random.default_rng(1).permutation(values)


def flip_values(values):
    return values[:, ::-1] if values.shape[1] > 1 else values.max() + values.min() - values


# The expected check, and a function of a sound member's predictions, the target and the mask of one fold.
FAULTS = {
    "the target": ("leak", lambda oof, test, y, mask: (y, None)),
    "half the target": ("leak", lambda oof, test, y, mask: ((oof + y) / 2, test)),
    "the target in one fold": ("leak", lambda oof, test, y, mask: (np.where(mask, y, oof), test)),
    "shuffled OOF": ("shuffled", lambda oof, test, y, mask: (shuffle_rows(oof), test)),
    "shuffled OOF alone": ("shuffled", lambda oof, test, y, mask: (shuffle_rows(oof), None)),
    "shuffled test": ("shuffled", lambda oof, test, y, mask: (oof, shuffle_rows(test))),
    "flipped": ("flipped", lambda oof, test, y, mask: (flip_values(oof), flip_values(test))),
    "flipped test": ("flipped", lambda oof, test, y, mask: (oof, flip_values(test))),
    "summed test": ("scale", lambda oof, test, y, mask: (oof, test * 5)),
    "shrunk test": ("scale", lambda oof, test, y, mask: (oof, test / 10)),
    "constant test": ("scale", lambda oof, test, y, mask: (oof, test * 0 + test.mean())),
    "a fold of NaN": ("gaps", lambda oof, test, y, mask: (np.where(mask, np.nan, oof), test)),
    "a fold of zeros": ("gaps", lambda oof, test, y, mask: (oof * ~mask, test)),
    "another split's fold of zeros": ("gaps", lambda oof, test, y, mask: (oof * ~shuffle_rows(mask), test)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_member_is_an_error(ws, fault):
    expected_check, plant_fault = FAULTS[fault]
    target = ws.competition.target
    predictions = plant_fault(*make_predictions(target.task.kind, 9), target.y, ws.folds.row_folds[:, None] == 2)
    assert audit_member(ws, *predictions) == [(expected_check, "error")]


def test_harmless_fault_is_a_note(ws):
    kind = ws.competition.target.task.kind
    oof, test = make_predictions(kind, 9)
    duplicate = [values.astype("float32") for values in make_predictions(kind, 0)]
    assert audit_member(ws, oof, test, fold=4 - ws.folds.row_folds) == []
    assert audit_member(ws, oof, test, fold=shuffle_rows(ws.folds.row_folds)) == [("other_folds", "note")]
    assert audit_member(ws, *duplicate) == [("duplicate", "note")]
    assert audit_member(ws, oof * 0 + oof.mean(), test * 0 + oof.mean()) == [("constant", "note")]
    if kind == "binary":
        assert audit_member(ws, oof.round(), test.round()) == [("hard_labels", "note")]
    if kind == "multiclass":
        assert audit_member(ws, oof * 0.9, test * 0.9) == [("row_sums", "note")]


def test_weak_or_far_better_member_is_no_error(ws):
    kind = ws.competition.target.task.kind
    valid_predictions, stronger_predictions = make_predictions(kind, 9), make_predictions(kind, 9, private_weight=2)
    noise = [values.mean() * np.random.default_rng(0).uniform(0.9, 1.1, values.shape) for values in valid_predictions]
    weak = [0.1 * values + 0.9 * shuffle_rows(values) for values in valid_predictions]
    for member in (stronger_predictions, (stronger_predictions[0], None), weak, noise, (noise[0], None)):
        assert "error" not in dict(audit_member(ws, *member)).values()
    assert audit_member(ws, *stronger_predictions) == [("leak", "note")]


def test_drift_that_all_members_share_is_no_finding(tmp_path):
    ws = create_workspace(tmp_path, "regression")
    for seed in range(4):
        oof, test = make_predictions("regression", seed)
        ws.add(f"m{seed}", oof, test * 4 + 100)
    assert ws.audit() == []


@pytest.mark.parametrize("role", ["group", "time"])
def test_fold_column_that_ignores_groups_or_time_is_an_error(tmp_path, role):
    ws, row_indices = create_workspace(tmp_path, "binary", **{role: "g"}), np.arange(ROW_COUNT)
    assert audit_member(ws, *make_predictions("binary", 9), fold=row_indices % 5) == [("other_folds", "error")]
    assert audit_member(ws, *make_predictions("binary", 9), fold=row_indices // 500) == [("other_folds", "note")]


@pytest.mark.parametrize("role", ["group", "time"])
def test_members_made_before_the_folds_respected_groups_or_time_are_left_out(tmp_path, role):
    create_workspace(tmp_path, "binary")
    ws = blendr.init(tmp_path, "logloss", root=tmp_path, force=True, **{role: "g"})
    ws.add("sound", *make_predictions("binary", 9))
    blend = ws.blend(method="mean")
    assert list(blend.weights.index) == ["sound"]
    assert "folds that ignore" in blend.left_out["m0"]


def test_only_trained_members_without_label_access_are_verified(tmp_path):
    ws = create_workspace(tmp_path, "regression", workers=1)
    info = ws.train("linear", Linear()).info
    released_info = {key: value for key, value in info.items() if key != "verified"}
    assert is_verified(ws.competition, info)
    assert is_verified(ws.competition, released_info)
    assert not is_verified(ws.competition, released_info | {"source": {"features": "add_ratios"}})
    assert not is_verified(ws.competition, info | {"verified": False})
    assert not is_verified(ws.competition, info | {"fingerprint": {"folds": "other"}})
    assert not is_verified(ws.competition, ws.load("m0").info)


def test_blend_leaves_out_a_faulty_member_unless_it_is_named(cli, working_directory):
    ws = create_workspace(working_directory, "binary")
    assert "Nothing wrong" in cli("audit")
    oof, test = make_predictions("binary", 9)
    ws.add("x", (oof + ws.y[:, None]) / 2, test)
    assert [(finding["check"], finding["members"]) for finding in cli("audit", "--json")] == [("leak", ["x"])]
    assert cli("audit", "m*", "--json") == []
    assert "x" not in cli("blend", "--method", "mean", "--json")["weights"]
    named_blend = cli("blend", "m0", "x", "--method", "mean", "--json")
    assert named_blend["weights"]["x"] == 0.5
    assert [finding["check"] for finding in named_blend["findings"]] == ["leak"]


def test_findings_are_printed_by_add_import_and_submit(working_directory, capfd):
    ws = create_workspace(working_directory, "binary")
    oof, test = (values.round() for values in make_predictions("binary", 9))
    np.save("oof_imported.npy", oof)
    np.save("test_imported.npy", test)
    ws.add("added", oof, test)
    assert "'added' has hard labels" in capfd.readouterr().err
    ws.import_("*_imported.npy")
    assert "'imported' has hard labels" in capfd.readouterr().err
    ws.submit("added")
    assert "'added' has hard labels" in capfd.readouterr().err
    ws.submit(ws.blend("m0", "added", method="mean"))
    assert "'added' has hard labels" in capfd.readouterr().err
