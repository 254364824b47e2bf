"""Weights that decay exponentially with each member's error."""

from dataclasses import dataclass

import numpy as np

from blendr.blenders.base import Blender
from blendr.blenders.fits import FittedBlend, Weighted
from blendr.blenders.order import with_surrogate_metric
from blendr.blenders.walk import member_errors
from blendr.pool.pool import Pool
from blendr.typing import FloatArray

# Values of lambda, in units of 1 / (the median excess error over the best member).
CANDIDATE_RATES = np.array([0, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, np.inf])
MIN_RELATIVE_WEIGHT = 1e-6  # smaller weights are zeroed, so that the blend does not depend on their members


@dataclass(kw_only=True, eq=False, repr=False)
class Exponential(Blender):
    """Weight each member in proportion to exp(-lambda * error).

    Cross-validation selects lambda, from 0 (the mean) to infinity (the best member).

    Parameters
    ----------
    space : {"raw", "logit", "log", "rank"}, optional
        The space in which to average. Defaults to the metric's.
    """

    space: str | None = None

    name = "exponential"

    @property
    def requires_folds(self) -> bool:
        """True, because lambda is selected on validation rows."""
        return True

    def learn(self, pool: Pool) -> FittedBlend:
        """Select lambda, and return the blend with its weights."""
        pool = pool.with_space(self.space)
        search_pool = with_surrogate_metric(pool)
        errors = member_errors(search_pool)
        excess_errors = errors - errors.min()
        error_scale = np.median(excess_errors[excess_errors > 0]) if excess_errors.any() else 1
        rates = CANDIDATE_RATES / error_scale

        validation_errors = np.zeros(len(rates))
        for train_pool, validation_pool in search_pool.get_validation_splits():
            train_errors = member_errors(train_pool)
            for index, rate in enumerate(rates):
                predictions = validation_pool.view.compute_weighted_sum(_compute_weights(train_errors, rate))
                validation_errors[index] += validation_pool.target.weight_sum * validation_pool.compute_error(
                    predictions
                )
        best_rate = rates[validation_errors.argmin()]
        return Weighted(pool, _compute_weights(errors, best_rate), rate=f"lambda = {best_rate:.4g}")


def _compute_weights(errors: FloatArray, rate: float) -> FloatArray:
    weights: FloatArray
    if np.isinf(rate):
        weights = np.zeros(len(errors))
        weights[errors.argmin()] = 1
        return weights
    weights = np.exp(-rate * (errors - errors.min()))
    weights[weights < MIN_RELATIVE_WEIGHT] = 0
    normalized: FloatArray = weights / weights.sum()
    return normalized
