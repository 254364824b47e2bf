"""Leaks that resemble sound members, and sound members that resemble leaks."""

import numpy as np
import pytest
from scipy import special

from blendr.audit import MemberPredictions, get_error_messages, screen_members
from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.metrics import get_metric

ROW_COUNT = 6000
IS_TRAIN = (np.arange(2 * ROW_COUNT) < ROW_COUNT)[:, None]
REGRESSION = Task("regression")


def find_rejected(members, y, task=REGRESSION, is_time_ordered=False):
    """Screen `members`, whose arrays hold the train rows and then as many test rows."""
    predictions = [MemberPredictions(name, values[:ROW_COUNT], values[ROW_COUNT:]) for name, values in members.items()]
    metric = get_metric("logloss" if task.is_classification else "rmse", None)
    folds = Folds(np.arange(ROW_COUNT) * 5 // ROW_COUNT, is_time_ordered)
    return set(get_error_messages(screen_members(predictions, Target(task, y[:ROW_COUNT]), metric, folds)))


def test_underfitted_in_sample_member_that_outweighs_its_peers_is_rejected():
    rng = np.random.default_rng(0)
    signal, bias, noise, other_noise, peer_noise = rng.normal(size=(5, 2 * ROW_COUNT, 1))
    peers = {"underfitted": 0.7 * signal + 0.25 * bias, "accurate": signal + 0.02 * peer_noise}
    # A prediction holds 4% of its own label on train rows, and none of it on test rows.
    in_sample = peers["underfitted"] + 0.04 * noise * IS_TRAIN + 0.2 * other_noise
    assert find_rejected(peers | {"in_sample": in_sample}, signal + noise) == {"in_sample"}


def test_sound_member_is_not_blamed_for_its_contrast_with_a_leak_in_time():
    rng = np.random.default_rng(0)
    signal, bias, daily_effect, noise = rng.normal(size=(4, 2 * ROW_COUNT, 1))
    members = {"weak": signal + 0.8 * bias, "strong": signal + 0.1 * rng.normal(size=signal.shape)}
    members["shuffled"] = members["weak"] + 0.7 * daily_effect * IS_TRAIN
    y = signal + 0.7 * daily_effect + noise
    assert find_rejected(members, y, is_time_ordered=True) == {"shuffled"}


@pytest.mark.parametrize("class_count", [2, 3])
def test_curvature_of_the_link_function_is_not_a_leak(class_count):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(3, 2 * ROW_COUNT, class_count))
    labels = (signals.sum(axis=0) + 0.05 * rng.normal(size=signals.shape[1:])).argmax(axis=1)
    columns = slice(1, 2) if class_count == 2 else slice(None)
    members = {
        str(subset): special.softmax(0.7 * signals[subset].sum(axis=0), axis=1)[:, columns]
        for subset in ([0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2])
    }
    task = Task("binary" if class_count == 2 else "multiclass", classes=(np.arange(class_count),))
    assert find_rejected(members, np.eye(class_count)[labels][:, columns], task) == set()
