"""Test predictions that do not match the OOF, beyond how the test rows differ for every member."""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding
from blendr.audit.mismatch import find_mismatched_members
from blendr.audit.samples import MIN_ROW_COUNT, MemberSample
from blendr.typing import FloatArray

ADVICE = "Check that both have the same transform and row order, and that every test row averages all folds."
MAX_LONE_MEMBER_RATIO = 4.0


def find_mismatches(context: AuditContext) -> Iterator[Finding]:
    """Yield a finding for each member whose test predictions contradict its OOF."""
    has_test = np.array([member.test is not None for member in context.moment_members], dtype=bool)
    indices = np.flatnonzero(context.remaining_mask & has_test)
    if len(indices) == 1:
        yield from _check_lone_member(context, int(indices[0]))
    elif len(indices) > 1:
        ratios = find_mismatched_members(context.moments, indices, context.verified_mask, context.folds.is_time_ordered)
        for index, ratio in ratios.items():
            member = context.moment_members[index]
            message = (
                f"{member.name!r} has test predictions that do not match its OOF: they are {ratio**0.5:.3g} times "
                f"as far from the other members' ({_describe_ranges(member)}). {ADVICE}"
            )
            yield Finding("scale", "error", [member.name], message)


def _check_lone_member(context: AuditContext, index: int) -> Iterator[Finding]:
    """With no peer, the test rows themselves may be what differs, so this is only a note."""
    moments, member = context.moments, context.moment_members[index]
    ratio = moments.test_covariance[index, index] + np.sum(moments.mean_shifts[index] ** 2)
    is_informative = member.target_correlation > 0.5  # averaging folds can shrink a noisy member
    is_different = ratio > MAX_LONE_MEMBER_RATIO or (is_informative and ratio < 1 / MAX_LONE_MEMBER_RATIO)
    if is_different and moments.test_row_count >= MIN_ROW_COUNT:
        message = f"{member.name!r} has test predictions on another scale than its OOF ({_describe_ranges(member)})."
        yield Finding("scale", "note", [member.name], f"{message} {ADVICE}")


def _describe_ranges(member: MemberSample) -> str:
    assert member.predictions.test is not None
    return f"test {_describe_range(member.predictions.test)}; OOF {_describe_range(member.predictions.oof)}"


def _describe_range(values: FloatArray) -> str:
    return f"{values.min():.3g} to {values.max():.3g}, mean {values.mean():.3g}"
