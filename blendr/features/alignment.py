"""Validation of what a user's function or transformer returns, and restoration of its row order."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from blendr.arrays import convert_to_pandas
from blendr.errors import InputError
from blendr.features.categories import CategoryEncoder
from blendr.features.parsing import is_number
from blendr.typing import BoolArray, IntArray

PROBE_PAIR_COUNT = 64
REORDER_ADVICE = (
    "Keep the index (no reset_index after a sort; for a merge, how='left'), or keep the input columns in the result."
)


def convert_output(output: object, row_count: int, source_description: str) -> pd.DataFrame:
    """Return `output` as a frame with `row_count` rows and distinct text column names, or raise InputError."""
    output = output.toarray() if sparse.issparse(output) else convert_to_pandas(output)  # type: ignore[attr-defined]
    if not isinstance(output, pd.DataFrame | pd.Series | np.ndarray):
        raise InputError(
            f"{source_description} returned {type(output).__name__}. Return a DataFrame with a row for each row given."
        )
    frame = pd.DataFrame(output).rename(columns=str)
    if len(frame) != row_count:
        raise InputError(
            f"{source_description} made {len(frame):,} rows from {row_count:,}. Return one row for each row given."
        )
    if frame.columns.has_duplicates:
        duplicate_name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(
            f"{source_description} made more than one column named {duplicate_name!r}. Give each column its own name."
        )
    return frame


def restore_row_order(output: pd.DataFrame, frame: pd.DataFrame, source_description: str) -> tuple[pd.DataFrame, bool]:
    """Put the rows of `output` in the order of the input `frame`, by their index and by the input columns they kept.

    Returns
    -------
    output : DataFrame
        With a default index.
    is_verified : bool
        Whether the kept columns distinguish most rows, which proves the order.
    """
    output = _order_by_index(output, frame.index)
    kept_codes = _encode_kept_columns(output, frame)
    moved_names = [name for name, (before, after) in kept_codes.items() if not np.array_equal(before, after)]
    input_keys, output_keys = _combine_codes(list(kept_codes.values()), len(frame))
    distinct_count = int(input_keys.max(initial=0)) + 1
    # If the kept columns form other rows than before, one of them was shuffled on purpose.
    if not moved_names or not _is_permutation(input_keys, output_keys):
        return output, distinct_count > len(frame) / 2
    if distinct_count < len(frame) and distinct_count < pd.util.hash_pandas_object(frame, index=False).nunique():
        raise InputError(f"{source_description} changed the order of the rows of {moved_names[0]!r}. {REORDER_ADVICE}")
    row_order = np.empty(len(frame), dtype=np.int64)
    row_order[np.argsort(input_keys, kind="stable")] = np.argsort(output_keys, kind="stable")
    return output.take(row_order).reset_index(drop=True), True


def _order_by_index(output: pd.DataFrame, input_index: pd.Index) -> pd.DataFrame:
    labels = output.index.get_level_values(-1)  # `groupby.apply` puts the group keys before the input's labels
    if labels.dtype.kind in "iu" and labels.is_unique and not labels.equals(input_index):
        row_order = labels.get_indexer(input_index)
        if (row_order >= 0).all():
            output = output.take(row_order)
    return output.reset_index(drop=True)


def _encode_kept_columns(output: pd.DataFrame, frame: pd.DataFrame) -> dict[str, tuple[IntArray, IntArray]]:
    """Return (input codes, output codes) of each column that holds the same values as before, in any order."""
    kept_codes = {}
    for name in frame.columns.intersection(output.columns):
        encoder, input_codes = CategoryEncoder.fit_transform(frame[name])
        output_codes = encoder.transform(output[name])
        if _is_permutation(input_codes, output_codes):
            kept_codes[name] = (input_codes, output_codes)
    return kept_codes


def _combine_codes(code_pairs: list[tuple[IntArray, IntArray]], row_count: int) -> tuple[IntArray, IntArray]:
    keys = np.zeros(2 * row_count, dtype=np.int64)
    for pair in code_pairs:
        keys = pd.factorize(keys * (row_count + 2) + np.concatenate(pair))[0]
    return keys[:row_count], keys[row_count:]


def _is_permutation(first_codes: IntArray, second_codes: IntArray) -> bool:
    return np.array_equal(np.bincount(first_codes), np.bincount(second_codes))


def check_row_order(
    apply: Callable[[pd.DataFrame], pd.DataFrame | None],
    frame: pd.DataFrame,
    output: pd.DataFrame,
    source_description: str,
) -> None:
    """Raise InputError if a function that kept neither index nor columns reordered its rows.

    Swapping two adjacent input rows must change the output at those positions. `apply` returns None if it fails.
    """
    candidates = np.flatnonzero(~compare_rows(output.iloc[1:], output.iloc[:-1]) & ~_equals_next_row(frame))[::4]
    first_indices = np.random.default_rng(0).permutation(candidates)[:PROBE_PAIR_COUNT]
    row_order = np.arange(len(frame))
    row_order[first_indices], row_order[first_indices + 1] = first_indices + 1, first_indices
    swapped_output = apply(frame.take(row_order).set_axis(frame.index))
    if swapped_output is None:
        return
    unchanged_mask = compare_rows(output, swapped_output)
    unchanged_pair_count = np.count_nonzero(unchanged_mask[first_indices] & unchanged_mask[first_indices + 1])
    if unchanged_pair_count <= max(2, 0.05 * len(first_indices)):
        return
    # Columns that do not depend on the input, such as stored predictions, do not follow a swap either.
    constant_output = apply(frame.take(np.zeros(len(frame), dtype=int)).set_axis(frame.index))
    if constant_output is not None and len(find_changed_columns(output, constant_output)) == output.shape[1]:
        raise InputError(f"{source_description} changed the order of the rows. {REORDER_ADVICE}")


def _equals_next_row(frame: pd.DataFrame) -> BoolArray:
    return compare_rows(frame.iloc[1:], frame.iloc[:-1])


def compare_rows(first: pd.DataFrame, second: pd.DataFrame) -> BoolArray:
    """Return the mask of the rows that are equal in all shared columns, by position."""
    equal_mask = np.ones(len(first), dtype=bool)
    for name in first.columns.intersection(second.columns):
        equal_mask &= _compare_values(first[name], second[name])
    return equal_mask


def find_changed_columns(first: pd.DataFrame, second: pd.DataFrame) -> list[str]:
    """Return the names of the shared columns whose values differ beyond rounding, by position."""
    shared_names = first.columns.intersection(second.columns)
    return [name for name in shared_names if not _compare_values(first[name], second[name]).all()]


def _compare_values(first: pd.Series, second: pd.Series) -> BoolArray:
    if not (is_number(first) and is_number(second)):
        encoder, codes = CategoryEncoder.fit_transform(first)
        return np.asarray(codes == encoder.transform(second))
    first_values, second_values = (column.to_numpy(float, na_value=np.nan) for column in (first, second))
    magnitudes = np.abs(first_values[np.isfinite(first_values)])
    tolerance = 1e-5 if first.dtype == np.float32 else 1e-9
    scale = np.median(magnitudes) if len(magnitudes) else 0
    return np.asarray(np.isclose(first_values, second_values, tolerance, tolerance * scale, equal_nan=True))
