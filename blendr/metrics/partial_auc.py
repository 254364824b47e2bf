"""The area under a part of the ROC curve."""

import numpy as np
from typing_extensions import override

from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.metrics.base import ScanResult
from blendr.metrics.ranking import AUC
from blendr.typing import FloatArray


class _RegionAUC(AUC):
    """The area within `_region`, mapped to a score by `_offset + _slope * area`."""

    is_class_symmetric = False
    _offset = 0.0
    _slope = 1.0

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        """Return the mapped area."""
        return self._offset + self._slope * super().measure(target, decisions)

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        """Map the areas of the AUC's scan."""
        scanned = super().scan(view, target, base, steps)
        if scanned is None:
            return None
        areas, error_bounds = 1 - scanned[0], scanned[1]
        return self.perfect - self._offset - self._slope * areas, self._slope * error_bounds


class PartialAUC(_RegionAUC):
    """The area up to `max_fpr`, standardized as in `sklearn.metrics.roc_auc_score`: 0.5 by chance, and 1 at best."""

    def __init__(self, max_fpr: float) -> None:
        if not 0 < max_fpr <= 1:
            raise InputError(f"partial_auc@MAX_FPR needs 0 < MAX_FPR <= 1; got {max_fpr:g}. Write partial_auc@0.1.")
        self.name = f"partial_auc@{_format_rate(max_fpr)}"
        self._region = (float(max_fpr), 0.0)
        chance_area = max_fpr**2 / 2
        self._slope = 0.5 / (max_fpr - chance_area)
        self._offset = 0.5 - self._slope * chance_area


class PartialAUCAboveTPR(_RegionAUC):
    """The area between the ROC curve and the line TPR = `min_tpr`, which is 1 - `min_tpr` at best."""

    def __init__(self, min_tpr: float) -> None:
        if not 0 <= min_tpr < 1:
            raise InputError(
                f"partial_auc_tpr@MIN_TPR needs 0 <= MIN_TPR < 1; got {min_tpr:g}. Write partial_auc_tpr@0.8."
            )
        self.name = f"partial_auc_tpr@{_format_rate(min_tpr)}"
        self._region = (1.0, float(min_tpr))
        self.perfect = 1 - min_tpr


def _format_rate(rate: float) -> str:
    """Format `rate` without an exponent or rounding, so that the metric's name parses back to it."""
    return np.format_float_positional(rate, trim="-")
