"""Members that predict one value."""

from collections.abc import Iterator

from blendr.audit.context import AuditContext
from blendr.audit.finding import Finding


def find_constants(context: AuditContext) -> Iterator[Finding]:
    """Yield a finding for each member with constant predictions."""
    for member in context.members:
        if member.oof.is_constant and (member.predictions.oof == member.predictions.oof[0]).all():
            message = f"{member.name!r} predicts the same for every row. Check that its model was fitted."
            yield Finding("constant", "note", [member.name], message)
