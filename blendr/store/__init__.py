"""Storage of members and blends."""

from blendr.store.member import Member
from blendr.store.metadata import MemberMetadata
from blendr.store.store import Store

__all__ = ["Member", "MemberMetadata", "Store"]
