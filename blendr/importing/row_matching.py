"""Matching of a table's rows to the competition's train or test rows."""

import re
from dataclasses import dataclass

import numpy as np

from blendr.competition.competition import Competition
from blendr.competition.data_files import SAVED_INDEX_PATTERN
from blendr.errors import InputError, format_suggestion, format_truncated_list
from blendr.importing.errors import RowCountError
from blendr.importing.name_parsing import SplitName
from blendr.metrics.encoding import normalize_label
from blendr.tables.csv_dialect import NUMBER
from blendr.tables.ids import IdIndex, convert_to_ids, create_unknown_ids_error, has_ids, read_ids
from blendr.tables.table_file import TableFile
from blendr.typing import IntArray

ID_COLUMN_PATTERN = r"(?i:(.*[\W_])?ids?)|.*[a-z](Id|ID)"
ROW_NUMBER_COLUMN_PATTERN = (
    rf"{SAVED_INDEX_PATTERN}|(?i:index|idx|level_0|row(_?(number|num|idx|index))?|(val|valid|oof|test)_(idx|index))"
)

# The search for an id column that is not named as one reads only the first columns and rows.
_ID_SEARCH_COLUMN_COUNT = 50
_ID_SEARCH_ROW_COUNT = 20


@dataclass
class RowMatch:
    """The competition rows that a table's rows correspond to.

    Attributes
    ----------
    split : {"OOF", "test"}
        The split that the rows belong to.
    indices : ndarray of shape (table_row_count,)
        The index of each table row within the split.
    key_columns : list of str
        The id columns or the row number column that was used; empty if the rows were matched by position.
    """

    split: SplitName
    indices: IntArray
    key_columns: list[str]


class RowMatcher:
    """Matches rows by id if possible, otherwise by row number, and otherwise by position.

    Parameters
    ----------
    competition : Competition
        Provides the train and test ids.
    id_column : str or None
        The id column that the user specified.

    Attributes
    ----------
    row_counts : dict of split name to int
        The row count of each split that the competition has.
    """

    def __init__(self, competition: Competition, id_column: str | None) -> None:
        self._competition = competition
        self._id_column = id_column
        self._id_indexes: dict[SplitName, IdIndex] = {"OOF": IdIndex(competition.ids)}
        if competition.test_ids is not None:
            self._id_indexes["test"] = IdIndex(competition.test_ids)
        self._oof_indices = np.flatnonzero(competition.folds.oof_mask)
        self._class_labels = {normalize_label(label) for labels in competition.target.task.classes for label in labels}
        self.row_counts = {split: len(index.ids) for split, index in self._id_indexes.items()}

    def infer_header(self, table: TableFile) -> None:
        """Set `table.has_header`. A numeric first row is data, unless it lists the classes or the column indices."""
        cells = [cell for cell in table.first_row if cell]
        numeric_cells = [cell for cell in cells if NUMBER.fullmatch(cell)]
        if not numeric_cells:
            return
        text_cell_count = len(cells) - len(numeric_cells)
        if text_cell_count <= 1 and not self._is_numeric_header(numeric_cells):
            table.has_header = text_cell_count == 1 and not self._is_competition_id(cells[0])
        elif text_cell_count == 0:
            # `0` may be a prediction or pandas' default column name, so the row count decides.
            line_count = len(TableFile(table.path)) + 1
            table.has_header = line_count not in self.row_counts.values()

    def match_rows(self, table: TableFile, split_hint: SplitName | None) -> RowMatch:
        """Match the rows of `table`. `split_hint` decides if they fit both splits."""
        competition_id_columns = self._competition.settings.id_columns
        if id_column := table.resolve_column_name(self._id_column):
            return self._match_by_id(table, [id_column], split_hint)
        if has_ids(table, competition_id_columns):
            id_columns = [table.resolve_column_name(column) or column for column in competition_id_columns]
            return self._match_by_id(table, id_columns, split_hint)
        if self._id_column and table.path.suffix.lower() != ".npy":
            suggestion = format_suggestion(self._id_column, table.columns)
            raise InputError(f"{table.path} has no column {self._id_column!r}. {suggestion}")
        for id_column in self._find_id_candidates(table):
            try:
                return self._match_by_id(table, [id_column], split_hint)
            except InputError:
                # A column named `id` must match, unless the competition has no id column.
                if id_column.casefold() == "id" and competition_id_columns:
                    raise
        for column in table.columns:
            is_row_number_column = re.fullmatch(ROW_NUMBER_COLUMN_PATTERN, column)
            if is_row_number_column and (match := self._match_by_row_number(table, column, split_hint)):
                return match
        return self._match_by_position(table, split_hint)

    def _is_numeric_header(self, numeric_cells: list[str]) -> bool:
        if numeric_cells == [str(index) for index in range(len(numeric_cells))]:
            return True
        are_distinct = len(set(numeric_cells)) == len(numeric_cells) > 1
        return (
            are_distinct and bool(self._class_labels) and self._class_labels <= set(map(normalize_label, numeric_cells))
        )

    def _is_competition_id(self, cell: str) -> bool:
        return any(index.find_rows(convert_to_ids([cell]))[0] >= 0 for index in self._id_indexes.values())

    def _sort_splits(self, split_hint: SplitName | None) -> list[SplitName]:
        """Return the competition's splits, with `split_hint` first."""
        return sorted(self._id_indexes, key=lambda split: split != split_hint)

    def _find_id_candidates(self, table: TableFile) -> list[str]:
        """Return the columns that are named like ids, followed by those whose values look like ids."""
        train_table = self._competition.train_files[0]
        named_candidates = [
            column for column in table.columns if re.fullmatch(ID_COLUMN_PATTERN, column) and column not in train_table
        ]
        other_candidates = [
            column
            for column in table.columns[:_ID_SEARCH_COLUMN_COUNT]
            if column not in named_candidates and column not in train_table and _has_id_like_values(table, column)
        ]
        return named_candidates + other_candidates

    def _match_by_id(self, table: TableFile, columns: list[str], split_hint: SplitName | None) -> RowMatch:
        ids = read_ids(table, columns)
        if ids.null_count:
            row_number = ids.is_null().index(True).as_py() + 1
            raise InputError(
                f"{table.path} has no id in row {row_number:,}. "
                f"Fill in column {format_truncated_list(columns)}, or remove the row."
            )
        # Testing the first id avoids a full lookup in the wrong split.
        splits = self._sort_splits(split_hint)
        likely_splits = [split for split in splits if self._id_indexes[split].may_contain(ids)] or splits[:1]
        indices_by_split = {split: self._id_indexes[split].find_rows(ids) for split in likely_splits}

        matching_splits = [split for split, indices in indices_by_split.items() if indices.min() >= 0]
        if not matching_splits:
            best_indices = max(indices_by_split.values(), key=lambda indices: np.count_nonzero(indices >= 0))
            raise create_unknown_ids_error(ids, best_indices, table.path)
        complete_splits = [split for split in matching_splits if self.row_counts[split] == len(ids)]
        split = _select_split(complete_splits or matching_splits, split_hint, table)
        return RowMatch(split, indices_by_split[split], columns)

    def _match_by_row_number(self, table: TableFile, column: str, split_hint: SplitName | None) -> RowMatch | None:
        """Match by a saved index, which may contain row numbers or ids. Return None if it gives no row order."""
        values = table.read_numbers(column)
        if values is None or (values % 1 != 0).any():
            return None
        numbers = values.astype(np.int64)
        if len(numbers) in self.row_counts.values():
            is_line_counter = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
            if is_line_counter:
                return None
            if len(np.unique(numbers)) < len(numbers):
                raise InputError(
                    f"Column {column!r} of {table.path} repeats row numbers, so the rows are probably concatenated "
                    "fold by fold. Save the file with its ids."
                )

        split: SplitName = "test" if len(numbers) == self.row_counts.get("test") and split_hint != "OOF" else "OOF"
        row_count = self.row_counts[split]
        id_indices = self._id_indexes[split].find_rows(convert_to_ids(numbers))
        is_one_based = numbers.min() == 1 and numbers.max() == len(numbers) == row_count  # as R writes them
        row_indices = numbers - 1 if is_one_based else numbers
        are_ids = id_indices.min() >= 0
        are_row_numbers = row_indices.min() >= 0 and row_indices.max() < row_count

        if are_row_numbers and are_ids and (id_indices != row_indices).any():
            raise InputError(
                f"Column {column!r} of {table.path} could contain either ids or row numbers. "
                f"If they are ids, add --id {column!r}; otherwise save the file with its ids."
            )
        if are_row_numbers or are_ids:
            return RowMatch(split, row_indices if are_row_numbers else id_indices, [column])
        if (np.diff(numbers) < 0).any():
            raise InputError(
                f"Column {column!r} of {table.path} shows that the rows are shuffled, but contains neither ids nor "
                "row numbers. Save the file with its ids."
            )
        return None

    def _match_by_position(self, table: TableFile, split_hint: SplitName | None) -> RowMatch:
        matching_splits = [split for split in self._sort_splits(split_hint) if self.row_counts[split] == len(table)]
        # Under time-ordered folds, an OOF file may omit the first block, which no fold predicts.
        if len(table) == len(self._oof_indices) and (not matching_splits or split_hint == "OOF"):
            return RowMatch("OOF", self._oof_indices, [])
        if not matching_splits:
            expected_counts = " and ".join(f"{count:,} {split} rows" for split, count in self.row_counts.items())
            raise RowCountError(
                f"{table.path} has {len(table):,} rows and no ids, but there are {expected_counts}. "
                "Save it with its ids, or specify their column with --id."
            )
        return RowMatch(_select_split(matching_splits, split_hint, table), np.arange(len(table)), [])


def _select_split(splits: list[SplitName], split_hint: SplitName | None, table: TableFile) -> SplitName:
    """Return the first of `splits`, which are sorted by `split_hint`; raise if the choice would be arbitrary."""
    if len(splits) > 1 and split_hint is None:
        raise InputError(f"{table.path} matches both the train and the test rows. Put 'oof' or 'test' in its name.")
    return splits[0]


def _has_id_like_values(table: TableFile, column: str) -> bool:
    """Return whether the first values are distinct, and are either text or the integers of the first column."""
    values = table.read_column(column)[:_ID_SEARCH_ROW_COUNT].to_pylist()
    cells = [str(value) for value in values]
    if len(set(cells)) < len(cells) or any(isinstance(value, float) for value in values):
        return False
    if not any(NUMBER.fullmatch(cell) for cell in cells[:3]):
        return True
    are_integers = all(cell.isdecimal() for cell in cells)
    return are_integers and column == table.columns[0] and not re.fullmatch(ROW_NUMBER_COLUMN_PATTERN, column)
