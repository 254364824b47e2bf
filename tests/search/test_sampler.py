"""Which candidates `grow` proposes."""

import math
import runpy
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import blendr
from blendr import features, models
from blendr.search import portfolio
from blendr.search.history import SearchHistory
from blendr.search.reference_blend import compute_screening_weights
from blendr.search.sampler import CandidateSampler
from blendr.training.config import MemberConfig
from blendr.training.recipe_parser import parse_recipe
from blendr.training.starters import STARTER_PIPELINES_DIRECTORY
from blendr.workspace.selection import build_pool_from_store
from tests.helpers.workspaces import write_competition


def describe_member(name, config, seconds=5.0, **metadata):
    return {"name": name, "hash": name, "kind": "trained", "recipe": repr(config), "seconds": seconds, **metadata}


def create_sampler(ws, parent, *actions, **metadata):
    """Return a sampler past its portfolio, whose blend gives weight to `parent` and to a foreign member only."""
    sampler = CandidateSampler(ws.trainer, [], 0)
    sampler.queued_entries, sampler.history.unit_seconds = [], {"first": 1.0}
    sampler.action_priors = dict.fromkeys(actions, 1)
    sampler.update_members(
        [
            (describe_member("parent", parent, **metadata), 0.6),
            (describe_member("unused", MemberConfig(models.RandomBasis())), 0.0),
            ({"name": "foreign", "hash": "foreign", "kind": "imported"}, 0.4),
        ]
    )
    return sampler


def propose_all(sampler, max_fit_seconds=math.inf):
    return [proposal.config for proposal in iter(lambda: sampler.propose_candidate(max_fit_seconds), None)]


@pytest.fixture
def workspace_with_extra(workspace):
    write_competition(Path("original"), seed=1)
    return workspace(extra="original/train.csv")


def test_the_users_feature_sets_are_tried(workspace):
    ws = workspace()
    with (ws.root / "pipelines" / "_features.py").open("a") as file:
        file.write("FEATURES['mine'] = lambda X: X.assign(c=X.a * X.b)\n")
    entries = CandidateSampler(ws.trainer, list(ws.feature_sets), 0).queued_entries
    assert [entry.config.features for entry in entries if isinstance(entry.config.features, str)] == ["mine"]


@pytest.mark.parametrize("min_large_row_count", [1, 1000])
def test_portfolio_tries_extra_rows_as_rows_and_as_features(workspace_with_extra, monkeypatch, min_large_row_count):
    monkeypatch.setattr(portfolio, "MIN_LARGE_ROW_COUNT", min_large_row_count)
    recipes = [repr(entry.config) for entry in portfolio.build_portfolio(workspace_with_extra.competition, [])]
    assert any("extra=True" in recipe for recipe in recipes)
    assert any("ExtraStatistics" in recipe for recipe in recipes)
    assert [repr(parse_recipe(recipe)) for recipe in recipes] == recipes


def test_without_extra_rows_nothing_asks_for_them(workspace):
    ws = workspace()
    configs = [entry.config for entry in portfolio.build_portfolio(ws.competition, [])]
    configs += propose_all(create_sampler(ws, MemberConfig(models.Linear()), "features", "extra rows"))
    assert not any(config.extra or "ExtraStatistics" in repr(config) for config in configs)


def test_each_step_is_added_or_removed_once(workspace_with_extra):
    parent = MemberConfig(models.Linear(), features.Counts())
    configs = propose_all(create_sampler(workspace_with_extra, parent, "features"))
    step_types = [[type(step) for step in config.features or []] for config in configs]
    assert len(step_types) == len(portfolio.list_search_steps(workspace_with_extra.competition))
    assert [] in step_types
    assert [features.ExtraStatistics, features.Counts] in step_types
    assert [features.Counts, features.TargetEncoding] in step_types


def test_extra_rows_are_toggled(workspace_with_extra):
    for extra, expected in [(None, True), (True, None)]:
        sampler = create_sampler(workspace_with_extra, MemberConfig(models.Linear(), extra=extra), "extra rows")
        assert [config.extra for config in propose_all(sampler)] == [expected]


def test_a_member_is_continued_with_more_rounds(workspace):
    ws = workspace()
    booster = MemberConfig(models.LightGBM(eta=0.1, num_iterations=50))
    (continued,) = propose_all(create_sampler(ws, booster, "rounds"))
    assert continued.model.params == {"learning_rate": 0.05, "n_estimators": 100}
    (continued,) = propose_all(create_sampler(ws, MemberConfig(models.NeuralNet()), "rounds", fold_rounds=[3, 4]))
    assert continued.model.epochs == 8


def test_only_members_with_weight_are_varied(workspace):
    sampler = create_sampler(workspace(), MemberConfig(models.Neighbours(), "pairs"), "parameters")
    configs = [sampler.propose_candidate(math.inf).config for _ in range(8)]
    assert {(config.model.algorithm, config.features) for config in configs} == {("Neighbours", "pairs")}
    assert len({repr(config.model) for config in configs}) == 8


def test_only_candidates_that_fit_the_time_are_proposed(workspace):
    sampler = create_sampler(workspace(), MemberConfig(models.LightGBM()), "rounds", "seed")  # one second per fit
    assert {sampler.propose_candidate(1.5).action for _ in range(10)} == {"seed"}
    assert sampler.propose_candidate(0.5) is None


def test_the_action_with_more_gain_per_second_is_proposed_more_often(workspace):
    sampler = create_sampler(workspace(), MemberConfig(models.LightGBM()), "parameters", "seed")
    sampler.history.outcomes = [("parameters", 0.02, 10.0), ("seed", 0.01, 1.0)] * 5
    counts = Counter(sampler.propose_candidate(math.inf).action for _ in range(40))
    assert counts["seed"] > 3 * counts["parameters"]


def test_a_large_table_mostly_continues_its_heaviest_member(workspace, monkeypatch):
    monkeypatch.setattr(portfolio, "MIN_LARGE_ROW_COUNT", 1)
    sampler = CandidateSampler(workspace().trainer, [], 0)
    assert "model" not in sampler.action_priors
    sampler.queued_entries, sampler.action_priors = [], {"seed": 1}
    heavy = describe_member("heavy", MemberConfig(models.NeuralNet()), seconds=400)
    sampler.update_members([(heavy, 0.8), (describe_member("fast", MemberConfig(models.LightGBM()), 100), 0.2)])
    counts = Counter(sampler.propose_candidate(math.inf).config.model.algorithm for _ in range(200))
    assert counts["NeuralNet"] > 4 * counts["LightGBM"] > 0


def test_an_action_that_was_not_tried_lately_returns_to_the_average():
    history = SearchHistory(outcomes=[("features", 0.0, 1.0)] * 2 + [("seed", 0.01, 1.0)])
    assert history.compute_rate_ratio("features") < 0.5
    history.outcomes += [("seed", 0.01, 1.0)] * 60
    assert history.compute_rate_ratio("features") == pytest.approx(1, abs=0.01)


def test_a_corrupt_history_is_empty(tmp_path):
    (tmp_path / "history.json").write_text('{"finished": [')
    assert SearchHistory.read(tmp_path / "history.json") == SearchHistory()


def test_parents_are_weighted_on_the_screening_folds_alone(workspace):
    ws = workspace("regression", "rmse")
    is_screened = ws.folds.row_folds >= 3
    noise = np.random.default_rng(0).normal(size=len(ws.y))
    infos = {
        "screened": ws.add("screened", ws.y + noise * ~is_screened).info,
        "other": ws.add("other", ws.y + noise * is_screened).info,
    }
    weights = compute_screening_weights(build_pool_from_store(ws.competition, ws.store, infos)[1], 2)
    assert weights["screened"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("row_count", "net_name"), [(40_000, "net_searched"), (300_000, "net_masked")])
def test_the_large_portfolio_reuses_the_strongest_default_members(
    workspace_with_extra, monkeypatch, row_count, net_name
):
    ws, trained_configs = workspace_with_extra, {}

    def record_config(name, model, features):
        trained_configs[name] = repr(MemberConfig(model, features))

    target = SimpleNamespace(y=np.zeros((row_count, 1)))
    competition = SimpleNamespace(ids=range(row_count), extra=ws.competition.extra, target=target)
    stand_in = SimpleNamespace(competition=competition, y=target.y, extra=ws.extra, train=record_config)
    monkeypatch.setattr(blendr, "open", lambda: stand_in)
    monkeypatch.syspath_prepend(STARTER_PIPELINES_DIRECTORY)
    runpy.run_path(str(STARTER_PIPELINES_DIRECTORY / "0_searched.py"))
    del sys.modules["_table"]  # other workspaces have their own

    portfolio_configs = {repr(entry.config) for entry in portfolio.build_portfolio(competition, [])}
    assert {trained_configs[name] for name in ("lgbm_searched", "net_categories", net_name)} <= portfolio_configs
