"""Unverified members made on folds that split duplicate train rows, so that a row is predicted from its own copy.

One model gives equal rows equal predictions, so copies with different OOF predictions were in different folds. The
other rows are the control: they are as new to the member as test rows are, and show how much of its gain is real.
"""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext
from blendr.audit.contributions import MIN_GAIN
from blendr.audit.finding import Finding
from blendr.audit.samples import MIN_ROW_COUNT
from blendr.typing import BoolArray, FloatArray, IntArray

RELATIVE_TOLERANCE = 1e-4  # of a member's standard deviation; covers rounding
MIN_CONTROL_ROW_COUNT = MIN_ROW_COUNT // 2
MIN_Z_SCORE = 2.0  # low, because the member is known to split duplicates
MIN_REAL_FRACTION = 0.5  # of the OOF gain; with less, the score shown loses more than the test error gains


def find_duplicate_row_leaks(context: AuditContext) -> Iterator[Finding]:
    """Yield an error for each unverified member whose gain comes mostly from rows that it predicts from their copies.

    Members are admitted as peers from the least to the most favored by those rows, so that no leak masks another.
    """
    if context.duplicate_ids is None:
        return
    members, y, transform = context.moment_members, context.target.y, context.metric.transform_values
    peer_indices, split_masks, error_ratios = [], {}, {}
    for index in np.flatnonzero(context.remaining_mask).tolist():
        oof = members[index].predictions.oof
        split_mask = _find_split_rows(oof, y, context.duplicate_ids)
        if members[index].predictions.is_verified or not split_mask.any():
            peer_indices.append(index)
        elif np.count_nonzero(~split_mask) >= MIN_CONTROL_ROW_COUNT:
            squared_errors = (transform(oof) - transform(y)) ** 2
            split_masks[index] = split_mask
            error_ratios[index] = squared_errors[split_mask].mean() / (squared_errors[~split_mask].mean() + 1e-300)

    # Shuffled folds keep a group of copies together with this probability.
    probabilities = float(len(context.folds.fold_ids)) ** (1 - np.bincount(context.duplicate_ids))
    expected_control_count = probabilities[context.duplicate_ids].sum()
    for index in sorted(error_ratios, key=lambda index: -error_ratios[index]):
        row_gains = _compute_row_gains(context, index, np.array(peer_indices, dtype=int))
        gain, real_gain = row_gains.mean(), _estimate_real_gain(row_gains, split_masks[index], expected_control_count)
        if not peer_indices or gain < MIN_GAIN or real_gain > MIN_REAL_FRACTION * gain:
            peer_indices.append(index)
            continue
        name = members[index].name
        message = (
            f"{name!r} was made on folds that split duplicate train rows. It claims {gain:.1%} of the "
            f"other members' OOF error, but {max(real_gain, 0):.1%} on rows without a copy in another fold. "
            "Make it again with equal rows in one fold."
        )
        yield Finding("leak", "error", [name], message)


def _find_split_rows(oof: FloatArray, y: FloatArray, duplicate_ids: IntArray) -> BoolArray:
    """Return the mask of the duplicate rows that were predicted in another fold than one of their copies."""
    tolerance = RELATIVE_TOLERANCE * oof.std(axis=0)
    duplicate_mask = np.bincount(duplicate_ids)[duplicate_ids] > 1
    equals_label = (np.abs(oof - y) <= tolerance).all(axis=1)
    # A model that memorizes labels predicts split copies alike. Selecting only the exact rows would bias the control.
    if 2 * np.count_nonzero(equals_label & duplicate_mask) > np.count_nonzero(duplicate_mask):
        return duplicate_mask
    representatives = np.empty(duplicate_ids.max() + 1, dtype=int)
    representatives[duplicate_ids] = np.arange(len(duplicate_ids))
    differs = (np.abs(oof - oof[representatives[duplicate_ids]]) > tolerance).any(axis=1)
    return np.bincount(duplicate_ids, differs)[duplicate_ids] > 0


def _compute_row_gains(context: AuditContext, index: int, peer_indices: IntArray) -> FloatArray:
    """Return the decrease in each row's squared error when the member joins its peers, relative to their mean error."""
    moments = context.moments
    coefficients = np.hstack(moments.compute_residuals(np.array([index]), peer_indices)) / moments.scales[:, None]
    variables = [*(member.predictions.oof for member in context.moment_members), context.target.y]
    residuals = np.zeros((2, *context.target.y.shape))
    for variable_index in [*peer_indices, index, -1]:
        values = context.metric.transform_values(variables[variable_index])
        residuals += coefficients[variable_index, :, None, None] * (values - values.mean(axis=0))
    member_residuals, errors = residuals / moments.output_scales
    weight = np.vdot(member_residuals, errors) / (np.vdot(member_residuals, member_residuals) + 1e-300)
    row_gains: FloatArray = (errors**2 - (errors - weight * member_residuals) ** 2).mean(axis=1)
    return np.asarray(row_gains / (np.mean(errors**2) + 1e-300))


def _estimate_real_gain(row_gains: FloatArray, split_mask: BoolArray, expected_control_count: float) -> float:
    """Return the mean gain on rows without a copy in another fold; on all rows, if chance explains the difference."""
    split_gains, control_gains = row_gains[split_mask], row_gains[~split_mask]
    difference = split_gains.mean() - control_gains.mean()
    # Copies are not independent, which doubles the variance of a mean.
    variance = 2 * (split_gains.var() / len(split_gains) + control_gains.var() / len(control_gains))
    if difference < MIN_Z_SCORE * np.sqrt(variance):
        return float(row_gains.mean())
    # Nearest neighbors can predict split copies alike. Those rows dilute the difference.
    return float(split_gains.mean() - difference * max(1, len(control_gains) / expected_control_count))
