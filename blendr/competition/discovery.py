"""Infer a competition's id and target columns from its files."""

import re
import uuid
from pathlib import Path

from blendr.competition.competition import Competition
from blendr.competition.data_files import ID_NAME_PATTERN, SAVED_INDEX_PATTERN
from blendr.competition.sample import USAGE_COLUMN, count_rows_per_id, has_values, is_constant
from blendr.competition.settings import Settings
from blendr.errors import InputError, format_suggestion, format_truncated_list
from blendr.metrics.columns import match_columns
from blendr.tables.ids import has_ids, read_ids


def complete_settings(root: Path, settings: Settings, folds: object) -> Competition:
    """Fill in the id, targets and fold column of `settings`, and validate everything that later steps rely on."""
    competition = Competition(root, settings)
    train = competition.train_files[0]
    settings.workspace = settings.workspace or uuid.uuid4().hex
    is_name = isinstance(folds, str | Path) and not str(folds).isdigit()
    settings.fold_column = train.resolve_column_name(str(folds)) if is_name else None
    for role in ("group", "time", "weight", "metric_group"):
        if name := getattr(settings, role):
            setattr(settings, role, train.resolve_column_name(name) or name)
    if settings.metric_columns:
        settings.metric_columns = [train.resolve_column_name(name) or name for name in settings.metric_columns]
    id_columns = [train.resolve_column_name(name) or name for name in _infer_id_columns(competition)]
    settings.id = id_columns[0] if len(id_columns) == 1 else id_columns or None
    settings.targets = [
        train.resolve_column_name(name) or name for name in settings.targets or _infer_targets(competition)
    ]
    if conflicts := [name for name in id_columns if name in settings.targets]:
        raise InputError(
            f"{format_truncated_list(conflicts)} cannot be both the id and a target. Check --id and --target."
        )
    has_test_rows = competition.test_ids is not None
    has_column_per_target = len(competition.submission_layout.prediction_columns) == len(settings.targets)
    submits_positive_class = has_test_rows and has_column_per_target and competition.metric.response_type != "labels"
    if not competition.metric.is_class_symmetric or submits_positive_class:
        competition.require_positive(f"A submission under {competition.metric.name}")
    if has_test_rows:
        _ = competition.submission_rows
    _ = competition.ids
    return competition


def describe_unused_columns(competition: Competition) -> str | None:
    """Return a message naming the train columns that the test table lacks or leaves empty."""
    train, test, settings = competition.train_files[0], competition.test_file, competition.settings
    if test is None:
        return None
    names = [name for name in _list_columns_without_role(competition) if name not in settings.targets]
    messages = []
    if absent_names := [name for name in names if name not in test]:
        messages.append(
            f"{test.path} lacks the train column {format_truncated_list(absent_names)}, so it is not used as a feature."
        )
        if test_only_names := [name for name in test.columns if name not in train and name not in settings.id_columns]:
            messages.append(
                f"Only the test table has {format_truncated_list(test_only_names)}; "
                "if that is the same column, rename it."
            )
    empty_names = [name for name in names if name in test and not has_values(test, name) and has_values(train, name)]
    if empty_names:
        messages.append(
            f"{test.path} has no values for the feature {format_truncated_list(empty_names)}. "
            "Fill or remove that column."
        )
    return " ".join(messages) or None


def _is_unique_key(competition: Competition, columns: list[str]) -> bool:
    """Return whether `columns` identify the rows of the train and test tables, in those that have them."""
    test = competition.sample_file if competition.test_file is None else competition.test_file
    tables = (competition.train_files[0], test)
    return all(
        len(read_ids(table, columns).unique().drop_null()) == len(table)
        for table in tables
        if table is not None and has_ids(table, columns)
    )


def _infer_id_columns(competition: Competition) -> list[str]:
    settings, train = competition.settings, competition.train_files[0]
    test, sample = competition.test_file, competition.sample_file
    if settings.id_columns:
        is_long = sample is not None and count_rows_per_id(sample, test) > 1
        table = train if sample is None else test if is_long and test is not None else sample
        for name in settings.id_columns:
            if name not in table:
                raise InputError(f"{table.path} has no column {name!r}. {format_suggestion(name, table.columns)}")
        return settings.id_columns
    if sample is None:
        return _find_id_without_sample(competition)
    targets = {sample.resolve_column_name(name) for name in settings.targets}
    shared_columns = [name for name in sample.columns if test is not None and name in test]
    if not shared_columns and count_rows_per_id(sample, test) > 1:
        return _find_id_without_sample(competition)  # a long sample, keyed by values such as `7_age`
    candidates = [name for name in shared_columns or sample.columns if name not in targets]
    id_like_names = [name for name in candidates if re.search(ID_NAME_PATTERN, name)]
    has_only_targets = test is not None and not shared_columns and all(name in train for name in sample.columns)
    if len(sample.columns) == 1 or not candidates or (has_only_targets and not id_like_names):
        return []
    first_choice = (id_like_names or candidates)[:1]
    key_parts = [name for name in candidates if name in train and (shared_columns or name != sample.columns[-1])]
    composite_keys = [key_parts[:count] for count in range(2, len(key_parts) + 1)]
    keys = [first_choice, *([name] for name in id_like_names[1:]), *composite_keys]
    return next((key for key in keys if len(keys) == 1 or _is_unique_key(competition, key)), first_choice)


def _find_id_without_sample(competition: Competition) -> list[str]:
    """Return the column named `id` or, if there is a test table, a unique first column named like an id."""
    train, test = competition.train_files[0], competition.test_file
    if name := train.resolve_column_name("id"):
        return [name]
    first_column = [name for name in train.columns if not re.fullmatch(SAVED_INDEX_PATTERN, name)][:1]
    is_shared = test is not None and has_ids(test, first_column)
    if is_shared and re.search(ID_NAME_PATTERN, first_column[0]) and _is_unique_key(competition, first_column):
        return first_column
    return []


def _list_columns_without_role(competition: Competition) -> list[str]:
    settings = competition.settings
    reserved = {*settings.id_columns, settings.weight, settings.group, settings.time, settings.fold_column}
    reserved |= {settings.metric_group, *(settings.metric_columns or ())}
    columns = competition.train_files[0].columns
    return [name for name in columns if name not in reserved and not re.fullmatch(SAVED_INDEX_PATTERN, name)]


def _infer_targets(competition: Competition) -> list[str]:
    train, test, sample = competition.train_files[0], competition.test_file, competition.sample_file
    columns = _list_columns_without_role(competition)
    requested_names = []
    if sample is not None:
        excluded = {USAGE_COLUMN, *map(sample.resolve_column_name, competition.settings.id_columns)}
        requested_names = [name for name in sample.columns if name not in excluded]
        # A column that the test table fills is copied. If it fills them all, it includes the labels.
        requested_names = (
            [name for name in requested_names if not has_values(test, name)]
            or [name for name in requested_names if is_constant(sample, name)]
            or [name for name in requested_names if not re.search(ID_NAME_PATTERN, name)]
        )
    requested_train_names = [name for name in requested_names if train.resolve_column_name(name) in columns]
    if requested_names and requested_train_names == requested_names:
        return requested_names
    candidates = [name for name in columns if test is None or name not in test]
    if competition.sample is not None and (long_format := competition.sample.find_long_format(candidates)):
        return list(long_format.templates)
    if len(candidates) > 1 and len(requested_names) > 1:
        labels = {name: competition.read_text(name).unique().to_pylist() for name in candidates}
        sized_candidates = [name for name in candidates if len(labels[name]) == len(requested_names)]
        class_targets = [name for name in sized_candidates if match_columns(requested_names, labels[name])]
        if not class_targets and requested_train_names:
            return requested_train_names
        candidates = class_targets or candidates
    if len(candidates) == competition.metric.base_metric.label_column_count:
        return candidates
    choices = (
        f"It could be {format_truncated_list(candidates)}" if candidates else "Every column is in the test table too"
    )
    raise InputError(
        f"Cannot tell which column of {train.path} is the target. {choices}. "
        "Name it with --target, or give a file of labels after the features in --train."
    )
