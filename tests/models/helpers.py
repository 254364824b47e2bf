"""One fold for a model to fit and predict."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.features.fold_data import FoldData, LabeledFoldData
from blendr.models.base import fit_model
from blendr.models.context import FitContext
from blendr.models.estimator import as_model
from blendr.models.threads import limit_prediction_threads
from blendr.models.training_data import TrainingData


@dataclass
class Fold:
    """`frame` holds the rows of `target`, and then the test rows. `init_score` covers all of them."""

    frame: pd.DataFrame
    target: Target
    folds: Folds | None = None
    init_score: np.ndarray | None = None
    prefers_median: bool = False
    context: FitContext = field(default_factory=FitContext)

    def build_data(self):
        """Return (training data, test rows)."""
        train_count = len(self.target)
        folds = Folds(np.zeros(train_count, int)) if self.folds is None else self.folds
        train_score, test_score = (None, None) if self.init_score is None else np.split(self.init_score, [train_count])
        source = LabeledFoldData(self.frame[:train_count], self.target, folds)
        features = source.select_rows(np.arange(train_count)).with_init_score(train_score)
        test_rows = FoldData(self.frame[train_count:].reset_index(drop=True), source.preprocessor)
        return TrainingData(features, self.target, folds, self.prefers_median), test_rows.with_init_score(test_score)

    def with_context(self, **changes):
        return replace(self, context=replace(self.context, **changes))


def fit(model, fold):
    """Return the fitted model and the test rows."""
    model = as_model(model)
    model.check()
    data, test_rows = fold.build_data()
    return fit_model(model, data, fold.context), test_rows


def predict(model, fold):
    fitted_model, test_rows = fit(model, fold)
    with limit_prediction_threads(1):
        return fitted_model.predict(test_rows)
