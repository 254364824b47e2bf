"""Grouping of files by model, and naming of the groups. Only paths are used; no file is opened."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from blendr.importing.name_parsing import normalize_name, remove_scores_and_timestamps
from blendr.importing.source_files import SourceFile
from blendr.store.names import sanitize_name

T = TypeVar("T")

_TRAILING_NUMBER_PATTERN = re.compile(r"(?:^|[_ -]|(?<=[a-z]))(?:f|cv)?(\d\d?)$", re.IGNORECASE)
_SIMILAR_PREFIX_LENGTH = 4


@dataclass
class FileGroup:
    """Files whose paths indicate the same model.

    Attributes
    ----------
    name_parts : tuple of str
        The non-empty model names in the path, from the root directory down to the file.
    sources : list of SourceFile
        The files, OOF files first.
    name : str
        The default member name.
    """

    name_parts: tuple[str, ...]
    sources: list[SourceFile]
    name: str = ""

    @property
    def has_oof(self) -> bool:
        """Whether any path indicates OOF predictions."""
        return any(source.split == "OOF" for source in self.sources)


def group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Partition `items` by `key`, in order of first occurrence."""
    items_by_key = defaultdict(list)
    for item in items:
        items_by_key[key(item)].append(item)
    return list(items_by_key.values())


def group_files(sources: Iterable[SourceFile]) -> list[FileGroup]:
    """Partition `sources` into named groups, one per model."""
    sorted_sources = sorted(sources, key=lambda source: (source.split != "OOF", source.path))
    partitions = group_by(sorted_sources, lambda source: tuple(map(normalize_name, _get_name_parts(source))))
    groups = [FileGroup(_get_name_parts(partition[0]), partition) for partition in partitions]

    # Pair the remaining files by increasingly loose keys.
    groups = _pair_groups(groups, lambda group: tuple(map(_get_loose_key, group.name_parts)))
    groups = _pair_groups(groups, lambda group: _get_loose_key(group.sources[0].parsed_path.model_name))
    # `oof_x.csv` and `submission.csv` in one directory.
    groups = _pair_groups(groups, lambda group: group.sources[0].path.parent, require_unnamed_test=True)

    groups.sort(key=lambda group: group.name_parts)
    _assign_names(groups)
    return groups


def merge_numbered_groups(groups: list[FileGroup]) -> list[FileGroup]:
    """Merge groups whose names differ only in a trailing number (`oof_x_0`, `oof_x_f1`), which becomes the fold.

    A group that has no such sibling is returned as the same object.
    """
    merged_groups = []
    for siblings in group_by(groups, _get_unnumbered_name_parts):
        if len(siblings) == 1:
            merged_groups.append(siblings[0])
        else:
            sources = [source for group in siblings for source in _get_sources_with_fold(group)]
            merged_groups.append(FileGroup(_get_unnumbered_name_parts(siblings[0]), sources))
    _assign_names(merged_groups)
    return merged_groups


def _get_name_parts(source: SourceFile) -> tuple[str, ...]:
    return tuple(part.model_name for part in source.parsed_parts if part.model_name)


def _get_loose_key(name: str) -> str:
    return normalize_name(remove_scores_and_timestamps(name))


def _pair_groups(
    groups: list[FileGroup], key: Callable[[FileGroup], Hashable], *, require_unnamed_test: bool = False
) -> list[FileGroup]:
    """Merge an OOF-only group with a test-only group where they are the only such pair with a non-empty `key`."""
    paired_groups = []
    for candidates in group_by(groups, key):
        oof_groups = [group for group in candidates if group.has_oof]
        test_groups = [group for group in candidates if _may_be_test_group(group)]
        if len(oof_groups) == len(test_groups) == 1 and key(oof_groups[0]):
            oof_group, test_group = oof_groups[0], test_groups[0]
            is_oof_only = all(source.split == "OOF" for source in oof_group.sources)
            is_test_unnamed = not test_group.sources[0].parsed_path.model_name
            if is_oof_only and (is_test_unnamed or not require_unnamed_test):
                oof_group.sources += test_group.sources
                candidates.remove(test_group)
        paired_groups += candidates
    return paired_groups


def _may_be_test_group(group: FileGroup) -> bool:
    return not group.has_oof and all(source.parsed_path.has_keyword for source in group.sources)


def _get_unnumbered_name_parts(group: FileGroup) -> tuple[str, ...]:
    if not group.name_parts:
        return ()
    *parent_parts, last_part = group.name_parts
    unnumbered_part = _TRAILING_NUMBER_PATTERN.sub("", last_part)
    return (*parent_parts, unnumbered_part) if unnumbered_part else tuple(parent_parts)


def _get_sources_with_fold(group: FileGroup) -> list[SourceFile]:
    match = _TRAILING_NUMBER_PATTERN.search(group.name_parts[-1]) if group.name_parts else None
    if match is None:
        return group.sources
    return [replace(source, fold_override=int(match[1])) for source in group.sources]


def _assign_names(groups: list[FileGroup]) -> None:
    """Name each group by the shortest suffix of its name parts that is unique."""
    group_count_by_directory = Counter(
        directory for group in groups for directory in {source.path.parent for source in group.sources}
    )
    parts_by_group = []
    for group in groups:
        has_own_directory = group_count_by_directory[group.sources[0].path.parent] == 1
        use_directory_name = has_own_directory and _repeats_directory_name(group)
        parts_by_group.append(group.name_parts[:-1] if use_directory_name else group.name_parts)

    suffix_lengths = [1] * len(groups)
    while True:
        for group, parts, suffix_length in zip(groups, parts_by_group, suffix_lengths, strict=True):
            group.name = sanitize_name("_".join(parts[-suffix_length:]) or "imported")
        name_counts = Counter(group.name.casefold() for group in groups)
        extendable_indices = [
            index
            for index, group in enumerate(groups)
            if name_counts[group.name.casefold()] > 1 and suffix_lengths[index] < len(parts_by_group[index])
        ]
        if not extendable_indices:
            return
        for index in extendable_indices:
            suffix_lengths[index] += 1


def _repeats_directory_name(group: FileGroup) -> bool:
    """Return whether the group has per-fold files named like their directory: `exp306/exp306_large_fold0.csv`."""
    parsed_path = group.sources[0].parsed_path
    if len(group.name_parts) < 2 or parsed_path.fold is None or not parsed_path.model_name:
        return False
    directory_key, file_key = map(normalize_name, group.name_parts[-2:])
    return directory_key[:_SIMILAR_PREFIX_LENGTH] == file_key[:_SIMILAR_PREFIX_LENGTH]
