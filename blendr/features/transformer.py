"""The step that wraps a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from blendr.features.alignment import convert_output, restore_row_order
from blendr.features.base import FittedStep, FoldStep
from blendr.features.fold_data import FoldData, LabeledFoldData
from blendr.features.preprocessor import Preprocessor
from blendr.features.sklearn_input import clone_with_seed, get_default_input_form, get_labels
from blendr.features.timeline import Timeline
from blendr.typing import AnyArray


class SupportsTransform(Protocol):
    """A scikit-learn transformer."""

    def fit_transform(self, X: pd.DataFrame, y: AnyArray, /) -> object:
        """Fit on the training rows, and transform them."""

    def transform(self, X: pd.DataFrame, /) -> object:
        """Transform other rows."""


@dataclass(frozen=True, eq=False)
class FittedTransformer:
    """A fitted `transformer`. It takes the imputed frame of `preprocessor` or, if that is None, the raw rows."""

    transformer: SupportsTransform
    preprocessor: Preprocessor | None

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return the transformer's output for the rows of `frame`."""
        rows = frame if self.preprocessor is None else FoldData(frame, self.preprocessor).imputed_frame
        return self.align_output(self.transformer.transform(rows.copy()), rows)

    def align_output(self, output: object, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `output` as a frame in the order of the input `rows`."""
        description = f"The transformer {type(self.transformer).__name__}"
        return restore_row_order(convert_output(output, len(rows), description), rows, description)[0]


@dataclass(repr=False, eq=False)
class Transformer(FoldStep):
    """Fits a copy of `transformer` in each fold."""

    transformer: SupportsTransform

    def fit_transform(self, data: LabeledFoldData) -> tuple[FittedStep, pd.DataFrame]:
        """Call the transformer's `fit_transform`, because a target encoder cross-fits only in that method."""
        transformer = clone_with_seed(self.transformer, 0)
        takes_raw_rows = get_default_input_form(transformer) == "raw"
        fitted = FittedTransformer(transformer, None if takes_raw_rows else data.preprocessor)
        rows = data.frame if takes_raw_rows else data.imputed_frame
        output = transformer.fit_transform(rows.copy(), get_labels(data.labels.target))
        return fitted, fitted.align_output(output, rows)
