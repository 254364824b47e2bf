"""Giving a metric the columns that it reads, and the groups that it is averaged over."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blendr.arrays import convert_to_pandas
from blendr.data.metric_groups import divides_groups
from blendr.data.target import METRIC_GROUP_COLUMN, Target
from blendr.errors import InputError, format_truncated_list
from blendr.metrics.base import Metric
from blendr.metrics.custom import CustomMetric
from blendr.metrics.grouped import GroupedMetric
from blendr.metrics.retrieval import QueryMapAtK, QueryMetric
from blendr.metrics.top_k import MapAtK
from blendr.typing import AnyArray

ColumnsLike: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike]


def average_over_groups(metric: Metric, get_labels: Callable[[], ArrayLike]) -> Metric:
    """Return the mean of `metric` over groups.

    Parameters
    ----------
    metric : Metric
    get_labels : callable
        Returns the raw target. With two distinct labels, MAP@K ranks each group's rows instead of each row's classes.

    Returns
    -------
    GroupedMetric
    """
    if isinstance(metric, MapAtK) and len(pd.unique(np.ravel(get_labels()))) == 2:
        return GroupedMetric(QueryMapAtK(metric.k))
    return GroupedMetric(metric.base_metric)


def resolve_metric(metric: Metric, y: ArrayLike, columns: ColumnsLike | None, metric_group: ArrayLike | None) -> Metric:
    """Adapt `metric` to the arguments of `blendr.blend`. A function that names no columns receives all of them."""
    if columns is not None and not metric.columns and not isinstance(metric_group, str):
        if not isinstance(metric, CustomMetric):
            raise InputError(f"{metric.name} reads no columns. Leave columns out, or pass the groups as metric_group.")
        metric = replace(metric, columns=list(_convert_to_frame(columns).columns))
    return metric if metric_group is None else average_over_groups(metric, lambda: y)


def attach_columns(
    target: Target, metric: Metric, columns: ColumnsLike | None = None, metric_group: ArrayLike | None = None
) -> Target:
    """Validate the columns and groups that `metric` needs, and add them to `target`.

    Parameters
    ----------
    target : Target
    metric : Metric
    columns : DataFrame or dict, optional
        In the row order of `target`. It must have each of `metric.columns`.
    metric_group : array-like of shape (row_count,) or str, optional
        The group of each row, or the name of one of `columns`.

    Returns
    -------
    Target
    """
    frame = _convert_to_frame({} if columns is None else columns)
    names = list(metric.columns or ())
    if isinstance(metric_group, str):
        names.append(metric_group)
    if missing_names := [name for name in names if name not in frame.columns]:
        raise InputError(
            f"{metric.name} needs the column {format_truncated_list(missing_names)}. "
            "Pass a DataFrame that has it as columns."
        )
    arrays = {name: _validate_column(frame[name], f"The column {name!r}", len(target)) for name in metric.columns or ()}
    if metric_group is None:
        if isinstance(metric, QueryMetric | GroupedMetric):
            raise InputError(
                f"{metric.name} is computed within groups. Give the group or query of each row: "
                "metric_group in Python, or `blendr init --metric-group COLUMN`."
            )
        return target.with_columns(arrays)

    groups = frame[metric_group] if isinstance(metric_group, str) else metric_group
    codes = pd.factorize(_validate_column(groups, "The metric group", len(target)), sort=True)[0]
    if (missing_indices := np.flatnonzero(codes < 0)).size:
        raise InputError(
            f"The metric group has no value in {len(missing_indices):,} rows, first in row {missing_indices[0] + 1}. "
            "Fill them in."
        )
    target = target.with_columns({**arrays, METRIC_GROUP_COLUMN: codes})
    if metric.ignores_group_offsets and not any(divides_groups(column, codes) for column in target.y.T):
        raise InputError(
            f"{metric.name} compares rows within a metric group, but the target is constant in each of the "
            f"{codes.max() + 1:,} groups. Check the group column."
        )
    return target


def _convert_to_frame(columns: ColumnsLike) -> pd.DataFrame:
    try:
        return pd.DataFrame(convert_to_pandas(columns))
    except (TypeError, ValueError) as error:
        raise InputError(f"columns must be a DataFrame or a dict of equally long arrays: {error}.") from error


def _validate_column(column: ArrayLike, description: str, row_count: int) -> AnyArray:
    values = np.asarray(column)
    if values.shape != (row_count,):
        raise InputError(f"{description} has shape {values.shape}. Give one value for each of the {row_count:,} rows.")
    return values
