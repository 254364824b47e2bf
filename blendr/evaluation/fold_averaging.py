"""How much lower a blend's error is on test rows, whose predictions average the fold models, than on OOF rows.

The estimate needs no test labels. It is the error of the single fold models minus the error of their average, on a
sample of test rows. Under squared error that is the between-fold variance of the blend. Under other metrics, each OOF
row supplies its label to the sampled test row with the nearest prediction.
"""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from blendr.blenders.fits import FittedBlend, Weighted
from blendr.blenders.simplex import compute_simplex_weights
from blendr.data.target import Target
from blendr.metrics.base import Metric
from blendr.metrics.blocks import sample_rows
from blendr.metrics.rules import DecisionRule
from blendr.pool.pool import Pool
from blendr.typing import AnyArray, FloatArray, IntArray

MAX_MATCHED_ELEMENT_COUNT = 20_000  # OOF rows x outputs, per fold
MIN_MATCHED_ROW_COUNT = 2_000


def estimate_error_reductions(
    pool: Pool, fits: list[FittedBlend], rules: list[DecisionRule], decisions: AnyArray
) -> FloatArray:
    """Estimate the error that averaging the fold models removes from a cross-fitted blend.

    Parameters
    ----------
    pool : Pool
        Its `fold_test` must be set.
    fits, rules : list of FittedBlend, list of DecisionRule
        What was learned on the training rows of each of `pool.iterate_splits()`.
    decisions : ndarray of shape (row_count, output_count)
        The cross-fitted blend on `pool.validation_pool`, after the decision rule.

    Returns
    -------
    ndarray of shape (split_count,)
        One estimate per split, in the metric's units. NaN where the metric is undefined on a split's rows.
    """
    fold_test, metric, target = pool.fold_test, pool.metric, pool.validation_pool.target
    assert fold_test is not None
    test_predictions = [fold_test.split_by_fold(fit.predict(fold_test.view)) for fit in fits]
    if metric.is_squared_error:
        return _compute_squared_reductions(metric, target, decisions, test_predictions, rules)
    matches = pool.get_or_compute("fold_test_matches", lambda: _match_rows(pool))
    reductions = []
    for (split_target, test_indices), predictions, rule in zip(matches, test_predictions, rules, strict=True):
        matched = np.take_along_axis(predictions, test_indices[None], axis=1)
        average_error, *fold_errors = (metric.compute_block_error(split_target, rule(part)) for part in matched)
        reductions.append(np.mean(fold_errors) - average_error)
    return np.array(reductions)


def _compute_squared_reductions(
    metric: Metric, target: Target, decisions: FloatArray, test_predictions: list[FloatArray], rules: list[DecisionRule]
) -> FloatArray:
    """Subtract the between-fold variance `w' S w` from the mean squared error of each output."""
    residuals = metric.transform_values(decisions) - metric.transform_values(target.y)
    oof_squares = target.average_labelled(residuals**2)
    reductions = []
    for split_index, (split_predictions, rule) in enumerate(zip(test_predictions, rules, strict=True)):
        # Disjoint test rows make the splits' estimates independent, so their scatter shows the sampling error.
        first_row = split_index % split_predictions.shape[1]
        fold_predictions = split_predictions[1:, first_row :: len(rules)]
        fold_decisions = np.array([metric.transform_values(rule(part)) for part in fold_predictions])
        variances = fold_decisions.var(axis=0).mean(axis=0)
        # An average of K models keeps at least 1 / K of their error, unless their errors are negatively correlated.
        test_squares = np.maximum(oof_squares - variances, oof_squares / len(fold_predictions))
        reductions.append(
            metric.compute_error_from_mse(target, oof_squares) - metric.compute_error_from_mse(target, test_squares)
        )
    return np.array(reductions)


def _match_rows(pool: Pool) -> list[tuple[Target, IntArray]]:
    """Return, for each split, the labels of some validation rows and the index of the test row nearest to each.

    Distance is measured on the simplex blend, which says more about the label than a single noisy member does. The
    indices have shape (row_count, output_count), or (row_count, 1) for a multiclass target.
    """
    assert pool.fold_test is not None
    reference = Weighted(pool, compute_simplex_weights(pool, approximate=True))
    test = pool.fold_test.split_by_fold(reference.predict(pool.fold_test.view))[0]
    max_row_count = max(MAX_MATCHED_ELEMENT_COUNT // pool.raw_view.output_count, MIN_MATCHED_ROW_COUNT)
    matches = []
    for _, validation_pool in pool.iterate_splits():
        row_indices = sample_rows(validation_pool.target, max_row_count)
        oof = reference.predict(validation_pool.raw_view)[row_indices]
        if pool.full_target.task.kind == "multiclass":
            # Square roots give the Hellinger distance, which keeps small probabilities apart.
            oof_roots, test_roots = np.sqrt(np.maximum(oof, 0)), np.sqrt(np.maximum(test, 0))
            test_indices = pairwise_distances_argmin(oof_roots, test_roots)[:, None]
        else:  # targets are scored separately, so each is matched separately
            test_indices = np.column_stack([_find_nearest(*columns) for columns in zip(oof.T, test.T, strict=True)])
        matches.append((validation_pool.target[row_indices], test_indices))
    return matches


def _find_nearest(values: FloatArray, candidates: FloatArray) -> IntArray:
    """Return the index of the candidate nearest to each value."""
    order = np.argsort(candidates, kind="stable")
    midpoints = (candidates[order[1:]] + candidates[order[:-1]]) / 2
    return order[np.searchsorted(midpoints, values)]
