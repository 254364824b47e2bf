"""scikit-learn's trees, forests and boosters."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from blendr.models.base import Params
from blendr.models.estimator import SklearnFamily
from blendr.models.estimator_parameters import Estimator
from blendr.models.training_data import TrainingData

if TYPE_CHECKING:
    from optuna import Trial

MAX_ROWS_PER_TREE = 40_000
NODE_BYTES = 80
EARLY_STOPPING_PARAMETERS = ("n_iter_no_change", "validation_fraction", "scoring", "tol")


def _create_for_task(family: str, data: TrainingData, **params: object) -> Estimator:
    """Return the classifier of `family` for one target with classes, and otherwise its regressor."""
    from sklearn import ensemble, tree

    task = data.target.task
    suffix = "Classifier" if task.is_classification and task.target_count == 1 else "Regressor"
    module = tree if family == "DecisionTree" else ensemble
    return getattr(module, family + suffix)(**params)


def _get_default_tree_count(row_count: int) -> int:
    return int(np.clip(1_500_000 // max(row_count, 1), 80, 200))


def _get_loss_params(data: TrainingData) -> Params:
    return {"loss": "absolute_error"} if data.loss_name == "absolute" else {}


class Tree(SklearnFamily):
    """A single decision tree.

    Parameters
    ----------
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    **params
        Parameters of scikit-learn's `DecisionTreeClassifier` or `DecisionTreeRegressor`.
    """

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return a tree of depth 8."""
        return _create_for_task("DecisionTree", data, max_depth=8, min_samples_leaf=20)

    def space(self, trial: "Trial") -> Params:
        """Suggest the depth."""
        return {"max_depth": trial.suggest_int("max_depth", 2, 16)}


class RandomForest(SklearnFamily):
    """A random forest. Of k features, a split considers sqrt(k) for classification and k/3 for regression.

    Parameters
    ----------
    max_rows : int, optional
        With more training rows, fit a random sample of this size. By default, each tree samples at most 40,000.
    **params
        Parameters of scikit-learn's `RandomForestClassifier` or `RandomForestRegressor`.
    """

    family: ClassVar[str] = "RandomForest"
    classification_max_features: ClassVar[str | float] = "sqrt"
    regression_max_features: ClassVar[float] = 1 / 3

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return a forest of 80 to 200 trees: fewer for more rows."""
        is_classification = data.target.task.is_classification
        forest = _create_for_task(
            self.family,
            data,
            n_estimators=_get_default_tree_count(len(data)),
            max_features=self.classification_max_features if is_classification else self.regression_max_features,
            min_samples_leaf=5 if data.loss_name == "binary" else 2,
        )
        if len(data) > MAX_ROWS_PER_TREE and self.library_params.get("bootstrap", True):
            forest.set_params(bootstrap=True, max_samples=MAX_ROWS_PER_TREE)
        return forest

    def estimate_memory_bytes(self, row_count: int, column_count: int, output_count: int) -> int:
        """Add scikit-learn's trees and their compact copy."""
        tree_count = self.library_params.get("n_estimators", _get_default_tree_count(row_count))
        nodes_per_tree = min(row_count, MAX_ROWS_PER_TREE)
        forest_bytes = int(tree_count) * nodes_per_tree * (NODE_BYTES + 12 * output_count)
        return super().estimate_memory_bytes(row_count, column_count, output_count) + forest_bytes

    def space(self, trial: "Trial") -> Params:
        """Suggest the features per split and the leaf size."""
        return {
            "max_features": trial.suggest_float("max_features", 0.1, 1, step=0.05),
            "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 50, log=True),
        }


class ExtraTrees(RandomForest):
    """Extremely randomized trees. Random thresholds are cheap, so a split considers more features.

    Parameters
    ----------
    max_rows : int, optional
        With more training rows, fit a random sample of this size. By default, each tree samples at most 40,000.
    **params
        Parameters of scikit-learn's `ExtraTreesClassifier` or `ExtraTreesRegressor`.
    """

    family = "ExtraTrees"
    classification_max_features = 0.4
    regression_max_features = 0.6


class AdaBoost(SklearnFamily):
    """AdaBoost on decision trees, with calibrated probabilities.

    Parameters
    ----------
    max_rows : int or None, default 30,000
        With more training rows, fit a random sample of this size.
    **params
        Parameters of scikit-learn's `AdaBoostClassifier` or `AdaBoostRegressor`.
    """

    max_rows = 30_000
    requires_calibration = True
    is_single_target = True

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return 100 rounds of trees of depth 4."""
        weak_learner = _create_for_task("DecisionTree", data, max_depth=4, max_features=0.5)
        return _create_for_task("AdaBoost", data, estimator=weak_learner, n_estimators=100, learning_rate=0.1)


class GradientBoosting(SklearnFamily):
    """Gradient-boosted trees with exact splits.

    Parameters
    ----------
    max_rows : int or None, default 30,000
        With more training rows, fit a random sample of this size.
    **params
        Parameters of scikit-learn's `GradientBoostingClassifier` or `GradientBoostingRegressor`.
    """

    max_rows = 30_000
    is_single_target = True

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return 150 rounds of trees of depth 4."""
        return _create_for_task(
            "GradientBoosting",
            data,
            learning_rate=0.06,
            n_estimators=150,
            max_depth=4,
            min_samples_leaf=10,
            subsample=0.7,
            max_features=0.3,
            **_get_loss_params(data),
        )


class HistGradientBoosting(SklearnFamily):
    """scikit-learn's histogram-based gradient boosting.

    Parameters
    ----------
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    **params
        Parameters of `HistGradientBoostingClassifier` or `HistGradientBoostingRegressor`.
    """

    matrix_form = "ordinal_encoded"
    categorical_parameter = "categorical_features"
    is_single_target = True

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return 150 rounds, with early stopping only if the user configures it."""
        # Its early stopping holds out random rows, which would split groups and ignore time.
        configures_early_stopping = self.library_params.keys() & EARLY_STOPPING_PARAMETERS
        return _create_for_task(
            "HistGradientBoosting",
            data,
            learning_rate=0.05,
            max_iter=150,
            max_features=0.5,
            l2_regularization=2,
            early_stopping="auto" if configures_early_stopping else False,
            categorical_features=data.features.category_indices or None,
            **_get_loss_params(data),
        )
