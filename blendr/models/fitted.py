"""The interface of a fitted model, and the fitted models that wrap others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from blendr.features.base import FittedStep
from blendr.features.fold_data import FoldData
from blendr.features.preprocessor import Preprocessor
from blendr.models.context import FitContext
from blendr.models.summary import FitSummary, average_summaries, summarize_fit
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray


class FittedModel(Protocol):
    """What `Model.fit` returns. It is picklable, and holds only the training rows that prediction needs."""

    def predict(self, data: FoldData) -> FloatArray:
        """Predict rows under the preprocessor of the training data. No row's result depends on the other rows.

        Returns
        -------
        ndarray of shape (row_count, output_count)
            Probabilities for classes, and otherwise values.
        """


FitFunction = Callable[[TrainingData, FitContext], FittedModel]


@dataclass(frozen=True, eq=False)
class ModelWrapper:
    """The base class of fitted models that change the input or the output of another `model`."""

    model: FittedModel

    def summarize(self) -> FitSummary:
        """Return the summary of `model`."""
        return summarize_fit(self.model)


@dataclass(frozen=True, eq=False)
class ConstantModel:
    """Predicts `values`, of shape (output_count,), for every row."""

    values: FloatArray

    def predict(self, data: FoldData) -> FloatArray:
        """Return `values` for each row."""
        return np.tile(self.values, (len(data), 1))


@dataclass(frozen=True, eq=False)
class NormalizedModel(ModelWrapper):
    """Converts the output of `model` to float64 of shape (row_count, output_count).

    Attributes
    ----------
    model : FittedModel
    probability_epsilon : float or None
        For classes, the distance that probabilities keep from 0 and 1.
    is_multiclass : bool
        Whether each row's probabilities sum to 1.
    """

    probability_epsilon: float | None
    is_multiclass: bool

    def predict(self, data: FoldData) -> FloatArray:
        """Return the normalized predictions."""
        predictions = np.asarray(self.model.predict(data), dtype=np.float64).reshape(len(data), -1)
        if self.probability_epsilon is not None:
            predictions = np.clip(predictions, self.probability_epsilon, 1 - self.probability_epsilon)
        return predictions / predictions.sum(axis=1, keepdims=True) if self.is_multiclass else predictions


@dataclass(frozen=True, eq=False)
class PerTargetModel:
    """One of `models` for each of several targets."""

    models: list[FittedModel]

    def predict(self, data: FoldData) -> FloatArray:
        """Return one column from each model."""
        return np.hstack([model.predict(data.select_output(index)) for index, model in enumerate(self.models)])

    def summarize(self) -> FitSummary:
        """Return the mean over the targets."""
        return average_summaries([summarize_fit(model) for model in self.models])


def fit_per_target(fit: FitFunction, data: TrainingData, context: FitContext) -> FittedModel:
    """Call `fit` for each target, with an equal share of the remaining time."""
    models = []
    for index in range(data.output_count):
        models.append(fit(data.select_output(index), context.with_time_fraction(1 / (data.output_count - index))))
    return PerTargetModel(models)


@dataclass(frozen=True, eq=False)
class RescaledModel(ModelWrapper):
    """Undoes the standardization of a regression target. `mean` and `scale` have shape (output_count,)."""

    mean: FloatArray
    scale: FloatArray

    def predict(self, data: FoldData) -> FloatArray:
        """Return the predictions in the target's units."""
        return self.model.predict(data).reshape(len(data), -1).astype(np.float64) * self.scale + self.mean


def fit_on_standardized_target(fit: FitFunction, data: TrainingData, context: FitContext) -> FittedModel:
    """Call `fit` with a regression target centered and scaled. Classes are left as they are."""
    if data.target.task.is_classification:
        return fit(data, context)
    mean, scale = data.target_mean, data.target.y.std(axis=0)
    scale[scale == 0] = 1
    standardized_data = replace(data, target=data.target.with_values((data.target.y - mean) / scale))
    return RescaledModel(fit(standardized_data, context), mean, scale)


@dataclass(frozen=True, eq=False)
class TransformedFeaturesModel(ModelWrapper):
    """A `model` that reads the rows after `step`, under a `preprocessor` of its own."""

    step: FittedStep
    preprocessor: Preprocessor

    def predict(self, data: FoldData) -> FloatArray:
        """Return the predictions of `model` for the transformed rows."""
        transformed = FoldData(self.step.transform(data.frame), self.preprocessor)
        return self.model.predict(transformed.with_init_score(data.init_score))


def fit_on_transformed_features(
    step: FittedStep, fit: FitFunction, data: TrainingData, context: FitContext
) -> FittedModel:
    """Call `fit` on the rows after `step`, which selects or converts columns, under a new preprocessor."""
    features = data.features.replace_frame(step.transform(data.features.source.frame))
    return TransformedFeaturesModel(fit(replace(data, features=features), context), step, features.preprocessor)
