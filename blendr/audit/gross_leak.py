"""Leaks that a sample of rows shows: the target itself, or the labels of one fold."""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext
from blendr.audit.finding import LEAK_ADVICE, Finding
from blendr.audit.samples import (
    MIN_ROW_COUNT,
    STRONG_CORRELATION,
    MemberSample,
    Peers,
    compute_correlation,
    get_correlation_threshold,
)
from blendr.typing import FloatArray

# On the correlation, within a fold, of a member's residual with its peers' error.
MIN_CORRELATION_GAP = 0.35
ERROR_CORRELATION = 0.7
GROUPED_ERROR_CORRELATION = 0.95  # folds of groups or times differ by nature, and a model can suit one of them
NOTE_EFFECTIVE_ROW_COUNT, ERROR_EFFECTIVE_ROW_COUNT = 10, 15


def find_gross_leaks(context: AuditContext) -> Iterator[Finding]:
    """Yield a finding for each unverified member that equals the target or leaks it in one fold."""
    threshold = get_correlation_threshold(len(context.sample_indices))
    for member in context.members:
        peers = context.get_peers(member)
        if member.predictions.is_verified or peers is None:
            continue
        if _equals_target(context, member, peers):
            message = f"{member.name!r} has the target itself as its OOF predictions. {LEAK_ADVICE}"
            yield Finding("leak", "error", [member.name], message)
        elif len(member.oof) >= MIN_ROW_COUNT and member.target_correlation > threshold:
            yield from _find_leaked_fold(context, member, peers)


def _equals_target(context: AuditContext, member: MemberSample, peers: Peers) -> bool:
    """On an easy target a sound model can be exact, so this needs peers that are not."""
    target = context.target_sample
    if member.target_correlation < 0.9999 or compute_correlation(peers.oof, target.z_scores) >= 0.98:
        return False
    return np.allclose(member.oof.values, target.values, rtol=1e-6)


def _remove_projection(values: FloatArray, direction: FloatArray) -> FloatArray:
    return values - direction * float(np.vdot(values, direction) / (np.vdot(direction, direction) + 1e-12))


def _find_leaked_fold(context: AuditContext, member: MemberSample, peers: Peers) -> Iterator[Finding]:
    folds, imported_folds = context.folds, member.predictions.row_folds
    row_folds = (folds.row_folds if imported_folds is None else imported_folds)[context.sample_indices].clip(0)
    residuals = _remove_projection(member.oof.z_scores, peers.oof)
    errors = _remove_projection(context.target_sample.z_scores, peers.oof)
    row_products = (residuals * errors).sum(axis=0, dtype=np.float64)
    residual_squares = np.bincount(row_folds, (residuals**2).sum(axis=0))
    norms = np.sqrt(residual_squares * np.bincount(row_folds, (errors**2).sum(axis=0)))
    fold_ids = np.flatnonzero(norms)
    if len(fold_ids) < 2:
        return
    correlations = np.bincount(row_folds, row_products)[fold_ids] / norms[fold_ids]
    top_index = int(correlations.argmax())
    correlation, typical_correlation = correlations[top_index], np.median(np.delete(correlations, top_index))
    if correlation < max(STRONG_CORRELATION, typical_correlation + MIN_CORRELATION_GAP):
        return

    # With a rare class, a handful of rows carry the correlation, which proves little.
    fold_products = row_products[row_folds == fold_ids[top_index]]
    effective_row_count = fold_products.sum() ** 2 / (fold_products @ fold_products)
    if effective_row_count < NOTE_EFFECTIVE_ROW_COUNT:
        return
    is_grouped = folds.unit_ids is not None or folds.is_time_ordered
    error_correlation = GROUPED_ERROR_CORRELATION if is_grouped else ERROR_CORRELATION
    is_error = effective_row_count > ERROR_EFFECTIVE_ROW_COUNT and correlation > error_correlation
    message = (
        f"{member.name!r} seems to leak the target in fold {fold_ids[top_index]}: there it explains "
        f"{correlation**2:.0%} of the other members' squared error, and elsewhere {typical_correlation**2:.0%}."
    )
    yield Finding("leak", "error" if is_error else "note", [member.name], f"{message} {LEAK_ADVICE}")
