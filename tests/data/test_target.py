"""Every way of deriving a target keeps its weights and columns."""

import numpy as np
import pandas as pd
import pytest

from blendr.data.target import Target, Task


@pytest.fixture
def target():
    columns = {"week": np.array([1, 1, 2]), "shop": np.array(["a", "b", "a"], dtype=object)}
    return Target(Task("regression", 2), np.arange(6.0).reshape(3, 2), np.array([1.0, 2.0, 6.0]), columns)


def test_selected_rows_keep_their_weights_and_columns(target):
    selected = target[np.array([2, 1])].select_output(1)
    assert selected.y.tolist() == [[5], [3]]
    assert selected.weights.tolist() == [6, 2]
    assert selected.columns["week"].tolist() == [2, 1]


def test_appended_rows_have_the_mean_weight_and_missing_values_in_absent_columns(target):
    extended = target.append_rows(np.zeros((1, 2)), columns={"week": np.array([3])})
    assert extended.weights.tolist() == [1, 2, 6, 3]
    assert extended.columns["week"].tolist() == [1, 1, 2, 3]
    assert pd.isna(extended.columns["shop"]).tolist() == [False, False, False, True]
