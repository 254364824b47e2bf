"""Rows as numbers, in each of the forms that models need. Every form is computed once, on first use."""

import copy
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
import pandas as pd

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.features.encoding import EncodedColumns
from blendr.features.preprocessor import Preprocessor
from blendr.features.scaling import stack_columns
from blendr.features.training_labels import TrainingLabels
from blendr.typing import FloatArray, IntArray

Form = TypeVar("Form", FloatArray, pd.DataFrame, EncodedColumns)

BLOCK_ROW_COUNT = 32_768
MAX_SHARED_CELL_COUNT = 10_000_000  # of a fold's frame; above it, a form is computed only for the rows that need it


class _CachedForm(Generic[Form]):
    """Like `cached_property`, but copies of a `FoldData` share the value, and `FoldRows` may copy its source's."""

    def __init__(self, compute: Callable[[Any], Form]) -> None:
        self.compute: Callable[[Any], Form] = compute
        self.__doc__ = compute.__doc__

    def __get__(self, data: "FoldData | None", owner: type) -> Form:
        if data is None:
            return cast(Form, self)
        name = self.compute.__name__
        if name not in data.forms:
            if isinstance(data, FoldRows) and data.source.shares_form(name):
                data.forms[name] = data.take_form(name)
            else:
                data.forms[name] = self.compute(data)
        return cast(Form, data.forms[name])


class FoldData:
    """Rows under a fold's preprocessor. Matrices are float32, of shape (row_count, column_count), with numbers first.

    Parameters
    ----------
    frame : DataFrame
        Rows to encode as unseen, with the columns that `preprocessor` was fitted on and a default index.
    preprocessor : Preprocessor

    Attributes
    ----------
    init_score : ndarray of shape (row_count, output_count) or None
        With `boost_from`, the base member's predictions: logits for classes.
    """

    def __init__(self, frame: pd.DataFrame, preprocessor: Preprocessor) -> None:
        self.preprocessor = preprocessor
        self.init_score: FloatArray | None = None
        self.forms: dict[str, object] = {"frame": frame}

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.frame)

    def with_init_score(self, init_score: FloatArray | None) -> Self:
        """Return the same rows with another `init_score`."""
        rows = copy.copy(self)
        rows.init_score = init_score
        return rows

    def select_output(self, output_index: int) -> Self:
        """Return the same rows with the `init_score` of one of several targets."""
        return self if self.init_score is None else self.with_init_score(self.init_score[:, [output_index]])

    @property
    def frame(self) -> pd.DataFrame:
        """The rows before preprocessing."""
        return self.forms["frame"]

    @_CachedForm
    def encoded(self) -> EncodedColumns:
        """The columns that every matrix is computed from."""
        return self.preprocessor.encoder.transform(self.frame)

    @property
    def numbers(self) -> dict[str, FloatArray]:
        """Numbers, parts of dates, topics of texts, and the counts and target means of high-cardinality categories."""
        return self.encoded.numbers

    @property
    def categories(self) -> dict[str, IntArray]:
        """Codes from 0; -1 for a rare or unseen category."""
        return self.encoded.categories

    @property
    def category_indices(self) -> list[int]:
        """The indices of the categorical columns of `ordinal_encoded`."""
        number_count = len(self.preprocessor.number_names)
        return list(range(number_count, number_count + len(self.preprocessor.encoder.category_counts)))

    def encode_rows(self, row_indices: IntArray) -> EncodedColumns:
        """Return the rows of `encoded` at `row_indices`."""
        return self.encoded.select_rows(row_indices)

    def build_matrix(self, compute_block: Callable[[EncodedColumns], FloatArray]) -> FloatArray:
        """Compute a float32 matrix in blocks of rows, so that its temporary columns stay small."""
        first_block = compute_block(self.encode_rows(np.arange(min(len(self), BLOCK_ROW_COUNT))))
        if len(first_block) == len(self):
            return first_block
        matrix = np.empty((len(self), first_block.shape[1]), dtype=np.float32)
        matrix[:BLOCK_ROW_COUNT] = first_block
        for start in range(BLOCK_ROW_COUNT, len(self), BLOCK_ROW_COUNT):
            stop = min(start + BLOCK_ROW_COUNT, len(self))
            matrix[start:stop] = compute_block(self.encode_rows(np.arange(start, stop)))
        return matrix

    @_CachedForm
    def ordinal_encoded(self) -> FloatArray:
        """`numbers` and then `categories`, with NaN for missing values."""

        def compute_block(encoded: EncodedColumns) -> FloatArray:
            category_columns = [np.where(codes < 0, np.nan, codes) for codes in encoded.categories.values()]
            return stack_columns([*encoded.numbers.values(), *category_columns])

        return self.build_matrix(compute_block)

    @_CachedForm
    def one_hot_encoded(self) -> FloatArray:
        """`numbers`, with NaN for missing values, and then a 0/1 column for each category."""

        def compute_block(encoded: EncodedColumns) -> FloatArray:
            indicators = self.preprocessor.one_hot_encoder.transform(encoded)
            return stack_columns([*encoded.numbers.values(), *indicators.values()])

        return self.build_matrix(compute_block)

    @_CachedForm
    def imputed(self) -> FloatArray:
        """`numbers` with medians for missing values, then missing indicators, then a 0/1 column for each category."""
        impute_columns = self.preprocessor.impute_columns
        return self.build_matrix(lambda encoded: stack_columns(list(impute_columns(encoded).values())))

    @_CachedForm
    def imputed_frame(self) -> pd.DataFrame:
        """`imputed` as float64, under column names that every library accepts."""
        columns = self.preprocessor.impute_columns(self.encoded)
        names = pd.Index(list(columns)).str.replace(r'[\[\]<>{}":,]', "_", regex=True)
        names = names.where(~names.duplicated(), names + " " + pd.RangeIndex(len(names)).astype(str))
        return pd.DataFrame(dict(zip(names, columns.values(), strict=True)), dtype=np.float64)

    @_CachedForm
    def scaled(self) -> FloatArray:
        """`imputed`, centered, with each number robustly scaled to a standard deviation of about 1."""
        return self.build_matrix(self.preprocessor.scale_columns)

    @_CachedForm
    def importance_scaled(self) -> FloatArray:
        """`scaled`, with each column weighted by its importance: for models that measure distances."""
        preprocessor = self.preprocessor
        return self.build_matrix(lambda encoded: preprocessor.scale_columns(encoded) * preprocessor.importance_scales)

    @_CachedForm
    def ranks(self) -> FloatArray:
        """The imputed `numbers` as quantile levels, from 0 to 1, among the training rows."""
        return self.build_matrix(self.preprocessor.compute_ranks)

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that the frame and the computed forms hold."""
        return 16 * int(self.frame.size) + sum(
            form.nbytes for form in self.forms.values() if isinstance(form, np.ndarray)
        )


class LabeledFoldData(FoldData):
    """A fold's training rows, under a new preprocessor that is fitted on them.

    Parameters
    ----------
    frame : DataFrame
        The training rows, with a default index. Any rows after them are encoded as unseen, and nothing is fitted on
        them: they are there so that all models of a fold share their forms.
    target : Target
        The labels of the training rows.
    folds : Folds
        Their groups or times, for inner splits.
    """

    def __init__(self, frame: pd.DataFrame, target: Target, folds: Folds) -> None:
        self.labels = TrainingLabels(target, folds)
        super().__init__(frame, Preprocessor(frame.iloc[: len(target)], self.labels))

    @_CachedForm
    def encoded(self) -> EncodedColumns:
        """The columns that every matrix is computed from; cross-fitted for the training rows."""
        training_columns = self.preprocessor.get_training_columns()
        if len(self) == len(self.labels):
            return training_columns
        return training_columns.append_rows(self._unseen_columns)

    @_CachedForm
    def _unseen_columns(self) -> EncodedColumns:
        return self.preprocessor.encoder.transform(self.frame.iloc[len(self.labels) :])

    def encode_rows(self, row_indices: IntArray) -> EncodedColumns:
        """Return the rows of `encoded` at `row_indices`, without computing it for the other rows."""
        train_count, training_columns = len(self.labels), self.preprocessor.get_training_columns()
        unseen_mask = row_indices >= train_count
        if not unseen_mask.any():
            return training_columns.select_rows(row_indices)
        unseen_rows = self._unseen_columns.select_rows(row_indices[unseen_mask] - train_count)
        if unseen_mask.all():
            return unseen_rows
        rows = training_columns.select_rows(row_indices[~unseen_mask]).append_rows(unseen_rows)
        return rows.select_rows(np.argsort(np.argsort(unseen_mask, kind="stable")))

    def shares_form(self, name: str) -> bool:
        """Return whether selections of these rows copy the form `name` from them, and do not compute their own."""
        return name != "encoded" and (name in self.forms or self.frame.size <= MAX_SHARED_CELL_COUNT)

    def select_rows(self, row_indices: IntArray) -> "FoldRows":
        """Return the rows at `row_indices`."""
        return FoldRows(self, row_indices)


class FoldRows(FoldData):
    """The rows at `row_indices` of `source`. Each form equals those rows of the source's form, and shares no memory."""

    def __init__(self, source: LabeledFoldData, row_indices: IntArray, init_score: FloatArray | None = None) -> None:
        self.preprocessor = source.preprocessor
        self.init_score = init_score
        self.forms = {}
        self.source = source
        self.row_indices = row_indices

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.row_indices)

    @property
    def frame(self) -> pd.DataFrame:
        """The rows before preprocessing."""
        if "frame" not in self.forms:
            self.forms["frame"] = self.take_form("frame")
        return self.forms["frame"]

    @_CachedForm
    def encoded(self) -> EncodedColumns:
        """The columns that every matrix is computed from."""
        return self.source.encode_rows(self.row_indices)

    def encode_rows(self, row_indices: IntArray) -> EncodedColumns:
        """Return the rows of `encoded` at `row_indices`, without computing it for the other rows."""
        return self.source.encode_rows(self.row_indices[row_indices])

    def take_form(self, name: str) -> object:
        """Return these rows of the source's matrix or DataFrame `name`."""
        rows = getattr(self.source, name).take(self.row_indices, axis=0)
        return rows.reset_index(drop=True) if isinstance(rows, pd.DataFrame) else rows

    def select_rows(self, row_indices: IntArray) -> "FoldRows":
        """Return those of these rows at `row_indices`."""
        init_score = None if self.init_score is None else self.init_score[row_indices]
        return FoldRows(self.source, self.row_indices[row_indices], init_score)

    def append_rows(self, other: "FoldRows") -> "FoldRows":
        """Return these rows followed by `other`, which has the same source."""
        init_scores = [rows.init_score for rows in (self, other) if rows.init_score is not None]
        row_indices = np.append(self.row_indices, other.row_indices)
        return FoldRows(self.source, row_indices, np.vstack(init_scores) if init_scores else None)

    def replace_frame(self, source_frame: pd.DataFrame) -> "FoldRows":
        """Return the same rows of a source with other columns, under a preprocessor that is fitted on that source."""
        source = LabeledFoldData(source_frame, self.source.labels.target, self.source.labels.folds)
        return FoldRows(source, self.row_indices, self.init_score)
