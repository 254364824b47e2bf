"""The fitted models that hold scikit-learn estimators."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from blendr.features.fold_data import FoldData
from blendr.models.catboost import CatBoost
from blendr.models.estimator_parameters import Estimator, get_adapter, get_final_step, set_param
from blendr.models.fitted import ModelWrapper
from blendr.models.input_forms import InputForm, get_input_rows
from blendr.models.summary import FitSummary, average_summaries, sum_importances
from blendr.models.threads import get_prediction_thread_count, predict_in_blocks
from blendr.models.xgboost import XGBoost, count_best_rounds
from blendr.typing import AnyArray, FloatArray, IntArray

PredictMethod: TypeAlias = Literal["predict", "predict_proba", "decision_function"]

SVM_BLOCK_ROW_COUNT = 512


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """A fitted `estimator` that takes rows in `form`, whose columns come from the features `column_sources`."""

    estimator: Estimator
    form: InputForm
    column_sources: list[str | None]

    def call_method(self, method: PredictMethod, data: FoldData) -> AnyArray:
        """Return the output of the estimator's `method`."""
        predict, rows = getattr(self.estimator, method), get_input_rows(data, self.form)
        if hasattr(self.estimator, "support_vectors_"):  # libsvm uses one thread, and releases the GIL
            return predict_in_blocks(lambda block: predict(rows[block]), len(rows), SVM_BLOCK_ROW_COUNT)
        final_step = get_final_step(self.estimator)[1]
        adapter = get_adapter(final_step)
        if adapter is CatBoost:  # it refuses new parameters once it is fitted
            return np.asarray(predict(rows, thread_count=get_prediction_thread_count()))
        if adapter is not None:
            set_param(final_step, adapter.thread_parameter, get_prediction_thread_count())
        return np.asarray(predict(rows))

    def summarize(self) -> FitSummary:
        """Return `feature_importances_` or, on scaled columns, the absolute coefficients; and the round count."""
        values = getattr(self.estimator, "feature_importances_", None)
        if values is None and self.form == "scaled":
            values = getattr(self.estimator, "coef_", None)
        importances = {}
        if values is not None and np.shape(values)[-1:] == (len(self.column_sources),):
            column_totals = np.abs(np.atleast_2d(values)).sum(axis=0)
            importances = sum_importances(zip(self.column_sources, column_totals, strict=True))
        return FitSummary(importances, _get_round_count(get_final_step(self.estimator)[1]))


@dataclass(frozen=True, eq=False)
class FittedRegressors:
    """One regressor for each output, or one for all outputs."""

    regressors: list[FittedEstimator]

    def predict(self, data: FoldData) -> FloatArray:
        """Return values of shape (row_count, output_count)."""
        return np.column_stack([regressor.call_method("predict", data) for regressor in self.regressors])

    def summarize(self) -> FitSummary:
        """Return the mean over the regressors."""
        return average_summaries([regressor.summarize() for regressor in self.regressors])


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedClassifier:
    """A classifier whose output is expanded to every class, including those that its training rows lack.

    Attributes
    ----------
    classifier : FittedEstimator
    method : {"predict", "predict_proba", "decision_function"}
    present_classes : ndarray of shape (present_class_count,)
        The class index of each of the classifier's labels 0, 1, 2 and so on.
    output_count : int
        1 for a binary target, and otherwise the number of classes.
    absent_class_score : float
    """

    classifier: FittedEstimator
    method: PredictMethod
    present_classes: IntArray
    output_count: int
    absent_class_score: float = 0.0

    def predict(self, data: FoldData) -> FloatArray:
        """Return probabilities or scores of shape (row_count, output_count)."""
        scores = self.classifier.call_method(self.method, data)
        if self.method == "predict":
            scores = np.eye(len(self.present_classes))[scores.astype(int)]
        elif scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        class_scores = np.full((len(scores), max(self.output_count, 2)), self.absent_class_score)
        class_scores[:, self.present_classes] = scores
        return class_scores[:, -self.output_count :]

    def summarize(self) -> FitSummary:
        """Return the summary of the classifier."""
        return self.classifier.summarize()


@dataclass(frozen=True, eq=False)
class ExpectedRatingModel(ModelWrapper):
    """A `model` that predicts the probability of each of `ratings`, of shape (rating_count,)."""

    ratings: FloatArray

    def predict(self, data: FoldData) -> FloatArray:
        """Return the expected rating, of shape (row_count, 1)."""
        return self.model.predict(data) @ self.ratings[:, None]


def _get_round_count(estimator: Estimator) -> int | None:
    if get_adapter(estimator) is XGBoost:
        return count_best_rounds(estimator.get_booster())
    class_name = type(estimator).__name__
    if class_name.startswith("AdaBoost"):
        return len(estimator.estimators_)
    if class_name.startswith(("HistGradientBoosting", "MLP")):  # elsewhere, n_iter_ counts a solver's iterations
        return int(estimator.n_iter_)
    return getattr(estimator, "n_estimators_", None) or getattr(estimator, "tree_count_", None)
