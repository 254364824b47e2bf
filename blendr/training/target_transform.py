"""The `transform` option: a function of the target, or of the target and the features, and its inverse."""

import inspect
from collections.abc import Callable

import numpy as np
import pandas as pd

from blendr.data.target import Target
from blendr.errors import InputError
from blendr.typing import FloatArray

TargetTransform = Callable[..., FloatArray]  # of (y), or of (y, X)


def apply_transform(function: TargetTransform, values: FloatArray, frame: pd.DataFrame) -> FloatArray:
    """Apply one function of a `transform` pair.

    Parameters
    ----------
    function : callable
        If it has two required parameters, it is called for each column of `values`, with `frame` as the second.
    values : ndarray of shape (row_count, output_count)
    frame : DataFrame
        The same rows' features, after the leading label-free steps.

    Returns
    -------
    ndarray of shape (row_count, output_count)
    """
    if not _takes_features(function):
        return function(values)
    frame = frame.reset_index(drop=True)
    try:
        columns = [function(column.copy(), frame) for column in values.T]
    except (KeyError, AttributeError) as error:
        raise InputError(
            f"transform failed on the features: {error!r}. It can read only columns that the test table has too."
        ) from error
    return np.column_stack(columns).astype(np.float64)


def validate_transform(pair: tuple[TargetTransform, TargetTransform], target: Target, frame: pd.DataFrame) -> None:
    """Raise InputError unless `pair` is invertible on the rows of `target`, which are the first rows of `frame`."""
    if target.task.is_classification:
        raise InputError("transform needs a regression target, and this one has classes. Remove that option.")
    train_frame = frame.iloc[: len(target)]
    with np.errstate(all="ignore"):
        transformed = apply_transform(pair[0], target.y.copy(), train_frame)
        restored = apply_transform(pair[1], transformed, train_frame)
    is_valid = np.isfinite(transformed) & np.isclose(restored, target.y, 1e-4, 1e-6 * target.y.std())
    if not is_valid.all():
        raise InputError(
            "transform must give finite values, and its second function must undo its first; it fails first in "
            f"row {is_valid.all(axis=1).argmin() + 1}. The target ranges from {target.y.min():g} to {target.y.max():g}."
        )


def _takes_features(function: TargetTransform) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a compiled function, such as np.log1p
        return False
    positional_kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return (
        sum(parameter.kind in positional_kinds and parameter.default is parameter.empty for parameter in parameters)
        == 2
    )
