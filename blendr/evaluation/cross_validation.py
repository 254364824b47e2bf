"""Cross-validation of a blender: nothing that it fits has seen the rows that it is scored on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from operator import call
from typing import Any

import numpy as np

from blendr.arrays import threads
from blendr.blenders.base import Blender
from blendr.blenders.fits import FittedBlend
from blendr.data.folds import assemble_oof_predictions
from blendr.errors import InputError
from blendr.evaluation.fold_averaging import estimate_error_reductions
from blendr.evaluation.intervals import BlockScorer, BlockScores
from blendr.metrics.correlation import compute_mid_ranks
from blendr.metrics.rules import DecisionRule
from blendr.pool.pool import Pool
from blendr.typing import AnyArray, FloatArray

MIN_CONCURRENT_ELEMENT_COUNT = 500_000  # a smaller fit spends its time in the interpreter, which holds the GIL
TASK_MEMORY_BYTES = 400_000_000  # for the temporary arrays of all concurrent fits
TASK_BYTES_PER_PREDICTION = 64  # of one fit, for each row and output
MIN_TASK_THREAD_COUNT = 2


@dataclass
class CrossValidationResult:
    """Each split's fit and decision rule, and their output on the rows of `pool.validation_pool`."""

    fits: list[FittedBlend]
    rules: list[DecisionRule]
    predictions: FloatArray  # (row_count, output_count)
    decisions: AnyArray  # (row_count, column_count)
    fold_slices: list[slice]  # each split's rows


@dataclass
class BlendEvaluation:
    """A blender's cross-validation result and scores."""

    cross_validation: CrossValidationResult
    block_scores: BlockScores
    fit_score: float  # of the fit to all rows, on the same rows as the cross-validated score


def get_task_thread_count(blender: Blender, pool: Pool) -> int:
    """Return how many fits of `blender` may run at once."""
    view = pool.raw_view
    is_thread_safe = blender.is_thread_safe and pool.metric.is_thread_safe
    if not is_thread_safe or view.element_count < MIN_CONCURRENT_ELEMENT_COUNT:
        return 1
    task_bytes = TASK_BYTES_PER_PREDICTION * view.row_count * view.output_count
    return min(threads.get_cpu_count(), max(TASK_MEMORY_BYTES // task_bytes, MIN_TASK_THREAD_COUNT))


def cross_validate_blender(blender: Blender, pool: Pool, size: int | None = None) -> CrossValidationResult:
    """Fit `blender`, with at most `size` members, to each split's training rows, and predict its validation rows."""

    def fit_split(split: tuple[Pool, Pool]) -> tuple[FittedBlend, DecisionRule, FloatArray, AnyArray]:
        train_pool, validation_pool = split
        fit, rule = _fit_with_rule(blender, replace(train_pool), size)  # a copy, whose cached target is then freed
        predictions = fit.oof_fit.predict(validation_pool.raw_view)
        return fit, rule, predictions, rule(predictions)

    results = threads.map_tasks(fit_split, pool.iterate_splits(), get_task_thread_count(blender, pool))
    if not results:
        raise InputError("The predicted rows form a single block, so none can be held out. Use more folds.")
    fits, rules, fold_predictions, fold_decisions = map(list, zip(*results, strict=True))
    offsets = list(accumulate(map(len, fold_predictions), initial=0))
    fold_slices, row_count = [slice(start, stop) for start, stop in pairwise(offsets)], offsets[-1]

    # Folds that selected different single members would be pooled on different scales, which corrupts a ranking.
    used_indices = [np.flatnonzero(fit.used_mask) for fit in fits]
    has_single_members = all(len(indices) == 1 for indices in used_indices)
    if pool.metric.is_rank_based and has_single_members and len(np.unique(used_indices)) > 1:
        fold_decisions = _rank_selected_members(pool, [int(indices[0]) for indices in used_indices])

    predictions = assemble_oof_predictions(row_count, list(zip(fold_slices, fold_predictions, strict=True)))
    decisions = assemble_oof_predictions(row_count, list(zip(fold_slices, fold_decisions, strict=True)))
    return CrossValidationResult(fits, rules, predictions, decisions.astype(fold_decisions[0].dtype), fold_slices)


def _fit_with_rule(blender: Blender, pool: Pool, size: int | None) -> tuple[FittedBlend, DecisionRule]:
    fit = blender.fit_with_size_limit(pool, size)
    return fit, blender.fit_decision_rule(pool, fit)


def _rank_selected_members(pool: Pool, member_indices: list[int]) -> list[FloatArray]:
    """Return, for each split's validation rows, the ranks of its selected member among all rows."""
    ranks = {}
    for member_index in set(member_indices):
        predictions = pool.raw_view.select_members(np.array([member_index])).get_member(0)
        ranks[member_index] = compute_mid_ranks(predictions, pool.target.weights)
    return [
        ranks[member_index][validation_pool.row_indices]
        for member_index, (_, validation_pool) in zip(member_indices, pool.iterate_splits(), strict=True)
    ]


def evaluate_blender(
    blender: Blender,
    pool: Pool,
    scorer: BlockScorer,
    size: int | None = None,
    fit_all_rows: Callable[[], tuple[FittedBlend, DecisionRule]] | None = None,
) -> BlendEvaluation:
    """Cross-validate and score a blender.

    Parameters
    ----------
    blender : Blender
        The method.
    pool : Pool
        The rows and members.
    scorer : BlockScorer
        A scorer for the rows of `pool.validation_pool`.
    size : int, optional
        The maximum number of members.
    fit_all_rows : callable, optional
        Returns the fit to all rows and its rule, for a caller that keeps them.

    Returns
    -------
    BlendEvaluation
    """
    fit_all_rows = fit_all_rows or partial(_fit_with_rule, blender, pool, size)

    def score_full_fit() -> tuple[FittedBlend, DecisionRule, BlockScores]:
        fit, rule = fit_all_rows()
        return fit, rule, scorer.score_blocks(rule(fit.oof_fit.predict(pool.validation_pool.raw_view)))

    def score_folds() -> tuple[CrossValidationResult, BlockScores]:
        result = cross_validate_blender(blender, pool, size)
        return result, scorer.score_blocks(result.decisions)

    outputs: list[Any] = threads.map_tasks(call, [score_full_fit, score_folds], get_task_thread_count(blender, pool))
    (fit, rule, in_sample_scores), (result, scores) = outputs
    decisions, fit_score = result.decisions, in_sample_scores.score

    if any(fold_fit.oof_fit is not fold_fit for fold_fit in (fit, *result.fits)):
        # The gain is that of the fits for test rows. The score stays that of the fits for OOF rows.
        splits = zip(result.fits, result.rules, pool.iterate_splits(), strict=True)
        decisions = np.concatenate(
            [fold_rule(fold_fit.predict(split_pool.raw_view)) for fold_fit, fold_rule, (_, split_pool) in splits]
        )
        scores = replace(scorer.score_blocks(decisions), score=scores.score)
        in_sample_scores = scorer.score_blocks(rule(fit.predict(pool.validation_pool.raw_view)))

    # A row also influences the other folds' fits, which its own error does not show. As in a jackknife, K folds' fits
    # deviate from the full fit with 1 / K of their variance. Time-ordered folds do not influence each other.
    if not pool.layout.folds.is_time_ordered and (fit.is_linear or not blender.has_in_sample_bias):
        scores.refit_noise = np.sqrt(len(result.fits)) * (scores.replicates - in_sample_scores.replicates)
    if pool.fold_test is not None:
        scores.reductions = estimate_error_reductions(pool, result.fits, result.rules, decisions)
    return BlendEvaluation(result, scores, fit_score)
