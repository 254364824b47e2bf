"""Rows in the wrong order. A weak member differs from its peers on OOF and test rows; a shuffled one, on only one."""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding
from blendr.audit.samples import (
    MIN_ROW_COUNT,
    STRONG_CORRELATION,
    MemberSample,
    Peers,
    compute_correlation,
    get_correlation_threshold,
)

ADVICE = "Save it with ids, and import it again."
MAX_QUANTILE_DISTANCE = 0.1  # in standard deviations


def find_shuffled_members(context: AuditContext) -> Iterator[Finding]:
    """Yield a finding for each member whose OOF or test rows are in the wrong order."""
    if len(context.target) < MIN_ROW_COUNT:
        return
    for member in context.members:
        peers = context.get_peers(member)
        if peers is not None and not member.oof.is_constant and (finding := _check_order(context, member, peers)):
            yield finding


def _check_order(context: AuditContext, member: MemberSample, peers: Peers) -> Finding | None:
    name, test, threshold = member.name, member.test, get_correlation_threshold(len(member.oof))
    oof_correlation, test_correlation = compute_correlation(member.oof.z_scores, peers.oof), np.nan
    if test is not None and len(test) >= MIN_ROW_COUNT and not test.is_constant and peers.test is not None:
        test_correlation = compute_correlation(test.z_scores, peers.test)

    is_uninformative = abs(member.target_correlation) < threshold
    if is_uninformative and compute_correlation(peers.oof, context.target_sample.z_scores) > 2 * threshold:
        if test_correlation > max(STRONG_CORRELATION, 5 * oof_correlation):
            message = f"{name!r} has OOF rows out of order: only its test rows agree with the other members."
        elif abs(oof_correlation) < threshold and _has_distribution_of_peer(member, peers):
            message = f"{name!r} has the values of a good member, but in rows that are out of order."
        else:
            return Finding("shuffled", "note", [name], f"{name!r} is no better than chance. Check its rows' order.")
        return Finding("shuffled", "error", [name], f"{message} {ADVICE}")

    if test is None or not (oof_correlation > STRONG_CORRELATION and test_correlation < oof_correlation / 2):
        return None
    # Under drift, sound members can disagree on test rows, but seldom to the level of chance.
    is_uncorrelated = abs(test_correlation) < min(get_correlation_threshold(len(test)), oof_correlation / 3)
    message = (
        f"{name!r} seems to have test rows out of order: it agrees with the other members "
        f"on OOF rows (correlation {oof_correlation:.2f}) but not on test rows ({test_correlation:.2f}). {ADVICE}"
    )
    return Finding("shuffled", "error" if is_uncorrelated and peers.test_predictions_agree else "note", [name], message)


def _has_distribution_of_peer(member: MemberSample, peers: Peers) -> bool:
    """Whether its sorted values are nearly those of a peer. Noise and weak models have other distributions."""
    quantiles = np.sort(member.oof.values, axis=0)
    max_distance = MAX_QUANTILE_DISTANCE * member.oof.standard_deviations.mean()
    return any(
        np.abs(quantiles - np.sort(peer.oof.values, axis=0)).mean() < max_distance
        for peer in peers.members
        if peer.target_correlation > 0
    )
