"""Content digests. A column's digest does not depend on the file format, line endings, dtype or pandas version."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from blendr.errors import InputError
from blendr.tables.columns import read_concatenated_column
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray, FloatArray

DIGEST_LENGTH = 32
COLUMN_DIGEST_LENGTH = 12


def compute_digest(*parts: bytes | AnyArray) -> str:
    """Return a hexadecimal digest of the concatenated bytes of `parts`."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return hasher.hexdigest()[:DIGEST_LENGTH]


def digest_file(path: Path) -> bytes:
    """Return the SHA-256 digest of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def encode_ids(ids: pa.Array) -> bytes:
    """Return `ids` as UTF-8, separated by null bytes."""
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(ids)], ids), "\0")[0]
    return bytes(joined.as_buffer())


def round_fractions(values: AnyArray) -> FloatArray:
    """Return `values` as float64, with non-integers rounded to single precision.

    `pandas.read_csv` followed by `to_csv` changes the last digits of floats, which must not count as an edit.
    """
    exact = np.asarray(values, dtype=np.float64)
    with np.errstate(over="ignore"):
        rounded = np.where(exact == np.rint(exact), exact, exact.astype(np.float32))
    return np.where(np.isnan(rounded), np.nan, rounded + 0.0)  # one bit pattern each for NaN and zero


def digest_columns(files: Sequence[TableFile], names: Sequence[str]) -> dict[str, str]:
    """Return the digest of each named column of the concatenated `files`."""
    return {name: _digest_values(_read_column(files, name)) for name in names}


def _read_column(files: Sequence[TableFile], name: str) -> pd.Series:
    try:
        return read_concatenated_column(files, name, is_feature=True)
    except InputError:  # a column that no model can read must not prevent importing and blending
        return pd.concat([file.read_text(name).to_pandas() for file in files])


def _digest_values(column: pd.Series) -> str:
    if column.dtype.kind in "biuf":
        values: AnyArray = round_fractions(column.to_numpy(np.float64, na_value=np.nan))
    elif column.dtype.kind == "M":
        values = column.to_numpy("datetime64[us]").view(np.int64)
    else:
        values = pd.util.hash_array(column.astype(str).where(column.notna(), "").to_numpy(object))
    return compute_digest(values)[:COLUMN_DIGEST_LENGTH]
