"""Selecting the stored members that a blend may use, and loading them into a pool."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from blendr.audit import Finding, audit, filter_findings, get_error_messages
from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_test_conflict, find_train_conflict, get_refresh_advice
from blendr.errors import StoreError, format_truncated_list
from blendr.pool.inputs import MemberLoader
from blendr.pool.pool import Pool
from blendr.pool.validation import InputSchema, build_pool_from_target
from blendr.store import MemberMetadata, Store
from blendr.store.lineage import get_level


@dataclass
class Selection:
    """The candidate members of a blend."""

    infos: dict[str, MemberMetadata]
    left_out: dict[str, str]  # reason, by member name
    findings: list[Finding]  # about the selected members


def select_members(
    competition: Competition, store: Store, patterns: Sequence[str], exclude: Sequence[str] = ()
) -> Selection:
    """Select the members that `patterns` names exactly, and the usable ones that match its globs (by default, all).

    Members that match `exclude` are not candidates.
    """
    infos, read_errors = store.read_all_metadata()
    stored_names = {*infos, *read_errors}
    excluded_names = set(store.select_names(exclude))
    explicit_names = [pattern for pattern in patterns if pattern in stored_names and pattern not in excluded_names]
    globs = [pattern for pattern in patterns if pattern not in stored_names]
    matches = (set(store.select_names(globs)) if patterns else stored_names) - excluded_names
    for name in explicit_names:
        if name in read_errors:
            raise read_errors[name]
    left_out = {name: str(read_errors[name]) for name in matches & read_errors.keys()}
    readable_matches = matches.difference(read_errors, explicit_names)
    matched_names = sorted(name for name in readable_matches if infos[name]["kind"] != "blend")
    candidate_names = [*explicit_names, *matched_names]
    _check_not_stale(competition, {name: infos[name] for name in candidate_names}, explicit_names)

    findings = audit(competition, store, candidate_names)
    left_out |= {name: message for name, message in get_error_messages(findings).items() if name in matched_names}
    no_test_reasons = {name: "It has no test predictions." for name in matched_names if not infos[name]["has_test"]}
    for name in candidate_names:
        if reason := find_test_conflict(competition.provenance, infos[name]):  # only its OOF is usable
            infos[name] = infos[name] | {"has_test": False}
            no_test_reasons[name] = f"It {reason}. {get_refresh_advice(name, infos[name])}"
    if any(infos[name]["has_test"] for name in candidate_names if name not in left_out):
        left_out = {name: reason for name, reason in no_test_reasons.items() if name in matched_names} | left_out

    selected_infos = {name: infos[name] for name in candidate_names if name not in left_out}
    if not selected_infos and left_out:
        first_reason = next(iter(left_out.values()))
        raise StoreError(f"Every member was left out. {first_reason} See `blendr audit`, or name them.")
    if not selected_infos and exclude:
        raise StoreError(f"exclude leaves no member to blend; got {format_truncated_list(exclude)}. Exclude fewer.")
    if not selected_infos:
        raise StoreError(
            f"There are no members to blend in {store.directory}. Use `blendr run` or `blendr import` first."
        )
    return Selection(selected_infos, left_out, filter_findings(findings, list(selected_infos)))


def _check_not_stale(competition: Competition, infos: dict[str, MemberMetadata], explicit_names: Sequence[str]) -> None:
    """Raise StoreError if a member in `explicit_names` is stale, or if all members are."""
    reasons = {name: find_train_conflict(competition.provenance, info) for name, info in infos.items()}
    are_all_stale = all(reasons.values())
    for name, reason in reasons.items():
        if reason and (are_all_stale or name in explicit_names):
            raise StoreError(f"{name!r} {reason}. Restore the data, or train the members again with `blendr run`.")


def load_pool_metadata(store: Store, info: MemberMetadata) -> dict[str, MemberMetadata]:
    """Return the metadata of the candidate members of the blend `info`, in the versions that it was fitted to."""
    infos = {}
    for member_name, content_hash in info["pool"].items():
        try:
            infos[member_name] = store.load(member_name, (), content_hash).info
        except StoreError:
            if member_name in info["pins"]:  # the store keeps old versions of the used members only
                raise
    return infos


def create_member_loader(store: Store, infos: dict[str, MemberMetadata], array_name: str) -> MemberLoader:
    """Return a loader that reads one array per member, from the version whose hash is in `infos`."""
    return MemberLoader(
        list(infos), lambda name: store.load(name, [array_name], infos[name]["hash"]).arrays[array_name]
    )


def get_diversity_sources(infos: dict[str, MemberMetadata]) -> dict[str, dict[str, str]]:
    """Return the `source` metadata of the trained members."""
    return {name: info["source"] for name, info in infos.items() if "source" in info}


def build_pool_from_store(
    competition: Competition, store: Store, infos: dict[str, MemberMetadata], with_features: bool = False
) -> tuple[InputSchema, Pool]:
    """Load the OOF predictions of the members in `infos`, and optionally the train features."""
    members = create_member_loader(store, infos, "oof")
    folds = competition.folds
    if with_features:  # a blender that reads the features can memorize duplicate rows
        training_folds = competition.training_folds
        folds = replace(training_folds, row_folds=np.where(folds.oof_mask, training_folds.row_folds, -1))
    for name, info in infos.items():
        if info["kind"] == "blend":  # it has no prediction for rows that it could not score
            missing_mask = np.isnan(members.load_member(name)[:, 0])
            folds = replace(folds, row_folds=np.where(missing_mask, -1, folds.row_folds))
    features = competition.features if with_features and competition.feature_names else None
    schema, pool = build_pool_from_target(members, competition.target, competition.metric, folds, features=features)
    return schema, replace(pool, levels={name: get_level(info) for name, info in infos.items()})
