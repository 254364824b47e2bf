"""Weights that the user specifies."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from blendr.blenders.base import Blender, make_single_member_blend
from blendr.blenders.fits import FittedBlend, Weighted
from blendr.errors import InputError, format_suggestion
from blendr.pool.pool import Pool
from blendr.typing import FloatArray


@dataclass(kw_only=True, eq=False, repr=False)
class Fixed(Blender):
    """Average the members with given weights.

    Parameters
    ----------
    weights : mapping of str to float, Series, or array-like of shape (member_count,)
        The weights by member name, or in input order. They are normalized to sum to 1.
    space : {"raw", "logit", "log", "rank"}, optional
        The space in which to average. Defaults to the metric's.
    """

    weights: Mapping[str, float] | ArrayLike | None = None
    space: str | None = None

    name = "fixed"

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the blend with the weights of the selected members, normalized."""
        weights = self._validate_weights(pool)[pool.raw_view.member_indices]
        return Weighted(pool.with_space(self.space), weights / weights.sum())

    def fit_top_members(self, pool: Pool, size: int) -> FittedBlend:
        """Return the blend of the `size` members that have the largest weights."""
        weights = self._validate_weights(pool)[pool.raw_view.member_indices]
        order = np.argsort(-weights, kind="stable")
        if size > 1:
            return self.learn(pool.select_members(pool.raw_view.member_indices[order[:size]]))
        return make_single_member_blend(pool, order[0])

    def _validate_weights(self, pool: Pool) -> FloatArray:
        """Return one weight for each of `pool.names`."""
        to_dict = getattr(self.weights, "to_dict", None)  # of a pandas Series
        values = self.weights if to_dict is None else to_dict()
        if isinstance(values, Mapping):
            weight_by_name = {str(name): weight for name, weight in values.items()}
            for name in weight_by_name:
                if name not in pool.names:
                    raise InputError(
                        f"weights names {name!r}, which is not a member. {format_suggestion(name, pool.names)}"
                    )
            values = [weight_by_name.get(name, 0) for name in pool.names]
        weights = np.asarray(values, dtype=np.float64)
        if weights.shape != (len(pool.names),):
            raise InputError(f"weights must have a number for each member ({len(pool.names)}); got {self.weights}.")
        if not 0 < weights.sum() < np.inf:
            raise InputError(f"weights must have a finite sum above 0; got {self.weights}.")
        return weights
