"""Fitted blends: what `Blender.learn` returns, which maps the members' predictions to the blend's."""

from collections.abc import Sequence

import numpy as np

from blendr.arrays.prediction_view import PredictionView
from blendr.pool.pool import Pool
from blendr.typing import BoolArray, FloatArray


class FittedBlend:
    """Base class of fitted blends. A subclass implements `combine`.

    Parameters
    ----------
    pool : Pool
        The pool that was fitted to. The blend keeps its selection of members and its space.
    weights : ndarray of shape (member_count,)
        One weight per selected member. For a nonlinear blend, the weights of its linear part.
    **notes
        Selected hyperparameters, shown to the user.

    Attributes
    ----------
    weights : ndarray of shape (len(pool.names),)
        One weight per member, selected or not.
    """

    is_linear = True
    _oof_fit: "FittedBlend | None" = None

    def __init__(self, pool: Pool, weights: FloatArray, **notes: str | float) -> None:
        self.member_indices = pool.raw_view.member_indices
        self.weights = np.zeros(len(pool.names))
        self.weights[self.member_indices] = weights
        self.space = pool.space
        self.notes = notes

    @property
    def oof_fit(self) -> "FittedBlend":
        """The fit for OOF rows: this one, unless it is tuned to test predictions that average the fold models."""
        return self._oof_fit or self

    @oof_fit.setter
    def oof_fit(self, fit: "FittedBlend") -> None:
        self._oof_fit = fit

    @property
    def used_mask(self) -> BoolArray:
        """The members whose predictions the blend requires, with the shape of `weights`."""
        if self.is_linear:
            return self.weights.astype(bool)
        return np.isin(np.arange(len(self.weights)), self.member_indices)

    def combine(self, view: PredictionView) -> FloatArray:
        """Blend `view`, which holds `member_indices` in the fit's space, into shape (row_count, output_count)."""
        raise NotImplementedError

    def predict(self, raw_view: PredictionView) -> FloatArray:
        """Blend `raw_view`, which holds all members, into predictions of shape (row_count, output_count)."""
        selected_view = raw_view.select_members(self.member_indices)
        batches = self.space.map_batches(selected_view, lambda view, _: self.combine(view))
        blend = batches[0] if len(batches) == 1 else np.concatenate(batches)
        return self.space.metric.clip_probabilities(self.space.task, self.space.inverse_transform(blend))


class Weighted(FittedBlend):
    """A weighted sum of the members in the pool's space, plus an intercept.

    Parameters
    ----------
    pool : Pool
        The pool that was fitted to.
    weights : ndarray of shape (member_count,)
        One weight per selected member.
    intercept : float or ndarray of shape (output_count,), default 0
        Added in the pool's space.
    **notes
        Selected hyperparameters, shown to the user.
    """

    def __init__(
        self, pool: Pool, weights: FloatArray, intercept: FloatArray | float = 0.0, **notes: str | float
    ) -> None:
        super().__init__(pool, weights, **notes)
        self.intercept = intercept

    def combine(self, view: PredictionView) -> FloatArray:
        """Return the weighted sum."""
        return view.compute_weighted_sum(self.weights[self.member_indices]) + self.intercept


class Shifted(FittedBlend):
    """A fit whose linear part `old` is replaced by `new`. All three share their members and space."""

    def __init__(self, pool: Pool, fit: FittedBlend, old: Weighted, new: Weighted) -> None:
        super().__init__(pool.with_space(fit.space.name), new.weights[pool.raw_view.member_indices])
        self.fit = fit
        self.is_linear = fit.is_linear
        self.weight_shift = new.weights - old.weights
        self.intercept_shift = new.intercept - old.intercept

    def combine(self, view: PredictionView) -> FloatArray:
        """Return the original fit's blend, plus the difference between the linear parts."""
        blend_shift = view.compute_weighted_sum(self.weight_shift[self.member_indices])
        return self.fit.combine(view) + blend_shift + self.intercept_shift


class MixtureBlend(FittedBlend):
    """A weighted average of other fits' predictions, in the metric's space."""

    def __init__(
        self, pool: Pool, fits: Sequence[FittedBlend], mixture_weights: Sequence[float], **notes: str | float
    ) -> None:
        self.parts = [(fit, weight) for fit, weight in zip(fits, mixture_weights, strict=True) if weight > 0]
        member_weights = np.sum([weight * fit.weights for fit, weight in self.parts], axis=0)
        super().__init__(pool.with_space(None), member_weights[pool.raw_view.member_indices], **notes)
        self.is_linear = all(fit.is_linear for fit, _ in self.parts)

    @property
    def used_mask(self) -> BoolArray:
        """The members that any part requires."""
        mask: BoolArray = np.logical_or.reduce([fit.used_mask for fit, _ in self.parts])
        return mask

    def predict(self, raw_view: PredictionView) -> FloatArray:
        """Return the weighted average of the parts' predictions."""
        terms = [weight * self.space.metric.transform_values(fit.predict(raw_view)) for fit, weight in self.parts]
        return self.space.inverse_transform(sum(terms[1:], terms[0]))


class PerTargetBlend(MixtureBlend):
    """One fit per target. `weights` is their mean."""

    def __init__(self, pool: Pool, fits: Sequence[FittedBlend]) -> None:
        super().__init__(pool, fits, [1 / len(fits)] * len(fits), targets="each has its own weights; the mean is shown")

    def predict(self, raw_view: PredictionView) -> FloatArray:
        """Return each fit's predictions for its own target."""
        return np.hstack([fit.predict(raw_view.select_output(index)) for index, (fit, _) in enumerate(self.parts)])
