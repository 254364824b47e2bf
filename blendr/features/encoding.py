"""The first stage of preprocessing: every column as numbers or category codes."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from blendr.features.categories import CategoryEncoder
from blendr.features.parsing import NumericKind, convert_to_numbers, infer_numeric_kind, name_columns
from blendr.features.text_topics import TextTopics
from blendr.features.training_labels import TrainingLabels
from blendr.typing import AnyArray, FloatArray, IntArray

MAX_ONE_HOT_CATEGORY_COUNT = 24  # a column with more categories gets their counts and target means
MAX_CATEGORY_COUNT = 250
MIN_CATEGORY_ROW_COUNT = 20  # applies above MAX_ONE_HOT_CATEGORY_COUNT
CONSTANT_COLUMN = "constant"  # libraries refuse a matrix without columns


@dataclass(frozen=True, eq=False)
class EncodedColumns:
    """Arrays of shape (row_count,), by name.

    Attributes
    ----------
    numbers : dict
        Numbers, parts of dates, topics of texts, and the counts and target means of high-cardinality categories.
    categories : dict
        Codes from 0 of the frequent categories; -1 for a rare or unseen one.
    full_categories : dict
        The codes of `CategoryEncoder`, which keep rare categories apart; also for columns with no frequent category.
    """

    numbers: dict[str, FloatArray] = field(default_factory=dict)
    categories: dict[str, IntArray] = field(default_factory=dict)
    full_categories: dict[str, IntArray] = field(default_factory=dict)

    def select_rows(self, row_indices: IntArray) -> "EncodedColumns":
        """Return the rows at `row_indices`."""
        sections = vars(self).values()
        return EncodedColumns(*({name: values[row_indices] for name, values in part.items()} for part in sections))

    def append_rows(self, other: "EncodedColumns") -> "EncodedColumns":
        """Return these rows followed by those of `other`."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return EncodedColumns(*({name: np.append(head[name], tail[name]) for name in head} for head, tail in pairs))


@dataclass(frozen=True, eq=False)
class HighCardinalityEncoder:
    """Describes a category by its row count, its target mean and its text. Arrays are indexed by category code."""

    row_counts: IntArray
    target_means: FloatArray
    topics: TextTopics | None

    def encode(self, column: pd.Series, other_row_counts: IntArray, target_means: FloatArray) -> dict[str, FloatArray]:
        """Return the numbers of the rows of `column`, given their counts and target means."""
        numbers = {f"{column.name} count": np.log1p(other_row_counts)}
        numbers |= name_columns(f"{column.name} target", target_means)
        if self.topics is not None:
            batch_encoder, batch_codes = CategoryEncoder.fit_transform(column)
            numbers |= name_columns(f"{column.name} topic", self.topics.transform(batch_encoder.labels)[batch_codes])
        return numbers


@dataclass(frozen=True, eq=False)
class CategoricalColumnEncoder:
    """Encodes one column of categories or text. `frequent_codes` is indexed by the codes of `encoder`."""

    encoder: CategoryEncoder
    frequent_codes: IntArray
    high_cardinality: HighCardinalityEncoder | None

    @classmethod
    def fit_transform(
        cls, column: pd.Series, labels: TrainingLabels
    ) -> tuple["CategoricalColumnEncoder", IntArray, dict[str, FloatArray]]:
        """Return the encoder, and the codes and numbers of the training rows. A row's statistics exclude that row."""
        encoder, codes = CategoryEncoder.fit_transform(column)
        row_counts = np.bincount(codes, minlength=encoder.code_count)
        if np.count_nonzero(row_counts) <= MAX_ONE_HOT_CATEGORY_COUNT:
            return cls(encoder, encode_frequent_categories(row_counts, 1), None), codes, {}
        category_means, row_means = labels.encode_target_mean(codes, encoder.code_count)
        topics = TextTopics.fit(encoder.labels if row_counts[0] else encoder.labels[1:])
        high_cardinality = HighCardinalityEncoder(row_counts, category_means, topics)
        numbers = high_cardinality.encode(column, row_counts[codes] - 1, row_means)
        frequent_codes = encode_frequent_categories(row_counts, MIN_CATEGORY_ROW_COUNT)
        return cls(encoder, frequent_codes, high_cardinality), codes, numbers

    def transform(self, column: pd.Series) -> tuple[IntArray, dict[str, FloatArray]]:
        """Return the codes and numbers of other rows."""
        codes, statistics = self.encoder.transform(column), self.high_cardinality
        if statistics is None:
            return codes, {}
        return codes, statistics.encode(column, statistics.row_counts[codes], statistics.target_means[codes])


def encode_frequent_categories(
    row_counts: IntArray, min_row_count: int, max_count: int = MAX_CATEGORY_COUNT
) -> IntArray:
    """Return consecutive codes for the `max_count` most frequent categories with `min_row_count` rows, else -1."""
    kept_codes = np.sort(np.argsort(-row_counts, kind="stable")[:max_count])
    kept_codes = kept_codes[row_counts[kept_codes] >= min_row_count]
    frequent_codes = np.full(len(row_counts), -1, dtype=np.int32)
    frequent_codes[kept_codes] = np.arange(len(kept_codes))
    return frequent_codes


@dataclass(eq=False)
class FrameEncoder:
    """Encodes the columns of a frame, without the outputs that are constant on the training rows.

    Attributes
    ----------
    column_encoders : dict
        For each input column that has an output, its numeric kind or its categorical encoder.
    number_sources : dict
        For each name in `EncodedColumns.numbers`, the input column that it is computed from.
    category_counts : dict
        For each name in `EncodedColumns.categories`, the number of its frequent categories.
    full_category_names : list of str
        The names in `EncodedColumns.full_categories`: the categorical columns in which a category repeats.
    """

    column_encoders: dict[str, NumericKind | CategoricalColumnEncoder] = field(default_factory=dict)
    number_sources: dict[str, str] = field(default_factory=dict)
    category_counts: dict[str, int] = field(default_factory=dict)
    full_category_names: list[str] = field(default_factory=list)

    @classmethod
    def fit_transform(cls, frame: pd.DataFrame, labels: TrainingLabels) -> tuple["FrameEncoder", EncodedColumns]:
        """Return the encoder, and the encoded training rows."""
        fitted, encoded = cls(), EncodedColumns()
        for name, column in frame.items():
            encoder: NumericKind | CategoricalColumnEncoder | None = infer_numeric_kind(column)
            if isinstance(encoder, str):
                numbers = convert_to_numbers(column, encoder)
            else:
                encoder, codes, numbers = CategoricalColumnEncoder.fit_transform(column, labels)
                if _is_varying(frequent_codes := encoder.frequent_codes[codes]):
                    encoded.categories[name] = frequent_codes
                    fitted.category_counts[name] = int(frequent_codes.max()) + 1
                if name in encoded.categories or 1 < np.bincount(codes).max() < len(codes):
                    encoded.full_categories[name] = codes.astype(np.int32)
                    fitted.full_category_names.append(name)
            numbers = {output: values for output, values in numbers.items() if _is_varying(values)}
            encoded.numbers.update(numbers)
            fitted.number_sources.update(dict.fromkeys(numbers, name))
            if numbers or name in encoded.full_categories:
                fitted.column_encoders[name] = encoder
        if not encoded.numbers:
            encoded.numbers[CONSTANT_COLUMN] = np.zeros(len(frame))
        return fitted, encoded

    def transform(self, frame: pd.DataFrame) -> EncodedColumns:
        """Encode other rows. `frame` may have more columns, and in any order."""
        encoded = EncodedColumns()
        for name, encoder in self.column_encoders.items():
            if isinstance(encoder, str):
                numbers = convert_to_numbers(frame[name], encoder)
            else:
                codes, numbers = encoder.transform(frame[name])
                if name in self.category_counts:
                    encoded.categories[name] = encoder.frequent_codes[codes]
                if name in self.full_category_names:
                    encoded.full_categories[name] = codes.astype(np.int32)
            encoded.numbers.update({key: numbers[key] for key in numbers if self.number_sources.get(key) == name})
        if not encoded.numbers:
            encoded.numbers[CONSTANT_COLUMN] = np.zeros(len(frame))
        return encoded


def _is_varying(values: AnyArray) -> bool:
    # Checking the first 1,000 rows usually avoids a full scan.
    return any((part != part[0]).any() and not np.isnan(part).all() for part in (values[:1000], values))
