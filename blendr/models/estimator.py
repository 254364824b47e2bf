"""Any scikit-learn estimator, as a model."""

import copy
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

from blendr.errors import InputError, format_suggestion
from blendr.features.parameterized import format_value
from blendr.features.sklearn_input import get_default_input_form
from blendr.models import estimator_parameters
from blendr.models.base import LibraryModel, Model, fit_model
from blendr.models.column_parameters import fit_with_categorical_columns, translate_column_parameters
from blendr.models.context import FitContext
from blendr.models.estimator_fitting import fit_estimator
from blendr.models.estimator_parameters import Estimator, get_final_step, list_estimators
from blendr.models.fitted import FittedModel, fit_per_target
from blendr.models.input_forms import InputForm, MatrixForm, describe_columns
from blendr.models.training_data import TrainingData

INPUT_FORMS: dict[str, InputForm] = {"raw": "frame", "numbers": "imputed_frame", "scaled": "scaled"}  # by `takes`


@dataclass(repr=False, eq=False)
class Sklearn(Model):
    """A scikit-learn estimator.

    Parameters
    ----------
    estimator : estimator
        Any object with `fit`, and `predict` or `predict_proba`.
    takes : {"raw", "numbers", "scaled"}, optional
        The estimator's input: the table itself, numbers without missing values, or scaled numbers. By default, a
        pipeline that selects or encodes columns itself takes "raw", and any other estimator takes "numbers".
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    """

    estimator: Estimator
    takes: Literal["raw", "numbers", "scaled"] | None = None

    @property
    def algorithm(self) -> str:
        """The class name of the estimator, or of a pipeline's final step."""
        return type(get_final_step(self.estimator)[1]).__name__

    def with_params(self, **changes: Any) -> Self:  # noqa: ANN401 - the estimator defines their types
        """Return a copy with `takes`, `max_rows` or parameters of the estimator changed."""
        field_names = {field.name for field in fields(self)} - {"estimator"}
        estimator = copy.deepcopy(self.estimator)
        for name in sorted(changes.keys() - field_names):  # a step is replaced before its parameters are set
            estimator_parameters.set_param(estimator, name, changes[name])
        return replace(self, estimator=estimator, **{name: changes[name] for name in changes.keys() & field_names})

    def get_column_parameter_names(self) -> list[str]:
        """Return the per-column parameters of the estimator and of those nested in it."""
        parts = list_estimators(self.estimator)
        return [name for part in parts for name in estimator_parameters.get_column_params(part)]

    def check(self) -> None:
        """Refuse an unknown `takes`, and early stopping in a nested estimator."""
        if self.takes not in (None, *INPUT_FORMS):
            suggestion = format_suggestion(str(self.takes), INPUT_FORMS)
            raise InputError(f"takes={self.takes!r} is not an input form. {suggestion}")
        final_step = get_final_step(self.estimator)[1]
        for part in list_estimators(self.estimator):
            parameter = estimator_parameters.find_early_stopping_parameter(part)
            if parameter and part is not final_step:
                raise InputError(
                    f"{type(part).__name__} has {parameter}, but {self.algorithm} cannot pass it a validation split. "
                    f"Remove {parameter}, or train {type(part).__name__} as a member of its own."
                )

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Fit a copy of the estimator, or one for each target."""
        if data.target.task.target_count > 1 and not estimator_parameters.is_multi_output_regressor(self.estimator):
            return fit_per_target(partial(fit_model, self), data, context)
        form = INPUT_FORMS[self.takes or get_default_input_form(self.estimator)]
        if form == "frame":
            return self._fit_in_form(form, data, context)
        parameter, columns = estimator_parameters.get_categorical_columns(self.estimator)
        return fit_with_categorical_columns(parameter, columns, partial(self._fit_in_form, form), data, context)

    def _fit_in_form(self, form: InputForm, data: TrainingData, context: FitContext) -> FittedModel:
        estimator, form = estimator_parameters.prepare_estimator(self.estimator, data.features, form)
        try:
            return fit_estimator(estimator, form, data, context)
        except (KeyError, AttributeError) as error:
            preprocessor = data.features.preprocessor
            has_names = form in ("frame", "imputed_frame")
            input_names = {name for name, _ in describe_columns(preprocessor, form)} if has_names else set()
            for name in preprocessor.column_names:
                if name not in input_names and repr(name) in str(error):
                    raise InputError(
                        f"{self.algorithm} looked for the column {name!r}, but was given the table as numbers. "
                        'For the table itself, pass blendr.models.Sklearn(estimator, takes="raw").'
                    ) from error
            raise


class SklearnFamily(LibraryModel):
    """A scikit-learn classifier and regressor of one algorithm, with the preprocessing that they need."""

    matrix_form: ClassVar[MatrixForm] = "imputed"
    requires_calibration: ClassVar[bool] = False  # its `predict_proba` is poorly calibrated
    column_translators = estimator_parameters.SKLEARN_COLUMN_TRANSLATORS

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return the estimator with blendr's defaults, which the user's parameters then replace."""
        raise NotImplementedError

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Fit the classifier or the regressor, whichever suits the task."""
        columns = self.library_params.get(self.categorical_parameter)
        return fit_with_categorical_columns(self.categorical_parameter, columns, self._fit_estimator, data, context)

    def _fit_estimator(self, data: TrainingData, context: FitContext) -> FittedModel:
        estimator, params = self.create_estimator(data), dict(self.library_params)
        if params.get(self.categorical_parameter) is not None:
            del params[self.categorical_parameter]  # `data` has these columns as categories
        for name in params.keys() - estimator.get_params().keys():
            suggestion = format_suggestion(name, estimator.get_params())
            raise InputError(f"{self.algorithm} has no parameter {name!r} for this task. {suggestion}")
        preprocessor = data.features.preprocessor
        params |= translate_column_parameters(params, self.column_translators, preprocessor, self.matrix_form)
        estimator.set_params(**params)
        return fit_estimator(estimator, self.matrix_form, data, context, calibrate=self.requires_calibration)


def as_model(model: Model | Estimator) -> Model:
    """Return `model` itself, or a scikit-learn estimator wrapped in `Sklearn`."""
    if isinstance(model, type):
        raise InputError(f"The model is the class {model.__name__}. Pass an instance: {model.__name__}().")
    if isinstance(model, Model):
        return model
    has_predict_method = hasattr(model, "predict") or hasattr(model, "predict_proba")
    if not hasattr(model, "fit") or not (has_predict_method or estimator_parameters.get_estimator_type(model)):
        raise InputError(
            f"{format_value(model)[:80]} is not a model. Pass one of blendr.models, or a scikit-learn estimator."
        )
    return Sklearn(model)
