"""Intervals, diversity, worth and comparisons."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import blendr
from blendr.data.splitting import make_folds
from blendr.evaluation.comparison import compare_decisions
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target
from tests.helpers.pools import compute_reference_score, make_oof_predictions
from tests.helpers.workspaces import add_members


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_squared_error_is_mean_error_minus_diversity(seed, members):
    oof, y = make_oof_predictions("regression", 60, members, seed)
    rng = np.random.default_rng(seed)
    member_weights, weight = rng.dirichlet(np.ones(members)), rng.uniform(0.1, 2, len(y))
    diversity = blendr.blend(oof, y, "rmse", weights=member_weights, sample_weight=weight).diversity
    squared_distances = np.average((oof - (oof @ member_weights)[:, None]) ** 2, axis=0, weights=weight)
    assert diversity.members.sort_index().diversity.to_numpy() == pytest.approx(squared_distances, rel=1e-9)
    assert diversity.split.blend_loss == pytest.approx(
        sk.mean_squared_error(y, oof @ member_weights, sample_weight=weight), rel=1e-12
    )
    assert diversity.split.members_loss - diversity.split.diversity == pytest.approx(
        diversity.split.blend_loss, rel=1e-12
    )


@pytest.mark.parametrize(("kind", "metric"), [("binary", "logloss"), ("multiclass", "logloss"), ("regression", "mae")])
def test_other_losses_split_the_same_way(kind, metric):
    oof, y = make_oof_predictions(kind)
    split = blendr.blend(oof, y, metric, "mean").diversity.split
    assert split.members_loss == pytest.approx(
        np.mean([compute_reference_score(metric, y, oof[:, m]) for m in range(6)])
    )
    assert split.members_loss - split.diversity == pytest.approx(compute_reference_score(metric, y, oof.mean(axis=1)))


@pytest.mark.parametrize(
    ("kind", "metric", "method", "tolerance"),
    [
        ("regression", "mse", "simplex", 1e-6),
        ("binary", "logloss", "simplex", 0.25),
        ("regression", "mse", "linear", 0.25),
    ],
)
def test_worth_is_the_loss_of_a_refit_without_the_member(kind, metric, method, tolerance):
    oof, y = make_oof_predictions(kind, rows=3000, members=3)
    blend = blendr.blend(oof, y, metric, method)
    loss_increases = [
        100 * (blendr.blend(np.delete(oof, m, axis=1), y, metric, method).score / blend.score - 1) for m in range(3)
    ]
    assert blend.diversity.members.sort_index().worth.to_numpy() == pytest.approx(
        loss_increases, rel=tolerance, abs=tolerance / 5
    )


def make_member_families():
    rng = np.random.default_rng(0)
    y, first, second = rng.normal(size=(3, 2000))
    oof = {
        f"{name}{seed}": y + shared_error + rng.normal(size=2000) / 20
        for seed in (1, 2)
        for name, shared_error in (("tree", first), ("net", second))
    }
    return oof, y


def test_similar_members_cluster_and_correlations_match_numpy():
    oof, y = make_member_families()
    diversity = blendr.blend(oof, y, "rmse", "simplex").diversity
    cluster, order = diversity.members.cluster, list(diversity.correlations.index)
    assert cluster.tree1 == cluster.tree2 != cluster.net1 == cluster.net2
    assert order[0][:3] == order[1][:3]
    assert diversity.correlations.to_numpy() == pytest.approx(np.corrcoef([oof[name] - y for name in order]))


def test_algorithms_are_worth_more_than_seeds():
    oof, y = make_member_families()
    blend = blendr.blend(oof, y, "rmse", "simplex")
    blend.sources = {name: {"algorithm": name[:-1], "parameters": "", "features": "", "seed": name[-1]} for name in oof}
    worth = blend.diversity.sources.set_index(["source", "without"]).worth
    assert worth["algorithm", "all but the best"] > 80
    assert abs(worth["seed", "all but the best"]) < 1
    assert "parameters" not in worth


@pytest.mark.parametrize(("rows", "grouped"), [(600, False), (600, True), (12_000, False)])
def test_intervals_cover_a_known_gain_95_times_in_100(rows, grouped):
    """Two members with independent errors of variance 1 and 2: their mean has 3/4 of the better one's error."""
    covered = []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        groups = np.arange(rows) // (5 if grouped else 1)
        oof = (rng.normal(size=(rows, 2)) * [1, 2**0.5])[groups]
        blend = blendr.blend(oof, np.zeros(rows), "mse", "mean", groups % 2, groups=groups if grouped else None)
        covered.append(blend.low < 25 < blend.high)
    assert 0.89 <= np.mean(covered) < 1


def test_the_chance_on_a_leaderboard_matches_how_often_it_happens():
    rng, metric = np.random.default_rng(0), get_metric("mse")
    target = encode_target(np.zeros(40_000), metric)
    decisions = [rng.normal(size=(40_000, 1)) * standard_deviation for standard_deviation in (1, 1.05)]
    comparison = compare_decisions(metric, target, make_folds(target), ("a", "b"), decisions, 200)
    leaderboard_errors = [(residuals**2).reshape(200, 200).mean(axis=1) for residuals in decisions]
    assert comparison.chance == pytest.approx(np.mean(leaderboard_errors[0] < leaderboard_errors[1]), abs=0.06)
    assert comparison.folds_won == 5


@pytest.mark.parametrize("metric", ["auc", "f1"])
def test_compare_works_on_members_and_blends(workspace, cli, metric):
    ws = add_members(workspace(metric=metric, rows=2000))
    blend = ws.blend(method="mean")
    forward, reverse = cli("compare", blend.name, "m3", "--json"), cli("compare", "m3", blend.name, "--json")
    assert forward["score_a"] == pytest.approx(blend.score)
    assert 0 < forward["low"] < forward["difference"] < forward["high"]
    assert forward["chance"] == pytest.approx(1 - reverse["chance"])
    assert forward["chance"] > 0.95
    assert forward["test_rows"] == 1000
    assert "50% chance" in cli("compare", "m0", "m0")
    assert "no member 'zz'" in cli("compare", "m0", "zz", status=2)


def test_diversity_of_a_stored_blend_equals_that_of_the_live_one(workspace, cli):
    in_memory = add_members(workspace()).blend().diversity
    stored = cli("diversity", "--json")
    assert [member["worth"] for member in stored["members"]] == pytest.approx(list(in_memory.members.worth))
    assert "squared error" in cli("diversity")
    assert "not a blend" in cli("diversity", "m0", status=2)


def test_figures_hold_the_results():
    blend = blendr.blend(*make_oof_predictions("binary"), "auc", "simplex")
    assert blend.plot().data[0].y == pytest.approx(list(blend.curve.gain))
    assert sum(blend.plot_weights().data[0].x) == pytest.approx(1)
    assert list(blend.plot_correlations().data[0].x) == list(blend.diversity.correlations.index)
