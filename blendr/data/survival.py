"""Encode censored survival times as one risk score per row, which any regression model can fit."""

import numpy as np

from blendr.typing import BoolArray, FloatArray

TIME_COLUMN, EVENT_COLUMN = "<survival time>", "<event>"  # entries of `Target.columns`


def compute_risk_scores(times: FloatArray, event_mask: BoolArray, weights: FloatArray) -> FloatArray:
    """Compute Peto's scores: the expected fraction of rows that outlive a row, under the Kaplan-Meier estimate.

    Unlike the time itself, the score is bounded and does not treat a censored row as an early event.

    Parameters
    ----------
    times : ndarray of shape (row_count,)
        The time of the event, or of censoring.
    event_mask : ndarray of shape (row_count,)
        False for censored rows.
    weights : ndarray of shape (row_count,)

    Returns
    -------
    ndarray of shape (row_count, 1)
        From 0 to 1. An earlier event has a higher score.
    """
    time_codes = np.unique(times, return_inverse=True)[1]
    at_risk_weights = np.bincount(time_codes, weights)[::-1].cumsum()[::-1]
    hazards = np.bincount(time_codes, weights * event_mask) / np.where(at_risk_weights > 0, at_risk_weights, 1)
    survival = np.cumprod(1 - hazards)
    previous_survival = np.append(1.0, survival[:-1])
    # A censored row's event is equally likely at any rank among the survivors.
    scores = (survival[time_codes] + event_mask * previous_survival[time_codes]) / 2
    return np.asarray(scores[:, None], dtype=np.float64)
