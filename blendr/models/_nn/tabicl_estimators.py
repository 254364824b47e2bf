"""The estimators of `tabicl`, with clear loading errors and bounded threads. Importing this module imports PyTorch."""

from collections.abc import Callable
from functools import partial
from pickle import UnpicklingError
from typing import TYPE_CHECKING, Self

import numpy as np
from tabicl import TabICLClassifier, TabICLRegressor

from blendr.errors import InputError
from blendr.models._nn.pytorch import limit_torch_threads
from blendr.models.threads import get_prediction_thread_count, split_into_blocks
from blendr.typing import AnyArray, FloatArray

MIN_BLOCK_ROW_COUNT = 10_000


if TYPE_CHECKING:
    from tabicl import TabICLClassifier as _MixinBase
else:
    _MixinBase = object


class _EstimatorMixin(_MixinBase):  # type: ignore[misc]
    def _load_model(self) -> None:
        """Load the checkpoint. The library passes `weights_only=True`, so the file cannot run code."""
        source = self.model_path or f"{self.checkpoint_version} from the Hugging Face Hub"
        try:
            super()._load_model()
        except (OSError, ValueError) as error:
            raise InputError(
                f"TabICL cannot read {source}. Pass a copy of the file as TabICL(checkpoint=PATH). ({error})"
            ) from error
        except (UnpicklingError, EOFError, RuntimeError, AssertionError, LookupError, TypeError) as error:
            raise InputError(
                f"{source} is not a TabICL checkpoint that holds only tensors and a configuration. Download it again."
            ) from error
        is_classifier = isinstance(self, TabICLClassifier)
        if is_classifier != (self.model_.max_classes > 0):
            expected_kind = "classifier" if is_classifier else "regressor"
            raise InputError(f"This target needs the checkpoint of a TabICL {expected_kind}; {source} is not one.")

    def fit(self, rows: FloatArray, y: AnyArray) -> Self:
        super().fit(rows, y)
        self.device = "cpu"  # read only when this object is unpickled
        return self

    def _predict_blocks(self, predict: Callable[[FloatArray], FloatArray], rows: FloatArray) -> FloatArray:
        # Each block encodes the training rows again, so it is at least as large as they are.
        blocks = split_into_blocks(len(rows), max(MIN_BLOCK_ROW_COUNT, self.n_samples_in_))
        with limit_torch_threads(get_prediction_thread_count()):
            return np.concatenate([predict(rows[block]) for block in blocks])


class Classifier(_EstimatorMixin, TabICLClassifier):  # type: ignore[misc]
    """TabICL's classifier."""

    def predict_proba(self, rows: FloatArray) -> FloatArray:
        """Return probabilities of shape (row_count, class_count)."""
        return self._predict_blocks(super().predict_proba, rows)


class MeanRegressor(_EstimatorMixin, TabICLRegressor):  # type: ignore[misc]
    """TabICL's regressor, which predicts the mean of its predictive distribution."""

    statistic = "mean"

    def predict(self, rows: FloatArray) -> FloatArray:
        """Return values of shape (row_count,)."""
        return self._predict_blocks(partial(super().predict, output_type=self.statistic), rows)


class MedianRegressor(MeanRegressor):
    """The same regressor for the median."""

    statistic = "median"


ESTIMATOR_CLASSES = {
    "binary": Classifier,
    "multiclass": Classifier,
    "squared": MeanRegressor,
    "absolute": MedianRegressor,
}
