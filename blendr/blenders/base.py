"""The interface of every blending method."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from blendr.arrays.threads import limit_blas_threads
from blendr.blenders.fits import FittedBlend, PerTargetBlend, Weighted
from blendr.blenders.order import compute_forward_selection_order, find_best_member
from blendr.data.splitting import FoldsLike
from blendr.errors import InputError
from blendr.metrics import get_metric
from blendr.metrics.base import Metric
from blendr.metrics.context import attach_columns
from blendr.metrics.encoding import encode_for_task
from blendr.metrics.rules import DecisionRule
from blendr.pool.cache_keys import make_cache_key
from blendr.pool.inputs import PredictionsLike
from blendr.pool.pool import Pool
from blendr.pool.validation import InputSchema, build_pool
from blendr.typing import AnyArray, FloatArray


@dataclass(eq=False, repr=False)
class Blender(BaseEstimator):  # type: ignore[misc, unused-ignore]  # scikit-learn is untyped
    """Base class of blending methods, and a scikit-learn estimator. A subclass implements `learn`.

    A subclass declares its options as dataclass fields. Every blender also accepts the following.

    Parameters
    ----------
    metric : str, Metric or callable
        The metric to optimize.
    greater_is_better : bool, optional
        The direction of a callable `metric`.
    positive : label, optional
        The positive class of a binary target, if the labels do not imply it.
    size : int, optional
        Use only this many members, chosen by forward selection.
    per_target : bool, default False
        Fit each of several targets separately.
    refine : bool, default False
        Let the decision rule calibrate, clip or round the blend where that improves the cross-validated score.

    Attributes
    ----------
    weights_ : ndarray of shape (member_count,)
        The fitted weights; for a nonlinear blend, those of its linear part.
    """

    metric: str | Metric | Callable[..., float] | None = None
    greater_is_better: bool | None = None
    positive: Hashable | None = None
    size: int | None = None
    per_target: bool = False
    refine: bool = False

    name: ClassVar[str]
    allows_negative_weights: ClassVar[bool] = False
    has_in_sample_bias: ClassVar[bool] = False  # if true, the decision rule is fitted to cross-validated predictions
    takes_features: ClassVar[bool] = False
    is_thread_safe: ClassVar[bool] = False  # if true, `learn` runs on several folds at once

    def learn(self, pool: Pool) -> FittedBlend:
        """Fit the blend.

        Parameters
        ----------
        pool : Pool
            The training rows and members. Rows that will be scored are not selected in it.

        Returns
        -------
        FittedBlend
            For example `Weighted(pool, weights)`.
        """
        raise NotImplementedError

    @property
    def requires_folds(self) -> bool:
        """Whether `learn` uses validation rows."""
        return False

    @property
    def cache_key(self) -> Hashable:
        """The class and its own options, for `Pool.get_or_compute`. The common options act outside `learn`."""
        names = [field.name for field in fields(self) if field.name not in Blender.__dataclass_fields__]
        return make_cache_key(self, {name: getattr(self, name) for name in names})

    def fit_top_members(self, pool: Pool, size: int) -> FittedBlend:
        """Fit the blend of the top `size` members, which is one point of the growth curve."""
        return self.learn(self._select_top_members(pool, size))

    def _select_top_members(self, pool: Pool, size: int) -> Pool:
        return pool.select_members(compute_forward_selection_order(pool, self.allows_negative_weights)[:size])

    def fit_with_size_limit(self, pool: Pool, size: int | None = None) -> FittedBlend:
        """Fit a blend of at most `size` members, applying the options `size` and `per_target`."""
        size = min(limit for limit in (size, self.size, len(pool)) if limit is not None)
        if size == 1 and len(pool) > 1:
            return make_single_member_blend(pool, find_best_member(pool))
        if self.per_target and pool.full_target.task.target_count > 1:
            if size < len(pool):  # the size counts members over all targets
                pool = self._select_top_members(pool, size)
            fits = [self.learn(pool.select_output(index)) for index in range(pool.raw_view.output_count)]
            return PerTargetBlend(pool, fits)
        return self.learn(pool) if size == len(pool) else self.fit_top_members(pool, size)

    def fit_decision_rule(self, pool: Pool, fit: FittedBlend) -> DecisionRule:
        """Fit the decision rule for `fit`, on the same rows."""
        if not pool.metric.has_learned_rule(self.refine):
            return pool.metric.get_default_rule(pool.full_target.task)
        if self.has_in_sample_bias and not fit.is_linear and (splits := list(pool.iterate_splits())):
            fold_predictions = [
                self.fit_with_size_limit(train_pool).predict(validation_pool.raw_view)
                for train_pool, validation_pool in splits
            ]
            return pool.metric.learn_rule(pool.validation_pool.target, np.concatenate(fold_predictions), self.refine)
        return pool.metric.learn_rule(pool.target, fit.predict(pool.raw_view), self.refine)

    def check_options(self) -> None:
        """Raise InputError for an invalid option."""
        check_count_option(self, "size")

    def fit(
        self,
        oof: PredictionsLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        folds: FoldsLike = None,
        features: pd.DataFrame | None = None,
        columns: pd.DataFrame | None = None,
        metric_group: ArrayLike | str | None = None,
    ) -> Self:
        """Fit the blend and its decision rule once. `blendr.blend` also gives a cross-validated score.

        Parameters
        ----------
        oof : array-like of shape (row_count, member_count[, class_count]), DataFrame or dict
            The members' OOF predictions.
        y : array-like of shape (row_count,) or (row_count, target_count)
            Ground truth.
        sample_weight : array-like of shape (row_count,), optional
            Row weights.
        folds : int, array-like of shape (row_count,) or splitter, optional
            The folds on which the method selects its hyperparameters.
        features : DataFrame, optional
            Further inputs, for a method that takes them.
        columns, metric_group : optional
            What the metric reads, as in `blendr.blend`.

        Returns
        -------
        self
        """
        self.check_options()
        check_features_supported(self, features)
        uses_folds = self.requires_folds or self.has_in_sample_bias or folds is not None
        fold_options = {"folds": folds} if uses_folds else None
        schema, pool = build_pool(self, oof, y, sample_weight, fold_options, features, columns, metric_group)
        return self.fit_pool(schema, pool)

    def fit_pool(self, schema: InputSchema, pool: Pool) -> Self:
        """Fit to input that `build_pool` has already validated."""
        with limit_blas_threads():
            self.fitted_blend_ = self.fit_with_size_limit(pool)
            self.rule_ = self.fit_decision_rule(pool, self.fitted_blend_)
        self.schema_ = schema
        self.weights_ = self.fitted_blend_.weights
        return self

    def combine(self, test: PredictionsLike, features: pd.DataFrame | None = None) -> FloatArray:
        """Return the blend before its decision rule, with shape (row_count, output_count). See `predict`."""
        check_is_fitted(self, "fitted_blend_")
        with limit_blas_threads():
            view = self.schema_.load_predictions(test, self.fitted_blend_.used_mask, features)
            return self.fitted_blend_.predict(view)

    def predict(self, test: PredictionsLike, features: pd.DataFrame | None = None) -> AnyArray:
        """Return what the metric scores: probabilities, values or labels.

        Parameters
        ----------
        test : array-like, DataFrame or dict
            The members' predictions, in any layout that `fit` accepts.
        features : DataFrame, optional
            Required if `fit` received features.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, column_count)
        """
        predictions = self.combine(test, features)
        return self.schema_.format_output(self.rule_(predictions))

    @available_if(lambda blender: blender._is_classifier())  # type: ignore[untyped-decorator, unused-ignore]
    def predict_proba(self, test: PredictionsLike, features: pd.DataFrame | None = None) -> FloatArray:
        """Return class probabilities in scikit-learn's layout.

        Under a metric of probabilities they include the decision rule's calibration.

        Parameters
        ----------
        test : array-like, DataFrame or dict
            The members' predictions, in any layout that `fit` accepts.
        features : DataFrame, optional
            Required if `fit` received features.

        Returns
        -------
        ndarray of shape (row_count, class_count) or (row_count, target_count)
            One column per entry of `classes_`. With several targets, the probability of each positive class.
        """
        probabilities = self.combine(test, features)
        task = self.schema_.task
        if self.schema_.metric.response_type != "labels":
            probabilities = self.rule_(probabilities)
        if task.target_count > 1:
            return probabilities
        if task.kind == "binary":
            probabilities = np.hstack([1 - probabilities, probabilities])
        return probabilities[:, np.argsort(task.classes[0])]

    def score(
        self,
        test: PredictionsLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        features: pd.DataFrame | None = None,
        columns: pd.DataFrame | None = None,
        metric_group: ArrayLike | str | None = None,
    ) -> float:
        """Return the blender's metric on new rows, negated if lower is better, as scikit-learn's searches expect.

        Parameters
        ----------
        test : array-like, DataFrame or dict
            The members' predictions, in any layout that `fit` accepts.
        y : array-like of shape (row_count,) or (row_count, target_count)
            Ground truth, in the row order of `test`.
        sample_weight : array-like of shape (row_count,), optional
            Row weights.
        features : DataFrame, optional
            Required if `fit` received features.
        columns, metric_group : optional
            Required if `fit` received them.

        Returns
        -------
        float
            Greater is better.
        """
        predictions = self.combine(test, features)
        metric = self.schema_.metric
        target = encode_for_task(y, self.schema_.task, metric, sample_weight)
        target = attach_columns(target, metric, columns, metric_group)
        if len(target) != len(predictions):
            raise InputError(f"y must have {len(predictions):,} rows, as the predictions do; got {len(target):,}.")
        score = metric.score_decisions(target, self.rule_(predictions))
        return score if metric.greater_is_better else -score

    @property
    def classes_(self) -> AnyArray | list[AnyArray]:
        """The sorted class labels; with several targets, one array for each."""
        task = self.schema_.task
        if not task.is_classification:
            raise AttributeError(f"classes_ exists only for classification; the task is {task.kind}.")
        return np.sort(task.classes[0]) if task.target_count == 1 else list(task.classes)

    @property
    def n_features_in_(self) -> int:
        """The number of members seen in `fit`, under scikit-learn's name for the number of inputs."""
        return len(self.schema_.names)

    def _is_classifier(self) -> bool:
        if hasattr(self, "schema_"):
            return self.schema_.task.is_classification
        try:
            metric = get_metric(self.metric, self.greater_is_better)
        except InputError:  # `fit` reports it; scikit-learn also reads the tags of an unconfigured estimator
            return False
        return metric.response_type != "values" and "ordinal" not in metric.kinds

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        # poor_score: scikit-learn's checks pass arbitrary features in place of predictions.
        if self._is_classifier():
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(poor_score=True, multi_label=True)
        else:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags(poor_score=True)
        tags.target_tags.multi_output = True
        return tags


def make_single_member_blend(pool: Pool, view_index: int) -> FittedBlend:
    """Return the blend that passes one member's predictions through unchanged."""
    weights = np.zeros(len(pool))
    weights[view_index] = 1
    return Weighted(pool.with_space("raw"), weights)


def check_count_option(blender: Blender, option: str) -> None:
    """Raise InputError unless `option` is None or a positive integer."""
    value = getattr(blender, option)
    if value is not None and (not isinstance(value, Integral) or int(value) < 1):
        raise InputError(f"{option} must be a whole number, 1 or more; got {value!r}.")


def check_features_supported(blender: Blender, features: object) -> None:
    """Raise InputError if `features` are given to a method that would ignore them."""
    if features is not None and not blender.takes_features:
        raise InputError(f"The method {blender.name} uses no features. Leave them out, or use boost.")
