"""Boosted trees that correct the linear blend, using the members' disagreement as features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from blendr.arrays import threads
from blendr.arrays.prediction_view import PredictionView
from blendr.blenders.base import Blender, check_count_option
from blendr.blenders.disagreement import BLEND, compute_disagreement
from blendr.blenders.fits import FittedBlend, Weighted
from blendr.blenders.linear import Linear
from blendr.blenders.order import select_complementary_members
from blendr.metrics.losses import Loss
from blendr.pool.pool import Pool
from blendr.solvers.random_trees import RandomTrees, TreeParameters, fit_random_trees
from blendr.typing import FloatArray, IntArray

if TYPE_CHECKING:
    import lightgbm

TOP_MEMBER_COUNT = 8  # members whose difference from the linear blend is a feature
MAX_SAMPLE_ELEMENTS = 150_000  # rows x outputs; enough to learn the few corrections of a linear blend
MIN_TRAIN_ROW_COUNT = 100
MIN_PARALLEL_ROW_COUNT = 50_000
MAX_ROUND_COUNT = 300
EARLY_STOPPING_ROUNDS = 15
RANDOM_TREE_LEARNING_RATE = 0.1
RANDOM_TREE_LEAF_COUNT = 16  # more than in LightGBM's trees, which choose among more splits
L2_PENALTY = 50  # in rows of the mean Hessian

_LIGHTGBM_PARAMS = {
    "learning_rate": 0.075,
    "num_leaves": 8,
    "lambda_l2": L2_PENALTY,
    "max_bin": 63,
    "feature_fraction": 0.5,
    "extra_trees": True,
    "bin_construct_sample_cnt": 10_000,  # binning on all rows takes longer than growing the trees
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
    "metric": "none",
}


class BoostedBlend(FittedBlend):
    """A linear blend plus a booster's correction. One booster serves all outputs, with a row per (output, row).

    Attributes
    ----------
    linear_blend : Weighted
        The blend that is corrected.
    booster : lightgbm.Booster, RandomTrees or None
        None if there is no correction.
    residual_scale : float
        The unit of the booster's features and predictions.
    """

    is_linear = False

    def __init__(self, pool: Pool, linear_blend: Weighted, uses_features: bool) -> None:
        super().__init__(pool.with_space(linear_blend.space.name), linear_blend.weights[pool.raw_view.member_indices])
        self.linear_blend = linear_blend
        self.booster: lightgbm.Booster | RandomTrees | None = None
        self.residual_scale = 1.0
        self._uses_features = uses_features
        self._top_members = select_complementary_members(pool, TOP_MEMBER_COUNT)

    def build_features(
        self, view: PredictionView, blend: FloatArray, row_indices: IntArray | slice = slice(None)
    ) -> FloatArray:
        """Build the booster's features.

        Parameters
        ----------
        view : PredictionView
            The members' predictions, in the blend's space.
        blend : ndarray of shape (row_count, output_count)
            The linear blend on the rows `row_indices`.
        row_indices : ndarray of shape (row_count,) or slice, default all
            Rows of `view`.

        Returns
        -------
        ndarray of shape (feature_count, output_count, row_count)
        """
        storage_indices = view.take_selected_rows(np.arange(view.values.shape[2]))[row_indices]
        columns = compute_disagreement(view, storage_indices, blend, self._top_members, self.residual_scale)
        if self.space.task.kind == "multiclass":  # the softmax is invariant to a shift of all classes
            columns[BLEND] -= columns[BLEND].max(axis=0)
        if self._uses_features and view.features is not None:
            features = view.features[storage_indices].T[:, None]
            columns = np.concatenate([columns, features.repeat(view.output_count, axis=1)], dtype=np.float32)
        return columns

    def apply_correction(self, blend: FloatArray, correction: FloatArray) -> FloatArray:
        """Add the booster's flat predictions to a linear blend of shape (row_count, output_count)."""
        return blend + self.residual_scale * correction.reshape(blend.shape, order="F")

    def combine(self, view: PredictionView) -> FloatArray:
        """Return the corrected blend, with shape (row_count, output_count)."""
        blend = self.linear_blend.combine(view)
        if self.booster is None:
            return blend
        features = _flatten_features(self.build_features(view, blend))
        if isinstance(self.booster, RandomTrees):
            return blend + self.booster.predict(features).reshape(blend.shape, order="F")
        correction = self.booster.predict(features, num_threads=threads.get_cpu_count())
        return self.apply_correction(blend, np.asarray(correction))


class _TrainingSample(NamedTuple):
    """The rows that a booster is trained on."""

    features: FloatArray  # (output_count * row_count, feature_count)
    blend: FloatArray  # (row_count, output_count): the linear blend
    loss: Loss
    mean_hessian: float

    @property
    def min_leaf_row_count(self) -> int:
        return max(20, len(self.blend) // 200)


@dataclass(kw_only=True, eq=False, repr=False)
class Boost(Blender):
    """Correct the linear blend with gradient-boosted trees.

    The trees use statistics of the members' predictions, and any `features` that are passed to `fit`.

    Parameters
    ----------
    rounds : int, optional
        The number of trees. By default, it is selected by early stopping on the last validation split.
    seed : int, default 0
        Seed for row sampling and for LightGBM.
    """

    rounds: int | None = None
    seed: int = 0

    name = "boost"
    allows_negative_weights = True
    takes_features = True

    @property
    def requires_folds(self) -> bool:
        """True, because the linear blend and early stopping use validation rows."""
        return True

    def check_options(self) -> None:
        """Raise InputError for an invalid count."""
        super().check_options()
        check_count_option(self, "rounds")

    def fit_top_members(self, pool: Pool, size: int) -> FittedBlend:
        """Return the uncorrected linear blend of `size` members."""
        return Linear(towards="simplex").fit_top_members(pool, size)

    def learn(self, pool: Pool) -> FittedBlend:
        """Return the corrected blend."""
        return pool.get_or_compute(self.cache_key, lambda: self._fit_booster(pool, self._select_round_count(pool)))

    def _select_round_count(self, pool: Pool) -> int:
        if self.rounds is not None:
            return self.rounds
        splits = list(pool.iterate_splits())
        if not splits:
            return 0
        train_pool, validation_pool = splits[-1]
        return int(self._fit_booster(train_pool, MAX_ROUND_COUNT, validation_pool).notes["trees"])

    def _fit_booster(self, pool: Pool, round_count: int, validation_pool: Pool | None = None) -> BoostedBlend:
        """Fit up to `round_count` trees, with early stopping if there is a `validation_pool`."""
        fitted = BoostedBlend(pool, Linear(towards="simplex").learn(pool), self.takes_features)
        fitted.notes["trees"] = 0
        pool = pool.with_space(fitted.space.name)
        row_indices, blend = self._sample_linear_blend(pool, fitted)
        loss = pool.create_loss(blend, row_indices)

        # Rescale so that a row's Hessian and a typical residual are both about 1, whatever the target's scale.
        _, gradient, hessian_diagonal = loss(blend)
        mean_hessian = hessian_diagonal.mean()
        if pool.space.name != "logit" and mean_hessian > 0:
            fitted.residual_scale = float(np.sqrt((gradient**2).mean()) / mean_hessian)
        is_trainable = fitted.residual_scale > 0 and mean_hessian > 0 and len(row_indices) >= MIN_TRAIN_ROW_COUNT
        if round_count > 0 and is_trainable:
            features = _build_sample_features(pool, fitted, blend, row_indices)
            sample = _TrainingSample(features, blend, loss, mean_hessian)
            self._train_trees(fitted, sample, round_count, validation_pool)
        return fitted

    def _train_trees(
        self, fitted: BoostedBlend, sample: _TrainingSample, round_count: int, validation_pool: Pool | None
    ) -> None:
        """Set the booster of `fitted`."""
        import lightgbm  # slow to import, and only this method needs it

        def compute_derivatives(correction: FloatArray, _: lightgbm.Dataset) -> tuple[FloatArray, FloatArray]:
            _loss, gradient, hessian_diagonal = sample.loss(fitted.apply_correction(sample.blend, correction))
            scaled_gradient = gradient.ravel("F") / (sample.mean_hessian * fitted.residual_scale)
            return scaled_gradient, hessian_diagonal.ravel("F") / sample.mean_hessian

        params = _LIGHTGBM_PARAMS | {
            "min_data_in_leaf": sample.min_leaf_row_count,
            "num_threads": threads.get_cpu_count() if len(sample.blend) > MIN_PARALLEL_ROW_COUNT else 1,
            "seed": self.seed,
        }
        dataset = lightgbm.Dataset(sample.features, params=params | {"objective": "none"}).construct()
        if all(dataset.feature_num_bin(index) <= 1 for index in range(dataset.num_feature())):
            return

        arguments = (
            {} if validation_pool is None else self._get_early_stopping_arguments(validation_pool, fitted, dataset)
        )
        fitted.booster = lightgbm.train(params | {"objective": compute_derivatives}, dataset, round_count, **arguments)
        fitted.notes["trees"] = fitted.booster.best_iteration or round_count

    def _get_early_stopping_arguments(
        self, validation_pool: Pool, fitted: BoostedBlend, train_dataset: "lightgbm.Dataset"
    ) -> dict[str, Any]:
        """Return the keyword arguments of `lightgbm.train` that stop on the loss of `validation_pool`."""
        import lightgbm

        validation_pool = validation_pool.with_space(fitted.space.name)
        row_indices, blend = self._sample_linear_blend(validation_pool, fitted)
        loss = validation_pool.create_loss(blend, row_indices)

        def evaluate_loss(correction: FloatArray, _: lightgbm.Dataset) -> tuple[str, float, bool]:
            is_higher_better = False
            return "loss", loss(fitted.apply_correction(blend, correction))[0], is_higher_better

        features = _build_sample_features(validation_pool, fitted, blend, row_indices)
        return {
            "valid_sets": [train_dataset.create_valid(features)],
            "feval": evaluate_loss,
            "callbacks": [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
        }

    def _sample_linear_blend(self, pool: Pool, fitted: BoostedBlend) -> tuple[IntArray, FloatArray]:
        """Return a sorted random sample of the pool's rows, and the linear blend on those rows."""
        weights = fitted.weights[pool.raw_view.member_indices]
        blend = pool.linear_view.compute_weighted_sum(weights) + fitted.linear_blend.intercept
        row_count, output_count = blend.shape
        sample_size = min(row_count, MAX_SAMPLE_ELEMENTS // output_count)
        sample_mask = np.zeros(row_count, dtype=bool)
        sample_mask[np.random.default_rng(self.seed).choice(row_count, sample_size, replace=False)] = True
        row_indices = np.flatnonzero(sample_mask)
        return row_indices, blend.T.take(row_indices, axis=1).T


@dataclass(kw_only=True, eq=False, repr=False)
class RandomTreeBoost(Boost):
    """`Boost` with a fixed number of `RandomTrees`, which fit and predict many times faster than LightGBM's.

    Each tree considers only a few splits. That suffices for the members' statistics, but not for many features.
    """

    rounds: int = 40

    takes_features = False

    def _train_trees(
        self, fitted: BoostedBlend, sample: _TrainingSample, round_count: int, validation_pool: Pool | None
    ) -> None:
        def compute_derivatives(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
            _, gradient, hessian_diagonal = sample.loss(scores.reshape(sample.blend.shape, order="F"))
            return gradient.ravel("F"), hessian_diagonal.ravel("F")

        parameters = TreeParameters(
            learning_rate=RANDOM_TREE_LEARNING_RATE,
            max_leaf_count=RANDOM_TREE_LEAF_COUNT,
            min_leaf_row_count=sample.min_leaf_row_count,
            l2_penalty=L2_PENALTY * sample.mean_hessian,
        )
        fitted.booster = fit_random_trees(
            sample.features, sample.blend.ravel("F"), compute_derivatives, round_count, parameters, self.seed
        )
        fitted.notes["trees"] = round_count


def _build_sample_features(pool: Pool, fitted: BoostedBlend, blend: FloatArray, row_indices: IntArray) -> FloatArray:
    """Return the booster's input for the ascending `row_indices` of `pool`, on which the linear blend is `blend`."""

    def build_batch(view: PredictionView, rows: slice) -> FloatArray:
        sample = slice(*np.searchsorted(row_indices, [rows.start, rows.stop]))
        return fitted.build_features(view, blend[sample], row_indices[sample] - rows.start)

    return _flatten_features(np.concatenate(pool.space.map_batches(pool.raw_view, build_batch), axis=2))


def _flatten_features(features: FloatArray) -> FloatArray:
    """Reshape (feature_count, output_count, row_count) to (output_count * row_count, feature_count), without a copy."""
    return features.reshape(len(features), -1).T
