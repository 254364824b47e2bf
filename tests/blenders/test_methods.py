"""Each method against an independent reference implementation."""

from dataclasses import replace

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import blendr
from blendr.blenders.walk import member_errors
from blendr.solvers.quadratic import solve_lasso_qp
from tests.helpers.pools import (
    CASES,
    apply_default_rule,
    compute_reference_error,
    compute_reference_score,
    make_oof_predictions,
)


def compute_weighted_blend(metric, oof, weights):
    if metric == "rmsle":
        return np.expm1(np.log1p(oof) @ weights)
    return np.einsum("rm...,m->r...", oof, weights)


@pytest.mark.parametrize(("kind", "metric"), CASES)
def test_hill_with_rounds_is_plain_greedy_selection(kind, metric):
    oof, y = make_oof_predictions(kind, members=4, seed=5)
    weight = np.random.default_rng(1).integers(1, 3, len(y))

    def compute_error(counts):
        return compute_reference_error(
            metric, y, apply_default_rule(metric, compute_weighted_blend(metric, oof, counts / counts.sum())), weight
        )

    counts = np.zeros(4)
    for rounds in range(1, 5):
        solution = blendr.HillClimb(metric=metric, rounds=rounds).fit(oof, y, sample_weight=weight).weights_ * rounds
        assert compute_error(solution) == pytest.approx(
            min(compute_error(counts + step) for step in np.eye(4)), rel=1e-9
        )
        counts = solution


def test_hill_is_greedy_on_a_pool_large_enough_for_threads_and_single_precision():
    oof, y = make_oof_predictions("binary", rows=60_000, members=6)
    counts = np.zeros(6)
    for _ in range(3):
        counts[np.argmax([compute_reference_score("auc", y, oof @ (counts + step)) for step in np.eye(6)])] += 1
    assert blendr.HillClimb(metric="auc", rounds=3).fit(oof.astype(np.float32), y).weights_ == pytest.approx(counts / 3)


def test_each_hill_option_has_its_documented_effect():
    oof, y = make_oof_predictions("regression", members=10)

    def fit_weights(**options):
        return blendr.HillClimb(metric="rmse", **options).fit(oof, y).weights_

    optimum = compute_reference_score("rmse", y, blendr.Simplex(metric="rmse").fit(oof, y).predict(oof))
    assert compute_reference_score("rmse", y, oof @ fit_weights(line_search=True, rounds=60)) == pytest.approx(
        optimum, rel=1e-3
    )
    top = np.argsort([compute_reference_score("rmse", y, column) for column in oof.T])[:3]
    assert set(np.flatnonzero(fit_weights(start=3, rounds=1))) == set(top)
    assert np.count_nonzero(fit_weights(max_members=2, rounds=20)) == 2
    assert np.count_nonzero(fit_weights(max_members=3, bags=5)) <= 3
    assert np.count_nonzero(fit_weights(bags=20, rounds=1)) > 1
    assert not np.array_equal(fit_weights(bags=3, seed=1), fit_weights(bags=3, seed=2))


def test_negative_weights_cancel_a_shared_error():
    rng = np.random.default_rng(0)
    y, shared = rng.normal(size=(2, 500))
    oof = np.column_stack([y + shared, y + 2 * shared])
    weights = blendr.HillClimb(metric="mae", negative=True, line_search=True).fit(oof, y).weights_
    assert weights == pytest.approx([2, -1], abs=0.05)


def test_cross_validation_stops_hill_climbing_before_it_overfits():
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    oof = np.column_stack([y + rng.normal(size=200) / 3, 30 * rng.normal(size=(200, 30))])
    assert blendr.HillClimb(metric="rmse").fit(oof, y).weights_[0] == 1


@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        ("binary", "logloss"),
        ("multiclass", "logloss"),
        ("multiclass", "brier"),
        ("regression", "rmse"),
        ("regression", "rmsle"),
    ],
)
def test_simplex_reaches_the_optimum(kind, metric):
    oof, y = make_oof_predictions(kind)
    weight = np.random.default_rng(1).integers(1, 4, len(y))

    def compute_error(weights):
        return compute_reference_score(metric, y, compute_weighted_blend(metric, oof, weights / weights.sum()), weight)

    reference = optimize.minimize(compute_error, np.full(6, 1 / 6), bounds=[(0, 1)] * 6, method="SLSQP", tol=1e-12)
    solution = blendr.Simplex(metric=metric).fit(oof, y, sample_weight=weight).weights_
    assert solution.min() >= 0
    assert solution.sum() == pytest.approx(1)
    assert compute_error(solution) <= reference.fun * (1 + 1e-8)


def test_simplex_under_mae_matches_a_linear_programme():
    oof, y = make_oof_predictions("regression")
    rows, identity = len(y), np.eye(len(y))
    equal = np.block([[oof, identity, -identity], [np.ones((1, 6)), np.zeros((1, 2 * rows))]])
    best = optimize.linprog(np.append(np.zeros(6), np.full(2 * rows, 1 / rows)), A_eq=equal, b_eq=np.append(y, 1)).fun
    assert compute_reference_score("mae", y, blendr.Simplex(metric="mae").fit(oof, y).predict(oof)) == pytest.approx(
        best, rel=1e-4
    )


@given(
    st.integers(-12, 12),
    st.sampled_from([0, 1e6]),
    st.sampled_from(["rmse", "mae"]),
    st.sampled_from(["simplex", "linear", "auto"]),
)
def test_weights_do_not_depend_on_the_scale_of_the_target(power, offset, metric, method):
    oof, y = make_oof_predictions("regression", rows=200)
    unscaled, scaled = (
        blendr.blend(a * (oof + b), a * (y + b), metric, method) for a, b in ((1, 0), (10.0**power, offset))
    )
    assert scaled.weights.to_numpy() == pytest.approx(unscaled.weights.to_numpy(), abs=2e-3)


def test_linear_with_many_rows_matches_scikit_learn():
    oof, y = make_oof_predictions("regression", rows=20_000)
    oof = oof * [1, -2, 5, 1, 1, 100] + 7
    assert blendr.Linear(metric="rmse").fit(oof, y).predict(oof) == pytest.approx(
        LinearRegression().fit(oof, y).predict(oof), abs=0.05
    )
    oof, y = make_oof_predictions("binary", rows=20_000)
    logits = special.logit(oof)
    reference = LogisticRegression(C=1e4).fit(logits, y).predict_proba(logits)[:, 1]
    assert blendr.Linear(metric="logloss").fit(oof, y).predict(oof) == pytest.approx(reference, abs=0.02)


def test_multiclass_linear_undoes_overconfidence_and_a_class_bias():
    oof, y = make_oof_predictions("multiclass", rows=5000)
    miscalibrated = special.softmax(2 * np.log(oof) + [2, 0, 0, -1], axis=2)
    reference_loss, loss = (
        compute_reference_score("logloss", y, blendr.Linear(metric="logloss").fit(predictions, y).predict(predictions))
        for predictions in (oof, miscalibrated)
    )
    assert loss == pytest.approx(reference_loss, rel=2e-3)


def test_lasso_drops_useless_members_and_negative_false_keeps_weights_non_negative():
    oof, y = make_oof_predictions("regression", members=3)
    padded = np.column_stack([oof, np.random.default_rng(1).normal(size=(len(y), 30))])
    assert np.count_nonzero(blendr.Linear(metric="rmse", penalty="lasso").fit(padded, y).weights_[3:]) < 15
    for penalty in ("ridge", "lasso"):
        assert blendr.Linear(metric="rmse", negative=False, penalty=penalty).fit(padded, y).weights_.min() == 0


@given(st.integers(0, 1000))
def test_lasso_solution_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 8)) + 2 * rng.normal(size=(30, 1))
    hessian, gradient = x.T @ x, x.T @ rng.normal(size=30)
    solution = solve_lasso_qp(hessian, gradient, np.full(8, 2.0))
    solution_gradient = hessian @ solution + gradient
    assert np.abs(solution_gradient).max() <= 2 + 1e-5
    assert solution_gradient[solution != 0] == pytest.approx(-2 * np.sign(solution[solution != 0]), abs=1e-5)


def test_boost_learns_where_each_member_is_good():
    rng = np.random.default_rng(0)
    y, side = rng.normal(size=4000), rng.choice(["left", "right"], 4000)
    oof = y[:, None] + rng.normal(size=(4000, 2)) * np.where((side == "left")[:, None], [0.1, 1], [1, 0.1])
    boosted = blendr.blend(oof, y, "rmse", "boost", features=side[:, None])
    assert boosted.score < 0.8 * blendr.blend(oof, y, "rmse", "linear").score
    assert compute_reference_score("rmse", y, boosted.predict(oof, features=side[:, None])) < 1.1 * boosted.score


def test_an_estimator_as_the_level_2_model_matches_cross_val_predict():
    oof, y = make_oof_predictions("regression")
    folds = np.arange(len(y)) % 5
    assert blendr.blend(oof, y, "rmse", Ridge(), folds).oof == pytest.approx(
        cross_val_predict(Ridge(), oof, y, cv=PredefinedSplit(folds))
    )


def test_equal_weight_methods_match_numpy():
    oof, y = make_oof_predictions("binary", members=5)
    for blender, expected in [
        (blendr.Median(metric="auc"), np.median(oof, axis=1)),
        (blendr.Mean(metric="logloss", space="logit"), special.expit(special.logit(oof).mean(axis=1))),
        (blendr.Mean(metric="logloss", space="log"), stats.gmean(oof, axis=1)),
        (blendr.Rank(metric="auc"), (stats.rankdata(oof, axis=0).mean(axis=1) - 0.5) / len(y)),
        (blendr.Vote(metric="accuracy"), (oof > 0.5).sum(axis=1) >= 3),
        (blendr.Fixed(metric="auc", weights=[3, 1, 0, 0, 0]), 0.75 * oof[:, 0] + 0.25 * oof[:, 1]),
    ]:
        assert blender.fit(oof, y).predict(oof) == pytest.approx(expected * 1.0), blender


def test_exponential_weights_follow_their_formula():
    oof, y = make_oof_predictions("regression", rows=3000)
    weights = blendr.Exponential(metric="rmse").fit(oof, y).weights_
    assert stats.linregress(
        [compute_reference_score("rmse", y, column) for column in oof.T], np.log(weights)
    ).rvalue == pytest.approx(-1)


@pytest.mark.parametrize("method", ["hill", "simplex", "linear"])
@pytest.mark.parametrize(
    ("kind", "metric", "space"),
    [
        ("binary", "logloss", "logit"),
        ("binary", "auc", "rank"),
        ("regression", "mae", "log"),
        ("regression", "rmsle", "raw"),
    ],
)
def test_other_spaces_blend_well(method, kind, metric, space):
    blend = blendr.blend(*make_oof_predictions(kind, rows=2000), metric, method, space=space)
    assert blend.gain > 0
    assert blend.notes["space"] == space


def test_weights_per_target_find_each_target_its_own_member():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(300, 2))
    oof = y[:, None] + rng.normal(size=(300, 2, 2)) * [[0.05, 1], [1, 0.05]]
    shared, separate = (blendr.blend(oof, y, "rmse", "simplex", per_target=per_target) for per_target in (False, True))
    assert separate.score < 0.06 < 0.4 < shared.score
    assert separate.predict(oof).shape == (300, 2)


def pinball_loss(y, decisions):
    return np.maximum(0.9 * (y - decisions), 0.1 * (decisions - y)).mean()


@pytest.mark.parametrize("method", ["hill", "optuna", "auto"])
def test_a_custom_metric_is_optimized(method):
    oof, y = make_oof_predictions("regression", members=3)
    oof = np.column_stack([oof, oof[:, 0] + 2])  # poor under squared error, but this metric wants high predictions
    options = {"trials": 25} if method == "optuna" else {}
    blend = blendr.blend(oof, y, pinball_loss, method, folds=2, greater_is_better=False, **options)
    assert blend.score < 0.9 * blendr.blend(oof, y, pinball_loss, "simplex", folds=2, greater_is_better=False).score
    assert blend.score == pytest.approx(pinball_loss(y, blend.oof), rel=0.02)


def test_a_resumed_search_adds_new_trials():
    oof, y = make_oof_predictions("binary")
    storage = optuna.storages.InMemoryStorage()
    for trials in (4, 8):
        blendr.Optuna(metric="auc", trials=trials, storage=storage).fit(oof, y)
    (study,) = storage.get_all_studies()
    assert len({tuple(trial.params.values()) for trial in storage.get_all_trials(study._study_id)}) == 8


def test_cached_results_are_not_shared_between_different_parameters():
    oof, y = make_oof_predictions("multiclass")
    pool = blendr.blend(oof, y, "map@2", "mean").pool
    assert blendr.Linear().learn(pool) is blendr.Linear(refine=True).learn(pool)
    assert blendr.Linear().learn(pool) is not blendr.Linear(negative=False).learn(pool)

    def compute_member_errors(function):
        return member_errors(replace(pool, metric=blendr.CustomMetric(function, takes="probabilities")))

    first_errors = compute_member_errors(lambda y_true, y_pred: y_pred[:, 0].mean())
    second_errors = compute_member_errors(lambda y_true, y_pred: y_pred[:, 1].mean())  # also named "<lambda>"
    assert first_errors == pytest.approx(oof[:, :, 0].mean(axis=0))
    assert second_errors == pytest.approx(oof[:, :, 1].mean(axis=0))
