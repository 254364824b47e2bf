"""The import loop: file groups are read in parallel and stored in order, and a failure affects only its own group."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from blendr.arrays.threads import get_cpu_count
from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_test_conflict
from blendr.competition.membership import create_member
from blendr.errors import BlendrError, InputError, StoreError
from blendr.importing.assembly import assemble_arrays, group_fragments_by_model
from blendr.importing.errors import BlendImportError, IncompleteGroupError, MissingOofError
from blendr.importing.file_filter import is_ignorable_file, reject_data_file
from blendr.importing.fragments import FragmentReader, PredictionFragment
from blendr.importing.grouping import FileGroup, group_files, merge_numbered_groups
from blendr.importing.member_files import import_member_file
from blendr.importing.name_parsing import SplitName
from blendr.importing.options import ImportOptions
from blendr.importing.source_files import SourceFile, find_source_files
from blendr.store import Member, Store
from blendr.store.names import sanitize_name
from blendr.store.tags import update_tags

MAX_THREAD_COUNT = 8  # each thread keeps one group's files in memory

_SEVERAL_MEMBERS_MESSAGE = "--name requires the files of one member; got several. Import each member separately."


@dataclass
class ImportOutcome:
    """The result of importing one member, or of skipping or rejecting files.

    Attributes
    ----------
    status : {"imported", "skipped", "failed"}
        Only files found through a directory or glob can be skipped.
    files : list of str
        The paths of the files.
    notes : list of str
        How the files were interpreted, or why they were not imported.
    name : str or None
        The name of the imported member.
    score : float or None
        The OOF score of the imported member.
    """

    status: Literal["imported", "skipped", "failed"]
    files: list[str]
    notes: list[str]
    name: str | None = None
    score: float | None = None


@dataclass(eq=False)
class _GroupResult:
    """The members read from one file group, not yet stored, and the outcomes of its skipped or failed files."""

    group: FileGroup
    members: list[Member] = field(default_factory=list)
    rejections: list[ImportOutcome] = field(default_factory=list)
    is_incomplete: bool = False
    model_keys_by_split: dict[SplitName, set[str]] = field(default_factory=dict)

    def is_wide_table(self, split: SplitName) -> bool:
        """Return whether the group has only `split`, and several models in it that are named rather than numbered."""
        model_keys = self.model_keys_by_split.get(split, set())
        return len(self.model_keys_by_split) == 1 and sum(not key.isdecimal() for key in model_keys) > 1

    def record_error(self, error: BlendrError) -> None:
        sources = self.group.sources
        self.is_incomplete = isinstance(error, IncompleteGroupError)
        is_explicit = any(source.is_explicit for source in sources)
        is_skipped = isinstance(error, MissingOofError | BlendImportError) and not is_explicit
        files = [str(source.path) for source in sources]
        self.rejections.append(ImportOutcome("skipped" if is_skipped else "failed", files, [str(error)]))


def import_files(
    competition: Competition, store: Store, paths: Sequence[str | Path], options: ImportOptions
) -> Iterator[ImportOutcome]:
    """Import prediction files into the store.

    Parameters
    ----------
    competition : Competition
        The competition that the predictions are matched to and scored on.
    store : Store
        The store that receives the members.
    paths : sequence of str or Path
        Files, directories and globs.
    options : ImportOptions
        Options that apply to all files.

    Yields
    ------
    ImportOutcome
        One per member as soon as it is stored, and one per skipped or failed input. See `raise_for_failures`.
    """
    sources, path_errors = find_source_files(competition, paths)
    for error in path_errors:
        yield ImportOutcome("failed", [], [str(error)])
    stored_names: set[str] = set()
    for result in _read_sources(competition, sources, options):
        yield from result.rejections
        for member in result.members:
            outcome = _store_member(competition, store, member, result.group.name, stored_names, force=options.force)
            if outcome.status == "imported" and outcome.name:
                update_tags(store.directory, [outcome.name], options.tags)
            yield outcome


def raise_for_failures(outcomes: Sequence[ImportOutcome]) -> None:
    """Raise one InputError that lists all failed outcomes. Also raise if no member was imported."""
    messages = [outcome.notes[0] for outcome in outcomes if outcome.status == "failed"]
    imported_count = sum(outcome.status == "imported" for outcome in outcomes)
    if len(messages) == 1 and imported_count == 0:
        raise InputError(messages[0])
    if messages:
        raise InputError("\n  ".join([f"{imported_count} imported, {len(messages)} failed:", *messages]))
    if imported_count == 0:
        raise InputError("None of the files contains predictions. Pass the OOF and test files explicitly.")


def _read_sources(
    competition: Competition, sources: list[SourceFile], options: ImportOptions
) -> Iterator[_GroupResult]:
    member_sources = [source for source in sources if source.is_member_file]
    if options.name and member_sources and len(sources) > 1:
        raise InputError(_SEVERAL_MEMBERS_MESSAGE)
    for source in member_sources:
        yield _read_member_file(competition, source, options)

    groups = group_files(source for source in sources if not source.is_member_file)
    if options.name and groups:
        groups = [_merge_into_named_group(groups, options.name)]
    read_group = partial(_read_group, competition, FragmentReader(competition, options), options)
    _ = competition.provenance  # fills the cache once, instead of once per thread

    incomplete_results, wide_oof_results = [], []
    may_have_unpaired_test = not all(group.has_oof for group in groups)
    for result in _read_in_parallel(read_group, groups):
        if result.is_incomplete and not result.members and not options.name:
            incomplete_results.append(result)
        elif may_have_unpaired_test and result.is_wide_table("OOF"):
            wide_oof_results.append(result)
        else:
            yield result

    for result in wide_oof_results:
        test_results = [other for other in incomplete_results if _have_same_models(result, other)]
        if len(test_results) == 1 and sum(_have_same_models(other, test_results[0]) for other in wide_oof_results) == 1:
            incomplete_results.remove(test_results[0])
            yield read_group(replace(result.group, sources=result.group.sources + test_results[0].group.sources))
        else:
            yield result

    # `oof_x_0` and `oof_x_1` are two models if each has all rows, and otherwise two folds of one model.
    result_by_group_id = {id(result.group): result for result in incomplete_results}
    for group in merge_numbered_groups([result.group for result in incomplete_results]):
        yield result_by_group_id.get(id(group)) or read_group(group)


def _have_same_models(oof_result: _GroupResult, test_result: _GroupResult) -> bool:
    """Return whether an OOF table and a test table whose file names differ pair by their model columns."""
    if not test_result.is_wide_table("test"):
        return False
    if not oof_result.model_keys_by_split["OOF"] <= test_result.model_keys_by_split["test"]:
        return False
    oof_source, test_source = oof_result.group.sources[0], test_result.group.sources[0]
    if oof_source.is_explicit and test_source.is_explicit:
        return True
    # Within a directory, `oof_exp1` and `test_exp2` are different experiments even if their columns are equal.
    are_both_named = oof_source.parsed_stem.model_name and test_source.parsed_stem.model_name
    return oof_source.path.parent == test_source.path.parent and not are_both_named


def _merge_into_named_group(groups: list[FileGroup], name: str) -> FileGroup:
    merged_groups = merge_numbered_groups(groups)
    if sum(group.has_oof for group in groups) > 1 and len(merged_groups) > 1:
        raise InputError(_SEVERAL_MEMBERS_MESSAGE)
    return FileGroup((), [source for group in merged_groups for source in group.sources], name)


def _read_in_parallel(
    read_group: Callable[[FileGroup], _GroupResult], groups: Iterable[FileGroup]
) -> Iterator[_GroupResult]:
    """Yield the results in order. Unlike `Executor.map`, reads at most one group per thread ahead of the caller."""
    thread_count = min(get_cpu_count(), MAX_THREAD_COUNT)
    pending_futures: deque[Future[_GroupResult]] = deque()
    with ThreadPoolExecutor(thread_count) as executor:
        for group in groups:
            pending_futures.append(executor.submit(read_group, group))
            if len(pending_futures) > thread_count:
                yield pending_futures.popleft().result()
        for future in pending_futures:
            yield future.result()


def _read_member_file(competition: Competition, source: SourceFile, options: ImportOptions) -> _GroupResult:
    result = _GroupResult(FileGroup((), [source]))
    try:
        result.members.append(import_member_file(competition, source.path, options))
    except BlendrError as error:
        result.record_error(error)
    return result


def _read_group(
    competition: Competition, reader: FragmentReader, options: ImportOptions, group: FileGroup
) -> _GroupResult:
    result = _GroupResult(group)
    try:
        fragments, result.rejections = _read_group_fragments(reader, group)
        for fragment in fragments:
            model_keys = result.model_keys_by_split.setdefault(fragment.split, set())
            model_keys.add(fragment.model_key)
        models = group_fragments_by_model(fragments) if fragments else []
        if options.name and len(models) > 1:
            raise InputError(f"--name requires one member; the files contain {len(models)}. Select one with --column.")
    except BlendrError as error:
        result.record_error(error)
        return result

    for model in models:
        name = group.name
        if len(models) > 1 and model.model_name:
            name = sanitize_name(
                f"{group.name}_{model.model_name}" if model.model_name.isdecimal() else model.model_name
            )
        paths = [fragment.source.path for fragment in model.oof_fragments + model.test_fragments]
        files = [str(path) for path in dict.fromkeys(paths)]
        try:
            arrays, notes = assemble_arrays(competition, model, options)
            result.members.append(create_member(competition, name, "imported", arrays, files=files, notes=notes))
        except BlendrError as error:
            result.record_error(error)
    return result


def _read_group_fragments(
    reader: FragmentReader, group: FileGroup
) -> tuple[list[PredictionFragment], list[ImportOutcome]]:
    """Return the group's fragments and the outcomes of its skipped files; raise if a prediction file is faulty."""
    fragments, error_by_source = [], {}
    for source in group.sources:
        try:
            reject_data_file(source)
            fragments += reader.read_fragments(source, default_split="test" if group.has_oof else None)
        except InputError as error:
            error_by_source[source] = error

    loaded_splits = {fragment.split for fragment in fragments}
    skipped_outcomes = []
    for source, read_error in error_by_source.items():
        if not is_ignorable_file(source, read_error, loaded_splits):
            raise read_error
        skipped_outcomes.append(ImportOutcome("skipped", [str(source.path)], [str(read_error)]))
    return fragments, skipped_outcomes


def _store_member(
    competition: Competition, store: Store, member: Member, group_name: str, stored_names: set[str], *, force: bool
) -> ImportOutcome:
    """Save `member`, and add its case-folded name to `stored_names`, the names that this import has used."""
    if member.name.casefold() in stored_names:
        member.name = sanitize_name(f"{group_name}_{member.name}")
    files = member.info["files"]
    try:
        if member.name.casefold() in stored_names:
            raise StoreError(f"{files[0]} would be a second member named {member.name!r}. Import it with --name.")
        store.save(member, force or _is_reimport(competition, store, member))
    except StoreError as error:
        return ImportOutcome("failed", files, [str(error)])
    stored_names.add(member.name.casefold())
    return ImportOutcome("imported", files, list(member.info["notes"]), member.name, member.score)


def _is_reimport(competition: Competition, store: Store, member: Member) -> bool:
    """Return whether `member` has all arrays of the stored member of its name; raise StoreError if any differs."""
    if member.name not in store:
        return False
    try:
        stored_member = store.load(member.name)
    except StoreError:
        return False  # `Store.save` decides whether an unreadable file may be replaced
    # Test predictions for an earlier version of the test table are unusable, so they may be replaced.
    has_stale_test = find_test_conflict(competition.provenance, stored_member.info) is not None
    replaceable_keys = {"test", "fold_test"} if has_stale_test else {"fold_test"}
    for key in stored_member.arrays.keys() - replaceable_keys:
        if key not in member.arrays or not np.array_equal(
            stored_member.arrays[key], member.arrays[key], equal_nan=True
        ):
            raise StoreError(
                f"{member.info['files'][0]} differs from the stored {member.name!r}. "
                "Give another --name, or use --force."
            )
    return True
