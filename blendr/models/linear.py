"""Linear models and the support vector machine, on scaled features and a standardized target."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from blendr.models.base import Model, Params
from blendr.models.context import FitContext
from blendr.models.estimator import SklearnFamily
from blendr.models.estimator_fitting import fit_estimator
from blendr.models.estimator_parameters import Estimator
from blendr.models.fitted import FittedModel, fit_on_standardized_target
from blendr.models.training_data import TrainingData

if TYPE_CHECKING:
    from optuna import Trial


@dataclass(repr=False, eq=False)
class Linear(Model):
    """Ridge regression for values, and logistic regression for classes.

    Parameters
    ----------
    alpha : float, default 1
        The strength of the L2 penalty.
    max_rows : int or None, default 200,000
        With more training rows, fit a random sample of this size.
    """

    alpha: float = 1.0
    max_rows: int | None = field(default=200_000, kw_only=True)

    is_single_target = True

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return the scikit-learn estimator for the task."""
        from sklearn.linear_model import LogisticRegression, Ridge

        if data.target.task.is_classification:
            return LogisticRegression(C=1 / self.alpha, max_iter=150)
        return Ridge(self.alpha)

    def space(self, trial: "Trial") -> Params:
        """Suggest the penalty."""
        return {"alpha": trial.suggest_float("alpha", 0.01, 1000, log=True)}

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Fit the coefficients."""
        from sklearn.exceptions import ConvergenceWarning

        fit = partial(fit_estimator, self.create_estimator(data), "scaled")
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return fit_on_standardized_target(fit, data, context)


@dataclass(repr=False, eq=False)
class Lasso(Linear):
    """Linear or logistic regression with an L1 penalty, which sets some coefficients to 0.

    Parameters
    ----------
    alpha : float, default 10
        The strength of the penalty, relative to the loss summed over the rows.
    max_rows : int or None, default 50,000
        With more training rows, fit a random sample of this size.
    """

    alpha: float = 10.0
    max_rows: int | None = field(default=50_000, kw_only=True)

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return the scikit-learn estimator for the task."""
        from sklearn import linear_model

        if not data.target.task.is_classification:
            return linear_model.Lasso(self.alpha / len(data), precompute=True)
        logistic = linear_model.LogisticRegression(C=1 / self.alpha, l1_ratio=1, solver="saga", tol=1e-3, max_iter=30)
        if logistic.get_params().get("penalty") == "l2":  # before scikit-learn 1.8, l1_ratio needs this penalty
            logistic.set_params(penalty="elasticnet")
        return logistic


class SVM(SklearnFamily):
    """A support vector machine with a Gaussian kernel, and calibrated probabilities.

    Parameters
    ----------
    max_rows : int or None, default 6,000
        With more training rows, fit a random sample of this size.
    **params
        Parameters of scikit-learn's `SVC` or `SVR`.
    """

    max_rows = 6000
    matrix_form = "importance_scaled"
    is_single_target = True

    def create_estimator(self, data: TrainingData) -> Estimator:
        """Return `SVC` or `SVR`."""
        from sklearn.svm import SVC, SVR

        return SVC(C=3) if data.target.task.is_classification else SVR()

    def space(self, trial: "Trial") -> Params:
        """Suggest the inverse penalty and the kernel coefficient."""
        return {
            "C": trial.suggest_float("C", 0.1, 100, log=True),
            "gamma": trial.suggest_float("gamma", 0.05, 5, log=True),
        }

    def estimate_memory_bytes(self, row_count: int, column_count: int, output_count: int) -> int:
        """Add libsvm's kernel cache."""
        cache_bytes = min(int(self.library_params.get("cache_size", 200) * 2**20), 4 * row_count**2)
        return super().estimate_memory_bytes(row_count, column_count, output_count) + cache_bytes

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Fit the support vectors."""
        return fit_on_standardized_target(super().fit, data, context)
