"""The forms in which a library receives rows, and the feature column behind each of their columns."""

from typing import Literal, TypeAlias

import pandas as pd

from blendr.features.fold_data import FoldData
from blendr.features.preprocessor import Preprocessor
from blendr.typing import FloatArray

# Attributes of `FoldData`.
MatrixForm: TypeAlias = Literal["ordinal_encoded", "one_hot_encoded", "imputed", "scaled", "importance_scaled"]
InputForm: TypeAlias = MatrixForm | Literal["frame", "imputed_frame", "categorical_frame", "full_categories"]
InputRows: TypeAlias = FloatArray | pd.DataFrame


def get_matrix(data: FoldData, form: MatrixForm) -> FloatArray:
    """Return the rows as a float32 matrix of shape (row_count, column_count)."""
    matrix: FloatArray = getattr(data, form)
    return matrix


def get_input_rows(data: FoldData, form: InputForm) -> InputRows:
    """Return the rows as a matrix or a DataFrame. "categorical_frame" is `ordinal_encoded` with categorical dtypes."""
    if form != "categorical_frame":
        return getattr(data, form)
    category_counts = data.preprocessor.encoder.category_counts
    # Code 0 holds the rare and unseen categories.
    categorical_columns = [
        pd.Categorical.from_codes(codes + 1, range(category_counts[name] + 1))
        for name, codes in data.categories.items()
    ]
    columns = [*data.numbers.values(), *categorical_columns]
    return pd.DataFrame({f"column_{index}": column for index, column in enumerate(columns)})


def describe_columns(preprocessor: Preprocessor, form: InputForm) -> list[tuple[str, str | None]]:
    """Return (name, feature column that it is computed from) for each column of `form`."""
    if form == "frame":
        return [(name, name) for name in preprocessor.column_names]
    numbers = [(name, preprocessor.encoder.number_sources.get(name)) for name in preprocessor.number_names]
    if form in ("ordinal_encoded", "categorical_frame"):
        return [*numbers, *((name, name) for name in preprocessor.encoder.category_counts)]
    if form == "full_categories":  # CatBoost's: the numbers, and then `EncodedColumns.full_categories`
        return [*numbers, *((name, name) for name in preprocessor.encoder.full_category_names)]
    if form == "one_hot_encoded":
        return [*numbers, *preprocessor.one_hot_encoder.sources.items()]
    return list(preprocessor.imputed_sources.items())


def get_column_sources(preprocessor: Preprocessor, form: InputForm) -> list[str | None]:
    """Return the feature column that each column of `form` is computed from."""
    return [source for _, source in describe_columns(preprocessor, form)]
