"""Build folds from a count, a fold per row, or a splitter or its splits, respecting groups and times."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blendr.data.explicit_splits import Split, convert_splits, summarize_splits, validate_splits
from blendr.data.folds import Folds, build_split_roles
from blendr.data.metric_groups import divides_groups, merge_metric_groups
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.tables.dates import convert_to_timestamps
from blendr.typing import AnyArray, IntArray

DEFAULT_FOLD_COUNT = 5
FOLD_SEED = 42  # the seed that competitors commonly share
MAX_SPLIT_COUNT = 1000  # for a workspace, where each split is one fit of every member


@runtime_checkable
class Splitter(Protocol):
    """A scikit-learn cross-validator."""

    def split(self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Iterable[Split]:
        """Yield (train indices, validation indices)."""


FoldsLike: TypeAlias = int | ArrayLike | Splitter | Iterable[Split] | Folds | None


class _FoldRequest(NamedTuple):
    folds: object
    repeats: int
    is_for_training: bool


def make_folds(
    target: Target,
    folds: FoldsLike = None,
    groups: ArrayLike | None = None,
    time: ArrayLike | None = None,
    *,
    gap: int = 0,
    repeats: int = 1,
    is_for_training: bool = False,
) -> Folds:
    """Build and validate the folds of the rows of `target`.

    Parameters
    ----------
    target : Target
        The labels, which stratify the folds. Its metric groups stay whole where the other arguments allow it.
    folds : int, array-like of shape (row_count,), splitter, iterable of splits or Folds, optional
        A fold count (5 by default), the fold of each row, or (train indices, validation indices) pairs.
    groups : array-like of shape (row_count,), optional
        Rows of one group share a fold.
    time : array-like of shape (row_count,), optional
        Numbers or dates. Each fold is then predicted from earlier folds only.
    gap : int, default 0
        The number of distinct times left out before each fold.
    repeats : int, default 1
        The number of differently shuffled partitions, for a fold count.
    is_for_training : bool, default False
        Whether to keep given splits exactly, for fitting members. Otherwise they must partition the validation rows.

    Returns
    -------
    Folds
    """
    row_count = len(target)
    if isinstance(folds, Folds):
        _validate_column(folds.row_folds, "folds", row_count)
        return folds
    folds = DEFAULT_FOLD_COUNT if folds is None else folds
    _validate_options(folds, gap, repeats, has_time=time is not None)
    group_ids = None if groups is None else pd.factorize(_validate_column(groups, "groups", row_count), sort=True)[0]
    time_ranks = None if time is None else _rank_times(_validate_column(time, "time", row_count))
    unassigned = Folds(np.zeros(row_count, np.int32), time is not None, group_ids, time_ranks, int(gap))
    result = _assign_with_metric_groups(unassigned, target, _FoldRequest(folds, repeats, is_for_training))
    validate_folds(result)
    # Groups that only happen to be in time order do not say which rows are earlier.
    return replace(result, group_ids=None) if result.is_time_ordered and time is None else result


def _validate_options(folds: object, gap: int, repeats: int, has_time: bool) -> None:
    if not isinstance(gap, Integral) or gap < 0:
        raise InputError(f"gap must be a number of distinct times, 0 or more; got {gap!r}.")
    if gap and not has_time:
        raise InputError(f"gap needs a time column; got gap={gap} without one. Name the column with --time.")
    if not isinstance(repeats, Integral) or repeats < 1:
        raise InputError(f"repeats must be an integer, 1 or more; got {repeats!r}.")
    if repeats > 1 and (has_time or not isinstance(folds, Integral)):
        raise InputError("repeats needs a fold count and no time column, because it reshuffles the rows. Remove it.")


def _assign_with_metric_groups(unassigned: Folds, target: Target, request: _FoldRequest) -> Folds:
    merged = merge_metric_groups(unassigned, target.metric_group_ids)
    if merged is unassigned:
        return _assign_folds(unassigned, target, request)
    max_fold_count = np.max(np.asarray(merged.unit_ids)) + 1 - merged.is_time_ordered
    if isinstance(request.folds, Integral) and int(request.folds) > max_fold_count:
        return _assign_folds(unassigned, target, request)
    result = _assign_folds(merged, target, request)
    partitions = [result.row_folds] if result.split_roles is None else result.split_roles.T
    if any(divides_groups(partition, merged.unit_ids) for partition in partitions):
        return replace(result, group_ids=unassigned.group_ids, period_ids=None)
    return result


def _assign_folds(unassigned: Folds, target: Target, request: _FoldRequest) -> Folds:
    folds = request.folds
    if isinstance(folds, Integral):
        return _create_repeated_folds(unassigned, target, int(folds), request.repeats)
    if isinstance(folds, Splitter) and not isinstance(folds, str):
        max_count = MAX_SPLIT_COUNT + 1 if request.is_for_training else None  # LeavePOut can be practically endless
        folds = islice(_run_splitter(folds, unassigned, target), max_count)
    if isinstance(folds, Iterable) and not hasattr(folds, "__array__"):
        folds = list(folds)
    if isinstance(folds, list) and folds and isinstance(folds[0], tuple | list):
        return _assign_splits(unassigned, folds, request.is_for_training)
    labels = _validate_column(folds, "folds", len(target))
    return unassigned.with_row_folds(_encode_fold_labels(labels, unassigned.is_time_ordered).astype(np.int32))


def _run_splitter(splitter: Splitter, unassigned: Folds, target: Target) -> Iterator[Split]:
    """Yield the splits of `splitter`, which gets the rows in time order if they have times."""
    order = np.arange(len(target))
    if unassigned.time_ranks is not None and type(splitter).__name__ != "PredefinedSplit":
        order = np.argsort(unassigned.time_ranks, kind="stable")
    strata = target.y[:, 0] if target.task.kind == "regression" else target.codes[:, 0]
    options = {} if unassigned.group_ids is None else {"groups": unassigned.group_ids[order]}
    try:
        for train_indices, validation_indices in splitter.split(target.y[order], strata[order], **options):
            yield order[train_indices], order[validation_indices]
    except (ValueError, IndexError) as error:
        raise InputError(
            f"folds={type(splitter).__name__} cannot split these rows: {str(error).rstrip('.')}. "
            "Check its parameters, and name the group column if it needs one."
        ) from error


def _assign_splits(unassigned: Folds, given_splits: list[Any], is_for_training: bool) -> Folds:
    if is_for_training and len(given_splits) > MAX_SPLIT_COUNT:
        raise InputError(f"folds must have at most {MAX_SPLIT_COUNT:,} splits, because each is a fit. Use fewer.")
    splits = validate_splits(given_splits, len(unassigned.row_folds))
    if is_for_training:
        return convert_splits(unassigned, splits)
    folds = summarize_splits(unassigned, splits)
    if sum(len(validation_indices) for _, validation_indices in splits) > folds.oof_mask.sum():
        raise InputError("The splits hold some rows out twice. Pass splits that hold each row out at most once.")
    return folds if folds.gap else replace(folds, time_ranks=unassigned.time_ranks)


def _create_repeated_folds(unassigned: Folds, target: Target, fold_count: int, repeats: int) -> Folds:
    random_state = np.random.RandomState(FOLD_SEED)  # shared by the repeats, as in scikit-learn's RepeatedKFold
    partitions = [
        unassigned.with_row_folds(
            _split_by_count(unassigned, target, fold_count, random_state, repeat).astype(np.int32)
        )
        for repeat in range(repeats)
    ]
    if repeats == 1:
        return partitions[0]
    splits = [split for partition in partitions for split in partition]
    return replace(partitions[0], split_roles=build_split_roles(len(target), splits))


def _validate_column(column: object, name: str, row_count: int) -> AnyArray:
    values = np.asarray(column)
    if values.shape != (row_count,):
        raise InputError(f"{name} has shape {values.shape}. Give one value for each of the {row_count:,} rows.")
    missing_indices = np.flatnonzero(pd.isna(values))
    if missing_indices.size:
        raise InputError(
            f"{name} has no value in {len(missing_indices):,} rows, first in row {missing_indices[0] + 1}. "
            "Fill them in."
        )
    return values


def _rank_times(times: AnyArray) -> IntArray:
    column = pd.Series(times)
    if isinstance(times[0], str):
        column = convert_to_timestamps(column)
        if column.isna().any():
            example = str(times[column.isna().argmax()])
            raise InputError(f"time must hold numbers, dates or text like 2024-01-31; got {example!r}. Convert it.")
    return np.asarray(pd.factorize(column, sort=True)[0])


def _split_by_count(
    unassigned: Folds, target: Target, fold_count: int, random_state: np.random.RandomState, repeat: int
) -> IntArray:
    from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

    unit_ids, is_time_ordered = unassigned.unit_ids, unassigned.is_time_ordered
    unit_count = len(target) if unit_ids is None else unit_ids.max() + 1
    max_fold_count = unit_count - is_time_ordered
    if not 2 <= fold_count <= max_fold_count:
        unit_name = "rows" if unit_ids is None else "times" if is_time_ordered else "groups"
        raise InputError(
            f"Cannot make {fold_count} folds from {unit_count:,} {unit_name}. Ask for 2 to {max_fold_count:,} folds."
        )
    if is_time_ordered:
        periods = np.unique(unassigned.partition_rows(fold_count + 1), return_inverse=True)[1]
        return periods - 1  # the first period is only trained on
    has_one_label = target.task.kind != "regression" and target.task.target_count == 1
    if unit_ids is not None:
        splitter = GroupKFold(fold_count, shuffle=True, random_state=random_state) if repeat else GroupKFold(fold_count)
        splits = splitter.split(unit_ids, groups=unit_ids)
    elif has_one_label and np.bincount(target.codes[:, 0]).max() >= fold_count:
        splits = StratifiedKFold(fold_count, shuffle=True, random_state=random_state).split(
            target.y, target.codes[:, 0]
        )
    else:
        splits = KFold(fold_count, shuffle=True, random_state=random_state).split(target.y)
    row_folds = np.empty(len(target), dtype=np.int32)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # every class keeps its column anyway
        for fold_id, (_, validation_indices) in enumerate(splits):
            row_folds[validation_indices] = fold_id
    return row_folds


def _encode_fold_labels(labels: AnyArray, is_time_ordered: bool) -> IntArray:
    """Encode the distinct labels as 0, 1, ... Negative numbers become -1."""
    numbers = pd.to_numeric(labels, errors="coerce")
    if not pd.isna(numbers).any():
        labels = np.where(numbers < 0, np.nan, numbers)
    row_folds = np.asarray(pd.factorize(labels, sort=True)[0])
    # With times, the first period has no earlier rows to be predicted from.
    return row_folds - 1 if is_time_ordered and row_folds.min() == 0 else row_folds


def validate_folds(folds: Folds) -> None:
    """Raise `InputError` if a split divides a group, trains on later times, or has no training rows."""
    if len(folds) < 1 or (len(folds) == 1 and folds.oof_mask.all()):
        raise InputError("All rows are in one fold, which leaves no training rows. Give at least two folds.")
    if folds.group_ids is not None:
        fold_counts = pd.Series(folds.row_folds).groupby(folds.group_ids).nunique()
        if divided_group_count := int((fold_counts > 1).sum()):
            advice = "the group or the time, not both" if folds.is_time_ordered else "folds that keep each group whole"
            raise InputError(f"{divided_group_count:,} groups have rows in more than one fold. Give {advice}.")
    if folds.time_ranks is not None:
        ranks_by_fold = pd.Series(folds.time_ranks).groupby(folds.row_folds)
        if (ranks_by_fold.min().to_numpy()[1:] < ranks_by_fold.max().to_numpy()[:-1]).any():
            raise InputError("The folds do not follow the times. Number them from earliest to latest, or give a count.")
    if folds.gap or folds.split_roles is not None:
        for number, split in enumerate(folds, start=1):
            _validate_split(folds, split, number)


def _validate_split(folds: Folds, split: Split, number: int) -> None:
    train_indices, validation_indices = split
    if not len(train_indices) and folds.gap:
        raise InputError(f"gap={folds.gap} leaves split {number} no training rows. Use a smaller gap or fewer folds.")
    if not len(train_indices) or not len(validation_indices):
        raise InputError(f"Split {number} has no training or no validation rows. Use fewer splits.")
    if (
        folds.group_ids is not None
        and np.isin(folds.group_ids[validation_indices], folds.group_ids[train_indices]).any()
    ):
        raise InputError(
            f"Some groups have rows on both sides of split {number}. Give folds that keep each group whole."
        )
    if (
        folds.time_ranks is not None
        and folds.time_ranks[train_indices].max() >= folds.time_ranks[validation_indices].min()
    ):
        raise InputError(f"The folds do not follow the times: split {number} trains on later rows. Give a fold count.")
