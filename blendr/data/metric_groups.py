"""Keeping the groups that a metric is averaged over whole in folds and in blocks of rows."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.typing import AnyArray, IntArray

MAX_UNIT_FRACTION = 0.5  # of the rows; a larger unit would leave too few rows in the other folds


def merge_metric_groups(folds: Folds, metric_group_ids: IntArray | None) -> Folds:
    """Coarsen the units of `folds`, so that each metric group lies in one unit.

    Parameters
    ----------
    folds : Folds
    metric_group_ids : ndarray of shape (row_count,) or None

    Returns
    -------
    Folds
        `folds` itself if one unit would hold most rows, as when every metric group spans all times.
    """
    if metric_group_ids is None:
        return folds
    codes = pd.factorize(metric_group_ids, sort=True)[0]
    if folds.time_ranks is not None:
        merged = replace(folds, period_ids=_merge_overlapping_spans(folds.time_ranks, codes))
    else:
        merged = replace(folds, group_ids=codes if folds.group_ids is None else _connect(folds.group_ids, codes))
    largest_size = np.bincount(np.asarray(merged.unit_ids)).max()
    return merged if largest_size <= MAX_UNIT_FRACTION * len(codes) else folds


def divides_groups(partition_ids: AnyArray, group_ids: AnyArray | None) -> bool:
    """Return whether two rows with equal `group_ids` have different `partition_ids`."""
    if group_ids is None:
        return False
    _, first_indices, codes = np.unique(group_ids, return_index=True, return_inverse=True)
    return bool((partition_ids != partition_ids[first_indices[codes]]).any())


def warn_about_divided_groups(target: Target, folds: Folds) -> None:
    """Warn if `folds` could not keep the metric groups of `target` whole."""
    weighted_mask = target.weights > 0
    if divides_groups(folds.row_folds[weighted_mask], target[weighted_mask].metric_group_ids):
        warnings.warn(
            "Some metric groups have rows in more than one fold: there are too few groups, or the given folds, groups "
            "or times divide them. Each group is still scored whole, on the predictions of several folds.",
            stacklevel=3,
        )


def _merge_overlapping_spans(time_ranks: AnyArray, codes: IntArray) -> IntArray:
    """Return each row's period: the shortest runs of times that no group crosses, numbered in time order."""
    spans = pd.Series(time_ranks).groupby(codes).agg(["min", "max"]).sort_values("min")
    starts_period = spans["min"] > spans["max"].cummax().shift()
    period_ids: IntArray = starts_period.cumsum().sort_index().to_numpy()[codes]
    return period_ids


def _connect(first_ids: IntArray, second_ids: IntArray) -> IntArray:
    """Return the connected component of each row, where rows that share either id are connected."""
    first_count = first_ids.max() + 1
    node_count = first_count + second_ids.max() + 1
    edges = first_ids, first_count + second_ids
    graph = scipy.sparse.coo_matrix((np.ones(len(first_ids)), edges), shape=(node_count, node_count))
    component_ids: IntArray = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][first_ids]
    return component_ids
