"""Keeping a stacked model from recovering the labels of its validation fold.

Each fold of an input comes from another model, which lacks that fold's labels. If the stacked model also has the
columns that the input was learned from, it can subtract the part that all those models share. The remainder is the
negative of an in-sample fit to each fold, so a negative coefficient on it predicts the validation labels.

Alignment gives an input the same linear dependence on those columns in all training rows as in the validation rows.
It reads no labels, and changes no row to predict.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from blendr.typing import FloatArray, IntArray

RIDGE_PENALTY = 0.01  # on standardized columns; it only resolves collinearity
FULL_ALIGNMENT_SIGNAL_FRACTION = 0.3  # of the fold effects; with less, the alignment is proportionally weaker


@dataclass(frozen=True, eq=False)
class InputGroup:
    """The `column_names` of inputs that have the same `level`, and the same fold for each train row in `row_folds`."""

    column_names: list[str]
    level: int
    row_folds: IntArray


def align_inputs(
    inputs: pd.DataFrame, groups: list[InputGroup], features: FloatArray, row_indices: IntArray, train_count: int
) -> pd.DataFrame:
    """Align each input on `features` and on the inputs of lower levels.

    Parameters
    ----------
    inputs : DataFrame of shape (row_count, input_column_count)
        The training rows, then any validation rows.
    groups : list of InputGroup
    features : ndarray of shape (row_count, feature_count)
        The other columns of the stacked model, if any.
    row_indices : ndarray of shape (row_count,)
        The index of each row in the train table.
    train_count : int
        The number of training rows.

    Returns
    -------
    DataFrame of shape (row_count, input_column_count)
    """
    aligned = inputs.copy()
    for group in sorted(groups, key=lambda group: group.level):
        lower_names = [name for other in groups if other.level < group.level for name in other.column_names]
        sources = np.hstack([features, inputs[lower_names].to_numpy()], dtype=np.float64)
        if not sources.shape[1]:
            continue
        scales = np.where(np.ptp(sources, axis=0) > 0, sources.std(axis=0), 1)
        design = np.column_stack([(sources - sources.mean(axis=0)) / scales, np.ones(len(sources))])
        values = inputs[group.column_names].to_numpy()
        coefficients, _ = _solve_ridge(design, values)
        shifts = _compute_shifts(design, values - design @ coefficients, group.row_folds[row_indices], train_count)
        # An input follows the alignment of the inputs that it was computed from.
        lower_columns = slice(features.shape[1], sources.shape[1])
        lower_shifts = (aligned[lower_names] - inputs[lower_names]).to_numpy() / scales[lower_columns]
        aligned[group.column_names] = values + shifts + lower_shifts @ coefficients[lower_columns]
    return aligned


def _compute_shifts(design: FloatArray, residuals: FloatArray, row_folds: IntArray, train_count: int) -> FloatArray:
    """Return shifts that replace each training row's fold effect on `residuals` with the validation rows'."""
    fold_effects = np.zeros_like(residuals)
    validation_coefficients = np.zeros((design.shape[1], residuals.shape[1]))  # 0 is the mean of all folds
    validation_folds, parameter_count = row_folds[train_count:], 0.0
    for fold in np.unique(row_folds):
        fold_mask = row_folds == fold
        coefficients, fold_parameter_count = _solve_ridge(design[fold_mask], residuals[fold_mask])
        fold_effects[fold_mask] = design[fold_mask] @ coefficients
        parameter_count += fold_parameter_count
        if fold in validation_folds:
            validation_coefficients += np.mean(validation_folds == fold) * coefficients

    # The fold effects of an input that is far from linear are mostly estimation noise, which a shift would add to it.
    noise_variances = ((residuals - fold_effects) ** 2).sum(axis=0) / max(len(design) - parameter_count, 1)
    noise_sums = noise_variances * parameter_count * (1 - 1 / len(np.unique(row_folds)))
    effect_sums = (fold_effects**2).sum(axis=0)
    signal_fractions = np.maximum(effect_sums - noise_sums, 0) / np.where(effect_sums > 0, effect_sums, 1)
    strengths = np.minimum(signal_fractions / FULL_ALIGNMENT_SIGNAL_FRACTION, 1)
    shifts: FloatArray = strengths * (design @ validation_coefficients - fold_effects)
    shifts[train_count:] = 0
    return shifts


def _solve_ridge(design: FloatArray, values: FloatArray) -> tuple[FloatArray, float]:
    """Return the coefficients, of shape (design_column_count, value_column_count), and their degrees of freedom."""
    column_count = design.shape[1]
    inverse = np.linalg.inv(design.T @ design + RIDGE_PENALTY * np.eye(column_count))
    return inverse @ (design.T @ values), column_count - RIDGE_PENALTY * float(np.trace(inverse))
