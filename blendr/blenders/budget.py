"""The default blend of the best members whose prediction time fits a budget."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from blendr.blenders.auto import Auto
from blendr.blenders.base import Blender
from blendr.blenders.fits import FittedBlend
from blendr.blenders.order import compute_selection_gram, select_forward, with_surrogate_metric
from blendr.blenders.walk import member_errors
from blendr.metrics.rules import DecisionRule
from blendr.pool.pool import Pool
from blendr.typing import BoolArray, FloatArray, IntArray

COST_EXPONENTS = (0, 0.5, 1)  # forward selection ranks members by gain / cost ** exponent
MIN_COST_FRACTION = 1e-6  # of the budget; keeps the priority of a zero-cost member finite


@dataclass(frozen=True, eq=False)
class MemberCosts:
    """The cost of any set of members, in which an operation that several of them need counts once.

    Attributes
    ----------
    operation_costs : ndarray of shape (operation_count,)
    requirement_mask : ndarray of shape (member_count, operation_count)
    """

    operation_costs: FloatArray
    requirement_mask: BoolArray

    @classmethod
    def from_operations(cls, members: Sequence[Mapping[Hashable, float]]) -> "MemberCosts":
        """Combine each member's costs by operation. Of several measurements of an operation, the median is used."""
        keys = list(dict.fromkeys(key for costs in members for key in costs))
        table = np.array([[costs.get(key, np.nan) for key in keys] for costs in members])
        return cls(np.nanmedian(table, axis=0), ~np.isnan(table))

    def compute_total(self, member_indices: IntArray) -> float:
        """Return the cost of the members at `member_indices` together."""
        return float(self.operation_costs @ self.requirement_mask[member_indices].any(axis=0))

    def compute_increments(self, member_indices: IntArray) -> FloatArray:
        """Return what each member adds to the cost of those at `member_indices`, with shape (member_count,)."""
        paid_mask = self.requirement_mask[member_indices].any(axis=0)
        return np.asarray(self.requirement_mask @ np.where(paid_mask, 0, self.operation_costs))

    @property
    def standalone_costs(self) -> FloatArray:
        """The cost of each member without any other, with shape (member_count,)."""
        return self.compute_increments(np.empty(0, np.int64))


@dataclass(kw_only=True, eq=False, repr=False)
class BudgetedAuto(Blender):
    """`Auto` on members that cost at most `max_cost` together.

    The members are selected as part of the fit, so cross-validation selects them without the rows that it scores.

    Parameters
    ----------
    costs : MemberCosts
        In the order of `Pool.names`.
    max_cost : float
        At least the cost of the cheapest member.
    """

    costs: MemberCosts
    max_cost: float

    name = "auto"
    allows_negative_weights = True

    def learn(self, pool: Pool) -> FittedBlend:
        """Select the members, and blend them."""
        return Auto().learn(pool.select_members(self._select_members(pool)))

    def fit_decision_rule(self, pool: Pool, fit: FittedBlend) -> DecisionRule:
        """Fit the decision rule as `Auto` does."""
        return Auto().fit_decision_rule(pool, fit)

    def _select_members(self, pool: Pool) -> IntArray:
        """Return the member indices of the best of several forward selections, by squared error."""
        start_indices = self._find_start_indices(pool)
        gram = compute_selection_gram(pool, start_indices[0])
        signed = len(pool.select_lowest_level()) == len(pool)  # see `Auto` on stacked members
        selections = [
            select_forward(gram, start_index, signed, partial(self._rank_members, pool, exponent))
            for start_index in start_indices
            for exponent in COST_EXPONENTS
        ]
        view_indices, _ = min(selections, key=lambda selection: selection[1])
        return pool.raw_view.member_indices[sorted(view_indices)]

    def _find_start_indices(self, pool: Pool) -> list[int]:
        """Return the view indices of the affordable members that cost less than every better one, best first."""
        costs = self.costs.standalone_costs[pool.raw_view.member_indices]
        start_indices: list[int] = []
        for index in np.argsort(member_errors(with_surrogate_metric(pool)), kind="stable").tolist():
            if costs[index] <= self.max_cost and (not start_indices or costs[index] < costs[start_indices[-1]]):
                start_indices.append(index)
        return start_indices

    def _rank_members(self, pool: Pool, exponent: float, view_indices: list[int], gains: FloatArray) -> FloatArray:
        """Return the priority of each member after those at `view_indices`; 0 if it exceeds the budget."""
        member_indices = pool.raw_view.member_indices
        remaining_cost = self.max_cost - self.costs.compute_total(member_indices[view_indices])
        increments = self.costs.compute_increments(member_indices[view_indices])[member_indices]
        priorities = gains / np.maximum(increments, MIN_COST_FRACTION * self.max_cost) ** exponent
        return np.where(increments <= remaining_cost, priorities, 0)
