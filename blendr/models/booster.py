"""What the gradient-boosting libraries share: parameter aliases, objectives, the round count and the learning rate."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import ClassVar, Self

import numpy as np

from blendr.errors import InputError
from blendr.features.parameterized import format_value
from blendr.models.base import LibraryModel, Params
from blendr.models.calibration import calibrate_model
from blendr.models.column_parameters import fit_with_categorical_columns, translate_column_parameters
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel
from blendr.models.fitted_booster import ConvertedInitScoreModel
from blendr.models.input_forms import InputForm
from blendr.models.objectives import TASK_KINDS, InitScoreConverter, Objective
from blendr.models.threads import resolve_thread_count
from blendr.models.training_data import TrainingData

PILOT_LEARNING_RATE = 0.12
ROUND_MULTIPLIER = 1.2  # more rows and a lower learning rate both increase the best round count
MAX_ROUND_COUNT = 10_000
FIXED_ROUND_COUNT = 300  # the default without early stopping
EARLY_STOPPING_ROUNDS = 20
MIN_LARGE_ROW_COUNT = 150_000  # from here, the default trees are larger
VALIDATION_PARTITION_COUNT = 5  # one partition is held out for early stopping or calibration


class Booster(LibraryModel):
    """Base class of the gradient-boosting adapters.

    A pilot fit with a high learning rate stops early on a validation split. The final fit uses all training rows, and
    the round count that corresponds to its lower learning rate. `n_estimators` is the maximum round count; with
    `early_stopping_rounds=0` it is the exact count.

    The methods take parameters under their canonical names. These include `n_estimators`, `learning_rate` and
    `early_stopping_rounds` in every library.
    """

    is_single_target = True
    boosts = True

    objective_parameter: ClassVar[str] = "objective"
    thread_parameter: ClassVar[str]
    seed_parameters: ClassVar[tuple[str, ...]]  # the main seed, then any that override it
    quantile_conflicts: ClassVar[tuple[str, ...]] = ()  # parameters that rule out the quantile objective

    @property
    def has_quantile_objective(self) -> bool:
        """Whether the user set neither the objective nor any of `quantile_conflicts`."""
        return not self.get_user_params().keys() & {self.objective_parameter, *self.quantile_conflicts}

    @classmethod
    def get_objective(cls, params: Params) -> Objective:
        """Describe the objective in `params`, or raise an InputError if it is not supported."""
        raise NotImplementedError

    def get_defaults(self, data: TrainingData, user_params: Params) -> Params:
        """Return blendr's default parameters, without those that conflict with `user_params`."""
        raise NotImplementedError

    def get_matrix_form(self, params: Params) -> InputForm:
        """Return the form whose columns the library receives."""
        return "ordinal_encoded"

    def validate_params(self, data: TrainingData, params: Params) -> None:
        """Refuse parameters that cannot take effect on `data`."""

    def uses_dart(self, params: Params) -> bool:
        """Return whether trees are dropped out. That rescales earlier trees, so it cannot stop early."""
        return False

    def find_best_round_count(
        self, data: TrainingData, validation_data: TrainingData, context: FitContext, params: Params
    ) -> int:
        """Train with early stopping, and return the round count with the best score on `validation_data`."""
        raise NotImplementedError

    def train_booster(self, data: TrainingData, context: FitContext, params: Params) -> FittedModel:
        """Train for `params["n_estimators"]` rounds, or until the deadline."""
        raise NotImplementedError

    def with_params(self, **changes: object) -> Self:
        """Return a copy in which each of `changes` replaces all of its aliases."""
        changed_names = set(map(self.get_canonical_name, changes))
        unchanged = {
            name: value for name, value in self.params.items() if self.get_canonical_name(name) not in changed_names
        }
        return type(self)(**unchanged | changes)

    def get_user_params(self) -> Params:
        """Return the user's parameters under their canonical names. As in the libraries, None means unset."""
        names: dict[str, str] = {}
        for name, value in self.library_params.items():
            canonical_name = self.get_canonical_name(name)
            if value is None and canonical_name != "early_stopping_rounds":
                continue
            first_name = names.setdefault(canonical_name, name)
            first_value = self.library_params[first_name]
            if first_name != name and not np.array_equal(first_value, value):
                raise InputError(
                    f"{first_name}={format_value(first_value)} and {name}={format_value(value)} are aliases of one "
                    f"{self.algorithm} parameter. Pass only one of them."
                )
        return {canonical_name: self.library_params[name] for canonical_name, name in names.items()}

    def refuse_parameters(self, canonical_names: Iterable[str], reason: str) -> None:
        """Raise an InputError if the user set one of `canonical_names`."""
        for name, value in self.library_params.items():
            if value is not None and value is not False and self.get_canonical_name(name) in canonical_names:
                raise InputError(f"{self.algorithm} does not support {name}={format_value(value)}: {reason}")

    def check(self) -> None:
        """Refuse conflicting aliases, an unsupported objective and a seed that is not an integer."""
        super().check()
        user_params = self.get_user_params()
        if self.objective_parameter in user_params:
            self.get_objective(user_params)
        if not isinstance(user_params.get(self.seed_parameters[0], 0), Integral):
            self.refuse_parameters(self.seed_parameters[:1], "a seed must be an integer or None.")

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Select the round count, and train on all rows."""
        columns = self.get_user_params().get(self.categorical_parameter)
        return fit_with_categorical_columns(self.categorical_parameter, columns, self._fit_from_margins, data, context)

    def _fit_from_margins(self, data: TrainingData, context: FitContext) -> FittedModel:
        params = self._build_params(data, context)
        objective = self.get_objective(params)
        if data.features.init_score is None or not objective.requires_init_score_conversion(TASK_KINDS[data.loss_name]):
            return self._fit_and_calibrate(data, context, params)
        converter = InitScoreConverter(objective.link, data.loss_name, data.target_mean)
        converted_data = replace(data, features=converter.convert(data.features))
        return ConvertedInitScoreModel(self._fit_and_calibrate(converted_data, context, params), converter)

    def _fit_and_calibrate(self, data: TrainingData, context: FitContext, params: Params) -> FittedModel:
        params = self._select_schedule(data, context, params)
        if self.get_objective(params).is_probabilistic or not data.target.task.is_classification:
            return self.train_booster(data, context, params)
        train_data, validation_data = data.split_validation(VALIDATION_PARTITION_COUNT, context.seed)
        calibration_model = self.train_booster(train_data, context.with_time_fraction(0.5), params)
        validation_scores = calibration_model.predict(validation_data.features)
        return calibrate_model(self.train_booster(data, context, params), validation_data.target, validation_scores)

    def _build_params(self, data: TrainingData, context: FitContext) -> Params:
        user_params = self.get_user_params()
        user_params.pop(self.categorical_parameter, None)  # `data` has these columns as categories
        params: Params = {self.seed_parameters[0]: 0} | self.get_defaults(data, user_params) | user_params
        for name in params.keys() & self.seed_parameters:
            params[name] += context.seed
        params[self.thread_parameter] = resolve_thread_count(params.get(self.thread_parameter), context.thread_count)
        task_kind = TASK_KINDS[data.loss_name]
        if task_kind not in self.get_objective(params).task_kinds:
            self.refuse_parameters([self.objective_parameter], f"it cannot learn a {task_kind} target.")
        if params.get("num_class", data.output_count) != data.output_count:
            self.refuse_parameters(["num_class"], f"this target needs {data.output_count}. Remove it.")
        form = self.get_matrix_form(params)
        params |= translate_column_parameters(params, self.column_translators, data.features.preprocessor, form)
        self.validate_params(data, params)
        return params

    def _select_schedule(self, data: TrainingData, context: FitContext, params: Params) -> Params:
        """Return `params` with the final fit's `learning_rate` and `n_estimators`, and no early stopping."""
        trees_per_round = data.features.source.labels.target.y.shape[1]  # over all classes or targets
        column_count = len(data.features.preprocessor.column_names)
        default_learning_rate, default_round_count = get_default_schedule(len(data), column_count, trees_per_round)
        params = {"learning_rate": default_learning_rate} | params
        learning_rate = params["learning_rate"]
        stopping_rounds = params.pop("early_stopping_rounds", EARLY_STOPPING_ROUNDS) or 0
        max_round_count = params.get("n_estimators")
        if stopping_rounds <= 0 or self.uses_dart(params):
            return params | {"n_estimators": max_round_count or FIXED_ROUND_COUNT}
        if not max_round_count:
            max_round_count = min(round(default_round_count * default_learning_rate / learning_rate), MAX_ROUND_COUNT)

        pilot_learning_rate = max(learning_rate, PILOT_LEARNING_RATE, 1.5 * default_learning_rate)
        round_ratio = ROUND_MULTIPLIER * pilot_learning_rate / learning_rate
        pilot_params = params | {
            "learning_rate": pilot_learning_rate,
            "n_estimators": math.ceil(max_round_count / round_ratio),
            "early_stopping_rounds": stopping_rounds,
        }
        train_data, validation_data = data.split_validation(VALIDATION_PARTITION_COUNT, context.seed)
        pilot_context = context.with_time_fraction(1 / (1 + round_ratio))
        best_round_count = self.find_best_round_count(train_data, validation_data, pilot_context, pilot_params)
        return params | {"n_estimators": min(max_round_count, math.ceil(best_round_count * round_ratio))}


def omit_params(params: Params, *names: str) -> Params:
    """Return `params` without `names`."""
    return {name: value for name, value in params.items() if name not in names}


def get_default_schedule(row_count: int, column_count: int, trees_per_round: int) -> tuple[float, int]:
    """Return the default learning rate and maximum round count: costlier rounds get a higher rate and fewer rounds."""
    round_cost = trees_per_round * (row_count + 2000) * (column_count + 20) / 400_000
    # Rows are worth more time than classes are: on a large table, the boosters are the strongest members.
    cost_factor = min(round_cost**0.45, round_cost**0.22 * trees_per_round**0.2)
    round_count = 1500 / round_cost**0.2 / trees_per_round**0.5
    return round(float(np.clip(0.035 * cost_factor, 0.025, 0.15)), 3), round(np.clip(round_count, 80, 1500))


def get_default_bin_count(row_count: int) -> int:
    """Return the number of histogram bins: finer than the libraries' 255 where each bin still gets 40 rows."""
    return int(np.clip(row_count // 40, 255, 1023))
