"""Adding the predictions of a stacked member's inputs to its dataset."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from blendr.audit.stored import is_verified
from blendr.competition.competition import Competition
from blendr.data.folds import Folds
from blendr.errors import InputError
from blendr.store import Member, Store
from blendr.store.fold_test import average_predictions
from blendr.store.lineage import get_level
from blendr.training.dataset import Dataset
from blendr.training.fold_alignment import InputGroup
from blendr.training.input_columns import InputColumns, InputEncoder
from blendr.training.inputs import MemberInputs
from blendr.typing import FloatArray


@dataclass(frozen=True, eq=False)
class Stacking:
    """The parts of a task that only a stacked member has.

    Attributes
    ----------
    metadata : dict
        Its `pins` and `level`.
    is_verified : bool
        Whether every input is verified, and can be aligned where it has to be.
    encoder : InputEncoder
    unfitted_folds : dict of int to ndarray of shape (validation_row_count, output_count)
        The mean of the inputs, for each fold whose training rows have no OOF predictions, as in the first time fold.
    """

    metadata: dict[str, object]
    is_verified: bool
    encoder: InputEncoder
    unfitted_folds: dict[int, FloatArray]


def add_inputs(competition: Competition, dataset: Dataset, inputs: MemberInputs) -> tuple[Dataset, Stacking]:
    """Return `dataset` with the columns of `inputs`, and with a weight of 0 in the rows that no fold predicts."""
    store = Store(competition.root / "oof")
    members = [store.load(name, ("oof", "test", "fold"), content_hash) for name, content_hash in inputs.pins.items()]
    oof_mask = dataset.folds.oof_mask
    for member in members:
        if missing_count := np.isnan(member.oof[oof_mask, 0]).sum():
            raise InputError(
                f"The input {member.name!r} has no OOF prediction for {missing_count:,} rows that the folds predict. "
                "Leave it out of inputs."
            )
    encoder = InputEncoder.fit(competition, {member.name: member.oof[oof_mask] for member in members})
    predictions = {member.name: member.oof for member in members}
    if len(dataset.test_indices):
        predictions = {member.name: np.vstack([member.oof, member.arrays["test"]]) for member in members}
    # Under a time split, no input of a training row has seen the validation labels.
    groups = [] if dataset.folds.is_time_ordered else _group_inputs(competition, members, encoder)
    dataset = replace(dataset, inputs=InputColumns(encoder.transform(predictions), groups))
    if not oof_mask.all():
        dataset = replace(dataset, target=dataset.target.with_weights(dataset.target.weights * oof_mask))

    levels = {get_level(member.info) for member in members}
    has_sources = len(levels) > 1 or len(dataset.frame.columns) > 0
    is_aligned = not has_sources or all(_can_align_fully(dataset.folds, group) for group in groups)
    return dataset, Stacking(
        metadata={"pins": inputs.pins, "level": max(levels) + 1},
        is_verified=is_aligned and all(is_verified(competition, member.info) for member in members),
        encoder=encoder,
        unfitted_folds=_predict_unfitted_folds(competition, dataset, members),
    )


def _group_inputs(competition: Competition, members: list[Member], encoder: InputEncoder) -> list[InputGroup]:
    get_member_folds = cache(competition.get_member_folds)
    groups: dict[tuple[int, bytes], InputGroup] = {}
    for member in members:
        level = get_level(member.info)
        row_folds = member.arrays.get("fold", get_member_folds(member.info.get("fold_count")).row_folds)
        group = groups.setdefault((level, row_folds.tobytes()), InputGroup([], level, row_folds))
        group.column_names.extend(encoder.get_column_names(member.name))
    return list(groups.values())


def _can_align_fully(folds: Folds, group: InputGroup) -> bool:
    """Return whether `folds` has one repeat, and each validation fold lies within one fold of `group`."""
    return folds.repeat_count == 1 and all(np.ptp(group.row_folds[indices]) == 0 for _, indices in folds)


def _predict_unfitted_folds(competition: Competition, dataset: Dataset, members: list[Member]) -> dict[int, FloatArray]:
    predictions = {
        fold: average_predictions([member.oof[validation_indices] for member in members], competition.metric)
        for fold, (train_indices, validation_indices) in enumerate(dataset.folds)
        if not dataset.folds.oof_mask[train_indices].any()
    }
    if len(predictions) == len(dataset.folds):
        raise InputError("inputs needs a fold whose training rows have OOF predictions. Use more folds in `init`.")
    return predictions
