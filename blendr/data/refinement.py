"""Divide a workspace's folds further, for a member that trains on more of the rows."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from blendr.data.folds import Folds, Role
from blendr.data.splitting import make_folds
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.typing import IntArray


def refine_folds(folds: Folds, target: Target, fold_count: int) -> Folds:
    """Divide the validation rows of each split, so that each repeat has `fold_count` folds.

    Each new fold lies within an old one, so the same rows are predicted. Groups, times and the gap are kept.

    Parameters
    ----------
    folds : Folds
    target : Target
        The labels of the same rows, which stratify the new folds.
    fold_count : int
        At least the number of folds per repeat in `folds`.

    Returns
    -------
    Folds
    """
    old_count = len(folds) // folds.repeat_count
    if not isinstance(fold_count, Integral) or fold_count < old_count:
        raise InputError(f"folds must be an integer of at least the workspace's {old_count} folds; got {fold_count!r}.")
    if fold_count == old_count:
        return folds
    if folds.split_roles is not None and (folds.split_roles == Role.UNUSED).any():
        raise InputError(
            f"folds={fold_count} cannot divide this workspace's splits, because they omit rows from training. "
            "Remove that option, or give `blendr.init` a splitter with more splits."
        )
    validation_sets = []
    for index, (_, validation_indices) in enumerate(folds):
        part_count = (fold_count + index % old_count) // old_count  # later folds get the remainder
        parts = _divide_rows(folds.select_rows(validation_indices), target[validation_indices], part_count)
        validation_sets += [validation_indices[parts == part] for part in range(part_count)]
    row_folds = np.full_like(folds.row_folds, -1)
    for fold_id in reversed(range(len(validation_sets))):
        row_folds[validation_sets[fold_id]] = fold_id
    if folds.split_roles is None:
        return folds.with_row_folds(row_folds)
    roles = np.full((len(row_folds), len(validation_sets)), Role.TRAIN, dtype=np.int8)
    for index, validation_indices in enumerate(validation_sets):
        roles[validation_indices, index] = Role.VALIDATION
    return replace(folds, row_folds=row_folds, split_roles=roles)


def _divide_rows(folds: Folds, target: Target, part_count: int) -> IntArray:
    """Return the part of each row of one fold, with none of the `part_count` parts empty."""
    unit_ids = np.arange(len(target)) if folds.unit_ids is None else folds.unit_ids
    _, unit_indices = np.unique(unit_ids, return_inverse=True)
    unit_count = int(unit_indices.max()) + 1
    if unit_count < part_count:
        unit_name = "rows" if folds.unit_ids is None else "times" if folds.is_time_ordered else "groups"
        raise InputError(
            f"folds is too large: a fold with {unit_count:,} {unit_name} cannot be divided into {part_count}. "
            "Ask for fewer folds."
        )
    if folds.is_time_ordered or part_count == 1:
        return unit_indices * part_count // unit_count
    return make_folds(target, part_count, groups=folds.group_ids).row_folds
