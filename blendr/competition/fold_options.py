"""Create and store a workspace's folds from the `folds`, `gap` and `repeats` options of `init`."""

import re
from numbers import Integral
from pathlib import Path

import numpy as np

from blendr.competition.competition import Competition
from blendr.competition.data_files import ID_NAME_PATTERN, SAVED_INDEX_PATTERN
from blendr.competition.fold_file import FOLD_FILE_COLUMNS, format_folds, parse_folds
from blendr.competition.provenance import FOLDS_FILE
from blendr.data.duplicates import make_duplicate_folds
from blendr.data.folds import Folds
from blendr.data.splitting import FoldsLike
from blendr.errors import InputError, StoreError, format_truncated_list
from blendr.files import write_atomically
from blendr.tables.columns import read_concatenated_column
from blendr.tables.ids import has_ids, match_ids, read_ids
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray

FOLD_NAME_PATTERN = r"((cv|oof|val|valid|validation)[_ -]?)?k?[_-]?folds?([_ -]?(id|no|num|number|idx|index))?|cv|split"


def create_workspace_folds(competition: Competition, folds: FoldsLike | Path, gap: int, repeats: int) -> Folds:
    """Create the folds that `init`'s options ask for. A fold count keeps harmful duplicate rows in one fold."""
    if isinstance(folds, str | Path):
        if re.fullmatch(r"-?\d+", str(folds)):
            folds = int(str(folds))
        elif competition.settings.fold_column:
            folds = np.asarray(competition.read_values(competition.settings.fold_column))
        else:
            return _load_folds(competition, _open_folds_file(competition, Path(folds)), gap, repeats)
    if isinstance(folds, Folds):
        folds = list(folds)  # validated against this competition's groups and times
    result = competition.create_folds(folds, gap=gap, repeats=repeats)
    is_count = folds is None or isinstance(folds, Integral)
    if not is_count or has_folds(competition, result):
        return result
    group_ids, fold_count = competition.duplicate_groups, len(result.fold_ids)
    if group_ids is None or group_ids.max() + 1 < fold_count:
        return result
    return make_duplicate_folds(competition.target, group_ids, fold_count, repeats)


def _open_folds_file(competition: Competition, path: Path) -> TableFile:
    for candidate in (path, competition.train_files[0].path.parent / path):
        if candidate.is_file():
            return TableFile(candidate)
    raise InputError(f"--folds {path} is not a number, a column of the train table or a file. Check the spelling.")


def _load_folds(competition: Competition, table: TableFile, gap: int, repeats: int) -> Folds:
    """Read another workspace's folds file, or any table with a fold for each train row."""
    has_stored_options = {"id", "fold"} < set(table.columns) <= FOLD_FILE_COLUMNS
    if not has_stored_options:
        return competition.create_folds(_read_fold_column(competition, table), gap=gap, repeats=repeats)
    row_indices = match_ids(competition.ids, read_ids(table, ["id"]), table.path)
    folds = parse_folds(table, row_indices, competition.create_folds)
    if gap not in (0, folds.gap) or repeats not in (1, folds.repeat_count):
        raise InputError(f"{table.path} determines the gap and the repeats. Remove --gap and --repeats.")
    return folds


def _read_fold_column(competition: Competition, table: TableFile) -> AnyArray:
    """Return the fold of each train row, matched by id if `table` has ids."""
    id_columns = next((names for names in (competition.settings.id_columns, ["id"]) if has_ids(table, names)), [])
    other_columns = [name for name in table.columns if name not in map(table.resolve_column_name, id_columns)]
    other_columns = [name for name in other_columns if not re.fullmatch(SAVED_INDEX_PATTERN, name)]
    candidates = [name for name in other_columns if re.fullmatch(FOLD_NAME_PATTERN, name, re.I)] or other_columns
    if len(candidates) != 1:
        raise InputError(
            f"Cannot tell which column of {table.path} holds the folds: {format_truncated_list(candidates)}. "
            "Call it 'fold'."
        )
    fold_column = candidates[0]
    if not id_columns:  # rows in another order must not be matched by position
        id_columns = [name for name in other_columns if name != fold_column and re.search(ID_NAME_PATTERN, name)][:1]
    labels = np.asarray(read_concatenated_column([table], fold_column))
    if labels.dtype == object and np.mean([str(label).isdecimal() for label in labels]) > 0.5:
        raise InputError(f"{table.describe_non_numeric(fold_column)} Correct it.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise InputError(f"Column {fold_column!r} of {table.path} holds infinity, which is not a fold. Correct it.")
    return labels[match_ids(competition.ids, read_ids(table, id_columns), table.path)] if id_columns else labels


def _format_folds(competition: Competition, folds: Folds) -> bytes:
    return format_folds(competition.ids, folds, has_time_column=competition.settings.time is not None)


def has_folds(competition: Competition, folds: Folds) -> bool:
    """Return whether the folds file holds exactly `folds`."""
    path = competition.root / FOLDS_FILE
    return path.is_file() and path.read_bytes() == _format_folds(competition, folds)


def save_folds(competition: Competition, folds: Folds, replace: bool) -> None:
    """Write the folds file. A different existing file is an error, unless `replace` is true."""
    path = competition.root / FOLDS_FILE
    if not replace and path.exists() and not has_folds(competition, folds):
        raise StoreError(f"blendr keeps its folds in {path}, which exists. Rename that file first.")
    with write_atomically(path) as file:
        file.write(_format_folds(competition, folds))
