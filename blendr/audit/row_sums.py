"""Class probabilities that do not sum to 1."""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding
from blendr.pool.inputs import MemberLoader
from blendr.typing import FloatArray

ROUNDING = 0.01


def find_unnormalized_rows(context: AuditContext) -> Iterator[Finding]:
    """Yield a note for each multiclass member with rows that do not sum to 1."""
    if context.task.kind != "multiclass":
        return
    for member in context.members:
        arrays = (member.predictions.oof, member.predictions.test)
        yield from _check_sums(member.name, [values for values in arrays if values is not None])


def find_unnormalized_input(members: MemberLoader) -> Iterator[Finding]:
    """Check class probabilities as the user passed them."""
    for name in members.names:
        values = np.asarray(members.load_member(name), dtype=np.float32)
        if values.ndim == 2 and values.shape[1] > 1:
            yield from _check_sums(name, [values])


def _check_sums(name: str, arrays: list[FloatArray]) -> Iterator[Finding]:
    sums = np.concatenate([np.einsum("ij->i", values) for values in arrays])
    if invalid_count := np.count_nonzero(np.abs(sums - 1) > ROUNDING):
        message = (
            f"{name!r} has {invalid_count:,} rows whose classes do not sum to 1 (sums from {np.nanmin(sums):.3g} to "
            f"{np.nanmax(sums):.3g}). A blend divides each row by its sum. Check that every class has its column."
        )
        yield Finding("row_sums", "note", [name], message)
