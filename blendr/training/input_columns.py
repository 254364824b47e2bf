"""The predictions of a stacked member's inputs, as feature columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blendr.arrays.prediction_view import PredictionView
from blendr.competition.competition import Competition
from blendr.features.fold_data import LabeledFoldData
from blendr.pool.spaces import Space, create_space
from blendr.training.fold_alignment import InputGroup, align_inputs
from blendr.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class InputEncoder:
    """Converts the predictions of the members `names` to columns in `space`: logits for classes."""

    names: list[str]
    output_count: int
    space: Space

    @classmethod
    def fit(cls, competition: Competition, oof: Mapping[str, FloatArray]) -> "InputEncoder":
        """Fit the space to each member's `oof`, of shape (row_count, output_count) and without missing values."""
        task, metric = competition.target.task, competition.metric
        view = PredictionView.from_array(np.stack([values.T for values in oof.values()], dtype=np.float64))
        space = create_space("logit" if task.is_classification else metric.space, view, task, metric)
        return cls(list(oof), view.values.shape[1], space)

    def transform(self, predictions: Mapping[str, FloatArray]) -> pd.DataFrame:
        """Encode any rows.

        Parameters
        ----------
        predictions : mapping of str to ndarray of shape (row_count, output_count)
            The predictions of each of `names`.

        Returns
        -------
        DataFrame of shape (row_count, member_count * output_count)
        """
        columns: dict[str, FloatArray] = {}
        for member_index, name in enumerate(self.names):
            outputs = self.space.transform(member_index, predictions[name].T.astype(np.float64))
            columns |= dict(zip(self.get_column_names(name), outputs, strict=True))
        return pd.DataFrame(columns)

    def get_column_names(self, name: str) -> list[str]:
        """Return the names of the columns of the member `name`, one per output."""
        return [f"input {name} {index}" for index in range(self.output_count)]


@dataclass(frozen=True, eq=False)
class InputColumns:
    """The encoded inputs of the train and test rows in `frame`, and the `groups` of its columns to align."""

    frame: pd.DataFrame
    groups: list[InputGroup]

    def append_to_fold(self, data: LabeledFoldData, row_indices: IntArray) -> pd.DataFrame:
        """Return the frame of `data`, whose rows are at `row_indices`, followed by the aligned inputs."""
        inputs = self.frame.take(row_indices).reset_index(drop=True)
        if self.groups:
            oof_mask = row_indices < len(self.groups[0].row_folds)
            features = data.scaled if len(data.frame.columns) else np.empty((len(data), 0))
            inputs.loc[oof_mask] = align_inputs(
                inputs[oof_mask], self.groups, features[oof_mask], row_indices[oof_mask], len(data.labels)
            )
        return pd.concat([data.frame, inputs], axis=1)
