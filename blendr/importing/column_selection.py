"""Selection of a table's prediction columns, and their assignment to classes or targets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from blendr.competition.competition import Competition
from blendr.competition.fold_options import FOLD_NAME_PATTERN
from blendr.competition.submission_columns import list_output_spellings
from blendr.errors import InputError, format_truncated_list
from blendr.importing.class_labels import convert_confidence, find_label_column, may_be_confidence, read_class_codes
from blendr.importing.errors import NoPredictionsError
from blendr.importing.name_parsing import WORD_END, WORD_START, ParsedName, Precedence, contains_word, parse_name
from blendr.importing.options import ImportOptions
from blendr.importing.row_matching import ID_COLUMN_PATTERN, ROW_NUMBER_COLUMN_PATTERN, RowMatch
from blendr.importing.target_detection import SAMPLE_ROW_COUNT, TargetDetector
from blendr.metrics.columns import find_column_sets
from blendr.tables.table_file import TableFile
from blendr.typing import FloatArray

FOLD_COLUMN_PATTERN = rf"(?i:((cv|oof|val)_?)?({FOLD_NAME_PATTERN}))"

_REPEAT_COLUMN_PATTERN = r"(?i:seed|rep|repeat|repetition|run)"
_LOSS_OR_WEIGHT_COLUMN_PATTERN = r"(?i:loss|.*weights?)"
_METADATA_COLUMN_PATTERNS = (
    ID_COLUMN_PATTERN,
    ROW_NUMBER_COLUMN_PATTERN,
    FOLD_COLUMN_PATTERN,
    _REPEAT_COLUMN_PATTERN,
    _LOSS_OR_WEIGHT_COLUMN_PATTERN,
)
_DIAGNOSTIC_KEYWORDS = r"std|stdev|sd|var|variance|err|error|res|resid|residuals?|diff|correct"
_GROUND_TRUTH_KEYWORDS = r"true|truth|actuals?|observed|obs|gt|ytrue|y_(train|test|val|valid)"
_GENERIC_TARGET_PATTERN = r"(?i)y|targets?|labels?"
_TRANSFORM_PATTERN = r"(?i)logits?|rank|ranked|log|log1p|rounded|clipped"

_PROBABILITY_SUM_TOLERANCE = 0.02
_MAX_OPPOSITE_CLASS_CORRELATION = -0.5
_MIN_PEER_CORRELATION = 0.7
_RANGE_MARGIN_FRACTION = 0.25
_MIN_IN_RANGE_FRACTION = 0.99


@dataclass(eq=False)
class ColumnPrediction:
    """One model's predictions within a table.

    Attributes
    ----------
    columns : list of str
        The columns that the values come from.
    parsed_name : ParsedName
        The parsed column name, or the parsed common part of several names.
    values : ndarray of shape (row_count, output_count)
        For a binary task, there are two columns if the names do not identify the positive class.
    """

    columns: list[str]
    parsed_name: ParsedName
    values: FloatArray


class ColumnSelector:
    """Selects the prediction columns of one table.

    Parameters
    ----------
    competition : Competition
        Provides the task and the train table's column names.
    target_detector : TargetDetector
        Identifies ground-truth columns.
    table : TableFile
        The table.
    row_match : RowMatch
        The competition rows of the table.
    options : ImportOptions
        `options.column` overrides the detection.

    Attributes
    ----------
    notes : list of str
        How `select_predictions` interpreted the columns that it did not use as they are.
    """

    def __init__(
        self,
        competition: Competition,
        target_detector: TargetDetector,
        table: TableFile,
        row_match: RowMatch,
        options: ImportOptions,
    ) -> None:
        self._competition = competition
        self._target_detector = target_detector
        self._table = table
        self._row_match = row_match
        self._options = options
        self._task = competition.target.task
        # A survival time and its event are never predictions.
        self._target_names = (
            competition.settings.targets if competition.metric.base_metric.label_column_count == 1 else []
        )
        self._requested_columns = [column for column in map(table.resolve_column_name, options.column) if column]
        self._read_numbers = cache(table.read_numbers)
        self._is_derived_by_column: dict[str, bool] = {}
        self._ground_truth_columns: list[str] = []
        self.notes: list[str] = []

    def select_predictions(self) -> list[ColumnPrediction]:
        """Return the predictions in the table; raise InputError if there are none."""
        if self._options.column and not self._requested_columns and self._row_match.split == "OOF":
            self._table.read_column(self._options.column[0])  # raises an error that suggests a column
        candidates = self._requested_columns or self._find_candidate_columns()
        values_by_column = {column: self._read_numbers(column) for column in candidates}

        converted_columns, label_columns = self._convert_confidence_columns(values_by_column)
        has_alternatives = len(values_by_column) > 1
        for column in (*converted_columns, *label_columns):
            values_by_column.pop(column, None)
        numeric_columns = self._filter_numeric_columns(values_by_column, has_alternatives)

        predictions = self._build_predictions(numeric_columns, converted_columns)
        if not predictions:
            predictions = self._read_hard_predictions(candidates)
        if not predictions:
            raise self._create_no_predictions_error(list(numeric_columns))
        if not self._requested_columns:
            predictions = self._select_most_likely(predictions)

        if self._ground_truth_columns:
            self.notes.append(f"ground truth: {format_truncated_list(self._ground_truth_columns)}")
        if unused_columns := _get_unused_columns([*numeric_columns, *converted_columns], predictions):
            self.notes.append(f"not used: {format_truncated_list(unused_columns)}")
        return predictions

    @property
    def _output_labels(self) -> Sequence[object]:
        """The class labels of a single target, and otherwise the names of the outputs or of the targets."""
        if self._task.output_names:
            return self._task.output_names
        return (
            list(self._task.classes[0]) if self._task.target_count == 1 and self._task.classes else self._target_names
        )

    def _parse_column_name(self, column: str) -> ParsedName:
        # Within one file, seeds are averaged like repeats.
        name = re.sub(rf"(?i){WORD_START}seed(?=_?\d)", "rep", column)
        return parse_name(name, ignored_words=self._target_names if self._task.target_count == 1 else ())

    def _find_candidate_columns(self) -> list[str]:
        """Return all columns except features, metadata and diagnostics. A column named as a target is a candidate."""
        train_table = self._competition.train_files[0]
        return [
            column
            for column in self._table.columns
            if train_table.resolve_column_name(column) in self._target_names
            or not (column in train_table or column in self._row_match.key_columns or _is_auxiliary_column(column))
        ]

    def _convert_confidence_columns(
        self, values_by_column: dict[str, FloatArray | None]
    ) -> tuple[dict[str, FloatArray], list[str]]:
        """Return the predictions recovered from each confidence column, and the label columns that they used."""
        if self._options.space is not None:
            return {}, []
        other_columns = self._find_candidate_columns() if self._requested_columns else list(values_by_column)
        if len(other_columns) < 2:
            return {}, []
        numeric_columns = {column: values for column, values in values_by_column.items() if values is not None}
        confidence_columns = [
            column for column, values in numeric_columns.items() if may_be_confidence(values, self._task)
        ]
        if not confidence_columns:
            return {}, []

        class_columns = (
            _get_class_columns(numeric_columns, self._output_labels) if self._task.target_count == 1 else set()
        )
        label_candidates = [column for column in other_columns if self._may_be_predicted_label(column)]
        converted_columns, label_columns = {}, []
        for column in confidence_columns:
            label_column = find_label_column(column, [name for name in label_candidates if name != column], self._task)
            if label_column is None or column in class_columns:
                continue
            values = convert_confidence(self._table, label_column, column, self._task)
            if values is not None:
                converted_columns[column] = values
                label_columns.append(label_column)
                self.notes.append(f"{column!r} is the confidence in the label {label_column!r}")
        return converted_columns, label_columns

    def _may_be_predicted_label(self, column: str) -> bool:
        """Return whether a column is discrete, and is neither the ground truth nor a placeholder for it."""
        values = self._read_numbers(column)
        if values is not None and _has_fractions(values):
            return False
        if self._parse_column_name(column).precedence == Precedence.PREDICTION:
            return True
        if contains_word(_GROUND_TRUTH_KEYWORDS, column):
            return False
        values = self._encode_text(column) if values is None else values
        if column in self._target_names and values.min() == values.max():  # copied from the sample submission
            return False
        return not (self._row_match.split == "OOF" and self._is_derived_from_target(column, values))

    def _is_derived_from_target(self, column: str, values: FloatArray) -> bool:
        if column not in self._is_derived_by_column:
            is_derived = self._target_detector.is_derived_from_target(values, self._row_match.indices)
            self._is_derived_by_column[column] = is_derived
        return self._is_derived_by_column[column]

    def _filter_numeric_columns(
        self, values_by_column: dict[str, FloatArray | None], has_alternatives: bool
    ) -> dict[str, FloatArray]:
        """Return the numeric columns, except the ground truth and empty columns."""
        may_skip_columns = has_alternatives and not self._requested_columns
        numeric_columns, text_columns = {}, []
        for column, values in values_by_column.items():
            if self._row_match.split == "OOF" and self._has_target_values(column, values, has_alternatives):
                if self._requested_columns:
                    raise InputError(
                        f"Column {column!r} of {self._table.path} is the ground truth. Select a prediction column."
                    )
                self._ground_truth_columns.append(column)
            elif may_skip_columns and self._has_ground_truth_name(column):
                self._ground_truth_columns.append(column)
            elif values is None:
                text_columns.append(column)
            elif not (may_skip_columns and np.isnan(values).all()):
                numeric_columns[column] = values
        for column in text_columns:
            self._reject_malformed_numbers(column)
        return numeric_columns

    def _reject_malformed_numbers(self, column: str) -> None:
        """Raise for a mostly fractional column with a text cell; otherwise another column would silently replace it."""
        sample = pd.to_numeric(self._table.read_text(column)[:SAMPLE_ROW_COUNT].to_pandas(), errors="coerce")
        if (sample % 1 > 0).mean() > 0.5:
            raise InputError(f"{self._table.describe_non_numeric(column)} Correct it.")

    def _encode_text(self, column: str) -> FloatArray:
        codes, _ = pd.factorize(self._table.read_text(column).to_pandas(), sort=True)
        return np.asarray(codes, dtype=np.float64)

    def _has_ground_truth_name(self, column: str) -> bool:
        is_named_as_prediction = self._parse_column_name(column).precedence == Precedence.PREDICTION
        return contains_word(_GROUND_TRUTH_KEYWORDS, column) and not is_named_as_prediction

    def _has_target_values(self, column: str, values: FloatArray | None, has_alternatives: bool) -> bool:
        """Return whether an OOF table's column is the ground truth; raise if it is, but in another row order."""
        detector, row_indices = self._target_detector, self._row_match.indices
        values = self._encode_text(column) if values is None else values
        if self._is_derived_from_target(column, values):
            return True
        is_named_as_target = (
            contains_word(_GROUND_TRUTH_KEYWORDS, column)
            or re.fullmatch(_GENERIC_TARGET_PATTERN, column)
            or column.casefold() in map(str.casefold, self._target_names)
        )
        if not (is_named_as_target and has_alternatives):
            return False
        if detector.is_mostly_target(values, row_indices):
            return True
        if detector.is_permuted_target(values, row_indices):
            key_columns = self._row_match.key_columns
            cause = (
                f"the ids in {format_truncated_list(key_columns)} are wrong"
                if key_columns
                else "the rows are in another order"
            )
            raise InputError(
                f"Column {column!r} of {self._table.path} has the target's values in the wrong rows, so {cause}. "
                "Save the file with the correct ids."
            )
        return False

    def _build_predictions(
        self, numeric_columns: dict[str, FloatArray], converted_columns: dict[str, FloatArray]
    ) -> list[ColumnPrediction]:
        if self._task.target_count > 1:
            return self._match_column_sets(numeric_columns | converted_columns)
        predictions = self._match_column_sets(numeric_columns)
        if self._task.output_count == 1:
            single_columns = _get_unused_columns(list(numeric_columns), predictions)
            for column in single_columns:
                values = numeric_columns[column]
                if len(single_columns) == 1 and self._is_negative_class_column(column):
                    values = 1 - values
                predictions.append(ColumnPrediction([column], self._parse_column_name(column), values[:, None]))

        # A confidence is derived from the class probabilities, so it is redundant in a table that has them.
        model_names = {prediction.parsed_name.model_name for prediction in predictions if len(prediction.columns) > 1}
        if "" not in model_names:
            for column, values in converted_columns.items():
                values = values.reshape(len(values), -1)
                predictions.append(ColumnPrediction([column], self._parse_column_name(column), values))
        return predictions

    def _is_negative_class_column(self, column: str) -> bool:
        """Return whether a column's name marks it as the probability of the negative class, like `class_0`."""
        if self._task.kind != "binary" or self._options.space not in (None, "raw") or self._options.scale:
            return False
        label = re.escape(str(self._task.classes[0][0]))
        pattern = rf"(?i)((p|prob|proba|pred|oof)_?)?class_?{label}|(p|prob|proba)_(?!\d){label}"
        return re.fullmatch(pattern, column) is not None

    def _match_column_sets(self, numeric_columns: dict[str, FloatArray]) -> list[ColumnPrediction]:
        """Return a prediction for each set of columns that has one column per class or per target."""
        labels = self._output_labels
        if len(labels) < 2:
            return []
        predictions: list[ColumnPrediction] = []
        for names in list_output_spellings(self._task) if self._task.output_names else [labels]:
            for common_name, columns in find_column_sets(
                _get_unused_columns(list(numeric_columns), predictions), names
            ):
                predictions += self._stack_columns(common_name, columns, numeric_columns, is_matched_by_label=True)

        # Suffixes 0, 1, ... are class indices only if there are exactly as many as classes.
        unused_columns = _get_unused_columns(list(numeric_columns), predictions)
        oversized_names = {common_name for common_name, _ in find_column_sets(unused_columns, range(len(labels) + 1))}
        for common_name, columns in find_column_sets(unused_columns, range(len(labels))):
            if common_name not in oversized_names:
                predictions += self._stack_columns(common_name, columns, numeric_columns, is_matched_by_label=False)

        may_match_by_position = (
            bool(self._requested_columns or self._task.quantile_levels) or self._task.kind == "binary"
        )
        if not predictions and may_match_by_position and len(numeric_columns) == len(labels):
            return self._stack_columns("pred", list(numeric_columns), numeric_columns, is_matched_by_label=False)
        return predictions

    def _stack_columns(
        self, common_name: str, columns: list[str], numeric_columns: dict[str, FloatArray], *, is_matched_by_label: bool
    ) -> list[ColumnPrediction]:
        """Return the prediction that `columns` form, or an empty list if they are not the classes of one model."""
        if (
            self._parse_column_name(f"{common_name}0").is_partial
            and not self._parse_column_name(common_name).is_partial
        ):
            return []  # `fold0` and `fold1` are folds, not classes
        values = np.column_stack([numeric_columns[column] for column in columns])
        if self._task.quantile_levels:
            values = np.sort(values, axis=1)
        if self._task.output_count == 1:
            if _rows_sum_to_one(values):
                if self._task.kind == "ordinal":
                    expected_ratings = values @ self._task.levels[0] / values.sum(axis=1)
                    values = expected_ratings[:, None]
                elif is_matched_by_label:
                    values = values[:, 1:]
            elif self._task.kind == "binary" and _compute_correlation(*values.T) < _MAX_OPPOSITE_CLASS_CORRELATION:
                values = self._reduce_class_scores(columns, values)
            else:
                return []  # `model_0` and `model_1` are models, not classes

        name = re.sub(rf"(?i){WORD_START}(class|label|target|p)(es|s)?{WORD_END}", "", common_name)
        parsed_name = self._parse_column_name(name)
        parsed_name = replace(parsed_name, precedence=min(parsed_name.precedence, Precedence.PREDICTION))
        return [ColumnPrediction(columns, parsed_name, values)]

    def _reduce_class_scores(self, columns: list[str], scores: FloatArray) -> FloatArray:
        """Return the positive class's score, from the scores of two classes that are not probabilities."""
        if self._options.space is None and self._options.scale is None:
            raise InputError(
                f"Columns {format_truncated_list(columns)} of {self._table.path} look like two classes, but do not "
                "sum to 1. Specify their transform with --space logit or log, or select one with --column."
            )
        return np.diff(scores) if self._options.space == "logit" else scores[:, 1:]

    def _read_hard_predictions(self, candidates: list[str]) -> list[ColumnPrediction]:
        """Return each column of class labels as probabilities of 0 and 1."""
        if not self._task.is_classification or self._task.target_count > 1:
            return []
        predictions = []
        for column in candidates:
            codes = None if column in self._ground_truth_columns else read_class_codes(self._table, column, self._task)
            if codes is not None and codes.min() >= 0:
                one_hot = np.eye(len(self._task.classes[0]), dtype=np.float32)[codes]
                values = one_hot[:, -self._task.output_count :]
                predictions.append(ColumnPrediction([column], self._parse_column_name(column), values))
        return predictions

    def _select_most_likely(self, predictions: list[ColumnPrediction]) -> list[ColumnPrediction]:
        """Prefer fractional to rounded values, plain to transformed ones, and prediction keywords to other names."""
        predictions = _prefer(predictions, lambda item: item.parsed_name.is_partial or _has_fractions(item.values))
        predictions = _prefer(
            predictions, lambda item: not re.fullmatch(_TRANSFORM_PATTERN, item.parsed_name.model_name)
        )
        keyword_predictions = [
            item for item in predictions if item.parsed_name.has_keyword or item.parsed_name.is_partial
        ]
        # Beside a bare `pred` column, other columns are not further models.
        may_have_several_models = all(item.parsed_name.model_name for item in keyword_predictions)

        def is_likely(prediction: ColumnPrediction) -> bool:
            if prediction in keyword_predictions:
                return True
            if not may_have_several_models or not self._is_in_target_range(prediction.values):
                return False
            if not keyword_predictions:
                return True
            reference_values = keyword_predictions[0].values
            return _compute_correlation(prediction.values[:, -1], reference_values[:, -1]) > _MIN_PEER_CORRELATION

        return _prefer(predictions, is_likely)

    def _is_in_target_range(self, values: FloatArray) -> bool:
        y = self._competition.target.y
        minimum, maximum = (0, 1) if self._task.is_classification else (y.min(), y.max())
        margin = _RANGE_MARGIN_FRACTION * (maximum - minimum)
        sample = np.nan_to_num(values[:SAMPLE_ROW_COUNT], nan=minimum)
        in_range_mask = (sample >= minimum - margin) & (sample <= maximum + margin)
        return bool(in_range_mask.mean() > _MIN_IN_RANGE_FRACTION)

    def _create_no_predictions_error(self, numeric_columns: list[str]) -> InputError:
        path = self._table.path
        if numeric_columns:
            return InputError(
                f"{path} has the columns {format_truncated_list(numeric_columns)}, which do not match "
                f"{format_truncated_list(self._output_labels)}. "
                "Select one column for each, in that order, with --column."
            )
        detail = (
            f", only the ground truth ({format_truncated_list(self._ground_truth_columns)})"
            if self._ground_truth_columns
            else ""
        )
        return NoPredictionsError(f"{path} has no prediction column{detail}. If it has one, select it with --column.")


def _is_auxiliary_column(column: str) -> bool:
    is_metadata = any(re.fullmatch(pattern, column) for pattern in _METADATA_COLUMN_PATTERNS)
    return is_metadata or contains_word(_DIAGNOSTIC_KEYWORDS, column)


def _get_unused_columns(columns: list[str], predictions: list[ColumnPrediction]) -> list[str]:
    used_columns = {column for prediction in predictions for column in prediction.columns}
    return [column for column in columns if column not in used_columns]


def _get_class_columns(numeric_columns: dict[str, FloatArray], labels: Sequence[object]) -> set[str]:
    """Return the columns that belong to a full set of class probabilities, such as H2O's `p0` and `p1`."""
    names = list(numeric_columns)
    candidate_sets = [
        columns for _, columns in (*find_column_sets(names, labels), *find_column_sets(names, range(len(labels))))
    ]
    candidate_sets.append([column for column in names if _has_fractions(numeric_columns[column])])
    class_columns: set[str] = set()
    for columns in candidate_sets:
        samples = [numeric_columns[column][:SAMPLE_ROW_COUNT] for column in columns]
        if len(columns) > 1 and _rows_sum_to_one(np.column_stack(samples)):
            class_columns.update(columns)
    return class_columns


def _prefer(
    predictions: list[ColumnPrediction], condition: Callable[[ColumnPrediction], bool]
) -> list[ColumnPrediction]:
    """Return the predictions that meet `condition`, or all of them if none does."""
    return [prediction for prediction in predictions if condition(prediction)] or predictions


def _has_fractions(values: FloatArray) -> bool:
    fractional_parts, _ = np.modf(np.nan_to_num(values[:SAMPLE_ROW_COUNT]))
    return bool(fractional_parts.any())


def _rows_sum_to_one(values: FloatArray) -> bool:
    row_sums = np.nan_to_num(values[:SAMPLE_ROW_COUNT].sum(axis=1), nan=1)
    return np.allclose(row_sums, 1, atol=_PROBABILITY_SUM_TOLERANCE)


def _compute_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return the Pearson correlation of the first rows, ignoring missing values."""
    sample = pd.DataFrame({"first": first[:SAMPLE_ROW_COUNT], "second": second[:SAMPLE_ROW_COUNT]})
    return float(sample.corr().iloc[0, 1])
