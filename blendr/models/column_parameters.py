"""Library parameters that refer to columns.

Users index or name the columns of the feature table. A library receives an encoded matrix, in which columns are
reordered, expanded or dropped, so each such parameter is translated.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from blendr.errors import InputError, format_suggestion, format_truncated_list
from blendr.features.parsing import infer_numeric_kind
from blendr.features.preprocessor import Preprocessor
from blendr.features.timeline import Timeline
from blendr.models.context import FitContext
from blendr.models.fitted import FitFunction, FittedModel, fit_on_transformed_features
from blendr.models.input_forms import InputForm, describe_columns
from blendr.models.training_data import TrainingData

Result = TypeVar("Result")
# Names, indices, a boolean mask, or comma-separated text.
ColumnSelection: TypeAlias = str | Sequence[str | int]
# One value per column, a mapping from name or index, or either as text: "(1,0)" or "a:1,b:0".
ColumnValues: TypeAlias = str | Sequence[Any] | Mapping[str | int, float]


@dataclass(frozen=True)
class ColumnMap:
    """The input column from which each encoded column is derived.

    Attributes
    ----------
    input_names, encoded_names : list of str
        Columns of the feature table, and of the matrix that the library receives.
    sources : list of str or None
        For each encoded column, its input column.
    numeric_names : list of str
        Input columns that are encoded as one increasing function of their values.
    """

    input_names: list[str]
    encoded_names: list[str]
    sources: list[str | None]
    numeric_names: list[str]

    @classmethod
    def from_preprocessor(cls, preprocessor: Preprocessor, form: InputForm) -> Self:
        """Return the map for the columns of `form`."""
        columns, number_sources = describe_columns(preprocessor, form), preprocessor.encoder.number_sources
        expanded_names = {source for name, source in number_sources.items() if source != name}
        numeric_names = [name for name, source in number_sources.items() if source not in expanded_names]
        encoded_names, sources = [name for name, _ in columns], [source for _, source in columns]
        return cls(preprocessor.column_names, encoded_names, sources, numeric_names)


@dataclass(frozen=True)
class CategoricalCast:
    """A fitted step that converts the columns `names` to categories."""

    names: list[str]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with these columns as categories."""
        return frame.astype(dict.fromkeys(self.names, "category"))


Translator = Callable[[ColumnMap, Any], Any]


def is_column_independent(value: object) -> bool:
    """Return whether `value` is one of the libraries' keywords, which refer to no particular column."""
    return isinstance(value, str) and value in ("auto", "from_dtype", "pairwise", "no_interactions")


def translate_column_parameters(
    params: Mapping[str, Any], translators: Mapping[str, Translator], preprocessor: Preprocessor, form: InputForm
) -> dict[str, Any]:
    """Return those of `params` that have a translator, rewritten for the columns of `form`."""
    names = [name for name in translators if params.get(name) is not None and not is_column_independent(params[name])]
    if not names:
        return {}
    column_map = ColumnMap.from_preprocessor(preprocessor, form)
    return {name: _call_for_parameter(name, translators[name], column_map, params[name]) for name in names}


def fit_with_categorical_columns(
    parameter: str, columns: ColumnSelection | None, fit: FitFunction, data: TrainingData, context: FitContext
) -> FittedModel:
    """Call `fit` with the numeric columns among `columns`, the value of `parameter`, converted to categories."""
    if columns is None or is_column_independent(columns):
        return fit(data, context)
    frame = data.features.source.frame
    names = _call_for_parameter(parameter, _resolve_columns, list(frame.columns), columns)
    numeric_names = [name for name in names if infer_numeric_kind(frame[name]) is not None]
    if not numeric_names:
        return fit(data, context)
    return fit_on_transformed_features(CategoricalCast(numeric_names), fit, data, context)


def translate_selection(column_map: ColumnMap, columns: ColumnSelection) -> list[int]:
    """Return the indices of all encoded columns that are derived from `columns`."""
    names = set(_resolve_columns(column_map.input_names, columns))
    return [index for index, source in enumerate(column_map.sources) if source in names]


def translate_groups(column_map: ColumnMap, groups: str | Sequence[ColumnSelection]) -> list[list[int]]:
    """Translate interaction constraints: lists of columns, or their JSON with or without the outer brackets."""
    if isinstance(groups, str):
        has_outer_brackets = groups.replace(" ", "").lstrip().startswith("[[")
        groups = json.loads(groups if has_outer_brackets else f"[{groups}]")
    selections = (translate_selection(column_map, group) for group in groups)
    return [selection for selection in selections if selection]


def translate_values(column_map: ColumnMap, values: ColumnValues, default: float) -> list[float]:
    """Give each encoded column the value of its input column."""
    values_by_name = _resolve_values(column_map.input_names, values)
    return [values_by_name.get(source, default) for source in column_map.sources]


def translate_monotone_constraints(column_map: ColumnMap, constraints: ColumnValues) -> list[int]:
    """Return -1, 0 or 1 for each encoded column. Only a numeric column can be constrained."""
    directions = _resolve_values(column_map.input_names, constraints)
    for name, direction in directions.items():
        if direction and name in column_map.sources and name not in column_map.numeric_names:
            raise ValueError(f"the column {name!r} is not numeric, so its constraint must be 0; got {direction}.")
    return [int(directions.get(name, 0)) for name in column_map.encoded_names]


def require_unchanged_columns(column_map: ColumnMap, value: Result) -> Result:
    """Pass on a value that cannot be translated, if the encoding leaves every column at its index."""
    if column_map.encoded_names != column_map.input_names:
        raise ValueError(
            "it refers to columns by index, and the encoding of this table moves them. Remove it, or pass the "
            'library\'s own estimator as blendr.models.Sklearn(estimator, takes="raw").'
        )
    return value


def _call_for_parameter(parameter: str, function: Callable[..., Result], *arguments: object) -> Result:
    try:
        return function(*arguments)
    except (ValueError, TypeError) as error:
        raise InputError(f"Invalid {parameter}: {error}") from error


def _resolve_column(input_names: Sequence[str], column: str | int) -> str:
    if isinstance(column, str) and column in input_names:
        return column
    if isinstance(column, Integral) or str(column).isdecimal():
        if not 0 <= int(column) < len(input_names):
            raise ValueError(f"a column index must be from 0 to {len(input_names) - 1}; got {column}.")
        return input_names[int(column)]
    raise ValueError(f"the features have no column {column!r}. {format_suggestion(str(column), input_names)}")


def _resolve_columns(input_names: Sequence[str], columns: ColumnSelection) -> list[str]:
    if isinstance(columns, str):
        columns = _split_text(columns.removeprefix("name:"))
    if len(columns) and all(isinstance(column, bool | np.bool_) for column in columns):
        return [name for name, is_selected in _resolve_values(input_names, columns).items() if name and is_selected]
    return [_resolve_column(input_names, column) for column in columns]


def _resolve_values(input_names: Sequence[str], values: ColumnValues) -> dict[str | None, Any]:
    if isinstance(values, str) and ":" in values:
        pairs = (item.rsplit(":", 1) for item in _split_text(values))
        values = {column.strip(): json.loads(value) for column, value in pairs}
    elif isinstance(values, str):
        values = [json.loads(item) for item in _split_text(values)]
    if isinstance(values, Mapping):
        return {_resolve_column(input_names, column): value for column, value in values.items()}
    if len(values) != len(input_names):
        raise ValueError(
            f"expected {len(input_names)} values, one per feature column ({format_truncated_list(input_names)}); "
            f"got {len(values)}."
        )
    return dict(zip(input_names, np.asarray(values).tolist(), strict=True))


def _split_text(text: str) -> list[str]:
    return [item.strip() for item in text.strip("()[] ").split(",") if item.strip()]
