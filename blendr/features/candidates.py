"""The features that `FeatureSearch` chooses among."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations, product
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from blendr.features.arithmetic import FittedPairs
from blendr.features.base import FittedStep, GlobalStep
from blendr.features.categories import CategoryEncoder
from blendr.features.exact_values import FittedDecimalParts, find_decimal_parts
from blendr.features.keys import Key
from blendr.features.parsing import is_number
from blendr.features.residuals import Grouping
from blendr.features.statistics import Aggregates
from blendr.features.target_encoding import MAX_CATEGORY_RATIO

# Of the most important columns:
MAX_COLUMN_COUNT = 60
MAX_PAIRED_COUNT = 20
MAX_ARITHMETIC_COUNT = 8
MAX_AGGREGATE_KEY_COUNT = 4

MAX_KEY_LENGTH = 3
MIN_CONTINUOUS_VALUE_COUNT = 25  # distinct values of a number in arithmetic, and of the key of an aggregate
MIN_GROUP_SIZE = 10  # mean rows per group of an aggregate
MIN_KNOWN_FRACTION = 0.9  # of held-out rows have a group among the other rows
BIN_COUNT = 12
BIN_SAMPLE_COUNT = 5000

Source = TypeVar("Source")


class Candidate(NamedTuple, Generic[Source]):
    """A new feature, screened by the intersection of `groupings`. `source` is its step, or a key to encode."""

    source: Source
    groupings: tuple[Grouping, ...]

    def build_grouping(self) -> Grouping:
        """Return the intersection of `groupings`."""
        return reduce(Grouping.intersect_groups, self.groupings)


class CandidateGenerator:
    """Lists the candidates for the rows of `frame`, whose columns are in order of decreasing importance.

    The rows from index `last_partition_start` are the last inner partition.

    Attributes
    ----------
    roundings : dict of str to DecimalPart
        By the name under which a key refers to it.
    """

    def __init__(self, frame: pd.DataFrame, last_partition_start: int) -> None:
        self._last_partition_start = last_partition_start
        self._frame = frame = frame.iloc[:, :MAX_COLUMN_COUNT]
        self.roundings = {part.name: part for part in find_decimal_parts("rounding", frame)}
        rounded = FittedDecimalParts(list(self.roundings.values())).transform(frame)
        self._groupings = {name: _group_by_value(column) for name, column in rounded.items()}
        self._key_names = [name for name in rounded if self._count_values(name) < MAX_CATEGORY_RATIO * len(frame)]

        # In combinations, a number also takes part through its coarsest rounding.
        coarsest_names = {part.column: name for name, part in reversed(self.roundings.items())}
        names = [form for name in frame for form in (name, coarsest_names.get(name, "")) if form in self._key_names]
        self._combined_names: list[str] = names[:MAX_PAIRED_COUNT]

    def iterate_numbers(self) -> Iterator[Candidate[FittedStep | GlobalStep]]:
        """Yield digits, arithmetic on pairs of numbers, and the means of numbers within groups."""
        frame = self._frame
        for part in find_decimal_parts("digit", frame):
            digit = FittedDecimalParts([part])
            yield Candidate(digit, (_group_by_value(digit.transform(frame[[part.column]])[part.name]),))
        diverse_names = [name for name in frame if self._count_values(name) >= MIN_CONTINUOUS_VALUE_COUNT]
        number_names = [name for name in diverse_names if is_number(frame[name])][:MAX_ARITHMETIC_COUNT]
        for names, symbol in product(combinations(number_names, 2), "+-*/"):
            operation = FittedPairs(list(names), symbol)
            yield Candidate(operation, (_group_by_quantile(operation.transform(frame[list(names)]).iloc[:, -1]),))
        key_names = [name for name in diverse_names if self._has_recurring_groups(name)]
        value_names = [name for name in frame if is_number(frame[name])][:MAX_ARITHMETIC_COUNT]
        for key_name, name in product(key_names[:MAX_AGGREGATE_KEY_COUNT], value_names):
            if key_name != name:
                means = frame[name].astype(float).groupby(self._groupings[key_name].codes).transform("mean")
                yield Candidate(Aggregates(key_name, name, ["mean"]), (_group_by_quantile(means),))

    def iterate_keys(self) -> Iterator[Candidate[Key]]:
        """Yield the single columns and roundings whose values repeat, and pairs of them."""
        singles = [(name,) for name in self._key_names]
        yield from self._create_key_candidates([*singles, *combinations(self._combined_names, 2)])

    def iterate_extensions(self, key: Key) -> Iterator[Candidate[Key]]:
        """Yield `key` combined with one more column."""
        if len(key) < MAX_KEY_LENGTH:
            yield from self._create_key_candidates([(*key, name) for name in self._combined_names])

    def _create_key_candidates(self, keys: Sequence[Key]) -> Iterator[Candidate[Key]]:
        for key in keys:
            source_names = {self.roundings[name].column if name in self.roundings else name for name in key}
            if len(source_names) == len(key):
                yield Candidate(key, tuple(self._groupings[name] for name in key))

    def _has_recurring_groups(self, name: str) -> bool:
        """Return whether the groups of `name` are large, and known for held-out rows, unlike those of a date."""
        earlier_codes, last_codes = np.split(self._groupings[name].codes, [self._last_partition_start])
        has_large_groups = self._count_values(name) * MIN_GROUP_SIZE <= len(self._frame)
        return has_large_groups and bool(np.isin(last_codes, earlier_codes).mean() >= MIN_KNOWN_FRACTION)

    def _count_values(self, name: str) -> int:
        return self._groupings[name].code_count - 2  # without the codes of missing and unseen values


def _group_by_value(column: pd.Series) -> Grouping:
    encoder, codes = CategoryEncoder.fit_transform(column)
    return Grouping(codes.astype(np.int32), encoder.code_count)


def _group_by_quantile(column: pd.Series) -> Grouping:
    values = column.to_numpy(float)
    sample = np.sort(values[:: len(values) // BIN_SAMPLE_COUNT + 1])  # NaN sorts last, here and in the search
    edges = sample[np.arange(1, BIN_COUNT) * len(sample) // BIN_COUNT]
    return Grouping(np.searchsorted(edges, values).astype(np.int8), BIN_COUNT)
