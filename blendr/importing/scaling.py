"""Conversion of predictions that were saved as logarithms, as logits or on another scale than the target's."""

import math

import numpy as np
import scipy

from blendr.competition.competition import Competition
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.importing.options import ImportOptions
from blendr.metrics.predictions import PROBABILITY_TOLERANCE
from blendr.typing import FloatArray

MAX_LOGIT_MINIMUM = -0.5  # a regressor's estimate of a probability can be slightly negative; logits go lower

_MAX_SAMPLE_ROW_COUNT = 5000
_CANDIDATE_SCALES = (1e-6, 1e-3, 0.01, 0.1, 10, 100, 1e3, 1e4, 1e5, 1e6)
# A conversion is suggested if its mean absolute error is within these multiples of the two reference errors.
_MAX_ERROR_RATIO_TO_UNCONVERTED = 0.85
_MAX_ERROR_RATIO_TO_CONSTANT = 1.1


def convert_to_target_scale(values: FloatArray, options: ImportOptions, *, is_multiclass: bool = False) -> FloatArray:
    """Invert `options.space`, multiply by `options.scale` and add `options.offset`.

    `values` and the result have shape (..., output_count).
    """
    with np.errstate(over="ignore"):  # infinite predictions are rejected later
        if options.space == "logit":
            values = scipy.special.softmax(values, axis=-1) if is_multiclass else scipy.special.expit(values)
        elif options.space == "log":
            values = np.exp(values)
        elif options.space == "log1p":
            values = np.expm1(values)
        if options.scale is None and options.offset is None:
            return values
        return values.astype(np.float64) * (options.scale or 1) + (options.offset or 0)


def is_on_target_scale(test: FloatArray, converted_test: FloatArray, converted_oof: FloatArray) -> bool:
    """Return whether `test` is distributed far more like the converted OOF than `converted_test` is.

    A submission file is often on the target's scale even if its OOF file is not.
    """
    with np.errstate(invalid="ignore"):
        oof_quantiles = _compute_quantiles(converted_oof)
        unconverted_distance = _compute_mean_absolute_error(_compute_quantiles(test), oof_quantiles)
        converted_distance = _compute_mean_absolute_error(_compute_quantiles(converted_test), oof_quantiles)
    return 3 * unconverted_distance < converted_distance


def validate_scale(competition: Competition, oof: FloatArray, source_description: str) -> None:
    """Raise InputError if an option would clearly correct the scale of `oof`, and name that option.

    Parameters
    ----------
    competition : Competition
        Provides the target and the metric.
    oof : ndarray of shape (train_row_count, output_count)
        Unconverted OOF predictions.
    source_description : str
        The subject of the error message.
    """
    oof_indices = np.flatnonzero(competition.folds.oof_mask)
    sample_indices = oof_indices[:: _get_sample_step(len(oof_indices))]
    target, values = competition.target[sample_indices], oof[sample_indices].astype(np.float64)
    if not np.isfinite(values).all():
        return
    range_description = f"{source_description} ranges from {values.min():.4g} to {values.max():.4g}"

    if target.task.is_classification:
        if competition.metric.requires_probabilities(target.task) and (option := _suggest_probability_option(values)):
            raise InputError(f"{range_description}, but probabilities range from 0 to 1. Try {option}.")
        return
    is_scale_invariant = math.isclose(
        competition.metric.score_predictions(target, values),
        competition.metric.score_predictions(target, 2 * values + 9),
    )
    if target.task.kind == "regression" and is_scale_invariant:
        return
    if target.label_mask is not None:  # the target with the most labels represents all targets
        index = int(target.label_mask.sum(axis=0).argmax())
        row_indices, target = target.labelled_outputs[index]
        values = values[row_indices, index, None]
    if option := _suggest_scale_option(values, target):
        raise InputError(
            f"{range_description}, but the target from {target.y.min():.4g} to {target.y.max():.4g}. "
            f"Add {option}, or --space raw to import it unchanged."
        )


def _get_sample_step(row_count: int) -> int:
    return 1 + row_count // _MAX_SAMPLE_ROW_COUNT


def _compute_quantiles(values: FloatArray) -> FloatArray:
    sample = values[:: _get_sample_step(len(values))]
    return np.asarray(np.nanquantile(sample, (0.1, 0.5, 0.9)))


def _compute_mean_absolute_error(values: FloatArray, expected: FloatArray) -> float:
    """Return the mean absolute error, or infinity if it is undefined."""
    error = float(np.abs(values - expected).mean())
    return math.inf if math.isnan(error) else error


def _suggest_probability_option(values: FloatArray) -> str | None:
    minimum, maximum = values.min(), values.max()
    if minimum >= -PROBABILITY_TOLERANCE and maximum <= 1 + PROBABILITY_TOLERANCE:
        return None
    if maximum <= 0:
        return "--space log"
    if minimum < MAX_LOGIT_MINIMUM:
        return "--space logit"
    return "--scale 0.01" if maximum > 2 else None


def _suggest_scale_option(values: FloatArray, target: Target) -> str | None:
    """Return the option that best maps `values` to the target, if it clearly reduces both the error and the bias."""
    y = target.y
    converted_by_option = {
        option: convert_to_target_scale(values, options) for option, options in _get_candidate_options(target).items()
    }
    errors = {option: _compute_mean_absolute_error(converted, y) for option, converted in converted_by_option.items()}
    best_option = min(errors, key=errors.__getitem__)

    max_error = min(
        _MAX_ERROR_RATIO_TO_UNCONVERTED * _compute_mean_absolute_error(values, y),
        _MAX_ERROR_RATIO_TO_CONSTANT * _compute_mean_absolute_error(y.mean(axis=0), y),
    )
    unconverted_bias = abs(values.mean() - y.mean())
    converted_bias = abs(converted_by_option[best_option].mean() - y.mean())
    if not (errors[best_option] < max_error and converted_bias < unconverted_bias / 2):
        return None
    # The errors under log and log1p are too similar to identify the transform.
    similar_space = {"--space log": "log1p", "--space log1p": "log"}.get(best_option)
    return f"{best_option} (or {similar_space}, if that was the transform)" if similar_space else best_option


def _get_candidate_options(target: Target) -> dict[str, ImportOptions]:
    """Return the conversions to try, keyed by their command-line spelling."""
    candidates = {f"--space {space}": ImportOptions(space=space) for space in ("log1p", "log")}
    candidates |= {f"--scale {scale:g}": ImportOptions(scale=scale) for scale in _CANDIDATE_SCALES}
    minimum, maximum = float(target.y.min()), float(target.y.max())
    if target.task.kind == "ordinal" and minimum != 0:
        span = maximum - minimum
        candidates[f"--offset {minimum:g}"] = ImportOptions(offset=minimum)
        candidates[f"--scale {span:g} --offset {minimum:g}"] = ImportOptions(scale=span, offset=minimum)
    return candidates
