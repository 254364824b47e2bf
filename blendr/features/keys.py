"""Keys: one or more columns whose values together define groups of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd

from blendr.errors import InputError
from blendr.features.base import resolve_columns
from blendr.features.categories import CategoryEncoder
from blendr.typing import IntArray

Key: TypeAlias = tuple[str, ...]
KeyNames: TypeAlias = str | Sequence[str | Sequence[str]] | None  # a nested sequence is a key of several columns


def resolve_keys(frame: pd.DataFrame, names: str | Sequence[str | Sequence[str]]) -> list[Key]:
    """Return the distinct keys in `names`. Raise InputError if `frame` lacks one of their columns."""
    entries = [names] if isinstance(names, str) else list(names)
    keys = [tuple(resolve_columns(frame, entry)) for entry in entries]
    if () in keys:
        raise InputError(f"A combination of columns is empty in {names!r}. Name at least one column in each.")
    return list(dict.fromkeys(keys))


def format_key(key: Key) -> str:
    """Return the name of `key` in the names of output columns."""
    return " and ".join(map(str, key))


@dataclass(frozen=True, eq=False)
class KeyEncoder:
    """Maps each distinct combination of the values in the columns of `key` to a code, as `CategoryEncoder` does.

    `combination_encoders` has one encoder for each column after the first. Encoding after each column keeps the
    combined codes from overflowing.
    """

    key: Key
    column_encoders: list[CategoryEncoder]
    combination_encoders: list[CategoryEncoder]

    @classmethod
    def fit_transform(cls, frame: pd.DataFrame, key: Key) -> tuple["KeyEncoder", IntArray]:
        """Return the encoder of the rows of `frame`, and their codes of shape (row_count,)."""
        first_encoder, codes = CategoryEncoder.fit_transform(frame[key[0]])
        column_encoders, combination_encoders = [first_encoder], []
        for name in key[1:]:
            column_encoder, column_codes = CategoryEncoder.fit_transform(frame[name])
            combination_encoder, codes = CategoryEncoder.fit_transform(
                _combine_codes(codes, column_codes, column_encoder)
            )
            column_encoders.append(column_encoder)
            combination_encoders.append(combination_encoder)
        return cls(key, column_encoders, combination_encoders), codes

    @property
    def code_count(self) -> int:
        """The number of codes, with those of missing and unseen values."""
        return (self.combination_encoders or self.column_encoders)[-1].code_count

    def transform(self, frame: pd.DataFrame, codes_by_column: dict[str, IntArray] | None = None) -> IntArray:
        """Return the codes of the rows of `frame`, of shape (row_count,).

        Encoders that were fitted on the same rows can share `codes_by_column`, a cache that this method fills.
        """
        codes_by_column = {} if codes_by_column is None else codes_by_column
        for name, column_encoder in zip(self.key, self.column_encoders, strict=True):
            if name not in codes_by_column:
                codes_by_column[name] = column_encoder.transform(frame[name])
        codes = codes_by_column[self.key[0]]
        stages = zip(self.key[1:], self.column_encoders[1:], self.combination_encoders, strict=True)
        for name, column_encoder, combination_encoder in stages:
            codes = combination_encoder.transform(_combine_codes(codes, codes_by_column[name], column_encoder))
        return codes


def _combine_codes(codes: IntArray, column_codes: IntArray, column_encoder: CategoryEncoder) -> pd.Series:
    return pd.Series(codes.astype("int64", copy=False) * column_encoder.code_count + column_codes, copy=False)
