"""Fitting with equal class weights, for a custom metric that is detected to weight the classes equally."""

from dataclasses import dataclass, replace

from blendr.blenders.base import Blender
from blendr.blenders.fits import FittedBlend
from blendr.blenders.simplex import compute_simplex_weights
from blendr.metrics.balanced import BalancedLogLoss
from blendr.metrics.custom import CustomMetric
from blendr.metrics.probability import LogLoss
from blendr.metrics.rule_search import prefers_equal_priors
from blendr.pool.pool import Pool


@dataclass(kw_only=True, eq=False, repr=False)
class ClassBalanced(Blender):
    """Fit `blender` by log loss with equal class weights, which a shift of the logits alone does not fully replace."""

    blender: Blender

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the fit of `blender` to the reweighted rows."""
        cache = pool.cache.setdefault("class-balanced", {})
        if "target" not in cache:
            cache["target"] = BalancedLogLoss().balance_weights(pool.full_target)
        return self.blender.learn(replace(pool, metric=LogLoss(), full_target=cache["target"], cache=cache))


def requires_class_balance(pool: Pool) -> bool:
    """Return whether a user's metric of probabilities scores a plain blend best after a shift to equal priors."""
    metric, task = pool.metric, pool.full_target.task
    is_eligible = task.is_classification and task.target_count == 1 and metric.response_type != "labels"
    if not is_eligible or not isinstance(metric.base_metric, CustomMetric):
        return False

    def compare_priors() -> bool:
        blend = pool.view.compute_weighted_sum(compute_simplex_weights(pool, approximate=True))
        return prefers_equal_priors(metric, pool.target, pool.to_predictions(blend))

    return pool.get_or_compute("requires class balance", compare_priors)
