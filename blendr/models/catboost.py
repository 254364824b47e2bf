"""CatBoost, an optional dependency."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd

from blendr.errors import InputError, format_suggestion
from blendr.features.fold_data import FoldData
from blendr.features.sklearn_input import get_labels, get_normalized_weights
from blendr.models import column_parameters, objectives
from blendr.models.base import GpuSupport, Model, Params
from blendr.models.booster import Booster, omit_params
from blendr.models.class_weights import translate_class_weights
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel
from blendr.models.fitted_booster import FittedBooster
from blendr.models.input_forms import InputForm, get_column_sources
from blendr.models.threads import get_prediction_thread_count
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray

if TYPE_CHECKING:
    import catboost
    from optuna import Trial

DEFAULT_OBJECTIVES = {"binary": "Logloss", "multiclass": "MultiClass", "squared": "RMSE", "absolute": "MAE"}
REGRESSION_LOSSES = ("RMSE", "MAE", "MAPE", "Quantile", "Expectile", "Lq", "Huber", "LogCosh", "RMSPE", "Cox")
OBJECTIVES = {
    **dict.fromkeys(REGRESSION_LOSSES, objectives.REGRESSION),
    **dict.fromkeys(("Poisson", "Tweedie", "LogLinQuantile"), objectives.LOG_REGRESSION),
    **dict.fromkeys(("Logloss", "Focal"), objectives.BINARY),
    "CrossEntropy": objectives.CROSS_ENTROPY,
    "MultiClass": objectives.SOFTMAX,
    "MultiClassOneVsAll": objectives.ONE_VS_ALL,
}
ALIASES = {
    **dict.fromkeys(("iterations", "num_boost_round", "num_trees"), "n_estimators"),
    "eta": "learning_rate",
    "od_wait": "early_stopping_rounds",
    "objective": "loss_function",
    "random_state": "random_seed",
    "max_bin": "border_count",
    "max_depth": "depth",
    "colsample_bylevel": "rsm",
    "reg_lambda": "l2_leaf_reg",
    "custom_loss": "custom_metric",
    "num_leaves": "max_leaves",
    "min_child_samples": "min_data_in_leaf",
}
LOGGING_PARAMETERS = ("verbose", "verbose_eval", "silent", "logging_level")
RAW_COLUMN_PARAMETERS = ("text_features", "embedding_features")
UNTRANSLATED_PARAMETERS = ("per_float_feature_quantization", "per_feature_ctr", "fixed_binary_splits", "input_borders")
MAX_ONE_HOT_SIZE = 10
GPU_PROBE = (
    "import catboost; catboost.CatBoostRegressor(1, task_type='GPU', allow_writing_files=False).fit([0, 1], [0, 1])"
)
# With any other parameter, some of whose values the GPU does not support, task_type="auto" selects the CPU.
PORTABLE_PARAMETERS = {
    *("task_type", "n_estimators", "learning_rate", "early_stopping_rounds", "random_seed", "thread_count"),
    *("depth", "l2_leaf_reg", "random_strength", "border_count", "leaf_estimation_iterations", "boosting_type"),
    *("cat_features", "one_hot_max_size", "max_ctr_complexity", *LOGGING_PARAMETERS),
}


class CatBoost(Booster):
    """CatBoost's gradient-boosted trees, with early stopping. Needs the `catboost` extra.

    Parameters
    ----------
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    **params
        Parameters of CatBoost's estimators, as in `CatBoost(depth=8, task_type="GPU")`. With
        `task_type="auto"`, it trains on a GPU if one is usable.
    """

    library = extra = "catboost"
    objective_parameter = "loss_function"
    gpu_support = GpuSupport("task_type", "GPU", "CPU", GPU_PROBE)
    thread_parameter = "thread_count"
    quantile_conflicts = ("eval_metric", "leaf_estimation_method", "monotone_constraints")
    seed_parameters = ("random_seed",)
    categorical_parameter = "cat_features"
    column_translators: ClassVar = {
        "monotone_constraints": column_parameters.translate_monotone_constraints,
        "ignored_features": column_parameters.translate_selection,
        "feature_weights": partial(column_parameters.translate_values, default=1),
        "first_feature_use_penalties": partial(column_parameters.translate_values, default=0),
        "per_object_feature_penalties": partial(column_parameters.translate_values, default=0),
        **dict.fromkeys(
            (*UNTRANSLATED_PARAMETERS, *RAW_COLUMN_PARAMETERS), column_parameters.require_unchanged_columns
        ),
    }

    @classmethod
    def get_aliases(cls) -> Mapping[str, str]:
        """Return the canonical name of each parameter alias."""
        return ALIASES

    @classmethod
    def get_objective(cls, params: Params) -> objectives.Objective:
        """Describe the objective in `params`."""
        loss = params["loss_function"]
        if hasattr(loss, "calc_ders_range") or hasattr(loss, "calc_ders_multi"):
            return objectives.CUSTOM
        return objectives.get_named_objective("loss_function", str(loss).partition(":")[0], OBJECTIVES)

    def check(self) -> None:
        """Refuse unknown parameters, raw text columns and CatBoost's own overfitting detector."""
        super().check()
        import catboost

        valid_names = {*inspect.signature(catboost.CatBoostClassifier.__init__).parameters, *LOGGING_PARAMETERS}
        for name in self.library_params.keys() - valid_names:
            raise InputError(f"CatBoost has no parameter {name!r}. {format_suggestion(name, sorted(valid_names))}")
        self.refuse_parameters(
            RAW_COLUMN_PARAMETERS, 'pass CatBoost\'s own estimator as blendr.models.Sklearn(estimator, takes="raw").'
        )
        user_params = self.get_user_params()
        detector_parameters = ["od_pval", "eval_fraction"]
        if user_params.get("od_type") != "Iter":
            detector_parameters.append("od_type")
        self.refuse_parameters(detector_parameters, "blendr stops on its own validation split. Use od_wait.")
        if not user_params.get("early_stopping_rounds", True):
            self.refuse_parameters(["use_best_model"], "without early stopping there is no validation split.")

    def with_resolved_device(self, can_use_gpu: Callable[[str], bool]) -> Self:
        """Replace `task_type="auto"`, by "GPU" only if all parameters work there."""
        is_portable = self.get_user_params().keys() <= PORTABLE_PARAMETERS
        return super().with_resolved_device(lambda probe: is_portable and can_use_gpu(probe))

    def space(self, trial: "Trial") -> Params:
        """Suggest the tree size, the randomization and the regularization."""
        return {
            "depth": trial.suggest_int("depth", 3, 9),
            "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 0.5, 30, log=True),
            "random_strength": trial.suggest_float("random_strength", 0.1, 5, log=True),
        }

    def with_quantile_objective(self, level: float) -> Model:
        """Return a copy with the quantile objective for `level`."""
        return self.with_params(loss_function=f"Quantile:alpha={level}")

    def get_defaults(self, data: TrainingData, user_params: Params) -> Params:
        """Return blendr's default parameters."""
        defaults: Params = {"loss_function": DEFAULT_OBJECTIVES[data.loss_name], "allow_writing_files": False}
        if self.get_objective(defaults | user_params).is_margin:  # a custom objective has no default metric
            defaults["eval_metric"] = "AUC" if data.loss_name == "binary" else DEFAULT_OBJECTIVES[data.loss_name]
        if not user_params.keys() & LOGGING_PARAMETERS:
            defaults["verbose"] = False
        defaults["one_hot_max_size"] = MAX_ONE_HOT_SIZE
        if user_params.get("task_type") != "GPU":
            if not user_params.keys() & {"combinations_ctr", "ctr_description"}:
                defaults["max_ctr_complexity"] = 1  # combinations of categories more than double the time
            if (defaults | user_params)["loss_function"] == "Logloss":
                defaults["leaf_estimation_iterations"] = 1  # CatBoost's 10 Newton steps per tree gain nothing
        return defaults

    def get_matrix_form(self, params: Params) -> InputForm:
        """Return the form with rare categories intact: CatBoost computes its own statistics at any cardinality."""
        return "full_categories"

    def find_best_round_count(
        self, data: TrainingData, validation_data: TrainingData, context: FitContext, params: Params
    ) -> int:
        """Train with early stopping on `validation_data`."""
        eval_set = _build_training_pool(validation_data, params["thread_count"])
        return int(_train_booster(data, context, params, eval_set).tree_count_)

    def train_booster(self, data: TrainingData, context: FitContext, params: Params) -> FittedModel:
        """Train for a fixed number of rounds."""
        booster = _train_booster(data, context, omit_params(params, "use_best_model"))  # the pilot fit has applied it
        column_sources = get_column_sources(data.features.preprocessor, self.get_matrix_form(params))
        return FittedCatBoost(booster, self.get_objective(params), column_sources)


class FittedCatBoost(FittedBooster["catboost.CatBoost"]):
    """A trained CatBoost model."""

    def serialize_booster(self) -> bytes:
        """Return CatBoost's binary format, which its public interface writes only to a file."""
        with TemporaryDirectory() as directory:
            path = Path(directory, "model.cbm")
            self.booster.save_model(str(path))
            return path.read_bytes()

    def deserialize_booster(self, content: bytes) -> "catboost.CatBoost":
        """Parse CatBoost's binary format."""
        import catboost

        return catboost.CatBoost().load_model(blob=content)

    def predict_margins(self, data: FoldData) -> FloatArray:
        """Return the raw formula values, which start from `data.init_score`."""
        thread_count = get_prediction_thread_count()
        pool = _build_pool(data, thread_count)
        return np.asarray(self.booster.predict(pool, "RawFormulaVal", thread_count=thread_count))

    def get_round_count(self) -> int:
        """Return the number of boosting rounds."""
        return int(self.booster.tree_count_)

    def compute_importances(self) -> FloatArray:
        """Return how much each column changes the predictions."""
        return np.asarray(self.booster.get_feature_importance(type="PredictionValuesChange", thread_count=1))


def _train_booster(
    data: TrainingData, context: FitContext, params: Params, eval_set: "catboost.Pool | None" = None
) -> "catboost.CatBoost":
    import catboost

    class StopAtDeadline:
        def after_iteration(self, info: object) -> bool:
            return not context.deadline.has_passed()

    library_params = omit_params(params, "n_estimators", "early_stopping_rounds")
    library_params["iterations"] = params["n_estimators"]
    if data.target.task.is_classification:
        labels = data.target.task.classes[0]
        library_params |= translate_class_weights(params, labels, range(len(labels)))
    return catboost.CatBoost(library_params).fit(
        _build_training_pool(data, params["thread_count"]),
        eval_set=eval_set,
        early_stopping_rounds=params.get("early_stopping_rounds"),
        callbacks=None if params.get("task_type") == "GPU" else [StopAtDeadline()],  # unsupported on a GPU
    )


def _build_training_pool(data: TrainingData, thread_count: int) -> "catboost.Pool":
    features, target = data.features, data.target
    if data.loss_name == "multiclass":  # every class must occur, if only in a copy of the first row with the weight 0
        absent_y = np.eye(data.output_count)[~target.y.any(axis=0)]
        features = features.select_rows(np.pad(np.arange(len(data)), (0, len(absent_y))))
        target = target.with_weights(target.weights).append_rows(absent_y, np.zeros(len(absent_y)))
    return _build_pool(features, thread_count, label=get_labels(target), weight=get_normalized_weights(target))


def _build_pool(data: FoldData, thread_count: int, **options: object) -> "catboost.Pool":
    """Return the rows in the form "full_categories"."""
    import catboost

    columns = [*data.numbers.values(), *data.encoded.full_categories.values()]
    return catboost.Pool(
        pd.DataFrame(dict(enumerate(columns)), copy=False),
        cat_features=list(range(len(data.numbers), len(columns))),
        baseline=None if data.init_score is None else np.ascontiguousarray(data.init_score),
        thread_count=thread_count,
        **options,
    )
