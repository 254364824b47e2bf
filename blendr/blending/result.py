"""`Blend`, and the function that builds one."""

from __future__ import annotations

import html
import math
import time
import warnings
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from operator import call
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blendr.arrays.threads import limit_blas_threads, map_tasks
from blendr.audit import Finding, filter_findings
from blendr.audit.arrays import AuditWarning, PoolScreen, warn_about_errors
from blendr.audit.samples import MIN_ROW_COUNT
from blendr.blenders.averages import Best
from blendr.blenders.base import Blender
from blendr.blenders.fits import FittedBlend, Weighted
from blendr.blenders.walk import member_errors
from blendr.blending.options import PredictionsLike, ProgressCallback, ignore_progress
from blendr.errors import format_truncated_list
from blendr.evaluation.cross_validation import (
    BlendEvaluation,
    CrossValidationResult,
    evaluate_blender,
    get_task_thread_count,
)
from blendr.evaluation.diversity import Diversity
from blendr.evaluation.growth import compute_growth_curve
from blendr.evaluation.intervals import BlockScorer, BlockScores, describe_gain
from blendr.metrics.rules import DecisionRule
from blendr.pool.pool import Pool
from blendr.pool.validation import InputSchema
from blendr.store import Member
from blendr.typing import AnyArray, FloatArray

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

PASS_TEST_ADVICE = "Pass `test` to `blendr.blend` for the score of these predictions."
SERIALIZED_ATTRIBUTES = (
    "name method metric score fit_score baseline gain low high size enough oof_gain fold_scores rule notes left_out"
)


class SingleMemberScore(NamedTuple):
    """The OOF score of one member."""

    name: str
    score: float


@dataclass(frozen=True)
class Screening:
    """The audit's result for the candidate members of a blend."""

    screen: PoolScreen
    left_out: dict[str, str] = field(default_factory=dict)  # reason, by member name
    findings: list[Finding] = field(default_factory=list)  # about the accepted members
    provisional_names: Collection[str] = ()  # left out on the evidence of their OOF alone


@dataclass(kw_only=True, eq=False, repr=False)
class Blend:
    """A fitted blender with its cross-validated scores, as returned by `blendr.blend` and `Workspace.blend`.

    Attributes
    ----------
    name, method, metric : str
        The names of the blend, its method and its metric.
    score, fit_score : float
        The cross-fitted score, and the in-sample score.
    baseline : float
        The cross-fitted score of the best single member, chosen inside each fold and given the same decision rule.
    best_single : tuple of (name, score)
        The member with the best OOF score.
    gain, low, high : float
        The percentage of the baseline's error removed, and its 95% confidence interval. It is the gain expected on
        test rows if the members' per-fold test predictions are known, and otherwise the gain on OOF rows.
    oof_gain : float or None
        The gain on OOF rows; None if `gain` is already that.
    weights : Series of shape (member_count,)
        The weight of each member, indexed by name.
    rule : str
        A description of the decision rule.
    notes : dict of str to str or float
        Details of the fit, by topic.
    blender : Blender
        The blender, fitted to all rows.
    member : Member or None
        The stored blend; None outside a workspace.
    """

    name: str
    method: str
    metric: str
    score: float
    fit_score: float
    baseline: float
    best_single: SingleMemberScore
    gain: float
    low: float
    high: float
    oof_gain: float | None
    weights: pd.Series
    rule: str
    notes: dict[str, str | float]
    seconds: float
    blender: Blender
    pool: Pool
    scorer: BlockScorer
    sources: dict[str, dict[str, str]]  # the `source` metadata of each member
    member: Member | None = None
    _evaluation: BlendEvaluation
    _baseline_point: tuple[BlockScores, float]
    _screening: Screening
    _progress: ProgressCallback
    _deadline: float

    def __repr__(self) -> str:
        return (
            f"Blend({self.method}, {self.metric}={self.score:.6g}, gain {self.gain:+.2f}% "
            f"[{self.low:+.2f}, {self.high:+.2f}], {self.size} of {len(self.pool)} members)"
        )

    def _repr_html_(self) -> str:
        nonzero_weights = self.weights[self.weights != 0].sort_values(key=abs, ascending=False)
        table = nonzero_weights.to_frame().to_html(float_format="{:.4f}".format, max_rows=20)
        return f"<p>{html.escape(repr(self))}</p>{table}"

    @property
    def verdict(self) -> str:
        """A phrase that interprets the confidence interval of `gain`."""
        return describe_gain(self.low, self.high)

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for excluding each member that was not a candidate."""
        return self._screening.left_out

    @property
    def findings(self) -> list[Finding]:
        """The audit's findings about the candidate members."""
        return self._screening.findings

    @property
    def cross_validation(self) -> CrossValidationResult:
        """The per-fold fits, with their predictions and decisions on the validation rows."""
        return self._evaluation.cross_validation

    @property
    def size(self) -> int:
        """The number of members that the blend uses."""
        return int(self.blender.fitted_blend_.used_mask.sum())

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Cross-fitted `score`, `gain`, `low` and `high`, and the in-sample `fit_score`, for each ensemble `size`."""
        with limit_blas_threads():
            return compute_growth_curve(
                self.blender,
                self.pool,
                self.scorer,
                self._baseline_point,
                self._evaluation,
                self._progress,
                self._deadline,
            )

    @property
    def enough(self) -> int:
        """The smallest size whose score is within noise of the best."""
        return int(self.curve.loc[self.curve["enough"], "size"].min())

    @property
    def fold_scores(self) -> list[float]:
        """The cross-fitted score of each fold."""
        target, decisions = self.scorer.target, self.cross_validation.decisions
        return [
            self.pool.metric.score_decisions(target[rows], decisions[rows])
            for rows in self.cross_validation.fold_slices
        ]

    @property
    def fold_weights(self) -> pd.DataFrame:
        """The weights fitted without each fold, of shape (fold_count, member_count)."""
        weights = pd.DataFrame([fit.weights for fit in self.cross_validation.fits], columns=self.pool.names)
        return weights.reindex(columns=self.weights.index, fill_value=0.0)

    @cached_property
    def diversity(self) -> Diversity:
        """The decomposition of the blend's loss, and each member's contribution."""
        weights, fold_weights = self.weights[self.pool.names], self.fold_weights[self.pool.names]
        return Diversity(
            self.pool, weights, fold_weights, self.blender.allows_negative_weights, self.is_average, self.sources
        )

    @property
    def is_average(self) -> bool:
        """Whether the blend is a plain weighted sum of its members, in the metric's default space."""
        fit = self.blender.fitted_blend_
        return type(fit) is Weighted and fit.space.name == self.pool.metric.space

    def plot(self) -> Figure:
        """Plot the growth curve."""
        from blendr.report.figures import plot_growth

        return plot_growth(self.curve, self.baseline, self.pool.metric)

    def plot_weights(self) -> Figure:
        """Plot the weights and their variation across folds."""
        from blendr.report.figures import plot_weights

        return plot_weights(self.weights, self.fold_weights)

    def plot_correlations(self) -> Figure:
        """Plot the correlation matrix of the members."""
        from blendr.report.figures import plot_correlations

        return plot_correlations(self.diversity.correlations)

    @property
    def oof(self) -> FloatArray:
        """The cross-fitted values or probabilities, in the input's order; NaN in rows not scored.

        They include any calibration, offset or clipping, as `predict` does, but are never converted to labels.
        """
        predictions = self.cross_validation.predictions
        if self.pool.metric.response_type != "labels":
            fold_rules = zip(self.cross_validation.rules, self.cross_validation.fold_slices, strict=True)
            predictions = np.concatenate([rule(predictions[rows]) for rule, rows in fold_rules])
        oof = self.restore_input_order(predictions)
        return oof[:, 0] if oof.shape[1] == 1 else oof

    def restore_input_order(self, values: AnyArray) -> FloatArray:
        """Scatter an array of `cross_validation` into the input's row order, with NaN in unscored rows."""
        layout = self.pool.layout
        restored = np.full((layout.input_row_count, values.shape[1]), np.nan)
        restored[layout.row_indices[self.pool.validation_pool.row_indices]] = values
        return restored

    def predict(self, test: PredictionsLike, features: pd.DataFrame | ArrayLike | None = None) -> AnyArray:
        """Blend the members' predictions for new rows.

        Parameters
        ----------
        test : DataFrame, dict of str to array-like, or array-like of shape (row_count, member_count[, class_count])
            The members' predictions, in the layout of `oof`.
        features : DataFrame or array-like of shape (row_count, feature_count), optional
            Required if the blend was fitted with features.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, output_count)
            What the metric scores: probabilities, values or labels.

        Warns
        -----
        AuditWarning
            If `test` contradicts a member's OOF. The default method then refits the blend without that member.
        """
        screen = self._screening.screen
        if self.pool is not screen.pool:
            test = screen.name_members(test)
        predictions = self.blender.predict(test, features)
        if len(predictions) < MIN_ROW_COUNT:
            return predictions
        used_names = {self.pool.names[index] for index in np.flatnonzero(self.blender.fitted_blend_.used_mask)}
        can_refit = not set(self.pool.names) <= set(screen.kept_names)
        screened_names = {*self.pool.names, *self._screening.provisional_names} if can_refit else used_names
        if not screened_names:
            return predictions
        member_tests = screen.load_test(test, screened_names)
        findings = screen.collect_findings(member_tests)
        left_out = screen.get_left_out(findings)
        warn_about_errors(filter_findings(findings, used_names), left_out, f" {PASS_TEST_ADVICE}")

        accepted_names = member_tests.keys() - left_out.keys()
        if cleared_names := sorted(accepted_names.difference(self.pool.names)):
            names = format_truncated_list(cleared_names)
            message = f"These predictions include {names}, whose test predictions show no leak."
            warnings.warn(f"{message} {PASS_TEST_ADVICE}", AuditWarning, stacklevel=2)
        if not accepted_names or (used_names <= accepted_names and not cleared_names):
            return predictions
        refitted_blender = copy(self.blender).fit_pool(*screen.select_members(accepted_names))
        return refitted_blender.predict(screen.name_members(test), features)

    def save(self, out: str | Path) -> Path:
        """Write the fitted blend, without its OOF predictions, to the directory `out`, which `blendr.load` opens.

        The loaded blend has `predict`, but cannot audit the test predictions: pass `test` to `blendr.blend` for that.
        """
        from blendr.prediction.directory import write_predictor
        from blendr.prediction.predictor import BlendPredictor

        predictor = BlendPredictor.from_blender(self.blender, list(self.weights.index))
        write_predictor(predictor, Path(out), name=self.name, metric=self.metric, weights=self.weights.to_dict())
        return Path(out)

    def to_dict(self) -> dict[str, Any]:
        """Return the scores, weights, findings and growth curve as JSON-serializable values."""
        return {name: getattr(self, name) for name in SERIALIZED_ATTRIBUTES.split()} | {
            "best_single": self.best_single._asdict(),
            "findings": [asdict(finding) for finding in self.findings],
            "weights": self.weights.to_dict(),
            "curve": self.curve.to_dict("records"),
        }


def fit_blend(
    blender: Blender,
    schema: InputSchema,
    pool: Pool,
    *,
    name: str | None = None,
    screening: Screening | None = None,
    notes: Mapping[str, str] | None = None,
    sources: dict[str, dict[str, str]] | None = None,
    progress: ProgressCallback = ignore_progress,
    deadline: float = math.inf,
) -> Blend:
    """Fit `blender` to `pool`, and cross-validate it against the baseline.

    Parameters
    ----------
    blender : Blender
        Fitted in place.
    schema, pool
        The result of `build_pool`.
    name : str, optional
        By default, the method's name.
    screening : Screening, optional
        The audit that selected the members of `pool`. By default, `Blend.predict` keeps every member.
    notes : mapping of str to str, optional
        Added to `Blend.notes`.
    sources : dict, optional
        The `source` metadata of each member.
    progress : callable, optional
        Called with a description of each step.
    deadline : float, optional
        The `time.monotonic` value after which the growth curve gets no more points.
    """
    start_time = time.perf_counter()
    screening = screening or Screening(PoolScreen(schema, pool, kept_names=pool.names))
    validation_pool = pool.validation_pool

    def fit_all_rows() -> tuple[FittedBlend, DecisionRule]:
        blender.fit_pool(schema, pool)
        return blender.fitted_blend_, blender.rule_

    with limit_blas_threads():
        progress(f"cross-fitting {blender.name}")
        validation_folds = pool.layout.folds.select_rows(validation_pool.row_indices)
        scorer = BlockScorer(pool.metric, validation_pool.target, validation_folds)
        evaluations = [
            partial(evaluate_blender, blender, pool, scorer, fit_all_rows=fit_all_rows),
            partial(evaluate_blender, Best(refine=blender.refine), pool, scorer),
        ]
        evaluation, baseline = map_tasks(call, evaluations, get_task_thread_count(blender, pool))
        best_index = int(member_errors(validation_pool).argmin())
    baseline_scores = baseline.block_scores
    best_score = pool.metric.score_predictions(validation_pool.target, validation_pool.raw_view.get_member(best_index))
    gain = scorer.compute_gain(evaluation.block_scores, baseline_scores)
    oof_gain = None if pool.fold_test is None else scorer.compute_oof_gain(evaluation.block_scores, baseline_scores)
    weights = pd.Series(blender.weights_, index=pool.names, name="weight")
    return Blend(
        name=name or blender.name,
        method=blender.name,
        metric=pool.metric.name,
        score=evaluation.block_scores.score,
        fit_score=evaluation.fit_score,
        baseline=baseline_scores.score,
        best_single=SingleMemberScore(pool.names[best_index], best_score),
        gain=gain.value,
        low=gain.low,
        high=gain.high,
        oof_gain=oof_gain,
        weights=weights.reindex(screening.screen.pool.names, fill_value=0.0),
        rule=str(blender.rule_),
        notes={**_describe_fit(blender, pool), **(notes or {})},
        seconds=time.perf_counter() - start_time,
        blender=blender,
        pool=pool,
        scorer=scorer,
        _evaluation=evaluation,
        _baseline_point=(baseline_scores, baseline.fit_score),
        _screening=screening,
        sources=sources or {},
        _progress=progress,
        _deadline=deadline,
    )


def _describe_fit(blender: Blender, pool: Pool) -> dict[str, str | float]:
    fit = blender.fitted_blend_
    notes = dict(fit.notes)
    if fit.space.name != pool.metric.space:
        notes["space"] = fit.space.name
    if not fit.is_linear:
        notes["weights"] = "those of its linear part, as are the curve's smaller sizes"
    return notes
