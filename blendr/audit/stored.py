"""Auditing the members of a store."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from blendr.arrays import threads
from blendr.arrays.memory import check_memory
from blendr.audit.drift import find_feature_drift
from blendr.audit.finding import Finding, filter_findings, get_error_messages
from blendr.audit.inheritance import inherit_findings
from blendr.audit.other_folds import find_other_folds
from blendr.audit.samples import MemberPredictions
from blendr.audit.screening import screen_members, sort_findings
from blendr.competition.competition import Competition
from blendr.competition.conflicts import (
    find_input_conflict,
    find_test_conflict,
    find_train_conflict,
    get_refresh_advice,
)
from blendr.errors import StoreError
from blendr.pool.inputs import select_dtype
from blendr.store import MemberMetadata, Store
from blendr.store.lineage import find_ancestors, get_level
from blendr.typing import IntArray

EXTRA_PEER_COUNT = 8


def audit(competition: Competition, store: Store, names: Collection[str] | None = None) -> list[Finding]:
    """Return the findings on the named members (default: all), errors first.

    The named members are compared with each other and with the `EXTRA_PEER_COUNT` best of the rest at level 1.
    """
    infos, read_errors = store.read_all_metadata()
    names = {*infos, *read_errors} if names is None else set(names)
    findings, usable_infos = [], {}
    for name, info in infos.items():
        if reason := find_train_conflict(competition.provenance, info):
            findings.append(Finding("stale", "error", [name], f"{name!r} {reason}. Make it again, or remove it."))
        elif reason := find_input_conflict(info, infos):
            findings.append(Finding("stale", "error", [name], f"{name!r} {reason}. {get_refresh_advice(name, info)}"))
        elif info["kind"] != "blend":
            usable_infos[name] = info

    row_indices = np.flatnonzero(competition.folds.oof_mask & (competition.target.weights > 0))
    loaded_names = _add_peers(usable_infos, names | find_ancestors(infos, names & usable_infos.keys()))
    members: dict[str, MemberPredictions] = {}

    def load_member(name: str) -> None:
        try:
            members[name] = _load_predictions(competition, store, infos[name], row_indices, len(loaded_names))
        except StoreError as error:
            read_errors[name] = error

    test_row_count = 0 if competition.test_ids is None else len(competition.test_ids)
    element_count = sum(len(row_indices) + test_row_count * infos[name]["has_test"] for name in loaded_names)
    min_bytes = element_count * competition.target.task.output_count * np.dtype(np.float32).itemsize
    check_memory(min_bytes, f"The OOF and test predictions of {len(loaded_names):,} members")
    threads.map_parallel(load_member, loaded_names, len(loaded_names) * competition.target.y.size)
    findings += [Finding("damaged", "error", [name], str(read_errors[name])) for name in sorted(read_errors)]

    folds, target = competition.folds.select_rows(row_indices), competition.target[row_indices]
    findings += find_other_folds(competition, folds, [members[name] for name in sorted(members)], infos)
    duplicate_ids = None
    if not all(member.is_verified for member in members.values()) and competition.duplicate_groups is not None:
        duplicate_ids = competition.duplicate_groups[row_indices]
    # A stacked member is no peer of a lower level: it repeats the faults of its inputs, and so would hide them.
    for level in sorted({get_level(infos[name]) for name in members}):
        rejected_names = get_error_messages([*findings, *inherit_findings(findings, infos)])
        peers = [members[name] for name in sorted(members.keys() - rejected_names) if get_level(infos[name]) <= level]
        if level_names := [peer.name for peer in peers if get_level(infos[peer.name]) == level]:
            level_findings = screen_members(peers, target, competition.metric, folds, duplicate_ids)
            findings += _restrict_findings(level_findings, level_names)
    return filter_findings(sort_findings([*findings, *inherit_findings(findings, infos)]), names)


def _restrict_findings(findings: list[Finding], names: list[str]) -> list[Finding]:
    """Return the `findings` that concern `names`, with each error confined to those members."""
    return [
        replace(finding, members=[name for name in finding.members if name in names])
        if finding.severity == "error"
        else finding
        for finding in filter_findings(findings, names)
    ]


def audit_store(competition: Competition, store: Store, names: Collection[str] | None = None) -> list[Finding]:
    """Like `audit`, but against the whole store, and with an error for outdated test predictions.

    `audit` has no such error, because the OOF of those members can still be blended. Without `names`, the features
    are checked for drift too.
    """
    findings = audit(competition, store)
    for name, info in store.read_all_metadata()[0].items():
        reason = find_test_conflict(competition.provenance, info)
        if reason and not find_train_conflict(competition.provenance, info):
            findings.append(Finding("stale", "error", [name], f"{name!r} {reason}. {get_refresh_advice(name, info)}"))
    if names is None:
        return sort_findings(findings) + find_feature_drift(competition)
    return sort_findings(filter_findings(findings, names))


def is_verified(competition: Competition, info: MemberMetadata) -> bool:
    """Return whether blendr trained the member on the current folds from features that read no labels."""
    if info["kind"] != "trained" or info["fingerprint"].get("folds") != competition.fingerprint["folds"]:
        return False
    # Release 0.1.0 did not record whether a feature function could read labels.
    return bool(info.get("verified", info.get("source", {}).get("features") == "raw"))


def _add_peers(infos: Mapping[str, MemberMetadata], names: set[str]) -> list[str]:
    """Return the `names` in `infos`, then the `EXTRA_PEER_COUNT` best other members at level 1."""

    def get_sort_key(name: str) -> float:
        score = infos[name]["score"]
        return np.inf if score is None else -score if infos[name]["greater_is_better"] else score

    selected_names = sorted(names & infos.keys())
    other_names = [name for name in infos if name not in names and get_level(infos[name]) == 1]
    peer_names = sorted(other_names, key=get_sort_key)
    return selected_names + peer_names[:EXTRA_PEER_COUNT] if selected_names else []


def _load_predictions(
    competition: Competition, store: Store, info: MemberMetadata, row_indices: IntArray, member_count: int
) -> MemberPredictions:
    # Test predictions for other test rows cannot be compared, but their OOF can.
    keys = ("oof", "fold") if find_test_conflict(competition.provenance, info) else ("oof", "fold", "test")
    member = store.load(info["name"], keys)
    rows = slice(None) if len(row_indices) == len(member.oof) else row_indices
    dtype = select_dtype(member.oof, member_count)
    row_folds = member.arrays.get("fold")
    return MemberPredictions(
        name=member.name,
        oof=member.oof[rows].astype(dtype, copy=False),
        test=None if member.test is None else member.test.astype(dtype, copy=False),
        is_verified=is_verified(competition, info),
        row_folds=None if row_folds is None else row_folds[rows],
    )
