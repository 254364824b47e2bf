"""The decision rule that calibrates probabilities, with one slope and an intercept per output."""

from dataclasses import dataclass

import numpy as np
import scipy  # submodules load on first use, which keeps most commands fast
from typing_extensions import override

from blendr.data.target import Target
from blendr.metrics.losses import LogisticLoss, SoftmaxLoss
from blendr.metrics.rules import DecisionRule, subsample_rows
from blendr.typing import FloatArray

CALIBRATION_EPSILON = 1e-6  # calibration clips probabilities to this distance from 0 and 1
MAX_EVALUATION_COUNT = 100
TOLERANCE = 1e-4  # of the loss; Newton's last step then leaves about the square of this


def _compute_logits(probabilities: FloatArray, is_multiclass: bool) -> FloatArray:
    clipped = np.clip(probabilities, CALIBRATION_EPSILON, 1 - CALIBRATION_EPSILON)
    return np.log(clipped) if is_multiclass else np.log(clipped / (1 - clipped))


@dataclass
class Calibration(DecisionRule):
    """Multiply the logits by `slope`, and add `intercepts` of shape (output_count,)."""

    is_multiclass: bool
    slope: float
    intercepts: FloatArray

    @override
    def __call__(self, predictions: FloatArray) -> FloatArray:
        logits = self.slope * _compute_logits(predictions, self.is_multiclass) + self.intercepts
        probabilities: FloatArray = (
            scipy.special.softmax(logits, axis=1) if self.is_multiclass else scipy.special.expit(logits)
        )
        return probabilities

    def __str__(self) -> str:
        return f"calibrated (logits scaled by {self.slope:.3g}, then shifted)"


def fit_calibration(target: Target, predictions: FloatArray) -> DecisionRule:
    """Fit a `Calibration` to probabilities of shape (row_count, output_count), by penalized log loss.

    Newton's method finds the slope minus 1, and then the intercepts. Their standard normal prior keeps the intercept
    of a rare class finite.
    """
    target, predictions = subsample_rows(target, predictions)
    is_multiclass = target.task.kind == "multiclass"
    logits = np.asfortranarray(_compute_logits(predictions, is_multiclass))
    loss = SoftmaxLoss(target) if is_multiclass else LogisticLoss(target)
    weight_scale = len(target) / target.weight_sum

    parameters, step = np.zeros((2, 1 + logits.shape[1]))
    lowest_objective = np.inf
    for _ in range(MAX_EVALUATION_COUNT):
        trial = parameters + step
        loss_sum, logit_gradient, hessian_diagonal = loss((1 + trial[0]) * logits + trial[1:])
        objective = weight_scale * loss_sum + float(trial @ trial) / 2
        if objective >= lowest_objective:
            step = step / 2
            continue
        parameters, lowest_objective = trial, objective
        loss_gradient = np.append(np.einsum("ro,ro->", logit_gradient, logits), logit_gradient.sum(axis=0))
        gradient = weight_scale * loss_gradient + parameters
        hessian = weight_scale * _compute_hessian(logits, hessian_diagonal, is_multiclass) + np.eye(len(parameters))
        step = -np.linalg.solve(hessian, gradient)
        if -gradient @ step <= TOLERANCE * objective:
            parameters = parameters + step
            break
    return Calibration(is_multiclass, 1 + parameters[0], parameters[1:])


def _compute_hessian(logits: FloatArray, hessian_diagonal: FloatArray, is_multiclass: bool) -> FloatArray:
    """Return the loss's Hessian with respect to the slope and the intercepts."""
    weighted_logits = hessian_diagonal * logits
    hessian = np.diag(np.append(np.einsum("ro,ro->", weighted_logits, logits), hessian_diagonal.sum(axis=0)))
    hessian[0, 1:] = hessian[1:, 0] = weighted_logits.sum(axis=0)
    if is_multiclass:  # a row's Hessian is its weight times diag(p) - p p'
        factors = np.vstack([weighted_logits.sum(axis=1), hessian_diagonal.T])
        factors /= np.sqrt(np.maximum(hessian_diagonal.sum(axis=1), 1e-300))
        hessian -= factors @ factors.T
    return hessian
