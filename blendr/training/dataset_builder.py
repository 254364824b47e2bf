"""Building the dataset of a member, with a key that is a digest of its computed values."""

from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from blendr.competition.competition import Competition
from blendr.features.base import GlobalStep, Step
from blendr.features.function import Function
from blendr.training.dataset import Dataset, build_target_and_folds, concatenate_rows, read_extra
from blendr.training.feature_sets import apply_steps
from blendr.training.fingerprint import compute_fingerprint
from blendr.training.keys import join_key
from blendr.training.label_access import contains_user_code
from blendr.training.prepared_fold import prepare_fold
from blendr.training.target_transform import TargetTransform
from blendr.training.timeline import build_timeline

MAX_CACHED_DATASET_COUNT = 6
MAX_CACHE_BYTES = 1_000_000_000  # the newest dataset is kept at any size


class _CacheEntry(NamedTuple):
    key: str
    dataset: Dataset
    has_user_code: bool


class DatasetBuilder:
    """Computes datasets, and caches the most recently used ones in memory.

    User code can read files, modules and members that no digest of the code covers. Its results are therefore
    reused only until `expire_user_features`, which `train`, `sweep`, `tune` and `grow` call first.
    """

    def __init__(self, competition: Competition) -> None:
        self.competition = competition
        self._cache: dict[str, _CacheEntry] = {}
        self._fold_digests: dict[str, str | None] = {}

    def expire_user_features(self) -> None:
        """Make the next request run the user's feature code again."""
        self._cache = {request: entry for request, entry in self._cache.items() if not entry.has_user_code}
        self._fold_digests.clear()

    def build_dataset(
        self, steps: list[GlobalStep], extra: object, sample_weight: ArrayLike | None, fold_count: int | None
    ) -> tuple[str, Dataset]:
        """Return (key, dataset) for the label-free `steps` and `train`'s `extra`, `sample_weight` and `folds`."""
        competition = self.competition
        extra_rows = read_extra(competition, extra)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        request = compute_fingerprint(steps, extra_rows, weights, fold_count)
        entry = self._cache.pop(request, None)
        if entry is None:
            target, folds = build_target_and_folds(competition, extra_rows, sample_weight, fold_count)
            timeline = build_timeline(competition, extra_rows)
            frame = apply_steps(steps, concatenate_rows(competition, extra_rows), timeline)
            dataset = Dataset(frame, target, folds, len(competition.ids), timeline)
            entry = _CacheEntry(self._compute_dataset_key(dataset), dataset, has_user_steps(steps))
        self._cache[request] = entry
        while len(self._cache) > 1 and self._is_cache_full():
            del self._cache[next(iter(self._cache))]
        return entry.key, entry.dataset

    def _is_cache_full(self) -> bool:
        total_bytes = sum(entry.dataset.nbytes for entry in self._cache.values())
        return len(self._cache) > MAX_CACHED_DATASET_COUNT or total_bytes > MAX_CACHE_BYTES

    def _compute_dataset_key(self, dataset: Dataset) -> str:
        """Digest the labelled rows and the test rows separately, so that new test rows keep the fitted models."""
        frame, target, folds = dataset.frame, dataset.target, dataset.folds
        label_values = target.task.kind, target.y, target.sample_weight
        fold_values = folds.row_folds, folds.is_time_ordered, folds.unit_ids, folds.gap, folds.split_roles
        train_count = len(target)
        train_times, test_times = np.split(dataset.timeline.times, [train_count]) if dataset.timeline else (None, None)
        training_key = compute_fingerprint(
            self._rows_key, frame.iloc[:train_count], label_values + fold_values, train_times
        )
        return join_key(training_key, compute_fingerprint(frame.iloc[train_count:], test_times))

    @cached_property
    def _rows_key(self) -> str:
        return compute_fingerprint(version("blendr"), self.competition.provenance.fingerprint["rows"])

    def compute_features_key(
        self,
        dataset_key: str,
        dataset: Dataset,
        steps: list[Step],
        transform: tuple[TargetTransform, TargetTransform] | None,
    ) -> str:
        """Return the key of the folds that the per-fold `steps` prepare from `dataset`.

        If the steps contain user code, they are run on the last fold, and the key includes their output.
        """
        code_key = compute_fingerprint(dataset_key, steps, transform)
        if not has_user_steps(steps):
            return code_key
        if code_key not in self._fold_digests:
            self._fold_digests[code_key] = _digest_last_fold(dataset, steps, transform)
        return compute_fingerprint(code_key, self._fold_digests[code_key])


def has_user_steps(steps: Sequence[Step]) -> bool:
    """Return whether `steps` run any code of the user's."""
    return any(isinstance(step, Function) for step in steps) or contains_user_code(steps)


def _digest_last_fold(
    dataset: Dataset, steps: list[Step], transform: tuple[TargetTransform, TargetTransform] | None
) -> str | None:
    train_indices, validation_indices = dataset.get_split(len(dataset.folds) - 1)
    random_state = np.random.get_state()  # `prepare_fold` seeds the global generator, which the script may be using
    try:
        fold = prepare_fold(
            dataset, steps, transform, train_indices, np.append(validation_indices, dataset.test_indices)
        )
        return compute_fingerprint(fold.data.frame)
    except Exception:  # the fit raises it again, and reports it with the member's name and fold
        return None
    finally:
        np.random.set_state(random_state)
