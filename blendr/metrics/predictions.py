"""Validation of the shape and range of one member's predictions."""

import numpy as np

from blendr.data.target import Task
from blendr.errors import InputError
from blendr.metrics.base import Metric
from blendr.typing import AnyArray, FloatArray

PROBABILITY_TOLERANCE = 1e-4  # rounding can leave a probability this far outside [0, 1]


def reshape_to_outputs(values: AnyArray, task: Task, source_description: str) -> FloatArray:
    """Convert predictions from any layout that models output to that of `task`.

    Parameters
    ----------
    values : ndarray of shape (row_count,) or (row_count, column_count)
        One column per output, or one per class.
    task : Task
    source_description : str
        The subject of an error message.

    Returns
    -------
    ndarray of shape (row_count, output_count)
        Class probabilities of an ordinal task become expected ratings, and quantiles are sorted.
    """
    if np.iscomplexobj(values):
        raise InputError(f"Complex data not supported: {source_description} has dtype {values.dtype}. Give floats.")
    if values.dtype not in (np.float32, np.float64):
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            message = f"{source_description} is not all numbers ({error}). Give probabilities or values."
            raise InputError(message) from error
    if values.ndim == 1:
        values = values[:, None]
    column_count = values.shape[1] if values.ndim == 2 else None
    if column_count == task.output_count:
        return np.sort(values, axis=1) if task.quantile_levels else values
    has_class_columns = task.target_count == 1 and task.classes and column_count == len(task.classes[0])
    if has_class_columns and task.kind == "binary":
        return values[:, 1:]
    if has_class_columns:
        expected_ratings: FloatArray = values @ task.levels[0] / values.sum(axis=1)
        return expected_ratings[:, None]
    if task.kind == "multiclass" and task.output_count == 2 and column_count == 1:
        return np.hstack([1 - values, values])
    column_meaning = "class" if task.kind == "multiclass" else "quantile" if task.quantile_levels else "target"
    raise InputError(
        f"{source_description} has shape {values.shape}, but needs {task.output_count} columns: "
        f"one for each {column_meaning}."
    )


def validate_predictions(values: FloatArray, task: Task, metric: Metric, source_description: str) -> None:
    """Raise InputError unless `values`, of shape (row_count, output_count), are finite and in the metric's range."""
    minimum, maximum = values.min(), values.max()
    if not np.isfinite(minimum + maximum):
        invalid_row_count = np.count_nonzero(~np.isfinite(values).all(axis=1))
        raise InputError(
            f"{source_description} has NaN or infinity in {invalid_row_count:,} rows. "
            "Predict those rows, or leave the member out."
        )
    if metric.requires_probabilities(task) and (
        minimum < -PROBABILITY_TOLERANCE or maximum > 1 + PROBABILITY_TOLERANCE
    ):
        raise InputError(
            f"{source_description} runs from {minimum:.4g} to {maximum:.4g}, but {metric.name} needs probabilities "
            "from 0 to 1. Convert logits or percentages first, and clip a regressor's output."
        )
