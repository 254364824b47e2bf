"""Weights tuned with Optuna on the exact metric."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from blendr.blenders.base import Blender, check_count_option
from blendr.blenders.fits import FittedBlend, Weighted
from blendr.blenders.simplex import Simplex, compute_simplex_weights
from blendr.blenders.walk import member_errors
from blendr.pool.pool import Pool
from blendr.typing import FloatArray, IntArray

if TYPE_CHECKING:
    from optuna.storages import BaseStorage

MAX_TUNED_MEMBER_COUNT = 12  # with more dimensions, a few hundred trials find no improvement
MAX_WEIGHT_CHANGE = 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class Optuna(Blender):
    """Start from the simplex weights, and tune those of the members with the largest weights or lowest errors.

    Parameters
    ----------
    trials : int, default 100
        The total number of trials, including those already in `storage`.
    seed : int, default 0
        Seed of the sampler.
    space : {"raw", "logit", "log", "rank"}, optional
        The space in which to average. Defaults to the metric's.
    storage : str or optuna.storages.BaseStorage, optional
        An Optuna storage, from which a search on the same rows and members resumes.
    """

    trials: int = 100
    seed: int = 0
    space: str | None = None
    storage: "str | BaseStorage | None" = None

    name = "optuna"

    def check_options(self) -> None:
        """Raise InputError for an invalid count."""
        super().check_options()
        check_count_option(self, "trials")

    def fit_top_members(self, pool: Pool, size: int) -> FittedBlend:
        """Return a blend of `size` members: tuned if `self.size` is set, and otherwise the simplex blend.

        A search for each point of the growth curve would be too slow.
        """
        return (
            super().fit_top_members(pool, size) if self.size else Simplex(space=self.space).fit_top_members(pool, size)
        )

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the blend of the best trial."""
        pool = pool.with_space(self.space)
        return Weighted(pool, self._tune_weights(pool.reduced_pool, compute_simplex_weights(pool)), trials=self.trials)

    def _tune_weights(self, pool: Pool, initial_weights: FloatArray) -> FloatArray:
        import optuna  # slow to import, and only this method needs it

        from blendr.studies import suppress_optuna_logging

        tuned_indices = _select_tuned_members(pool, initial_weights)
        tuned_view = pool.view.select_members(pool.raw_view.member_indices[tuned_indices])
        tuned_names = [pool.names[index] for index in tuned_view.member_indices]
        initial_blend = pool.view.compute_weighted_sum(initial_weights)

        def compute_weight_changes(params: Mapping[str, float]) -> FloatArray:
            # Cubing keeps most trials near the initial weights. The lower bound keeps the weights non-negative.
            changes: FloatArray = MAX_WEIGHT_CHANGE * np.array([params[name] for name in tuned_names]) ** 3
            return changes.clip(min=-0.999 * initial_weights[tuned_indices])

        def compute_trial_error(trial: optuna.Trial) -> float:
            changes = compute_weight_changes({name: trial.suggest_float(name, -1, 1) for name in tuned_names})
            return pool.compute_error((initial_blend + tuned_view.compute_weighted_sum(changes)) / (1 + changes.sum()))

        with suppress_optuna_logging():
            study_name = self._compute_study_name(pool, initial_blend)
            study = optuna.create_study(storage=self.storage, study_name=study_name, load_if_exists=True)
            completed_count = sum(trial.value is not None for trial in study.trials)
            with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                # The seed changes with the trial count, so that a resumed search does not repeat its first trials.
                study.sampler = optuna.samplers.TPESampler(seed=self.seed + len(study.trials), multivariate=True)
            if completed_count == 0:
                study.enqueue_trial(dict.fromkeys(tuned_names, 0.0))
            study.optimize(compute_trial_error, n_trials=max(self.trials - completed_count, 0))
        weights = initial_weights.copy()
        weights[tuned_indices] += compute_weight_changes(study.best_params)
        weights /= weights.sum()
        return weights

    def _compute_study_name(self, pool: Pool, initial_blend: FloatArray) -> str:
        """Return a hash of everything that the errors of stored trials depend on."""
        settings = (self.seed, pool.metric.name, pool.space_name, pool.names, pool.compute_error(initial_blend))
        hasher = hashlib.sha256(repr(settings).encode())
        for array in (
            initial_blend,
            pool.target.y,
            pool.target.weights,
            pool.raw_view.member_indices,
            member_errors(pool),
        ):
            hasher.update(array.tobytes())
        return hasher.hexdigest()[:24]


def _select_tuned_members(pool: Pool, weights: FloatArray) -> IntArray:
    """Return view indices: up to two thirds by descending weight, and the rest by ascending error."""
    weighted_count = min(MAX_TUNED_MEMBER_COUNT * 2 // 3, int(np.count_nonzero(weights)))
    indices_by_weight = np.argsort(-weights, kind="stable")[:weighted_count]
    indices_by_error = np.argsort(member_errors(pool))
    distinct_indices = list(dict.fromkeys([*indices_by_weight, *indices_by_error]))
    return np.array(distinct_indices[:MAX_TUNED_MEMBER_COUNT])
