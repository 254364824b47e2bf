"""A standardized sample of each member's rows, for the checks that look for gross faults."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from blendr.typing import FloatArray, IntArray

MIN_ROW_COUNT = 100  # on fewer rows, no statistical finding is an error
STRONG_CORRELATION = 0.5
WINSORIZED_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class MemberPredictions:
    """One member, as the checks receive it.

    Attributes
    ----------
    name : str
    oof : ndarray of shape (row_count, output_count)
        The scored rows only.
    test : ndarray of shape (test_row_count, output_count) or None
    is_verified : bool
        Whether blendr trained it on these folds from features that read no labels. If so, it is not tested for leaks.
    row_folds : ndarray of shape (row_count,) or None
        The folds that it was imported with.
    """

    name: str
    oof: FloatArray
    test: FloatArray | None = None
    is_verified: bool = False
    row_folds: IntArray | None = None


class StandardizedPredictions:
    """Sampled OOF predictions, test predictions or targets.

    Attributes
    ----------
    values : ndarray of shape (row_count, output_count)
    z_scores : ndarray of shape (output_count, row_count)
        Each output with mean 0 and standard deviation 1; all 0 if it is constant.
    standard_deviations : ndarray of shape (output_count,)
    is_constant : bool
    """

    def __init__(self, values: FloatArray, winsorize: bool) -> None:
        self.values = values
        with np.errstate(all="ignore"):  # the check for gaps reports what is not finite
            z_scores = np.array((values - values[0]).T, dtype=np.float32, order="C")  # a constant is exactly 0
            if winsorize:  # so that a few outliers do not dominate the correlations
                sorted_values = np.sort(z_scores[:, :: max(1, len(values) // 1000)], axis=1)
                tail_count = int(WINSORIZED_FRACTION * sorted_values.shape[1])
                np.clip(z_scores, sorted_values[:, [tail_count]], sorted_values[:, [-1 - tail_count]], out=z_scores)
                z_scores -= z_scores[:, :1].copy()
            z_scores -= z_scores.mean(axis=1, keepdims=True)
            self.standard_deviations = np.sqrt(np.einsum("ij,ij->i", z_scores, z_scores) / len(values))
            z_scores /= np.where(self.standard_deviations > 0, self.standard_deviations, 1)[:, None]
        self.z_scores: FloatArray = z_scores
        self.is_constant = not self.standard_deviations.any()

    def __len__(self) -> int:
        return len(self.values)


@dataclass(eq=False)
class MemberSample:
    """A member with its sampled rows."""

    name: str
    predictions: MemberPredictions
    oof: StandardizedPredictions
    test: StandardizedPredictions | None
    target_correlation: float


@dataclass(eq=False)
class Peers:
    """Other members, whose median z-scores stand for what an ordinary model predicts."""

    members: list[MemberSample]

    @cached_property
    def _test_z_scores(self) -> list[FloatArray]:
        return [member.test.z_scores for member in self.members if member.test is not None]

    @cached_property
    def oof(self) -> FloatArray:
        """The median over the same members as in `test`, of shape (output_count, row_count)."""
        members = [member for member in self.members if member.test is not None] or self.members
        return _compute_centered_median([member.oof.z_scores for member in members])

    @cached_property
    def test(self) -> FloatArray | None:
        """The median over the members with test predictions, or None if there are none."""
        return _compute_centered_median(self._test_z_scores) if self._test_z_scores else None

    @cached_property
    def test_predictions_agree(self) -> bool:
        """Whether two peers agree on the test rows, so that a third which differs is the one at fault."""
        return any(compute_correlation(*pair) > STRONG_CORRELATION for pair in combinations(self._test_z_scores, 2))


def compute_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return the correlation of two centered arrays; 0 if either is constant."""
    squared_norm_product = float(np.vdot(first, first)) * float(np.vdot(second, second))
    return float(np.vdot(first, second) / np.sqrt(squared_norm_product)) if squared_norm_product > 0 else 0.0


def get_correlation_threshold(row_count: int) -> float:
    """Return the correlation that is 5 standard errors from 0."""
    return float(5 / np.sqrt(row_count))


def _compute_centered_median(arrays: list[FloatArray]) -> FloatArray:
    # A partial bubble sort of whole arrays is several times faster than numpy's median over so short an axis.
    arrays, count = list(arrays), len(arrays)
    for end in range(count - 1, max(0, count // 2 - 2), -1):
        for index in range(end):
            first, second = arrays[index], arrays[index + 1]
            arrays[index], arrays[index + 1] = np.minimum(first, second), np.maximum(first, second)
    median: FloatArray = (arrays[count // 2] + arrays[(count - 1) // 2]) / 2
    median -= median.mean(axis=1, keepdims=True)
    return median
