"""Read a table from any supported format, with ids and labels kept as their original text."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from blendr.errors import InputError, format_suggestion, format_truncated_list
from blendr.tables.compression import decompress_file
from blendr.tables.conversion import convert_workbook_to_csv, parse_json_lines
from blendr.tables.csv_dialect import BodyParser, CsvDialect, detect_dialect, read_cells
from blendr.tables.formats import (
    FEATHER_SUFFIXES,
    JSON_LINES_PATTERN,
    PARQUET_SUFFIXES,
    check_format,
    check_size,
    read_feather,
    read_parquet,
    translate_read_errors,
)
from blendr.tables.type_inference import (
    AmbiguousNumberError,
    find_first_non_number,
    infer_decimal_mark,
    is_numeric_type,
    parse_numbers,
)
from blendr.typing import FloatArray, IntArray

MAX_PROBED_COLUMN_COUNT = 50


class TableFile:
    """A table that is read on first use. Column names match in any letter case.

    Parameters
    ----------
    path : Path
        The file, whose suffix gives the format.
    content : bytes or pyarrow.Table, optional
        Used instead of the file's content.
    parse_body : callable, optional
        Tried first on a delimited table. If the text of one of its float columns is needed, the table is read again.

    Attributes
    ----------
    has_header : bool
        Whether the first row of a text table holds the column names. Set it before reading any column.
    """

    def __init__(
        self, path: Path, content: bytes | pa.Table | None = None, parse_body: BodyParser | None = None
    ) -> None:
        if content is None and not path.is_file():
            raise InputError(f"There is no file {path}. Check the path.")
        self.path = path
        self.has_header = True
        self._text: pa.Buffer | None = _copy_to_buffer(content) if isinstance(content, bytes) else None
        self._parsed_table: pa.Table | None = content if isinstance(content, pa.Table) else None
        self._dialect: CsvDialect | None = None
        self._parse_body = parse_body
        self._names: list[str] = []
        self._names_by_alias: dict[str, str] = {}
        self._source_files: dict[str, TableFile] = {}  # of a joined table's columns

    @property
    def dialect(self) -> CsvDialect | None:
        """The dialect of a delimited table; None for other formats."""
        self._open_file()
        return self._dialect

    @property
    def first_row(self) -> list[str]:
        """The first row of a delimited table, which may hold names or data; empty for other formats."""
        return [] if self.dialect is None else [cell.strip() for cell in self.dialect.first_row]

    def _open_file(self) -> None:
        """Parse a binary or JSON Lines table, or detect the dialect of a delimited one."""
        if self._parsed_table is not None or self._dialect is not None:
            return
        path, suffix = self.path, self.path.suffix.lower()
        check_format(path)
        with translate_read_errors(path):
            if suffix in PARQUET_SUFFIXES:
                self._parsed_table = read_parquet(path)
            elif suffix in FEATHER_SUFFIXES:
                self._parsed_table = read_feather(path)
            elif re.search(f"{JSON_LINES_PATTERN}$", path.name, re.I):
                self._parsed_table = parse_json_lines(decompress_file(path), path)
            else:
                if suffix == ".xlsx":
                    self._text = _copy_to_buffer(convert_workbook_to_csv(path))
                elif self._text is None:
                    self._text = decompress_file(path)
                dialect = detect_dialect(self._text, path)
                check_size(path, 0, len(dialect.first_row))
                self._dialect = dialect

    @property  # Python 3.11's cached_property would let only one thread at a time read any table
    def _table(self) -> pa.Table:
        dialect, text = self.dialect, self._text
        if dialect is not None and text is not None and self._parsed_table is None:
            with translate_read_errors(self.path):
                self._parsed_table = read_cells(text, dialect, self.has_header, self.path, self._parse_body)
            if self._parse_body is None:
                self._text = None
        return self._parsed_table

    def _discard_parsed_floats(self) -> None:
        """Make every column of a delimited table hold its original text."""
        if self._parse_body is not None and self.dialect is not None:
            self._parse_body = self._parsed_table = None

    @property
    def columns(self) -> list[str]:
        """The column names, as the table spells them."""
        if not self._names:
            names = self._table.column_names
            if repeated_names := [name for name, count in Counter(names).items() if count > 1]:
                listing = format_truncated_list(repeated_names)
                raise InputError(f"{self.path} has more than one column named {listing}. Rename or remove one.")
            self._names = names
        return self._names

    def resolve_column_name(self, name: str | None) -> str | None:
        """Return `name` as this table spells it, or None if there is no such column."""
        if not self._names_by_alias:
            counts = Counter(column.casefold() for column in self.columns)
            folded_names = {column.casefold(): column for column in self.columns if counts[column.casefold()] == 1}
            self._names_by_alias = folded_names | {column: column for column in self.columns}
        if name is None:
            return None
        return self._names_by_alias.get(name, self._names_by_alias.get(name.strip().casefold()))

    def __contains__(self, name: str | None) -> bool:
        return self.resolve_column_name(name) is not None

    def __len__(self) -> int:
        return len(self._table)

    def read_column(self, name: str) -> pa.ChunkedArray:
        """Read column `name` in the file's own type."""
        if name not in self:
            raise InputError(f"{self.path} has no column {name!r}. {format_suggestion(name, self.columns)}")
        column = self._table[self.resolve_column_name(name)]
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        return column.cast(pa.string()) if str(column.type) in ("large_string", "string_view", "null") else column

    def read_text(self, name: str) -> pa.ChunkedArray:
        """Read column `name` as its original text; an empty cell is null."""
        if self._parse_body is not None and pa.types.is_floating(self.read_column(name).type):
            self._discard_parsed_floats()
        column = self.read_column(name)
        if pa.types.is_boolean(column.type):
            return pc.if_else(column, "True", "False")
        if pa.types.is_timestamp(column.type):
            column = pc.replace_substring_regex(column.cast(pa.string()), r"( 00:00:00(\.0+)?|\.0+)$", "")
        elif pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        with translate_read_errors(self.path):
            column = column.cast(pa.string())
        min_length = pc.min(pc.binary_length(column)).as_py()
        return column if min_length else pc.if_else(pc.equal(column, ""), None, column)

    @property
    def separator(self) -> str:
        """The separator of a delimited table; empty for other formats."""
        return "" if self.dialect is None else self.dialect.separator

    def parse_numbers(self, name: str, decimal_mark: str | None = None) -> pa.ChunkedArray | None:
        """Parse column `name` from its text; return None if some cell is not a number.

        `1,234` and `1.234` are read by `decimal_mark`, else like the file's other columns, else by its separator.
        """
        text, file = self.read_text(name), self._source_files.get(self.resolve_column_name(name) or name, self)
        source_description = f"Column {name!r} of {file.path}"
        try:
            return parse_numbers(text, source_description, decimal_mark)
        except AmbiguousNumberError:
            file._discard_parsed_floats()
            text_columns = (
                column for column in file._table.columns[:MAX_PROBED_COLUMN_COUNT] if column.type == pa.string()
            )
            decimal_mark = infer_decimal_mark(text_columns) or _get_conventional_decimal_mark(text, file.separator)
            if decimal_mark is None:
                raise
            return parse_numbers(text, source_description, decimal_mark)

    def join(self, other: "TableFile", row_indices: IntArray) -> "TableFile":
        """Return this table with the columns that only `other` has, taken from its rows `row_indices`."""
        added_columns = {name: other.read_column(name).take(row_indices) for name in other.columns if name not in self}
        joined = TableFile(self.path, pa.table({name: self.read_column(name) for name in self.columns} | added_columns))
        for name in joined.columns:
            file = other if name in added_columns else self
            joined._source_files[name] = file._source_files.get(name, file)
        return joined

    def read_numbers(self, name: str) -> FloatArray | None:
        """Read column `name` as floats of shape (row_count,), NaN where missing; return None if it is not numeric."""
        column = self.read_column(name)
        if column.type == pa.string():
            column = self.parse_numbers(name)
        if column is None or not is_numeric_type(column.type):
            return None
        if column.type != pa.float32():
            column = column.cast(pa.float64(), safe=False)
        return np.asarray(column.to_numpy())

    def describe_non_numeric(self, name: str) -> str:
        """Return a sentence that names the first non-numeric cell of column `name`."""
        row_number, cell = find_first_non_number(self.read_text(name))
        example = format_truncated_list([cell])
        return f"Column {name!r} of {self.path} holds {example} in row {row_number:,}, which is not a number."


def _get_conventional_decimal_mark(text: pa.ChunkedArray, separator: str) -> str | None:
    """Return the decimal mark of an ambiguous column, if its file's `separator` implies one."""
    has_comma = pc.match_substring(text, ",")
    if not pc.any(has_comma).as_py():
        return None if separator == ";" else "."
    if separator == ";":
        return ","
    return "." if separator == "," and not pc.all(has_comma).as_py() else None


def _copy_to_buffer(content: bytes) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    stream.write(content)
    return stream.getvalue()
