"""Probabilities from the scores of a model that gives none."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from blendr.data.target import Target
from blendr.features.fold_data import FoldData
from blendr.metrics.losses import LogisticLoss, SoftmaxLoss
from blendr.models.fitted import FittedModel, ModelWrapper
from blendr.models.training_data import LossName, convert_to_predictions
from blendr.typing import FloatArray


@dataclass(frozen=True, eq=False)
class CalibratedModel(ModelWrapper):
    """Platt scaling: an increasing affine map from the scores of `model` to logits.

    `center` and `intercepts` have shape (output_count,).
    """

    loss_name: LossName
    center: FloatArray
    slope: float
    intercepts: FloatArray

    def predict(self, data: FoldData) -> FloatArray:
        """Return probabilities of shape (row_count, output_count)."""
        logits = self.slope * (self.model.predict(data) - self.center) + self.intercepts
        return convert_to_predictions(logits, self.loss_name)


def calibrate_model(model: FittedModel, validation_target: Target, scores: FloatArray) -> CalibratedModel:
    """Fit one slope, and an intercept per output, to `scores` that were predicted without `validation_target`."""
    loss_name: LossName = "multiclass" if validation_target.task.kind == "multiclass" else "binary"
    loss = SoftmaxLoss(validation_target) if loss_name == "multiclass" else LogisticLoss(validation_target)
    center, scale = scores.mean(axis=0), max(float(scores.std(axis=0).mean()), 1e-6)
    standardized = (scores - center) / scale
    mean_weight = float(validation_target.weight_sum / len(validation_target))

    def compute_loss_and_gradient(coefficients: FloatArray) -> tuple[float, FloatArray]:
        value, logit_gradient, _ = loss(coefficients[0] * standardized + coefficients[1:])
        gradient = np.append((logit_gradient * standardized).sum(), logit_gradient.sum(axis=0))
        # A weak prior keeps the solution finite for separable scores or an absent class.
        penalty = 0.1 * float(coefficients @ coefficients)
        return value / mean_weight + penalty, gradient / mean_weight + 0.2 * coefficients

    initial = np.zeros(1 + scores.shape[1])
    solution = optimize.minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B").x
    return CalibratedModel(model, loss_name, center, max(solution[0], 0) / scale, solution[1:])
