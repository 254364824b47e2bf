"""Read delimited text with any common separator, lines above the header, and empty rows or columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from blendr.errors import InputError

SEPARATORS = ";\t|,"  # the comma loses a tie, because it may be a decimal mark
NO_SEPARATOR = "\x1f"  # for a table of one column
PROBE_LINE_COUNT = 50
PROBE_BYTES = 2**16
MAX_ROW_BYTES = 2**24
MAX_PREAMBLE_ROW_COUNT = 10
SCAN_CHUNK_BYTES = 2**18
NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
IGNORED_LINE = re.compile(r"[\s,;|]*|```\w*\s*")  # blank, or a Markdown code fence
TOTALS_LABEL = re.compile(r"(grand )?totals?:?|sum", re.I)

# Takes the rows after the header, the separator and the column names. Returns text and float64 columns, or None.
BodyParser: TypeAlias = Callable[[pa.Buffer, str, list[str]], pa.Table | None]


@dataclass
class CsvDialect:
    """The separator of a text table, and where the table starts in its file."""

    separator: str
    first_row: list[str]
    first_row_offset: int  # in bytes
    second_row_offset: int
    max_line_length: int  # among the first lines


class _Row(NamedTuple):
    cells: list[str]
    end_line: int  # the number of lines up to the end of the row


def detect_dialect(content: pa.Buffer, path: Path) -> CsvDialect:
    """Detect the dialect from the first lines of `content`. `path` is for error messages."""
    lines = _read_first_lines(content, path)
    separator = _detect_separator(lines)
    rows = _split_rows(lines, separator)
    header_index = _find_header_index(rows)
    line_boundaries = [0, *(row.end_line for row in rows)][header_index : header_index + 2]
    first_row_offset, second_row_offset = (len("".join(lines[:count]).encode()) for count in line_boundaries)
    return CsvDialect(separator, rows[header_index].cells, first_row_offset, second_row_offset, max(map(len, lines)))


def _read_first_lines(content: pa.Buffer, path: Path) -> list[str]:
    byte_count = PROBE_BYTES
    while True:
        raw_lines = content[:byte_count].to_pybytes().splitlines(keepends=True)
        complete_lines = (raw_lines if byte_count >= len(content) else raw_lines[:-1])[:PROBE_LINE_COUNT]
        if byte_count >= min(len(content), MAX_ROW_BYTES) or len(complete_lines) == PROBE_LINE_COUNT:
            break
        byte_count *= 16
    if not complete_lines and len(content):
        raise InputError(f"{path} has a row of over {MAX_ROW_BYTES >> 20} MB, which is the limit. Check the file.")
    lines = [line.decode() for line in complete_lines]
    if any("\0" in line for line in lines):  # UTF-16 without a byte-order mark
        raise UnicodeError
    if all(IGNORED_LINE.fullmatch(line.lstrip("\ufeff")) for line in lines):
        raise InputError(f"{path} is empty. Save the table again.")
    return lines


def _detect_separator(lines: list[str]) -> str:
    if declaration := re.fullmatch(r'"?sep=(.)"?\s*', lines[0].lstrip("\ufeff")):  # Excel's convention
        return declaration[1]
    candidates = [separator for separator in SEPARATORS if any(separator in line for line in lines)] or [","]
    regularities = {separator: _compute_regularity(_split_rows(lines, separator)) for separator in candidates}
    separator = max(candidates, key=regularities.__getitem__)
    header, *body = [line for line in lines if line.strip()]
    is_one_decimal_column = "," not in header and all(NUMBER.fullmatch(line) for line in body)
    if regularities[separator] and not is_one_decimal_column:
        return separator
    words = lines[-1].split()
    return " " if len(words) > 1 and all(NUMBER.fullmatch(word) for word in words) else NO_SEPARATOR


def _split_rows(lines: list[str], separator: str) -> list[_Row]:
    # The csv module rejects long cells, and only their boundaries matter here.
    short_lines = (line if len(line) < PROBE_BYTES else re.sub(r'[^\t\r\n",;|]{1000,}', "x", line) for line in lines)
    reader = csv.reader(io.StringIO("".join(short_lines).lstrip("\ufeff"), newline=""), delimiter=separator)
    rows: list[_Row] = []
    try:
        rows.extend(_Row(cells, reader.line_num) for cells in islice(reader, PROBE_LINE_COUNT))
    except csv.Error:
        if not rows:
            raise
    return rows


def _get_used_width(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1].strip()), 0)


def _find_mode(values: list[int]) -> int:
    """Return the most frequent value, the larger one on a tie, or 0 if there are no values."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def _compute_regularity(rows: list[_Row]) -> float:
    """Return the fraction of rows with the most frequent width, or 0 if that width is one cell."""
    widths = [len(row.cells) for row in rows if _get_used_width(row.cells)]
    if rows[-1].end_line == PROBE_LINE_COUNT and len(widths) > 1:
        widths.pop()  # the probed lines may end inside a quoted cell
    usual_width = _find_mode(widths)
    return widths.count(usual_width) / len(widths) if usual_width > 1 else 0


def _find_header_index(rows: list[_Row]) -> int:
    table = [[] if IGNORED_LINE.fullmatch("".join(row.cells)) else row.cells for row in rows]
    width = _find_mode([len(cells) for cells in table if cells])
    used_width = _find_mode([_get_used_width(cells) for cells in table if cells])
    # A preamble can be as wide as a narrow table, but a blank row, a row of names and a row with numbers follow it.
    for index in range(1, min(MAX_PREAMBLE_ROW_COUNT, len(table) - 1)):
        previous_cells, cells, next_cells = table[index - 1 : index + 2]
        has_names = len(cells) == width > 1 and all(_is_column_name(cell) for cell in cells[:used_width])
        if has_names and not previous_cells and any(NUMBER.fullmatch(cell) for cell in next_cells):
            return index
    return next((index for index, cells in enumerate(table) if cells and _get_used_width(cells) >= used_width), 0)


def _is_column_name(cell: str) -> bool:
    return not NUMBER.fullmatch(cell) and cell.strip() not in pyarrow.csv.ConvertOptions().null_values


def read_cells(
    content: pa.Buffer, dialect: CsvDialect, has_header: bool, path: Path, parse_body: BodyParser | None = None
) -> pa.Table:
    """Read every cell as text, unless `parse_body` reads it. Without a header, the columns are named by position."""
    positions = [str(index) for index in range(len(dialect.first_row))]
    offset = dialect.second_row_offset if has_header else dialect.first_row_offset
    if offset >= len(content):
        raise InputError(f"{path} has a header but no rows. Save the table again.")
    is_padded = len(positions) > 1 and all(cell.startswith(" ") for cell in dialect.first_row[1:])
    table = parse_body(content[offset:], dialect.separator, positions) if parse_body and not is_padded else None
    try:
        table = _parse_csv(content[offset:], dialect, positions) if table is None else table
    except pa.ArrowInvalid:
        str(content, "utf-8")  # Arrow would swallow a UnicodeError raised in its invalid-row handler
        table = _parse_irregular_csv(content[offset:], dialect, positions, path)
    if is_padded:
        table = pa.table([pc.utf8_trim_whitespace(column) for column in table.columns], positions)
    if pc.any(_get_empty_mask(table[0])).as_py():
        table = table.filter(pc.invert(reduce(pc.and_, map(_get_empty_mask, table.columns))))
    if not len(table):
        raise InputError(f"{path} has a header but no rows. Save the table again.")
    last_label = str(table[0][-1].as_py())
    if TOTALS_LABEL.fullmatch(last_label.strip()) and pc.sum(pc.equal(table[0], last_label)).as_py() == 1:
        raise InputError(f"{path} ends with a row of totals ({last_label!r}). Remove that row.")
    names = [name.strip() for name in dialect.first_row] if has_header else positions
    indices = [index for index, name in enumerate(names) if name or not pc.all(_get_empty_mask(table[index])).as_py()]
    return pa.table([table[index] for index in indices], [names[index] or f"Unnamed: {index}" for index in indices])


def _get_empty_mask(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.binary_length(column), 0) if column.type == pa.string() else column.is_null()


def _parse_csv(
    body: pa.Buffer,
    dialect: CsvDialect,
    names: list[str],
    invalid_row_handler: Callable[[pyarrow.csv.InvalidRow], str] | None = None,
) -> pa.Table:
    use_threads = invalid_row_handler is None
    block_size = 4 * MAX_ROW_BYTES
    if use_threads:
        block_size = min(block_size, max(2**20, 64 * dialect.max_line_length))
    # Allowing line breaks inside quotes costs a second pass over the text.
    characters = np.frombuffer(body, np.uint8)
    chunks = (characters[offset : offset + SCAN_CHUNK_BYTES] for offset in range(0, len(body), SCAN_CHUNK_BYTES))
    has_quotes = any((chunk == ord('"')).any() for chunk in chunks)
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(use_threads=use_threads, block_size=block_size, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator, newlines_in_values=has_quotes, invalid_row_handler=invalid_row_handler
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _parse_irregular_csv(body: pa.Buffer, dialect: CsvDialect, names: list[str], path: Path) -> pa.Table:
    """Parse on one thread, to skip ignored lines and to name the first row with a wrong cell count."""
    invalid_rows = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if IGNORED_LINE.fullmatch(row.text):
            return "skip"
        invalid_rows.append(row)
        return "error"

    try:
        return _parse_csv(body, dialect, names, handle_invalid_row)
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise
        row = invalid_rows[0]
        raise InputError(
            f"{path} has {row.actual_columns} cells in row {row.number} ({row.text[:60]!r}), but {len(names)} in its "
            "header. Check whether the file is truncated, or a cell needs quotes."
        ) from error
