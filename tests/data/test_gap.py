"""No split trains on the times just before its validation rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import blendr
from blendr.data.extension import extend_by_time
from blendr.data.splitting import make_folds
from blendr.data.target import Target, Task
from blendr.features.training_labels import TrainingLabels


def make_target(row_count):
    return Target(Task("regression"), np.random.default_rng(0).normal(size=(row_count, 1)))


def list_splits(splits):
    return [(sorted(train_indices), sorted(validation_indices)) for train_indices, validation_indices in splits]


@pytest.mark.parametrize("gap", [0, 1, 7, 25])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_folds_reproduce_the_splits_of_time_series_split(gap, is_shuffled):
    order = np.random.default_rng(0).permutation(120) if is_shuffled else np.arange(120)
    splitter = TimeSeriesSplit(4, gap=gap, test_size=15)
    splits = [(order[train], order[validation]) for train, validation in splitter.split(order)]
    assert list_splits(make_folds(make_target(120), splits)) == list_splits(splits)


@pytest.mark.parametrize("method", ["simplex", "hill", "auto"])
def test_labels_in_the_gap_do_not_change_a_folds_blend(method):
    y = make_target(600).y[:, 0]
    oof = y[:, None] + np.random.default_rng(1).normal(size=(600, 3))
    changed_y = np.where((np.arange(600) >= 450) & (np.arange(600) < 500), 5 * oof[:, 0], y)
    blend, changed_blend = (
        blendr.blend(oof, labels, "rmse", method, folds=TimeSeriesSplit(5, gap=50)) for labels in (y, changed_y)
    )
    np.testing.assert_allclose(blend.fold_weights.iloc[-1], changed_blend.fold_weights.iloc[-1], atol=1e-6)


def test_extra_rows_in_the_gap_are_not_trained_on():
    times, extra_times = np.arange(40.0), np.array([-3, 14, 14.5, 19.5, 20, 50])
    folds = make_folds(make_target(40), TimeSeriesSplit(2, gap=5, test_size=10), time=times)
    all_times = np.append(times, extra_times)
    train_indices, _ = next(iter(extend_by_time(folds, pd.Series(all_times))))
    assert all_times[train_indices].tolist() == [*range(15), -3, 14]


def test_target_encoding_of_a_training_row_ignores_the_gap():
    folds = make_folds(make_target(80), TimeSeriesSplit(3, gap=4))
    labels = TrainingLabels(make_target(80), folds)
    _, row_means = labels.encode_target_mean(np.zeros(80, dtype=int), 1, smoothing=0)
    assert row_means[70, 0] == pytest.approx(labels.reduced_target[:66].mean(), abs=1e-6)
