"""The input of a blender: OOF predictions, target, metric and folds.

Rows are sorted into blocks by fold, so that any fold's training rows are a zero-copy view and results can be cached.
A *member index* is a position in `Pool.names`; a *view index* is a position among the selected members.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from blendr.arrays import threads
from blendr.arrays.prediction_view import PredictionView
from blendr.arrays.streamed_view import StreamedView
from blendr.data.folds import Folds
from blendr.data.target import Target
from blendr.metrics.base import Metric
from blendr.metrics.correlation import compute_mid_ranks
from blendr.metrics.losses import LogisticLoss, Loss, MappedLoss, SoftmaxLoss, SquaredLoss
from blendr.metrics.squared import to_log
from blendr.pool.cache_keys import make_cache_key
from blendr.pool.inputs import MemberLoader, load_members
from blendr.pool.spaces import Space, create_space
from blendr.typing import BoolArray, FloatArray, IntArray

T = TypeVar("T")
MAX_FOLD_COUNT = 10  # further folds are merged, since nested fits grow with the square of their number
MIN_VALIDATION_ROW_COUNT = 80_000
UNDEFINED_ERROR = 1e100  # worse than any defined error, yet finite
BLOCKS_PER_FOLD = 3  # used if the training rows can be a single fold, which must then be split further


@dataclass(frozen=True, eq=False)
class RowLayout:
    """The pool's row order, in which each fold is one or more contiguous blocks.

    Attributes
    ----------
    row_indices : ndarray of shape (row_count,)
        The input index of each sorted row.
    block_offsets : ndarray of shape (block_count + 1,)
        Block b covers the sorted rows from `block_offsets[b]` to `block_offsets[b + 1]`.
    block_folds : ndarray of shape (block_count,)
        The fold of each block.
    folds : Folds
        The folds of the sorted rows.
    input_row_count : int
        Number of input rows, including those that the pool excludes.
    """

    row_indices: IntArray
    block_offsets: IntArray
    block_folds: IntArray
    folds: Folds
    input_row_count: int

    @classmethod
    def from_folds(cls, folds: Folds, row_indices: IntArray) -> "RowLayout":
        """Sort the input rows `row_indices` by fold."""
        selected_folds = folds.select_rows(row_indices)
        row_folds = np.searchsorted(selected_folds.fold_ids, selected_folds.row_folds)
        if not folds.is_time_ordered:
            row_folds %= MAX_FOLD_COUNT
        row_blocks: IntArray = row_folds * BLOCKS_PER_FOLD
        if folds.is_time_ordered or len(selected_folds.fold_ids) < 3:
            for fold in range(row_folds.max() + 1):
                fold_indices = np.flatnonzero(row_folds == fold)
                row_blocks[fold_indices] += selected_folds.select_rows(fold_indices).partition_rows(BLOCKS_PER_FOLD)
        row_blocks = selected_folds.split_blocks_at_gaps(row_blocks)
        order = np.argsort(row_blocks.astype(np.uint16), kind="stable")  # 16 bits allow a radix sort
        block_sizes = np.bincount(row_blocks)
        block_offsets = np.append(0, block_sizes[block_sizes > 0].cumsum())
        return cls(
            row_indices=row_indices[order],
            block_offsets=block_offsets,
            block_folds=row_folds[order[block_offsets[:-1]]],
            folds=selected_folds.select_rows(order),
            input_row_count=len(folds.row_folds),
        )

    @classmethod
    def from_single_block(cls, row_indices: IntArray, input_row_count: int) -> "RowLayout":
        """Put the input rows `row_indices` in one block, for a fit that needs no validation rows."""
        return cls(
            row_indices=row_indices,
            block_offsets=np.array([0, len(row_indices)]),
            block_folds=np.zeros(1, int),
            folds=Folds(np.zeros(len(row_indices), np.int8)),
            input_row_count=input_row_count,
        )

    @cached_property
    def _time_ranges(self) -> tuple[FloatArray, FloatArray]:
        """The earliest and the latest time rank in each block."""
        time_ranks, starts = np.asarray(self.folds.time_ranks), self.block_offsets[:-1]
        return np.minimum.reduceat(time_ranks, starts), np.maximum.reduceat(time_ranks, starts)

    def precedes_gap(self, blocks: IntArray, validation_block: int) -> BoolArray:
        """Return the mask of `blocks` that end more than `folds.gap` before `validation_block`; all if no gap."""
        if not self.folds.gap:
            return np.ones(len(blocks), dtype=bool)
        first_ranks, last_ranks = self._time_ranges
        return np.asarray(last_ranks[blocks] < first_ranks[validation_block] - self.folds.gap)

    def get_row_ranges(self, blocks: tuple[int, ...]) -> IntArray:
        """Return the (start, stop) of each of `blocks`, with shape (block_count, 2)."""
        return np.array([self.block_offsets[block : block + 2] for block in blocks])


@dataclass(frozen=True, eq=False)
class FoldTest:
    """Every member's predictions on a sample of test rows.

    The rows of `view` are 1 + fold_count runs of `sample_row_count`: the fold models' average, then each fold model.
    """

    view: PredictionView
    sample_row_count: int

    @property
    def fold_count(self) -> int:
        """The number of fold models."""
        return self.view.row_count // self.sample_row_count - 1

    def split_by_fold(self, predictions: FloatArray) -> FloatArray:
        """Reshape predictions for the rows of `view` to (1 + fold_count, sample_row_count, output_count)."""
        return predictions.reshape(-1, self.sample_row_count, predictions.shape[1])


@dataclass(frozen=True, eq=False)
class Pool:
    """An immutable selection of rows and members, in one space. Selections share their data and their cache.

    Attributes
    ----------
    metric : Metric
        The metric that scores blends.
    names : list of str
        The names of all members, selected or not.
    layout : RowLayout
        The order of the rows.
    full_target : Target
        The target of all sorted rows, selected or not.
    raw_view : PredictionView
        The selected predictions, untransformed.
    blocks : tuple of int
        The selected blocks of `layout`.
    space_name : {"raw", "logit", "log", "rank"}
        The space of `view`.
    cache : dict
        Results shared by all selections. Access it through `get_or_compute`.
    fold_test : FoldTest, optional
        Test predictions of each fold model, if known.
    levels : mapping of str to int
        The stacking level of each member, by name; 1 if absent.
    """

    metric: Metric
    names: list[str]
    layout: RowLayout
    full_target: Target
    raw_view: PredictionView
    blocks: tuple[int, ...]
    space_name: str
    cache: dict[Hashable, Any] = field(default_factory=dict)
    fold_test: FoldTest | None = None
    levels: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def from_members(
        cls,
        members: MemberLoader,
        target: Target,
        metric: Metric,
        layout: RowLayout,
        index: pd.Index | None = None,
        features: FloatArray | None = None,
    ) -> "Pool":
        """Load `members` in the order of `layout`. `target`, its pandas `index` and `features` are in input order."""
        is_single_block = len(layout.block_folds) == 1
        is_input_order = is_single_block and len(layout.row_indices) == len(target) and not layout.folds.is_time_ordered
        row_indices = None if is_input_order else layout.row_indices
        view = load_members(members, target.task, metric, len(target), row_indices, index)
        sorted_target = target if is_input_order else target[layout.row_indices]
        sorted_target = sorted_target.with_values(np.asfortranarray(sorted_target.y))
        sorted_features = None if features is None else features[layout.row_indices]
        blocks = tuple(range(len(layout.block_folds)))
        view = replace(view, row_ranges=layout.get_row_ranges(blocks), features=sorted_features)
        return cls(metric, members.names, layout, sorted_target, view, blocks, metric.space)

    def __len__(self) -> int:
        """Return the number of selected members."""
        return len(self.raw_view)

    @property
    def row_indices(self) -> IntArray:
        """The indices of the selected rows among the sorted rows."""
        return self.raw_view.take_selected_rows(np.arange(len(self.full_target)))

    @cached_property
    def target(self) -> Target:
        """The target of the selected rows."""
        if self.raw_view.row_count == len(self.full_target):
            return self.full_target
        return self.full_target.take_rows(self.raw_view.take_selected_rows)

    @property
    def weight_sum(self) -> float:
        """The sum of the selected rows' weights. Unlike `target`, it copies no rows."""
        block_weights = self._get_or_compute_shared(
            "block_weights", lambda: np.add.reduceat(self.full_target.weights, self.layout.block_offsets[:-1])
        )
        return float(block_weights[list(self.blocks)].sum())

    @cached_property
    def space(self) -> Space:
        """The space `space_name`, fitted to all rows and members."""
        return self._get_or_compute_shared(
            ("space", self.space_name),
            lambda: create_space(self.space_name, self.full_pool.raw_view, self.full_target.task, self.metric),
        )

    @cached_property
    def view(self) -> PredictionView:
        """The selected predictions, in the pool's space."""
        return self.space.transform_view(self.raw_view)

    @property
    def linear_view(self) -> PredictionView | StreamedView:
        """`view`, for weighted sums, dot products and Gram matrices. A very large pool is not copied for these."""
        return self.space.stream_view(self.raw_view)

    @property
    def full_pool(self) -> "Pool":
        """The pool with all rows and members selected."""
        all_blocks = tuple(range(len(self.layout.block_folds)))
        return self.select_blocks(all_blocks).select_members(np.arange(len(self.names)))

    def select_blocks(self, blocks: tuple[int, ...]) -> "Pool":
        """Select the rows of `blocks`."""
        raw_view = replace(self.raw_view, row_ranges=self.layout.get_row_ranges(blocks))
        return replace(self, blocks=blocks, raw_view=raw_view)

    def select_members(self, member_indices: IntArray) -> "Pool":
        """Select members by their indices into `names`."""
        return replace(self, raw_view=self.raw_view.select_members(member_indices))

    def select_lowest_level(self) -> "Pool":
        """Select those of the selected members that have the lowest stacking level."""
        member_indices = self.raw_view.member_indices
        levels = np.array([self.levels.get(self.names[index], 1) for index in member_indices])
        return self.select_members(member_indices[levels == levels.min()])

    def with_space(self, name: str | None) -> "Pool":
        """Return this pool in the space `name`; None is the metric's space."""
        name = name or self.metric.space
        return self if name == self.space_name else replace(self, space_name=name)

    def select_output(self, output_index: int) -> "Pool":
        """Return the pool of one of several targets."""
        return replace(
            self,
            full_target=self.full_target.select_output(output_index),
            raw_view=self.raw_view.select_output(output_index),
            cache=self._get_or_compute_shared(("output_cache", output_index), dict),
            fold_test=None,
        )

    @cached_property
    def reduced_pool(self) -> "Pool":
        """A smaller pool that gives every convex blend the same score, or else this pool."""
        if self.full_target.label_mask is not None:
            return self
        reduced_inputs = self._get_or_compute_shared(
            "reduced_inputs", lambda: self.metric.reduce_inputs(self.full_pool.raw_view, self.full_target)
        )
        if reduced_inputs is None or self.space_name != self.metric.space:
            return self
        view, target = reduced_inputs
        view = replace(view, member_indices=self.raw_view.member_indices, row_ranges=self.raw_view.row_ranges)
        return replace(
            self, raw_view=view, full_target=target, cache=self._get_or_compute_shared("reduced_cache", dict)
        )

    def iterate_splits(self) -> Iterator[tuple["Pool", "Pool"]]:
        """Yield (train_pool, validation_pool) pairs: by fold, or by block if the rows are a single fold."""
        blocks = np.array(self.blocks)
        block_folds = self.layout.block_folds[blocks]
        split_ids = block_folds if block_folds[0] != block_folds[-1] else blocks
        for split_id in np.unique(split_ids):
            train_mask = split_ids < split_id if self.layout.folds.is_time_ordered else split_ids != split_id
            train_mask &= self.layout.precedes_gap(blocks, blocks[split_ids == split_id][0])
            if train_mask.any():
                train_blocks = tuple(blocks[train_mask].tolist())
                validation_blocks = tuple(blocks[split_ids == split_id].tolist())
                yield self.select_blocks(train_blocks), self.select_blocks(validation_blocks)

    def get_validation_splits(self) -> list[tuple["Pool", "Pool"]]:
        """Return the last splits that together have MIN_VALIDATION_ROW_COUNT validation rows, or else all splits."""
        splits: list[tuple[Pool, Pool]] = []
        validation_row_count = 0
        for train_pool, validation_pool in reversed(list(self.iterate_splits())):
            if validation_row_count >= MIN_VALIDATION_ROW_COUNT:
                break
            splits.insert(0, (train_pool, validation_pool))
            validation_row_count += validation_pool.raw_view.row_count
        return splits

    @cached_property
    def validation_pool(self) -> "Pool":
        """The validation rows of all of `iterate_splits()`, in that order."""
        return self.select_blocks(tuple(block for _, pool in self.iterate_splits() for block in pool.blocks))

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for this metric, space, rows and members.

        Nested cross-validation visits each selection of rows many times. A blender includes its `cache_key` in `key`.
        """
        metric_key = make_cache_key(self.metric, vars(self.metric))
        selection_key = self.space_name, self.blocks, self.raw_view.member_indices.tobytes()
        return self._get_or_compute_shared((key, metric_key, selection_key), compute)

    def _get_or_compute_shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for all selections."""
        return threads.compute_once(self.cache, key, compute)

    def with_empty_cache(self) -> "Pool":
        """Return this pool without any cached results."""
        return replace(self, raw_view=replace(self.raw_view, cache={}), cache={})

    def to_predictions(self, blend: FloatArray) -> FloatArray:
        """Transform `blend`, of shape (row_count, output_count), from the pool's space into predictions."""
        return self.metric.clip_probabilities(self.full_target.task, self.space.inverse_transform(blend))

    def compute_error(self, blend: FloatArray) -> float:
        """Return the exact error of `blend`, in the pool's space, under the default decision rule."""
        score = self.metric.score_predictions(self.target, self.space.inverse_transform(blend))
        error = self.metric.score_to_error(score)
        return error if np.isfinite(error) else UNDEFINED_ERROR

    @property
    def least_squares_target(self) -> FloatArray:
        """The target of a least-squares blend in the pool's space, with shape (row_count, output_count)."""
        if self.full_target.task.is_classification:
            return self.target.y
        if self.space_name == "rank":
            ranks = self._get_or_compute_shared(
                "target_ranks", lambda: compute_mid_ranks(self.full_target.y, self.full_target.weights)
            )
            return self.raw_view.take_selected_rows(ranks)
        return to_log(self.target.y) if self.space_name == "log" else self.target.y

    def create_loss(self, blend: FloatArray | None = None, row_indices: IntArray | slice = slice(None)) -> Loss:
        """Return the surrogate loss on `row_indices` of blends in the pool's space. `blend` sets its scale."""
        target = self.target[row_indices]
        if self.space.name == "logit":
            return SoftmaxLoss(target) if target.task.kind == "multiclass" else LogisticLoss(target)
        if self.space_name == "rank":
            return SquaredLoss(target, self.least_squares_target[row_indices])
        loss = self.metric.loss(target, None if blend is None else self.space.inverse_transform(blend))
        if self.space_name == self.metric.space:
            return loss
        return MappedLoss(
            target, loss, lambda values: self.metric.transform_values(self.space.inverse_transform(values))
        )
