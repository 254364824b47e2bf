"""The results of `Diversity` without its pool. Reading them needs neither the predictions nor the blenders."""

from dataclasses import dataclass

import pandas as pd


@dataclass
class LossDecomposition:
    """`members_loss - diversity = blend_loss`, for a weighted average under the surrogate `loss`."""

    loss: str
    of: str  # describes the weights
    members_loss: float
    diversity: float
    blend_loss: float


@dataclass(frozen=True, eq=False)
class DiversityTables:
    """The attributes of `Diversity` with the same names, and the row count of its pool."""

    split: LossDecomposition
    members: pd.DataFrame
    sources: pd.DataFrame
    correlations: pd.DataFrame
    row_count: int
