"""Members made on other folds than the workspace's."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from blendr.audit.finding import Finding
from blendr.audit.samples import MemberPredictions
from blendr.competition.competition import Competition
from blendr.competition.settings import Settings
from blendr.data.folds import Folds
from blendr.errors import format_truncated_list
from blendr.store import MemberMetadata
from blendr.typing import IntArray

ADVICE = "Make it again on the folds in folds.csv."


def find_other_folds(
    competition: Competition, folds: Folds, members: Sequence[MemberPredictions], infos: Mapping[str, MemberMetadata]
) -> Iterator[Finding]:
    """Compare each member's recorded folds with `folds`, those of the scored rows."""
    settings, noted_names = competition.settings, []
    for member in members:
        if member.row_folds is None:
            info = infos[member.name]
            has_other_folds = info["fingerprint"].get("folds") not in (None, competition.fingerprint["folds"])
            constraint = _find_missing_constraint(settings, folds.gap, info, has_other_folds)
        else:
            is_nested = _is_nested(member.row_folds, folds.row_folds)
            has_other_folds = not (is_nested and _is_nested(folds.row_folds, member.row_folds))
            constraint = _find_violated_constraint(settings, folds, member.row_folds) if has_other_folds else None
        if constraint:
            message = f"{member.name!r} was made on folds that ignore {constraint}, so its OOF is too good. {ADVICE}"
            yield Finding("other_folds", "error", [member.name], message)
        elif has_other_folds:
            noted_names.append(member.name)
    if noted_names:
        message = (
            f"Other folds than this workspace's were used for {format_truncated_list(noted_names)}, which can bias "
            "a blend's score a little. Share folds.csv, or adopt those folds with `blendr init --force --folds FILE`."
        )
        yield Finding("other_folds", "note", noted_names, message)


def _find_violated_constraint(settings: Settings, folds: Folds, member_fold: IntArray) -> str | None:
    """Return the groups or time order that a member's fold column breaks, if any."""
    if folds.unit_ids is None:
        return None
    if folds.is_time_ordered:
        # Folds that follow time are contiguous, so the fold changes once between each two of them.
        fold_in_time_order = member_fold[np.lexsort((member_fold, folds.unit_ids))]
        change_count = np.count_nonzero(np.diff(fold_in_time_order))
        is_interleaved = change_count > 3 * len(np.unique(member_fold))
        return f"the order of {settings.time!r}" if is_interleaved else None
    splits_groups = settings.group and not _is_nested(folds.unit_ids, member_fold)
    return f"the groups of {settings.group!r}" if splits_groups else None


def _find_missing_constraint(settings: Settings, gap: int, info: MemberMetadata, has_other_folds: bool) -> str | None:
    """Return the groups, time order or gap that the member's workspace was not configured with, if any."""
    if "split" not in info:
        return None
    if settings.time and not info["split"]["time"]:
        return f"the order of {settings.time!r}"
    if int(info["split"].get("gap") or 0) < gap:
        return f"the gap of {gap}"
    if settings.group and has_other_folds and not info["split"]["group"]:
        return f"the groups of {settings.group!r}"
    return None


def _is_nested(inner_ids: IntArray, outer_ids: IntArray) -> bool:
    """Whether all rows with the same inner id have the same outer id. Ids may be -1."""
    outer_id_lookup = np.empty(inner_ids.max() + 2, dtype=outer_ids.dtype)
    outer_id_lookup[inner_ids] = outer_ids
    return bool((outer_id_lookup[inner_ids] == outer_ids).all())
