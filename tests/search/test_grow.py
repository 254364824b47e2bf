"""The search for helpful members. Budgets here are only long enough for something to happen."""

import runpy
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import blendr
from blendr import models
from blendr.search import portfolio
from blendr.search import runner as runner_module
from blendr.search import sampler as sampler_module
from blendr.search.history import SearchHistory
from blendr.search.portfolio import PortfolioEntry
from blendr.search.reference_blend import ReferenceBlend
from blendr.search.runner import Candidate, SearchRunner, choose_screening_folds
from blendr.search.sampler import CandidateSampler, Proposal
from blendr.training.config import MemberConfig
from blendr.training.recipe_parser import parse_recipe
from blendr.workspace.grow import grow_blend
from blendr.workspace.selection import build_pool_from_store
from tests.helpers.workspaces import restore_sigint_handler


@pytest.fixture
def fast_search_space(monkeypatch):
    """A portfolio and a search space that fit quickly."""
    entries = [PortfolioEntry(MemberConfig(model), 1) for model in (models.Linear(), models.RandomBasis(count=20))]
    monkeypatch.setattr(sampler_module, "build_portfolio", lambda competition, sets: entries)
    monkeypatch.setattr(sampler_module, "ACTION_PRIORS", {"seed": 1, "parameters": 1})


def grow_members(ws, member_count):
    """Grow by a count of members, so that the test does not depend on the machine's speed."""

    class CountingRunner(SearchRunner):
        @property
        def remaining_seconds(self):
            return 1000 if len(self.added_names) < member_count and self.tried_count < 200 else 0

    return grow_blend(ws.trainer, ws.store, list(ws.feature_sets), 1000, 0, time.monotonic(), CountingRunner)


def test_grow_builds_on_the_users_members_and_resumes(workspace, fast_search_space):
    ws = workspace("regression", "rmse")
    ws.add("mine", np.exp(ws.X.a / 2), np.exp(ws.X_test.a / 2))
    first = grow_members(ws, 3)
    assert {"mine", *first.added} == set(first.blend.weights.index)
    assert len(first.added) >= 3
    assert ws.load("mine").score > first.score >= first.blend.score
    assert ws.submit().is_file()
    second = grow_members(ws, 1)
    assert not {*second.added} & {*first.added}
    assert all(ws.load(name).info["searched"] for name in second.added)
    finished_keys = CandidateSampler(ws.trainer, list(ws.feature_sets), 0).history.finished
    assert len(finished_keys) >= len(first.added) + len(second.added)
    assert len(set(finished_keys)) == len(finished_keys)


def test_a_grown_member_is_reproduced_by_its_script(workspace, fast_search_space, cli):
    ws = workspace("regression", "rmse")
    name = grow_members(ws, 3).added[-1]
    before = ws.load(name)
    (ws.root / "again.py").write_text(cli("show", name, "--script"))
    ws.remove(name, force=True)
    runpy.run_path(str(ws.root / "again.py"))
    assert np.array_equal(ws.load(name).oof, before.oof)
    assert np.array_equal(ws.load(name).test, before.test)


def test_a_candidate_is_valued_by_what_it_adds_not_by_its_own_score(workspace):
    ws = workspace("regression", "rmse", rows=2000)
    member_residual, other_residual = np.random.default_rng(0).normal(size=(2, 2000)) / 4
    member = ws.add("member", ws.y + member_residual)
    reference = ReferenceBlend(build_pool_from_store(ws.competition, ws.store, {"member": member.info})[1])
    duplicate_gain, worse_but_independent_gain = (
        reference.compute_gain(ws.competition.target, np.arange(2000), (ws.y + residual)[:, None])
        for residual in (member_residual, 1.5 * other_residual)
    )
    assert duplicate_gain.relative_loss_reduction < 0.001
    assert worse_but_independent_gain.relative_loss_reduction > 0.1
    assert worse_but_independent_gain.z_score > 5


def test_only_the_last_folds_screen_candidates():
    assert choose_screening_folds([500] * 5) == [3, 4]
    assert choose_screening_folds([5000] * 5) == [4]
    assert choose_screening_folds([50] * 2) == [1]


def test_after_a_timeout_only_candidates_that_cost_as_much_learn_from_a_sample(workspace, monkeypatch):
    def has_timed_out(candidate):
        model = candidate.task.config.model
        return model.k == 6 and model.max_rows == 900

    ws = workspace("regression", "rmse", workers=1)
    costs = {5: 0, 6: 1, 7: 0.2, 8: 0.5, 9: 2}
    entries = [PortfolioEntry(MemberConfig(models.Neighbours(k=k, max_rows=900)), cost) for k, cost in costs.items()]
    monkeypatch.setattr(sampler_module, "build_portfolio", lambda competition, sets: entries)
    monkeypatch.setattr(sampler_module, "ACTION_PRIORS", {})
    monkeypatch.setattr(runner_module, "MIN_SUBSAMPLE_ROW_COUNT", 1)
    monkeypatch.setattr(runner_module, "MIN_SAFE_CHOICE_Z_SCORE", -np.inf)
    monkeypatch.setattr(Candidate, "timed_out", property(has_timed_out))

    stored_models = [parse_recipe(ws.load(name).info["recipe"]).model for name in grow_members(ws, 5).added]

    assert {model.k: model.max_rows for model in stored_models} == {5: 900, 6: 300, 7: 900, 8: 900, 9: 300}


def test_a_candidate_that_cannot_finish_in_time_is_never_started(workspace, monkeypatch):
    ws = workspace("regression", "rmse")
    entries = [PortfolioEntry(MemberConfig(models.Neighbours(k=k)), cost) for k, cost in [(5, 1), (6, 1e9), (7, 2)]]
    monkeypatch.setattr(sampler_module, "build_portfolio", lambda competition, sets: entries)
    monkeypatch.setattr(sampler_module, "ACTION_PRIORS", {})
    result = grow_members(ws, 3)
    assert result.tried == 2


@pytest.mark.parametrize(("recent_gain", "is_kept"), [(1e-12, True), (1e9, False)])
def test_a_large_table_finishes_only_candidates_near_the_recent_gain_per_second(
    workspace, monkeypatch, recent_gain, is_kept
):
    ws = workspace("regression", "rmse")
    ws.add("constant", np.ones(len(ws.y)), np.ones(len(ws.X_test)))
    proposals = iter([Proposal(MemberConfig(models.Linear()), "seed", 0.1)])
    monkeypatch.setattr(portfolio, "MIN_LARGE_ROW_COUNT", 1)
    monkeypatch.setattr(SearchHistory, "read", lambda path: SearchHistory(outcomes=[("seed", recent_gain, 1.0)]))
    monkeypatch.setattr(CandidateSampler, "propose_candidate", lambda sampler, max_seconds: next(proposals, None))
    result = grow_members(ws, 1)
    assert (result.tried, len(result.added)) == (1, is_kept)


def test_even_a_tiny_budget_ends_with_a_blend(workspace, cli):
    workspace()
    assert cli("grow", "--seconds", "0.1", "--json")["score"] > 0.8
    assert "above 0" in cli("grow", "--seconds", "0", status=2)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_keeps_what_has_finished(workspace):
    workspace()
    command = [sys.executable, "-m", "blendr", "grow", "--seconds", "600"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint_handler) as process:
        next(line for line in process.stderr if "blend of" in line)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert "Finished members are kept" in stderr
    assert "Traceback" not in stderr
    assert blendr.open().blend().score > 0.8
