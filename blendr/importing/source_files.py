"""Expansion of paths, directories and globs into the files to import."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from blendr.competition.competition import Competition
from blendr.competition.provenance import FOLDS_FILE
from blendr.competition.settings import SETTINGS_FILE
from blendr.errors import InputError
from blendr.importing.name_parsing import ParsedName, SplitName, parse_name
from blendr.store.member import MEMBER_SUFFIX
from blendr.tables.formats import PICKLE_SUFFIXES, TABLE_SUFFIX_PATTERN

MAX_FILE_COUNT = 100_000

# Pickles are included so that their error message can show how to convert them.
_PICKLE_PATTERN = rf"({'|'.join(map(re.escape, PICKLE_SUFFIXES))})(\.(gz|bz2|xz|zst|zip))?"
_EXTENSION_PATTERN = re.compile(rf"({TABLE_SUFFIX_PATTERN}|\.np[yz]|{_PICKLE_PATTERN})$", re.IGNORECASE)


@dataclass(frozen=True)
class SourceFile:
    """A file to import, and what its path indicates about its content.

    Attributes
    ----------
    path : Path
        The path of the file.
    is_explicit : bool
        Whether the user passed this path, rather than a directory or glob that contains it.
    fold_override : int or None
        The fold, for a name that gives it only as a trailing number, such as `oof_x_0`.
    """

    path: Path
    is_explicit: bool = True
    fold_override: int | None = None

    @property
    def stem(self) -> str:
        """The file name without its format and compression extensions."""
        return _EXTENSION_PATTERN.sub("", self.path.name)

    @cached_property
    def parsed_parts(self) -> list[ParsedName]:
        """The parsed name of each directory from the root down, and then of the file."""
        directory_names = Path(os.path.abspath(self.path)).parts[1:-1]
        return [parse_name(name) for name in (*directory_names, self.stem)]

    @property
    def parsed_stem(self) -> ParsedName:
        """The parsed name of the file alone."""
        return self.parsed_parts[-1]

    @cached_property
    def parsed_path(self) -> ParsedName:
        """The parsed name of the file, with a missing split, fold or repeat taken from the nearest directories."""
        nearest_parts = self.parsed_parts[-3:][::-1]  # file, parent, grandparent
        split_part = next((part for part in nearest_parts[:2] if part.split), self.parsed_stem)
        repeat = next((part.repeat for part in nearest_parts if part.repeat is not None), None)
        fold = self.fold_override
        if fold is None:
            fold = next((part.fold for part in nearest_parts if part.fold is not None), None)
        return ParsedName(self.parsed_stem.model_name, split_part.split, split_part.precedence, fold, repeat)

    @property
    def split(self) -> SplitName | None:
        """The split that the path indicates."""
        return self.parsed_path.split

    @property
    def is_member_file(self) -> bool:
        """Whether the file is a member from a blendr store."""
        return self.path.name.endswith(MEMBER_SUFFIX)


def find_source_files(
    competition: Competition, paths: Sequence[str | Path]
) -> tuple[list[SourceFile], list[InputError]]:
    """Expand `paths` into files. Directories and globs exclude the workspace's data files and members.

    Parameters
    ----------
    competition : Competition
        The competition of the workspace.
    paths : sequence of str or Path
        Files, directories and globs.

    Returns
    -------
    sources : list of SourceFile
        Each file once.
    errors : list of InputError
        One error for each path that yields no file.
    """
    excluded_paths = _get_workspace_paths(competition)
    source_by_path: dict[Path, SourceFile] = {}
    errors = []
    for argument in paths:
        path = Path(argument).expanduser()
        if path.is_file():
            source_by_path[path.resolve()] = SourceFile(path)
            continue
        matches = [path] if path.exists() else [Path(match) for match in sorted(glob.glob(str(path), recursive=True))]
        files = [
            file
            for match in matches
            for file in _iterate_files(match, competition.root)
            if _EXTENSION_PATTERN.search(file.name) and file.resolve() not in excluded_paths
        ]
        if not matches:
            errors.append(InputError(f"{argument} matches no file or directory. Check the path."))
        elif not files:
            errors.append(InputError(f"{argument} has no CSV, Parquet, Feather, .npy or .npz files. Check the path."))
        for file in files:
            source_by_path.setdefault(file.resolve(), SourceFile(file, is_explicit=False))
    return list(source_by_path.values()), errors


def _get_workspace_paths(competition: Competition) -> set[Path]:
    settings, root = competition.settings, competition.root
    data_paths = [root / name for name in (*settings.train, settings.test, settings.sample, FOLDS_FILE) if name]
    member_paths = root.glob(f"oof/*{MEMBER_SUFFIX}")
    return {path.resolve() for path in (*data_paths, *member_paths)}


def _iterate_files(top: Path, workspace_root: Path) -> Iterator[Path]:
    """Yield the files under `top` in sorted order, except hidden files and the workspace's submissions."""
    if top.is_file():
        yield top
    file_count = 0
    for directory, subdirectory_names, file_names in os.walk(top):
        resolved_directory = Path(directory).resolve()
        if resolved_directory == workspace_root / "submissions":
            subdirectory_names.clear()
            continue
        is_other_workspace = SETTINGS_FILE in file_names and resolved_directory != workspace_root
        if is_other_workspace:
            subdirectory_names[:] = ["oof"]
            continue
        subdirectory_names[:] = sorted(name for name in subdirectory_names if not name.startswith((".", "__")))
        file_count += len(file_names)
        if file_count > MAX_FILE_COUNT:
            raise InputError(f"{top} has more than the limit of {MAX_FILE_COUNT:,} files. Pass a subdirectory.")
        paths = (Path(directory, name) for name in sorted(file_names) if not name.startswith("."))
        yield from (path for path in paths if path.is_file())
