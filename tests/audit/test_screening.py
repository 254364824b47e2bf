"""Real leaks and mismatched test predictions are rejected, for every kind of task; sound members are not."""

import warnings
from functools import cache

import numpy as np
import pytest
from scipy import special, stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold

import blendr
from blendr.audit import get_error_messages
from blendr.audit.moments import compute_moments, compute_products
from blendr.data.target import Target, Task

ROW_COUNT = 3000
TRAIN, TEST = slice(ROW_COUNT), slice(ROW_COUNT, None)
METRICS = {"regression": "rmse", "targets": "rmse", "binary": "logloss", "multiclass": "logloss"}


class Case:
    """A task with five sound members. Each array holds the train rows, then as many test rows."""

    def __init__(self, kind):
        self.kind, rng = kind, np.random.default_rng(0)
        shape = (2 * ROW_COUNT, 1 if kind in ("regression", "binary") else 3)
        self.signal, self.private_signal = rng.normal(size=(2, *shape))
        scores = self.signal + self.private_signal + 0.7 * rng.normal(size=shape)
        self.labels = {"binary": (scores > 0) * 1, "multiclass": scores.argmax(axis=1)}.get(kind, 10 + scores)
        self.y = np.eye(3)[self.labels] if kind == "multiclass" else self.labels
        self.members = {f"m{index}": self.link(self.signal + 0.2 * rng.normal(size=shape)) for index in range(5)}
        self.source = self.members["m0"]

    def link(self, scores):
        if self.kind == "multiclass":
            return special.softmax(1.1 * scores, axis=1)
        return special.expit(1.35 * scores) if self.kind == "binary" else 10 + scores

    def split(self, members, test_rows=TEST):
        members = self.members | members
        if METRICS[self.kind] == "logloss":
            members = {name: values.clip(0, 1) for name, values in members.items()}
        return ({name: values[rows] for name, values in members.items()} for rows in (TRAIN, test_rows))

    def blend(self, oof, **options):
        return blendr.blend(oof, self.labels[TRAIN].squeeze(), METRICS[self.kind], **options)

    def find_errors(self, members, test_rows=TEST):
        oof, test = self.split(members, test_rows)
        with warnings.catch_warnings(action="ignore", category=blendr.AuditWarning):
            findings = self.blend(oof, method="best", test=test).findings
        return {finding.members[0]: finding.check for finding in findings if finding.severity == "error"}


create_case = cache(Case)


def fit_forest(features, target):
    forest = ExtraTreesRegressor(20, min_samples_leaf=4, random_state=0).fit(features[TRAIN], target[TRAIN].squeeze())
    return forest.predict(features).reshape(target.shape)


def cross_validate(model, features, target, splits):
    predictions = np.zeros(target.shape)
    for train_indices, validation_indices in splits:
        model.fit(features[train_indices], target[train_indices])
        predictions[validation_indices] = model.predict(features[validation_indices])
        predictions[TEST] += model.predict(features[TEST]) / len(splits)
    return predictions


def make_in_sample_fit(case):
    return fit_forest(np.hstack([case.signal, np.random.default_rng(1).normal(size=(2 * ROW_COUNT, 3))]), case.y)


def make_residual_correction(case):
    return case.source + fit_forest(np.random.default_rng(1).normal(size=(2 * ROW_COUNT, 3)), case.y - case.source)


def make_target_encoding(case):
    keys = np.random.default_rng(1).integers(0, ROW_COUNT // 4, 2 * ROW_COUNT)
    centered_y = case.y[TRAIN] - case.y[TRAIN].mean(axis=0)
    sums = np.column_stack([np.bincount(keys[TRAIN], column, ROW_COUNT) for column in centered_y.T])
    encoding = sums / (np.bincount(keys[TRAIN], minlength=ROW_COUNT)[:, None] + 5)
    splits = list(KFold(3).split(keys[TRAIN]))
    return cross_validate(LinearRegression(), np.hstack([case.source, encoding[keys]]), case.y, splits)


def make_in_sample_calibration(case):
    calibrators = [
        IsotonicRegression(out_of_bounds="clip").fit(predictions[TRAIN], labels[TRAIN]).predict(predictions)
        for predictions, labels in zip(case.source.T, case.y.T, strict=True)
    ]
    return np.column_stack(calibrators)


@pytest.mark.parametrize("kind", METRICS)
@pytest.mark.parametrize(
    "make_leak", [make_in_sample_fit, make_residual_correction, make_target_encoding, make_in_sample_calibration]
)
def test_leak_is_an_error(kind, make_leak):
    case = create_case(kind)
    assert case.find_errors({"faulty": make_leak(case)}) == {"faulty": "leak"}


@pytest.mark.parametrize("make_leak", [make_in_sample_fit, make_target_encoding])
def test_copies_and_stacks_do_not_mask_a_leak(make_leak):
    case = create_case("regression")
    leak = make_leak(case)
    inputs = np.hstack([leak, *case.members.values()])
    stack = LinearRegression().fit(inputs[TRAIN], case.y[TRAIN]).predict(inputs)
    members = {"leak": leak, "copy": leak, "mean": (leak + case.source) / 2, "stack": stack}
    assert case.find_errors(members).keys() == members.keys()


MISMATCHES = {
    "missing fold": lambda test: 0.8 * test,
    "shifted": lambda test: test + 0.5 * test.std(),
    "ranks": lambda test: stats.rankdata(test, axis=0) / len(test) / 2,
    "block at zero": lambda test: test * (np.arange(len(test)) > 150)[:, None],
}


@pytest.mark.parametrize("kind", ["regression", "targets", "binary"])
@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_mismatched_test_predictions_are_an_error(kind, mismatch):
    case = create_case(kind)
    faulty = np.vstack([case.source[TRAIN], MISMATCHES[mismatch](case.source[TEST])])
    assert case.find_errors({"m0": faulty}) == {"m0": "scale"}


def test_one_wild_test_row_is_an_error():
    case = create_case("regression")
    faulty = case.source.copy()
    faulty[-1] = 1e200
    assert case.find_errors({"m0": faulty}) == {"m0": "scale"}


def test_identical_mismatched_copies_do_not_blame_their_peers():
    case = create_case("regression")
    faulty = np.vstack([case.source[TRAIN], 0.9 * case.source[TEST]])
    assert case.find_errors({"m0": faulty, "copy": faulty}).keys() == {"m0", "copy"}


@pytest.mark.parametrize("kind", METRICS)
@pytest.mark.parametrize("drift", ["none", "shared signal", "both signals"])
def test_stronger_and_different_members_are_kept(kind, drift):
    case = create_case(kind)
    drifting_signal = {"none": 1 + 0 * case.signal, "shared signal": case.signal}
    level = drifting_signal.get(drift, case.signal + case.private_signal)[:, 0]
    test_rows = ROW_COUNT + np.flatnonzero(level[TEST] > 0)
    stronger, different = case.link(case.signal + case.private_signal), case.link(0.5 * case.private_signal)
    assert case.find_errors({"stronger": stronger}, test_rows) == {}
    assert case.find_errors({"different": different}, test_rows) == {}


@pytest.mark.parametrize("respects_groups", [True, False])
def test_folds_that_split_groups_are_detected_without_a_fold_column(respects_groups):
    rng, case = np.random.default_rng(2), create_case("regression")
    groups = np.arange(2 * ROW_COUNT) // 15
    y = case.signal[:, 0] + rng.normal(size=400)[groups] + rng.normal(size=2 * ROW_COUNT)
    features = np.hstack([case.signal, rng.normal(size=(400, 3))[groups]])
    splits = GroupKFold(3).split(y[TRAIN], groups=groups[TRAIN])
    splits = list(splits if respects_groups else KFold(3, shuffle=True, random_state=0).split(y[TRAIN]))
    forest = ExtraTreesRegressor(10, min_samples_leaf=5, random_state=0)
    oof, test = case.split({"forest": cross_validate(forest, features, y, splits)[:, None]})
    with warnings.catch_warnings(action="ignore", category=blendr.AuditWarning):
        blend = blendr.blend(oof, y[TRAIN], "rmse", "best", groups=groups[TRAIN], test=test)
    assert list(get_error_messages(blend.findings)) == ([] if respects_groups else ["forest"])


def test_default_blend_of_arrays_leaves_out_a_leak_unless_it_is_kept():
    case = create_case("regression")
    oof, test = (np.hstack(list(side.values())) for side in case.split({"leak": make_residual_correction(case)}))
    with pytest.warns(blendr.AuditWarning, match="Left out: '5' leaks"):
        blend = case.blend(oof)
    clean_blend = case.blend(oof[:, :5])
    assert blend.score == clean_blend.score
    assert blend.weights["5"] == 0
    assert len(blend.diversity.members) == 5
    np.testing.assert_allclose(blend.predict(test), clean_blend.predict(test[:, :5]))
    with pytest.warns(blendr.AuditWarning, match="^'5' leaks"):
        assert case.blend(oof, keep=[5]).weights["5"] > 1


def test_predict_refits_without_a_member_that_its_test_predictions_contradict():
    case = create_case("regression")
    oof, test = case.split({})
    clean_blend = case.blend({name: values for name, values in oof.items() if name != "m0"})
    test["m0"] = 0.8 * test["m0"]
    with pytest.warns(blendr.AuditWarning, match="Left out: 'm0' has test predictions"):
        np.testing.assert_allclose(case.blend(oof).predict(test), clean_blend.predict(test))
    with pytest.warns(blendr.AuditWarning, match="^'m0' has test predictions"):
        predictions = case.blend(oof, method="mean").predict(test)
    np.testing.assert_allclose(predictions, np.mean(list(test.values()), axis=0)[:, 0])


def test_predict_readmits_a_member_that_its_test_predictions_clear():
    case = create_case("regression")
    oof, test = case.split({"underconfident": case.link(case.signal + 0.5 * case.private_signal)})
    with pytest.warns(blendr.AuditWarning, match="Left out"):
        blend = case.blend(oof)
    with pytest.warns(blendr.AuditWarning, match="show no leak"):
        np.testing.assert_allclose(blend.predict(test), case.blend(oof, test=test).predict(test))


def test_keep_rejects_an_unknown_name():
    case = create_case("regression")
    with pytest.raises(blendr.InputError, match="keep must name members"):
        case.blend(next(case.split({})), keep=["m9"])


def test_unnormalized_class_row_in_arrays_is_noted():
    case = create_case("multiclass")
    oof, _ = case.split({})
    oof["m1"][5] = [0.2, 0.3, 0.1]
    assert [(finding.check, finding.members) for finding in case.blend(oof, method="best").findings] == [
        ("row_sums", ["m1"])
    ]


@pytest.mark.parametrize("peer_indices", [[0, 1, 2], [0, 1, 2, 3]])
def test_residual_moments_equal_those_of_least_squares(peer_indices):
    case = create_case("regression")
    members, y = list(case.members.values()), case.y[TRAIN]
    oof, test = [values[TRAIN] for values in members], [values[TEST] for values in members]
    moments = compute_moments(oof, test, Target(Task("regression"), y))
    residuals, errors = moments.compute_residuals(np.array([3]), np.array(peer_indices))

    peers = np.hstack(members[:3])
    expected_residuals = members[3] - LinearRegression().fit(peers[TRAIN], oof[3]).predict(peers)
    expected_errors = y - LinearRegression().fit(peers[TRAIN], y).predict(peers[TRAIN])
    expected_covariance = np.mean(expected_residuals[TRAIN] * expected_errors) / oof[3].std() / y.std()
    assert compute_products(moments.oof_covariance, residuals, errors) == pytest.approx(expected_covariance, rel=1e-4)
    test_variance = compute_products(moments.test_covariance, residuals, residuals)
    assert test_variance == pytest.approx(expected_residuals[TEST].var() / oof[3].var(), rel=1e-4)
