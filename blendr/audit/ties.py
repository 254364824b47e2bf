"""Step functions fitted in-sample, such as isotonic calibration, a single tree or target means.

Within each set of tied predictions, a held-out fit differs from the mean label by chance: the squared standardized
residuals are chi-squared, with a dispersion of at least 1. An in-sample fit matches that mean, with a dispersion
near 0.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding
from blendr.audit.moments import compute_gains
from blendr.audit.samples import MemberSample
from blendr.typing import FloatArray

MIN_TIED_FRACTION = 0.2
MIN_TIE_COUNT = 12  # a constant per fold matches the mean label of stratified folds
MAX_DISPERSION = 0.2
MAX_P_VALUE = 1e-6
MAX_HARMLESS_OPTIMISM = 0.01


def find_in_sample_ties(context: AuditContext) -> Iterator[Finding]:
    """Yield a finding for each unverified member whose tied predictions match their rows' mean label too well."""
    for member in context.members:
        if member.predictions.is_verified or not _has_ties(member):
            continue
        oof, y, transform = member.predictions.oof, context.target.y, context.metric.transform_values
        tie_count, dispersion, optimism = _compute_dispersion(oof, y)
        if context.metric.space != "raw":  # the step may have been fitted in either space
            dispersion = min(dispersion, _compute_dispersion(transform(oof), transform(y))[1])
        p_value = scipy.special.chdtr(tie_count, tie_count * dispersion)
        if tie_count < MIN_TIE_COUNT or dispersion > MAX_DISPERSION or p_value > MAX_P_VALUE:
            continue
        is_worth_keeping = optimism < MAX_HARMLESS_OPTIMISM and _compute_gain(context, member) > 10 * optimism
        message = (
            f"{member.name!r} was fitted or recalibrated in-sample: {tie_count:,} tied values match their rows' mean "
            f"label (dispersion {dispersion:.2g}, where 1 is expected). Fit that step inside the folds, or omit it."
        )
        yield Finding("leak", "note" if is_worth_keeping else "error", [member.name], message)


def _has_ties(member: MemberSample) -> bool:
    sampled_values = np.sort(member.oof.values[:, 0])
    tied_fraction = np.mean(sampled_values[1:] == sampled_values[:-1])
    # A tie in all rows needs both of its rows in the sample.
    return bool(tied_fraction > MIN_TIED_FRACTION * len(sampled_values) / len(member.predictions.oof))


def _compute_dispersion(oof: FloatArray, y: FloatArray) -> tuple[int, float, float]:
    """Return the number of tied values whose labels vary, their dispersion, and the optimism of fitting them.

    The dispersion is the mean squared standardized residual. The optimism is a fraction of the squared error: each
    fitted value takes the variance of one of its labels off that error, and adds it on test rows.
    """
    tie_count, chi_squared, optimism = 0, 0.0, 0.0
    for predictions, labels in zip(oof.T, y.T, strict=True):
        codes = pd.factorize(predictions)[0]
        sizes = np.bincount(codes)
        residuals = labels - predictions.astype(np.float64)
        sums, squares = np.bincount(codes, residuals), np.bincount(codes, residuals**2)
        varying_mask = squares - sums**2 / sizes > 1e-9 * squares
        varying_mask &= sizes > 2  # two different labels on either side of a prediction cancel too easily
        # Self-normalized sums have an expectation of 1 whatever the labels' distribution.
        tie_count += int(varying_mask.sum())
        chi_squared += float(np.sum(sums[varying_mask] ** 2 / squares[varying_mask]))
        optimism += 2 * float(np.sum(squares[varying_mask] / sizes[varying_mask]) / (squares.sum() + 1e-300))
    return tie_count, chi_squared / max(tie_count, 1), optimism / y.shape[1]


def _compute_gain(context: AuditContext, member: MemberSample) -> float:
    """Return the fraction of its peers' squared OOF error that the member removes."""
    if member not in context.moment_members:
        return 0
    indices = np.array([context.moment_members.index(member)])
    return float(compute_gains(context.moments, indices, np.flatnonzero(context.remaining_mask))[0])
