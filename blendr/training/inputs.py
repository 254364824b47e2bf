"""Resolving the `inputs` argument of `train` to stored members."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from blendr.audit import audit, get_error_messages
from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_input_conflict, get_refresh_advice
from blendr.competition.membership import get_stale_reason
from blendr.errors import InputError, StoreError
from blendr.store import MemberMetadata, Store
from blendr.store.lineage import find_descendants, select_lowest_level
from blendr.training.progress import print_status


@dataclass(frozen=True, repr=False)
class MemberInputs:
    """The inputs of a stacked member. `pins` maps each name to its content hash, in the order of their columns."""

    pins: dict[str, str]

    def __repr__(self) -> str:
        """Return the names as Python source."""
        return repr(list(self.pins))


def parse_input_patterns(inputs: object) -> list[str]:
    """Return the names and globs in `inputs`, which is a string, a member, a blend, or a list of these."""
    if isinstance(inputs, list | tuple) and inputs:
        return [pattern for item in inputs for pattern in parse_input_patterns(item)]
    pattern = getattr(inputs, "name", inputs)
    if not isinstance(pattern, str) or hasattr(inputs, "shape"):
        description = "an empty list" if isinstance(inputs, list | tuple) else f"a {type(inputs).__name__}"
        raise InputError(
            f"inputs must be a name, a glob, a member or a list of these; got {description}. "
            "Store other predictions with `ws.add` first."
        )
    return [pattern]


def select_inputs(
    competition: Competition, store: Store, patterns: list[str], output_names: Collection[str]
) -> MemberInputs:
    """Select the members that `patterns` names, and the usable ones of the lowest level that each glob matches.

    Parameters
    ----------
    competition : Competition
    store : Store
    patterns : list of str
        Names and globs.
    output_names : collection of str
        The members to be trained. Neither they nor their descendants can be inputs.

    Returns
    -------
    MemberInputs
    """
    infos, read_errors = store.read_all_metadata()
    cyclic_names = {*output_names, *find_descendants(infos, output_names)}
    selected_names: set[str] = set()
    for pattern in patterns:
        if pattern in cyclic_names:
            raise InputError(f"inputs cannot contain {pattern!r}, which is the member to train or is built on it.")
        if pattern in read_errors:
            raise read_errors[pattern]
        if pattern not in infos:
            candidates = {name: info for name, info in infos.items() if name not in cyclic_names}
            selected_names.update(_match_glob(competition, store, pattern, candidates))
        elif message := _find_unusable_reason(competition, infos[pattern], infos):
            raise StoreError(f"The input {message}")
        else:
            selected_names.add(pattern)
    return MemberInputs({name: infos[name]["hash"] for name in sorted(selected_names)})


def _match_glob(competition: Competition, store: Store, glob: str, infos: Mapping[str, MemberMetadata]) -> list[str]:
    names = [name for name in store.match_names(glob) if name in infos and infos[name]["kind"] != "blend"]
    if not names:
        raise StoreError(
            f"inputs={glob!r} matches only blends, damaged members, or the member to train and those built on it. "
            "Name other members."
        )
    # Members that share a glob would otherwise become each other's inputs, in an order that depends on earlier runs.
    names = list(select_lowest_level({name: infos[name] for name in names}))

    reasons = {name: reason for name in names if (reason := _find_unusable_reason(competition, infos[name], infos))}
    reasons = get_error_messages(audit(competition, store, [name for name in names if name not in reasons])) | reasons
    skip_reasons = [reasons[name] for name in names if name in reasons]
    if len(skip_reasons) == len(names):
        raise StoreError(f"inputs={glob!r} matches no usable member. {skip_reasons[0]} See `blendr audit`.")
    for reason in skip_reasons:
        print_status(f"Left out of inputs={glob!r}: {reason}", "yellow")
    return [name for name in names if name not in reasons]


def _find_unusable_reason(
    competition: Competition, info: MemberMetadata, infos: Mapping[str, MemberMetadata]
) -> str | None:
    name = info["name"]
    if reason := get_stale_reason(competition, info) or find_input_conflict(info, infos):
        return f"{name!r} {reason}. {get_refresh_advice(name, info)}"
    if competition.test_file is not None and not info["has_test"]:
        return f"{name!r} has no test predictions. Add them, or leave that member out."
    return None
