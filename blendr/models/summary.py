"""What a fitted model reports about itself: feature importances and the number of rounds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class FitSummary:
    """The result of a fitted model's optional `summarize` method.

    Attributes
    ----------
    feature_importances : dict of str to float
        By column of the member's features, largest first, with a sum of 1. Columns without importance are omitted,
        so it is empty for a model that has no such measure.
    round_count : int or None
        The boosting rounds or training epochs that the model uses.
    """

    feature_importances: dict[str, float] = field(default_factory=dict)
    round_count: int | None = None


def summarize_fit(model: object) -> FitSummary:
    """Return `model.summarize()`, or an empty summary for a fitted model without that method."""
    summary: FitSummary = model.summarize() if hasattr(model, "summarize") else FitSummary()
    return summary


def sum_importances(importances: Iterable[tuple[str | None, float]]) -> dict[str, float]:
    """Return each column's fraction of the total of (column name, importance) pairs. The name None is skipped."""
    totals: dict[str, float] = defaultdict(float)
    for name, importance in importances:
        if name is not None and importance > 0:
            totals[name] += float(importance)
    total = sum(totals.values())
    return {name: totals[name] / total for name in sorted(totals, key=totals.__getitem__, reverse=True)}


def average_summaries(summaries: Sequence[FitSummary]) -> FitSummary:
    """Return the mean importances and the mean round count of several fits."""
    importances = sum_importances(pair for summary in summaries for pair in summary.feature_importances.items())
    round_counts = [summary.round_count for summary in summaries if summary.round_count is not None]
    return FitSummary(importances, round(float(np.mean(round_counts))) if round_counts else None)
