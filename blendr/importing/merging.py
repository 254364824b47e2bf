"""Merging of one split's fragments: OOF folds are concatenated; repeats and per-fold test predictions are averaged."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from blendr.competition.competition import Competition
from blendr.errors import InputError, format_truncated_list
from blendr.importing.errors import IncompleteGroupError
from blendr.importing.fragments import PredictionFragment
from blendr.importing.grouping import group_by
from blendr.importing.numpy_files import DEFAULT_COLUMN_NAME
from blendr.store.fold_test import sample_fold_test
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

_RowSelection: TypeAlias = BoolArray | slice


@dataclass
class MergedPredictions:
    """One model's predictions for one split, in the competition's row order.

    Attributes
    ----------
    values : ndarray of shape (row_count, output_count)
        NaN in train rows that belong to no validation fold.
    fold_ids : ndarray of shape (row_count,) or None
        The OOF fold of each row according to the files, numbered from 0; -1 for a row that they omit.
    fold_test : ndarray of shape (fold_count, sample_row_count, output_count) or None
        A sample of each fold's test predictions, if `values` is their mean.
    note : str
        The files, columns and row matching that were used.
    """

    values: FloatArray
    fold_ids: IntArray | None
    fold_test: FloatArray | None
    note: str


class _Preference(NamedTuple):
    """Sort key of a version: the lowest is used."""

    name_key: tuple[int, ...]
    is_matched_by_position: bool


def merge_fragments(competition: Competition, fragments: list[PredictionFragment]) -> MergedPredictions:
    """Merge the fragments of one model and one split.

    The fragments may contain several versions of the predictions, such as `test_x.npy` and `sub_x.csv`. The version
    with the most specific name is used, and versions with equally specific names must agree.
    """
    versions = sorted(group_by(fragments, _get_version_key), key=_get_preference)
    preferred_version, *other_versions = versions
    merged = _merge_version(competition, preferred_version)
    for version in other_versions:
        is_tied = _get_preference(version).name_key == _get_preference(preferred_version).name_key
        if is_tied and not _are_close(merged.values, _merge_version(competition, version).values):
            raise InputError(
                f"{_describe_sources(preferred_version)} and {_describe_sources(version)} contain different "
                f"{version[0].split} predictions under one name. "
                "Import them one at a time with --name, or select a column with --column."
            )
        merged.note += f"; {_describe_sources(version)} not used"
    return merged


def _are_close(first: FloatArray, second: FloatArray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True)


def _get_version_key(fragment: PredictionFragment) -> Hashable:
    """Return a key that is equal for fragments that are folds or repeats of the same predictions."""
    path, parsed_path, parsed_name = fragment.source.path, fragment.source.parsed_path, fragment.parsed_name
    file_key = (parsed_path.precedence, path.suffix) if parsed_path.is_partial else path
    column_key = None if parsed_name.is_partial else tuple(fragment.columns)
    return file_key, parsed_name.precedence, column_key


def _get_preference(version: list[PredictionFragment]) -> _Preference:
    fragment = version[0]
    parsed_path, parsed_name = fragment.source.parsed_path, fragment.parsed_name
    name_key = (parsed_path.precedence, parsed_name.precedence, parsed_path.is_partial, parsed_name.is_partial)
    return _Preference(name_key, is_matched_by_position=not fragment.row_match.key_columns)


def _describe_sources(fragments: list[PredictionFragment]) -> str:
    paths = list(dict.fromkeys(fragment.source.path for fragment in fragments))
    columns = list(dict.fromkeys(column for fragment in fragments for column in fragment.columns))
    description = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more files"
    if paths[0].suffix.lower() == ".npy" and columns == [DEFAULT_COLUMN_NAME]:
        return description
    noun = "column" if len(columns) == 1 else "columns"
    return f"{description} ({noun} {format_truncated_list(columns, 3)})"


def _format_note(fragments: list[PredictionFragment], repeat_count: int) -> str:
    first = fragments[0]
    key_columns = first.row_match.key_columns
    clauses = [
        _describe_sources(fragments),
        f"rows by {format_truncated_list(key_columns)}" if key_columns else "rows by position",
    ]
    if repeat_count > 1:
        clauses.append(f"the mean of {repeat_count}")
    elif len(fragments) > 1:
        clauses.append(f"{len(fragments)} folds joined")
    return "; ".join([f"{first.split}: {', '.join(clauses)}", *first.notes])


def _merge_version(competition: Competition, fragments: list[PredictionFragment]) -> MergedPredictions:
    source_description = _describe_sources(fragments)
    if len({fragment.values.shape[1] for fragment in fragments}) > 1:
        raise InputError(f"{source_description} differ in their column count. Save all folds with the same columns.")
    is_oof = fragments[0].split == "OOF"
    ids = competition.ids if is_oof else competition.test_ids
    assert ids is not None
    required_mask = competition.folds.oof_mask if is_oof else np.ones(len(ids), dtype=bool)

    selections = list(zip(fragments, _select_predicted_rows(fragments), strict=True))
    row_indices = _concatenate_arrays([fragment.row_match.indices[rows] for fragment, rows in selections])
    values = _concatenate_arrays([fragment.values[rows] for fragment, rows in selections])
    merged_values, repeat_count = values, 1
    is_aligned = len(row_indices) == len(ids) and (row_indices[1:] > row_indices[:-1]).all() and required_mask.all()
    if not is_aligned:
        repeat_count = _validate_repeat_count(row_indices, required_mask, ids, source_description)
        merged_values = _average_by_row(values, row_indices, repeat_count, required_mask)

    fold_ids, fold_test = None, None
    fold_numbers = _get_fold_numbers(selections)
    if fold_numbers is not None:
        if not is_oof:
            fold_test = _build_fold_test(values, row_indices, fold_numbers, len(ids))
        elif repeat_count == 1:
            fold_ids = _encode_fold_ids(fold_numbers, row_indices, len(ids))
        elif _has_every_fold_per_row(row_indices, fold_numbers, repeat_count):
            raise InputError(
                f"{source_description} has a prediction of every fold's model for each train row, so most are not "
                "out of fold. Keep only the prediction of each row's validation fold."
            )
    return MergedPredictions(merged_values, fold_ids, fold_test, _format_note(fragments, repeat_count))


def _concatenate_arrays(arrays: list[AnyArray]) -> AnyArray:
    """Concatenate `arrays`. If there is only one, it is returned without a copy."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _select_predicted_rows(fragments: list[PredictionFragment]) -> list[_RowSelection]:
    """Return the rows that each fragment predicts. A per-fold OOF may be padded with NaN or zeros in other folds."""
    if fragments[0].split == "test" or len(fragments) == 1:
        return [slice(None)] * len(fragments)
    present_masks = [np.asarray(~np.isnan(fragment.values).all(axis=1)) for fragment in fragments]
    first_indices = fragments[0].row_match.indices
    have_same_rows = all(np.array_equal(fragment.row_match.indices, first_indices) for fragment in fragments)
    if have_same_rows and all(mask.all() for mask in present_masks):
        nonzero_masks = np.array([fragment.values.any(axis=1) for fragment in fragments])
        is_zero_padded = nonzero_masks.sum(axis=0).max() == 1
        if is_zero_padded:
            fragment_index_by_row = nonzero_masks.argmax(axis=0)
            return [fragment_index_by_row == index for index in range(len(fragments))]
    return list(present_masks)


def _validate_repeat_count(
    row_indices: IntArray, required_mask: BoolArray, ids: pa.Array, source_description: str
) -> int:
    """Return the number of predictions per row, which must be equal for all required rows."""
    counts = np.bincount(row_indices, minlength=len(ids))
    required_counts = counts if required_mask.all() else counts[required_mask]
    if required_counts.min() == required_counts.max() > 0:
        return int(required_counts[0])

    modal_count = int(np.bincount(required_counts[required_counts > 0], minlength=2).argmax())
    if (counts > modal_count).any():
        repeated_ids = ids.filter(pa.array(counts > modal_count)).to_pylist()
        raise InputError(
            f"{source_description} repeats the id {format_truncated_list(repeated_ids)}. "
            "Give each row once, or all equally often."
        )
    missing_mask = (counts < max(modal_count, 1)) & required_mask
    missing_ids = ids.filter(pa.array(missing_mask)).to_pylist()
    raise IncompleteGroupError(
        f"{source_description} lacks {len(missing_ids):,} ids: {format_truncated_list(missing_ids)}. "
        "Import the files of all folds together."
    )


def _average_by_row(
    values: FloatArray, row_indices: IntArray, repeat_count: int, required_mask: BoolArray
) -> FloatArray:
    """Return the mean prediction of each competition row, and NaN in the rows that are not required."""
    row_count = len(required_mask)
    if repeat_count == 1:
        means = np.empty((row_count, values.shape[1]), values.dtype)
        means[row_indices] = values
    else:
        sums = [np.bincount(row_indices, weights=column, minlength=row_count) for column in values.T]
        means = np.column_stack(sums) / repeat_count
    means[np.flatnonzero(~required_mask)] = np.nan
    return means


def _get_fold_numbers(selections: list[tuple[PredictionFragment, _RowSelection]]) -> IntArray | None:
    """Return the fold of each selected row, or None unless every fragment specifies it."""
    fold_numbers: list[IntArray] = []
    for fragment, rows in selections:
        # In the name of a single file, `fold5` is the fold count.
        if len(selections) > 1 and fragment.fold_number is not None:
            fold_numbers.append(np.full(len(fragment.row_match.indices[rows]), fragment.fold_number))
        elif fragment.fold_ids is not None:
            fold_numbers.append(fragment.fold_ids[rows])
        else:
            return None
    return np.concatenate(fold_numbers)


def _encode_fold_ids(fold_numbers: IntArray, row_indices: IntArray, row_count: int) -> IntArray:
    """Return each competition row's fold, renumbered from 0, and -1 for a row without one."""
    fold_by_row = np.full(row_count, -1, np.int32)
    fold_by_row[row_indices] = fold_numbers
    _, fold_ids = np.unique(fold_by_row, return_inverse=True)
    if fold_by_row.min() < 0:
        fold_ids -= 1
    return fold_ids.astype(np.int32)


def _build_fold_test(
    values: FloatArray, row_indices: IntArray, fold_numbers: IntArray, row_count: int
) -> FloatArray | None:
    """Return a sample of each fold's test predictions, or None unless every fold predicts all rows equally often."""
    all_rows_mask = np.ones(row_count, dtype=bool)
    fold_predictions = []
    for fold_number in np.unique(fold_numbers):
        fold_mask = fold_numbers == fold_number
        counts = np.bincount(row_indices[fold_mask], minlength=row_count)
        if counts.min() != counts.max():
            return None
        fold_predictions.append(_average_by_row(values[fold_mask], row_indices[fold_mask], counts[0], all_rows_mask))
    return sample_fold_test(fold_predictions)


def _has_every_fold_per_row(row_indices: IntArray, fold_numbers: IntArray, repeat_count: int) -> bool:
    """Return whether each row occurs once under every fold, which repeated cross-validation almost never gives."""
    if repeat_count != len(np.unique(fold_numbers)):
        return False
    distinct_pairs = np.unique(np.column_stack([row_indices, fold_numbers]), axis=0)
    return len(distinct_pairs) == repeat_count * len(np.unique(row_indices))
