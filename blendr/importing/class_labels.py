"""Columns of predicted class labels, alone or beside the confidence in each label.

PyCaret, Hugging Face pipelines and others save the predicted label and the probability of that label. Read as the
probability of the positive class, such a confidence column would be wrong in every row with a negative label.
"""

import re

import numpy as np
import pandas as pd

from blendr.data.target import Task
from blendr.errors import InputError
from blendr.importing.name_parsing import contains_word, normalize_name, parse_name, remove_words
from blendr.metrics.encoding import normalize_label
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray, FloatArray, IntArray

_LABEL_KEYWORDS = r"labels?|class|category"
_CONFIDENCE_KEYWORDS = r"scores?|conf|confidence|certainty|max"
_LABEL_PREFIX_PATTERN = re.compile(r"^_*(label|class)_+", re.IGNORECASE)  # `LABEL_1`, `__label__spam`
_ROUNDING_TOLERANCE = 0.005  # confidences are often saved with two to four decimals


def read_class_codes(table: TableFile, column: str, task: Task) -> IntArray | None:
    """Read a column of class labels, or of space-separated rankings that start with the best label.

    Returns
    -------
    ndarray of shape (row_count,) or None
        The class index of each row, and -1 for an empty cell. None if any cell is not a class label.
    """
    code_by_label = {normalize_label(label): code for code, label in enumerate(task.classes[0])}
    if not any(label.isdecimal() for label in code_by_label):  # then an integer can only be a class index
        code_by_label |= {str(code): code for code in code_by_label.values()}
    if task.kind == "binary":  # the result of `probability > threshold`
        code_by_label = {"false": 0, "true": 1} | code_by_label

    cell_indices, distinct_cells = pd.factorize(table.read_text(column).to_pandas())
    distinct_codes = []
    for cell in distinct_cells:
        spellings = (
            normalize_label(cell),
            normalize_label(cell.split(" ")[0]),
            normalize_label(_LABEL_PREFIX_PATTERN.sub("", cell)),
        )
        label = next((spelling for spelling in spellings if spelling in code_by_label), None)
        if label is None:
            return None
        distinct_codes.append(code_by_label[label])
    codes: IntArray = np.array([*distinct_codes, -1])[cell_indices]  # an empty cell has the index -1
    return codes


def find_label_column(confidence_column: str, candidates: list[str], task: Task) -> str | None:
    """Return the candidate whose name pairs with `confidence_column`, as `lgbm_label` does with `lgbm_score`."""
    model_key = _get_model_key(confidence_column)
    matching_columns = [column for column in candidates if _get_model_key(column) == model_key]
    if matching_columns:
        return matching_columns[0]
    # Columns such as `sentiment` and `confidence` share no word, but pair if there is no alternative.
    if task.target_count == 1 and len(candidates) == 1 and not model_key[0]:
        return candidates[0]
    return None


def may_be_confidence(values: FloatArray, task: Task) -> bool:
    """Return whether `values` could be probabilities or percentages of predicted labels. Reads no labels."""
    valid_values = values[~np.isnan(values)]
    if valid_values.size == 0 or valid_values.min() <= 0 or valid_values.min() == valid_values.max():
        return False
    confidence = valid_values / _get_full_scale(valid_values, task)
    if confidence.max() > 1 + _ROUNDING_TOLERANCE:
        return False
    if task.kind == "binary":  # under a tuned decision threshold, some confidences are below 0.5
        return bool(confidence.mean() > 0.5)
    return not task.classes or bool(confidence.min() >= 1 / len(task.classes[0]) - _ROUNDING_TOLERANCE)


def convert_confidence(table: TableFile, label_column: str, confidence_column: str, task: Task) -> FloatArray | None:
    """Compute predictions from a label column and a column for which `may_be_confidence` is true.

    Returns
    -------
    ndarray of shape (row_count,) or (row_count, class_count), or None
        For a binary task, the probability of the positive class. For a multiclass task, the class probabilities,
        with the remainder divided equally among the other classes. For a numeric target, the labels.
        None if the values show that `confidence_column` is not the confidence in `label_column`.
    """
    confidence = table.read_numbers(confidence_column)
    assert confidence is not None
    valid_mask = ~np.isnan(confidence)
    if not task.is_classification:
        labels = table.read_numbers(label_column)
        if labels is None or not _is_rating_confidence(labels[valid_mask], confidence[valid_mask], confidence_column):
            return None
        return labels

    codes = read_class_codes(table, label_column, task)
    if codes is None:
        _reject_unknown_labels(table, label_column, confidence_column, confidence, task)
        return None
    if codes[valid_mask].min() < 0:
        return None
    full_scale = _get_full_scale(confidence, task)
    if task.kind == "multiclass":
        return _spread_remainder(codes, confidence / full_scale, task.output_count)
    # Percentages stay percentages, so that --scale means the same as for any other column.
    probabilities: FloatArray = np.where(codes == 1, confidence, full_scale - confidence)
    is_confidence = _is_binary_confidence(codes[valid_mask], probabilities[valid_mask] / full_scale)
    return probabilities if is_confidence and not _increases_with(codes[valid_mask], confidence[valid_mask]) else None


def _get_model_key(column: str) -> tuple[str, int | None, int | None]:
    """Return the model name, fold and repeat of a column, ignoring the keywords for labels and confidences."""
    snake_case_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column)
    parsed_name = parse_name(remove_words(f"{_LABEL_KEYWORDS}|{_CONFIDENCE_KEYWORDS}", snake_case_name))
    return normalize_name(parsed_name.model_name), parsed_name.fold, parsed_name.repeat


def _get_full_scale(confidence: FloatArray, task: Task) -> int:
    """Return 100 for percentages and 1 for probabilities."""
    return 100 if task.is_classification and np.nanmin(confidence) > 1 else 1


def _increases_with(labels: AnyArray, scores: FloatArray) -> bool:
    """Return whether the labels vary and result from thresholding `scores`, which are then the predictions."""
    sorted_labels = labels[np.lexsort((labels, scores))]
    return bool(sorted_labels[0] < sorted_labels[-1] and (np.diff(sorted_labels) >= 0).all())


def _is_binary_confidence(codes: IntArray, probabilities: FloatArray) -> bool:
    """Return whether one threshold on the recovered `probabilities` reproduces the labels."""
    negative, positive = probabilities[codes == 0], probabilities[codes == 1]
    max_negative = negative.max() if negative.size else 0.5
    min_positive = positive.min() if positive.size else 0.5
    return bool(max_negative <= min_positive + 2 * _ROUNDING_TOLERANCE)


def _is_rating_confidence(labels: FloatArray, confidence: FloatArray, confidence_column: str) -> bool:
    """Return whether a classifier predicted the integer `labels` of a numeric target with this `confidence`."""
    is_named_as_confidence = contains_word(f"{_CONFIDENCE_KEYWORDS}|prob|proba|probability", confidence_column)
    are_ratings = (labels % 1 == 0).all() and labels.max() > 1
    return bool(is_named_as_confidence and are_ratings and not _increases_with(labels, confidence))


def _spread_remainder(codes: IntArray, confidence: FloatArray, class_count: int) -> FloatArray:
    # Rounding must not make the predicted class less probable than the others.
    confidence = np.clip(confidence, 1 / class_count + 1e-6, 1)
    remainder = (1 - confidence) / (class_count - 1)
    probabilities = np.repeat(remainder[:, None], class_count, axis=1)
    probabilities[np.arange(len(codes)), codes] = confidence
    return probabilities


def _reject_unknown_labels(
    table: TableFile, label_column: str, confidence_column: str, confidence: FloatArray, task: Task
) -> None:
    """Raise if the columns look like a binary label and its confidence, but the labels are not the target's."""
    if task.kind != "binary" or np.nanmin(confidence) < _get_full_scale(confidence, task) / 2:
        return
    codes, labels = pd.factorize(table.read_text(label_column).to_pandas())
    is_named_as_label = contains_word(_LABEL_KEYWORDS, label_column) or parse_name(label_column).has_keyword
    is_thresholded = _increases_with(codes, confidence) or _increases_with(-codes, confidence)
    if is_named_as_label and len(labels) <= 2 and not is_thresholded:
        classes = [str(label) for label in task.classes[0]]
        raise InputError(
            f"Column {confidence_column!r} of {table.path} looks like the confidence in column {label_column!r}, "
            f"whose labels {list(labels)} are not the classes {classes}. Save the labels as the target spells them, "
            "or add --space raw if the column is the probability of the positive class."
        )
