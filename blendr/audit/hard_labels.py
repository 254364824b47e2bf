"""Labels where probabilities or unrounded values would blend better."""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding


def find_hard_labels(context: AuditContext) -> Iterator[Finding]:
    """Yield a note about members that predict labels or rounded values."""
    task = context.task
    if task.kind == "regression":
        return
    labels = np.array([0, 1]) if task.is_classification else np.concatenate(task.levels)
    expected = "probabilities (predict_proba)" if task.is_classification else "values before rounding"
    for member in context.members:
        samples = {"OOF": member.oof, "test": member.test}
        splits = [name for name, sample in samples.items() if sample and np.isin(sample.values, labels).all()]
        if splits and not member.oof.is_constant:
            message = f"{member.name!r} has hard labels as {' and '.join(splits)} predictions. Save {expected} instead."
            yield Finding("hard_labels", "note", [member.name], message)
