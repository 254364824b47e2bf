"""Test predictions that a user passes fold by fold."""

import numpy as np

from blendr.competition.competition import Competition


def split_per_fold(competition: Competition, predictions: object) -> list[object]:
    """Return one set of test predictions per fold, or `[predictions]` if they are not given per fold.

    Per-fold predictions are a list or tuple with one element per fold model, or an array with an extra axis whose
    length is the number of folds.
    """
    if competition.test_ids is None:
        return [predictions]
    test_row_count = len(competition.test_ids)
    if isinstance(predictions, list | tuple) and predictions:
        is_list_of_rows = len(predictions) == test_row_count and np.ndim(predictions[0]) < 2
        is_list_of_arrays = np.ndim(predictions[0]) > 0 and not is_list_of_rows
        is_list_of_folds = is_list_of_arrays and np.shape(predictions[0])[0] == test_row_count
        return list(predictions) if is_list_of_folds else [predictions]
    if isinstance(predictions, np.ndarray):
        fold_axis = _find_fold_axis(competition, predictions.shape, test_row_count)
        if fold_axis is not None:
            return list(np.moveaxis(predictions, fold_axis, 0))
    return [predictions]


def _find_fold_axis(competition: Competition, shape: tuple[int, ...], test_row_count: int) -> int | None:
    """Return the first axis that has one entry per fold and leaves a valid prediction shape, if there is one."""
    task = competition.target.task
    prediction_shapes: list[tuple[int, ...]] = [(test_row_count, task.output_count)]
    if task.output_count == 1:
        prediction_shapes.append((test_row_count,))
    if task.output_count == 1 and task.is_classification:
        prediction_shapes.append((test_row_count, 2))
    if shape in prediction_shapes:
        return None
    for axis, length in enumerate(shape):
        if length == len(competition.folds) and shape[:axis] + shape[axis + 1 :] in prediction_shapes:
            return axis
    return None
