"""Integer codes for the values of a column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from blendr.typing import IntArray

MAX_ARROW_CATEGORY_COUNT = 1000  # Arrow hashes the categories again for each batch


@dataclass(frozen=True, eq=False)
class CategoryEncoder:
    """Maps a missing value to 0, the sorted `categories` to 1, 2, ..., and an unseen value to the last code."""

    categories: pd.Index

    @classmethod
    def fit_transform(cls, column: pd.Series) -> tuple["CategoryEncoder", IntArray]:
        """Return the encoder of the values in `column`, and their codes of shape (row_count,)."""
        codes, categories = pd.factorize(_make_hashable(column), sort=True)
        return cls(_to_plain_index(categories)), codes + 1

    @property
    def code_count(self) -> int:
        """The number of codes, with those of missing and unseen values."""
        return len(self.categories) + 2

    @property
    def labels(self) -> list[object]:
        """The value of each code but the last; the empty string for a missing value."""
        return ["", *self.categories]

    def transform(self, column: pd.Series) -> IntArray:
        """Return the codes of the values in `column`, of shape (row_count,)."""
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":  # cheaper to look up than to factorize
            values = column.to_numpy()
            codes = self._look_up_codes(pd.Index(values, copy=False))
            codes[np.isnan(values)] = 0
            return codes
        has_few_texts = len(self.categories) <= MAX_ARROW_CATEGORY_COUNT and self.categories.inferred_type == "string"
        if isinstance(column.dtype, pd.StringDtype) and has_few_texts:
            return self._look_up_texts(pa.array(column.array, pa.large_string()))
        batch_codes, batch_categories = pd.factorize(_make_hashable(column))
        codes = self._look_up_codes(_to_plain_index(batch_categories))
        return np.asarray(np.append(codes, 0)[batch_codes])  # the batch code of a missing value is -1

    def _look_up_texts(self, texts: pa.Array) -> IntArray:
        """Return the codes of `texts`, in a fraction of the time that pandas needs for a small batch."""
        coded_values = pa.array([None, *self.categories.to_numpy()], pa.large_string())
        codes = pc.index_in(texts, coded_values).fill_null(self.code_count - 1)
        return np.array(codes, dtype=np.int64)

    def _look_up_codes(self, values: pd.Index) -> IntArray:
        codes: IntArray = self.categories.get_indexer(values) + 1
        codes[codes == 0] = self.code_count - 1
        return codes


def _make_hashable(column: pd.Series) -> pd.Series:
    """Convert an object column, which may hold lists or numbers among text, to text."""
    return column.astype(str).where(column.notna()) if column.dtype == object else column


def _to_plain_index(categories: pd.Index) -> pd.Index:
    """Drop extension dtypes, so that a value matches whether its column is categorical, nullable or Arrow."""
    values = np.asarray(categories)
    return pd.Index(values, dtype=values.dtype)
