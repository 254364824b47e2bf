"""Members with the same OOF predictions."""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding
from blendr.errors import format_truncated_list

MIN_CORRELATION = 0.99999


def find_duplicates(context: AuditContext) -> Iterator[Finding]:
    """Yield a note for each set of members with the same OOF predictions."""
    indices = np.flatnonzero(context.remaining_mask)
    if len(indices) < 2:
        return
    correlations = context.moments.oof_covariance[np.ix_(indices, indices)]
    first_duplicates = (correlations > MIN_CORRELATION).argmax(axis=1)
    for first_duplicate in np.flatnonzero(np.bincount(first_duplicates) > 1):
        names = [context.moment_members[index].name for index in indices[first_duplicates == first_duplicate]]
        message = f"{format_truncated_list(names)} have the same OOF predictions, up to scale and rounding."
        yield Finding("duplicate", "note", names, f"{message} One of them is enough.")
