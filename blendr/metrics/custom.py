"""A user-defined metric: a function and a direction."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd
from typing_extensions import override

from blendr.data.target import Target, Task
from blendr.errors import InputError, format_suggestion
from blendr.metrics.base import Metric, ResponseType
from blendr.metrics.labels import Accuracy
from blendr.metrics.rule_search import learn_searched_rule, search_rule
from blendr.metrics.rules import DecisionRule
from blendr.typing import AnyArray, FloatArray


def _parse_numeric_labels(labels: AnyArray) -> AnyArray:
    """Convert labels to numbers if all of them are numeric; otherwise return them unchanged."""
    numbers = pd.to_numeric(labels, errors="coerce")
    return labels if pd.isna(numbers).any() else numbers


def _copy_as_argument(array: AnyArray) -> AnyArray:
    """Copy `array`, since the user's function may modify it. A single column becomes one-dimensional."""
    return np.array(array[:, 0] if array.shape[1] == 1 else array)


@dataclass(repr=False, eq=False)
class CustomMetric(Metric):
    """A metric defined by a function.

    Parameters
    ----------
    function : callable
        Called as `function(y_true, y_pred)`, with `sample_weight=` too if rows have weights.
        Two classes are passed as 0 and 1, and a missing label as NaN.
    greater_is_better : bool, default False
        The metric's direction.
    takes : {"values", "probabilities", "labels"}, optional
        What `y_pred` holds. By default, probabilities for text labels, two classes or a column per class,
        and values otherwise.
    perfect : float, optional
        The best possible score, from which gain is measured. By default 1 if greater is better, otherwise 0.
    columns : sequence of str, optional
        Other columns to read. The function then takes a third argument: a DataFrame of them, on the scored rows.
    """

    function: Callable[..., float]
    greater_is_better: bool = False
    takes: ResponseType | None = None
    perfect: Any = None
    columns: Sequence[str] | None = None

    kinds = ("regression", "binary", "multiclass")
    is_class_symmetric = False
    has_surrogate_loss = False
    is_thread_safe = False

    def __post_init__(self) -> None:
        self.name = getattr(self.function, "__name__", "custom")
        if self.takes not in (None, *get_args(ResponseType)):
            raise InputError(
                f"A metric cannot take {self.takes!r}. {format_suggestion(str(self.takes), get_args(ResponseType))}"
            )
        self.response_type = self.takes or "values"
        self.perfect = float(self.greater_is_better) if self.perfect is None else self.perfect
        self.columns = [self.columns] if isinstance(self.columns, str) else self.columns
        self.columns = [] if self.columns is None else list(self.columns)

    @override
    def resolve_response_type(self, columns: list[AnyArray], has_class_columns: bool) -> ResponseType:
        labels = pd.unique(columns[0])
        has_classes = has_class_columns or len(labels) == 2 or _parse_numeric_labels(labels).dtype.kind not in "iuf"
        return self.takes or ("probabilities" if has_classes else "values")

    @override
    def validate_target(self, target: Target) -> None:
        if target.sample_weight is None:
            return
        parameters = inspect.signature(self.function).parameters
        accepts_any_keyword = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        if "sample_weight" not in parameters and not accepts_any_keyword:
            raise InputError(f"The rows have weights, but {self.name} takes none. Give it a sample_weight argument.")

    @override
    def score_decisions(self, target: Target, decisions: AnyArray) -> float:
        """Pass several targets in one call, even if labels are missing, since the function may weight them."""
        if target.task.target_count > 1:
            return self.measure(target, decisions)
        return super().score_decisions(target, decisions)

    @override
    def measure(self, target: Target, decisions: AnyArray) -> float:
        has_codes = target.task.is_classification and target.label_mask is None
        y_true: AnyArray = target.codes if has_codes else target.labels
        y_pred = decisions
        if target.task.kind == "multiclass":
            labels = _parse_numeric_labels(target.task.classes[0])
            y_true = labels[y_true]
            if self.response_type == "labels":
                y_pred = labels[decisions]
        y_true, y_pred = _copy_as_argument(y_true), _copy_as_argument(y_pred)
        arguments: list[Any] = [y_true, y_pred]
        keywords: dict[str, Any] = {}
        if target.sample_weight is not None:
            keywords["sample_weight"] = target.sample_weight.copy()
        if self.columns:
            frame = pd.DataFrame({name: target.columns[name] for name in self.columns}, copy=True)
            if "columns" in inspect.signature(self.function).parameters:
                keywords["columns"] = frame
            else:
                arguments.append(frame)
        try:
            return float(self.function(*arguments, **keywords))
        except Exception as error:
            raise InputError(
                f"The metric {self.name} failed on predictions of shape {y_pred.shape}: {error!r}. It is called as "
                f"f(y_true, y_pred{', columns' if self.columns else ''}); set `takes` to 'values', 'probabilities' or "
                "'labels' to choose what it gets."
            ) from error

    @override
    def compute_block_error(self, target: Target, decisions: AnyArray) -> float:
        return compute_error_or_nan(self, target, decisions)

    @override
    def get_default_rule(self, task: Task) -> DecisionRule:
        return Accuracy().get_default_rule(task) if self.response_type == "labels" else DecisionRule()

    @override
    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        """Search for offsets and a scale on the function itself, and keep them if they win in cross-validation."""
        default_rule = self.get_default_rule(target.task)
        if not self.has_learned_rule(refine):
            return default_rule
        return learn_searched_rule(self, target, predictions, default_rule)

    @override
    def learn_trial_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        """Search for offsets and a scale as `learn_rule` does, without cross-validation."""
        return search_rule(self, target, predictions) if self.has_learned_rule(refine) else DecisionRule()


def compute_error_or_nan(metric: Metric, target: Target, decisions: AnyArray) -> float:
    """Return the error; NaN if the user's function raises, as many do for rows that lack a class."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return metric.compute_error(target, decisions)
    except InputError:
        return float("nan")
