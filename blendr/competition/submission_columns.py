"""The submission's column for each target, class or quantile."""

from collections.abc import Sequence
from pathlib import Path

from blendr.data.target import Task
from blendr.errors import InputError, format_truncated_list
from blendr.metrics.base import Metric
from blendr.metrics.columns import match_columns

_BOUND_NAMES = (("lower", "upper"), ("low", "high"), ("lo", "hi"), ("min", "max"), ("lb", "ub"))


def list_output_spellings(task: Task) -> list[Sequence[str]]:
    """Return the usual names of the outputs in `task.output_names`, such as 0.05, 5 and 05 for one quantile level."""
    if not task.quantile_levels:
        return [task.output_names]
    decimals = [f"{level:g}" for level in task.quantile_levels]
    percentages = [f"{100 * level:g}" for level in task.quantile_levels]
    return [
        *(_BOUND_NAMES if len(decimals) == 2 else ()),
        decimals,
        percentages,
        [percentage.zfill(2) for percentage in percentages],
        [decimal.removeprefix("0.") for decimal in decimals],
    ]


def match_output_columns(columns: list[str], task: Task) -> list[str] | None:
    """Return the column of each of `task.output_names`: by name, or else by position if there is one for each."""
    matches = (match_columns(columns, names) for names in list_output_spellings(task))
    return next(filter(None, matches), columns if len(columns) == task.output_count else None)


def _resolve_output_columns(
    columns: list[str] | None, task: Task, metric: Metric, sample_path: Path | None
) -> list[str]:
    if columns is None:
        return list(task.output_names)
    matches = match_output_columns(columns, task)
    if matches is None or len(matches) < len(columns):
        raise InputError(
            f"{sample_path} has the columns {format_truncated_list(columns)}, but {metric.name} needs one column "
            f"for each of {format_truncated_list(task.output_names)}. Check --metric."
        )
    return matches


def resolve_prediction_columns(
    columns: list[str] | None, targets: list[str], task: Task, metric: Metric, sample_path: Path | None
) -> list[str]:
    """Order the sample's prediction `columns` by target or class; without a sample, name them."""
    if task.output_names:
        return _resolve_output_columns(columns, task, metric, sample_path)
    allows_class_columns = task.is_classification and task.target_count == 1 and metric.response_type != "labels"
    requires_class_columns = allows_class_columns and task.kind == "multiclass"
    if columns is None:
        return [str(label) for label in task.classes[0]] if requires_class_columns else targets
    if not requires_class_columns and len(columns) == len(targets):
        matches = columns if len(columns) == 1 else match_columns(columns, targets)
    else:
        matches = match_columns(columns, list(task.classes[0])) if allows_class_columns else None
    if matches and len(matches) == len(columns):
        return matches
    expected = (
        f"class ({format_truncated_list(task.classes[0])})"
        if requires_class_columns
        else f"target ({format_truncated_list(targets)})"
    )
    raise InputError(
        f"{sample_path} has the columns {format_truncated_list(columns)}, but {metric.name} needs one column "
        f"for each {expected}. Check --metric and --target."
    )
