"""Read the file of the setting `extra`, and match its columns, categories and labels to the train table."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from blendr.competition.data_files import SAVED_INDEX_PATTERN
from blendr.data.copies import find_copied_rows
from blendr.data.target import Target, Task
from blendr.errors import InputError, format_suggestion, format_truncated_list
from blendr.metrics.encoding import CONVENTIONAL_LABEL_PAIRS, normalize_label
from blendr.tables.columns import convert_to_series, parse_numeric_column, read_concatenated_column
from blendr.tables.dates import parse_dates
from blendr.tables.table_file import TableFile
from blendr.tables.type_inference import coerce_numbers, mask_missing, normalize_text

if TYPE_CHECKING:
    from blendr.competition.competition import Competition

MIN_NUMERIC_FRACTION = 0.5  # of the non-empty cells, for a column to match a numeric train column
MAX_CATEGORY_COUNT = 50  # a text column with more distinct values is expected to have new ones
WORD_SEPARATOR_PATTERN = re.compile(r"(?<=[^\W\d_])[\s_-]+|[\s_]+(?=[^\W\d_])|\.$")


@dataclass(frozen=True, eq=False)
class ExtraRows:
    """The usable rows of the extra file.

    Attributes
    ----------
    frame : DataFrame
        The matched features, the time and group columns, and the targets, under the train table's names.
    notes : list of str
        One sentence for each kind of column or row that was not matched or was dropped.
    """

    frame: pd.DataFrame
    notes: list[str]


def read_extra_rows(competition: "Competition", file: TableFile) -> ExtraRows:
    """Return the rows of `file` that have a label, are distinct, and copy no train row."""
    settings = competition.settings
    role_names = [name for name in (*settings.targets, settings.time, settings.group) if name]
    sources = _match_spellings([*competition.feature_names, *role_names], file.columns, _simplify_name)
    for name in (*settings.targets, settings.time):
        if name and name not in sources:
            raise InputError(
                f"{file.path} lacks the column {name!r}. Name it as in the train table. "
                f"{format_suggestion(name, file.columns)}"
            )
    notes: list[str] = []
    features = _read_features(competition, file, sources, notes)
    frame = features.copy()
    if settings.group in sources:
        frame[settings.group] = _read_categories(file, sources[settings.group], competition.read_labels(settings.group))
    if competition.times is not None:
        times = _read_like(competition, file, sources[str(settings.time)], competition.times)
        if times is None:
            raise InputError(
                f"The time column {settings.time!r} of {file.path} must hold times like the train table's."
            )
        frame[settings.time] = times
    for index, name in enumerate(settings.targets):
        frame[name] = _read_target(competition, file, sources[name], index, notes)
    _validate_target(competition, file, frame)
    frame = _drop_unusable_rows(competition, frame, features, notes)
    return ExtraRows(frame.reset_index(drop=True), notes)


def _simplify_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _simplify_value(value: str) -> str:
    """Remove letter case, the separators between words and a final point. A number's sign and digits remain."""
    return WORD_SEPARATOR_PATTERN.sub("", normalize_label(value))


def _match_spellings(names: Iterable[str], candidates: Iterable[str], simplify: Callable[[str], str]) -> dict[str, str]:
    """Map each of `names` to the equal candidate, or else to the only remaining one with its simplified spelling."""
    name_set, candidate_set = set(names), set(candidates)
    matches = {name: name for name in name_set & candidate_set}
    name_keys = {name: simplify(name) for name in name_set - candidate_set}
    candidate_keys = {candidate: simplify(candidate) for candidate in candidate_set - name_set}
    name_counts, candidate_counts = Counter(name_keys.values()), Counter(candidate_keys.values())
    candidates_by_key = {key: candidate for candidate, key in candidate_keys.items()}
    for name, key in name_keys.items():
        if name_counts[key] == candidate_counts[key] == 1:
            matches[name] = candidates_by_key[key]
    return matches


def _read_features(
    competition: "Competition", file: TableFile, sources: dict[str, str], notes: list[str]
) -> pd.DataFrame:
    """Return the features that `file` has; `sources` maps a train column to its name in `file`."""
    train, settings = competition.features, competition.settings
    columns, incompatible_names = {}, []
    for name in train.columns.intersection(list(sources), sort=False):
        column = _read_like(competition, file, sources[name], train[name])
        if column is None or column.isna().all():
            incompatible_names.append(name)
            continue
        if column.dtype.kind == "f" and column.hasnans:
            cell_count = pc.count(mask_missing(file.read_text(sources[name]))).as_py()
            if cell_count > column.count():
                notes.append(f"{file.describe_non_numeric(sources[name])} Such cells count as missing.")
        is_categorical = column.dtype.kind == "O" and train[name].nunique() <= MAX_CATEGORY_COUNT
        if is_categorical and name != settings.group:
            new_values = pd.Index(column.dropna().unique()).difference(train[name].dropna().unique())
            if len(new_values) == column.nunique():
                incompatible_names.append(name)
                continue
            if len(new_values):
                notes.append(f"No train row has {format_truncated_list(new_values)} in the column {name!r}.")
        columns[name] = column
    if not columns:
        raise InputError(
            f"{file.path} has none of the columns {format_truncated_list(train.columns)}. "
            "Name its columns, and write their values, as in the train table."
        )
    ignored_names = {*sources.values(), *map(file.resolve_column_name, settings.id_columns)}
    unused_names = [name for name in file.columns if name not in ignored_names]
    for template, names in {
        "It lacks the column {}, which counts as missing.": [name for name in train.columns if name not in sources],
        "Its column {} holds other values than the train table's, and counts as missing.": incompatible_names,
        "Its column {} matches no feature, and is not used.": [
            name for name in unused_names if not re.fullmatch(SAVED_INDEX_PATTERN, name)
        ],
    }.items():
        if names:
            notes.append(template.format(format_truncated_list(names)))
    return pd.DataFrame(columns)


def _read_like(competition: "Competition", file: TableFile, name: str, reference: pd.Series) -> pd.Series | None:
    """Read column `name` as the type of the train column `reference`; return None if it holds another type."""
    if reference.dtype.kind in "biuf":
        return _read_numbers(file, name)
    if reference.dtype.kind == "M":
        column_type = competition.feature_schema.get(str(reference.name))
        day_first = column_type["day_first"] if column_type else None
        return parse_dates(file.read_text(name), f"Column {name!r} of {file.path}", day_first)
    if pd.api.types.infer_dtype(reference) == "string":
        return _read_categories(file, name, reference)
    return read_concatenated_column([file], name, is_feature=True)


def _read_numbers(file: TableFile, name: str) -> pd.Series | None:
    """Read a column as numbers, with NaN for markers such as `?`; return None if it is mostly text."""
    if (numbers := parse_numeric_column(file, name)) is not None:
        values = convert_to_series(numbers)
        return values.astype(np.int8) if values.dtype.kind == "b" else values
    text = mask_missing(file.read_text(name)).to_pandas()
    values = coerce_numbers(text)
    return values if values.count() >= MIN_NUMERIC_FRACTION * text.count() else None


def _read_categories(file: TableFile, name: str, reference: pd.Series) -> pd.Series:
    """Read a column as text, with each value in the spelling of the train column `reference`."""
    text: pd.Series = normalize_text(file.read_text(name)).to_pandas().rename(None)
    spellings = _find_spellings(text, reference.dropna().unique())
    return text.map(lambda value: spellings.get(value, value)).astype(text.dtype)


def _find_spellings(text: pd.Series, known_values: Iterable[str]) -> dict[str, str]:
    """Map each value of `text` to the equal one of `known_values`, or else to the only one that is spelled alike."""
    known_keys = {value: _simplify_value(value) for value in known_values}
    key_counts = Counter(known_keys.values())
    values_by_key = {key: value for value, key in known_keys.items() if key_counts[key] == 1}
    matches = {
        value: value if value in known_keys else values_by_key.get(_simplify_value(value))
        for value in text.dropna().unique()
    }
    return {value: match for value, match in matches.items() if match is not None}


def _read_target(competition: "Competition", file: TableFile, name: str, index: int, notes: list[str]) -> pd.Series:
    """Read the target at `index` from column `name`: numbers, or the train table's class labels; NaN if missing."""
    task = competition.target.task
    if not task.is_classification:
        numbers = _read_numbers(file, name)
        if numbers is None:
            raise InputError(f"{file.describe_non_numeric(name)} Write the target as in the train table.")
        return numbers.where(np.isfinite(numbers))
    classes = [str(label) for label in task.classes[index]]
    text = normalize_text(file.read_text(name)).to_pandas()
    spellings = _find_spellings(text, classes)
    present_labels = mask_missing(file.read_text(name)).to_pandas().dropna()
    unknown_labels = [label for label in present_labels.unique() if label not in spellings]
    if unknown_labels and set(spellings.values()) != set(classes):
        spellings = _match_conventional_labels(present_labels, classes)
        if not spellings:
            raise InputError(
                f"The target {name!r} of {file.path} holds {format_truncated_list(unknown_labels)}, but the train "
                f"table's classes are {format_truncated_list(classes)}. Write the labels as in the train table."
            )
    elif unknown_labels:
        notes.append(f"Its label {format_truncated_list(unknown_labels)} is no class, and counts as missing.")
    return text.map(spellings)


def _match_conventional_labels(labels: pd.Series, classes: list[str]) -> dict[str, str]:
    """Map labels such as no/yes to `classes` such as 0/1. The result is empty unless both are conventional pairs."""
    classes_by_key = {normalize_label(label): label for label in classes}
    label_keys = {label: normalize_label(label) for label in labels.unique()}
    class_pair = next((pair for pair in CONVENTIONAL_LABEL_PAIRS if set(pair) == set(classes_by_key)), None)
    label_pair = next((pair for pair in CONVENTIONAL_LABEL_PAIRS if set(pair) == set(label_keys.values())), None)
    if class_pair is None or label_pair is None:
        return {}
    return {label: classes_by_key[class_pair[label_pair.index(key)]] for label, key in label_keys.items()}


def _validate_target(competition: "Competition", file: TableFile, frame: pd.DataFrame) -> None:
    targets, metric = competition.settings.targets, competition.metric.base_metric
    if frame[targets].isna().all(axis=None):
        raise InputError(
            f"{file.path} has no row with a value of {format_truncated_list(targets)}. Give labelled rows."
        )
    complete_labels = frame[targets].dropna()
    if competition.target.task.kind == "regression" and len(complete_labels):
        try:
            metric.validate_target(
                metric.derive_target(Target(Task("regression", len(targets)), complete_labels.to_numpy(float)))
            )
        except InputError as error:
            raise InputError(f"{file.path}: {error}") from error


def _drop_unusable_rows(
    competition: "Competition", frame: pd.DataFrame, features: pd.DataFrame, notes: list[str]
) -> pd.DataFrame:
    settings = competition.settings
    missing_labels = frame[settings.targets].isna()
    allows_missing_labels = competition.target.label_mask is not None
    masks_by_reason = {
        "without a label": missing_labels.all(axis=1) if allows_missing_labels else missing_labels.any(axis=1),
        "without a time": frame[[settings.time] if settings.time else []].isna().any(axis=1),
        "with the features of a train row": find_copied_rows(competition.features[features.columns], features),
        "equal to an earlier one": pd.util.hash_pandas_object(frame, index=False).duplicated(),
    }
    dropped_mask = np.zeros(len(frame), dtype=bool)
    for reason, mask in masks_by_reason.items():
        if row_count := np.count_nonzero(np.asarray(mask) & ~dropped_mask):
            notes.append(f"Rows {reason} are dropped: {row_count:,}.")
        dropped_mask |= np.asarray(mask)
    return frame[~dropped_mask]
