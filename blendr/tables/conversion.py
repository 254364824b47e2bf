"""Convert JSON Lines and Excel workbooks to text cells, so that they are parsed like a CSV file."""

import json
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa

from blendr.errors import InputError, format_truncated_list
from blendr.files import check_archive
from blendr.tables.formats import check_size


def parse_json_lines(content: pa.Buffer, path: Path) -> pa.Table:
    """Return a table of text with one row per JSON object. Numbers keep their digits, so ids stay exact."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    records = []
    for line_number, line in enumerate(str(content, "utf-8-sig").split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line)
        except json.JSONDecodeError as error:
            raise InputError(f"Line {line_number:,} of {path} is not valid JSON: {error.msg}. Correct it.") from error
        if not isinstance(record, dict):
            raise InputError(f"Line {line_number:,} of {path} is not a JSON object. Write one object per line.")
        records.append(record)
    names = dict.fromkeys(name for record in records for name in record)
    if not names:
        raise InputError(f"{path} is empty. Save the table again.")
    check_size(path, len(records), len(names))
    columns = [pa.array([_format_json_value(record.get(name)) for record in records], pa.string()) for name in names]
    return pa.table(columns, [name.strip() for name in names])


def _format_json_value(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def convert_workbook_to_csv(path: Path) -> bytes:
    """Return the one sheet that holds a table, as CSV."""
    check_archive(path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which hold no data
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    sheet_names = [name for name, sheet in sheets.items() if not sheet.empty]
    sheet_names = [name for name in sheet_names if min(sheets[name].shape) > 1] or sheet_names  # skips a "Read me"
    if len(sheet_names) != 1:
        raise InputError(
            f"{path} must have exactly one sheet with a table; got {format_truncated_list(sheet_names) or 'none'}. "
            "Save the table's sheet as its own file."
        )
    cells = sheets[sheet_names[0]].map(_format_workbook_cell)
    text: str = cells.to_csv(header=False, index=False)
    return text.encode()


def _format_workbook_cell(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else str(value).removesuffix(" 00:00:00")
