"""The supported file formats, their size limits, and the readers of the binary ones."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from blendr.errors import BlendrError, InputError
from blendr.files import CORRUPT_FILE_ERRORS

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
FEATHER_SUFFIXES = (".feather", ".ftr", ".arrow", ".ipc")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
COMPRESSION_PATTERN = r"(\.(gz|bz2|xz|zst|zip))?"
JSON_LINES_PATTERN = rf"\.(jsonl|ndjson){COMPRESSION_PATTERN}"
TABLE_SUFFIX_PATTERN = "|".join(
    [
        rf"\.(csv|tsv|txt){COMPRESSION_PATTERN}",
        JSON_LINES_PATTERN,
        r"\.(zip|gz|xlsx)",
        *map(re.escape, PARQUET_SUFFIXES + FEATHER_SUFFIXES),
    ]
)
MAX_ROW_COUNT = 200_000_000
MAX_COLUMN_COUNT = 100_000
MAX_CELL_COUNT = 5_000_000_000
READ_ERRORS = (*CORRUPT_FILE_ERRORS, pa.ArrowException, csv.Error)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any library's exception for a corrupt file into one `InputError`."""
    try:
        yield
    except BlendrError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text; it may be UTF-16 or Windows-1252. Save it again as 'CSV UTF-8' or Parquet."
        ) from error
    except READ_ERRORS as error:
        raise InputError(f"Cannot read {path}: {str(error)[:200]}. Save or download it again.") from error


def check_size(path: Path, row_count: int, column_count: int) -> None:
    """Raise `InputError` if a table of this shape exceeds a limit."""
    if row_count > MAX_ROW_COUNT or column_count > MAX_COLUMN_COUNT or row_count * column_count > MAX_CELL_COUNT:
        raise InputError(
            f"{path} is too large: the limits are {MAX_ROW_COUNT:,} rows, {MAX_COLUMN_COUNT:,} columns "
            f"and {MAX_CELL_COUNT:,} cells. Keep only what is needed."
        )


def check_format(path: Path) -> None:
    """Raise `InputError`, with a way to convert the file, if `path` is a pickle or an unsupported spreadsheet."""
    suffix = path.suffix.lower()
    if {part.lower() for part in path.suffixes[-2:]} & set(PICKLE_SUFFIXES):
        library = {".joblib": "joblib", ".pt": "torch", ".pth": "torch"}.get(suffix)
        loader = f"__import__({library!r}).load" if library else "pd.read_pickle"
        raise InputError(
            f"{path} is a pickle, which can run any code when it is read. If you trust it, convert it in Python: "
            f"import pandas as pd; pd.DataFrame({loader}({str(path)!r})).to_csv({str(path.with_suffix('.csv'))!r})"
        )
    if suffix in (".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet in an unsupported format. Save it as .xlsx or 'CSV UTF-8'.")


def read_parquet(path: Path) -> pa.Table:
    """Read a Parquet file, after checking its size."""
    with pyarrow.parquet.ParquetFile(path) as file:
        check_size(path, file.metadata.num_rows, file.metadata.num_columns)
        return _restore_range_index(file.read())


def read_feather(path: Path) -> pa.Table:
    """Read a Feather file, checking its size after each batch."""
    with pa.OSFile(str(path)) as source:
        file = pa.ipc.open_file(source)
        batches, row_count = [], 0
        for index in range(file.num_record_batches):
            batches.append(file.get_batch(index))
            row_count += len(batches[-1])
            check_size(path, row_count, len(file.schema))
        return _restore_range_index(pa.Table.from_batches(batches, file.schema))


def _restore_range_index(table: pa.Table) -> pa.Table:
    """Add a named RangeIndex as a column, because pandas saves one only as metadata."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and isinstance(index["name"], str) and index["name"] not in table.column_names:
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == len(table):
                table = table.add_column(0, index["name"], pa.array(np.arange(ids.start, ids.stop, ids.step)))
    return table
