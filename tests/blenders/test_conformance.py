"""The checks that every blender passes."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import blendr
from blendr.blenders import METHODS, get_blender
from blendr.metrics import get_metric
from tests.helpers.pools import (
    CASES,
    apply_default_rule,
    compute_reference_error,
    compute_reference_score,
    make_oof_predictions,
)

BLENDERS = [
    *(method() for name, method in METHODS.items() if name != "optuna"),
    blendr.Optuna(trials=4),
    blendr.HillClimb(line_search=True, negative=True),
    blendr.Linear(penalty="lasso"),
    blendr.Stacker(estimator=LinearRegression()),
]
every_blender = pytest.mark.parametrize("blender", BLENDERS, ids=lambda blender: repr(blender).replace(" ", ""))


def clone_with_accuracy(blender):
    """Accuracy is a metric that every method takes."""
    return get_blender(blender, metric="accuracy")


@every_blender
@pytest.mark.parametrize(("kind", "metric"), CASES)
def test_blend_does_about_as_well_as_the_best_member_on_new_rows(blender, kind, metric):
    oof, y = make_oof_predictions(kind, rows=1500)
    weight = np.random.default_rng(0).uniform(0.5, 2, 500)
    if blender.name == "vote" and get_metric(metric).response_type != "labels":
        with pytest.raises(blendr.InputError, match="labels"):
            get_blender(blender, metric=metric).fit(oof, y)
        return
    fitted = get_blender(blender, metric=metric).fit(oof[:500], y[:500], sample_weight=weight)
    best_member_error = compute_reference_error(metric, y[500:], apply_default_rule(metric, oof[500:, 0]))
    assert compute_reference_error(metric, y[500:], fitted.predict(oof[500:])) < 1.15 * best_member_error
    assert fitted.weights_.shape == (6,)


@every_blender
def test_clone_and_pickle_give_the_same_blend(blender):
    oof, y = make_oof_predictions("multiclass")
    fitted = clone_with_accuracy(blender).fit(oof, y)
    assert np.array_equal(clone(fitted).fit(oof, y).combine(oof), fitted.combine(oof))
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(oof), fitted.predict(oof))


@every_blender
def test_rows_of_weight_0_change_nothing(blender):
    oof, y = make_oof_predictions("binary")
    weight = np.arange(len(y)) % 4 != 0
    with_zeros = blendr.blend(oof, np.where(weight, y, 1 - y), "accuracy", blender, sample_weight=weight)
    without = blendr.blend(oof[weight], y[weight], "accuracy", blender)
    assert with_zeros.score == pytest.approx(without.score)
    assert with_zeros.weights.to_numpy() == pytest.approx(without.weights.to_numpy(), abs=1e-6)


@every_blender
def test_a_prediction_does_not_depend_on_the_other_test_rows(blender):
    oof, y = make_oof_predictions("binary")
    fitted = clone_with_accuracy(blender).fit(oof[:300], y[:300])
    assert fitted.combine(oof[300:301]) == pytest.approx(fitted.combine(oof[300:])[:1])


@every_blender
@pytest.mark.parametrize("metric", ["accuracy", "logloss", "mae"])
@pytest.mark.parametrize("degenerate_case", ["single", "duplicates", "constant", "hard", "perfect"])
def test_degenerate_pools_blend_to_finite_results(blender, metric, degenerate_case):
    if blender.name == "vote" and metric != "accuracy":
        pytest.skip("a vote needs labels")
    oof, y = make_oof_predictions("binary", rows=150)
    extra = {
        "single": oof[:, :0],
        "duplicates": oof[:, [0, 0]],
        "constant": np.full(150, 0.3),
        "hard": oof[:, 1] > 0.5,
        "perfect": y,
    }
    oof = np.column_stack([oof[:, 0], extra[degenerate_case]]).astype(np.float32)
    fitted = get_blender(blender, metric=metric).fit(oof, y)
    assert np.isfinite(fitted.weights_).all()
    assert np.isfinite(fitted.combine(oof)).all()
    min_auc = (
        0.5 if degenerate_case == "constant" and blender.name == "vote" else 0.7
    )  # the constant ties or wins every vote
    assert compute_reference_score("auc", y, fitted.combine(oof)[:, 0]) > min_auc


@every_blender
def test_the_labels_of_a_fold_never_reach_its_own_predictions(blender):
    oof, y = make_oof_predictions("binary")
    folds = np.arange(len(y)) % 4
    before, after = (blendr.blend(oof, labels, "f1", blender, folds) for labels in (y, np.where(folds == 2, 1 - y, y)))
    assert np.array_equal(before.oof[folds == 2], after.oof[folds == 2])
    fold_slice = before.cross_validation.fold_slices[2]
    assert np.array_equal(before.cross_validation.decisions[fold_slice], after.cross_validation.decisions[fold_slice])


@pytest.mark.parametrize(
    "convert",
    [
        lambda oof: pd.DataFrame(oof),
        lambda oof: pd.DataFrame(oof, copy=False),
        lambda oof: pl.DataFrame(oof),
        lambda oof: {f"m{m}": column for m, column in enumerate(oof.T)},
        lambda oof: list(oof.T),
        lambda oof: np.asfortranarray(oof),
        lambda oof: np.stack([1 - oof, oof], axis=2),
        lambda oof: oof.tolist(),
    ],
)
def test_every_container_gives_the_same_blend(convert):
    oof, y = make_oof_predictions("binary")
    reference, other = (blendr.Simplex(metric="logloss").fit(predictions, y) for predictions in (oof, convert(oof)))
    assert other.weights_ == pytest.approx(reference.weights_)
    assert other.predict(convert(oof)) == pytest.approx(oof @ reference.weights_)


def test_members_align_by_name_rows_by_index_and_classes_by_label():
    oof, y = make_oof_predictions("multiclass", rows=600, classes=12)
    ids = pd.Index([f"r{i}" for i in range(len(y))])
    frames = {f"m{m}": pd.DataFrame(oof[:, m], ids, [f"class_{k}" for k in range(12)]) for m in range(3)}
    shuffled_frames = {name: frame.sample(frac=1, random_state=1).sort_index(axis=1) for name, frame in frames.items()}
    fitted = blendr.Simplex(metric="logloss").fit(shuffled_frames, pd.Series(y, ids))
    assert fitted.weights_ == pytest.approx(blendr.Simplex(metric="logloss").fit(oof[:, :3], y).weights_)
    assert fitted.predict(dict(reversed(frames.items()))) == pytest.approx(
        np.einsum("rmk,m->rk", oof[:, :3], fitted.weights_)
    )


def test_predict_returns_the_original_labels():
    oof, y = make_oof_predictions("multiclass")
    labels = np.array(["High", "NA", "None", "a, b"])
    assert np.array_equal(
        blendr.Mean(metric="accuracy").fit(oof, labels[y]).predict(oof), labels[oof.mean(axis=1).argmax(axis=1)]
    )


def test_a_positive_class_must_be_named_where_it_is_not_evident():
    oof, y = make_oof_predictions("binary")
    labels = np.array(["dog", "cat"])[y]
    with pytest.raises(blendr.InputError, match="positive"):
        blendr.blend(oof, labels, "auc")
    expected = compute_reference_score("auc", y, oof.mean(axis=1))
    assert blendr.blend(oof, labels, "auc", "mean", positive="cat").score == pytest.approx(expected)
    by_sorted_label = np.stack([oof, 1 - oof], axis=2)
    assert blendr.blend(by_sorted_label, labels, "auc", "mean", positive="cat").score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("corrupt", "options", "message"),
    [
        (lambda oof: oof.assign(b=oof.b.mask(oof.index < 3)), {}, "'b' has NaN or infinity in 3 rows"),
        (lambda oof: oof.assign(b=np.inf), {}, "'b' has NaN or infinity in 400 rows"),
        (lambda oof: oof.assign(b=oof.b * 100), {}, "'b' runs from"),
        (lambda oof: oof.assign(b="x"), {}, "'b' is not all numbers"),
        (lambda oof: oof[:-1], {}, "400 rows"),
        (lambda oof: oof[[]], {}, "no members"),
        (lambda oof: oof, {"method": "hil"}, "Did you mean 'hill'"),
        (lambda oof: oof, {"method": "mean", "rounds": 3}, "belongs to hill, boost"),
        (lambda oof: oof, {"method": "hill", "rounds": 0}, "1 or more"),
        (lambda oof: oof, {"method": "mean", "space": "odds"}, "Unknown space"),
        (lambda oof: oof, {"weights": {"z": 1}}, "not a member"),
        (lambda oof: oof, {"folds": np.zeros(400)}, "one fold"),
        (lambda oof: oof, {"sample_weight": -np.ones(400)}, "row 1"),
        (lambda oof: oof, {"features": np.ones((400, 1))}, "uses no features"),
    ],
)
def test_bad_input_gets_one_clear_error(corrupt, options, message):
    oof, y = make_oof_predictions("binary", members=2)
    with pytest.raises(blendr.InputError, match=message):
        blendr.blend(corrupt(pd.DataFrame(oof, columns=["a", "b"])), y, "logloss", **options)
