"""Find a competition's files in a directory or a zip archive, and join a labels file to its features."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import numpy as np

from blendr.errors import InputError, format_truncated_list
from blendr.files import check_archive, write_atomically
from blendr.tables.formats import TABLE_SUFFIX_PATTERN, translate_read_errors
from blendr.tables.ids import check_ids, match_ids, read_ids
from blendr.tables.table_file import TableFile
from blendr.typing import IntArray

SAVED_INDEX_PATTERN = r"Unnamed: 0(\.\d+)?|__index_level_0__"  # the row numbers that pandas saves by default
ID_NAME_PATTERN = r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$"
FILE_STEM_PATTERNS = {
    "train": "train",
    "test": "test",
    "sample": "sample[_ -]?(submission|sub)|submission[_ -]?(sample|format)",
}
# Tried if no file has the role's usual stem.
FALLBACK_STEM_PATTERNS = {
    "train": r"train(ing)?([_ -]?(set|data))?([_ -](features|values|x))?|x_train",
    "test": r"test(ing)?([_ -]?(set|data))?([_ -](features|values|x))?|x_test",
    "sample": r"(?=.*(submi|solution)).*(sample|example|gender|benchmark|template).*",
}
LABELS_STEM_PATTERN = r"train(ing)?([_ -]?set)?[_ -](labels?|targets?|y)|y_train"


def find_files(
    root: Path, directory: Path, train: Sequence[str | Path], test: str | Path | None, sample: str | Path | None
) -> tuple[list[str], str | None, str | None]:
    """Return the paths of the train, test and sample files, as the settings store them."""
    if not directory.is_dir():
        raise InputError(
            f"There is no directory {directory}. Give the directory or zip file of the competition's files."
        )

    test_path = (
        resolve_path(directory, test)
        if test
        else _find_file(directory, "test", FILE_STEM_PATTERNS["test"], FALLBACK_STEM_PATTERNS["test"])
    )
    train_paths = [resolve_path(directory, name) for name in train] or _find_train_files(directory, test_path)
    sample_stems = [FILE_STEM_PATTERNS["sample"], FALLBACK_STEM_PATTERNS["sample"]]
    if directory.resolve() != root:  # in the workspace itself, such a file is more likely the user's own
        sample_stems.append("submission")
    sample_path = resolve_path(directory, sample) if sample else _find_file(directory, "sample", *sample_stems)
    return (
        [format_path(root, path) for path in train_paths],
        None if test_path is None else format_path(root, test_path),
        None if sample_path is None else format_path(root, sample_path),
    )


def resolve_path(directory: Path, name: str | Path) -> Path:
    """Return the file `name` in the data `directory`, or else relative to the current directory."""
    return TableFile(directory / name if (directory / name).is_file() else Path(name)).path


def format_path(root: Path, path: Path) -> str:
    """Return `path` as the settings store it: relative to the workspace `root` if it lies inside."""
    path = path.absolute().parent.resolve() / path.name
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _find_train_files(directory: Path, test_path: Path | None) -> list[Path]:
    """Return the train file, followed by the labels file if the train file has only features."""
    path = _find_file(directory, "train", FILE_STEM_PATTERNS["train"], FALLBACK_STEM_PATTERNS["train"])
    if path is None:
        raise InputError(f"{directory} has no train.csv or train.parquet. Name the train file with --train.")
    labels_path = _find_file(directory, "train", LABELS_STEM_PATTERN)
    if labels_path is None:
        return [path]
    if test_path is None:
        has_labels = (
            re.fullmatch(f"({FILE_STEM_PATTERNS['train']})({TABLE_SUFFIX_PATTERN})", path.name, re.I) is not None
        )
    else:
        test = TableFile(test_path)
        has_labels = any(
            name not in test and not re.fullmatch(SAVED_INDEX_PATTERN, name) for name in TableFile(path).columns
        )
    return [path] if has_labels else [path, labels_path]


def _find_file(directory: Path, role: str, *stems: str) -> Path | None:
    """Return the table that matches the earliest of `stems`, preferring a .csv file to other formats."""
    for stem in stems:
        pattern = f"({stem})({TABLE_SUFFIX_PATTERN})"
        paths = sorted(path for path in directory.iterdir() if re.fullmatch(pattern, path.name, re.I))
        candidates = [path for path in paths if path.suffix.lower() == ".csv"] or paths
        if len(candidates) > 1:
            names = format_truncated_list(path.name for path in paths)
            raise InputError(f"{directory} has several {role} files: {names}. Name one with --{role}.")
        if candidates:
            return candidates[0]
    return None


@contextmanager
def open_data_directory(data: Path, root: Path) -> Iterator[Path]:
    """Yield `data`, or if it is a zip file, the directory `root/data` with its tables extracted.

    No file is overwritten, and the extracted files are removed if the body raises.
    """
    if data.suffix.lower() != ".zip" or not data.is_file():
        yield data
        return
    directory = root / "data"
    created_directories = [path for path in (directory, root) if not path.exists()]
    created_files = []
    try:
        with translate_read_errors(data), zipfile.ZipFile(data) as archive:
            check_archive(data)
            for name, entry in _list_table_entries(archive, data).items():
                path = directory / name
                if not path.exists():
                    created_files.append(path)
                    with archive.open(entry) as source, write_atomically(path) as destination:
                        shutil.copyfileobj(source, destination)
                elif zlib.crc32(path.read_bytes()) != entry.CRC:
                    raise InputError(f"{path} exists and differs from the file in {data}. Move or remove it first.")
        yield directory
    except BaseException:
        for path in created_files:
            path.unlink(missing_ok=True)
        for path in created_directories:
            with suppress(OSError):
                path.rmdir()
        raise


def _list_table_entries(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    """Return the tables of the archive's shallowest directory that has any, by file name."""
    entries = {PurePosixPath(entry.filename.replace("\\", "/")): entry for entry in archive.infolist()}
    table_paths = [name for name in entries if re.fullmatch(rf"[^.:][^:]*({TABLE_SUFFIX_PATTERN})", name.name, re.I)]
    if not table_paths:
        raise InputError(f"{path} holds no tables. Give the zip file that the competition provides.")
    top_directory = min((name.parent for name in table_paths), key=lambda parent: len(parent.parts))
    return {name.name: entries[name] for name in table_paths if name.parent == top_directory}


def join_train_files(files: Sequence[TableFile], id_columns: Sequence[str]) -> list[TableFile]:
    """Join each file that adds columns, such as labels, to the file before it. The others add rows."""
    tables = list(files[:1])
    for file in files[1:]:
        table = tables[-1]
        names = [name for name in file.columns if not re.fullmatch(SAVED_INDEX_PATTERN, name)]
        shared_names = [name for name in names if name in table]
        lacks_columns = any(name not in file and not re.fullmatch(SAVED_INDEX_PATTERN, name) for name in table.columns)
        shares_only_ids = all(name in id_columns or re.search(ID_NAME_PATTERN, name) for name in shared_names)
        adds_columns = len(shared_names) < len(names)
        if lacks_columns and adds_columns and (shares_only_ids or _has_same_keys(table, file, shared_names)):
            tables[-1] = table.join(file, _match_rows(table, file, shared_names))
        else:
            tables.append(file)
    return tables


def _has_same_keys(table: TableFile, other: TableFile, key_columns: list[str]) -> bool:
    return len(table) == len(other) and read_ids(table, key_columns).sort().equals(read_ids(other, key_columns).sort())


def _match_rows(table: TableFile, other: TableFile, key_columns: list[str]) -> IntArray:
    """Return the row of `other` for each row of `table`."""
    if key_columns:
        return match_ids(check_ids(read_ids(table, key_columns), table.path), read_ids(other, key_columns), other.path)
    for file in (table, other):
        if id_names := [
            name for name in file.columns[:1] if re.search(ID_NAME_PATTERN, name) and len(other.columns) > 1
        ]:
            raise InputError(
                f"Only {file.path} has the id column {format_truncated_list(id_names)}. Give it one name in both files."
            )
    if len(table) != len(other):
        raise InputError(f"{table.path} and {other.path} share no id column and differ in length. Give both an id.")
    return np.arange(len(table))
