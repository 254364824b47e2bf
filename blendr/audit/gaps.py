"""Scored rows without a prediction: NaN, or still at the 0 that the array was created with."""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding
from blendr.audit.samples import MemberSample
from blendr.errors import format_truncated_list

MIN_ZERO_ROW_COUNT = 10
MIN_DISTINCT_FRACTION = 0.9


def find_gaps(context: AuditContext) -> Iterator[Finding]:
    """Yield an error for each member that lacks a prediction for a scored row."""
    for member in context.members:
        predictions = member.predictions
        if not all(np.isfinite(values).all() for values in (predictions.oof, predictions.test) if values is not None):
            message = f"{member.name!r} has no prediction for some rows that are scored. Make it with these folds."
            yield Finding("gaps", "error", [member.name], message)
        elif not predictions.is_verified and (description := _describe_unfilled_rows(context, member)):
            message = f"{member.name!r} has missing OOF predictions: exactly 0 in {description}. Predict every fold."
            yield Finding("gaps", "error", [member.name], message)


def _describe_unfilled_rows(context: AuditContext, member: MemberSample) -> str | None:
    is_zero = np.count_nonzero(member.oof.values, axis=1) == 0
    if is_zero.sum() < MIN_ZERO_ROW_COUNT or is_zero.all():
        return None
    row_folds = context.folds.row_folds[context.sample_indices]
    empty_folds = np.setdiff1d(row_folds, row_folds[~is_zero])
    is_in_empty_fold = np.isin(row_folds, empty_folds)
    if is_in_empty_fold.sum() >= MIN_ZERO_ROW_COUNT and is_zero[~is_in_empty_fold].mean() < 0.1:
        return f"{'folds' if len(empty_folds) > 1 else 'fold'} {format_truncated_list(empty_folds.tolist())}"

    # On other folds, a predicted 0 differs from an unfilled one: it is a vote count, or its targets are near 0.
    filled_values = member.oof.values[~is_zero, 0]
    is_continuous = len(np.unique(filled_values)) > MIN_DISTINCT_FRACTION * len(filled_values)
    magnitudes = np.abs(context.target_sample.values).sum(axis=1)
    has_ordinary_targets = magnitudes[is_zero].mean() > 0.7 * magnitudes.mean()
    has_enough_targets = np.count_nonzero(magnitudes[is_zero]) >= MIN_ZERO_ROW_COUNT
    if is_continuous and has_ordinary_targets and has_enough_targets:
        return f"{is_zero.mean():.1%} of the rows"
    return None
