"""Encoding a user's labels as a `Target`. The metric determines the task."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blendr.data.target import Target, Task, TaskKind
from blendr.errors import InputError, format_truncated_list
from blendr.metrics.base import Metric
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

# (negative, positive) pairs of normalized labels whose positive class need not be named.
CONVENTIONAL_LABEL_PAIRS = [("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t")]
MAX_CLASS_COUNT = 2000
MAX_FRACTIONAL_CLASS_COUNT = 50  # more distinct non-integer labels than this indicate a continuous target


def normalize_label(label: object) -> str:
    """Normalize a label's text: `1.0` becomes `1`, and `True` becomes `true`."""
    text = str(label).strip().lower()
    integer_part, point, fraction_part = text.partition(".")
    is_integer = point and integer_part.lstrip("+-").isdigit() and not fraction_part.strip("0")
    return integer_part if is_integer else text


def encode_target(
    y: ArrayLike | pd.DataFrame,
    metric: Metric,
    weight: ArrayLike | None = None,
    positive: object = None,
    by_class: bool = False,
) -> Target:
    """Infer the task from `y` and `metric`, and validate and encode `y`.

    Parameters
    ----------
    y : array-like or DataFrame of shape (row_count,) or (row_count, target_count)
        Labels or values.
    metric : Metric
    weight : array-like of shape (row_count,), optional
        Row weights.
    positive : label, optional
        The positive class of a binary target.
    by_class : bool, default False
        Whether predictions have a column per class. It decides the task where the metric allows several.

    Returns
    -------
    Target
    """
    columns, label_mask = _fill_missing_labels(_split_columns(y), metric)
    row_count = len(next(iter(columns.values())))
    if row_count < 2:
        raise InputError(f"y has fewer than two labelled rows (n_samples={row_count}). Give a label per training row.")
    if metric.resolve_response_type(list(columns.values()), by_class) == "values":
        if positive is not None:
            raise InputError(f"{metric.name} scores values, so there is no positive class. Leave that option out.")
        task, values = Task("regression", len(columns)), _encode_values(columns, metric)
    else:
        task, values = _encode_classes(columns, metric, positive)
    return _create_target(Target(task, values, _validate_weights(weight, row_count)), label_mask, metric)


def encode_for_task(
    y: ArrayLike | pd.DataFrame, task: Task, metric: Metric, sample_weight: ArrayLike | None = None
) -> Target:
    """Encode new rows with the classes of an existing `task`. They need not contain every class."""
    columns, label_mask = _fill_missing_labels(_split_columns(y), metric)
    if len(columns) != task.target_count and not task.output_names:
        raise InputError(f"y must have {task.target_count} columns, as in fit; got {len(columns)}.")
    if task.kind == "regression":
        task, values = Task("regression", len(columns)), _encode_values(columns, metric)
    else:
        column_pairs = zip(columns.items(), task.classes, strict=True)
        codes = np.column_stack([_look_up_codes(name, column, labels) for (name, column), labels in column_pairs])
        if task.kind == "multiclass":
            values = np.eye(task.output_count)[codes[:, 0]]
        else:
            values = (task.decode_labels(codes) if task.kind == "ordinal" else codes).astype(np.float64)
    return _create_target(Target(task, values, _validate_weights(sample_weight, len(values))), label_mask, metric)


def _create_target(labels: Target, label_mask: BoolArray, metric: Metric) -> Target:
    target = metric.base_metric.derive_target(labels if label_mask.all() else labels.with_label_mask(label_mask))
    metric.validate_target(target)
    return target


def _split_columns(y: ArrayLike | pd.DataFrame) -> dict[str, AnyArray]:
    """Return the columns of `y`, keyed by their names in error messages."""
    if y is None:
        raise InputError("A blend requires y to be passed, but the target y is None. Give a label per training row.")
    if hasattr(y, "columns"):
        frame: pd.DataFrame = y  # or a Polars frame, which has the same interface
        columns = {f"Target {name!r}": frame[name].to_numpy() for name in frame.columns}
    elif (array := np.asarray(y)).ndim == 1:
        columns = {"y": array}
    else:
        columns = {f"Column {index} of y": column for index, column in enumerate(array.T)} if array.ndim == 2 else {}
    if not columns:
        raise InputError(f"y has shape {np.shape(y)}. Give one label a row, or rows x targets.")
    for name, column in columns.items():
        if np.iscomplexobj(column):
            raise InputError(f"Complex data not supported: {name} has dtype {column.dtype}. Give real numbers.")
    return columns


def _fill_missing_labels(columns: dict[str, AnyArray], metric: Metric) -> tuple[dict[str, AnyArray], BoolArray]:
    """Return the columns with a valid label in each missing cell, and the mask of the cells that were not missing.

    Labels may be missing only from one of several targets, under a metric of values or probabilities.
    """
    label_mask = np.column_stack([~pd.isna(column) for column in columns.values()])
    has_several_targets = len(columns) > 1 and metric.base_metric.label_column_count == 1
    filled_columns = dict(columns)
    for (name, column), mask in zip(columns.items(), label_mask.T, strict=True):
        if mask.all():
            continue
        if not (has_several_targets and metric.response_type != "labels" and mask.any()):
            raise InputError(
                f"{name} has no value in {np.count_nonzero(~mask):,} of its rows, first in row {mask.argmin() + 1}. "
                "Fill or drop them."
            )
        filled_columns[name] = column[np.where(mask, np.arange(len(mask)), mask.argmax())]
    return filled_columns, label_mask


def _coerce_to_floats(values: AnyArray) -> FloatArray:
    """Convert to float64, with NaN for anything that is not a number."""
    return np.asarray(pd.to_numeric(values, errors="coerce"), dtype=np.float64)


def _encode_values(columns: dict[str, AnyArray], metric: Metric) -> FloatArray:
    return np.column_stack([_validate_numbers(name, column, metric) for name, column in columns.items()])


def _validate_numbers(name: str, column: AnyArray, metric: Metric) -> FloatArray:
    numbers = _coerce_to_floats(column)
    invalid_indices = np.flatnonzero(~np.isfinite(numbers))
    if invalid_indices.size:
        raise InputError(
            f"{name} holds {format_truncated_list(column[invalid_indices[:1]])}, but {metric.name} needs finite "
            "numbers. Correct the value, or choose a metric for classes, such as logloss or accuracy."
        )
    return numbers


def _encode_classes(columns: dict[str, AnyArray], metric: Metric, positive: object) -> tuple[Task, FloatArray]:
    factorized = [_factorize_sorted(name, column, metric) for name, column in columns.items()]
    classes, codes = zip(*factorized, strict=True)
    kind = _infer_kind(metric, max(len(labels) for labels in classes))
    if kind == "binary":
        return _encode_binary(classes, codes, positive)
    if positive is not None:
        raise InputError(f"Under {metric.name}, this target has no positive class. Leave that option out.")
    if kind == "ordinal":
        ratings = [
            _validate_numbers(name, labels, metric)[column_codes]
            for name, labels, column_codes in zip(columns, classes, codes, strict=True)
        ]
        return Task(kind, len(columns), classes), np.column_stack(ratings)
    if len(columns) > 1:
        raise InputError("Several targets must each be numbers or two classes. Blend these one at a time.")
    return Task(kind, 1, classes), np.eye(len(classes[0]))[codes[0]]


def _infer_kind(metric: Metric, class_count: int) -> TaskKind:
    if "ordinal" in metric.kinds:
        return "ordinal"
    if class_count == 2 and "binary" in metric.kinds:
        return "binary"
    if "multiclass" not in metric.kinds:
        raise InputError(f"{metric.name} is for two classes, but there are {class_count}. Use macro_f1 or accuracy.")
    return "multiclass"


def _encode_binary(
    classes: tuple[AnyArray, ...], codes: tuple[IntArray, ...], positive: object
) -> tuple[Task, FloatArray]:
    """Put each target's positive class second. Where it cannot be determined, the sorted order stays."""
    positive_codes = [_find_positive_code(labels, positive) for labels in classes]
    ordered_classes, indicators = [], []
    for labels, column_codes, positive_code in zip(classes, codes, positive_codes, strict=True):
        is_reversed = positive_code == 0
        ordered_classes.append(labels[::-1] if is_reversed else labels)
        indicators.append(column_codes == (0 if is_reversed else 1))
    task = Task("binary", len(classes), tuple(ordered_classes), None not in positive_codes)
    return task, np.column_stack(indicators).astype(np.float64)


def _factorize_sorted(name: str, column: AnyArray, metric: Metric) -> tuple[AnyArray, IntArray]:
    """Return the distinct labels, sorted numerically if all are numbers, and each row's index into them."""
    codes, labels = pd.factorize(column)
    if len(labels) < 2:
        raise InputError(
            f"{name} has the one class {format_truncated_list(labels)}. "
            f"Check the column: {metric.name} needs two or more."
        )
    numbers = _coerce_to_floats(labels)
    is_numeric = bool(np.isfinite(numbers).all())
    is_continuous = is_numeric and len(labels) > MAX_FRACTIONAL_CLASS_COUNT and (numbers % 1 != 0).any()
    if len(labels) > MAX_CLASS_COUNT or is_continuous:
        raise InputError(
            f"{name} has {len(labels):,} different values, which cannot be classes (the limit is {MAX_CLASS_COUNT:,}). "
            f"Choose a metric for values, such as rmse, in place of {metric.name}."
        )
    order = np.argsort(numbers if is_numeric else labels.astype(str), kind="stable")
    return labels[order], np.argsort(order)[codes]


def _look_up_codes(name: str, column: AnyArray, labels: AnyArray) -> IntArray:
    codes: IntArray = pd.Index(labels, dtype=object).get_indexer(column.astype(object))
    if (codes < 0).any():
        unseen_labels = pd.unique(column[codes < 0])
        raise InputError(
            f"{name} holds {format_truncated_list(unseen_labels)}, "
            f"but the fitted classes are {format_truncated_list(labels)}."
        )
    return codes


def _find_positive_code(labels: AnyArray, positive: object) -> int | None:
    """Return the index of the positive class among two `labels`, or None if it cannot be determined."""
    normalized_labels = [normalize_label(label) for label in labels]
    if positive is None:
        for pair in CONVENTIONAL_LABEL_PAIRS:
            if set(pair) == set(normalized_labels):
                return normalized_labels.index(pair[1])
        return None
    exact_labels = [str(label) for label in labels]
    if str(positive) in exact_labels:
        return exact_labels.index(str(positive))
    if normalize_label(positive) in normalized_labels:
        return normalized_labels.index(normalize_label(positive))
    raise InputError(
        f"The positive class {str(positive)!r} is not a label. Choose from {format_truncated_list(labels)}."
    )


def _validate_weights(sample_weight: ArrayLike | None, row_count: int) -> FloatArray | None:
    if sample_weight is None:
        return None
    raw_weights = np.asarray(sample_weight)
    if raw_weights.shape != (row_count,):
        raise InputError(
            f"The row weights have shape {raw_weights.shape}. Give one for each of the {row_count:,} rows."
        )
    weights = _coerce_to_floats(raw_weights)
    requirement = "Row weights must be numbers, 0 or more, and not all zero."
    invalid_indices = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if invalid_indices.size:
        index = invalid_indices[0]
        raise InputError(
            f"The weight of row {index + 1} is {format_truncated_list([raw_weights[index]])}. {requirement}"
        )
    if not weights.any():
        raise InputError(f"All weights are 0. {requirement}")
    return weights
