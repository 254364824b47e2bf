"""Parse text columns as numbers or booleans, in the usual formats."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from blendr.errors import InputError

SPREADSHEET_ERRORS = ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
MISSING_VALUES = pa.array(
    [*pyarrow.csv.ConvertOptions().null_values, *SPREADSHEET_ERRORS, "None", "<NA>", "NaT", "?", "-"]
)
MAX_NON_NUMERIC_FRACTION = 0.002  # codes such as `250.01` and `V57` mix far more
MAX_ALIASED_CATEGORY_COUNT = 1000
PROBE_ROW_COUNT = 100  # rejecting a whole column is slow, so its first rows are tried first
# (thousands separator as a pattern, decimal mark)
NUMBER_FORMATS = [(",", "."), (r"\.", ","), ("[ ']", ","), ("[ ']", ".")]
UNIT = r"%|(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|CHF"


def try_cast(column: pa.ChunkedArray, *data_types: pa.DataType) -> pa.ChunkedArray | None:
    """Cast `column` to the first of `data_types` that fits every cell; return None if none does."""
    for data_type in data_types:
        try:
            column[:PROBE_ROW_COUNT].cast(data_type)
            return column.cast(data_type)
        except pa.ArrowInvalid:
            continue
    return None


def is_numeric_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` holds numbers or booleans."""
    predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(predicate(data_type) for predicate in predicates)


def normalize_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Apply Unicode NFKC normalization, and trim whitespace."""
    if not pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        distinct = column.unique().drop_null()
        normalized = pa.array([unicodedata.normalize("NFKC", cell) for cell in distinct.to_pylist()], pa.string())
        column = pa.chunked_array([normalized.take(pc.index_in(column.combine_chunks(), distinct))])
    return pc.utf8_trim_whitespace(column)


def mask_missing(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Normalize `column`, and replace missing-value markers with null."""
    column = normalize_text(column)
    return pc.if_else(pc.is_in(column, MISSING_VALUES), None, column)


def all_cells_match(column: pa.ChunkedArray, pattern: str) -> bool:
    """Return whether every non-null cell contains a match of the regular expression `pattern`."""
    parts = (column[:PROBE_ROW_COUNT], column)
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in parts)


def parse_booleans(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Parse `true` and `false` in any letter case; return None if `column` holds anything else."""
    for part in (column[:PROBE_ROW_COUNT], column):
        cells = mask_missing(part)
        if not all_cells_match(cells, r"(?i)^(true|false)$"):
            return None
    return pc.equal(pc.utf8_lower(cells), "true")


class AmbiguousNumberError(InputError):
    """Numbers such as `1,234` or `1.234`, whose mark may separate decimals or thousands."""

    def __init__(self, source_description: str, example: str) -> None:
        super().__init__(
            f"{source_description} holds {example!r}, where the mark may separate decimals or thousands. "
            "Save the table with commas between cells, decimal points and no thousands separators."
        )


def parse_numbers(
    column: pa.ChunkedArray, source_description: str, decimal_mark: str | None = None
) -> pa.ChunkedArray | None:
    """Parse `column` as numbers with nulls for missing values; return None if some cell is not a number.

    `12.5%` is 0.125. If the cells do not show which mark is the decimal one, `decimal_mark` decides;
    without it, `AmbiguousNumberError` is raised.
    """
    if (numbers := _cast_plain_numbers(column, decimal_mark)) is not None:
        return numbers
    probe = column[:PROBE_ROW_COUNT]
    if len(column) > len(probe) and parse_numbers(probe.drop_null(), source_description, ".") is None:
        return None
    column = pc.replace_substring(mask_missing(column), "\N{MINUS SIGN}", "-")
    if (numbers := _cast_plain_numbers(column, decimal_mark)) is not None:
        return numbers
    column, unit = _strip_unit(column)
    if unit in ("$", "£"):
        decimal_mark = decimal_mark or "."
    numbers = _parse_formatted_numbers(column, source_description, decimal_mark)
    return pc.divide(numbers, 100.0) if numbers is not None and unit == "%" else numbers


def _cast_plain_numbers(column: pa.ChunkedArray, decimal_mark: str | None) -> pa.ChunkedArray | None:
    numbers = try_cast(column, pa.int64(), pa.float64())
    if numbers is None or numbers.type == pa.int64() or decimal_mark == ".":
        return numbers
    may_group_thousands = all_cells_match(column, r"^[-+]?([1-9]\d{0,2}\.\d{3}|\d{1,3})$")
    return None if may_group_thousands else numbers


def infer_decimal_mark(columns: Iterable[pa.ChunkedArray]) -> str | None:
    """Return the decimal mark that the first rows of the unambiguous numeric `columns` agree on, if any."""
    marks = set()
    for column in columns:
        cells = _strip_unit(mask_missing(column[:PROBE_ROW_COUNT]))[0]
        has_fractions = pc.any(pc.match_substring_regex(cells, "[.,]")).as_py()
        column_marks = {decimal for _, decimal in _match_number_formats(cells)} if has_fractions else set()
        if len(column_marks) == 1:
            marks |= column_marks
    return marks.pop() if len(marks) == 1 else None


def _strip_unit(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, str]:
    """Remove the column's currency or percent sign. Mixed units are kept, so that the column stays text."""
    # Accounting formats write -5.00 as (5.00) or 5.00-.
    column = pc.replace_substring_regex(column, r"^([\d.,]*\d[.,]\d+)-$", r"-\1")
    column = pc.replace_substring_regex(column, rf"^({UNIT})? ?\(([^-+()]*\d[^-+()]*)\)$", r"-\1\2")
    units = pc.struct_field(pc.extract_regex(column, f"(?P<unit>{UNIT})"), "unit").unique().drop_null().to_pylist()
    if len(units) != 1:
        return column, ""
    unit_pattern = re.escape(units[0])
    if units[0] == "%" and not all_cells_match(column, "%$|^0$"):
        return column, ""
    column = pc.replace_substring_regex(column, rf"^([-+]?){unit_pattern} ?| ?{unit_pattern}$", r"\1")
    return pc.if_else(pc.equal(column, "-"), "0", column), units[0]  # accounting formats write 0 as `$ -`


def _match_number_formats(column: pa.ChunkedArray) -> list[tuple[str, str]]:
    return [
        (thousands, decimal)
        for thousands, decimal in NUMBER_FORMATS
        if all_cells_match(column, rf"^[-+]?([1-9]\d{{0,2}}({thousands}\d{{3}})+|\d*)([{decimal}]\d+)?([eE][-+]?\d+)?$")
    ]


def _parse_formatted_numbers(
    column: pa.ChunkedArray, source_description: str, decimal_mark: str | None
) -> pa.ChunkedArray | None:
    formats = _match_number_formats(column)
    if not formats:
        return None
    if formats[:2] == NUMBER_FORMATS[:2]:  # every comma or point is followed by exactly three digits
        marked_cells = column.filter(pc.match_substring_regex(column, "[.,]"))
        if decimal_mark is None and len(marked_cells):
            raise AmbiguousNumberError(source_description, marked_cells[0].as_py())
        formats = formats[1:] if decimal_mark == "," else formats
    thousands, decimal = formats[0]
    return try_cast(pc.replace_substring(pc.replace_substring_regex(column, thousands, ""), decimal, "."), pa.float64())


def coerce_mostly_numeric(text: pd.Series) -> pd.Series:
    """Parse a column of decimals with very few non-numeric cells, which become NaN. Other text is unchanged."""
    has_fraction = coerce_numbers(text[:200].dropna()) % 1 > 0
    if has_fraction.mean() > 0.5:
        numbers = coerce_numbers(text)
        max_non_numeric_count = max(MAX_NON_NUMERIC_FRACTION * len(text), int(len(text) >= 20))
        if (numbers.isna() & text.notna()).sum() <= max_non_numeric_count:
            return numbers
    return text


def coerce_numbers(text: pd.Series) -> pd.Series:
    """Return `text` as float64, with NaN for cells that are not plain numbers.

    `pandas.to_numeric` would do, but in pandas 2.3 a cell such as `9E2645222231` crashes the process.
    """
    cells = pc.utf8_trim_whitespace(pa.array(text, pa.string(), from_pandas=True))
    is_number = pc.match_substring_regex(cells, r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$")
    numbers = pc.if_else(is_number, cells, None).cast(pa.float64())
    return pd.Series(numbers.to_numpy(zero_copy_only=False), index=text.index)


def is_all_missing(column: pa.ChunkedArray) -> bool:
    """Return whether every cell is null, NaN or a missing-value marker."""
    if column.type != pa.string():
        return bool(pc.all(column.is_null(nan_is_null=True), min_count=0).as_py())
    return all(mask_missing(part).null_count == len(part) for part in (column[:PROBE_ROW_COUNT], column))


def find_case_aliases(columns: Sequence[pa.ChunkedArray]) -> dict[str, str]:
    """Map each category that a later column spells in another letter case to its first spelling.

    The result is empty if any one column distinguishes categories by case, since case may then be meaningful.
    """
    spellings: dict[str, str] = {}
    aliases = {}
    for column in columns:
        unique_cells = column.unique().drop_null()
        if len(unique_cells) > MAX_ALIASED_CATEGORY_COUNT:
            return {}
        categories = {category.casefold(): category for category in unique_cells.to_pylist()}
        if len(categories) < len(unique_cells):
            return {}
        for key, category in categories.items():
            if spellings.setdefault(key, category) != category:
                aliases[category] = spellings[key]
    return aliases


def replace_aliases(column: pa.ChunkedArray, aliases: Mapping[str, str]) -> pa.ChunkedArray:
    """Replace each cell that is a key of `aliases` with its value."""
    if not aliases:
        return column
    return pc.coalesce(pc.take(pa.array([*aliases.values()]), pc.index_in(column, pa.array([*aliases]))), column)


def find_first_non_number(column: pa.ChunkedArray) -> tuple[int, str]:
    """Return the row number, counted from 1, and the text of the first non-numeric cell."""
    is_number = pc.match_substring_regex(mask_missing(column), r"(?i)^[-+]?([\d.,]+(e[-+]?\d+)?|inf(inity)?)$")
    index = max(0, pc.index(is_number, False).as_py())
    return index + 1, column[index].as_py()
