"""Shell completion of arguments."""

from blendr import workspace
from blendr.errors import BlendrError


def complete_member_names(incomplete: str) -> list[str]:
    """Return the stored names that start with `incomplete`; none outside a workspace."""
    try:
        return [name for name in workspace.open().store.list_names() if name.startswith(incomplete)]
    except BlendrError:
        return []
