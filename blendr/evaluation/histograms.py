"""Binned predictions, so that the report's size does not depend on the row count."""

import numpy as np
import pandas as pd

from blendr.data.target import Target
from blendr.typing import FloatArray

HISTOGRAM_BIN_COUNT = 40
MAX_TARGET_BIN_COUNT = 20
MIN_ROWS_PER_BIN = 50


def bin_target_by_prediction(target: Target, predictions: FloatArray) -> pd.DataFrame:
    """Bin `predictions`, of shape (row_count, output_count), with all outputs pooled.

    Returns
    -------
    DataFrame
        Per bin, the weighted means `predicted` and `true`, and the residuals' 10% and 90% quantiles `low` and `high`.
    """
    values = pd.DataFrame({"predicted": predictions.ravel(), "true": target.labels.ravel()}).dropna()
    weights = pd.Series(np.repeat(target.weights, target.y.shape[1]))[values.index]
    if target.task.kind == "multiclass":  # most probabilities are near 0, so quantile bins would be uninformative
        edges = np.linspace(0, 1, 11)[1:-1]
    else:
        bin_count = int(np.clip(len(target) // MIN_ROWS_PER_BIN, 3, MAX_TARGET_BIN_COUNT))
        edges = np.quantile(values["predicted"], np.linspace(0, 1, bin_count + 1)[1:-1])
    bin_ids = np.searchsorted(edges, values["predicted"])
    weighted_sums = values.mul(weights, axis=0).groupby(bin_ids).sum()
    means = weighted_sums.div(weights.groupby(bin_ids).sum(), axis=0)
    residuals = (values["true"] - values["predicted"]).groupby(bin_ids)
    return means.assign(low=residuals.quantile(0.1), high=residuals.quantile(0.9))


def compute_histograms(oof: FloatArray, test: FloatArray, is_multiclass: bool) -> pd.DataFrame:
    """Return the fraction of `oof` and of `test` predictions in each bin; for multiclass, of the top probability."""
    samples = [predictions.max(axis=1) if is_multiclass else predictions.ravel() for predictions in (oof, test)]
    low, high = np.quantile(np.concatenate(samples), [0.001, 0.999])
    edges = np.histogram_bin_edges([low, high], HISTOGRAM_BIN_COUNT)
    oof_fractions, test_fractions = (np.histogram(sample.clip(low, high), edges)[0] / len(sample) for sample in samples)
    return pd.DataFrame({"value": (edges[1:] + edges[:-1]) / 2, "oof": oof_fractions, "test": test_fractions})
