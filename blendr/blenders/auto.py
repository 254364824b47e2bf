"""The default method: a mixture of a few blenders, weighted by their validation loss."""

from dataclasses import dataclass

import numpy as np

from blendr.blenders.base import Blender, make_single_member_blend
from blendr.blenders.boost import RandomTreeBoost
from blendr.blenders.class_balance import ClassBalanced, requires_class_balance
from blendr.blenders.fits import FittedBlend, MixtureBlend, Shifted, Weighted
from blendr.blenders.hill import HillClimb
from blendr.blenders.linear import Linear
from blendr.blenders.order import compute_forward_selection_order
from blendr.blenders.simplex import compute_stable_weights
from blendr.blenders.walk import member_errors
from blendr.metrics.blocks import assign_blocks, compute_block_errors
from blendr.metrics.rules import DecisionRule
from blendr.pool.pool import UNDEFINED_ERROR, Pool
from blendr.typing import FloatArray, IntArray

MIN_BOOST_ROW_COUNT = 1500  # with fewer, trees only add noise
MAX_STACKED_MEMBER_COUNT = 120  # applies to pools of over FULL_STACK_MAX_ELEMENTS
FULL_STACK_MAX_ELEMENTS = 50_000_000
BLOCK_COUNT = 32  # of validation rows, for the standard errors
JACKKNIFE_BLOCK_COUNT = 16  # each costs a call of the metric on nearly all validation rows
MIN_BLOCK_COUNT = 4
SHORTLIST_SIZE = 4  # members from each of two rankings, for hill climbing on the exact metric
SHORTLIST_ROUND_COUNT = 10
MIN_MIXTURE_WEIGHT = 0.04
MIN_TEST_ROW_COUNT = 200  # with fewer, the between-fold covariance is too noisy to fit weights to


class _StableSimplex(Blender):
    """The simplex blend toward which the linear candidate shrinks, so that both use one cached solution."""

    def learn(self, pool: Pool) -> FittedBlend:
        return Weighted(pool, compute_stable_weights(pool))


class _ShortlistHillClimb(Blender):
    """Hill climbing on the exact metric, over only the best and most complementary members to limit metric calls."""

    def learn(self, pool: Pool) -> FittedBlend:
        best_members = pool.raw_view.member_indices[np.argsort(member_errors(pool), kind="stable")]
        complementary_members = compute_forward_selection_order(pool, signed=False)
        shortlist = np.union1d(best_members[:SHORTLIST_SIZE], complementary_members[:SHORTLIST_SIZE])
        return HillClimb(rounds=SHORTLIST_ROUND_COUNT).learn(pool.select_members(shortlist))


class _WithinGroupLinear(Blender):
    """A linear stack of the members centered in each metric group. Prediction needs no groups."""

    def learn(self, pool: Pool) -> FittedBlend:
        weights = Linear(towards="simplex").learn(pool.reduced_pool).weights[pool.raw_view.member_indices]
        return Weighted(pool, weights, pool.target.mean(pool.target.y - pool.linear_view.compute_weighted_sum(weights)))


@dataclass(kw_only=True, eq=False, repr=False)
class _TopMembersBlender(Blender):
    """Fit the signed `blender` to the lowest stacking level, and to only its top members if there are many.

    The fit time is quadratic in the member count. Higher levels would leak labels: a stacked member minus its inputs
    is the negative of an in-sample fit to each fold, which a negative weight would exploit.
    """

    blender: Blender

    def learn(self, pool: Pool) -> FittedBlend:
        pool = pool.select_lowest_level()
        if len(pool) > MAX_STACKED_MEMBER_COUNT and pool.raw_view.values.size > FULL_STACK_MAX_ELEMENTS:
            pool = pool.select_members(compute_forward_selection_order(pool, signed=True)[:MAX_STACKED_MEMBER_COUNT])
        return self.blender.learn(pool)


@dataclass(kw_only=True, eq=False, repr=False)
class Auto(Blender):
    """Average the simplex blend, a signed linear stack shrunk toward it, and a boosted stack.

    A candidate whose validation loss is z standard errors above the best has a weight proportional to exp(-z^2 / 4).
    For a metric without a surrogate loss, such as a custom one, hill climbing is a fourth candidate.
    For a metric that ranks values within groups, a linear stack of the group-centered members is added.
    Members above the lowest stacking level enter only the candidates whose weights are non-negative.

    Parameters
    ----------
    refine : bool, default True
        Let the decision rule calibrate, clip or round the blend where that improves the cross-validated score.
    """

    refine: bool = True

    name = "auto"
    is_thread_safe = True
    allows_negative_weights = True

    @property
    def requires_folds(self) -> bool:
        """True, because the candidates are compared on validation rows."""
        return True

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the mixture of the candidates, each fitted to all rows."""
        if len(pool) == 1:
            return make_single_member_blend(pool, 0)
        candidates = _create_candidates(pool, self.refine)
        z_scores = self._get_z_scores(pool)
        mixture_weights = _compute_mixture_weights(z_scores)
        fits = {name: candidates[name].learn(pool) for name in mixture_weights}

        selection = ", ".join(f"{weight:.0%} {name}" for name, weight in mixture_weights.items())
        reason = "too few rows to hold any out"
        if z_scores:
            formatted_scores = ", ".join(f"{name} {z_score:.1f}" for name, z_score in z_scores.items())
            reason = f"standard errors behind the best on held-out rows: {formatted_scores}"
        return _create_mixture(pool, fits, mixture_weights, chose=selection, why=reason)

    def fit_top_members(self, pool: Pool, size: int) -> FittedBlend:
        """Return the mixture on `size` members, with the full pool's mixture weights and without the trees."""
        candidates = _create_candidates(pool, self.refine)
        mixture_weights = _compute_mixture_weights(self._get_z_scores(pool))
        top_pool = self._select_top_members(pool, size)
        fits = {name: candidates["linear" if name == "boost" else name].learn(top_pool) for name in mixture_weights}
        return _create_mixture(pool, fits, mixture_weights)

    def fit_decision_rule(self, pool: Pool, fit: FittedBlend) -> DecisionRule:
        """Fit the decision rule to the blend for OOF rows."""
        return super().fit_decision_rule(pool, fit.oof_fit)

    def _get_z_scores(self, pool: Pool) -> dict[str, float]:
        return pool.get_or_compute(("z_scores", self.cache_key), lambda: _compute_z_scores(pool, self.refine))


def _create_candidates(pool: Pool, refine: bool) -> dict[str, Blender]:
    candidates: dict[str, Blender] = {
        "simplex": _StableSimplex(),
        "linear": _TopMembersBlender(blender=Linear(towards="simplex")),
    }
    if len(pool.full_target) >= MIN_BOOST_ROW_COUNT:
        candidates["boost"] = _TopMembersBlender(blender=RandomTreeBoost())
    if refine and requires_class_balance(pool):
        candidates = {name: ClassBalanced(blender=blender) for name, blender in candidates.items()}
    if not pool.metric.has_surrogate_loss:
        candidates["hill"] = _ShortlistHillClimb()
    if pool.metric.ignores_group_offsets and not pool.full_target.task.is_classification:
        candidates["within-group linear"] = _TopMembersBlender(blender=_WithinGroupLinear())
    return candidates


def _compute_mixture_weights(z_scores: dict[str, float]) -> dict[str, float]:
    """Return weights that sum to 1, for the candidates that reach MIN_MIXTURE_WEIGHT."""
    if not z_scores:
        return {"simplex": 1.0}
    weights = {name: np.exp(-(z_score**2) / 4) for name, z_score in z_scores.items()}
    min_weight = MIN_MIXTURE_WEIGHT * sum(weights.values())
    weights = {name: weight for name, weight in weights.items() if weight >= min_weight}
    return {name: float(weight / sum(weights.values())) for name, weight in weights.items()}


def _create_mixture(
    pool: Pool, fits: dict[str, FittedBlend], mixture_weights: dict[str, float], **notes: str
) -> FittedBlend:
    """Average the candidates' fits. For test rows, refit the stacks' linear part to the expected test error."""
    weights = list(mixture_weights.values())
    oof_mixture = MixtureBlend(pool, list(fits.values()), weights, **notes)
    stack_names = [name for name in fits if name in ("linear", "boost")]
    if pool.fold_test is None or pool.fold_test.sample_row_count < MIN_TEST_ROW_COUNT or not stack_names:
        return oof_mixture
    stack_pool = pool.select_members(fits[stack_names[0]].member_indices)
    linear = Linear(towards="simplex")
    oof_linear, test_linear = linear.learn(stack_pool), linear.learn_for_averaged(stack_pool)
    # Trees stay on the OOF stack: trained from the corrected one, they would learn to undo the correction.
    test_fits = [
        Shifted(stack_pool, fit, oof_linear, test_linear) if name in stack_names else fit for name, fit in fits.items()
    ]
    test_mixture = MixtureBlend(pool, test_fits, weights, **notes)
    test_mixture.oof_fit = oof_mixture
    return test_mixture


def _compute_z_scores(pool: Pool, refine: bool) -> dict[str, float]:
    """Return the standard errors by which each candidate's validation loss exceeds the best; {} if not measurable."""
    splits = pool.get_validation_splits()
    if not splits or _is_first_period(pool):
        return {}
    validation_pool = pool.select_blocks(tuple(block for _, split_pool in splits for block in split_pool.blocks))
    validation_folds = pool.layout.folds.select_rows(validation_pool.row_indices)
    # The surrogate loss counts offsets between groups, so it is unsuitable if the metric ignores them.
    uses_loss = pool.metric.has_surrogate_loss and not pool.metric.ignores_group_offsets
    max_block_count = BLOCK_COUNT if uses_loss else JACKKNIFE_BLOCK_COUNT
    row_blocks = assign_blocks(validation_pool.target, max_block_count, validation_folds)
    block_count = row_blocks.max() + 1
    if block_count < MIN_BLOCK_COUNT:
        return {}
    candidates = _create_candidates(pool, refine)
    candidate_predictions = [
        np.concatenate([blender.learn(train_pool).predict(split_pool.raw_view) for train_pool, split_pool in splits])
        for blender in candidates.values()
    ]
    if uses_loss:
        losses = _compute_block_losses(validation_pool, candidate_predictions, row_blocks)
    else:
        losses = _compute_exact_errors(validation_pool, candidate_predictions, row_blocks, refine)
    excess_losses = losses - losses[losses.sum(axis=1).argmin()]
    standard_errors = excess_losses.std(axis=1, ddof=1) / np.sqrt(block_count)
    rounding_error = 1e-9 * np.abs(losses).mean(axis=1).min() + 1e-300
    z_scores = excess_losses.mean(axis=1) / (standard_errors + rounding_error)
    # Hill climbing is a coarser simplex blend. Keep it only if it is best; otherwise it takes weight from the stacks.
    return {name: z for name, z in zip(candidates, z_scores.tolist(), strict=True) if name != "hill" or z <= 0}


def _is_first_period(pool: Pool) -> bool:
    """Return whether `pool` is only the first of several time-ordered folds.

    Its blocks share the bias of one fit, so validation among them would favour an offset that later folds lack.
    """
    block_folds = pool.layout.block_folds
    return bool(pool.layout.folds.is_time_ordered and block_folds[max(pool.blocks)] == block_folds[0] < block_folds[-1])


def _compute_block_losses(pool: Pool, candidate_predictions: list[FloatArray], row_blocks: IntArray) -> FloatArray:
    """Return the surrogate loss, which is less noisy than the metric, with shape (candidate_count, block_count)."""
    loss = pool.metric.loss(pool.target, candidate_predictions[0])
    block_losses = []
    for predictions in candidate_predictions:
        row_losses = loss.compute_row_losses(pool.metric.transform_values(predictions))
        block_losses.append(np.bincount(row_blocks, row_losses))
    return np.nan_to_num(np.array(block_losses), nan=UNDEFINED_ERROR, posinf=UNDEFINED_ERROR)


def _compute_exact_errors(
    pool: Pool, candidate_predictions: list[FloatArray], row_blocks: IntArray, refine: bool
) -> FloatArray:
    """Return jackknife pseudo-values of each candidate's error under its own rule: (candidate_count, block_count)."""
    metric, target = pool.metric, pool.target
    candidates = [
        metric.learn_trial_rule(target, predictions, refine)(predictions) for predictions in candidate_predictions
    ]
    errors = compute_block_errors(metric.compute_block_error, target, candidates, row_blocks, is_additive=False)
    return np.nan_to_num(errors, nan=UNDEFINED_ERROR, posinf=UNDEFINED_ERROR)
