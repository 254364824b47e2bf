"""The best single member, and the order in which forward selection adds the others."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from blendr.blenders.walk import member_errors
from blendr.metrics.squared import MSE
from blendr.pool.pool import Pool
from blendr.solvers.gram import compute_output_weights, compute_residual_gram
from blendr.typing import FloatArray, IntArray

RULE_CANDIDATE_COUNT = 3  # members per ranking for which a decision rule is fitted
MIN_RELATIVE_GAIN = 1e-9
MIN_INDEPENDENT_VARIANCE_FRACTION = 1e-6  # below this, a member is collinear with the selected ones


def with_surrogate_metric(pool: Pool) -> Pool:
    """Return the pool to search on: with squared error, if the metric is uninformative without a fitted rule."""
    return replace(pool, metric=MSE()) if pool.metric.requires_fitted_rule else pool


def find_best_member(pool: Pool) -> int:
    """Return the view index of the member with the lowest error, under a fitted rule if the metric requires one."""
    pool = pool.with_space(None)
    errors = member_errors(pool)
    if not pool.metric.requires_fitted_rule:
        return int(errors.argmin())

    def compute_error_with_rule(view_index: int) -> float:
        predictions = pool.to_predictions(pool.view.get_member(view_index))
        rule = pool.metric.learn_rule(pool.target, predictions, False)
        return pool.metric.compute_error(pool.target, rule(predictions))

    best_by_metric = np.argsort(errors)[:RULE_CANDIDATE_COUNT]
    best_by_surrogate = np.argsort(member_errors(with_surrogate_metric(pool)))[:RULE_CANDIDATE_COUNT]
    candidates = np.union1d(best_by_metric, best_by_surrogate)
    return pool.get_or_compute("best", lambda: int(min(candidates, key=compute_error_with_rule)))


def append_remaining_members(pool: Pool, selected_view_indices: list[int]) -> IntArray:
    """Return the selected members and then the others by ascending error, as indices into `pool.names`."""
    view_indices_by_error = np.argsort(member_errors(pool), kind="stable").tolist()
    view_indices = list(dict.fromkeys(selected_view_indices + view_indices_by_error))
    return pool.raw_view.member_indices[view_indices]


def compute_forward_selection_order(pool: Pool, signed: bool) -> IntArray:
    """Order the members by forward selection, starting from the best one.

    Each step adds the member that most reduces the squared error of the optimal weights that sum to 1.

    Parameters
    ----------
    pool : Pool
        The rows and members.
    signed : bool
        Whether a member may enter with a negative weight.

    Returns
    -------
    ndarray of shape (member_count,)
        Indices into `pool.names`.
    """
    pool = pool.with_space(None)
    return pool.get_or_compute(("order", signed), lambda: append_remaining_members(pool, _select_forward(pool, signed)))


def select_complementary_members(pool: Pool, count: int) -> IntArray:
    """Return the first `count` members of a signed forward selection by squared error alone, as member indices."""
    pool = pool.with_space(None)
    gram = np.tensordot(compute_output_weights(pool), compute_residual_gram(pool), 1)
    first = int(gram.diagonal().argmin())
    view_indices, _ = select_forward(gram, first, True, lambda selected, gains: gains * (len(selected) < count))
    return pool.raw_view.member_indices[view_indices]


def _select_forward(pool: Pool, signed: bool) -> list[int]:
    """Return the view indices of the members that reduce the error, in the order of their selection."""
    best = find_best_member(pool)
    return select_forward(compute_selection_gram(pool, best), best, signed)[0]


def compute_selection_gram(pool: Pool, view_index: int) -> FloatArray:
    """Return the residuals' Gram matrix over all outputs, which are weighted by the errors of one member."""
    output_grams = compute_residual_gram(pool)
    return np.tensordot(compute_output_weights(pool, output_grams[:, view_index, view_index]), output_grams, 1)


def select_forward(
    gram: FloatArray,
    first: int,
    signed: bool,
    rank_members: Callable[[list[int], FloatArray], FloatArray] = lambda selected, gains: gains,
) -> tuple[list[int], float]:
    """Add members one at a time, while any reduces the squared error of the optimal weights that sum to 1.

    Parameters
    ----------
    gram : ndarray of shape (member_count, member_count)
        The Gram matrix of the residuals.
    first : int
        The index of the member to start from.
    signed : bool
        Whether a member may enter with a negative weight.
    rank_members : callable, optional
        Given the selected indices and each member's reduction of the error, returns priorities; 0 excludes a member.

    Returns
    -------
    selected : list of int
        Indices into `gram`, in the order of selection.
    squared_error : float
    """
    # Stepwise regression of the first member's residual on its differences from the other members' residuals.
    difference_gram = gram - gram[first] - gram[:, [first]] + gram[first, first]
    covariances = gram[first, first] - gram[first]
    min_variances = MIN_INDEPENDENT_VARIANCE_FRACTION * difference_gram.diagonal() + 1e-300
    selected, squared_error = [first], float(gram[first, first])
    variances, factors = difference_gram.diagonal(), np.empty_like(gram)  # of a pivoted Cholesky decomposition
    for step in range(len(gram) - 1):
        eligible_mask = (variances > min_variances) & (signed | (covariances > 0))
        gains = np.where(eligible_mask, covariances**2 / np.maximum(variances, min_variances), 0)
        priorities = rank_members(selected, np.where(gains > MIN_RELATIVE_GAIN * gram[first, first], gains, 0))
        pivot = int(priorities.argmax())
        if priorities[pivot] <= 0:
            break
        selected.append(pivot)
        squared_error -= gains[pivot]
        # Project the selected difference out of the others.
        pivot_deviation = np.sqrt(variances[pivot])
        factors[step] = (difference_gram[pivot] - factors[:step, pivot] @ factors[:step]) / pivot_deviation
        covariances = covariances - factors[step] * (covariances[pivot] / pivot_deviation)
        variances = variances - factors[step] ** 2
    return selected, squared_error
