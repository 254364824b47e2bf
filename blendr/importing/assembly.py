"""Assembly of fragments into the validated arrays of each member."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from blendr.competition.competition import Competition
from blendr.importing.errors import MissingOofError
from blendr.importing.fragments import PredictionFragment
from blendr.importing.grouping import group_by
from blendr.importing.merging import merge_fragments
from blendr.importing.options import ImportOptions
from blendr.importing.scaling import MAX_LOGIT_MINIMUM, convert_to_target_scale, is_on_target_scale, validate_scale
from blendr.metrics.predictions import validate_predictions
from blendr.typing import AnyArray, FloatArray

_MAX_SWAPPED_CLASS_Z_SCORE = -5


@dataclass
class FragmentGroup:
    """The fragments of one model.

    Attributes
    ----------
    model_name : str
        Empty unless the files contain several models.
    oof_fragments, test_fragments : list of PredictionFragment
        The fragments of each split.
    searched_test_path : Path or None
        The test file in which the model's column was looked up by name.
    """

    model_name: str
    oof_fragments: list[PredictionFragment]
    test_fragments: list[PredictionFragment] = field(default_factory=list)
    searched_test_path: Path | None = None


def group_fragments_by_model(fragments: list[PredictionFragment]) -> list[FragmentGroup]:
    """Partition the fragments of one file group by model; raise MissingOofError if none has OOF predictions."""
    oof_fragments = [fragment for fragment in fragments if fragment.split == "OOF"]
    test_fragments = [fragment for fragment in fragments if fragment.split == "test"]
    if not oof_fragments:
        raise MissingOofError(
            f"{test_fragments[0].source.path} has test predictions, but no OOF file is named like it. "
            "Import the two together, with --name if their names differ."
        )
    partitions = group_by(oof_fragments, lambda fragment: fragment.model_key)
    groups = [FragmentGroup(partition[0].parsed_name.model_name, partition) for partition in partitions]
    if len(groups) == 1:
        # With one OOF, test columns that differ only in a number are its folds: `pred_0`, `pred_1`.
        groups[0].test_fragments = [_interpret_suffix_as_fold(fragment) for fragment in test_fragments]
        return groups
    for group in groups:
        model_key = group.oof_fragments[0].model_key
        group.test_fragments = [fragment for fragment in test_fragments if fragment.model_key == model_key]
        group.searched_test_path = test_fragments[0].source.path if test_fragments else None
    return groups


def assemble_arrays(
    competition: Competition, group: FragmentGroup, options: ImportOptions
) -> tuple[dict[str, AnyArray | None], list[str]]:
    """Merge, convert and validate the predictions of one model.

    Parameters
    ----------
    competition : Competition
        The competition of the workspace.
    group : FragmentGroup
        The model's fragments.
    options : ImportOptions
        The scale conversion to apply.

    Returns
    -------
    arrays : dict of str to ndarray or None
        `oof` of shape (train_row_count, output_count), and three arrays that are None if the files lack them:
        `fold` of shape (train_row_count,), `test` of shape (test_row_count, output_count), and `fold_test` of
        shape (fold_count, sample_row_count, output_count).
    notes : list of str
        How the files were interpreted.
    """
    task, metric = competition.target.task, competition.metric
    oof_description = f"The OOF in {group.oof_fragments[0].source.path}"
    merged_oof = merge_fragments(competition, group.oof_fragments)
    positive_index = _infer_positive_index(competition, merged_oof.values)
    oof = _select_positive_column(merged_oof.values, positive_index)
    notes = [merged_oof.note]

    test, fold_test = None, None
    merged_test = merge_fragments(competition, group.test_fragments) if group.test_fragments else None
    if merged_test is None:
        notes.append(_describe_missing_test(group))
    elif task.is_classification and _is_zero_or_one(merged_test.values) and not _is_zero_or_one(oof):
        notes.append(f"test: none, because {group.test_fragments[0].source.path} contains labels, not probabilities")
    else:
        notes.append(merged_test.note)
        test = _select_positive_column(merged_test.values, positive_index)
        if merged_test.fold_test is not None:
            fold_test = _select_positive_column(merged_test.fold_test, positive_index)

    if options.specifies_scale:
        convert = partial(convert_to_target_scale, options=options, is_multiclass=task.kind == "multiclass")
        oof = convert(oof)
        if test is not None:
            converted_test = convert(test)
            if is_on_target_scale(test, converted_test, oof):
                notes.append("the test predictions were on the target's scale already")
            else:
                test = converted_test
                fold_test = None if fold_test is None else convert(fold_test)
    else:
        validate_scale(competition, oof, oof_description)

    oof_mask = competition.folds.oof_mask
    validate_predictions(oof if oof_mask.all() else oof[oof_mask], task, metric, oof_description)
    if test is not None:
        validate_predictions(test, task, metric, f"The test predictions in {group.test_fragments[0].source.path}")
    if task.is_classification and options.space is None and np.nanmin(oof) < MAX_LOGIT_MINIMUM:
        notes.append("the values are not probabilities; if they are logits, --space logit makes them blend better")
    return {"oof": oof, "fold": merged_oof.fold_ids, "test": test, "fold_test": fold_test}, notes


def _interpret_suffix_as_fold(fragment: PredictionFragment) -> PredictionFragment:
    suffix = fragment.parsed_name.model_name.rpartition("_")[2].lstrip("fF")
    if not suffix.isdecimal():
        return fragment
    return replace(fragment, parsed_name=replace(fragment.parsed_name, model_name="", fold=int(suffix)))


def _describe_missing_test(group: FragmentGroup) -> str:
    if group.searched_test_path is None:
        return "test: none"
    return f"test: none, because {group.searched_test_path} has no column named like {group.model_name!r}"


def _is_zero_or_one(values: FloatArray) -> bool:
    # The last rows usually decide this without a pass over the whole array.
    return all(np.isin(rows[~np.isnan(rows)], (0, 1)).all() for rows in (values[-100:], values))


def _infer_positive_index(competition: Competition, oof: FloatArray) -> int | None:
    """Return the positive class's index within two unlabeled columns; None if the task has several outputs.

    It is 1, unless the second OOF column has a significant negative correlation with the target.
    """
    if competition.target.task.output_count > 1:
        return None
    if oof.shape[1] != 2:
        return 1
    oof_mask = competition.folds.oof_mask
    predictions, y = oof[oof_mask, 1], competition.target.y[oof_mask, 0]
    predictions, y = predictions - predictions.mean(), y - y.mean()
    standard_error = np.sqrt((predictions @ predictions) * (y @ y) / len(y))
    return 0 if predictions @ y < _MAX_SWAPPED_CLASS_Z_SCORE * standard_error else 1


def _select_positive_column(values: FloatArray, positive_index: int | None) -> FloatArray:
    return values[..., [positive_index]] if positive_index is not None and values.shape[-1] == 2 else values
