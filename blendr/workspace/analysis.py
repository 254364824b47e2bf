"""Loading a stored blend for analysis, and comparing two members."""

import numpy as np

from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_train_conflict
from blendr.errors import InputError, StoreError
from blendr.evaluation.comparison import Comparison, compare_decisions
from blendr.store import Member, Store
from blendr.typing import AnyArray
from blendr.workspace.latest_blend import find_latest_blend
from blendr.workspace.selection import build_pool_from_store


def compare_members(competition: Competition, store: Store, first: str, second: str) -> Comparison:
    """Compare two members or blends on the rows that both predict."""
    names = (first, second)
    decisions = [_compute_oof_decisions(competition, store, _load_current(competition, store, name)) for name in names]
    row_indices = np.flatnonzero(competition.get_scored_mask(decisions[0]) & competition.get_scored_mask(decisions[1]))
    dtype = np.int32 if competition.metric.response_type == "labels" else np.float64
    decisions = [member_decisions[row_indices].astype(dtype) for member_decisions in decisions]
    test_row_count = len(row_indices if competition.test_ids is None else competition.test_ids)
    folds = competition.folds.select_rows(row_indices)
    return compare_decisions(
        competition.metric, competition.target[row_indices], folds, names, decisions, test_row_count
    )


def load_stored_blend(competition: Competition, store: Store, name: str | None) -> Member:
    """Load the blend `name` (by default, the latest); raise an error if it is stale or not a blend."""
    member = _load_current(competition, store, name or find_latest_blend(store))
    if member.info["kind"] != "blend":
        raise InputError(f"{name!r} is a member, not a blend. Name a blend, or none for the latest.")
    return member


def _load_current(competition: Competition, store: Store, name: str) -> Member:
    """Load a member; raise StoreError if it is stale or was blended for another metric."""
    member = store.load(name)
    if reason := find_train_conflict(competition.provenance, member.info):
        raise StoreError(f"{name!r} {reason}. Restore the data, or create it again.")
    if member.info["kind"] == "blend" and member.info["metric"] != competition.settings.metric_label:
        raise StoreError(f"{name!r} was blended for the metric {member.info['metric']}. Blend again.")
    return member


def _compute_oof_decisions(competition: Competition, store: Store, member: Member) -> AnyArray:
    """Return what the metric scores. For a metric of labels, a member gets a cross-fitted rule, as a blend does."""
    metric, task = competition.metric, competition.target.task
    if "oof_answers" in member.arrays:
        return member.arrays["oof_answers"]
    if metric.response_type != "labels":
        decisions = metric.get_default_rule(task)(metric.clip_probabilities(task, member.oof))
        return np.where(np.isnan(member.oof), np.nan, decisions)
    from blendr.blenders.averages import Best  # imports scikit-learn
    from blendr.blending.result import fit_blend

    result = fit_blend(Best(), *build_pool_from_store(competition, store, {member.name: member.info}))
    return result.restore_input_order(result.cross_validation.decisions)
