"""Running every check on predictions held in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from blendr.arrays.threads import limit_blas_threads
from blendr.audit import (
    constant,
    duplicate,
    duplicate_rows,
    flipped,
    gaps,
    gross_leak,
    hard_labels,
    leak,
    row_sums,
    scale,
    shuffled,
    ties,
)
from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding, get_error_messages
from blendr.audit.samples import MemberPredictions
from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.metrics.base import Metric
from blendr.typing import IntArray

# A member with an error is dropped from the later checks, where it would distort its peers.
CHECKS = (
    gaps.find_gaps,
    flipped.find_flipped_members,
    shuffled.find_shuffled_members,
    gross_leak.find_gross_leaks,
    ties.find_in_sample_ties,
    scale.find_mismatches,
    duplicate_rows.find_duplicate_row_leaks,
    leak.find_leaks,
    constant.find_constants,
    hard_labels.find_hard_labels,
    row_sums.find_unnormalized_rows,
    duplicate.find_duplicates,
)
# These compare residuals with the labels, so the placeholders of missing labels would hide a leak from them.
LEAK_CHECKS = (
    gross_leak.find_gross_leaks,
    ties.find_in_sample_ties,
    duplicate_rows.find_duplicate_row_leaks,
    leak.find_leaks,
)
MIN_LABEL_COUNT = 10


def screen_members(
    members: Sequence[MemberPredictions],
    target: Target,
    metric: Metric,
    folds: Folds,
    duplicate_ids: IntArray | None = None,
) -> list[Finding]:
    """Find what is wrong with the members.

    Parameters
    ----------
    members : sequence of MemberPredictions
    target, folds
        Those of the scored rows, in the order of each member's `oof`.
    metric : Metric
    duplicate_ids : ndarray of shape (row_count,), optional
        Non-negative ids, equal for duplicate rows that must share a fold.

    Returns
    -------
    list of Finding
        Errors first.
    """
    findings: list[Finding] = []
    with limit_blas_threads():
        context = AuditContext(members, target, metric, folds, duplicate_ids)
        leak_contexts = [context] if target.label_mask is None else _split_by_target(members, context)
        for check in CHECKS:
            for check_context in leak_contexts if check in LEAK_CHECKS else [context]:
                check_context.exclude_members(get_error_messages(findings))
                findings += check(check_context)
    return sort_findings(findings)


def _split_by_target(members: Sequence[MemberPredictions], context: AuditContext) -> list[AuditContext]:
    """Return a context for the labelled rows of each target."""
    contexts = []
    for index, (row_indices, target) in enumerate(context.target.labelled_outputs):
        if len(target) < MIN_LABEL_COUNT:
            continue
        output_members = [
            replace(
                member,
                oof=member.oof[row_indices, index, None],
                test=None if member.test is None else member.test[:, [index]],
                row_folds=None if member.row_folds is None else member.row_folds[row_indices],
            )
            for member in members
        ]
        folds = context.folds.select_rows(row_indices)
        duplicate_ids = None if context.duplicate_ids is None else context.duplicate_ids[row_indices]
        contexts.append(AuditContext(output_members, target, context.metric, folds, duplicate_ids))
    return contexts


def sort_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return the errors, then the notes that concern a member without an error."""
    findings = list(findings)
    rejected_names = get_error_messages(findings).keys()
    errors = [finding for finding in findings if finding.severity == "error"]
    return errors + [finding for finding in findings if not rejected_names >= set(finding.members)]
