"""A workspace's competition, read from its files as each part is needed."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from blendr.competition.data_files import SAVED_INDEX_PATTERN, join_train_files
from blendr.competition.digests import compute_digest, digest_columns, digest_file, encode_ids, round_fractions
from blendr.competition.extra_rows import ExtraRows, read_extra_rows
from blendr.competition.fold_file import digest_folds, parse_folds
from blendr.competition.metric_loading import load_metric
from blendr.competition.provenance import (
    FOLDS_FILE,
    Provenance,
    compute_cache_key,
    read_cached_provenance,
    read_file_stats,
    write_cached_provenance,
)
from blendr.competition.sample import Sample, has_values, infer_layout
from blendr.competition.settings import Settings
from blendr.competition.submission_layout import SubmissionLayout, SubmissionRows, create_submission_rows
from blendr.data.duplicates import find_duplicate_groups, regroup_folds
from blendr.data.folds import Folds
from blendr.data.refinement import refine_folds
from blendr.data.splitting import FoldsLike, Splitter, make_folds
from blendr.data.target import Target
from blendr.errors import InputError, StoreError, format_truncated_list
from blendr.metrics import CustomMetric, Metric
from blendr.metrics.context import attach_columns, average_over_groups
from blendr.metrics.encoding import encode_target
from blendr.tables.columns import read_concatenated_column
from blendr.tables.ids import check_ids, convert_to_ids, has_ids, join_id_parts, match_ids, read_ids
from blendr.tables.schema import TableSchema, infer_schema
from blendr.tables.table_file import TableFile
from blendr.tables.type_inference import coerce_numbers
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray


class Competition:
    """The data, metric and folds of a workspace. Each property is read from the files on first use.

    Parameters
    ----------
    root : Path
        The workspace directory.
    settings : Settings
        The content of its `blendr.toml`.
    """

    def __init__(self, root: Path, settings: Settings) -> None:
        self.root = root
        self.settings = settings
        self._file_stats = read_file_stats(root, settings)

    def has_modified_files(self) -> bool:
        """Return whether a data file or the folds file was written after this object was created."""
        return read_file_stats(self.root, self.settings) != self._file_stats

    def _open_file(self, name: str) -> TableFile:
        if not (self.root / name).is_file():
            raise StoreError(f"There is no file {self.root / name}. Put it back, or correct its path in blendr.toml.")
        return TableFile(self.root / name)

    @cached_property
    def train_files(self) -> list[TableFile]:
        """The parts of the train table, each with all its columns."""
        return join_train_files([self._open_file(name) for name in self.settings.train], self.settings.id_columns)

    @cached_property
    def test_file(self) -> TableFile | None:
        """The test table, if there is one."""
        return self._open_file(self.settings.test) if self.settings.test else None

    @cached_property
    def sample_file(self) -> TableFile | None:
        """The table of the sample submission, if there is one."""
        return self._open_file(self.settings.sample) if self.settings.sample else None

    @cached_property
    def sample(self) -> Sample | None:
        """The sample submission, read against the train and test tables."""
        if self.sample_file is None:
            return None
        return Sample(self.sample_file, self.train_files[0], self.test_file, self.settings)

    def read_text(self, name: str) -> pa.Array:
        """Read a column of the train table as its original text."""
        chunks = [chunk for file in self.train_files for chunk in file.read_text(name).chunks]
        return convert_to_ids(pa.chunked_array(chunks, pa.string()))

    def read_labels(self, name: str) -> pd.Series:
        """Read a column of class or group labels. Surrounding spaces, or `TRUE` beside `True`, create no new label."""
        text = self.read_text(name)
        trimmed = pc.utf8_trim_whitespace(text)
        if not trimmed.equals(text):
            text = pc.if_else(pc.is_in(trimmed, text), trimmed, text)
        spellings = text.unique().drop_null()
        if len(spellings) > 2 and set(pc.utf8_lower(spellings).unique()[:3].to_pylist()) == {"true", "false"}:
            text = spellings.take(pc.index_in(pc.utf8_lower(text), pc.utf8_lower(spellings)))
        return text.to_pandas()

    def read_values(self, name: str) -> pd.Series:
        """Read a column of the train table as numbers, dates or text."""
        return read_concatenated_column(self.train_files, name)

    @cached_property
    def times(self) -> pd.Series | None:
        """The time column, as numbers or dates."""
        name = self.settings.time
        if name is None:
            return None
        times = self.read_values(name)
        if times.dtype.kind not in "iufM":
            cells = times.dropna()
            examples = [*cells[~cells.astype(str).str.match(r"\d")][:1], *cells[:1]]
            raise InputError(
                f"The time column {name!r} of {self.train_files[0].path} must hold numbers, or dates in one format; "
                f"got {format_truncated_list(examples[:1])}. Write dates as 2024-01-31."
            )
        return times

    @cached_property
    def metric(self) -> Metric:
        """The built-in or custom metric that the settings name."""
        metric = load_metric(self.root, self.settings)
        if not self.settings.metric_group:
            return metric
        return average_over_groups(metric, lambda: self.read_labels(self.settings.targets[0]))

    @cached_property
    def ids(self) -> pa.Array:
        """The ids of the train rows; their positions if the table has no id column."""
        id_columns = self.settings.id_columns
        if has_ids(self.train_files[0], id_columns):
            return check_ids(join_id_parts([self.read_text(name) for name in id_columns]), self.train_files[0].path)
        return convert_to_ids(np.arange(sum(map(len, self.train_files))))

    @cached_property
    def test_ids(self) -> pa.Array | None:
        """The ids of the test table's rows, or of the sample's when only it has them."""
        files = [file for file in (self.test_file, self.sample_file) if file is not None]
        id_columns = self.settings.id_columns
        if files and has_ids(files[0], id_columns):
            return check_ids(read_ids(files[0], id_columns), files[0].path)
        if len(files) == 2 and len(files[0]) != len(files[1]):
            raise InputError(f"{files[0].path} and {files[1].path} share no id column and differ in length. Give --id.")
        if files and has_ids(files[-1], id_columns):
            return check_ids(read_ids(files[-1], id_columns), files[-1].path)
        return convert_to_ids(np.arange(len(files[0]))) if files else None

    @cached_property
    def submission_layout(self) -> SubmissionLayout:
        """The columns and valid values of a submission."""
        return infer_layout(self.sample, self.settings, self.target.task, self.metric)

    @cached_property
    def submission_rows(self) -> SubmissionRows:
        """The submission's rows for the test table, in the sample's order and spelling."""
        if self.sample is not None:
            return self.sample.create_rows(self.submission_layout, self.test_ids)
        if self.test_file is None:
            raise StoreError("This competition has no test rows. Run `blendr init --force` with --test or --sample.")
        return create_submission_rows(self.submission_layout, self.test_file)

    @cached_property
    def target(self) -> Target:
        """The encoded labels and weights of the train rows."""
        settings, metric = self.settings, self.metric
        has_class_outputs = (
            isinstance(metric.base_metric, CustomMetric) and self.sample is not None and self.sample.has_class_outputs
        )
        # A user's metric has no task until it has seen the labels.
        is_numeric = metric.response_type == "values" and not isinstance(metric.base_metric, CustomMetric)
        read_target = self.read_values if is_numeric else self.read_labels
        labels = {name: read_target(name) for name in settings.targets}
        weight = self.read_values(settings.weight) if settings.weight else None
        columns = {name: self.read_values(name) for name in settings.metric_columns or ()}
        groups = self.read_labels(settings.metric_group) if settings.metric_group else None
        try:
            target = encode_target(pd.DataFrame(labels), metric, weight, settings.positive, has_class_outputs)
            return attach_columns(target, metric, columns, groups)
        except InputError as error:
            raise InputError(f"{self.train_files[0].path}: {error}") from error

    def require_positive(self, subject: str) -> None:
        """Raise `InputError` if the positive class is unknown. `subject` names what depends on it."""
        task = self.target.task
        if not task.is_positive_class_known:
            raise InputError(
                f"{subject} depends on which of {format_truncated_list(task.classes[0])} is the positive class. "
                "Say so with `blendr init --positive LABEL` (the setting `positive` in blendr.toml)."
            )

    def create_folds(
        self, folds: FoldsLike, time_ranks: AnyArray | None = None, *, gap: int = 0, repeats: int = 1
    ) -> Folds:
        """Create folds that respect the group and time columns. `time_ranks` are used if there is no time column."""
        groups = self.read_labels(self.settings.group) if self.settings.group else None
        if groups is not None and isinstance(folds, Splitter):
            # Group splitters depend on the order of the groups, which is numeric in a user's own DataFrame.
            numbers = coerce_numbers(groups)
            groups = numbers if numbers.nunique() == groups.nunique() and numbers.notna().all() else groups
        times = time_ranks if self.times is None else self.times
        return make_folds(self.target, folds, groups, times, gap=gap, repeats=repeats, is_for_training=True)

    @cached_property
    def folds(self) -> Folds:
        """The stored folds."""
        if not (self.root / FOLDS_FILE).is_file():
            raise StoreError(f"There is no file {self.root / FOLDS_FILE}. Put it back, or run `blendr init --force`.")
        stored = TableFile(self.root / FOLDS_FILE)
        ids, stored_ids = self.ids, convert_to_ids(stored.read_text("id"))
        try:
            row_indices = match_ids(ids, stored_ids, stored.path)
        except InputError as error:
            raise StoreError(
                f"The train rows have changed since the folds in {stored.path} were made. "
                "Restore the data, or start afresh with `blendr init --force` and `blendr run`."
            ) from error
        return parse_folds(stored, row_indices, self.create_folds)

    @cached_property
    def duplicate_groups(self) -> IntArray | None:
        """A group id for each train row, if duplicate rows must share a fold. A group or time column overrides it."""
        settings = self.settings
        if settings.group or settings.time or settings.metric_group or self.test_file is None or not self.feature_names:
            return None
        return find_duplicate_groups(self.all_features, self.target)

    @cached_property
    def training_folds(self) -> Folds:
        """The folds that models are fitted on: `folds`, with each of the `duplicate_groups` in one fold."""
        if self.folds.is_time_ordered or self.duplicate_groups is None:
            return self.folds
        return regroup_folds(self.folds, self.duplicate_groups)

    def get_member_folds(self, fold_count: int | None) -> Folds:
        """Return `training_folds`, divided into `fold_count` folds if that is not None."""
        if fold_count is None:
            return self.training_folds
        return refine_folds(self.training_folds, self.target, fold_count)

    @cached_property
    def feature_names(self) -> list[str]:
        """The train columns that the test table has too, except those with another role."""
        settings = self.settings
        train = self.train_files[0]
        # The columns of a composite key remain features.
        id_column = settings.id_columns[0] if len(settings.id_columns) == 1 else None
        reserved_names = {
            train.resolve_column_name(name)
            for name in (id_column, settings.weight, settings.fold_column, *settings.targets)
        }
        # A metric often reads outcomes, which would leak unless the test rows have them too.
        reserved_names |= {name for name in settings.metric_columns or () if not has_values(self.test_file, name)}
        shared_names = [name for name in train.columns if self.test_file is None or name in self.test_file]
        return [
            name for name in shared_names if name not in reserved_names and not re.fullmatch(SAVED_INDEX_PATTERN, name)
        ]

    @property
    def _feature_files(self) -> list[TableFile]:
        return [file for file in (*self.train_files, self.test_file) if file is not None]

    @cached_property
    def all_features(self) -> pd.DataFrame:
        """The train rows, then the test rows, read together so that each column has one type."""
        files = self._feature_files
        columns = {name: read_concatenated_column(files, name, is_feature=True) for name in self.feature_names}
        return pd.DataFrame(columns, index=pd.RangeIndex(sum(map(len, files))), copy=False)

    @cached_property
    def feature_schema(self) -> TableSchema:
        """The types of the features, for reading new rows."""
        return infer_schema(self.all_features, self._feature_files)

    @cached_property
    def features(self) -> pd.DataFrame:
        """The features of the train rows."""
        return self.all_features.iloc[: len(self.ids)]

    @cached_property
    def test_features(self) -> pd.DataFrame | None:
        """The features of the test rows, if there is a test table."""
        return None if self.test_file is None else self.all_features.iloc[len(self.ids) :].reset_index(drop=True)

    @cached_property
    def extra_rows(self) -> ExtraRows | None:
        """The file of the setting `extra`, matched to the train table."""
        return read_extra_rows(self, self._open_file(self.settings.extra)) if self.settings.extra else None

    @property
    def extra(self) -> pd.DataFrame | None:
        """The features and targets of the usable extra rows, or None if there are none."""
        return None if self.extra_rows is None or self.extra_rows.frame.empty else self.extra_rows.frame

    def require_extra(self, subject: str) -> pd.DataFrame:
        """Return `extra`, or raise `InputError` if it is None. `subject` names what needs it."""
        if self.extra is not None:
            return self.extra
        cause = "none" if self.extra_rows is None else f"none that is usable. {' '.join(self.extra_rows.notes)[:-1]}"
        raise InputError(
            f"{subject} needs extra rows, and this workspace has {cause}. "
            "Give a file with `blendr init --extra FILE` (the setting `extra` in blendr.toml)."
        )

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """The digests of the rows, folds and files. Only `workspace` and `data` may differ between teammates."""
        return {
            "rows": self._digest_rows(self.target.labels),
            "test_rows": "" if self.test_ids is None else compute_digest(encode_ids(self.test_ids)),
            "folds": digest_folds(self.folds, has_time_column=self.settings.time is not None),
            "data": compute_digest(*(digest_file(file.path) for file in self._feature_files)),
            "workspace": self.settings.workspace,
        }

    def _digest_rows(self, y: FloatArray) -> str:
        task = self.target.task
        labels = [str(label) for classes in task.classes for label in classes] if task.is_classification else []
        labels += map(str, task.quantile_levels)  # predictions of other levels are not valid
        return compute_digest(encode_ids(self.ids), "\0".join(labels).encode(), y)

    @cached_property
    def provenance(self) -> Provenance:
        """The digests of the rows, folds and feature columns; read from the cache if no file has changed."""
        cache_key = compute_cache_key(self.root, self.settings)
        provenance = read_cached_provenance(self.root, cache_key)
        if provenance is not None and not self.has_modified_files():
            return provenance
        provenance = Provenance(
            self.fingerprint | {"rounded_rows": self._digest_rows(round_fractions(self.target.labels))},
            digest_columns(self.train_files, self.feature_names),
            {} if self.test_file is None else digest_columns([self.test_file], self.feature_names),
        )
        if not self.has_modified_files():  # otherwise the tables in memory may be older than `cache_key`
            write_cached_provenance(self.root, cache_key, provenance)
        return provenance

    @cached_property
    def _scorable_mask(self) -> BoolArray:
        return self.folds.oof_mask & (self.target.weights > 0)

    @cached_property
    def _fold_targets(self) -> list[tuple[IntArray, Target]]:
        masks = (self._scorable_mask & (self.folds.row_folds == fold_id) for fold_id in self.folds.fold_ids)
        return [(row_indices, self.target[row_indices]) for row_indices in map(np.flatnonzero, masks)]

    def get_scored_mask(self, oof: FloatArray) -> BoolArray:
        """Return the mask of the rows with a weight and a prediction in `oof`, of shape (row_count, output_count)."""
        return np.asarray(self._scorable_mask & ~np.isnan(oof[:, 0]))

    def compute_fold_scores(self, oof: FloatArray) -> list[float]:
        """Score each fold of `oof`, of shape (row_count, output_count). A fold with missing predictions scores NaN."""
        scores = []
        for row_indices, target in self._fold_targets:
            predictions = oof.take(row_indices, axis=0)
            is_complete = predictions.size and not np.isnan(predictions.min())
            scores.append(self.metric.score_predictions(target, predictions) if is_complete else np.nan)
        return scores

    def score_oof(self, oof: FloatArray) -> float:
        """Score `oof`, of shape (row_count, output_count), under the metric's default decision rule."""
        scored_mask = self.get_scored_mask(oof)
        if scored_mask.all():
            return self.metric.score_predictions(self.target, oof)
        if not scored_mask.any():
            return np.nan
        row_indices = np.flatnonzero(scored_mask)
        return self.metric.score_predictions(self.target[row_indices], oof[row_indices])
