"""Smooth surrogate losses, with their elementwise gradients and Hessian diagonals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from typing_extensions import override

from blendr.arrays import threads
from blendr.arrays.jit import compute_fast_exp, compute_fast_log, jit_kernel
from blendr.data.target import Target
from blendr.typing import FloatArray

PROBABILITY_EPSILON = 1e-15  # probabilities are clipped to this distance from 0 and 1, as Kaggle does
CHUNK_ROW_COUNT = 256  # rows of every class that the softmax keeps in the CPU cache
BATCH_ELEMENT_COUNT = 2**16  # per call of a kernel
MIN_SMOOTHING = 0.01
ElementwiseTerms = tuple[FloatArray, FloatArray, FloatArray]  # loss, gradient, Hessian diagonal


@dataclass
class Loss:
    """A twice-differentiable loss of a blend, on the rows of `target`."""

    target: Target

    name = "log loss"

    def compute_elementwise(self, blend: FloatArray) -> ElementwiseTerms:
        """Evaluate the loss elementwise, without row weights.

        Parameters
        ----------
        blend : ndarray of shape (row_count, output_count)

        Returns
        -------
        losses, gradient, hessian_diagonal : ndarray of shape (row_count, output_count)
        """
        raise NotImplementedError

    def __call__(self, blend: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the weighted sum of the losses, with its gradient and Hessian diagonal in the shape of `blend`."""
        losses, gradient, hessian_diagonal = self.compute_elementwise(blend)
        if self.target.sample_weight is None and self.target.label_mask is None:
            return float(losses.sum()), gradient, hessian_diagonal
        weights = self.target.cell_weights
        return float((losses * weights).sum()), gradient * weights, hessian_diagonal * weights

    def compute_row_losses(self, blend: FloatArray) -> FloatArray:
        """Return each row's weighted loss, summed over its labelled outputs, with shape (row_count,)."""
        row_losses: FloatArray = (self.compute_elementwise(blend)[0] * self.target.cell_weights).sum(axis=1)
        return row_losses

    def remove_smoothing(self) -> "Loss":
        """Return the loss without smoothing, for reporting."""
        return self

    def reduce_smoothing(self) -> "Loss | None":
        """Return a less smoothed loss, closer to the metric and harder to minimize; None if there is none."""
        return None


@dataclass
class SquaredLoss(Loss):
    """Squared distance from `aim`, the target in the blend's space, of shape (row_count, output_count)."""

    aim: FloatArray

    name = "squared error"

    @override
    def compute_elementwise(self, blend: FloatArray) -> ElementwiseTerms:
        residuals = blend - self.aim
        return residuals * residuals, 2 * residuals, np.full_like(blend, 2)


@dataclass
class AbsoluteLoss(Loss):
    """Pseudo-Huber approximation of `scale * |residual|`.

    Attributes
    ----------
    scale : float or ndarray of shape (row_count, output_count)
    typical_error : ndarray of shape (output_count,)
        The mean scaled absolute residual of a typical blend.
    smoothing : float
        The width of the quadratic region, as a fraction of `typical_error`.
    """

    scale: FloatArray | float
    typical_error: FloatArray
    smoothing: float = 0.3

    name = "absolute error"

    @override
    def compute_elementwise(self, blend: FloatArray) -> ElementwiseTerms:
        residuals = (blend - self.target.y) * self.scale
        squared_width = (self.smoothing * self.typical_error) ** 2
        losses = np.sqrt(residuals * residuals + squared_width)
        scale_over_loss = self.scale / losses
        return losses, residuals * scale_over_loss, squared_width * scale_over_loss * scale_over_loss / losses

    @override
    def remove_smoothing(self) -> Loss:
        return replace(self, smoothing=1e-12)

    @override
    def reduce_smoothing(self) -> Loss | None:
        return replace(self, smoothing=self.smoothing / 8) if self.smoothing > MIN_SMOOTHING else None


class _CompiledLoss(Loss):
    """A loss whose terms a kernel computes in one pass."""

    def _fill_terms(self, blend: FloatArray, start: int, stop: int, terms: FloatArray) -> None:
        """Fill a range of rows of `terms`, of shape (3, output_count, row_count). `blend` lacks the first axis."""
        raise NotImplementedError

    @cached_property
    def _y_by_output(self) -> FloatArray:
        return np.require(self.target.y.T, np.float64, ["C", "W"])

    @override
    def compute_elementwise(self, blend: FloatArray) -> ElementwiseTerms:
        row_count, output_count = blend.shape
        blend_by_output = np.require(blend.T, np.float64, ["C", "W"])
        terms = np.empty((3, output_count, row_count))
        batch_row_count = max(BATCH_ELEMENT_COUNT // output_count, CHUNK_ROW_COUNT)

        def fill_batch(start: int) -> None:
            self._fill_terms(blend_by_output, start, min(start + batch_row_count, row_count), terms)

        threads.map_parallel(fill_batch, range(0, row_count, batch_row_count), blend.size)
        return terms[0].T, terms[1].T, terms[2].T


class ProbabilityLogLoss(Loss):
    """Log loss of probabilities."""

    @override
    def compute_elementwise(self, blend: FloatArray) -> ElementwiseTerms:
        y_true = self.target.y
        likelihood_derivatives = y_true if self.target.task.kind == "multiclass" else 2 * y_true - 1
        likelihoods = likelihood_derivatives * blend + (1 - y_true)
        clipped = np.maximum(likelihoods, PROBABILITY_EPSILON)
        gradient = np.where(likelihoods > PROBABILITY_EPSILON, -likelihood_derivatives / clipped, 0)
        return -np.log(clipped), gradient, gradient * gradient


class LogisticLoss(_CompiledLoss):
    """Log loss of logits."""

    @override
    def _fill_terms(self, blend: FloatArray, start: int, stop: int, terms: FloatArray) -> None:
        _fill_logistic_terms(blend, self._y_by_output, start, stop, terms)


class SoftmaxLoss(_CompiledLoss):
    """Log loss of class logits. A row's Hessian is diag(p) - p p', so p is returned in place of its diagonal."""

    @override
    def _fill_terms(self, blend: FloatArray, start: int, stop: int, terms: FloatArray) -> None:
        _fill_softmax_terms(blend, self._y_by_output, start, stop, terms)


@dataclass
class MappedLoss(Loss):
    """`inner` composed with the smooth elementwise `transform`, for blending in a space other than the metric's."""

    inner: Loss
    transform: Callable[[FloatArray], FloatArray]

    @override
    def compute_elementwise(self, blend: FloatArray) -> ElementwiseTerms:
        transformed = self.transform(blend)
        step = 1e-6 * (np.abs(blend) + 1e-3)
        derivative = (self.transform(blend + step) - transformed) / step
        losses, gradient, hessian_diagonal = self.inner.compute_elementwise(transformed)
        return losses, gradient * derivative, hessian_diagonal * derivative * derivative

    @override
    def reduce_smoothing(self) -> Loss | None:
        inner = self.inner.reduce_smoothing()
        return replace(self, inner=inner) if inner else None


@jit_kernel
def _fill_logistic_terms(blend: FloatArray, y_true: FloatArray, start: int, stop: int, terms: FloatArray) -> None:
    for output in range(len(blend)):
        logits, labels = blend[output, start:stop], y_true[output, start:stop]
        losses, gradient = terms[0, output, start:stop], terms[1, output, start:stop]
        hessian_diagonal = terms[2, output, start:stop]
        # Short loops let the CPU overlap the long dependency chains of consecutive rows.
        for row in range(len(logits)):
            hessian_diagonal[row] = compute_fast_exp(-abs(logits[row]))
        for row in range(len(logits)):
            losses[row] = (
                max(logits[row], 0.0) - labels[row] * logits[row] + compute_fast_log(1 + hessian_diagonal[row])
            )
        for row in range(len(logits)):
            smaller_odds = hessian_diagonal[row]
            larger_probability = 1 / (1 + smaller_odds)
            gradient[row] = (1.0 if logits[row] >= 0 else smaller_odds) * larger_probability - labels[row]
            hessian_diagonal[row] = smaller_odds * larger_probability * larger_probability


@jit_kernel
def _fill_softmax_terms(blend: FloatArray, y_true: FloatArray, start: int, stop: int, terms: FloatArray) -> None:
    for chunk_start in range(start, stop, CHUNK_ROW_COUNT):
        rows = slice(chunk_start, min(chunk_start + CHUNK_ROW_COUNT, stop))
        maxima = blend[0, rows].copy()
        for output in range(1, len(blend)):
            logits = blend[output, rows]
            for row in range(len(maxima)):
                maxima[row] = max(maxima[row], logits[row])

        normalizers = np.zeros(len(maxima))
        for output in range(len(blend)):
            logits, probabilities = blend[output, rows], terms[2, output, rows]
            for row in range(len(maxima)):
                probabilities[row] = compute_fast_exp(logits[row] - maxima[row])
                normalizers[row] += probabilities[row]

        log_normalizers, inverse_normalizers = np.log(normalizers), 1 / normalizers
        for output in range(len(blend)):
            logits, labels = blend[output, rows], y_true[output, rows]
            losses, gradient, probabilities = terms[0, output, rows], terms[1, output, rows], terms[2, output, rows]
            for row in range(len(maxima)):
                losses[row] = labels[row] * (log_normalizers[row] + (maxima[row] - logits[row]))
            for row in range(len(maxima)):
                probabilities[row] *= inverse_normalizers[row]
                gradient[row] = probabilities[row] - labels[row]
