"""LightGBM."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import special

from blendr.errors import InputError, format_suggestion
from blendr.features.fold_data import FoldData
from blendr.features.sklearn_input import get_labels, get_normalized_weights
from blendr.models import column_parameters, objectives
from blendr.models.base import Model, Params
from blendr.models.booster import MIN_LARGE_ROW_COUNT, Booster, get_default_bin_count, omit_params
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel
from blendr.models.fitted_booster import FittedBooster
from blendr.models.input_forms import MatrixForm, get_column_sources, get_matrix
from blendr.models.threads import get_prediction_thread_count
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray

if TYPE_CHECKING:
    import lightgbm
    from optuna import Trial

DEFAULT_OBJECTIVES = {"binary": "binary", "multiclass": "multiclass", "squared": "l2", "absolute": "l1"}
L2_NAMES = ("regression", "regression_l2", "l2", "mean_squared_error", "mse", "l2_root", "root_mean_squared_error")
L1_NAMES = ("regression_l1", "l1", "mean_absolute_error", "mae", "mape", "mean_absolute_percentage_error")
OBJECTIVES = {
    **dict.fromkeys((*L2_NAMES, *L1_NAMES, "rmse", "huber", "fair", "quantile"), objectives.REGRESSION),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), objectives.LOG_REGRESSION),
    **dict.fromkeys(("cross_entropy", "xentropy"), objectives.CROSS_ENTROPY),
    **dict.fromkeys(("cross_entropy_lambda", "xentlambda"), replace(objectives.CROSS_ENTROPY, is_margin=True)),
    "binary": objectives.BINARY,
    **dict.fromkeys(("multiclass", "softmax"), objectives.SOFTMAX),
    **dict.fromkeys(("multiclassova", "multiclass_ova", "ova", "ovr"), objectives.ONE_VS_ALL),
}
DEFAULTS = {
    "feature_fraction": 0.6,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,  # without it, LightGBM ignores the fraction
    "lambda_l2": 2,
    "cat_smooth": 30,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
SHARED_NAMES = {"num_iterations": "n_estimators", "early_stopping_round": "early_stopping_rounds"}
NO_METRIC_NAMES = ("none", "na", "null", "custom")
FILE_PARAMETERS = ("config", "data", "valid", "input_model", "label_column", "weight_column", "group_column")
PREDICTION_PARAMETERS = (
    "start_iteration_predict",
    "num_iteration_predict",
    "predict_raw_score",
    "predict_leaf_index",
    "predict_contrib",
    "pred_early_stop",
)


@cache
def _load_aliases() -> dict[str, str]:
    from lightgbm.basic import _ConfigAliases

    aliases_by_name = _ConfigAliases._get_all_param_aliases()
    return {alias: SHARED_NAMES.get(name, name) for name, aliases in aliases_by_name.items() for alias in aliases}


class LightGBM(Booster):
    """LightGBM's gradient-boosted trees, with early stopping.

    Parameters
    ----------
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    **params
        Parameters of `lightgbm.train`, as in `LightGBM(num_leaves=255, extra_trees=True)`.
    """

    library = "lightgbm"
    thread_parameter = "num_threads"
    quantile_conflicts = ("alpha", "linear_tree", "metric", "monotone_constraints")
    seed_parameters = ("seed", "bagging_seed", "feature_fraction_seed", "extra_seed", "drop_seed", "data_random_seed")
    categorical_parameter = "categorical_feature"
    column_translators: ClassVar = {
        "monotone_constraints": column_parameters.translate_monotone_constraints,
        "interaction_constraints": column_parameters.translate_groups,
        "feature_contri": partial(column_parameters.translate_values, default=1),
        "max_bin_by_feature": partial(column_parameters.translate_values, default=255),
        "cegb_penalty_feature_lazy": partial(column_parameters.translate_values, default=0),
        "cegb_penalty_feature_coupled": partial(column_parameters.translate_values, default=0),
        "forcedsplits_filename": column_parameters.require_unchanged_columns,
        "forcedbins_filename": column_parameters.require_unchanged_columns,
    }

    @classmethod
    def get_aliases(cls) -> Mapping[str, str]:
        """Return the canonical name of each parameter alias."""
        return _load_aliases()

    @classmethod
    def get_objective(cls, params: Params) -> objectives.Objective:
        """Describe the objective in `params`."""
        if callable(params["objective"]):
            return objectives.CUSTOM
        objective = objectives.get_named_objective("objective", str(params["objective"]).lower(), OBJECTIVES)
        if objective in (objectives.BINARY, objectives.ONE_VS_ALL):
            return replace(objective, link=objectives.LogitLink(params.get("sigmoid", 1.0)))
        return objective

    def check(self) -> None:
        """Refuse unknown parameters, and those that have no effect here."""
        super().check()
        for name in self.library_params.keys() - _load_aliases().keys():  # LightGBM itself ignores an unknown name
            raise InputError(f"LightGBM has no parameter {name!r}. {format_suggestion(name, _load_aliases())}")
        self.refuse_parameters(FILE_PARAMETERS, "it applies only to LightGBM's command line. Remove it.")
        self.refuse_parameters(["ignore_column"], "it applies only to text files. Use features=Columns(drop=...).")
        self.refuse_parameters(PREDICTION_PARAMETERS, "blendr predicts the target with all trees. Remove it.")
        user_params = self.get_user_params()
        if user_params.get("task", "train") not in ("train", "training"):
            self.refuse_parameters(["task"], "the only task is 'train'. Remove it.")
        if callable(user_params.get("metric")):
            self.refuse_parameters(["metric"], "pass the name of a LightGBM metric.")

    def space(self, trial: "Trial") -> Params:
        """Suggest the tree size, the randomization and the regularization."""
        return {
            "num_leaves": trial.suggest_int("num_leaves", 4, 200, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 100, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.2, 1, step=0.05),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1, step=0.05),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.01, 50, log=True),
            "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        }

    def with_quantile_objective(self, level: float) -> Model:
        """Return a copy with the quantile objective for `level`."""
        return self.with_params(objective="quantile", alpha=level)

    def get_defaults(self, data: TrainingData, user_params: Params) -> Params:
        """Return blendr's default parameters."""
        defaults = DEFAULTS | {"objective": DEFAULT_OBJECTIVES[data.loss_name]}
        if len(data) >= MIN_LARGE_ROW_COUNT:
            leaf_count = min(len(data) * 31 // MIN_LARGE_ROW_COUNT, 100)
            defaults |= {"num_leaves": leaf_count, "min_data_in_leaf": 50, "lambda_l2": 10}
        if user_params.get("device_type", "cpu") == "cpu":  # the GPU kernels take at most 255 bins
            defaults["max_bin"] = get_default_bin_count(len(data))
        if data.loss_name == "multiclass":
            defaults["num_class"] = data.output_count
        if data.loss_name == "absolute" and (user_params.get("linear_tree") or "monotone_constraints" in user_params):
            defaults["objective"] = "l2"  # LightGBM supports neither with l1
        if "goss" in (user_params.get("boosting"), user_params.get("data_sample_strategy")):  # it replaces bagging
            del defaults["bagging_fraction"], defaults["bagging_freq"]
        if user_params.get("force_row_wise"):
            del defaults["force_col_wise"]
        return defaults

    def get_matrix_form(self, params: Params) -> MatrixForm:
        """Return ordinal codes, or scaled columns for linear models in the leaves."""
        return "scaled" if params.get("linear_tree") else "ordinal_encoded"

    def validate_params(self, data: TrainingData, params: Params) -> None:
        """Refuse the parameters that conflict with `boost_from`."""
        if data.features.init_score is None:
            return
        self.refuse_parameters(["reg_sqrt"], "it cannot be combined with boost_from.")
        if params.get("boosting") in ("rf", "random_forest"):
            self.refuse_parameters(["boosting"], "it cannot be combined with boost_from.")

    def uses_dart(self, params: Params) -> bool:
        """Return whether `boosting` is "dart"."""
        return params.get("boosting") == "dart"

    def find_best_round_count(
        self, data: TrainingData, validation_data: TrainingData, context: FitContext, params: Params
    ) -> int:
        """Train with early stopping on `validation_data`."""
        import lightgbm

        evaluate = None
        if str(params.get("metric", "none")).lower() in NO_METRIC_NAMES:  # early stopping needs a metric
            params = omit_params(params, "metric")
            # The margins of a custom objective have an unknown scale, and no default metric.
            if callable(params["objective"]) and data.loss_name == "multiclass":
                evaluate = _evaluate_softmax_loss
            elif callable(params["objective"]):
                params["metric"] = "auc" if data.loss_name == "binary" else DEFAULT_OBJECTIVES[data.loss_name]
        early_stopping = lightgbm.early_stopping(
            params["early_stopping_rounds"],
            first_metric_only=params.get("first_metric_only", False),
            min_delta=params.get("early_stopping_min_delta", 0.0),
            verbose=False,
        )
        valid_sets = [self._build_dataset(validation_data, params)]
        return self._train_booster(
            data, context, params, early_stopping, valid_sets=valid_sets, feval=evaluate
        ).best_iteration

    def train_booster(self, data: TrainingData, context: FitContext, params: Params) -> FittedModel:
        """Train for a fixed number of rounds."""
        booster, form = self._train_booster(data, context, params).free_dataset(), self.get_matrix_form(params)
        column_sources = get_column_sources(data.features.preprocessor, form)
        return FittedLightGBM(booster, self.get_objective(params), column_sources, form)

    def _train_booster(
        self,
        data: TrainingData,
        context: FitContext,
        params: Params,
        *callbacks: Callable[..., None],
        **options: Any,  # noqa: ANN401 - passed to `lightgbm.train`
    ) -> "lightgbm.Booster":
        import lightgbm

        def stop_at_deadline(state: lightgbm.callback.CallbackEnv) -> None:
            if context.deadline.has_passed():
                raise lightgbm.callback.EarlyStopException(state.iteration, state.evaluation_result_list or [])

        # Without `keep_training_booster`, LightGBM serializes the model as text and parses it again.
        return lightgbm.train(
            omit_params(params, "n_estimators", "early_stopping_rounds"),
            self._build_dataset(data, params),
            params["n_estimators"],
            callbacks=[*callbacks, stop_at_deadline],
            keep_training_booster=True,
            **options,
        )

    def _build_dataset(self, data: TrainingData, params: Params) -> "lightgbm.Dataset":
        import lightgbm

        form, init_score = self.get_matrix_form(params), data.features.init_score
        return lightgbm.Dataset(
            get_matrix(data.features, form),
            get_labels(data.target),
            weight=get_normalized_weights(data.target),
            init_score=None if init_score is None else init_score.ravel(order="F"),  # class-major
            categorical_feature=data.features.category_indices if form == "ordinal_encoded" else [],
        )


@dataclass(eq=False)
class FittedLightGBM(FittedBooster["lightgbm.Booster"]):
    """A trained LightGBM model that takes rows in `form`."""

    form: MatrixForm

    def serialize_booster(self) -> bytes:
        """Return LightGBM's text format."""
        return self.booster.model_to_string().encode()

    def deserialize_booster(self, content: bytes) -> "lightgbm.Booster":
        """Parse LightGBM's text format."""
        import lightgbm

        return lightgbm.Booster(model_str=content.decode())

    def predict_margins(self, data: FoldData) -> FloatArray:
        """Return the raw scores plus `data.init_score`."""
        margins = self._predict_outputs(data, raw_score=True).reshape(len(data), -1)
        return margins if data.init_score is None else margins + data.init_score

    def predict_values(self, data: FoldData) -> FloatArray:
        """Return LightGBM's predictions."""
        return self._predict_outputs(data, raw_score=False)

    def _predict_outputs(self, data: FoldData, *, raw_score: bool) -> FloatArray:
        matrix, thread_count = get_matrix(data, self.form), get_prediction_thread_count()
        return np.asarray(self.booster.predict(matrix, raw_score=raw_score, num_threads=thread_count))

    def get_round_count(self) -> int:
        """Return the number of boosting rounds."""
        return self.booster.current_iteration()

    def compute_importances(self) -> FloatArray:
        """Return each column's total gain."""
        return self.booster.feature_importance("gain")


def _evaluate_softmax_loss(margins: FloatArray, dataset: "lightgbm.Dataset") -> tuple[str, float, bool]:
    labels = np.asarray(dataset.get_label(), dtype=int)
    log_probabilities = special.log_softmax(margins, axis=1)[np.arange(len(margins)), labels]
    weights = dataset.get_weight()
    mean_loss = -np.average(log_probabilities, weights=None if weights is None else np.asarray(weights))
    return "softmax_loss", float(mean_loss), False
