"""Selecting members under a cost budget."""

from itertools import combinations

import numpy as np
import pytest

import blendr
from blendr.blenders.budget import BudgetedAuto, MemberCosts


def create_costs(costs):
    return MemberCosts.from_operations([{index: cost} for index, cost in enumerate(costs)])


def compute_optimal_error(residuals):
    """The mean squared error of the best weights that sum to 1."""
    return len(residuals) ** -1 / np.linalg.inv(residuals.T @ residuals).sum()


def test_shared_operation_counts_once():
    costs = MemberCosts.from_operations([{"features": 5, "a": 1}, {"features": 5, "b": 2}, {"c": 4}])

    assert costs.compute_total(np.array([0, 1])) == 8
    assert costs.compute_increments(np.array([0])).tolist() == [0, 2, 4]


@pytest.mark.parametrize("seed", range(8))
def test_selection_fits_the_budget_and_is_near_the_exhaustive_optimum(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(scale=3, size=600)
    residuals = rng.normal(size=(600, 1)) + rng.normal(size=(600, 7)) * rng.uniform(0.5, 1.5, 7)
    costs = rng.uniform(1, 10, 7)
    subsets = [list(subset) for size in range(1, 8) for subset in combinations(range(7), size)]
    optimum = min(compute_optimal_error(residuals[:, subset]) for subset in subsets if costs[subset].sum() <= 15)

    blender = BudgetedAuto(metric="rmse", costs=create_costs(costs), max_cost=15).fit(y[:, None] + residuals, y)

    used_mask = blender.fitted_blend_.used_mask
    assert costs[used_mask].sum() <= 15
    assert compute_optimal_error(residuals[:, used_mask]) <= 1.02 * optimum


def test_members_are_selected_without_the_scored_rows():
    rng = np.random.default_rng(0)
    y, folds = rng.normal(scale=3, size=500), np.arange(500) % 5
    # Member 0 is the best over all rows, but the worse one without fold 0.
    scales = np.where(folds[:, None] == 0, [0.1, 3], [1, 0.5])
    oof = y[:, None] + scales * rng.normal(size=(500, 2))

    result = blendr.blend(oof, y, "rmse", BudgetedAuto(costs=create_costs([1, 1]), max_cost=1), folds=folds)

    assert result.weights.tolist() == [1, 0]
    assert result.fold_weights.iloc[0].tolist() == [0, 1]
