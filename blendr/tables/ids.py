"""Match rows by id. Ids are text."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from blendr.errors import InputError, format_truncated_list
from blendr.tables.table_file import TableFile
from blendr.tables.type_inference import PROBE_ROW_COUNT
from blendr.typing import BoolArray, FloatArray, IntArray


def convert_to_ids(values: object) -> pa.Array:
    """Convert array-like `values` to one array of text, with nulls for missing values."""
    if isinstance(values, pd.Index) and values.dtype.kind in "OMb":
        values = values.astype(str).where(values.notna())
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    column: pa.Array = values if is_arrow else pa.array(np.asarray(values), from_pandas=True)
    column = column.cast(pa.string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def join_id_parts(parts: Sequence[object], exact: bool = False) -> pa.Array:
    """Return one id per row from the columns of a key: `3|north` for a composite key, null if any part is null.

    Unless `exact`, the part `3.0` becomes `3`, since the two also match in a single id column.
    """
    columns = [convert_to_ids(part) for part in parts]
    if len(columns) == 1:
        return columns[0]
    if not exact:
        columns = [pc.replace_substring_regex(column, r"^(-?\d+)\.0+$", r"\1") for column in columns]
    escaped_columns = [pc.replace_substring_regex(column, r"([|\\])", r"\\\1") for column in columns]
    return pc.binary_join_element_wise(*escaped_columns, "|")


def has_ids(table: TableFile, id_columns: Sequence[str]) -> bool:
    """Return whether `id_columns` is non-empty and `table` has all of them."""
    return bool(id_columns) and all(name in table for name in id_columns)


def read_ids(table: TableFile, id_columns: Sequence[str]) -> pa.Array:
    """Return the id of each row of `table`, as text."""
    return join_id_parts([table.read_text(name) for name in id_columns])


def check_ids(ids: pa.Array, source_description: object) -> pa.Array:
    """Return `ids`, or raise `InputError` if one is missing or repeated."""
    if ids.null_count:
        row_number = pc.index(ids.is_null(), True).as_py() + 1
        raise InputError(
            f"{source_description} has no id in {ids.null_count:,} rows, first in row {row_number}. "
            "Fill or remove them."
        )
    numbers = _convert_to_exact_numbers(ids)
    if numbers is not None and (numbers[1:] > numbers[:-1]).all():  # the usual case, which needs no hash table
        return ids
    counts = ids.value_counts()
    if len(counts) < len(ids):
        repeated_ids = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        listing = format_truncated_list(repeated_ids.to_pylist())
        raise InputError(f"{source_description} repeats the id {listing}. Give each row its own id.")
    return ids


class IdIndex:
    """An index of rows by id. Ids also match as numbers: `615.0` matches `615`, and `7` matches `007`."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids
        # Files from one source tend to share a row order.
        self._last_lookup: tuple[pa.Array, IntArray] = (ids, np.arange(len(ids)))

    @cached_property
    def _numeric_index(self) -> pd.Index | None:
        """The ids as numbers, if they are numeric and remain distinct."""
        numbers = _convert_to_exact_numbers(self.ids)
        if numbers is None or not (index := pd.Index(numbers)).is_unique:
            return None
        index.get_indexer(numbers[:1])  # builds the hash table now, because that is not thread-safe
        return index

    def may_contain(self, ids: pa.Array) -> bool:
        """Test only the first id, to avoid a search that would find nothing."""
        first_number = _convert_to_exact_numbers(ids[:1])
        if first_number is not None and self._numeric_index is not None:
            return first_number[0] in self._numeric_index
        last_ids = self._last_lookup[0]
        return bool(ids[0] == last_ids[0] or pc.index(self.ids, ids[0]).as_py() >= 0)

    def find_rows(self, ids: pa.Array) -> IntArray:
        """Return the row index of each of `ids`, or -1."""
        last_ids, row_indices = self._last_lookup
        if ids.equals(last_ids):
            return row_indices
        if self._numeric_index is not None and (numbers := _convert_to_exact_numbers(ids)) is not None:
            row_indices = self._numeric_index.get_indexer(numbers)
        else:
            row_indices = pc.index_in(ids, self.ids).fill_null(-1).to_numpy()
        if row_indices.min(initial=0) >= 0:
            self._last_lookup = (ids, row_indices)
        return np.asarray(row_indices)


def _convert_to_exact_numbers(ids: pa.Array) -> FloatArray | None:
    """Return `ids` as float64, or None if one is not a number or is too large to be exact."""
    try:
        ids[:PROBE_ROW_COUNT].cast(pa.float64())
        numbers: FloatArray = ids.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return numbers if len(ids) and np.abs(numbers).max() < 2**53 else None


def create_unknown_ids_error(ids: pa.Array, row_indices: IntArray, source_description: object) -> InputError:
    """Return the error that lists the `ids` whose entry in `row_indices` is -1."""
    unknown_ids = ids.filter(pa.array(row_indices < 0))
    return InputError(
        f"{source_description} has {len(unknown_ids):,} ids that are not among those rows: "
        f"{format_truncated_list(unknown_ids[:5].to_pylist())}. Check that it is the right file."
    )


def match_ids(
    expected_ids: pa.Array, ids: pa.Array, source_description: object, required_mask: BoolArray | None = None
) -> IntArray:
    """Find each expected id in `ids`.

    Parameters
    ----------
    expected_ids, ids : pyarrow.Array of str
        Each of `ids` must be expected, and occur once.
    source_description : object
        The origin of `ids`, for error messages.
    required_mask : ndarray of shape (expected_count,), optional
        The expected ids that must be present; by default, all.

    Returns
    -------
    ndarray of shape (expected_count,)
        The index in `ids` of each expected id, or -1.
    """
    if ids.equals(expected_ids):
        return np.arange(len(expected_ids))
    row_indices = IdIndex(expected_ids).find_rows(check_ids(ids, source_description))
    if (row_indices < 0).any():
        raise create_unknown_ids_error(ids, row_indices, source_description)
    check_ids(expected_ids.take(row_indices), source_description)  # `7` and `7.0` would match the same row
    indices = np.full(len(expected_ids), -1)
    indices[row_indices] = np.arange(len(row_indices))
    missing_mask = indices < 0 if required_mask is None else (indices < 0) & required_mask
    if missing_mask.any():
        missing_ids = expected_ids.filter(pa.array(missing_mask)).to_pylist()
        raise InputError(
            f"{source_description} lacks {len(missing_ids):,} ids: {format_truncated_list(missing_ids)}. "
            "Give a row for each."
        )
    return indices
