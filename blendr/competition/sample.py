"""Infer a submission's layout and rows from the sample submission."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from blendr.competition.settings import Settings
from blendr.competition.submission_columns import resolve_prediction_columns
from blendr.competition.submission_layout import (
    ID_PLACEHOLDER,
    SubmissionLayout,
    SubmissionRows,
    create_submission_rows,
)
from blendr.data.target import Task
from blendr.errors import InputError, format_truncated_list
from blendr.metrics.base import Metric
from blendr.metrics.encoding import normalize_label
from blendr.metrics.probability import LogLoss
from blendr.tables.ids import convert_to_ids, has_ids, match_ids, read_ids
from blendr.tables.table_file import TableFile
from blendr.tables.type_inference import is_all_missing

USAGE_COLUMN = "Usage"  # Kaggle's mark of public and private rows


def is_constant(table: TableFile, name: str) -> bool:
    """Return whether column `name` of `table` has one distinct value."""
    return len(table.read_text(name).unique()) == 1


def has_values(table: TableFile | None, name: str) -> bool:
    """Return whether `table` has the column `name`, and it is not entirely missing."""
    return table is not None and name in table and not is_all_missing(table.read_column(name))


def count_rows_per_id(sample: TableFile, test: TableFile | None) -> int:
    """Return the number of sample rows per test row; above 1, the sample may be in long format."""
    return len(sample) // len(test) if test is not None and len(test) and len(sample) % len(test) == 0 else 1


@dataclass
class LongFormat:
    """The sample's column that names each row's output, and each output's cell in it."""

    column: str
    templates: dict[str, str]


@dataclass
class Sample:
    """A sample submission, read against the train and test tables."""

    file: TableFile
    train: TableFile
    test: TableFile | None
    settings: Settings

    @cached_property
    def value_columns(self) -> list[str]:
        """The columns that may be for predictions: not ids, and not copies of the test table's columns."""
        id_columns = {self.file.resolve_column_name(name) for name in self.settings.id_columns}
        names = [name for name in self.file.columns if name not in id_columns]
        return [
            name
            for name in names
            if self.train.resolve_column_name(name) in self.settings.targets or not self._is_copied(name)
        ]

    def _is_copied(self, name: str) -> bool:
        if self.test is None or not has_values(self.test, name):
            return name == USAGE_COLUMN
        # A constant beside a test column that varies is a placeholder, such as for a class named like a feature.
        return not is_constant(self.file, name) or is_constant(self.test, name)

    @property
    def has_class_outputs(self) -> bool:
        """Whether the sample asks for more numbers per test row than there are targets."""
        targets = self.settings.targets
        if (rows_per_id := count_rows_per_id(self.file, self.test)) > 1:
            return rows_per_id > len(targets)
        if all(name in self.file for name in targets):
            return False
        return sum(self.file.read_numbers(name) is not None for name in self.value_columns) > len(targets)

    def find_long_format(self, output_names: Sequence[str]) -> LongFormat | None:
        """Find the column that gives each test row one sample row per output, named by some of `output_names`."""
        rows_per_id, id_columns = count_rows_per_id(self.file, self.test), self.settings.id_columns
        if rows_per_id < 2 or self.test is None or not has_ids(self.test, id_columns):
            return None
        first_id = read_ids(self.test, id_columns)[0].as_py() or ""
        for column in self.file.columns:
            cells = self.file.read_text(column).unique().drop_null()
            for templates in _list_template_sets(cells, first_id, rows_per_id):
                matches = {
                    name: templates[normalize_label(name)]
                    for name in output_names
                    if normalize_label(name) in templates
                }
                if len(set(matches.values())) == rows_per_id:
                    return LongFormat(column, matches)
        return None

    def resolve_prediction_columns(self, task: Task, metric: Metric) -> list[str]:
        """Return the column of each output in wide format, leaving out the columns that only the sample has."""
        columns, targets = self.value_columns, self.settings.targets
        target_columns = [name for name in columns if self.train.resolve_column_name(name) in targets]
        numeric_columns = [name for name in columns if self.file.read_numbers(name) is not None]
        labels = {normalize_label(label) for classes in task.classes for label in classes}
        label_columns = [
            name for name in columns if normalize_label(self.file.read_text(name)[0].as_py()).split(" ")[0] in labels
        ]
        subsets = (columns, target_columns, label_columns if metric.response_type == "labels" else numeric_columns)
        errors = []
        for subset in subsets:
            try:
                prediction_columns = resolve_prediction_columns(subset, targets, task, metric, self.file.path)
            except InputError as error:
                errors.append(error)
            else:
                self._refuse_unpredicted_targets([name for name in columns if name not in prediction_columns])
                return prediction_columns
        raise errors[0]

    def _refuse_unpredicted_targets(self, extra_columns: list[str]) -> None:
        for name in extra_columns:
            if name in self.train and not has_values(self.test, name) and is_constant(self.file, name):
                raise InputError(f"{self.file.path} also asks for the train column {name!r}. Add it with --target.")

    def create_rows(self, layout: SubmissionLayout, test_ids: pa.Array) -> SubmissionRows:
        """Return the sample's rows, each matched to its test row."""
        cells = {name: convert_to_ids(self.file.read_text(name)) for name in layout.copied_columns}
        if layout.output_column is not None and self.test is not None:
            rows = create_submission_rows(layout, self.test)
            sample_keys = read_ids(self.file, layout.key_columns)
            order = np.argsort(match_ids(rows.get_keys(layout, exact=False), sample_keys, self.file.path))
            return SubmissionRows(cells, *np.divmod(order, len(layout.output_templates)))
        if layout.key_columns:
            sample_ids = read_ids(self.file, layout.key_columns)
            return SubmissionRows(cells, np.argsort(match_ids(test_ids, sample_ids, self.file.path)))
        if self.test is not None and len(self.file) != len(self.test):
            raise InputError(
                f"{self.test.path} and {self.file.path} share no id column and differ in length. Give --id."
            )
        return SubmissionRows(cells, np.arange(len(test_ids)))


def _list_template_sets(cells: pa.Array, first_id: str, output_count: int) -> list[dict[str, str]]:
    """Return each interpretation of a column's distinct `cells`, as a mapping from output name to template."""
    if len(cells) == output_count:
        return [{normalize_label(cell): cell for cell in cells.to_pylist()}]
    id_first = cells.filter(pc.starts_with(cells, first_id)).to_pylist()
    id_last = cells.filter(pc.ends_with(cells, first_id)).to_pylist()
    suffixes = (re.fullmatch(r"[\W_]_*(.+)", cell.removeprefix(first_id)) for cell in id_first)
    prefixes = (re.fullmatch(r"(.+?)_*[\W_]", cell.removesuffix(first_id)) for cell in id_last)
    return [
        {normalize_label(suffix[1]): ID_PLACEHOLDER + suffix[0] for suffix in suffixes if suffix},
        {normalize_label(prefix[1]): prefix[0] + ID_PLACEHOLDER for prefix in prefixes if prefix},
    ]


def infer_layout(sample: Sample | None, settings: Settings, task: Task, metric: Metric) -> SubmissionLayout:
    """Return the sample's layout or, without a sample, the id columns and one column per output."""
    id_columns, long_format, constants = settings.id_columns, None, {}
    if sample is None:
        prediction_columns = resolve_prediction_columns(None, settings.targets, task, metric, None)
        columns, key_columns = [*id_columns, *prediction_columns], id_columns
    else:
        columns = sample.file.columns
        sample_id_columns = [sample.file.resolve_column_name(name) or name for name in id_columns]
        key_columns = sample_id_columns if has_ids(sample.file, id_columns) else []
        output_names = _get_long_output_names(settings, task, metric)
        long_format = sample.find_long_format(output_names)
        if long_format is None:
            prediction_columns = sample.resolve_prediction_columns(task, metric)
        else:
            prediction_columns = [_get_long_value_column(sample, long_format, output_names)] * len(output_names)
            key_columns = list(dict.fromkeys([*key_columns, long_format.column]))
        constants = {
            name: sample.file.read_text(name)[0].as_py() or ""
            for name in columns
            if name not in (*key_columns, *prediction_columns) and not has_values(sample.test, name)
        }
    minimum, maximum = _get_value_range(task, metric)
    has_labels = metric.response_type == "labels"
    return SubmissionLayout(
        columns=columns,
        id_columns=id_columns,
        key_columns=key_columns,
        prediction_columns=prediction_columns,
        constants=constants,
        output_column=None if long_format is None else long_format.column,
        output_templates=[] if long_format is None else list(long_format.templates.values()),
        labels=_get_submitted_labels(sample, prediction_columns, task) if has_labels else [],
        max_label_count=_get_max_label_count(task, metric) if has_labels else 1,
        minimum=minimum,
        maximum=maximum,
        row_sum=_get_row_sum_requirement(task, metric),
        separator="," if sample is None else sample.file.separator or ",",
    )


def _get_max_label_count(task: Task, metric: Metric) -> int:
    decisions = metric.get_default_rule(task)(np.ones((1, task.output_count)))
    return int(decisions.shape[1]) // task.target_count


def _get_long_output_names(settings: Settings, task: Task, metric: Metric) -> list[str]:
    if task.target_count == 1 and task.is_classification and metric.response_type != "labels":
        return [str(label) for label in task.classes[0]]
    return list(task.output_names) or settings.targets


def _get_long_value_column(sample: Sample, long_format: LongFormat, output_names: list[str]) -> str:
    path = sample.file.path
    if absent_names := [name for name in output_names if name not in long_format.templates]:
        raise InputError(
            f"Column {long_format.column!r} of {path} has no rows for {format_truncated_list(absent_names)}. "
            "Check --target."
        )
    columns = [name for name in sample.value_columns if name != long_format.column]
    if len(columns) > 1:
        columns = [name for name in columns if is_constant(sample.file, name)] or columns
    if len(columns) != 1:
        raise InputError(
            f"{path} must have one column for predictions; got {format_truncated_list(columns) or 'none'}. "
            "Check --sample."
        )
    return columns[0]


def _get_submitted_labels(sample: Sample | None, prediction_columns: list[str], task: Task) -> list[list[str]]:
    """Return the train table's labels, but `1` for `1.0` and `True` for `TRUE` if the sample spells them so."""
    submitted_labels = []
    for column, classes in zip(prediction_columns, task.classes, strict=True):
        labels = [str(label) for label in classes]
        examples = [] if sample is None else sample.file.read_text(column).unique().drop_null().to_pylist()
        if examples and all(label.endswith(".0") for label in labels) and not any("." in cell for cell in examples):
            labels = [normalize_label(label) for label in labels]
        elif examples and {normalize_label(label) for label in (*labels, *examples)} == {"true", "false"}:
            convert_case = str.upper if examples[0].isupper() else str.lower if examples[0].islower() else str.title
            labels = [convert_case(label) for label in labels]
        submitted_labels.append(labels)
    return submitted_labels


def _get_row_sum_requirement(task: Task, metric: Metric) -> Literal["one", "positive"] | None:
    if task.kind != "multiclass" or metric.response_type == "labels" or not metric.requires_probabilities(task):
        return None
    # Kaggle's log loss divides each row by its sum.
    return "positive" if isinstance(metric.base_metric, LogLoss) else "one"


def _get_value_range(task: Task, metric: Metric) -> tuple[float | None, float | None]:
    if metric.response_type == "labels":
        return None, None
    if metric.requires_probabilities(task):
        return 0.0, None if _get_row_sum_requirement(task, metric) == "positive" else 1.0
    minimum, maximum = metric.get_default_rule(task)(np.array([[-np.inf], [np.inf]]))[:, 0].tolist()
    return minimum if np.isfinite(minimum) else None, maximum if np.isfinite(maximum) else None
