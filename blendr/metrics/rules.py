"""The base class of decision rules, and the cross-validation that selects an optional one."""

from collections.abc import Callable

import numpy as np

from blendr.data.target import Target
from blendr.metrics.blocks import assign_blocks, compute_block_errors, sample_rows
from blendr.typing import AnyArray, FloatArray

MAX_SAMPLE_ROW_COUNT = 50_000  # enough to fit a rule's few parameters
BLOCK_COUNT = 16
MIN_BLOCK_ROW_COUNT = 4
MIN_Z_SCORE = 2.0  # standard errors by which an optional rule must win
LENIENT_Z_SCORE = 1.0  # for a rule of few parameters, which costs little if useless and much if missed
MAX_FORMATTED_COUNT = 8


class DecisionRule:
    """A map from predictions to decisions. The base class is the identity; `str` describes a rule to the user."""

    def __call__(self, predictions: FloatArray) -> AnyArray:
        """Return one row of decisions for each row of `predictions`, of shape (row_count, output_count)."""
        return predictions

    def __str__(self) -> str:
        return ""


RuleLearner = Callable[[Target, FloatArray], DecisionRule]


def subsample_rows(target: Target, predictions: FloatArray) -> tuple[Target, FloatArray]:
    """Return a deterministic sample of about `MAX_SAMPLE_ROW_COUNT` rows, with whole metric groups."""
    if len(target) <= MAX_SAMPLE_ROW_COUNT:
        return target, predictions
    row_indices = sample_rows(target, MAX_SAMPLE_ROW_COUNT)
    return target[row_indices], predictions[row_indices]


def select_rule_by_cross_validation(
    compute_error: Callable[[Target, AnyArray], float],
    target: Target,
    predictions: FloatArray,
    default_rule: DecisionRule,
    *learners: RuleLearner,
    is_additive: bool = True,
    min_z_score: float = MIN_Z_SCORE,
) -> DecisionRule:
    """Return `default_rule`, unless a learner's rule is significantly better in two-fold cross-validation.

    Parameters
    ----------
    compute_error : callable
        Maps (target, decisions) to an error.
    target : Target
    predictions : ndarray of shape (row_count, output_count)
    default_rule : DecisionRule
    *learners : callable
        Each maps (target, predictions) to a rule, and is compared with the best so far.
    is_additive : bool, default True
        Whether a block of rows can be scored alone: see `compute_block_errors`.
    min_z_score : float, default 2
        The number of standard errors by which a rule must win.

    Returns
    -------
    DecisionRule
        A winning learner's rule is refitted on all rows.
    """
    if len(target) < MIN_BLOCK_ROW_COUNT * BLOCK_COUNT:
        return default_rule
    sample_target, sample_predictions = subsample_rows(target, predictions)
    # Selecting rows is several times faster in C order.
    sample_target = sample_target.with_values(np.ascontiguousarray(sample_target.y))
    sample_predictions = np.ascontiguousarray(sample_predictions)
    block_ids = assign_blocks(sample_target, BLOCK_COUNT)
    half_masks = [block_ids % 2 == half for half in (0, 1)]
    default_decisions = default_rule(sample_predictions)

    def cross_fit_decisions(learner: RuleLearner) -> AnyArray:
        decisions = np.empty_like(default_decisions)
        for mask in half_masks:
            rule = learner(sample_target[~mask], sample_predictions[~mask])
            decisions[mask] = rule(sample_predictions[mask])
        return decisions

    candidates = [default_decisions, *map(cross_fit_decisions, learners)]
    if all(np.array_equal(decisions, default_decisions) for decisions in candidates[1:]):
        return default_rule
    best_errors, *learner_errors = compute_block_errors(
        compute_error, sample_target, candidates, block_ids, is_additive
    )
    best_learner = None
    for learner, errors in zip(learners, learner_errors, strict=True):
        gains = best_errors - errors
        standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
        if gains.mean() > min_z_score * standard_error:
            best_learner, best_errors = learner, errors
    return best_learner(target, predictions) if best_learner else default_rule


def format_numbers(numbers: FloatArray) -> str:
    """Format the first few `numbers` to three significant digits."""
    text = ", ".join(f"{number:.3g}" for number in np.ravel(numbers)[:MAX_FORMATTED_COUNT])
    return text + (", ..." if np.size(numbers) > MAX_FORMATTED_COUNT else "")
