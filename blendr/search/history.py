"""What the search has tried and measured, kept on disk so that a later call resumes it."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from blendr.errors import StoreError
from blendr.files import write_atomically
from blendr.typing import FloatArray

DECAY = 0.9  # per outcome: older gains were measured against weaker blends
MIN_RATE_RATIO = 0.25  # so that an action with a low measured rate is still sampled


@dataclass
class SearchHistory:
    """The record of one workspace's search.

    Attributes
    ----------
    finished : list of str
        The keys of the proposals that were stored or rejected.
    outcomes : list of (action, gain, seconds)
        The relative loss reduction and the training time of each searched candidate, oldest first.
    unit_seconds : dict of str to float
        For each measured entry of the portfolio, its seconds per fit divided by its relative cost.
    """

    finished: list[str] = field(default_factory=list)
    outcomes: list[tuple[str, float, float]] = field(default_factory=list)
    unit_seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "SearchHistory":
        """Return the history at `path`, or an empty one if the file is absent or corrupt."""
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(path.read_bytes()))
        return cls()

    def write(self, path: Path) -> None:
        """Replace the file at `path`. A full disk is reported when a member is saved."""
        with suppress(StoreError), write_atomically(path) as file:
            file.write(json.dumps(asdict(self)).encode())

    def estimate_fit_seconds(self, relative_cost: float) -> float | None:
        """Return the seconds of one fit of `relative_cost`, or None before the first measurement."""
        return relative_cost * float(np.median(list(self.unit_seconds.values()))) if self.unit_seconds else None

    def _compute_recency_weights(self) -> FloatArray:
        return DECAY ** np.arange(len(self.outcomes))[::-1]

    def compute_mean_rate(self) -> float:
        """Return the recent gain per second of all actions, or 0 if there is no outcome."""
        if not self.outcomes:
            return 0.0
        gain, seconds = self._compute_recency_weights() @ [outcome[1:] for outcome in self.outcomes]
        return float(gain / seconds)

    def compute_rate_ratio(self, action: str) -> float:
        """Return the recent gain per second of `action`, divided by that of all actions.

        One average outcome is added to the action's own, so the ratio is 1 for an action that was not tried lately.
        """
        weights = self._compute_recency_weights()
        gains = np.array([gain for _, gain, _ in self.outcomes])
        seconds = np.array([duration for _, _, duration in self.outcomes])
        if not gains.any():
            return 1.0
        action_weights = weights * [name == action for name, _, _ in self.outcomes]
        mean_gain, mean_seconds = np.average(gains, weights=weights), np.average(seconds, weights=weights)
        rate = (action_weights @ gains + mean_gain) / (action_weights @ seconds + mean_seconds)
        return max(float(rate / self.compute_mean_rate()), MIN_RATE_RATIO)
