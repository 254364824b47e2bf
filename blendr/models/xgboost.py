"""XGBoost."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from blendr.errors import InputError
from blendr.features.fold_data import FoldData
from blendr.features.sklearn_input import get_labels, get_normalized_weights
from blendr.models import column_parameters, objectives
from blendr.models.base import Model, Params
from blendr.models.booster import MIN_LARGE_ROW_COUNT, Booster, get_default_bin_count, omit_params
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel
from blendr.models.fitted_booster import FittedBooster
from blendr.models.input_forms import MatrixForm, get_column_sources, get_matrix
from blendr.models.smooth_absolute import SmoothAbsoluteObjective, can_use_smooth_loss, fit_on_robustly_scaled_target
from blendr.models.threads import get_prediction_thread_count
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray

if TYPE_CHECKING:
    import xgboost
    from optuna import Trial

DEFAULT_OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "squared": "reg:squarederror",
    "absolute": "reg:absoluteerror",
}
REGRESSION_LOSSES = ("squarederror", "linear", "squaredlogerror", "pseudohubererror", "absoluteerror", "quantileerror")
OBJECTIVES = {
    **{f"reg:{loss}": objectives.REGRESSION for loss in REGRESSION_LOSSES},
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox"), objectives.LOG_REGRESSION),
    **dict.fromkeys(("reg:logistic", "binary:logistic"), objectives.CROSS_ENTROPY),
    **dict.fromkeys(("binary:hinge", "rank:pairwise", "rank:ndcg", "rank:map"), objectives.SCORE),
    "binary:logitraw": replace(objectives.CROSS_ENTROPY, is_margin=True),
    "multi:softprob": objectives.SOFTMAX,
    "multi:softmax": replace(objectives.SOFTMAX, is_margin=True),
}
TREE_DEFAULTS = {"subsample": 0.8, "colsample_bynode": 0.5, "reg_lambda": 3}
ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "n_jobs": "nthread",
    "random_state": "seed",
    "num_boost_round": "n_estimators",
}
DMATRIX_PARAMETERS = ("missing", "feature_weights", "enable_categorical")
TRAIN_PARAMETERS = ("obj", "n_estimators", "early_stopping_rounds")
# These select the loss or the kind of model, or have the target's unit.
SMOOTH_ABSOLUTE_CONFLICTS = {
    *("objective", "obj", "eval_metric", "booster", "updater", "monotone_constraints"),
    *("base_score", "max_delta_step"),
}


def _translate_monotone_constraints(
    column_map: column_parameters.ColumnMap, constraints: column_parameters.ColumnValues
) -> tuple[int, ...]:
    return tuple(column_parameters.translate_monotone_constraints(column_map, constraints))


def _translate_interaction_constraints(
    column_map: column_parameters.ColumnMap, groups: str | Sequence[column_parameters.ColumnSelection]
) -> str:
    return json.dumps(column_parameters.translate_groups(column_map, groups))  # XGBoost takes indices only as JSON


class XGBoost(Booster):
    """XGBoost's gradient-boosted trees, with early stopping.

    Parameters
    ----------
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    **params
        Parameters of `xgboost.train`, as in `XGBoost(max_depth=9, device="cuda")`.
    """

    library = "xgboost"
    thread_parameter = "nthread"
    quantile_conflicts = ("booster", "eval_metric", "monotone_constraints", "quantile_alpha")
    seed_parameters = ("seed",)
    column_translators: ClassVar = {
        "monotone_constraints": _translate_monotone_constraints,
        "interaction_constraints": _translate_interaction_constraints,
        "feature_weights": partial(column_parameters.translate_values, default=1),
        "feature_types": column_parameters.require_unchanged_columns,
    }

    @classmethod
    def get_aliases(cls) -> Mapping[str, str]:
        """Return the canonical name of each parameter alias."""
        return ALIASES

    @classmethod
    def get_objective(cls, params: Params) -> objectives.Objective:
        """Describe the objective in `params`."""
        if "obj" in params or callable(params["objective"]):
            return objectives.CUSTOM
        return objectives.get_named_objective("objective", params["objective"], OBJECTIVES)

    def check(self) -> None:
        """Refuse functions with an ambiguous signature, and several quantiles."""
        super().check()
        # The two interfaces of XGBoost call these functions with different arguments.
        self.refuse_parameters(
            [name for name in ("objective", "eval_metric") if callable(self.library_params.get(name))],
            "pass a name, a custom objective as obj=function(margins, dmatrix), or an XGBClassifier or XGBRegressor.",
        )
        if np.size(self.library_params.get("quantile_alpha", 0)) > 1:
            self.refuse_parameters(["quantile_alpha"], "a member predicts one quantile. Pass one value.")

    def space(self, trial: "Trial") -> Params:
        """Suggest the tree size, the randomization and the regularization."""
        return {
            "max_depth": trial.suggest_int("max_depth", 2, 10),
            "min_child_weight": trial.suggest_float("min_child_weight", 0.1, 30, log=True),
            "colsample_bynode": trial.suggest_float("colsample_bynode", 0.2, 1, step=0.05),
            "subsample": trial.suggest_float("subsample", 0.5, 1, step=0.05),
            "reg_lambda": trial.suggest_float("reg_lambda", 0.01, 50, log=True),
        }

    def with_quantile_objective(self, level: float) -> Model:
        """Return a copy with the quantile objective for `level`."""
        return self.with_params(objective="reg:quantileerror", quantile_alpha=level)

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Train on all rows. On a large table, the default for absolute error is a faster, smoothed loss."""
        user_params = self.get_user_params()
        is_default_absolute = data.loss_name == "absolute" and not user_params.keys() & SMOOTH_ABSOLUTE_CONFLICTS
        if not is_default_absolute or not can_use_smooth_loss(data):
            return super().fit(data, context)
        model = self.with_params(
            obj=SmoothAbsoluteObjective, objective="reg:squarederror", eval_metric="mae", base_score=0
        )
        return fit_on_robustly_scaled_target(model.fit, data, context)

    def get_defaults(self, data: TrainingData, user_params: Params) -> Params:
        """Return blendr's default parameters."""
        defaults: Params = {}
        if user_params.get("booster") != "gblinear":
            defaults |= TREE_DEFAULTS | {"max_bin": get_default_bin_count(len(data)) + 1}
            if len(data) >= MIN_LARGE_ROW_COUNT:
                defaults |= {"max_depth": 8, "min_child_weight": 5, "reg_lambda": 10}
        defaults |= {"objective": DEFAULT_OBJECTIVES[data.loss_name], "validate_parameters": True}
        if data.loss_name == "multiclass":
            defaults["num_class"] = data.output_count
        if data.loss_name == "absolute" and "monotone_constraints" in user_params:
            defaults["objective"] = "reg:squarederror"  # absolute error refits the leaves without the constraints
        if data.loss_name == "binary" and self.get_objective(defaults | user_params).is_margin:
            defaults["eval_metric"] = "auc"  # the default metrics misread margins
        if user_params.get("tree_method") == "exact":  # it cannot sample columns by node, and has no bins
            defaults = omit_params(defaults, "colsample_bynode", "max_bin")
        return defaults

    def get_matrix_form(self, params: Params) -> MatrixForm:
        """Return one-hot columns, or ordinal codes with `enable_categorical`."""
        return "ordinal_encoded" if params.get("enable_categorical") else "one_hot_encoded"

    def validate_params(self, data: TrainingData, params: Params) -> None:
        """Refuse unused parameters, and row weights under a ranking objective."""
        import xgboost

        if params["objective"].startswith("rank:") and data.target.sample_weight is not None:
            self.refuse_parameters(["objective"], "a ranking objective takes no row weights.")
        # XGBoost reports an unused parameter only by a warning, which verbosity=0 suppresses.
        dataset = self._build_dataset(data.select_rows(np.arange(1)), params)
        with xgboost.config_context(verbosity=1), warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            xgboost.Booster(_get_booster_params(params) | {"verbosity": 1}, [dataset]).save_config()
        for warning in caught_warnings:
            if match := re.search(r"(\{.*\}) are not used", str(warning.message)):
                raise InputError(f"XGBoost does not use {match[1]}. Check the spelling.")

    def uses_dart(self, params: Params) -> bool:
        """Return whether `booster` is "dart"."""
        return params.get("booster") == "dart"

    def find_best_round_count(
        self, data: TrainingData, validation_data: TrainingData, context: FitContext, params: Params
    ) -> int:
        """Train with early stopping on `validation_data`."""
        evals = [(self._build_dataset(validation_data, params), "validation")]
        return count_best_rounds(self._train_booster(data, context, params, evals=evals))

    def train_booster(self, data: TrainingData, context: FitContext, params: Params) -> FittedModel:
        """Train for a fixed number of rounds."""
        booster, form = self._train_booster(data, context, params), self.get_matrix_form(params)
        booster.set_param("device", "cpu")
        return FittedXGBoost(
            booster,
            self.get_objective(params),
            get_column_sources(data.features.preprocessor, form),
            form=form,
            missing_value=params.get("missing", np.nan),
            is_linear=params.get("booster") == "gblinear",
        )

    def _train_booster(
        self,
        data: TrainingData,
        context: FitContext,
        params: Params,
        **options: Any,  # noqa: ANN401 - passed to `xgboost.train`
    ) -> "xgboost.Booster":
        import xgboost

        class StopAtDeadline(xgboost.callback.TrainingCallback):
            def after_iteration(self, model: object, epoch: int, evals_log: object) -> bool:
                return context.deadline.has_passed()

        objective = params.get("obj")
        if objective is SmoothAbsoluteObjective:
            objective = SmoothAbsoluteObjective.from_data(data)
        with xgboost.config_context():  # restores the process-wide verbosity
            return xgboost.train(
                _get_booster_params(params),
                self._build_dataset(data, params, is_binned=_uses_histograms(params)),
                params["n_estimators"],
                obj=objective,
                early_stopping_rounds=params.get("early_stopping_rounds"),
                verbose_eval=False,
                callbacks=[StopAtDeadline()],
                **options,
            )

    def _build_dataset(self, data: TrainingData, params: Params, *, is_binned: bool = False) -> "xgboost.DMatrix":
        """Return the rows of `data`. Binned rows take one byte per cell, where others take eight more."""
        import xgboost

        features = data.features
        options = {name: params[name] for name in DMATRIX_PARAMETERS if name in params}
        if params.get("enable_categorical"):
            number_count = len(features.preprocessor.number_names)
            options["feature_types"] = ["q"] * number_count + ["c"] * len(features.category_indices)
        if is_binned:
            options["max_bin"] = params.get("max_bin")
        return (xgboost.QuantileDMatrix if is_binned else xgboost.DMatrix)(
            get_matrix(features, self.get_matrix_form(params)),
            get_labels(data.target),
            weight=get_normalized_weights(data.target),
            base_margin=features.init_score,
            nthread=params["nthread"],
            **options,
        )


@dataclass(eq=False, kw_only=True)
class FittedXGBoost(FittedBooster["xgboost.Booster"]):
    """A trained XGBoost model that takes rows in `form`. `is_linear` is true for the "gblinear" booster."""

    form: MatrixForm
    missing_value: float
    is_linear: bool

    def serialize_booster(self) -> bytes:
        """Return XGBoost's UBJSON format."""
        return bytes(self.booster.save_raw("ubj"))

    def deserialize_booster(self, content: bytes) -> "xgboost.Booster":
        """Parse XGBoost's UBJSON format."""
        import xgboost

        return xgboost.Booster(model_file=bytearray(content))

    def predict_margins(self, data: FoldData) -> FloatArray:
        """Return the margins, which start from `data.init_score`."""
        return self._predict_outputs(data, output_margin=True)

    def predict_values(self, data: FoldData) -> FloatArray:
        """Return XGBoost's predictions."""
        return self._predict_outputs(data, output_margin=False)

    def _predict_outputs(self, data: FoldData, *, output_margin: bool) -> FloatArray:
        import xgboost

        matrix, thread_count = get_matrix(data, self.form), get_prediction_thread_count()
        options: Params = {"missing": self.missing_value, "base_margin": data.init_score}
        self.booster.set_param("nthread", str(thread_count))
        if self.is_linear:  # it does not support the faster prediction in place
            dataset = xgboost.DMatrix(matrix, nthread=thread_count, **options)
            return self.booster.predict(dataset, output_margin=output_margin)
        predict_type = "margin" if output_margin else "value"
        return np.asarray(self.booster.inplace_predict(matrix, predict_type=predict_type, **options))

    def get_round_count(self) -> int:
        """Return the number of boosting rounds."""
        return self.booster.num_boosted_rounds()

    def compute_importances(self) -> FloatArray:
        """Return each column's total gain; zeros for a linear model."""
        gains = {} if self.is_linear else self.booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{index}", 0.0) for index in range(len(self.column_sources))])


def count_best_rounds(booster: "xgboost.Booster") -> int:
    """Return the round count at which early stopping found the best score, or else that of all rounds."""
    best_iteration = booster.attr("best_iteration")
    return booster.num_boosted_rounds() if best_iteration is None else int(best_iteration) + 1


def _uses_histograms(params: Params) -> bool:
    is_hist_method = params.get("tree_method", "auto") in ("auto", "hist") and "updater" not in params
    return is_hist_method and params.get("booster") != "gblinear"


def _get_booster_params(params: Params) -> Params:
    return omit_params(params, *DMATRIX_PARAMETERS, *TRAIN_PARAMETERS)
