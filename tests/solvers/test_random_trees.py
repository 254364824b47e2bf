"""The default blend's booster and its features, against scikit-learn and NumPy."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from blendr.arrays.prediction_view import PredictionView
from blendr.blenders.disagreement import compute_disagreement
from blendr.solvers.random_trees import TreeParameters, fit_random_trees


def fit_squared_error(features, y, tree_count, parameters, seed=0):
    def compute_derivatives(scores):
        return scores - y, np.ones(len(y))

    return fit_random_trees(features, np.zeros(len(y)), compute_derivatives, tree_count, parameters, seed)


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_equals_a_best_first_tree_on_its_candidate_splits(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(5000, 6)).astype(np.float32)
    y = features[:, 0] * features[:, 1] + features[:, 2] + rng.normal(size=5000)
    trees = fit_squared_error(features, y, 1, TreeParameters(1.0, 8, 50, 1e-9), seed)
    outcomes = features[:, trees.split_features[0]] > trees.thresholds[0]
    expected = DecisionTreeRegressor(max_leaf_nodes=8, min_samples_leaf=50).fit(outcomes, y).predict(outcomes)
    assert trees.predict(features) == pytest.approx(expected, abs=1e-8)


def test_boosting_learns_an_interaction_that_holds_on_new_rows():
    features, new_features = np.random.default_rng(0).uniform(-1, 1, (2, 4000, 4)).astype(np.float32)
    trees = fit_squared_error(features, features[:, 0] * features[:, 1], 60, TreeParameters(0.2, 16, 20, 1.0))
    expected = new_features[:, 0] * new_features[:, 1]
    assert np.mean((trees.predict(new_features) - expected) ** 2) < 0.05 * expected.var()


@pytest.mark.parametrize("row_step", [1, 3], ids=["contiguous", "sampled"])
def test_disagreement_features_match_numpy(row_step):
    rng = np.random.default_rng(0)
    values, members, rows = rng.normal(size=(7, 2, 4000)), np.array([5, 0, 3, 2]), np.arange(10, 3900, row_step)
    blend = rng.normal(size=(len(rows), 2))
    view = PredictionView.from_array(values).select_members(members)
    differences = (values[members][:, :, rows] - blend.T) / 2
    statistics = [function(differences, axis=0) for function in (np.std, np.mean, np.min, np.max)]
    expected = [blend.T / 2, *statistics, np.indices(blend.T.shape)[0], differences[2], differences[0]]
    np.testing.assert_allclose(compute_disagreement(view, rows, blend, np.array([3, 5]), 2.0), expected, atol=1e-4)
