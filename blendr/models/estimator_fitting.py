"""Fitting a scikit-learn estimator to any task: class labels, calibration, row weights and early stopping."""

import copy
import inspect
from dataclasses import replace

import numpy as np

from blendr.data.target import Task
from blendr.errors import InputError
from blendr.features.sklearn_input import get_labels, get_normalized_weights
from blendr.models.base import Params
from blendr.models.calibration import calibrate_model
from blendr.models.class_weights import translate_class_weights
from blendr.models.context import FitContext
from blendr.models.estimator_parameters import (
    Estimator,
    configure_estimator,
    find_early_stopping_parameter,
    get_adapter,
    get_estimator_type,
    get_final_step,
    is_multi_output_regressor,
    list_estimators,
    returns_margins,
)
from blendr.models.fitted import ConstantModel, FittedModel
from blendr.models.fitted_estimator import (
    ExpectedRatingModel,
    FittedClassifier,
    FittedEstimator,
    FittedRegressors,
    PredictMethod,
)
from blendr.models.forest import compact_forest, is_sklearn_forest
from blendr.models.input_forms import InputForm, InputRows, get_column_sources, get_input_rows
from blendr.models.training_data import TrainingData
from blendr.models.xgboost import XGBoost
from blendr.typing import AnyArray, BoolArray

MAX_RATING_COUNT = 100
CALIBRATION_PARTITION_COUNT = 5  # one partition is held out
EARLY_STOPPING_PARTITION_COUNT = 8


def fit_estimator(
    estimator: Estimator, form: InputForm, data: TrainingData, context: FitContext, *, calibrate: bool = False
) -> FittedModel:
    """Fit copies of a classifier or a regressor so that they predict the target of `data`.

    Parameters
    ----------
    estimator : estimator
    form : str
        The form in which it takes rows.
    data : TrainingData
    context : FitContext
    calibrate : bool
        Whether to calibrate a classifier's scores even though it has `predict_proba`.

    Returns
    -------
    FittedModel
    """
    has_probabilities = hasattr(estimator, "predict_proba")
    has_decision_function = hasattr(estimator, "decision_function")
    is_classifier = has_probabilities or has_decision_function or get_estimator_type(estimator) == "classifier"
    if not data.target.task.is_classification:
        fit = _fit_rating_classifier if is_classifier else _fit_regressors
        return fit(estimator, form, data, context)

    method: PredictMethod
    if returns_margins(get_final_step(estimator)[1]):
        method = "predict_proba"
    elif not is_classifier:
        return _fit_regressors(estimator, form, data, context)
    elif has_probabilities and not calibrate:
        return _fit_classifier(estimator, form, data, context, "predict_proba")
    else:
        method = "decision_function" if has_decision_function else "predict"

    train_data, validation_data = data.split_validation(CALIBRATION_PARTITION_COUNT, context.seed)
    if is_classifier:
        model = _fit_classifier(estimator, form, train_data, context, method)
    else:
        model = _fit_regressors(estimator, form, train_data, context)
    validation_scores = model.predict(validation_data.features)
    if isinstance(model, FittedClassifier) and len(model.present_classes) < model.output_count:
        model = replace(model, absent_class_score=float(validation_scores.min()))
        validation_scores = model.predict(validation_data.features)
    return calibrate_model(model, validation_data.target, validation_scores)


def _fit_regressors(regressor: Estimator, form: InputForm, data: TrainingData, context: FitContext) -> FittedModel:
    y = data.target.y
    labels_by_fit = [y] if data.output_count > 1 and is_multi_output_regressor(regressor) else list(y.T)
    return FittedRegressors([_fit_copy(regressor, form, data, context, labels) for labels in labels_by_fit])


def _fit_rating_classifier(
    classifier: Estimator, form: InputForm, data: TrainingData, context: FitContext
) -> FittedModel:
    ratings, codes = np.unique(data.target.y[:, 0], return_inverse=True)
    if len(ratings) > MAX_RATING_COUNT:
        raise InputError(f"{type(classifier).__name__} is a classifier, but the metric scores values. Use a regressor.")
    class_target = data.target.with_values(np.eye(len(ratings))[codes], Task("multiclass", 1, (ratings,)))
    return ExpectedRatingModel(fit_estimator(classifier, form, replace(data, target=class_target), context), ratings)


def _fit_classifier(
    classifier: Estimator, form: InputForm, data: TrainingData, context: FitContext, method: PredictMethod
) -> FittedModel:
    present_classes, labels = np.unique(get_labels(data.target), return_inverse=True)
    if len(present_classes) == 1:
        return ConstantModel(data.target.y[0].copy())
    classifier = copy.deepcopy(classifier)
    for part in list_estimators(classifier):
        if class_weights := translate_class_weights(part.get_params(), data.target.task.classes[0], present_classes):
            part.set_params(**class_weights)
    return FittedClassifier(
        classifier=_fit_copy(classifier, form, data, context, labels),
        method=method,
        present_classes=present_classes,
        output_count=data.output_count,
    )


def _fit_copy(
    estimator: Estimator, form: InputForm, data: TrainingData, context: FitContext, y: AnyArray
) -> FittedEstimator:
    """Return a copy of `estimator`, fitted to the rows of `data` with the labels `y`."""
    estimator = configure_estimator(estimator, context.seed, context.thread_count)
    prefix, final_step = get_final_step(estimator)
    train_mask, validation_mask = _split_for_early_stopping(final_step, data, context, y)
    train_indices = np.flatnonzero(train_mask)

    weights = get_normalized_weights(data.target)
    fit_params: Params = {}
    if weights is not None and "sample_weight" in inspect.signature(final_step.fit).parameters:
        fit_params["sample_weight"] = weights[train_indices]
    elif weights is not None:  # repeat each row in proportion to its weight
        cumulative_counts = np.floor(np.cumsum(weights[train_indices]) + context.create_rng().random()).astype(int)
        train_indices = np.repeat(train_indices, np.diff(cumulative_counts, prepend=0))

    # `select_rows` copies, so an estimator that changes its input in place cannot affect other fits.
    train_rows = get_input_rows(data.features.select_rows(train_indices), form)
    if validation_mask.any():
        validation_rows = get_input_rows(data.features.select_rows(np.flatnonzero(validation_mask)), form)
        validation_set = validation_rows, y[validation_mask]
        _fit_with_validation_set(estimator, train_rows, y[train_indices], validation_set, fit_params)
    else:
        estimator.fit(train_rows, y[train_indices], **{prefix + name: value for name, value in fit_params.items()})
    column_sources = get_column_sources(data.features.preprocessor, form)
    return FittedEstimator(_prepare_for_prediction(estimator, form), form, column_sources)


def _split_for_early_stopping(
    final_step: Estimator, data: TrainingData, context: FitContext, y: AnyArray
) -> tuple[BoolArray, BoolArray]:
    """Return (train mask, validation mask). There are validation rows only if `final_step` stops on an `eval_set`."""
    if not find_early_stopping_parameter(final_step):
        return np.ones(len(y), dtype=bool), np.zeros(len(y), dtype=bool)
    train_mask, validation_mask = (
        np.isin(data.features.row_indices, part.features.row_indices)
        for part in data.split_validation(EARLY_STOPPING_PARTITION_COUNT, context.seed)
    )
    if y.dtype.kind == "i":  # a classifier must be trained on every class
        train_mask |= ~np.isin(y, y[train_mask])
    return train_mask, validation_mask & ~train_mask


def _fit_with_validation_set(
    estimator: Estimator, rows: InputRows, y: AnyArray, validation_set: tuple[InputRows, AnyArray], fit_params: Params
) -> None:
    validation_rows, validation_y = validation_set
    while hasattr(estimator, "steps"):  # a pipeline does not transform an eval_set
        if len(estimator.steps) > 1:
            transformers = estimator[:-1]
            rows, validation_rows = transformers.fit_transform(rows, y), transformers.transform(validation_rows)
            estimator.steps[:-1] = transformers.steps
        estimator = estimator.steps[-1][1]
    if "eval_X" in inspect.signature(estimator.fit).parameters:  # LightGBM 4.7 deprecates eval_set
        estimator.fit(rows, y, eval_X=validation_rows, eval_y=validation_y, **fit_params)
    else:
        estimator.fit(rows, y, eval_set=[(validation_rows, validation_y)], **fit_params)


def _prepare_for_prediction(estimator: Estimator, form: InputForm) -> Estimator:
    if is_sklearn_forest(estimator) and form != "frame":  # raw rows may have missing values
        return compact_forest(estimator)
    final_step = get_final_step(estimator)[1]
    if get_adapter(final_step) is XGBoost:
        final_step.set_params(device="cpu")
    elif getattr(final_step, "n_jobs", None) not in (None, 1):
        final_step.n_jobs = 1  # threads would sum an ensemble's predictions in a different order each time
    return estimator
