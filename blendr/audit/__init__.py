"""Finding what is wrong with members: `screen_members` for arrays, and `audit` for a store."""

from blendr.audit.finding import Finding, filter_findings, get_error_messages
from blendr.audit.samples import MemberPredictions
from blendr.audit.screening import screen_members
from blendr.audit.stored import audit, audit_store

__all__ = [
    "Finding",
    "MemberPredictions",
    "audit",
    "audit_store",
    "filter_findings",
    "get_error_messages",
    "screen_members",
]
