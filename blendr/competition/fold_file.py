"""The format of `folds.csv`. docs/competition.md describes its columns."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from blendr.competition.digests import compute_digest
from blendr.data.folds import Folds
from blendr.data.splitting import validate_folds
from blendr.errors import InputError
from blendr.tables.columns import read_concatenated_column
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray, IntArray

FOLD_FILE_COLUMNS = {"id", "fold", "time_rank", "gap", "splits"}
ROLE_SYMBOLS = np.frombuffer(b".TV", np.uint8)  # ascending, and indexed by `Role`


def format_folds(ids: pa.Array, folds: Folds, has_time_column: bool) -> bytes:
    """Return the content of the folds file for the train rows `ids`."""
    columns = {"id": ids.to_pandas(), "fold": folds.row_folds}
    if folds.time_ranks is not None and not has_time_column:
        columns["time_rank"] = folds.time_ranks
    if folds.gap:
        columns["gap"] = folds.gap
    if folds.split_roles is not None:
        symbols = np.ascontiguousarray(ROLE_SYMBOLS[folds.split_roles])
        columns["splits"] = symbols.view(f"S{len(folds)}")[:, 0].astype(str)
    text: str = pd.DataFrame(columns).to_csv(index=False, lineterminator="\n")
    return text.encode()


def digest_folds(folds: Folds, has_time_column: bool) -> str:
    """Return a digest of what the folds file holds. Plain folds have the digest of their `row_folds` alone."""
    arrays = (folds.row_folds, None if has_time_column else folds.time_ranks, folds.split_roles)
    gap = f"gap {folds.gap}".encode() if folds.gap else b""
    return compute_digest(*(array for array in arrays if array is not None), gap)


def parse_folds(
    table: TableFile, row_indices: IntArray, create_folds: Callable[[AnyArray, AnyArray | None], Folds]
) -> Folds:
    """Return the folds in the rows `row_indices` of a folds file. `create_folds` is `Competition.create_folds`."""

    def read_values(name: str) -> AnyArray:
        return np.asarray(read_concatenated_column([table], name))[row_indices]

    gaps = read_values("gap") if "gap" in table else np.zeros(1, dtype=int)
    if gaps.dtype.kind != "i" or not 0 <= gaps.min() == gaps.max():
        raise InputError(f"Column 'gap' of {table.path} must hold the same integer >= 0 in every row. Correct it.")
    time_ranks = read_values("time_rank") if "time_rank" in table else None
    split_roles = _parse_roles(table)[row_indices] if "splits" in table else None
    folds = replace(create_folds(read_values("fold"), time_ranks), gap=int(gaps[0]), split_roles=split_roles)
    if folds.gap and folds.time_ranks is None:
        raise InputError(f"{table.path} has a gap, which needs a time column. Name the column with --time.")
    validate_folds(folds)
    return folds


def _parse_roles(table: TableFile) -> IntArray:
    cells = table.read_text("splits").fill_null("").to_pylist()
    text, split_count = "".join(cells), len(cells[0])
    if not re.fullmatch("[.TV]+", text) or set(map(len, cells)) != {split_count}:
        raise InputError(
            f"Column 'splits' of {table.path} must hold one of T, V and . for each split, in every row. Restore it."
        )
    symbols = np.frombuffer(text.encode(), np.uint8).reshape(-1, split_count)
    return np.searchsorted(ROLE_SYMBOLS, symbols).astype(np.int8)
