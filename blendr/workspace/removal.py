"""`Workspace.remove` and `Workspace.prune`. Neither imports numpy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from blendr.errors import StoreError, format_truncated_list
from blendr.store import MemberMetadata, Store
from blendr.store.tags import TAG_PREFIX

REPRODUCIBLE_KINDS = ("trained", "blend")


@dataclass
class PruneResult:
    """The members that no blend needs.

    Attributes
    ----------
    names : list of str
        The members that were removed, or that would be.
    protected : list of str
        The added and imported members, which are kept unless `force` is set.
    byte_count : int
        The total size of the files of `names`.
    is_removed : bool
        False for a preview.
    """

    names: list[str]
    protected: list[str]
    byte_count: int
    is_removed: bool


def remove_members(store: Store, patterns: Iterable[str], force: bool) -> list[str]:
    """Remove all members that match `patterns`, or none of them, and return their names."""
    patterns = list(patterns)
    for pattern in patterns:
        is_glob = any(character in pattern for character in "*?[")
        if not is_glob and not pattern.startswith(TAG_PREFIX):
            store.get_path(pattern)  # raises for an unknown name
    names = store.select_names(patterns)
    infos, _ = store.read_all_metadata()
    protected_names = [name for name in names if name not in patterns and not _is_reproducible(infos.get(name))]
    if protected_names and not force:
        raise StoreError(
            f"blendr cannot create {format_truncated_list(protected_names)} again, so a glob or tag does not remove "
            "them. Nothing was removed. Give their exact names, or use --force."
        )
    store.remove(names, force)
    return names


def prune_members(store: Store, yes: bool, force: bool) -> PruneResult:
    """Find the members that no blend needs, and remove them if `yes` is set; see `Workspace.prune`."""
    infos, errors = store.read_all_metadata()
    if errors:  # an unreadable file may be a blend
        raise StoreError(f"Cannot tell which members the blends need. {next(iter(errors.values()))}")
    if not any(info["kind"] == "blend" for info in infos.values()):
        raise StoreError(f"There is no blend in {store.directory}, so every member would go. Run `blendr blend` first.")
    needed_names = _find_needed_names(store, infos)
    unneeded_names = [name for name in infos if name not in needed_names]
    names = [name for name in unneeded_names if force or _is_reproducible(infos[name])]
    protected_names = [name for name in unneeded_names if name not in names]
    byte_count = sum(store.get_path(name).stat().st_size for name in names)
    if yes:
        store.remove(names)
    return PruneResult(names, protected_names, byte_count, is_removed=yes)


def _is_reproducible(info: MemberMetadata | None) -> bool:
    return info is not None and info["kind"] in REPRODUCIBLE_KINDS


def _find_needed_names(store: Store, infos: Mapping[str, MemberMetadata]) -> set[str]:
    """Return the blends, and the members that they pin through any number of levels, in any version."""
    needed_names = {name for name, info in infos.items() if info["kind"] == "blend"}
    pending_infos = [infos[name] for name in needed_names]
    visited_pins = set()
    while pending_infos:
        for name, content_hash in pending_infos.pop().get("pins", {}).items():
            if (name, content_hash) in visited_pins:
                continue
            visited_pins.add((name, content_hash))
            needed_names.add(name)
            if name in infos:
                pending_infos.append(infos[name])
            if pinned_info := store.read_pinned_metadata(content_hash):
                pending_infos.append(pinned_info)
    return needed_names
