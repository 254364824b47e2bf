"""The input of every check."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from blendr.audit.moments import Moments, compute_moments
from blendr.audit.samples import MemberPredictions, MemberSample, Peers, StandardizedPredictions, compute_correlation
from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.metrics.base import Metric
from blendr.typing import BoolArray, IntArray

MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_ROW_COUNT = 2_000, 10_000
MAX_SAMPLE_ELEMENT_COUNT = 100_000  # rows times outputs, so a task with many classes samples fewer rows
MAX_PEER_COUNT = 7


def sample_rows(row_count: int, sample_size: int) -> IntArray:
    """Return `sample_size` ascending row indices: at least `MIN_SAMPLE_ROW_COUNT`, and at most `row_count`."""
    sample_size = min(max(sample_size, MIN_SAMPLE_ROW_COUNT), row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, sample_size, replace=False))


class AuditContext:
    """The members, their target and folds, and what the checks compute from them in common.

    Attributes
    ----------
    members : list of MemberSample
        The members without an error so far.
    sample_indices : ndarray of shape (sample_row_count,)
        The rows of `target` and `folds` that every sample holds.
    target_sample : StandardizedPredictions
    duplicate_ids : ndarray of shape (row_count,) or None
        Equal for duplicate rows that must share a fold.
    """

    def __init__(
        self,
        members: Sequence[MemberPredictions],
        target: Target,
        metric: Metric,
        folds: Folds,
        duplicate_ids: IntArray | None = None,
    ) -> None:
        self.duplicate_ids = duplicate_ids
        self.target, self.task, self.metric, self.folds = target, target.task, metric, folds
        test_row_count = max((len(member.test) for member in members if member.test is not None), default=0)
        self.sample_indices = self._sample_rows(len(target))
        self._test_sample_indices = self._sample_rows(test_row_count)
        self._winsorize = not self.task.is_classification
        self.target_sample = StandardizedPredictions(target.y[self.sample_indices], self._winsorize)
        self.members = [self._sample_member(member) for member in members]
        self._select_reference_members()

    def _sample_rows(self, row_count: int) -> IntArray:
        sample_size = MAX_SAMPLE_ELEMENT_COUNT // self.task.output_count
        return sample_rows(row_count, min(sample_size, MAX_SAMPLE_ROW_COUNT))

    def _sample_member(self, member: MemberPredictions) -> MemberSample:
        oof, test = StandardizedPredictions(member.oof[self.sample_indices], self._winsorize), None
        if member.test is not None:
            test = StandardizedPredictions(member.test[self._test_sample_indices], self._winsorize)
        target_correlation = compute_correlation(oof.z_scores, self.target_sample.z_scores)
        return MemberSample(member.name, member, oof, test, target_correlation)

    @cached_property
    def moment_members(self) -> list[MemberSample]:
        """The members that `moments` indexes: those that remain at first use and are not constant."""
        return [member for member in self.members if not member.oof.is_constant]

    @cached_property
    def moments(self) -> Moments:
        """The moments of the `moment_members` on all rows."""
        oof = [member.predictions.oof for member in self.moment_members]
        test = [member.predictions.test for member in self.moment_members]
        return compute_moments(oof, test, self.target, self.metric.transform_values, self.folds.unit_ids)

    @property
    def verified_mask(self) -> BoolArray:
        """Which of the `moment_members` are verified."""
        return np.array([member.predictions.is_verified for member in self.moment_members], dtype=bool)

    @property
    def remaining_mask(self) -> BoolArray:
        """Which of the `moment_members` have no error so far."""
        remaining_members = set(self.members)
        return np.array([member in remaining_members for member in self.moment_members], dtype=bool)

    def exclude_members(self, names: Collection[str]) -> None:
        """Remove the named members from `members` and from the peers of later checks."""
        self.members = [member for member in self.members if member.name not in names]
        if any(member.name in names for member in self._reference_members):
            self._select_reference_members()

    def _select_reference_members(self) -> None:
        """Select members from across the better half: the very best may be the ones that leak."""
        candidates = [member for member in self.members if not member.oof.is_constant]
        candidates = [member for member in candidates if np.isfinite(member.target_correlation)]
        tested_candidates = [member for member in candidates if member.test is not None]
        if len(tested_candidates) > 2:
            candidates = tested_candidates
        candidates.sort(key=lambda member: -member.target_correlation)
        candidates = candidates[: max(MAX_PEER_COUNT, len(candidates) // 2)]
        indices = np.linspace(0, len(candidates) - 1, min(MAX_PEER_COUNT, len(candidates))).round().astype(int)
        self._reference_members = [candidates[index] for index in indices]
        self._peers_cache: dict[str | None, Peers] = {}

    def get_peers(self, member: MemberSample) -> Peers | None:
        """Return the reference members other than `member`, or None if there are none."""
        key = member.name if member in self._reference_members else None
        if key not in self._peers_cache:
            self._peers_cache[key] = Peers([peer for peer in self._reference_members if peer is not member])
        return self._peers_cache[key] if self._peers_cache[key].members else None
