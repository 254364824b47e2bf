"""The dependency graph of members. A member pins its inputs: it records their content hashes in `pins`."""

from collections.abc import Collection, Mapping

from blendr.store.metadata import MemberMetadata


def get_level(info: MemberMetadata) -> int:
    """Return 1 for a member that has no inputs, and otherwise 1 more than the highest level of its inputs."""
    return info.get("level", 2 if info["kind"] == "blend" else 1)


def find_descendants(infos: Mapping[str, MemberMetadata], names: Collection[str]) -> set[str]:
    """Return the members and blends in `infos` that pin any of `names`, directly or through others."""
    descendants: set[str] = set()
    parents = set(names)
    while parents:
        parents = {name for name, info in infos.items() if parents & info.get("pins", {}).keys()} - descendants
        descendants |= parents
    return descendants


def find_ancestors(infos: Mapping[str, MemberMetadata], names: Collection[str]) -> set[str]:
    """Return the members and blends that any of `names` pins, directly or through others in `infos`."""
    ancestors: set[str] = set()
    children = set(names)
    while children:
        children = {parent for name in children & infos.keys() for parent in infos[name].get("pins", {})} - ancestors
        ancestors |= children
    return ancestors


def select_lowest_level(infos: Mapping[str, MemberMetadata]) -> dict[str, MemberMetadata]:
    """Return the entries of `infos` that have the lowest level among them."""
    lowest_level = min(map(get_level, infos.values()), default=1)
    return {name: info for name, info in infos.items() if get_level(info) == lowest_level}
