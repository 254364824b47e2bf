"""The parameters of a scikit-learn estimator that blendr sets or translates, including those of wrapped boosters."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, TypeAlias

from blendr.errors import InputError, format_suggestion
from blendr.features.fold_data import FoldData
from blendr.features.sklearn_input import clone_with_seed
from blendr.models import column_parameters
from blendr.models.base import Params
from blendr.models.booster import Booster
from blendr.models.catboost import CatBoost
from blendr.models.input_forms import InputForm
from blendr.models.lightgbm import LightGBM
from blendr.models.objectives import SoftmaxLink
from blendr.models.threads import resolve_thread_count
from blendr.models.xgboost import XGBoost

# Any object with `fit`. scikit-learn's interface is duck-typed: the code checks for each other attribute.
Estimator: TypeAlias = Any

ADAPTERS: dict[str, type[Booster]] = {adapter.library: adapter for adapter in (LightGBM, XGBoost, CatBoost)}

SKLEARN_CATEGORICAL_PARAMETER = "categorical_features"
SKLEARN_COLUMN_TRANSLATORS: Mapping[str, column_parameters.Translator] = {
    "monotonic_cst": column_parameters.translate_monotone_constraints,
    "interaction_cst": column_parameters.translate_groups,
}


def get_adapter(estimator: Estimator) -> type[Booster] | None:
    """Return the adapter of the boosting library that `estimator` belongs to, if any."""
    packages = (base.__module__.partition(".")[0] for base in type(estimator).__mro__)
    return next((ADAPTERS[package] for package in packages if package in ADAPTERS), None)


def get_final_step(estimator: Estimator) -> tuple[str, Estimator]:
    """Return the prefix that routes a fit argument to a pipeline's final estimator, and that estimator."""
    if not hasattr(estimator, "steps"):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, final_step = get_final_step(step)
    return f"{name}__{prefix}", final_step


def list_estimators(estimator: Estimator) -> list[Estimator]:
    """Return `estimator` and every estimator nested in it. Objects without `get_params` are omitted."""
    if not hasattr(estimator, "get_params"):
        return []
    nested = estimator.get_params().values()
    return [estimator, *(value for value in nested if hasattr(value, "get_params") and not isinstance(value, type))]


def get_canonical_params(estimator: Estimator) -> Params:
    """Return the parameters that are not None, under their canonical names."""
    adapter = get_adapter(estimator)
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    get_name = adapter.get_canonical_name if adapter else str
    return {get_name(name): value for name, value in params.items() if value is not None}


def set_param(estimator: Estimator, path: str, value: object) -> None:
    """Like `set_params`, but also set each alias that a booster holds: the library would prefer one of them."""
    owner_path, _, name = path.rpartition("__")
    owner = estimator.get_params().get(owner_path) if owner_path else estimator
    adapter = get_adapter(owner)
    if adapter is None:
        estimator.set_params(**{path: value})
        return
    names = list(owner.get_params())
    if adapter is LightGBM and name not in (*names, *adapter.get_aliases()):
        raise InputError(f"LightGBM has no parameter {name!r}. {format_suggestion(name, adapter.get_aliases())}")
    aliases = [alias for alias in names if adapter.get_canonical_name(alias) == adapter.get_canonical_name(name)]
    owner.set_params(**dict.fromkeys(aliases or [name], value))


def configure_estimator(estimator: Estimator, seed: int, thread_count: int) -> Estimator:
    """Return a copy in which every seed is offset by `seed`, and "all cores" means `thread_count`."""
    estimator = copy.deepcopy(estimator)
    for part in list_estimators(estimator):
        params, adapter = part.get_params(), get_adapter(part)
        if adapter is not None:
            _configure_booster(part, adapter, seed, thread_count)
        elif "n_jobs" in params:
            # LogisticRegression has deprecated n_jobs, and warns about any value but None.
            uses_spare_cores = thread_count > 1 and type(part).__name__ != "LogisticRegression"
            if params["n_jobs"] is not None or uses_spare_cores:
                part.set_params(n_jobs=resolve_thread_count(params["n_jobs"], thread_count))
    return clone_with_seed(estimator, seed)


def _configure_booster(booster: Estimator, adapter: type[Booster], seed: int, thread_count: int) -> None:
    params = booster.get_params()
    for name, value in params.items():
        is_seed = adapter.get_canonical_name(name) in adapter.seed_parameters
        if is_seed and name != "random_state" and value is not None:  # `clone_with_seed` offsets `random_state`
            booster.set_params(**{name: value + seed})
    requested_count = get_canonical_params(booster).get(adapter.thread_parameter)
    set_param(booster, adapter.thread_parameter, resolve_thread_count(requested_count, thread_count))
    if adapter is CatBoost:  # its get_params omits the parameters that were not passed
        if not params.keys() & {"random_seed", "random_state"}:
            booster.set_params(random_seed=seed)
        if not params.keys() & {"allow_writing_files", "train_dir", "save_snapshot"}:
            booster.set_params(allow_writing_files=False)


def get_categorical_columns(estimator: Estimator) -> tuple[str, column_parameters.ColumnSelection | None]:
    """Return the name of the parameter that lists categorical columns, and its value."""
    parameter, _ = _get_column_parameters(estimator)
    return parameter, get_column_params(estimator).get(parameter)


def prepare_estimator(estimator: Estimator, features: FoldData, form: InputForm) -> tuple[Estimator, InputForm]:
    """Return a copy of `estimator` and its input form, with the per-column parameters translated for that form.

    The form is `form`, unless the estimator is to treat columns as categorical.
    """
    estimator = copy.deepcopy(estimator)
    for part in list_estimators(estimator):
        _set_default_final_estimator(part)
    if form == "frame":
        return estimator, form
    for part in list_estimators(estimator)[1:]:  # earlier steps may change a nested estimator's columns
        params = get_column_params(part)
        validators = dict.fromkeys(params, column_parameters.require_unchanged_columns)
        column_parameters.translate_column_parameters(params, validators, features.preprocessor, form)

    params = get_column_params(estimator)
    categorical_parameter, translators = _get_column_parameters(estimator)
    if categorical_parameter in params or get_canonical_params(estimator).get("enable_categorical"):
        form = "categorical_frame"
    changes = column_parameters.translate_column_parameters(params, translators, features.preprocessor, form)
    if categorical_parameter in params:
        changes[categorical_parameter] = features.category_indices or None
    for name, value in changes.items():
        set_param(estimator, name, value)
    return estimator, form


def get_estimator_type(estimator: Estimator) -> str | None:
    """Return "classifier", "regressor" or None, from scikit-learn's tags."""
    from sklearn.base import BaseEstimator
    from sklearn.utils import get_tags

    estimator_type = get_tags(estimator).estimator_type if isinstance(estimator, BaseEstimator) else None
    return estimator_type if estimator_type in ("classifier", "regressor") else None


def is_multi_output_regressor(estimator: Estimator) -> bool:
    """Return whether `estimator` learns several targets in one fit."""
    from sklearn.utils import get_tags

    return get_estimator_type(estimator) == "regressor" and bool(get_tags(estimator).target_tags.multi_output)


def find_early_stopping_parameter(estimator: Estimator) -> str | None:
    """Return the name of the parameter that makes `estimator` stop early on an `eval_set`, if there is one."""
    params = get_canonical_params(estimator)
    takes_eval_set = hasattr(estimator, "fit") and "eval_set" in inspect.signature(estimator.fit).parameters
    if not takes_eval_set or params.get("eval_fraction"):  # with eval_fraction, CatBoost makes its own split
        return None
    if params.get("early_stopping_rounds", getattr(estimator, "early_stopping_rounds", None) or 0) > 0:
        return "early_stopping_rounds"
    if any(type(callback).__name__ == "EarlyStopping" for callback in params.get("callbacks", ())):
        return "callbacks"
    return next((name for name in ("od_type", "od_pval", "use_best_model") if params.get(name)), None)


def get_column_params(estimator: Estimator) -> Params:
    """Return the estimator's own parameters that index or name columns."""
    categorical_parameter, translators = _get_column_parameters(estimator)
    return {
        name: value
        for name, value in get_canonical_params(estimator).items()
        if name in (categorical_parameter, *translators) and not column_parameters.is_column_independent(value)
    }


def returns_margins(estimator: Estimator) -> bool:
    """Return whether a wrapped booster's objective gives scores where probabilities are expected."""
    adapter, params = get_adapter(estimator), get_canonical_params(estimator)
    if adapter is None or adapter.objective_parameter not in params:
        return False
    objective = adapter.get_objective(params)
    if not hasattr(estimator, "predict_proba"):
        return objective.is_margin
    if adapter is not LightGBM and not isinstance(params[adapter.objective_parameter], str):
        return False  # XGBoost and CatBoost apply the task's link to a custom objective
    return not objective.is_probabilistic or (objective.is_margin and not isinstance(objective.link, SoftmaxLink))


def _get_column_parameters(estimator: Estimator) -> tuple[str, Mapping[str, column_parameters.Translator]]:
    adapter = get_adapter(estimator)
    if adapter is None:
        return SKLEARN_CATEGORICAL_PARAMETER, SKLEARN_COLUMN_TRANSLATORS
    return adapter.categorical_parameter, adapter.column_translators


def _set_default_final_estimator(estimator: Estimator) -> None:
    """Set a StackingClassifier's default final estimator, without which it hides `predict_proba` until fitted."""
    if getattr(estimator, "final_estimator", ...) is None:
        from sklearn.base import is_classifier
        from sklearn.linear_model import LogisticRegression

        if is_classifier(estimator):
            estimator.set_params(final_estimator=LogisticRegression())
