"""An added member that predicts duplicate train rows from their copies is left out; other members are not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

import blendr
from blendr.audit import get_error_messages

UNIQUE_ROW_COUNT = 1500


def add_member(workspace, name, model, columns, splits):
    features, test_features = workspace.X[columns].to_numpy(), workspace.X_test[columns].to_numpy()
    oof, test = np.zeros(len(features)), np.zeros(len(test_features))
    for train_indices, validation_indices in splits:
        model.fit(features[train_indices], workspace.y[train_indices])
        oof[validation_indices] = model.predict(features[validation_indices])
        test += model.predict(test_features) / len(splits)
    workspace.add(name, oof, test)


@pytest.mark.parametrize("copy_count", [UNIQUE_ROW_COUNT // 4, UNIQUE_ROW_COUNT])
def test_only_members_that_gain_from_split_duplicates_are_errors(working_directory, copy_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2 * UNIQUE_ROW_COUNT, 5)), columns=list("abcde"))
    table["y"] = table.a + table.b + rng.normal(size=len(table))
    pd.concat([table[:UNIQUE_ROW_COUNT], table[:copy_count]]).to_csv("train.csv", index=False)
    table[UNIQUE_ROW_COUNT:].drop(columns="y").to_csv("test.csv", index=False)
    workspace = blendr.init(".", "rmse", target="y", workers=1)
    shuffled_splits = list(KFold(5, shuffle=True, random_state=0).split(workspace.y))
    forest, columns = ExtraTreesRegressor(10, min_samples_leaf=2, random_state=0), list("abcde")

    add_member(workspace, "weak", LinearRegression(), ["a"], shuffled_splits)
    add_member(workspace, "strong", LinearRegression(), columns, shuffled_splits)
    add_member(workspace, "forest", forest, columns, shuffled_splits)
    add_member(workspace, "neighbors", KNeighborsRegressor(3), columns, shuffled_splits)
    add_member(workspace, "grouped_forest", forest, columns, list(workspace.folds))

    messages = get_error_messages(workspace.audit())
    assert messages.keys() == {"forest", "neighbors"}
    assert all("split duplicate train rows" in message for message in messages.values())
