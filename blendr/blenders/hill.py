"""Greedy ensemble selection with replacement (Caruana et al., 2004), and its common variants."""

import math
from dataclasses import dataclass

import numpy as np

from blendr.blenders.base import Blender, check_count_option
from blendr.blenders.fits import FittedBlend, Weighted
from blendr.blenders.order import with_surrogate_metric
from blendr.blenders.walk import GreedyState, create_greedy_state, member_errors
from blendr.errors import InputError
from blendr.pool.pool import Pool
from blendr.typing import FloatArray, IntArray

CANDIDATE_ROUND_COUNTS = np.array([1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 64, 100])
MAX_ROUND_COUNT = int(CANDIDATE_ROUND_COUNTS[-1])
EARLY_STOPPING_ROUNDS = 15
MIN_RELATIVE_IMPROVEMENT = 1e-7

# The line search tries the coarse step sizes, then multiples of the step size of the best few (member, step) pairs.
COARSE_STEP_SIZES = np.array([0.3, 0.1, 0.03, 0.01])
FINE_STEP_MULTIPLIERS = np.exp(np.linspace(-1.1, 0.9, 11))
REFINED_STEP_COUNT = 3


@dataclass(kw_only=True, eq=False, repr=False)
class HillClimb(Blender):
    """In each round, add the member that improves the score most.

    Every round tries every member, and takes the step that is best under the exact metric.

    Parameters
    ----------
    rounds : int, optional
        Run exactly this many rounds on the exact metric. By default, cross-validation selects the count.
    line_search : bool, default False
        Also optimize the size of each step.
    negative : bool, default False
        Allow steps away from a member, and so negative weights.
    start : int, default 1
        Start from the mean of this many best members.
    bags : int, optional
        Average this many searches, each on a random half of the members.
    max_members : int, optional
        Add no new member once this many have a nonzero weight.
    space : {"raw", "logit", "log", "rank"}, optional
        The space in which to average. Defaults to the metric's.
    seed : int, default 0
        Seed for sampling the bags.
    """

    rounds: int | None = None
    line_search: bool = False
    negative: bool = False
    start: int = 1
    bags: int | None = None
    max_members: int | None = None
    space: str | None = None
    seed: int = 0

    name = "hill"

    @property
    def requires_folds(self) -> bool:
        """Whether the round count is selected on validation rows."""
        return self.rounds is None

    def check_options(self) -> None:
        """Raise InputError for an invalid count."""
        super().check_options()
        for option in ("rounds", "start", "bags", "max_members"):
            check_count_option(self, option)
        if self.max_members is not None and self.start > self.max_members:
            raise InputError(f"start must be at most max_members={self.max_members}; got start={self.start}.")

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the blend after the last round."""
        return self.fit_top_members(pool, len(pool))

    def fit_top_members(self, pool: Pool, size: int) -> FittedBlend:
        """Return the blend after the last round in which it has at most `size` members."""
        pool = pool.with_space(self.space)
        search_pool = pool if self.rounds else with_surrogate_metric(pool)
        weight_path = self._get_weight_path(search_pool)[: self._get_round_count(search_pool)]
        member_counts = np.logical_or.accumulate(weight_path != 0).sum(axis=1)
        round_count = max(1, int(np.searchsorted(member_counts, size, side="right")))
        weights = weight_path[round_count - 1].copy()
        # With `start` or `bags`, even the first round can have more than `size` members.
        surplus_indices = np.argsort(-np.abs(weights), kind="stable")[size:]
        weights[surplus_indices] = 0
        return Weighted(pool, weights / weights.sum(), rounds=round_count)

    def _get_round_count(self, pool: Pool) -> int:
        return self.rounds or pool.get_or_compute(
            ("round_count", self.cache_key), lambda: self._select_round_count(pool)
        )

    def _get_weight_path(self, pool: Pool) -> FloatArray:
        """Return the weights after each round, with shape (round_count, member_count)."""
        return pool.get_or_compute(("weight_path", self.cache_key), lambda: self._compute_bagged_path(pool))

    def _select_round_count(self, pool: Pool) -> int:
        """Return the candidate round count with the lowest validation error."""
        total_errors = np.zeros(len(CANDIDATE_ROUND_COUNTS))
        for train_pool, validation_pool in pool.get_validation_splits():
            weight_path = self._get_weight_path(train_pool)
            if not self.negative:
                validation_pool = validation_pool.reduced_pool
            # The search may have stopped early, which makes the larger candidates equal.
            capped_counts = np.minimum(CANDIDATE_ROUND_COUNTS, len(weight_path))
            for round_count in np.unique(capped_counts):
                error = validation_pool.compute_error(
                    validation_pool.view.compute_weighted_sum(weight_path[round_count - 1])
                )
                total_errors[capped_counts == round_count] += validation_pool.target.weight_sum * error
        return int(CANDIDATE_ROUND_COUNTS[total_errors.argmin()]) if total_errors.any() else MAX_ROUND_COUNT

    def _compute_bagged_path(self, pool: Pool) -> FloatArray:
        eligible_indices = np.arange(len(pool))
        if not self.bags:
            return self._compute_path(pool, eligible_indices)
        if self.max_members:
            eligible_indices = np.flatnonzero(self._compute_path(pool, eligible_indices)[-1])
        rng = np.random.default_rng(self.seed)
        bag_size = math.ceil(len(eligible_indices) / 2)
        bags = [np.sort(rng.permutation(eligible_indices)[:bag_size]) for _ in range(self.bags)]
        paths = [self._compute_path(pool, bag) for bag in bags]

        max_length = max(map(len, paths))
        padded_paths = [np.pad(path, ((0, max_length - len(path)), (0, 0)), mode="edge") for path in paths]
        mean_path: FloatArray = np.mean(padded_paths, axis=0)
        return mean_path

    def _compute_path(self, pool: Pool, eligible_indices: IntArray) -> FloatArray:
        """Run one greedy search over the members `eligible_indices`, and return the weights after each round."""
        initial_indices = self._find_initial_members(pool, eligible_indices)
        state = create_greedy_state(pool, convex=not self.negative)
        for member_count, view_index in enumerate(initial_indices, start=1):
            state.apply_step(view_index, 1 / member_count)
        weight_path = [state.weights]
        can_stop_early = self.line_search or not self.rounds
        best_error, best_round = state.compute_error() if can_stop_early else np.inf, 0

        for round_index in range(1, self.rounds or MAX_ROUND_COUNT):
            if self.max_members and np.count_nonzero(state.weights) >= self.max_members:
                eligible_indices = np.flatnonzero(state.weights)
            state.apply_step(*self._find_best_step(state, eligible_indices, 1 / (len(initial_indices) + round_index)))
            if can_stop_early:
                error = state.compute_error()
                if error < best_error - MIN_RELATIVE_IMPROVEMENT * abs(best_error):
                    best_error, best_round = error, round_index
                elif self.line_search or round_index - best_round > EARLY_STOPPING_ROUNDS:
                    break
            weight_path.append(state.weights)
        return np.where(np.abs(weight_path) < 1e-12, 0, weight_path)  # opposite steps can leave rounding error

    def _find_initial_members(self, pool: Pool, eligible_indices: IntArray) -> IntArray:
        """Return the view indices of the `start` best members among `eligible_indices`."""
        if self.start == 1 and len(eligible_indices) == len(pool):
            errors = member_errors(pool)  # cached, and shared with other blenders
        else:
            state = create_greedy_state(pool.with_space(None))
            errors = state.compute_step_errors(eligible_indices, np.ones(len(eligible_indices)), self.start)
        return eligible_indices[np.argsort(errors, kind="stable")[: self.start]]

    def _find_best_step(
        self, state: GreedyState, candidate_indices: IntArray, default_step_size: float
    ) -> tuple[int, float]:
        """Return the view index and the size of the best step that one round tries."""
        sizes = COARSE_STEP_SIZES if self.line_search else np.array([default_step_size])
        if self.negative:
            sizes = np.append(sizes, -sizes)
        view_indices = np.repeat(candidate_indices, len(sizes))
        step_sizes = np.tile(sizes, len(candidate_indices))
        if self.line_search:
            coarse_errors = state.compute_step_errors(view_indices, step_sizes, REFINED_STEP_COUNT)
            best_steps = np.argsort(coarse_errors, kind="stable")[:REFINED_STEP_COUNT]
            multipliers = np.append(1, FINE_STEP_MULTIPLIERS)
            view_indices = np.repeat(view_indices[best_steps], len(multipliers))
            step_sizes = np.outer(step_sizes[best_steps], multipliers).ravel()
        best_step = state.compute_step_errors(view_indices, step_sizes).argmin()
        return view_indices[best_step], step_sizes[best_step]
