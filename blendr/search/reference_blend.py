"""The blend of the current members, and what a candidate would add to it."""

import time
from dataclasses import dataclass

import numpy as np

from blendr.arrays.threads import limit_blas_threads
from blendr.blenders.linear import Linear
from blendr.blenders.simplex import compute_simplex_weights
from blendr.data.folds import assemble_oof_predictions
from blendr.data.target import Target
from blendr.evaluation.cross_validation import cross_validate_blender
from blendr.metrics.base import Metric
from blendr.pool.pool import Pool
from blendr.typing import FloatArray, IntArray

CANDIDATE_WEIGHTS = (0.05, 0.15, 0.4, 0.75)


@dataclass
class Gain:
    """The improvement of a blend by one candidate.

    Attributes
    ----------
    relative_loss_reduction : float
        As a fraction of the blend's surrogate loss.
    z_score : float
        The reduction in standard errors.
    """

    relative_loss_reduction: float
    z_score: float


def compute_screening_weights(pool: Pool, fold_count: int) -> dict[str, float]:
    """Return each member's weight in the best convex blend on the last `fold_count` folds alone."""
    block_folds = pool.layout.block_folds
    blocks = np.flatnonzero(block_folds > block_folds.max() - fold_count)
    with limit_blas_threads():
        weights = compute_simplex_weights(pool.select_blocks(tuple(blocks.tolist())), approximate=True)
    return dict(zip(pool.names, weights, strict=True))


class ReferenceBlend:
    """A linear stack of `pool`, which achieves most of the gain of `auto` at a fraction of its cost.

    Attributes
    ----------
    score : float
        Cross-fitted.
    decisions : ndarray of shape (row_count, output_count)
        Cross-fitted, in the order of the train table.
    predictions : ndarray of shape (row_count, output_count)
        In-sample, so that the current members have nothing left to add, and any gain is a candidate's own.
    seconds : float
        The estimated time of cross-validating and fitting it.
    """

    def __init__(self, pool: Pool) -> None:
        blender = Linear(towards="simplex")
        with limit_blas_threads():
            cross_validation = cross_validate_blender(blender, pool)
            start_time = time.monotonic()  # excludes the loading of kernels by the first fit
            fitted_predictions = blender.fit_with_size_limit(pool).predict(pool.raw_view)
        self.seconds = (time.monotonic() - start_time) * (1 + len(cross_validation.fits))
        self.metric: Metric = pool.metric
        self.member_count = len(pool)
        self.score = pool.metric.score_decisions(pool.validation_pool.target, cross_validation.decisions)
        row_count, row_indices = pool.layout.input_row_count, pool.layout.row_indices
        validation_indices = row_indices[pool.validation_pool.row_indices]
        self.decisions = assemble_oof_predictions(row_count, [(validation_indices, cross_validation.decisions)])
        self.predictions = assemble_oof_predictions(row_count, [(row_indices, fitted_predictions)])

    def compute_gain(self, target: Target, row_indices: IntArray, predictions: FloatArray) -> Gain:
        """Return the gain of mixing a candidate into this blend, at the best of `CANDIDATE_WEIGHTS`.

        Parameters
        ----------
        target : Target
            Of all train rows.
        row_indices : ndarray of shape (validation_row_count,)
        predictions : ndarray of shape (validation_row_count, output_count)
            The candidate's predictions for `row_indices`.

        Returns
        -------
        Gain
        """
        oof_mask = ~np.isnan(self.predictions[row_indices, 0])
        if oof_mask.sum() < 2:
            return Gain(0.0, 0.0)
        target = self.metric.balance_weights(target[row_indices[oof_mask]])
        blend_predictions = self.predictions[row_indices[oof_mask]]
        loss = self.metric.loss(target, blend_predictions)
        blend_values = self.metric.transform_values(blend_predictions)
        direction = self.metric.transform_values(predictions[oof_mask]) - blend_values
        initial_losses, *mixed_losses = (
            loss.compute_row_losses(blend_values + weight * direction) for weight in (0, *CANDIDATE_WEIGHTS)
        )
        reductions = initial_losses - min(mixed_losses, key=np.sum)
        standard_error = reductions.std() / np.sqrt(len(reductions))
        z_score = reductions.mean() / standard_error if standard_error else 0.0
        return Gain(reductions.sum() / (initial_losses.sum() or 1), z_score)
