"""The cross-fitted score, the growth curve, the decision rules and `auto`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit

import blendr
from blendr.blenders import auto
from tests.helpers.pools import (
    CASES,
    apply_default_rule,
    compute_reference_error,
    compute_reference_score,
    make_oof_predictions,
)


@pytest.mark.parametrize(
    ("kind", "metric", "splitter"), [("binary", "logloss", StratifiedKFold), ("regression", "rmse", KFold)]
)
def test_score_and_baseline_equal_a_loop_over_the_shared_default_folds(kind, metric, splitter):
    oof, y = make_oof_predictions(kind)
    blended, single = np.zeros((2, len(y)))
    for train_indices, validation_indices in splitter(5, shuffle=True, random_state=42).split(oof, y):
        blended[validation_indices] = (
            blendr.Simplex(metric=metric).fit(oof[train_indices], y[train_indices]).predict(oof[validation_indices])
        )
        single[validation_indices] = oof[
            validation_indices,
            np.argmin([compute_reference_score(metric, y[train_indices], column) for column in oof[train_indices].T]),
        ]
    blend = blendr.blend(oof, y, metric, "simplex")
    assert blend.score == pytest.approx(compute_reference_score(metric, y, blended))
    assert blend.gain == pytest.approx(100 * (1 - blend.score / compute_reference_score(metric, y, single)))
    assert blend.fit_score == pytest.approx(compute_reference_score(metric, y, blend.predict(oof)))
    assert blend.best_single == ("0", pytest.approx(compute_reference_score(metric, y, oof[:, 0])))


@pytest.mark.parametrize("method", ["hill", "auto"])
def test_pure_noise_scores_chance(method):
    scores = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        blend = blendr.blend(rng.random((300, 50)), rng.integers(0, 2, 300), "auc", method, folds=3)
        scores.append((blend.score, blend.fit_score))
    cross_validated, in_sample = np.mean(scores, axis=0)
    assert cross_validated == pytest.approx(0.5, abs=0.03)
    assert in_sample > 0.58


def test_time_folds_use_only_the_past_and_leave_out_the_first_two_blocks():
    oof, y = make_oof_predictions("regression", rows=600)
    oof[:100] = np.nan
    blend = blendr.blend(oof, y, "rmse", "simplex", folds=TimeSeriesSplit(5))
    assert np.isnan(blend.oof[:200]).all()
    assert blend.oof[300:400] == pytest.approx(
        blendr.Simplex(metric="rmse").fit(oof[100:300], y[100:300]).predict(oof[300:400])
    )
    assert blend.score == pytest.approx(compute_reference_score("rmse", y[200:], blend.oof[200:]))
    assert blendr.blend(oof[::-1], y[::-1], "rmse", "simplex", time=-np.arange(600)).score == pytest.approx(blend.score)


@pytest.mark.parametrize("folds", [2, 5, GroupKFold(3)])
def test_no_group_is_split_at_any_depth(folds):
    oof, y = make_oof_predictions("binary")
    groups = np.random.default_rng(0).integers(0, 40, len(y))
    blend = blendr.blend(oof, y, "auc", "hill", folds, groups=groups)
    outer = list(blend.pool.iterate_splits())
    inner = [split for train_pool, _ in outer for split in train_pool.iterate_splits()]
    assert len(inner) >= 2 * len(outer)
    for split_pools in outer + inner:
        first, second = (
            set(groups[blend.pool.layout.row_indices[split_pool.row_indices]]) for split_pool in split_pools
        )
        assert not first & second


def test_a_class_with_fewer_rows_than_folds_keeps_its_column():
    oof, y = make_oof_predictions("multiclass")
    y[np.flatnonzero(y == 1)[1:]] = 0
    blend = blendr.blend(oof, y, "logloss")
    assert blend.predict(oof).shape == (len(y), 4)
    assert blend.score < compute_reference_score("logloss", y, oof[:, 0])


@pytest.mark.parametrize("method", ["hill", "simplex", "linear", "auto", "mean"])
def test_curve_runs_from_the_baseline_to_the_blend_and_size_builds_a_point(method):
    oof, y = make_oof_predictions("regression")
    blend = blendr.blend(oof, y, "rmse", method)
    curve = blend.curve.set_index("size")
    assert list(curve.index) == [1, 2, 3, 4, 5, 6]
    assert (curve.score[1], curve.score[6]) == pytest.approx((blend.baseline, blend.score))
    assert ((curve.low <= curve.gain) & (curve.gain <= curve.high)).all()
    small = blendr.blend(oof, y, "rmse", method, size=3)
    assert small.score == pytest.approx(curve.score[3])
    assert small.size <= 3
    assert blend.enough == curve.index[curve.enough][0]
    assert curve.enough[curve.score.idxmin()]


def test_intervals_widen_for_errors_correlated_within_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 30)
    oof = rng.normal(size=(60, 2))[groups]
    ungrouped, grouped = (
        blendr.blend(oof, np.zeros(1800), "rmse", "mean", groups=group_ids) for group_ids in (None, groups)
    )
    assert grouped.high - grouped.low > 3 * (ungrouped.high - ungrouped.low)


def test_all_compares_every_method():
    table = blendr.blend(*make_oof_predictions("regression", rows=60, members=2), "rmse", "all", folds=2).set_index(
        "method"
    )
    assert len(table) == 12
    assert "labels" in table.refused["vote"]
    assert table.score.dropna().is_monotonic_increasing
    assert table["size"]["best"] == 1


def make_imbalanced_member(rows):
    rng = np.random.default_rng(0)
    probabilities = special.expit(1.5 * rng.normal(size=rows) - 3.5)
    return probabilities, (rng.random(rows) < probabilities).astype(int)


@pytest.mark.parametrize("metric", ["f1", "mcc", "balanced_accuracy", "macro_f1"])
def test_a_learned_threshold_is_near_the_best_one_for_new_rows(metric):
    probabilities, y = make_imbalanced_member(30_000)
    decisions = blendr.Best(metric=metric).fit(probabilities[:10_000], y[:10_000]).predict(probabilities[10_000:])
    best = max(
        compute_reference_score(metric, y[10_000:], probabilities[10_000:] > threshold)
        for threshold in np.geomspace(0.02, 0.5, 15)
    )
    assert compute_reference_score(metric, y[10_000:], decisions) > best - 0.015


def make_miscalibrated_member(kind, metric):
    """One member that needs its decision rule, and the target."""
    oof, y = make_oof_predictions(kind, rows=6000)
    member = oof[:, 0]
    if kind == "multiclass":
        return special.softmax(np.log(member) * 2 + [3, 0, 0, 0], axis=1), y
    if metric == "mae":
        y = np.round(y / 4) * 4
        return y + np.random.default_rng(0).normal(size=len(y)), y
    return {"binary": (member**3, y), "ordinal": (3 + (member - 3) / 3, y), "regression": (member, y.clip(11, 13))}[
        kind
    ]


@pytest.mark.parametrize(
    ("kind", "metric", "rule"),
    [
        ("binary", "accuracy", "positive above"),
        ("binary", "logloss", "calibrated"),
        ("binary", "brier", "calibrated"),
        ("multiclass", "logloss", "calibrated"),
        ("multiclass", "balanced_accuracy", "scaling"),
        ("multiclass", "macro_f1", "scaling"),
        ("ordinal", "qwk", "cut"),
        ("regression", "rmse", "clipped"),
        ("regression", "mae", "snapped"),
    ],
)
def test_the_rule_helps_on_new_rows_and_the_baseline_gets_it_too(kind, metric, rule):
    member, y = make_miscalibrated_member(kind, metric)
    blend = blendr.blend({"only": member[:3000]}, y[:3000], metric)
    default_rule_error = compute_reference_error(metric, y[3000:], apply_default_rule(metric, member[3000:]))
    assert compute_reference_error(metric, y[3000:], blend.predict({"only": member[3000:]})) < 0.95 * default_rule_error
    assert rule in blend.rule
    assert blend.gain == pytest.approx(0, abs=1e-09)


def test_a_calibrated_member_is_left_as_it_is():
    probabilities, y = make_imbalanced_member(5000)
    assert np.array_equal(blendr.blend(probabilities, y, "logloss").predict(probabilities), probabilities)


def test_auto_takes_signed_weights_where_they_win_and_the_simplex_where_they_do_not():
    rng = np.random.default_rng(0)
    signal, shared = rng.normal(size=(2, 2000))
    y = signal + rng.normal(size=2000) / 2
    blend = blendr.blend(np.column_stack([signal + shared, signal + 2 * shared]), y, "rmse")
    assert blend.score < 0.55
    assert "simplex" not in blend.notes["chose"]
    assert "simplex" in blend.notes["why"]
    similar_oof = signal[:, None] + rng.normal(size=(2000, 20)) / 20
    fitted = blendr.Auto(metric="rmse").fit(similar_oof[:150], y[:150])
    assert "simplex" in fitted.fitted_blend_.notes["chose"]
    assert compute_reference_score("rmse", y[150:], fitted.predict(similar_oof[150:])) < 1.02 * compute_reference_score(
        "rmse", y[150:], signal[150:]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "metric"), CASES)
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6))
def test_auto_never_fails_where_mean_works(kind, metric, seed):
    rng = np.random.default_rng(seed)
    rows, members = rng.choice([6, 12, 40]), rng.choice([1, 2, 15])
    oof, y = make_oof_predictions(kind, rows, members, seed, classes=3)
    oof[:, -1] = [oof[:, 0], oof[0, 0], oof[:, -1].round(), oof[::-1, 0]][rng.integers(4)]
    folds = np.arange(rows) % 2
    try:
        blendr.blend(oof, y, metric, "mean", folds)
    except blendr.InputError:
        return
    assert np.isfinite(blendr.blend(oof, y, metric, folds=folds).blender.combine(oof)).all()


def test_auto_stacks_only_the_top_members_of_a_large_pool(monkeypatch):
    oof, y = make_oof_predictions("binary", rows=2000, members=12)
    uncapped = blendr.blend(oof, y, "logloss")
    monkeypatch.setattr(auto, "MAX_STACKED_MEMBER_COUNT", 6)
    monkeypatch.setattr(auto, "FULL_STACK_MAX_ELEMENTS", 0)
    capped = blendr.blend(oof, y, "logloss")
    assert capped.size < uncapped.size == 12
    assert capped.score == pytest.approx(uncapped.score, rel=0.01)
    assert compute_reference_score("logloss", y, capped.predict(oof)) == pytest.approx(capped.fit_score)


def test_members_on_different_scales_do_not_spoil_a_ranking_baseline():
    oof, y = make_oof_predictions("binary", rows=2000, members=1)
    near_duplicates = special.logit(oof) + np.random.default_rng(1).normal(size=(2000, 6)) / 10
    blend = blendr.blend(near_duplicates * [1, 10, 100, 1, 10, 100] + [0, 50, 500, -50, 100, -500], y, "auc", "best")
    assert blend.fold_weights.idxmax(axis=1).nunique() > 1
    assert blend.baseline == pytest.approx(blend.best_single.score, abs=0.003)
