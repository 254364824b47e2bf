"""`Workspace.list`. With a cached provenance, it imports neither numpy nor pandas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from blendr.competition.conflicts import (
    find_blend_conflict,
    find_input_conflict,
    find_test_conflict,
    find_train_conflict,
)
from blendr.competition.provenance import compute_cache_key, read_cached_provenance
from blendr.errors import BlendrError
from blendr.store import MemberMetadata
from blendr.store.tags import read_tags

if TYPE_CHECKING:
    from blendr.workspace.workspace import Workspace


def list_members(workspace: Workspace, patterns: Sequence[str]) -> list[dict[str, Any]]:
    """Return a dict per matching member: best first, then those without a score, then unreadable ones."""
    infos, errors = workspace.store.read_all_metadata()
    stale_entries = _find_stale_entries(workspace, infos) if infos else {}
    names = set(workspace.store.select_names(patterns)) if patterns else {*infos, *errors}
    tags = read_tags(workspace.store.directory)
    rows = [
        {**info, "tags": tags.get(name, []), **stale_entries.get(name, {})}
        for name, info in infos.items()
        if name in names
    ]
    scored_rows: list[dict[str, Any]] = [row for row in rows if row["score"] is not None]
    unscored_rows = [row for row in rows if row["score"] is None]
    for row in scored_rows:
        if row["metric"] != workspace.settings.metric_label:
            row |= _score_with_current_metric(workspace, row["name"])
    scored_rows.sort(key=lambda row: -row["score"] if row["greater_is_better"] else row["score"])
    error_rows = [{"name": name, "score": None, "error": str(error)} for name, error in errors.items() if name in names]
    return [*scored_rows, *unscored_rows, *error_rows]


def _find_stale_entries(workspace: Workspace, infos: dict[str, MemberMetadata]) -> dict[str, dict[str, str | None]]:
    """Return, for each stale member, the reason as `stale`, and a `score` of None if it cannot be blended."""
    root, settings = workspace.root, workspace.settings
    try:
        provenance = read_cached_provenance(root, compute_cache_key(root, settings)) or workspace.competition.provenance
    except BlendrError as error:
        return {name: {"stale": f"cannot be compared with the data ({error})"} for name in infos}
    entries: dict[str, dict[str, str | None]] = {}
    for name, info in infos.items():
        if reason := find_train_conflict(provenance, info):
            entries[name] = {"stale": reason, "score": None}
            continue
        reason = find_test_conflict(provenance, info) or find_input_conflict(info, infos)
        if not reason and info["kind"] == "blend":
            reason = find_blend_conflict(provenance, settings.metric_label, info, infos)
        if reason:
            entries[name] = {"stale": reason}
    return entries


def _score_with_current_metric(workspace: Workspace, name: str) -> MemberMetadata:
    competition = workspace.competition
    return {
        "score": competition.score_oof(workspace.store.load(name, ["oof"]).oof),
        "fold_scores": [],
        "metric": workspace.settings.metric_label,
        "greater_is_better": competition.metric.greater_is_better,
    }
