"""Bootstrap samples and random subsets of columns, for any model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from blendr.errors import InputError
from blendr.features.columns import RandomColumns
from blendr.features.fold_data import FoldData
from blendr.models.base import Model, fit_model
from blendr.models.context import FitContext
from blendr.models.estimator import as_model
from blendr.models.estimator_parameters import Estimator
from blendr.models.fitted import FittedModel, fit_on_transformed_features
from blendr.models.summary import FitSummary, average_summaries, summarize_fit
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray


@dataclass(repr=False, eq=False)
class Bagging(Model):
    """The mean of several fits of a model, each to a random sample of the rows and columns.

    Parameters
    ----------
    model : Model or scikit-learn estimator
    bags : int, default 10
        The number of fits.
    rows : float, default 1
        The size of each sample, which is drawn with replacement, as a fraction of the training rows.
    columns : float, default 1
        The fraction of the columns that each fit receives.
    max_rows : int, optional
        With more training rows, draw from a random sample of this size.
    """

    model: Model | Estimator
    bags: int = 10
    rows: float = 1.0
    columns: float = 1.0

    def check(self) -> None:
        """Refuse empty samples, and per-column parameters on random columns."""
        model = as_model(self.model)
        model.check()
        if self.bags < 1:
            raise InputError(f"Bagging needs bags >= 1; got {self.bags}.")
        if self.rows <= 0:
            raise InputError(f"Bagging needs rows > 0; got {self.rows}.")
        column_parameters = model.get_column_parameter_names()
        if self.columns != 1 and column_parameters:
            raise InputError(
                f"{column_parameters[0]} refers to columns, but Bagging(columns={self.columns}) gives each bag "
                "different ones. Use columns=1."
            )

    def with_resolved_device(self, can_use_gpu: Callable[[str], bool]) -> Self:
        """Resolve the device of `model`."""
        if not isinstance(self.model, Model):
            return self
        return self.with_params(model=self.model.with_resolved_device(can_use_gpu))

    def estimate_memory_bytes(self, row_count: int, column_count: int, output_count: int) -> int:
        """Return the estimate for one bag, since they are fitted in turn."""
        sample_size = round(max(self.rows, 1) * row_count)
        return as_model(self.model).estimate_memory_bytes(sample_size, column_count, output_count)

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Fit `bags` models, or fewer if the deadline passes."""
        rng, row_count = context.create_rng(), len(data)
        if data.folds.unit_ids is None:  # copies of a row must stay on one side of a validation split
            group_ids = data.folds.partition_rows(row_count) if data.folds.is_time_ordered else np.arange(row_count)
            data = replace(data, folds=replace(data.folds, group_ids=group_ids))
        sample_size = max(2, round(self.rows * row_count))
        models: list[FittedModel] = []
        for seed in rng.integers(2**30, size=self.bags).tolist():
            if models and context.deadline.has_passed():
                break
            sample = data.select_rows(np.sort(rng.integers(row_count, size=sample_size)))
            models.append(self._fit_bag(sample, replace(context, seed=seed)))
        return FittedBagging(models)

    def _fit_bag(self, sample: TrainingData, context: FitContext) -> FittedModel:
        fit = partial(fit_model, as_model(self.model))
        if self.columns == 1:
            return fit(sample, context)
        column_selection = RandomColumns(self.columns, context.seed).fit(sample.features.source.frame)
        return fit_on_transformed_features(column_selection, fit, sample, context)


@dataclass(frozen=True, eq=False)
class FittedBagging:
    """The fitted model of each bag."""

    models: list[FittedModel]

    def predict(self, data: FoldData) -> FloatArray:
        """Return the mean prediction, of shape (row_count, output_count)."""
        return np.asarray(sum(model.predict(data) for model in self.models) / len(self.models))

    def summarize(self) -> FitSummary:
        """Return the mean over the bags."""
        return average_summaries([summarize_fit(model) for model in self.models])
