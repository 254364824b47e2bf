"""Faulty members, and sound but unusual ones, made from a ready pool and its competition's features."""

from collections.abc import Iterator
from functools import cached_property

import lightgbm
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.isotonic import IsotonicRegression

from benchmarks.common.contests import DATA_DIRECTORY
from benchmarks.common.pools import TestPool
from blendr.typing import BoolArray, FloatArray

NamedMembers = Iterator[tuple[str, FloatArray]]


class MemberFactory:
    """Every member has shape (train_row_count + test_row_count, output_count), in the space of `encode`."""

    def __init__(self, pool: TestPool, seed: int) -> None:
        self.pool, self.row_count = pool, len(pool.y)
        self.rng = np.random.default_rng(seed)
        predictions = np.concatenate([pool.oof, pool.test]).astype(np.float64)
        self.members = self.encode(np.moveaxis(predictions.reshape(*predictions.shape[:2], -1), 1, 0))
        self.labels = np.concatenate([pool.y, pool.y_test])
        class_count = self.members.shape[2]
        self.y = np.eye(class_count)[self.labels] if class_count > 1 else self.encode(self.labels[:, None] * 1.0)
        self.is_test = (np.arange(len(self.y)) >= self.row_count)[:, None]

    def encode(self, values: FloatArray) -> FloatArray:
        return np.log1p(values.clip(0)) if self.pool.metric == "rmsle" else values

    def decode(self, member: FloatArray) -> FloatArray:
        values = np.expm1(member) if self.pool.metric == "rmsle" else member
        values = values.clip(0, 1) if self.pool.is_classification else values
        return values[:, 0] if values.shape[1] == 1 else values

    @cached_property
    def features(self) -> FloatArray:
        directory = DATA_DIRECTORY / "competitions" / self.pool.name
        train, test = pd.read_csv(directory / "train.csv"), pd.read_csv(directory / "test.csv")
        table = pd.concat([train[test.columns], test]).iloc[:, 1:]
        columns = [column if column.dtype.kind in "if" else pd.factorize(column)[0] for _, column in table.items()]
        return np.nan_to_num(np.column_stack(columns).astype(np.float64))

    def fit_booster(self, features: FloatArray, train_mask: BoolArray, rounds: int, leaf_count: int) -> FloatArray:
        """Return the predictions for all rows of a LightGBM fitted on the train rows in `train_mask`."""
        output_count = self.y.shape[1]
        objective = "multiclass" if output_count > 1 else "binary" if self.pool.is_classification else "l2"
        parameters = {"objective": objective, "num_class": output_count, "num_leaves": leaf_count, "max_bin": 31}
        labels = (self.labels if output_count > 1 else self.y[:, 0])[: self.row_count]
        dataset = lightgbm.Dataset(features[: self.row_count][train_mask], labels[train_mask])
        booster = lightgbm.train(parameters | {"verbosity": -1, "num_threads": 1}, dataset, rounds)
        return booster.predict(features, num_threads=1).reshape(len(features), -1)

    def cross_validate(self, extra_features: FloatArray) -> FloatArray:
        features, member = np.column_stack([self.features, extra_features]), np.zeros_like(self.y)
        folds = np.unique(self.pool.folds)
        for fold in folds:
            predictions = self.fit_booster(features, self.pool.folds != fold, 30, 8)
            validation_indices = np.flatnonzero(self.pool.folds == fold)
            member[validation_indices] = predictions[validation_indices]
            member[self.row_count :] += predictions[self.row_count :] / len(folds)
        return member

    def generate_leaky_models(self) -> NamedMembers:
        all_rows, train_y = np.ones(self.row_count, dtype=bool), self.y[: self.row_count]
        for rounds, leaf_count in ((40, 6), (60, 12), (100, 31)):
            yield f"in-sample booster/{leaf_count}", self.fit_booster(self.features, all_rows, rounds, leaf_count)
        for leaf_size in (30, 3):
            forest = ExtraTreesRegressor(20, min_samples_leaf=leaf_size, max_features=0.5, random_state=0)
            forest.fit(self.features[: self.row_count], train_y.squeeze())
            yield f"in-sample forest/{leaf_size}", forest.predict(self.features).reshape(self.y.shape)
        for rows_per_key in (20, 3):
            key_count = self.row_count // rows_per_key
            keys = self.rng.integers(0, key_count, len(self.y))
            sums = np.column_stack([np.bincount(keys[: self.row_count], column, key_count) for column in train_y.T])
            counts = np.bincount(keys[: self.row_count], minlength=key_count)[:, None]
            encoding = (sums + 5 * train_y.mean(axis=0)) / (counts + 5)
            yield f"target encoding/{rows_per_key}", self.cross_validate(encoding[keys])

    def generate_leaky_copies(self, source: FloatArray) -> NamedMembers:
        train = slice(self.row_count)
        for group_count in (1, 20):
            groups, member = self.rng.integers(0, group_count, len(self.y)), source.copy()
            for group, output in np.ndindex(group_count, source.shape[1]):
                mask = groups == group
                calibrator = IsotonicRegression(out_of_bounds="clip")
                calibrator.fit(source[train][mask[train], output], self.y[train][mask[train], output])
                member[mask, output] = calibrator.predict(source[mask, output])
            yield f"in-sample isotonic/{group_count}", member
        for leaf_size in (200, 30):
            forest = ExtraTreesRegressor(10, min_samples_leaf=leaf_size, max_features=0.5, random_state=0)
            forest.fit(self.features[train], (self.y - source)[train].squeeze())
            yield f"residual correction/{leaf_size}", source + forest.predict(self.features).reshape(source.shape)
        for fraction in (0.01, 0.05, 0.3):
            yield f"label mixed in/{fraction}", source + fraction * (self.y - source) * ~self.is_test

    def generate_mismatched_copies(self, source: FloatArray) -> NamedMembers:
        def replace_test(test: FloatArray) -> FloatArray:
            return np.where(self.is_test, test, source)

        for factor in (0.97, 0.8, 2):
            yield f"test rescaled/{factor}", replace_test(factor * source)
        for deviations in (0.03, 0.2, 1):
            yield f"test shifted/{deviations}", replace_test(source + deviations * source.std())
        yield "test as ranks/", replace_test(stats.rankdata(source, axis=0) / len(source))
        positions = np.linspace(1, 0, len(source))[:, None] * len(source) / self.is_test.sum()
        for fraction in (0.002, 0.02, 0.2):
            yield f"test rows at zero/{fraction}", replace_test(source * (positions > fraction))
        for factor in (3, 100):
            yield f"wild test rows/{factor}", replace_test(source * np.where(positions < 0.002, factor, 1))
        shuffled = source.copy()
        shuffled[-len(source) // 20 :] = self.rng.permutation(source[-len(source) // 20 :])
        yield "block of test rows shuffled/", shuffled
        for fold_count in (1, 2):
            member = source.copy()
            member[: self.row_count][self.pool.folds < fold_count] = 0
            yield f"OOF folds at zero/{fold_count}", member

    def generate_sound_members(self, source: FloatArray) -> NamedMembers:
        """Members with a private feature: a noisy measurement of the label, on train and test rows alike."""
        residuals = self.y - source
        noise = self.rng.normal(size=residuals.shape) * residuals.std()
        yield "far stronger", self.cross_validate(self.y + 1.5 * noise)
        yield "weak but different", self.y.mean(axis=0) + 0.1 * (residuals + 3 * noise)
