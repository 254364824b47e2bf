"""Binding `ExtraStatistics` steps to the workspace's extra rows."""

import numpy as np
import pandas as pd

from blendr.competition.competition import Competition
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.features.arithmetic import Transform
from blendr.features.base import Step
from blendr.features.extra_statistics import BoundExtraStatistics, ExtraStatistics
from blendr.features.transformer import Transformer
from blendr.metrics.squared import to_log
from blendr.training.dataset import build_target_and_folds, cast_to_dtypes


def bind_extra_steps(competition: Competition, steps: list[Step], extra_option: object) -> list[Step]:
    """Return `steps`, with the extra rows in each `ExtraStatistics`. `extra_option` is the `extra` of `train`."""
    indices = [index for index, step in enumerate(steps) if isinstance(step, ExtraStatistics)]
    if not indices:
        return steps
    for step in steps[: indices[-1]]:
        if isinstance(step, Transform | Transformer):
            raise InputError(f"ExtraStatistics looks up the table's own values. Put it before {step!r}.")
    rows, target = _select_rows(competition)
    return [
        BoundExtraStatistics(step, rows, target, extra_option is not None)
        if isinstance(step, ExtraStatistics)
        else step
        for step in steps
    ]


def _select_rows(competition: Competition) -> tuple[pd.DataFrame, Target]:
    """Return the features and the target of the extra rows that every fold may train on.

    The others share a group with train rows, or are not earlier than the first validation row.
    """
    extra = competition.require_extra("ExtraStatistics")
    target, folds = build_target_and_folds(competition, extra, None, None)
    train_row_count = len(competition.ids)
    split_counts = sum(np.bincount(train_indices, minlength=len(target)) for train_indices, _ in folds)
    row_indices = np.flatnonzero(np.asarray(split_counts)[train_row_count:] == len(folds))
    target = target[train_row_count + row_indices].with_weights(None)
    if len(row_indices):
        target = target.recompute_derived_values()  # risk scores and placeholders must not depend on the train labels
    y = to_log(target.y) if competition.metric.space == "log" else target.y
    names = [name for name in competition.feature_names if name in extra.columns]
    rows = cast_to_dtypes(competition.features[names], extra.take(row_indices).reset_index(drop=True))
    return rows, Target(target.task, y)
