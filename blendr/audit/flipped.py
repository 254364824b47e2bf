"""The other class's probability, a changed sign, or class columns in the wrong order."""

from collections.abc import Iterator

import numpy as np
import scipy

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding
from blendr.audit.samples import (
    MIN_ROW_COUNT,
    STRONG_CORRELATION,
    MemberSample,
    compute_correlation,
    get_correlation_threshold,
)
from blendr.typing import FloatArray

MIN_CORRELATION_INCREASE = 0.25


def find_flipped_members(context: AuditContext) -> Iterator[Finding]:
    """Yield a finding for each member whose OOF or test predictions have the wrong sign or column order."""
    if len(context.target) < MIN_ROW_COUNT:
        return
    for member in context.members:
        if fault := _describe_oof_fault(context, member) or _describe_test_fault(context, member):
            message = f"{member.name!r} {fault}. Check which class or target each column stands for."
            yield Finding("flipped", "error", [member.name], message)


def _describe_oof_fault(context: AuditContext, member: MemberSample) -> str | None:
    oof, target = member.oof.z_scores, context.target_sample.z_scores
    if member.target_correlation < -get_correlation_threshold(len(member.oof)):
        # With few groups, a member that predicts the other folds' mean is also anticorrelated with the target.
        peers = context.get_peers(member)
        if compute_correlation(oof, target if peers is None else peers.oof) < -STRONG_CORRELATION:
            return f"has OOF predictions that are anticorrelated with the target ({member.target_correlation:.2f})"
    return "has OOF columns that each predict another column's target" if _has_permuted_outputs(oof, target) else None


def _describe_test_fault(context: AuditContext, member: MemberSample) -> str | None:
    peers = context.get_peers(member)
    if member.test is None or len(member.test) < MIN_ROW_COUNT:
        return None
    if peers is None or peers.test is None or not peers.test_predictions_agree:
        return None
    oof, test = member.oof.z_scores, member.test.z_scores
    if compute_correlation(oof, peers.oof) <= STRONG_CORRELATION:
        return None
    if compute_correlation(test, peers.test) < -STRONG_CORRELATION:
        return "has test predictions that are anticorrelated with the other members', while its OOF agrees with theirs"
    if _has_permuted_outputs(test, peers.test) and not _has_permuted_outputs(oof, peers.oof):
        return "has test columns in another order than its OOF"
    return None


def _has_permuted_outputs(z_scores: FloatArray, reference: FloatArray) -> bool:
    """Whether some outputs correlate far better with other outputs of `reference` than with their own."""
    output_count, row_count = z_scores.shape
    if output_count == 1:
        return False
    correlations = z_scores @ reference.T / row_count
    if (correlations.argmax(axis=1) == np.arange(output_count)).all():
        return False
    outputs, matches = scipy.optimize.linear_sum_assignment(correlations, maximize=True)
    is_moved = outputs != matches
    if not is_moved.any():
        return False
    permuted_correlation = correlations[outputs, matches][is_moved].mean()
    current_correlation = correlations.diagonal()[is_moved].mean()
    min_increase = max(MIN_CORRELATION_INCREASE, 2 * get_correlation_threshold(row_count), permuted_correlation / 2)
    return bool(permuted_correlation - current_correlation > min_increase)
