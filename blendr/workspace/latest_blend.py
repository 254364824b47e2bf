"""The latest blend, which commands use if no name is given."""

from blendr.audit import audit, get_error_messages
from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_blend_conflict
from blendr.competition.membership import get_stale_reason
from blendr.errors import StoreError
from blendr.store import MemberMetadata, Store


def find_latest_blend(store: Store) -> str:
    """Return the name of the most recently created blend."""
    blends = [info for info in store.read_all_metadata()[0].values() if info["kind"] == "blend"]
    if not blends:
        raise StoreError(f"There is no blend in {store.directory} yet. Run `blendr blend`, or name a member.")
    return max(blends, key=lambda info: info["created"])["name"]


def get_default_submission(competition: Competition, store: Store) -> str:
    """Return the name of the latest blend; raise StoreError if its members or settings have changed since."""
    name = find_latest_blend(store)
    infos = store.read_all_metadata()[0]
    info = infos[name]
    if get_stale_reason(competition, info):
        return name  # `submit` raises its own error for a stale blend
    reason = find_blend_conflict(competition.provenance, competition.settings.metric_label, info, infos)
    if reason := reason or _find_rejected_member(competition, store, info):
        raise StoreError(
            f"The latest blend, {name!r}, {reason}. "
            f"Run `blendr blend` again, or submit it as it is with `blendr submit {name}`."
        )
    return name


def _find_rejected_member(competition: Competition, store: Store, info: MemberMetadata) -> str | None:
    # A member that was requested by name is blended despite audit errors. Release 0.1.0 did not record which were.
    names = set(info["pins"]) - set(info["requested"]) if "requested" in info else set()
    members = {name: other for name, other in store.read_all_metadata()[0].items() if other["kind"] != "blend"}
    if not names or all(member["created"] <= info["created"] for member in members.values()):
        return None  # the audit has new evidence only if a member is newer than the blend
    messages = get_error_messages(audit(competition, store, members))
    rejected_names = sorted(names & messages.keys())
    return f"uses a member that the audit now rejects ({messages[rejected_names[0]]})" if rejected_names else None
