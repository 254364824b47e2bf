"""The later stages of preprocessing, on encoded columns: imputation, one-hot encoding, scaling and quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blendr.features.encoding import MAX_ONE_HOT_CATEGORY_COUNT, EncodedColumns
from blendr.typing import AnyArray, FloatArray, IntArray

QUANTILE_LEVELS = np.linspace(0, 1, 129)
MAX_STANDARD_SCORE = 6  # scaled values approach this bound smoothly
BLOCK_ROW_COUNT = 8192


def stack_columns(columns: Sequence[AnyArray]) -> FloatArray:
    """Return a C-ordered float32 matrix of shape (row_count, column_count)."""
    matrix = np.empty((len(columns[0]), len(columns)), dtype=np.float32)
    for start in range(0, len(matrix), BLOCK_ROW_COUNT):  # a block stays in the CPU cache while it is transposed
        block = slice(start, start + BLOCK_ROW_COUNT)
        matrix[block] = np.array([column[block] for column in columns], np.float32).T
    return matrix


@dataclass(frozen=True, eq=False)
class OneHotEncoder:
    """The codes that get a 0/1 column, for each low-cardinality categorical column."""

    indicated_codes: dict[str, range]

    @classmethod
    def fit(cls, encoded: EncodedColumns) -> "OneHotEncoder":
        """Select the codes from the training rows. Of exactly two categories, one column suffices."""
        indicated_codes = {}
        for name, codes in encoded.categories.items():
            if codes.max() < MAX_ONE_HOT_CATEGORY_COUNT:
                is_binary = codes.min() == 0 and codes.max() == 1
                indicated_codes[name] = range(int(is_binary), codes.max() + 1)
        return cls(indicated_codes)

    @property
    def sources(self) -> dict[str, str]:
        """For each output column, its categorical column."""
        return {f"{name}={code}": name for name, codes in self.indicated_codes.items() for code in codes}

    def transform(self, encoded: EncodedColumns) -> dict[str, AnyArray]:
        """Return the indicators. An unseen category is 0 in all, or 0.5 in the only one of a binary column."""
        indicators: dict[str, AnyArray] = {}
        for name, indicated_codes in self.indicated_codes.items():
            codes = encoded.categories[name]
            if indicated_codes.start == 1 and (codes < 0).any():
                indicators[f"{name}=1"] = np.where(codes < 0, 0.5, codes)
            else:
                indicators |= {f"{name}={code}": codes == code for code in indicated_codes}
        return indicators


@dataclass(frozen=True, eq=False)
class MedianImputer:
    """The median of every number, and the numbers that have missing values in the training rows."""

    medians: dict[str, float]
    incomplete_names: list[str]

    @classmethod
    def fit(cls, encoded: EncodedColumns, sample_indices: IntArray) -> "MedianImputer":
        """Estimate the medians from the training rows at `sample_indices`."""
        medians = {}
        for name, values in encoded.numbers.items():
            sample = values[sample_indices]
            present_values = sample[~np.isnan(sample)]
            medians[name] = float(np.median(present_values)) if len(present_values) else 0.0
        return cls(medians, [name for name, values in encoded.numbers.items() if np.isnan(values).any()])

    def transform(self, encoded: EncodedColumns) -> dict[str, AnyArray]:
        """Return the imputed numbers, followed by the missing indicators."""
        columns: dict[str, AnyArray] = {}
        for name, values in encoded.numbers.items():
            missing_mask = np.isnan(values)
            columns[name] = np.where(missing_mask, self.medians[name], values) if missing_mask.any() else values
        return columns | {f"{name} missing": np.isnan(encoded.numbers[name]) for name in self.incomplete_names}


@dataclass(frozen=True)
class RobustScaler:
    """Standardizes one number: linear in the bulk of its values, logarithmic in the tails, and bounded."""

    median: float
    bulk_width: float
    mean: float
    standard_deviation: float

    @classmethod
    def fit(cls, sample: FloatArray) -> "RobustScaler":
        """Estimate the parameters from imputed values of shape (row_count,)."""
        sample = sample.astype(np.float64)
        low, median, high = np.quantile(sample, [0.1, 0.5, 0.9])
        bulk_width = 0.5 * (high - low) or sample.std() or 1
        compressed = np.arcsinh((sample - median) / bulk_width)
        return cls(median, bulk_width, compressed.mean(), compressed.std() or 1)

    def transform(self, values: FloatArray) -> FloatArray:
        """Return the scaled `values`, of shape (row_count,)."""
        scores = (np.arcsinh((values - self.median) / self.bulk_width) - self.mean) / self.standard_deviation
        return scores / np.sqrt(1 + (scores / MAX_STANDARD_SCORE) ** 2)


@dataclass(frozen=True)
class MeanCenterer:
    """Centers one indicator column."""

    mean: float

    def transform(self, values: AnyArray) -> FloatArray:
        """Return the centered `values`, of shape (row_count,)."""
        return values - self.mean


@dataclass(frozen=True, eq=False)
class QuantileScaler:
    """Maps one number to its quantile level among the training rows, by linear interpolation between `knots`."""

    knots: FloatArray
    levels: FloatArray

    @classmethod
    def fit(cls, sample: FloatArray) -> "QuantileScaler":
        """Estimate the knots from imputed values of shape (row_count,). Equal quantiles get their mean level."""
        knots, knot_indices = np.unique(np.quantile(sample, QUANTILE_LEVELS), return_inverse=True)
        return cls(knots, np.bincount(knot_indices, QUANTILE_LEVELS) / np.bincount(knot_indices))

    def transform(self, values: FloatArray) -> FloatArray:
        """Return levels from 0 to 1, of shape (row_count,)."""
        return np.interp(values, self.knots, self.levels)
