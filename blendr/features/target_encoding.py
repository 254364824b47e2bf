"""Statistics of the target for each value of a key, cross-fitted inside the fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from blendr.errors import InputError, format_suggestion
from blendr.features.base import FittedStep, FoldStep, assign_columns
from blendr.features.categories import CategoryEncoder
from blendr.features.fold_data import LabeledFoldData
from blendr.features.keys import Key, KeyEncoder, KeyNames, format_key, resolve_keys
from blendr.features.parsing import name_columns
from blendr.features.timeline import Timeline
from blendr.features.training_labels import TrainingLabels
from blendr.typing import FloatArray, IntArray

STATISTICS = ("mean", "count", "std", "min", "max", "median", "skew")
MAX_DEFAULT_COLUMN_COUNT = 20
MAX_DEFAULT_COMBINED_COUNT = 6
# Limits for the default columns, as multiples of the training row count:
MAX_CATEGORY_RATIO = 0.5  # on the number of categories
MAX_COMBINATION_RATIO = 2  # on its square for a column in pairs, and its cube for one in triples


@dataclass(frozen=True, eq=False)
class TargetLookup:
    """The statistics of one key. `tables` maps a prefix of column names to shape (code_count, component_count)."""

    encoder: KeyEncoder
    tables: dict[str, FloatArray]


@dataclass(frozen=True, eq=False)
class FittedTargetEncoding:
    """Adds the statistics of `lookups`."""

    lookups: list[TargetLookup]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the statistics. An unseen value has the overall mean, a count of 0, and no others."""
        columns: dict[str, FloatArray] = {}
        codes_by_column: dict[str, IntArray] = {}
        for lookup in self.lookups:
            codes = lookup.encoder.transform(frame, codes_by_column)
            for prefix, table in lookup.tables.items():
                columns |= name_columns(prefix, table[codes])
        return assign_columns(frame, columns)


@dataclass(repr=False, eq=False)
class TargetEncoding(FoldStep):
    """Adds statistics of the target for each value, learned from other rows only.

    Parameters
    ----------
    columns : str or sequence, optional
        Column names, or tuples of names to encode together. By default, the most important columns whose values
        repeat, numeric ones too.
    pairs : bool
        Also encode each pair of those columns.
    smoothing : float
        The row count at which a category's own mean and the overall mean have equal weight.
    triples : bool
        Also encode each triple of those columns.
    statistics : sequence of str
        Any of "mean", "count" (of the other training rows), "std", "min", "max", "median" and "skew". Only the mean
        is smoothed and follows the row weights.
    """

    columns: KeyNames = None
    pairs: bool = False
    smoothing: float = 10
    triples: bool = False
    statistics: Sequence[str] = ("mean",)

    def fit_transform(self, data: LabeledFoldData) -> tuple[FittedStep, pd.DataFrame]:
        """Compute the statistics: from all training rows for other rows, and cross-fitted for the training rows."""
        statistics = [self.statistics] if isinstance(self.statistics, str) else self.statistics
        for statistic in statistics:
            if statistic not in STATISTICS:
                suggestion = format_suggestion(str(statistic), STATISTICS)
                raise InputError(f"TargetEncoding has no statistic {statistic!r}. {suggestion}")
        lookups = []
        columns: dict[str, FloatArray] = {}
        for key in self._select_keys(data):
            encoder, codes = KeyEncoder.fit_transform(data.frame, key)
            tables = {}
            for statistic in statistics:
                prefix = f"{'target' if statistic == 'mean' else f'target {statistic}'} by {format_key(key)}"
                tables[prefix], row_values = self._compute_statistic(statistic, codes, encoder.code_count, data.labels)
                columns |= name_columns(prefix, row_values)
            lookups.append(TargetLookup(encoder, tables))
        return FittedTargetEncoding(lookups), assign_columns(data.frame, columns)

    def _compute_statistic(
        self, statistic: str, codes: IntArray, code_count: int, labels: TrainingLabels
    ) -> tuple[FloatArray, FloatArray]:
        """Return `statistic` for each code, and for each training row without that row's label."""
        if statistic == "mean":
            return labels.encode_target_mean(codes, code_count, self.smoothing)

        def aggregate_rows(row_indices: IntArray) -> FloatArray:
            if statistic == "count":  # like a validation row, a training row counts no row of its group or time
                return np.bincount(codes[row_indices], minlength=code_count).astype(np.float32)[:, None]
            groups = pd.DataFrame(labels.reduced_target[row_indices]).groupby(codes[row_indices])
            return np.asarray(groups.agg(statistic).reindex(range(code_count)), dtype=np.float32)

        table = aggregate_rows(np.arange(len(codes)))
        if statistic == "count" and labels.folds.unit_ids is None and not labels.folds.is_time_ordered:
            return table, table[codes] - 1
        row_values = np.full((len(codes), table.shape[1]), np.nan, dtype=np.float32)
        for train_indices, validation_indices in labels.iterate_inner_splits():
            row_values[validation_indices] = aggregate_rows(train_indices)[codes[validation_indices]]
        return table, row_values

    def _select_keys(self, data: LabeledFoldData) -> list[Key]:
        """Return the keys in `columns`, and then the pairs and triples of its single columns."""
        sizes = [size for size, is_requested in ((2, self.pairs), (3, self.triples)) if is_requested]
        if self.columns is not None:
            keys = resolve_keys(data.frame, self.columns)
            single_names = [key[0] for key in keys if len(key) == 1]
            return list(dict.fromkeys(keys + [key for size in sizes for key in combinations(single_names, size)]))
        ranked_names = data.preprocessor.rank_columns()
        counts = {name: len(CategoryEncoder.fit_transform(data.frame[name])[0].categories) for name in ranked_names}
        repeating_names = [name for name in counts if counts[name] < MAX_CATEGORY_RATIO * len(data)]
        keys = [(name,) for name in repeating_names[:MAX_DEFAULT_COLUMN_COUNT]]
        for size in sizes:
            small_names = [name for name in repeating_names if counts[name] ** size < MAX_COMBINATION_RATIO * len(data)]
            keys += combinations(small_names[:MAX_DEFAULT_COMBINED_COUNT], size)
        return keys
