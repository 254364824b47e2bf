"""`blendr.blend`: blending predictions that are in memory, without a workspace."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Literal, Unpack, overload

import pandas as pd
from numpy.typing import ArrayLike

from blendr.audit import filter_findings, row_sums
from blendr.audit.arrays import PoolScreen, warn_about_errors
from blendr.blenders import get_blender
from blendr.blenders.auto import Auto
from blendr.blenders.base import check_features_supported
from blendr.blending.all_methods import compare_methods, create_all_blenders
from blendr.blending.options import (
    FoldsLike,
    MethodLike,
    MethodOptions,
    MetricLike,
    PredictionsLike,
    get_method_options,
)
from blendr.blending.result import Blend, Screening, fit_blend
from blendr.errors import InputError, format_truncated_list
from blendr.pool.inputs import MemberLoader
from blendr.pool.validation import build_pool

if TYPE_CHECKING:
    from optuna.storages import BaseStorage


class _KeywordArguments(MethodOptions, total=False):
    """The keyword-only parameters of `blend`, for its overloads."""

    groups: ArrayLike | None
    time: ArrayLike | None
    columns: pd.DataFrame | None
    metric_group: ArrayLike | str | None
    features: pd.DataFrame | ArrayLike | None
    test: PredictionsLike | None
    keep: Collection[str | int]
    positive: object
    greater_is_better: bool | None


@overload
def blend(
    oof: PredictionsLike,
    y: ArrayLike,
    metric: MetricLike = None,
    *,
    method: Literal["all"],
    folds: FoldsLike = None,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[_KeywordArguments],
) -> pd.DataFrame: ...
@overload
def blend(
    oof: PredictionsLike,
    y: ArrayLike,
    metric: MetricLike,
    method: Literal["all"],
    folds: FoldsLike = None,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[_KeywordArguments],
) -> pd.DataFrame: ...
@overload
def blend(
    oof: PredictionsLike,
    y: ArrayLike,
    metric: MetricLike = None,
    method: MethodLike = None,
    folds: FoldsLike = None,
    sample_weight: ArrayLike | None = None,
    **options: Unpack[_KeywordArguments],
) -> Blend: ...
def blend(
    oof: PredictionsLike,
    y: ArrayLike,
    metric: MetricLike = None,
    method: MethodLike = None,
    folds: FoldsLike = None,
    sample_weight: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    time: ArrayLike | None = None,
    columns: pd.DataFrame | None = None,
    metric_group: ArrayLike | str | None = None,
    features: pd.DataFrame | ArrayLike | None = None,
    test: PredictionsLike | None = None,
    keep: Collection[str | int] = (),
    positive: object = None,
    greater_is_better: bool | None = None,
    size: int | None = None,
    per_target: bool | None = None,
    refine: bool | None = None,
    space: str | None = None,
    weights: Mapping[str, float] | ArrayLike | None = None,
    rounds: int | None = None,
    line_search: bool | None = None,
    start: int | None = None,
    bags: int | None = None,
    max_members: int | None = None,
    negative: bool | None = None,
    penalty: str | None = None,
    towards: str | None = None,
    trials: int | None = None,
    storage: str | BaseStorage | None = None,
    seed: int | None = None,
    **custom_options: object,
) -> Blend | pd.DataFrame:
    """Blend out-of-fold (OOF) predictions, and score the blend by cross-validation.

    Parameters
    ----------
    oof : DataFrame, dict of str to array-like, or array-like of shape (row_count, member_count[, class_count])
        The members' OOF predictions.
    y : array-like of shape (row_count,) or (row_count, target_count)
        True values or labels.
    metric : str, CustomMetric, scikit-learn scorer or callable, optional
        The metric to optimize and report.
    method : str, Blender or scikit-learn estimator, default "auto"
        The blending method. "all" compares the built-in methods, and gives each the options that it accepts.
    folds : int, array-like of shape (row_count,), scikit-learn splitter or iterable of splits, optional
        A fold count, or the folds of `oof`. Fold -1 marks a row without an OOF prediction.
    sample_weight : array-like of shape (row_count,), optional
        Row weights, for fitting and scoring.
    groups, time : array-like of shape (row_count,), optional
        Rows of one group stay in one fold. With `time`, each fold is predicted from earlier rows only.
    columns : DataFrame, optional
        Other columns that your own metric reads, in the row order of `y`.
    metric_group : array-like of shape (row_count,) or str, optional
        Each row's group, or the name of one of `columns`. The metric is averaged over the groups.
    features : DataFrame or array-like of shape (row_count, feature_count), optional
        Further inputs for the methods that accept them.
    test : same layout as `oof`, optional
        The members' test predictions, as further evidence for the audit. Without it, only "auto" and "all" audit.
    keep : collection of str or int, optional
        Members that "auto" and "all" keep despite an audit error. Other methods keep every member.
    positive : label, optional
        The positive class, unless the labels are 0/1, -1/1, no/yes or false/true.
    greater_is_better : bool, optional
        The direction of a callable `metric`.
    size : int, optional
        Maximum number of members: a point of the growth curve.
    per_target : bool, default False
        Fit separate weights for each target.
    refine : bool, optional
        Let the decision rule calibrate, clip or snap predictions. By default, True only for "auto".
    space : {"raw", "logit", "log", "rank"}, optional
        The transform under which members are combined.
    weights : dict of str to float, or array-like of shape (member_count,), optional
        Fixed weights, in place of a `method`.
    rounds : int, optional
        "hill", "boost": number of rounds. By default, chosen on validation rows.
    line_search : bool, default False
        "hill": optimize each step size.
    start : int, default 1
        "hill": start from the mean of this many best members.
    bags : int, optional
        "hill": average this many runs, each on a random half of the members.
    max_members : int, optional
        "hill": maximum number of distinct members.
    negative : bool, optional
        "hill" (default False), "linear" (default True): allow negative weights.
    penalty : {"ridge", "lasso"}, default "ridge"
        "linear": the regularizer.
    towards : {"zero", "simplex"}, default "zero"
        "linear": the weights that the regularizer shrinks towards.
    trials : int, default 100
        "optuna": total number of trials.
    storage : str or optuna.storages.BaseStorage, optional
        "optuna": where the study is stored, so that a later call resumes it.
    seed : int, default 0
        "hill", "boost", "optuna": the random seed.
    **custom_options
        Parameters of your own `Blender` subclass.

    Returns
    -------
    Blend or DataFrame
        The fitted blend. For ``method="all"``, a table with one row per method, best first.
    """
    method_options = get_method_options(locals()) | custom_options
    metric_options = {"metric": metric, "positive": positive, "greater_is_better": greater_is_better}
    if method == "all":
        all_blenders = create_all_blenders(method_options)
        blender = get_blender("auto", **metric_options)  # defines the pool and its screening
    else:
        blender = get_blender(method, **metric_options, **method_options)
        check_features_supported(blender, features)
    splitting = {"folds": folds, "groups": groups, "time": time}
    schema, pool = build_pool(blender, oof, y, sample_weight, splitting, features, columns, metric_group)

    kept_names = _validate_keep(keep, pool.names)
    is_default_method = isinstance(blender, Auto)
    screen = PoolScreen(schema, pool, kept_names if is_default_method else pool.names)
    findings = []
    if test is not None:
        findings = screen.collect_findings(screen.load_test(test, pool.names))
    elif is_default_method:
        findings = screen.collect_findings()
    if schema.task.kind == "multiclass":  # the pool holds normalized rows
        findings += row_sums.find_unnormalized_input(MemberLoader.from_input(oof))
    left_out = screen.get_left_out(findings)
    warn_about_errors(findings, left_out)

    accepted_names = set(pool.names) - left_out.keys()
    if method == "all":
        table = compare_methods(all_blenders, *screen.select_members(accepted_names))
        table.attrs["left_out"] = left_out
        return table
    findings = filter_findings(findings, accepted_names)
    screening = Screening(screen, left_out, findings, provisional_names=list(left_out) if test is None else ())
    notes = {"audit": " ".join(finding.message for finding in findings)} if findings else {}
    return fit_blend(blender, *screen.select_members(accepted_names), screening=screening, notes=notes)


def _validate_keep(keep: Collection[str | int], member_names: Collection[str]) -> list[str]:
    kept_names = [str(name) for name in ([keep] if isinstance(keep, str | int) else keep)]
    if unknown_names := [name for name in kept_names if name not in member_names]:
        raise InputError(
            f"keep must name members of oof ({format_truncated_list(member_names)}); "
            f"got {format_truncated_list(unknown_names)}."
        )
    return kept_names
