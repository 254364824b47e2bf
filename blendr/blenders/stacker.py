"""Any scikit-learn estimator as the level-2 model."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from blendr.arrays.prediction_view import PredictionView
from blendr.blenders.base import Blender
from blendr.blenders.fits import FittedBlend
from blendr.blenders.linear import Linear
from blendr.errors import InputError
from blendr.pool.pool import Pool
from blendr.typing import FloatArray

PROBABILITY_EPSILON = 1e-3  # a regressor's prediction outside [0, 1] does not indicate certainty


@dataclass(kw_only=True, eq=False, repr=False)
class Stacker(Blender):
    """Fit a scikit-learn estimator to the members' predictions.

    The reported weights and growth curve are those of `Linear`.

    Parameters
    ----------
    estimator : estimator
        A regressor or classifier. It receives one feature per member and output.
    """

    estimator: BaseEstimator = None

    name = "stacker"
    allows_negative_weights = True
    has_in_sample_bias = True

    def check_options(self) -> None:
        """Raise InputError unless `estimator` has a `fit` method."""
        super().check_options()
        if not hasattr(self.estimator, "fit"):
            raise InputError(f"{self.estimator!r} is not an estimator. Give one with fit and predict, such as Ridge().")

    def fit_top_members(self, pool: Pool, size: int) -> FittedBlend:
        """Return the linear blend of `size` members."""
        return Linear().fit_top_members(pool, size)

    def learn(self, pool: Pool) -> FittedBlend:
        """Fit one clone of `estimator` per target, or per output if it is a regressor."""
        pool = pool.with_space(None)
        target = pool.target
        if is_classifier(self.estimator) and not target.task.classes:
            raise InputError(
                f"{pool.metric.name} scores values, but {self.estimator!r} is a classifier. Use a regressor."
            )
        features = _build_feature_matrix(pool.view)
        y_columns = target.codes if is_classifier(self.estimator) else pool.least_squares_target
        estimators = []
        for index, y in enumerate(y_columns.T):
            row_mask = slice(None) if target.label_mask is None else target.label_mask[:, index]
            fit_params = self._get_fit_params(target[row_mask].sample_weight)
            estimators.append(clone(self.estimator).fit(features[row_mask], y[row_mask], **fit_params))
        linear_weights = Linear().learn(pool).weights[pool.raw_view.member_indices]
        offsets = np.zeros(len(estimators))
        for index, level in enumerate(target.task.quantile_levels):  # a regressor learns the mean, not a quantile
            y, weights = y_columns[:, index], target.weights
            residuals = y - cross_val_predict(self.estimator, features, y, cv=3, params=fit_params)
            offsets[index] = np.quantile(residuals, level, weights=weights, method="inverted_cdf")
        return _StackedBlend(pool, linear_weights, estimators, offsets)

    def _get_fit_params(self, sample_weight: FloatArray | None) -> dict[str, FloatArray]:
        if sample_weight is None:
            return {}
        parameter_name, final_estimator = "sample_weight", self.estimator
        if isinstance(self.estimator, Pipeline):
            step_name, final_estimator = self.estimator.steps[-1]
            parameter_name = f"{step_name}__sample_weight"
        if not has_fit_parameter(final_estimator, "sample_weight"):
            raise InputError(
                f"The rows have weights, but {final_estimator!r} has no sample_weight parameter. "
                "Choose an estimator that does."
            )
        return {parameter_name: sample_weight}


class _StackedBlend(FittedBlend):
    is_linear = False

    def __init__(self, pool: Pool, weights: FloatArray, estimators: list[BaseEstimator], offsets: FloatArray) -> None:
        super().__init__(pool, weights)
        self._estimators = estimators
        self._offsets = offsets

    def combine(self, view: PredictionView) -> FloatArray:
        features = _build_feature_matrix(view)
        columns = [self._predict_with(estimator, features) for estimator in self._estimators]
        return np.column_stack(columns) + self._offsets

    def _predict_with(self, estimator: BaseEstimator, features: FloatArray) -> FloatArray:
        task = self.space.task
        if not is_classifier(estimator):
            predictions: FloatArray = estimator.predict(features)
            if self.space.metric.requires_probabilities(task):
                return predictions.clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
            return predictions
        # A class that is missing from the training rows has probability 0.
        probabilities = np.zeros((len(features), len(task.classes[0])))
        probabilities[:, estimator.classes_] = _predict_probabilities(estimator, features)
        if task.kind == "ordinal":
            expected_ratings: FloatArray = probabilities @ task.levels[0]
            return expected_ratings
        return probabilities[:, 1] if task.kind == "binary" else probabilities


def _build_feature_matrix(view: PredictionView) -> FloatArray:
    """Return the predictions with shape (row_count, member_count * output_count)."""
    return view.reduce_members(lambda batch: batch.reshape(-1, batch.shape[2]))


def _predict_probabilities(classifier: BaseEstimator, features: FloatArray) -> FloatArray:
    """Return `predict_proba`, or else the softmax of `decision_function`."""
    if hasattr(classifier, "predict_proba"):
        return np.asarray(classifier.predict_proba(features))
    margins = classifier.decision_function(features)
    if margins.ndim == 1:
        margins = np.column_stack([np.zeros_like(margins), margins])
    return np.asarray(special.softmax(margins, axis=1))
